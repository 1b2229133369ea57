"""A study, a report, a search and a resumed run refuse to mix what different files, code or releases have made."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.helpers import cli, read_json, tiny_detector
from tests.test_resume import crashed
from yolov5_lit import compose, load_study
from yolov5_lit.studies import ablation, comparing
from yolov5_lit.weights.format import Weights, save_weights
from yolov5_lit.workflows import revisions
from yolov5_lit.workflows.dependencies import Dependencies

BLOCKS = """
from torch import nn
from own_numbers import SLOPE

def Pool(in_channels, out_channels):
    return nn.LeakyReLU(SLOPE)
"""
SECOND_BLOCK = "\ndef Second(in_channels, out_channels):\n    return nn.Tanh()\n"
OWN = "model.pooling=own_blocks.Pool"


@pytest.fixture
def quick(tiny, write_module):
    write_module("own_numbers", "SLOPE = 0.1")
    write_module("own_blocks", BLOCKS)
    return [*tiny, "trainer.max_epochs=1", "data.most_images=4", "hyp.autoanchor=never"]


@pytest.fixture
def refusal(capsys):
    def refusal(*words):
        runs = sorted(Path().rglob("config.yaml"))
        capsys.readouterr()
        assert cli(*words) == 2
        assert sorted(Path().rglob("config.yaml")) == runs
        return capsys.readouterr().err

    return refusal


def write_weights(seed, name="start.safetensors"):
    save_weights(Weights.of(tiny_detector(seed=seed), 64), name)


@pytest.mark.exhaustive
def test_a_study_refuses_replaced_starting_weights_but_not_ones_saved_again(quick, refusal):
    study = ["ablate", *quick, "weights=start.safetensors", "seeds=[0]", "output_dir=study"]
    write_weights(1)
    assert cli(*study, "variants=[black_padding]") == 0
    write_weights(2)
    assert "the file behind weights has changed" in refusal(*study, "variants=[no_ema]")
    write_weights(1)
    assert cli(*study, "variants=[no_ema]") == 0


def test_weights_that_are_replaced_between_two_jobs_give_no_report(quick, monkeypatch, capsys):
    def run_jobs(runs, *_, run=ablation.run_jobs):
        for seed, each in enumerate(runs):
            write_weights(seed)
            run([each])

    monkeypatch.setattr(ablation, "run_jobs", run_jobs)
    write_weights(0)
    assert cli("ablate", *quick, "weights=start.safetensors", "seeds=[0]", "variants=[no_ema]", "output_dir=study") == 2
    assert "the file behind weights has changed" in capsys.readouterr().err
    assert not Path("study/report.csv").exists()


@pytest.mark.exhaustive
def test_a_study_grows_by_a_class_in_the_same_file_and_refuses_an_edit(quick, write_module, refusal):
    study = ["ablate", *quick, "seeds=[0]", "output_dir=study"]
    both = f"variants=[{OWN},model.pooling=own_blocks.Second]"
    assert cli(*study, f"variants=[{OWN}]") == 0
    write_module("own_blocks", BLOCKS + SECOND_BLOCK)
    assert cli(*study, both) == 0
    write_module("own_numbers", "SLOPE = 0.2")
    assert "the code of own_numbers.SLOPE has changed" in refusal(*study, both)
    assert "own_numbers.SLOPE has changed since it was trained" in refusal("report", "runs=study", "trust=own_blocks")

    baseline = Path("study/shapes/baseline/seed-0/last.ckpt").stat().st_mtime_ns
    shutil.rmtree(f"study/shapes/{OWN}")
    assert cli(*study, both) == 0
    assert Path("study/shapes/baseline/seed-0/last.ckpt").stat().st_mtime_ns == baseline


def test_every_kind_of_setting_that_names_code_or_a_file_is_recorded(quick, write_module):
    write_module("own_more", "\n".join(f"def {name}(): ..." for name in ("Flip", "Hide", "Term", "Act", "Gate")))
    teacher = Weights.of(tiny_detector(), 64)
    teacher.spec.attention = "own_more.Gate"
    save_weights(teacher, "teacher.safetensors")
    Path("stem.pth").write_bytes(b"any")
    Path("tree.txt").write_text("circle -1")
    config = compose(*quick, "ablation=distillation", "hyp.teacher=teacher.safetensors", "data.tree=tree.txt")
    config.hyp.albumentations = [{"_target_": "OneOf", "transforms": [{"_target_": "own_more.Flip"}]}]
    config.hyp.occlusion = "own_more.Hide"
    config.model.extra_losses = {"mine": "own_more.Term"}
    config.model.pooling = {"_target_": "own_blocks.Pool", "activation": "own_more.Act", "file": "stem.pth"}
    found = Dependencies.of(config)
    assert sorted(found.files) == ["data.tree", "hyp.teacher", "model.pooling.file"]
    assert {f"own_more.{name}" for name in ("Flip", "Hide", "Term", "Act", "Gate")} < found.code.keys()


def test_resuming_needs_the_same_teacher_and_code_but_not_the_starting_weights(quick, write_module, refusal):
    write_weights(1)
    write_weights(2, "teacher.safetensors")
    distilled = ["ablation=distillation", "hyp.teacher=teacher.safetensors", "weights=start.safetensors", OWN]
    crashed(*quick, *distilled, "trainer.max_epochs=2", "data.most_images=12", epoch=1)
    write_weights(3, "teacher.safetensors")
    assert "the file behind hyp.teacher has changed" in refusal("train", "resume=broken")
    write_weights(2, "teacher.safetensors")
    write_module("own_blocks", BLOCKS.replace("(SLOPE)", "(-SLOPE)"))
    assert "the code of own_blocks.Pool has changed" in refusal("train", "resume=broken")
    write_module("own_blocks", BLOCKS + SECOND_BLOCK)
    Path("start.safetensors").unlink()
    assert cli("train", "resume=broken") == 0


def test_a_run_without_a_checkpoint_starts_again_with_the_mended_code(quick, write_module):
    crashed(*quick, OWN, "data.most_images=12", epoch=0)
    before = read_json(Path("broken/run.json"))["dependencies"]
    write_module("own_numbers", "SLOPE = 0.2")
    assert cli("train", "resume=broken") == 0
    assert read_json(Path("broken/run.json"))["dependencies"] != before


def test_a_report_refuses_runs_between_which_the_weights_were_replaced(quick, refusal):
    for seed in (0, 1):
        write_weights(seed)
        assert cli("train", *quick, "weights=start.safetensors", f"seed={seed}", f"output_dir=runs/{seed}") == 0
    assert "start.safetensors changed between them" in refusal("report", "runs=runs")


def test_a_search_refuses_other_weights_code_or_labels(quick, shapes, write_module, refusal):
    shutil.copytree(shapes, "data")
    search = ["tune", *quick, "data.path=data", "weights=start.safetensors", OWN, "output_dir=search"]
    write_weights(1)
    assert cli(*search, "trials=1") == 0
    write_weights(2)
    assert "the file behind weights has changed" in refusal(*search, "trials=2")
    write_weights(1)
    write_module("own_numbers", "SLOPE = 0.2")
    assert "own_numbers.SLOPE has changed" in refusal(*search, "trials=2")
    write_module("own_numbers", "SLOPE = 0.1")
    Path("data/labels/val/val_0000.txt").write_text("0 .5 .5 .2 .2\n")
    assert "the validation images or labels have changed" in refusal(*search, "trials=2")


@pytest.mark.exhaustive
def test_a_newer_release_evaluates_anew_and_refuses_only_runs_that_it_would_train_differently(
    quick, monkeypatch, refusal
):
    study = ["ablate", *quick, "seeds=[0]", "output_dir=study"]
    assert cli(*study, "variants=[no_ema]") == 0
    file = Path("study/shapes/baseline/seed-0.json")
    stale = read_json(file)
    stale["scores"]["map"] = 0.75
    file.write_text(json.dumps(stale))
    assert cli(*study) == 0 and load_study("study").runs["map"][0] == 0.75  # The same release keeps its figures.

    def provenance(device, now=comparing.provenance):
        return now(device) | {"code": {"source_hash": "newer"}}

    change = revisions.Change(revisions.current_revision() + 1, "no EMA differs", lambda c, _: not c.hyp.ema_decay)
    monkeypatch.setattr(comparing, "provenance", provenance)
    monkeypatch.setattr(revisions, "CHANGES", [*revisions.CHANGES, change])
    assert cli(*study) == 0 and load_study("study").runs["map"][0] < 0.1
    assert "now no EMA differs" in refusal(*study, "variants=[no_ema,relu]")
    assert cli(*study, "variants=[relu]") == 0
    assert "now no EMA differs" in refusal("report", "runs=study")
    monkeypatch.setattr(revisions, "CHANGES", revisions.CHANGES[:-1])
    assert "Upgrade to that one" in refusal(*study)


@pytest.mark.parametrize(("name", "is_refused"), [("circle", True), ("disc", False)])
@pytest.mark.exhaustive
def test_a_search_of_the_first_revision_that_fine_tuned_one_known_class_is_refused(quick, shapes, name, is_refused):
    """Its trials were ranked by confidences that the pretrained class output had ruined."""
    shutil.copytree(shapes, "data")
    Path("data/data.yaml").write_text(Path("data/data.yaml").read_text().replace("circle", name))
    write_weights(1)
    search = ["tune", *quick, "data.path=data", f"data.classes=[{name}]", "weights=start.safetensors", "output_dir=s"]
    assert cli(*search, "trials=1") == 0
    record = Path("s/trial-0000/run.json")
    record.write_text(json.dumps(read_json(record) | {"training_revision": 1}))
    assert cli(*search, "trials=2") == (2 if is_refused else 0)


def test_a_report_imports_nothing_without_trust(quick, write_module, refusal):
    marking = "from pathlib import Path\nPath('imported').touch()\n"
    write_module("own_blocks", marking + BLOCKS)
    assert cli("train", *quick, OWN, "trust=['*']", "output_dir=run") == 0
    write_module("own_blocks", marking + BLOCKS)
    Path("imported").unlink()
    assert "trust=[own_blocks]" in refusal("report", "runs=run", "output_dir=report")

    # Code that only the config names is not needed to evaluate a run.
    assert cli("train", *quick, "output_dir=plain") == 0
    config = yaml.safe_load(Path("plain/config.yaml").read_text())
    config["hyp"]["albumentations"] = ["own_blocks.Pool"]
    config["model"] |= dict.fromkeys(["pooling", "box_loss"], "own_blocks.Pool")
    Path("plain/config.yaml").write_text(yaml.safe_dump(config | {"trust": ["*"]}))
    assert cli("report", "runs=plain") == 0
    shutil.copy("run/last.ckpt", "plain/last.ckpt")
    assert "trust=[own_blocks]" in refusal("report", "runs=plain")
    assert not Path("imported").exists() and "own_blocks" not in sys.modules

    assert cli("report", "runs=run", "trust=[own_blocks]", "output_dir=report") == 0
    assert Path("imported").exists()
