import shutil
import signal
from pathlib import Path

import pytest
import torch
from lightning import Callback

from benchmarks import kill_and_resume
from benchmarks.kill_and_resume import are_identical
from tests.helpers import cli, read_csv, read_json
from tests.test_weights import RunsCode
from yolov5_lit import compose
from yolov5_lit.training import recorder, run_folder
from yolov5_lit.workflows.training import Training

# Five batches an epoch and a step every three, so that gradients are pending when an epoch ends.
PENDING = ["ablation=no_warmup", "hyp.nominal_batch_size=12", "trainer.max_epochs=4"]


class Crash(Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_train_batch_start(self, trainer, module, batch, index):
        if (trainer.current_epoch, index) == (self.epoch, 2):
            raise MemoryError


def crashed(*settings, epoch=2):
    with pytest.raises(MemoryError):
        Training(compose(*settings, "output_dir=broken"), callbacks=[Crash(epoch)]).run()
    return Path("broken")


def open_in_excel(monkeypatch, name, is_open=lambda: True):
    """Makes a file behave as it does on Windows while a program has it open: it cannot be replaced."""
    replace = Path.replace

    def refuse(source, target):
        if target.name == name and target.exists() and is_open():
            raise PermissionError(13, "Access is denied", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse)


def with_dropout(in_channels, out_channels):
    return torch.nn.Dropout(0.5)


@pytest.mark.parametrize(
    "settings",
    [
        [*PENDING, "data.workers=1"],
        ["hyp=fast", "trainer.max_epochs=4", "model.pooling=tests.test_resume.with_dropout"],
        [*PENDING, "ablation=[autobalance,multi_scale,force_autoanchor,adam]", "trainer.precision=32-true"],
        [*PENDING, "ablation=[no_warmup,yolo26_blocks,c2psa,no_dfl,one_to_one,musgd]", "hyp.close_mosaic_epochs=1"],
        [*PENDING, "data.sampling=image_weighted", "data.rect=true", "trainer.check_val_every_n_epoch=3"],
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(tiny, settings):
    assert cli("train", *tiny, *settings, "output_dir=whole") == 0
    broken = crashed(*tiny, *settings)
    assert not are_identical(Path("whole"), broken)
    assert cli("train", "resume=broken") == 0
    assert are_identical(Path("whole"), broken)
    assert [row["epoch"] for row in read_csv(broken / "metrics.csv")] == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("settings", "last_epoch"), [([], 3), (["score.patience=1"], 1)])
@pytest.mark.parametrize("early", [True, False])
def test_a_kill_between_the_checkpoint_and_the_other_files_loses_nothing(
    tiny, monkeypatch, settings, last_epoch, early
):
    monkeypatch.setattr(recorder.Scoring, "merit", lambda self, row: 0 if settings else row["epoch"])
    assert cli("train", *tiny, *PENDING, *settings, "output_dir=whole") == 0
    save = recorder.SafeCheckpointIO.save_checkpoint

    def save_and_die(self, checkpoint, *arguments, **options):
        save(self, checkpoint, *arguments, **options)
        if checkpoint["epoch"] == (0 if early else last_epoch):
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(recorder.SafeCheckpointIO, "save_checkpoint", save_and_die)
        crashed(*tiny, *PENDING, *settings, epoch=None)
    assert cli("train", "resume=broken") == 0
    assert are_identical(Path("whole"), Path("broken"))


def test_a_run_that_broke_before_its_first_checkpoint_starts_again_from_any_folder(tiny, monkeypatch, tmp_path):
    assert cli("train", *tiny, "output_dir=whole") == 0
    crashed(*tiny, epoch=0)
    monkeypatch.chdir(tmp_path / "whole")
    assert cli("train", "resume=../broken") == 0
    assert are_identical(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    "processes",
    [
        ["data.workers=1"],
        ["data.workers=1", "trainer.devices=2"],
        pytest.param(
            ["trainer.devices=3", "data.batch_size=3", "hyp.nominal_batch_size=12"], marks=pytest.mark.exhaustive
        ),
    ],
)
@pytest.mark.exhaustive
def test_real_kills(tiny, tmp_path, processes):
    settings = [*tiny, *PENDING, *processes]
    seconds = kill_and_resume.unbroken(settings, tmp_path / "whole")
    how = signal.SIGTERM if len(processes) == 1 else signal.SIGKILL
    for name, kill in {"a": (0.1, how, True), "b": (0.7, signal.SIGINT, False)}.items():
        row = kill_and_resume.broken(settings, tmp_path / name, kill[0] * seconds, *kill[1:])
        assert are_identical(tmp_path / "whole", tmp_path / name), row
        assert row["exit_code"] != 0 or row["epochs_done"] == 4


@pytest.mark.parametrize("closed_in_time", [True, False])
def test_a_table_that_is_open_in_excel_does_not_stop_the_training(tiny, monkeypatch, capsys, closed_in_time):
    def epochs():
        return read_json(Path("run/run.json"))["epochs"]

    with monkeypatch.context() as patch:
        open_in_excel(patch, "metrics.csv", lambda: epochs() < 2 or not closed_in_time)
        assert cli("train", *tiny, "trainer.max_epochs=3", "output_dir=run") == (0 if closed_in_time else 1)
    assert epochs() == 3
    if not closed_in_time:
        assert "keeps metrics.csv from being written" in capsys.readouterr().err
        assert cli("train", "resume=run") == 0
    assert [row["epoch"] for row in read_csv(Path("run/metrics.csv"))] == ["0", "1", "2"]


def test_resuming_a_finished_run_says_so(trained, capsys):
    written = (trained / "last.ckpt").stat().st_mtime_ns
    assert cli("train", f"resume={trained}") == 0
    assert "is finished already" in capsys.readouterr().out
    assert (trained / "last.ckpt").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("labels/train/train_0003.txt", lambda old: b"0 .5 .5 .2 .2\n", "the training images or labels"),
        ("images/val/val_0001.jpg", lambda old: old + b"\0", "the validation images or labels"),
        ("data.yaml", lambda old: old.replace(b"circle", b"disc"), "the class names"),
    ],
)
def test_resuming_on_changed_data_stops_with_the_cause_but_moved_data_are_fine(
    tiny, shapes, file, change, cause, capsys
):
    data = shutil.copytree(shapes, Path("data"))
    crashed(*tiny, "data.path=data", epoch=1)
    (data / file).write_bytes(change((data / file).read_bytes()))
    assert cli("train", "resume=broken") == 2
    assert f"because {cause} have changed" in capsys.readouterr().err
    assert cli("train", "resume=broken", f"data.path={shapes}") == 0


def test_a_resumed_run_keeps_its_settings_but_they_may_be_repeated(tiny, capsys):
    crashed(*tiny, epoch=1)
    for change in ("hyp.lr0=0.5", "hyp=fast", "trainer.max_epochs=9", "ablation=spp"):
        assert cli("train", "resume=broken", change) == 2
        assert f"{change.split('=')[0]} cannot change" in capsys.readouterr().err
    assert cli("train", "resume=broken", *tiny, "output_dir=broken", "data.workers=1") == 0


def test_a_requeued_slurm_job_carries_on(tiny, monkeypatch):
    broken = crashed(*tiny, epoch=1)
    assert cli("train", *tiny, "output_dir=broken") == 2
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert cli("train", *tiny, "output_dir=broken") == 0
    assert len(read_json(broken / "run.json")["resumed"]) == 1


def test_two_processes_cannot_write_one_run(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run_folder, "_LOCK_WAIT", 0.1)
    process = kill_and_resume.start([*tiny, "trainer.max_epochs=1000", "score.patience=null"], tmp_path / "run")
    try:
        assert cli("train", "resume=run") == 2
        assert "Another process is writing" in capsys.readouterr().err
    finally:
        process.kill()
        process.wait()


def test_a_checkpoint_that_names_code_is_not_run_on_resume(tiny, tmp_path):
    torch.save({"state_dict": RunsCode(tmp_path / "ran")}, crashed(*tiny, epoch=1) / "last.ckpt")
    assert cli("train", "resume=broken") == 2
    assert not (tmp_path / "ran").exists()
