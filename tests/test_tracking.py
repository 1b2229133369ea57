"""Reads back what the real W&B client wrote offline. No server is used."""

import json
import os
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import wandb
import yaml
from wandb.proto import wandb_internal_pb2

from tests.helpers import cli, read_csv, read_json, run_process
from tests.test_resume import crashed
from yolov5_lit.config.sources import CONF

_BLOCK = 32768


@pytest.fixture(autouse=True)
def _no_login(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".wandb" / name))
    yield
    wandb.teardown()


def records(file):
    """The file is a LevelDB log: a 7-byte header, then pieces that never cross the end of a block."""
    content, position, pending = file.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if -position % _BLOCK in range(1, 7):
            position += -position % _BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # whole, or last
            yield wandb_internal_pb2.Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class Logged:
    id: str = ""
    group: str = ""
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    artifacts: dict = field(default_factory=dict)
    media: list = field(default_factory=list)


def logged_runs(folder="."):
    wandb.teardown()  # waits until all is on the disk
    runs = []
    for file in sorted(Path(folder).rglob("offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns):
        run = Logged(media=[each.name for each in (file.parent / "files/media").rglob("*.*")])
        for record in records(file):
            if record.HasField("run"):
                run.id, run.group = record.run.run_id, record.run.run_group
            run.config |= values(record.run.config.update) | values(record.config.update)
            run.summary |= values(record.summary.update)
            if record.HasField("history"):
                run.history.append(values(record.history.item))
            if record.HasField("artifact"):
                run.artifacts[record.artifact.type] = [entry.path for entry in record.artifact.manifest.contents]
            if record.HasField("exit"):
                run.exit_code = record.exit.exit_code
        runs.append(run)
    return runs


def test_a_sweep_gives_one_run_a_job_in_one_group(tiny):
    assert cli("train", "-m", *tiny, "logger=wandb", "ablation=spp,focus", "output_dir=sweep") == 0
    runs = logged_runs()
    assert len({run.id for run in runs}) == 2
    assert [(run.group, run.exit_code, run.config["choices.ablation"]) for run in runs] == [
        ("sweep", 0, "spp"),
        ("sweep", 0, "focus"),
    ]
    for run, name in zip(runs, ("spp", "focus"), strict=True):
        rows = read_csv(Path(f"sweep/ablation={name}/metrics.csv"))
        assert (run.config["model.name"], run.config["hyp.lr0"]) == ("yolov5n", 0.01)
        for column in ("train/box_loss", "val/obj_loss", "val/map"):
            logged = {row["epoch"]: row[column] for row in run.history if column in row}
            assert logged == pytest.approx({int(row["epoch"]): float(row[column]) for row in rows})
        assert run.summary["best/map"] == read_json(Path(f"sweep/ablation={name}/metrics.json"))["map"]
        assert run.artifacts["model"] == ["best.safetensors"]
        assert all(any(ending in file for file in run.media) for ending in (".jpg", ".boxes2D.json", ".table.json"))


def test_a_crashed_run_shows_as_failed_and_keeps_its_id_when_resumed(tiny):
    crashed(*tiny, "logger=wandb", epoch=1)
    assert cli("train", "resume=broken") == 0
    first, second = logged_runs()
    assert (first.id, first.exit_code, second.exit_code) == (second.id, 1, 0)


def test_a_study_adds_its_table_to_its_group(tiny):
    assert cli("ablate", *tiny, "logger=wandb", "variants=[spp]", "seeds=[0]", "output_dir=study") == 0
    runs = logged_runs()
    assert [(run.group, run.config.get("choices.variant")) for run in runs] == [
        ("study", "baseline"),
        ("study", "spp"),
        ("study", None),
    ]
    table = read_json(next(Path("study/wandb").rglob("study*.table.json")))
    assert [row[table["columns"].index("variant")] for row in table["data"]] == ["baseline", "spp"]


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Run.log_artifact", "wandb.Run.finish"])
def test_a_failure_of_wandb_never_costs_the_run(tiny, monkeypatch, capsys, broken):
    def fail(*_, **__):
        raise wandb.Error("down")

    monkeypatch.setattr(broken, fail)
    assert cli("train", *tiny, "logger=wandb", "output_dir=run") == 0
    assert "W&B failed" in capsys.readouterr().out
    assert read_json(Path("run/run.json"))["status"] == "finished"


def test_the_sweep_files_command_trains_as_an_agent_expands_it(tiny):
    sweep = yaml.safe_load((CONF / "wandb_sweep.yaml").read_text())
    drawn = {name: space.get("max") or space["values"][-1] for name, space in sweep["parameters"].items()}
    macros = {"${env}": ["/usr/bin/env"], "${interpreter}": [sys.executable]}
    macros["${args_no_hyphens}"] = [f"{name}={value}" for name, value in drawn.items()]
    words = [word for entry in sweep["command"] for word in macros.get(entry, [entry])]
    run_process([*words, *tiny], env=os.environ | {"WANDB_RUN_ID": "chosen"})
    (run,) = logged_runs()
    assert (run.id, run.config["hyp.lr0"], run.config["model.box_loss"]) == ("chosen", 0.03, "diou")
    assert sweep["metric"]["name"] in run.summary


def test_tensorboard_gets_the_curves(tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert cli("train", *tiny, "logger=tensorboard", "output_dir=run") == 0
    logged = [event.value for event in EventAccumulator("run/tensorboard").Reload().Scalars("train/box_loss")]
    assert logged == pytest.approx([float(row["train/box_loss"]) for row in read_csv(Path("run/metrics.csv"))])
