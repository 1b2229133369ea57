"""Reads back what the real W&B client wrote offline, and what it sent to a mock server on this machine."""

import base64
import json
import os
import struct
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
import yaml
from wandb.proto import wandb_internal_pb2

from tests.helpers import cli, read_csv, read_json, run_process
from tests.test_resume import crashed
from yolov5_lit.files import CONF
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.training.tracking import Tracking, tracked

_BLOCK = 32768
KEY = "k" * 40


class Server(BaseHTTPRequestHandler):
    """Answers as little of W&B's GraphQL as the client needs to start and finish a run."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(body) if self.path == "/graphql" else {}
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        self.server.requests.append((request.get("operationName"), request.get("variables"), login))
        answers = {"viewer": {"id": "1", "entity": "lab", "username": "me"}}
        if request.get("operationName") == "UpsertBucket":
            project = {"id": "2", "name": "cells", "entity": {"id": "1", "name": "lab"}}
            bucket = {"id": "3", "name": request["variables"].get("name"), "project": project}
            answers = {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if request.get("operationName") == "CreateRunFiles":
            answers = {"createRunFiles": {"runID": "3", "uploadHeaders": [], "files": []}}
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"data": answers}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """The only server that the client knows. There is no login to it until a test makes one."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".wandb" / name))
    (tmp_path / ".wandb").mkdir()
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as mock:
        mock.requests, mock.status = [], 200
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{mock.server_port}")
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        yield mock
        wandb.teardown()
        mock.shutdown()


def track(folder="run", **settings):
    """Starts and ends a run's tracking, without training. It gives the id that the run's folder records."""
    Path(folder).mkdir()
    with tracked(Tracking("wandb", **settings), RunFolder(Path(folder)), {}):
        pass
    return read_json(Path(folder, "run.json"))["wandb_id"]


def agent_variables():
    """What `wandb agent` sets for the command that it starts."""
    Path("drawn.yaml").write_text("wandb_version: 1\nhyp.lr0: {value: 0.03}\n")
    return {
        "WANDB_RUN_ID": "chosen",
        "WANDB_SWEEP_ID": "search",
        "WANDB_SWEEP_PARAM_PATH": str(Path("drawn.yaml").resolve()),
    }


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
    sweep: str = ""
    project: str = ""
    tags: tuple = ()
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
                run.sweep, run.project, run.tags = record.run.sweep_id, record.run.project, tuple(record.run.tags)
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


@pytest.mark.exhaustive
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


@pytest.mark.exhaustive
def test_the_sweep_files_command_trains_as_an_agent_expands_it(tiny):
    sweep = yaml.safe_load((CONF / "wandb_sweep.yaml").read_text())
    drawn = {name: space.get("max") or space["values"][-1] for name, space in sweep["parameters"].items()}
    macros = {"${env}": ["/usr/bin/env"], "${interpreter}": [sys.executable]}
    macros["${args_no_hyphens}"] = [f"{name}={value}" for name, value in drawn.items()]
    words = [word for entry in sweep["command"] for word in macros.get(entry, [entry])]
    run_process([*words, *tiny], env=os.environ | agent_variables())
    (run,) = logged_runs()
    assert (run.id, run.config["hyp.lr0"], run.config["model.box_loss"]) == ("chosen", 0.03, "diou")
    assert sweep["metric"]["name"] in run.summary


def test_only_the_first_job_under_an_agent_is_the_agents_run(monkeypatch):
    for name, value in agent_variables().items():
        monkeypatch.setenv(name, value)
    first, second = track("first"), track("second")
    assert first == "chosen" != second
    assert [(run.id, run.sweep, "hyp.lr0" in run.config) for run in logged_runs()] == [
        (first, "search", True),
        (second, "", False),
    ]


@pytest.mark.exhaustive
def test_one_of_the_jobs_that_run_side_by_side_is_the_agents_run(tiny, monkeypatch):
    for name, value in agent_variables().items():
        monkeypatch.setenv(name, value)
    assert cli("train", "-m", *tiny, "logger=wandb", "seed=0,1", "parallel=2") == 0
    assert sorted((run.sweep, run.id == "chosen") for run in logged_runs()) == [("", False), ("search", True)]


@pytest.mark.parametrize("how", ["wandb offline", "wandb disabled", "WANDB_MODE", "logger.offline"])
def test_nothing_is_sent_once_the_user_has_gone_offline(server, monkeypatch, how):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    if how.startswith("wandb"):
        run_process([sys.executable, "-m", *how.split()])
    if how == "WANDB_MODE":
        monkeypatch.setenv(how, "offline")
    track(offline=how == "logger.offline")
    assert len(logged_runs()) == (how != "wandb disabled")
    assert server.requests == []


def test_the_login_to_a_server_with_a_port_is_found(server):
    """`wandb login --host` writes this entry."""
    Path(os.environ["NETRC"]).write_text(f"machine 127.0.0.1:{server.server_port} login user password {KEY}\n")
    run_id = track()
    assert logged_runs() == []
    created = [(variables["name"], login) for name, variables, login in server.requests if name == "UpsertBucket"]
    assert created[0] == (run_id, f"api:{KEY}")


@pytest.mark.parametrize("has_key", [False, True])
def test_without_a_login_that_the_server_takes_the_run_is_kept_offline(server, monkeypatch, has_key):
    server.status = 401
    if has_key:
        monkeypatch.setenv("WANDB_API_KEY", KEY)
    assert [track()] == [run.id for run in logged_runs()]
    assert bool(server.requests) == has_key


def test_the_clients_project_and_tags_hold_unless_the_command_names_others(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    monkeypatch.setenv("WANDB_TAGS", "a,b")
    track("first")
    track("second", project="ours", tags=["c"])
    assert [(run.project, run.tags) for run in logged_runs()] == [("theirs", ("a", "b")), ("ours", ("c",))]


def test_wandb_and_tensorboard_both_get_the_curves(tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert cli("train", *tiny, "logger=[wandb,tensorboard]", "logger.offline=true", "output_dir=run") == 0
    logged = [event.value for event in EventAccumulator("run/tensorboard").Reload().Scalars("train/box_loss")]
    assert logged == pytest.approx([float(row["train/box_loss"]) for row in read_csv(Path("run/metrics.csv"))])
    (run,) = logged_runs()
    assert [row["train/box_loss"] for row in run.history if "train/box_loss" in row] == pytest.approx(logged)
