"""Jobs that follow each other in one process are the runs that they would be on their own."""

import os
import signal
from pathlib import Path

import pytest
import torch
from lightning import Callback

from benchmarks.kill_and_resume import are_identical
from tests.helpers import cli, command, read_csv, read_json, run_process
from yolov5_lit import hardware

ROOT = str(Path(__file__).parents[1])


class Witness(Callback):
    """Notes each job's process and PyTorch's mode. A file named `die` kills the job of seed 0 in its second epoch."""

    def on_train_epoch_start(self, trainer, module):
        Path(trainer.default_root_dir, "pid").write_text(str(os.getpid()))
        Path(trainer.default_root_dir, "deterministic").write_text(str(torch.are_deterministic_algorithms_enabled()))
        if module.seed == 0 and trainer.current_epoch == 1 and Path("die").exists():
            os.kill(os.getpid(), signal.SIGKILL)


WITNESS = f"+callbacks.witness._target_={__name__}.Witness"


def statuses():
    return [row["status"] for row in read_csv(Path("sweep/sweep.csv"))]


@pytest.fixture
def one_core_each(monkeypatch):
    monkeypatch.setenv(hardware.CORES, "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", ROOT)


@pytest.mark.exhaustive
def test_jobs_side_by_side_share_their_processes_and_not_their_results(tiny, one_core_each):
    assert cli("train", "-m", *tiny, WITNESS, "seed=0,1,2", "parallel=2", "output_dir=sweep") == 0
    runs = [Path(f"sweep/seed={seed}") for seed in range(3)]
    assert len({(run / "pid").read_text() for run in runs}) == 2
    assert [(run / "train.log").read_text().count("Best epoch") for run in runs] == [1, 1, 1]
    run_process(command("train", *tiny, "seed=2", "output_dir=alone"))
    assert are_identical(Path("alone"), runs[2])


@pytest.mark.exhaustive
def test_a_job_that_is_killed_takes_no_other_with_it_and_resumes(tiny, one_core_each):
    words = ["train", "-m", *tiny, WITNESS, "seed=0,1,2", "parallel=2", "output_dir=sweep"]
    Path("die").touch()
    assert cli(*words) == 1
    assert statuses() == ["failed", "finished", "finished"]
    assert "Exit code -9" in read_json(Path("sweep/seed=0/run.json"))["error"]
    Path("die").unlink()
    assert cli(*words) == 0
    assert len(read_json(Path("sweep/seed=0/run.json"))["resumed"]) == 1
    run_process(command("train", *tiny, "output_dir=alone"))
    assert are_identical(Path("alone"), Path("sweep/seed=0"))


def test_a_deterministic_job_does_not_make_the_next_one_so(tiny):
    words = [*tiny, WITNESS, "trainer.max_epochs=1", "trainer.deterministic=true,null"]
    assert cli("train", "-m", *words, "output_dir=sweep") == 0
    assert sorted(file.read_text() for file in Path("sweep").glob("*/deterministic")) == ["False", "True"]
