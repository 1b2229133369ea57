"""Several real processes, over gloo."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image

from benchmarks import kill_and_resume
from tests.helpers import cli, command, read_csv, read_json, run_process
from yolov5_lit import load_weights
from yolov5_lit.data.generated import write_shapes


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_together(commands):
    """Each is a list of words and a dictionary of environment variables."""
    processes = [subprocess.Popen(words, env=os.environ | variables) for words, variables in commands]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("images", [7, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_one_and_two_processes_give_the_same_score(trained, tmp_path, images):
    data = write_shapes(tmp_path / "data", val=images)
    settings = ["val", f"weights={trained}/best.safetensors", f"data.path={data}", "data.batch_size=2"]
    settings += ["trainer.precision=32-true", "trainer.accelerator=cpu"]
    assert cli(*settings, f"output_dir={tmp_path}/one") == 0
    run_process(command(*settings, "trainer.devices=2", f"output_dir={tmp_path}/two"))
    one, two = (read_json(tmp_path / name / "metrics.json") for name in ("one", "two"))
    assert one["map"] > 0.01
    assert two["map"] == pytest.approx(one["map"], abs=1e-5)
    assert len(read_json(tmp_path / "two/predictions.json")) == len(read_json(tmp_path / "one/predictions.json"))


def test_one_and_two_processes_take_the_same_steps(tiny, tmp_path):
    """Every image has the same label, so each rank has as many pairs; the layers with BatchNorm are frozen."""
    data = write_shapes(tmp_path / "data", train=8, val=3)
    for file in (data / "labels/train").iterdir():
        file.write_text("1 .5 .5 .3 .3\n")
    for file in (data / "images/train").iterdir():
        Image.open(file).resize((64, 64)).save(file)
    settings = ["train", *tiny, f"data.path={data}", "hyp.freeze=[backbone,neck]", "hyp.nominal_batch_size=8"]
    settings += ["ablation=[no_warmup,no_mosaic,no_affine,fp32,no_ema,force_autoanchor]"]
    assert cli(*settings, "output_dir=one") == 0
    run_process(command(*settings, "trainer.devices=2", "output_dir=two"))
    torch.testing.assert_close(*(load_weights(f"{name}/last.ckpt").state for name in ("one", "two")), rtol=0, atol=1e-6)
    one, two = (read_csv(Path(name, "metrics.csv"))[-1] for name in ("one", "two"))
    assert float(one["train/gradient_norm"]) > 0.01
    for column in ("train/gradient_norm", "train/box_loss", "train/matches_stride_8", "val/obj_loss"):
        assert float(two[column]) == pytest.approx(float(one[column]), rel=1e-4)


@pytest.mark.exhaustive
def test_two_nodes_under_torchrun_score_the_model_that_they_save(tiny):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    settings = [*tiny, "hyp=fast", "data.sampling=image_weighted", "data.rect=true", "ablation=[fp32,autobalance]"]
    training = ["-m", "yolov5_lit", "train", *settings, "score.best_by=last", "trainer.max_epochs=6", "output_dir=run"]
    run_together([([*torchrun, f"--node-rank={node}", *training], {}) for node in (0, 1)])
    assert read_json(Path("run/run.json"))["effective"]["processes"] == 2
    data = [word for word in tiny if word.startswith(("data.", "trainer.accelerator"))]
    assert cli("val", "weights=run/best.safetensors", *data, "trainer.precision=32-true", "output_dir=val") == 0
    during, after = (read_json(Path(name, "metrics.json")) for name in ("run", "val"))
    assert after["map"] == pytest.approx(during["map"], abs=1e-9) and after["map"] > 0


@pytest.mark.parametrize("victim", [1, 0])
@pytest.mark.exhaustive
def test_a_rank_that_dies_ends_the_job_with_an_error(tiny, tmp_path, victim):
    settings = [*tiny, "trainer.devices=2", "trainer.max_epochs=10000", "score.patience=null", "data.workers=0"]
    first = psutil.Process(kill_and_resume.start(settings, tmp_path / "run").pid)
    while not (tmp_path / "run/last.ckpt").exists():
        with pytest.raises(psutil.TimeoutExpired):
            first.wait(0.1)
    ranks = [first, *first.children()]
    ranks[victim].kill()
    assert first.wait(timeout=60) != 0
    _, alive = psutil.wait_procs(ranks[1:], timeout=10)
    assert all(rank.status() == psutil.STATUS_ZOMBIE for rank in alive)


@pytest.mark.exhaustive
def test_a_sweep_of_two_jobs_on_two_processes_gives_two_runs(tiny):
    assert cli("train", "-m", *tiny, "trainer.max_epochs=1", "trainer.devices=2", "seed=0,1", "output_dir=sweep") == 0
    records = [read_json(file) for file in Path().rglob("run.json")]
    assert [(record["status"], record["effective"]["processes"]) for record in records] == [("finished", 2)] * 2
