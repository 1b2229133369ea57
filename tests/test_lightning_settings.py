"""Lightning's callbacks, loggers and Trainer options, as the command line gives them."""

import json
import re
import shlex
import sys
import warnings
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.strategies import DDPStrategy

from benchmarks.kill_and_resume import are_identical
from tests.helpers import cli, command, read_csv, read_json, run_process
from tests.test_resume import crashed
from yolov5_lit import compose, load_weights
from yolov5_lit.config.overrides import parse
from yolov5_lit.config.trainer import build_trainer
from yolov5_lit.config.training_config import stored_config
from yolov5_lit.errors import UserError
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.workflows.messages import show_messages

OWN_CODE = """
from pathlib import Path
from lightning import Callback
from lightning.pytorch.loggers import Logger

Path("imported").touch()

class Note(Callback):
    def __init__(self, file):
        self.file = file
    def on_train_epoch_end(self, trainer, module):
        if trainer.is_global_zero:
            with open(self.file, "a") as file:
                print(trainer.current_epoch, file=file)

class Lines(Logger):
    name, version = "lines", 0
    def __init__(self, file):
        self.file = file
    def log_hyperparams(self, params):
        self.log_metrics(params)
    def log_metrics(self, metrics, step=None):
        with open(self.file, "a") as file:
            print(*metrics, sep="\\n", file=file)
"""
NOTE = ["+callbacks.note._target_=my_callbacks.Note", "+callbacks.note.file=${output_dir}/notes.txt"]
LINES = ["+logger.lines._target_=my_callbacks.Lines", "+logger.lines.file=${hydra:runtime.output_dir}/lines.txt"]


@pytest.fixture
def own_code(tiny):
    Path("my_callbacks.py").write_text(OWN_CODE)
    yield
    sys.modules.pop("my_callbacks", None)


def status(run):
    return read_json(Path(run, "run.json"))["status"]


def test_a_profiler_prints_and_hydra_names_the_folder(tiny, capsys):
    assert cli("train", *tiny, "trainer=cpu", "trainer.profiler=simple", "hydra.run.dir=runs/a") == 0
    assert "run_training_batch" in capsys.readouterr().out and status("runs/a") == "finished"


def test_each_job_of_a_sweep_has_its_own_callback_logger_and_profiler(tiny, own_code):
    profiler = (
        "trainer.profiler={_target_:lightning.pytorch.profilers.SimpleProfiler,filename:times,dirpath:${output_dir}}"
    )
    assert cli("train", "-m", *tiny, *NOTE, *LINES, profiler, "trainer.max_epochs=1,2", "hydra.sweep.dir=sweep") == 0
    for epochs, notes in {1: "0\n", 2: "0\n1\n"}.items():
        run = Path(f"sweep/trainer.max_epochs={epochs}")
        lines = (run / "lines.txt").read_text().split()
        assert (run / "notes.txt").read_text() == notes
        assert (lines.count("hyp.lr0"), lines.count("val/map"), lines.count("logger.lines.file")) == (1, epochs, 0)
        assert "run_training_batch" in (run / "fit-times.txt").read_text()


@pytest.mark.exhaustive
def test_callbacks_resume_and_only_training_imports_them(tiny, own_code):
    crashed(*tiny, *NOTE, *LINES, "trainer.max_epochs=3", epoch=1)
    assert cli("train", "resume=broken", "callbacks.note.file=later.txt") == 0
    assert Path("broken/notes.txt").read_text().startswith("0\n") and Path("later.txt").read_text() == "1\n2\n"

    config = yaml.safe_load(Path("broken/config.yaml").read_text())
    named = {"_target_": "my_callbacks.Note", "file": "x"}
    config["trainer"] |= {"profiler": named, "plugins": [named], "strategy": named}
    Path("broken/config.yaml").write_text(yaml.safe_dump(config))
    Path("imported").unlink()
    del sys.modules["my_callbacks"]
    assert cli("report", "runs=[broken]", "trainer=cpu") == cli("val", "weights=broken/last.ckpt") == 0
    assert not Path("imported").exists()


def test_a_callback_is_a_variant_of_a_study(tiny, own_code):
    Path("noting.yaml").write_text("callbacks:\n  note: {_target_: my_callbacks.Note, file: '${output_dir}/notes.txt'}")
    assert cli("ablate", *tiny, "trainer.max_epochs=1", "variants=[noting.yaml]", "seeds=[0]", "output_dir=study") == 0
    assert [file.parts[2] for file in Path("study").rglob("notes.txt")] == ["noting"]


def test_lightnings_own_callbacks(tiny):
    words = ["callbacks=[lr_monitor,model_checkpoint,early_stopping]", "callbacks.model_checkpoint.save_top_k=1"]
    words += ["callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=1", "hyp.nominal_batch_size=4"]
    assert cli("train", *tiny, *words, "trainer.max_epochs=9", "output_dir=run") == 0
    history = read_csv(Path("run/metrics.csv"))
    assert (len(history), status("run")) == (3, "finished")
    (kept,) = Path("run/checkpoints").iterdir()
    maps = [float(row["val/map"]) for row in history]
    assert kept.name.startswith(f"epoch={maps.index(max(maps))}") and load_weights(kept).names
    rates = [
        float(row["lr-SGD/weights"]) for row in read_csv(Path("run/csv/version_0/metrics.csv")) if row["lr-SGD/weights"]
    ]
    assert len(rates) == 3 * 5 and rates[0] == 0  # The warm-up starts from zero.
    assert rates[4::5] == pytest.approx([float(row["train/lr"]) for row in history])


@pytest.mark.exhaustive
def test_a_run_that_a_callback_has_ended_trains_no_further_when_resumed(tiny):
    stop = ["callbacks=early_stopping", "callbacks.early_stopping.patience=1", "callbacks.early_stopping.min_delta=1"]
    assert cli("train", *tiny, *stop, "trainer.max_epochs=9", "output_dir=run") == 0
    RunFolder(Path("run")).update_record(status="started")  # It looks like this if it was killed just before its end.
    assert cli("train", "resume=run") == 0
    assert len(read_csv(Path("run/metrics.csv"))) == 2


def test_max_time_pauses_at_an_epochs_end_and_the_run_resumes_exactly(tiny):
    words = [*tiny, "trainer.max_epochs=3", "trainer.check_val_every_n_epoch=2"]
    assert cli("train", *words, "output_dir=whole") == 0
    assert cli("train", *words, "trainer.max_time=00:00:00:00", "output_dir=run") == 0
    for epochs in (1, 2):
        assert (status("run"), len(read_csv(Path("run/metrics.csv")))) == ("paused", epochs)
        assert cli("train", "resume=run") == 0
    assert status("run") == "finished" and are_identical(Path("whole"), Path("run"))


def test_a_strategy_and_plugins_of_any_class():
    settings = compose(
        "trainer=cpu",
        "trainer.devices=2",
        "+trainer.strategy={_target_:lightning.pytorch.strategies.DDPStrategy,process_group_backend:gloo}",
        "+trainer.plugins=[{_target_:lightning.pytorch.plugins.MixedPrecision,precision:bf16-mixed,device:cpu},"
        "{_target_:lightning.pytorch.plugins.TorchCheckpointIO}]",
        "trainer.accumulate_grad_batches=1",
    ).trainer
    trainer = build_trainer(settings)
    assert isinstance(trainer.strategy, DDPStrategy) and trainer.strategy.process_group_backend == "gloo"
    assert (trainer.precision, type(trainer.strategy.checkpoint_io).__name__) == ("bf16-mixed", "TorchCheckpointIO")


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="needs a machine without Apple's GPU")
def test_mps_is_left_to_lightning():
    with pytest.raises(UserError, match="MPSAccelerator"):
        build_trainer(compose("trainer=mps").trainer)


def test_a_users_files_join_the_groups(tiny, own_code):
    for name, text in {
        "callbacks/note": "_target_: my_callbacks.Note\nfile: notes.txt",
        "logger/lines": "lines: {_target_: my_callbacks.Lines, file: lines.txt}",
        "trainer/long": "defaults: [cpu]\nmax_epochs: 7",
    }.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path(f"conf/{name}.yaml").write_text(text)
    config = compose("callbacks=[note,lr_monitor]", "logger=[lines,wandb]", "trainer=long", "~callbacks.lr_monitor")
    assert config.callbacks == {"note": {"_target_": "my_callbacks.Note", "file": "notes.txt"}}
    assert (config.logger["kind"], config.logger["lines"]["file"]) == ("wandb", "lines.txt")
    assert (config.trainer["accelerator"], config.trainer["max_epochs"]) == ("cpu", 7)


def test_a_resumed_run_takes_a_trainer_that_changes_only_where_it_runs(tiny):
    crashed(*tiny, "trainer=ddp", "trainer.strategy=auto", epoch=1)
    resumed = stored_config(RunFolder(Path("broken")), parse(["trainer=gpu"])).trainer
    assert (resumed["accelerator"], resumed["devices"], resumed["max_epochs"]) == ("gpu", None, 2)
    Path("long.yaml").write_text("max_epochs: 7")
    assert cli("train", "resume=broken", "trainer=long.yaml") == 2


def test_a_stored_run_keeps_logging_to_tensorboard(tmp_path):
    config = yaml.safe_load((Path(__file__).parent / "stored/format_1/config.yaml").read_text())
    config["logger"]["kind"] = "tensorboard"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert stored_config(RunFolder(tmp_path)).logger == compose("logger=tensorboard").logger | {"project": "yolov5-lit"}


def test_lightnings_warnings_are_shown_and_a_usual_run_has_none(tiny):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        show_messages()
        assert cli("train", *tiny, "logger=csv", "output_dir=run") == cli("val", "weights=run/last.ckpt") == 0
        assert [str(each.message) for each in shown if "lightning" in each.filename] == []
        assert cli("train", *tiny, "trainer.precision=16-mixed", "trainer.max_epochs=1") == 0
        assert any("AMP with fp16 is not supported on CPU" in str(each.message) for each in shown)


@pytest.mark.exhaustive
def test_callbacks_and_max_time_on_two_processes(tiny, own_code):
    words = [*tiny, "trainer=ddp", "trainer.devices=2", *NOTE, *LINES, "callbacks=[lr_monitor,model_checkpoint]"]
    run_process(command("train", *words, "hyp.nominal_batch_size=4", "trainer.max_time=00:00:00:00"))
    (run,) = Path("runs/train").iterdir()
    assert status(run) == "paused"
    run_process(command("train", f"resume={run}"))
    assert (status(run), (run / "notes.txt").read_text()) == ("finished", "0\n1\n")
    assert len(list((run / "checkpoints").iterdir())) == 2 and not Path("checkpoints").exists()
    assert (run / "lines.txt").read_text().split().count("val/map") == 2


def test_the_manuals_callback_and_logger_work_as_printed(tiny):
    page = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    for code, name in re.findall(r"```(?:python|yaml)\n(# ([\w/]+\.\w+).*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)
    (line,) = re.findall(r"yolov5-lit (train logger=tensorboard .*)", page)
    run_process(command(*shlex.split(line), *tiny, "callbacks=note", "output_dir=run"))
    maps = pytest.approx([float(row["val/map"]) for row in read_csv(Path("run/metrics.csv"))])
    assert [float(each.split()[1]) for each in Path("run/notes.txt").read_text().splitlines()] == maps
    logged = list(map(json.loads, Path("run/log.jsonl").read_text().splitlines()))
    assert logged[0]["hyp.lr0"] == 0.01 and [each["val/map"] for each in logged if "val/map" in each] == maps
