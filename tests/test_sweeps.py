import os
import signal
import time
from pathlib import Path

import psutil
import pytest

# Importing submitit closes all logging handlers. Under `capsys`, absl's would close pytest's own stream too.
import submitit  # noqa: F401
import yaml

from benchmarks.kill_and_resume import are_identical
from tests.helpers import cli, command, read_csv, read_json
from tests.test_resume import open_in_excel
from yolov5_lit import compose
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.workflows import jobs

LOCAL = "hydra/launcher=submitit_local"


def statuses(folder="sweep"):
    return {row["run"]: row["status"] for row in read_csv(Path(folder, "sweep.csv"))}


def test_two_models_by_two_ablations_give_four_runs(tiny):
    assert cli("train", "-m", *tiny, "trainer.max_epochs=1", "model=yolov5n,yolov5s", "ablation=spp,focus") == 0
    models = [yaml.safe_load(file.read_text())["model"] for file in Path("runs/train").glob("*/*/config.yaml")]
    assert sorted((model["name"], model["stem"], model["pooling"]) for model in models) == [
        (name, *parts) for name in ("yolov5n", "yolov5s") for parts in [("conv", "spp"), ("focus", "sppf")]
    ]


def test_a_failed_job_shows_and_a_sweep_carries_on(tiny):
    settings = [
        "train",
        "-m",
        *tiny,
        "trainer.max_epochs=1",
        "ablation=no_warmup",
        "hyp.nominal_batch_size=4",
        "output_dir=sweep",
    ]
    assert cli(*settings, "hyp.lr0=1e38,0.01") == 1
    assert statuses() == {"hyp.lr0=1e+38": "failed", "hyp.lr0=0.01": "finished"}
    written = Path("sweep/hyp.lr0=0.01/last.ckpt").stat().st_mtime_ns
    assert cli(*settings, "hyp.lr0=0.01", "seed=0,1") == 0
    assert statuses() == {"hyp.lr0=1e+38": "failed", "hyp.lr0=0.01": "finished", "seed=1": "finished"}
    assert Path("sweep/hyp.lr0=0.01/last.ckpt").stat().st_mtime_ns == written


def test_a_sweep_that_began_under_former_defaults_is_continued(tiny):
    words = ["train", "-m", *tiny, "trainer.max_epochs=1", "output_dir=sweep"]
    assert cli(*words, "nms.max_candidates=30000", "nms.max_boxes=300", "score.max_detections=100") == 0
    RunFolder(Path("sweep/job")).update_record(status="started")
    assert cli(*words, "seed=0,1") == 0
    assert statuses() == {"job": "finished", "seed=1": "finished"}


def test_val_sweeps(trained, tmp_path):
    assert cli("val", "-m", f"weights={trained}/best.safetensors", "nms.iou=0.3,0.9", f"output_dir={tmp_path}") == 0
    assert [read_json(tmp_path / f"nms.iou={iou}/metrics.json")["protocol"]["nms"]["iou"] for iou in (0.3, 0.9)] == [
        0.3,
        0.9,
    ]


@pytest.mark.exhaustive
def test_submitit_runs_the_jobs(tiny):
    assert cli("train", "-m", *tiny, "seed=0,1", LOCAL, "hydra.launcher.timeout_min=5", "output_dir=sweep") == 0
    assert statuses() == {"seed=0": "finished", "seed=1": "finished"}
    assert len(list(Path("sweep").rglob("*_result.pkl"))) == 2


def first_dies_and_second_is_slow(folder):
    if folder.name == "first":
        (folder.parent / "first_is_dying").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    while not (folder.parent / "first_is_dying").exists():
        time.sleep(0.05)
    time.sleep(4)
    (folder.parent / "second_is_done").touch()


@pytest.mark.exhaustive
def test_a_job_that_dies_does_not_end_the_wait_for_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr("submitit.Job._results_timeout_s", 0)  # A wait for the dead job's result would hide the fault.
    monkeypatch.chdir(Path(__file__).parents[1])  # The jobs import this file.
    jobs.launch(first_dies_and_second_is_slow, [tmp_path / "first", tmp_path / "second"], compose(LOCAL).launcher)
    assert (tmp_path / "second_is_done").exists()


def test_the_wait_ends_when_the_jobs_leave_the_queue_without_a_result(tiny, tmp_path, monkeypatch, capsys):
    """SLURM's commands are stand-ins. The accounting says what a real one said of an array cancelled in the queue."""
    commands = {
        "srun": "exit 1",
        "sbatch": 'cp "$1" submitted; echo Submitted batch job 19',
        "sacct": "printf 'JobID|State|NodeList\\n19|CANCELLED by 0|None assigned\\n'",
        "squeue": "echo >> looks; case $(($(wc -l < looks))) in 1) echo 19;; 2) exit 1;; *) echo 190;; esac",
    }
    for name, script in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    slurm = ["hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=12", "hydra.launcher.partition=gpu"]
    assert cli("train", "-m", *tiny, "seed=0,1", *slurm) == 1
    assert "2 of 2 jobs did not finish" in capsys.readouterr().err
    assert Path("looks").read_text() == "\n" * 3  # The job is queued, then the server is busy, then the job is gone.
    assert {"#SBATCH --cpus-per-task=12", "#SBATCH --partition=gpu"} < set(Path("submitted").read_text().splitlines())


def test_a_table_that_is_open_in_excel_does_not_stop_a_sweep(tiny, monkeypatch):
    open_in_excel(monkeypatch, "sweep.csv")
    assert cli("train", "-m", *tiny, "trainer.max_epochs=1", "output_dir=sweep") == 0
    assert read_json(Path("sweep/job/run.json"))["status"] == "finished"


@pytest.mark.exhaustive
def test_a_preempted_submitit_job_is_requeued_and_resumes(tiny):
    settings = [*tiny, "trainer.max_epochs=12"]
    assert cli("train", *settings, "output_dir=whole") == 0
    sweep = psutil.Popen(command("train", "-m", *settings, LOCAL, "output_dir=sweep"))
    while not Path("sweep/job/last.ckpt").exists():
        assert sweep.poll() is None
        time.sleep(0.02)
    job = next(each for each in sweep.children(recursive=True) if "submitit.core._submit" in each.cmdline())
    os.kill(job.pid, signal.SIGUSR2)  # as SLURM does before it takes the node away
    assert sweep.wait(timeout=200) == 0
    assert len(read_json(Path("sweep/job/run.json"))["resumed"]) == 1
    assert are_identical(Path("whole"), Path("sweep/job"))
