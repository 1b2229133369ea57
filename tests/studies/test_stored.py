"""`tests/stored/studies_0_2_0` is a working folder in which release 0.2.0 ran `STUDY` and `SEARCH`.

Its pictures and checkpoints were removed, and the folder's own path was replaced by `@HERE@`. Its dataset has a test
split and no validation split, and two Roboflow copies of each training photo, which the hold-out of 0.2.0 parted.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.helpers import cli, read_csv, read_json
from yolov5_lit import compose, load_study
from yolov5_lit.config.training_config import identity
from yolov5_lit.errors import UserError
from yolov5_lit.studies.tuning import _subject_settings
from yolov5_lit.workflows.former_defaults import has_settings
from yolov5_lit.workflows.jobs import plan_run

SETTINGS = [
    *("model=yolov5n", "model.width=0.01", "model.depth=0.1", "data.image_size=64", "data.batch_size=4"),
    *("data.path=data", "trainer.max_epochs=2", "trainer.accelerator=cpu", "trainer.precision=32-true"),
    *("ablation=no_warmup", "hyp.nominal_batch_size=4", "hyp.autoanchor=never"),
]
OWN_LOSS = "model.box_loss=stored_parts.L1Loss"
STUDY = ["ablate", *SETTINGS, f"variants=[{OWN_LOSS},black_padding]", "seeds=[0]"]
SEARCH = ["tune", *SETTINGS, "trials=1"]


@pytest.fixture
def study(tmp_path, monkeypatch, write_module):
    shutil.copytree(Path(__file__).parents[1] / "stored/studies_0_2_0", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for file in Path("runs").rglob("*"):
        if file.suffix in (".yaml", ".txt", ".log"):
            file.write_text(file.read_text().replace("@HERE@", json.dumps(str(tmp_path))[1:-1]))
    write_module("stored_parts", Path("stored_parts.py").read_text())
    (folder,) = Path("runs/ablate").iterdir()
    return folder


def losses(run):
    return [float(row[name]) for row in read_csv(run / "metrics.csv") for name in row if name.endswith("_loss")]


def test_the_same_command_carries_a_stored_study_on(study, write_module, capsys):
    assert load_study(study).report["variant"].tolist() == ["baseline", OWN_LOSS, "black_padding"]
    baseline, file = study / "data/baseline/seed-0", study / "data/baseline/seed-0.json"
    stale, weights = read_json(file), (baseline / "best.safetensors").read_bytes()
    file.write_text(json.dumps(stale | {"scores": stale["scores"] | {"map": 0.75}}))

    assert cli(*STUDY, f"variants=[{OWN_LOSS},black_padding,score.patience=50]") == 0
    assert list(Path("runs/ablate").iterdir()) == [study] and (baseline / "best.safetensors").read_bytes() == weights
    runs = load_study(study).runs
    assert runs["status"].tolist() == ["finished"] * 4 and runs["map"].max() < 0.1
    protocols = [read_json(each)["scores"]["protocol"] for each in study.glob("data/*/seed-0.json")]
    assert (
        len({(each["nms"]["max_boxes"], each["max_detections"], each["data_fingerprint"]) for each in protocols}) == 1
    )

    # The new variant trains as the baseline does. If its losses differ, training has changed: see `revisions.py`.
    added = study / "data/score.patience=50/seed-0"
    assert (added / "val_images.txt").read_text() == (baseline / "val_images.txt").read_text()
    assert losses(added) == pytest.approx(losses(baseline), rel=1e-3)

    assert cli("ablate", f"output_dir={study}", "variants=[black_padding]", "seeds=[0,1]") == 0
    assert cli("report", f"runs={study / 'data/baseline'}", "output_dir=report") == 0
    assert read_json(file)["settings"]["nms"]["max_boxes"] is None  # The limits of evaluation follow the data.
    assert load_study("report").report[["variant", "seeds"]].to_numpy().tolist() == [["baseline", 2]]

    assert cli("train", *SETTINGS, "seed=2", "output_dir=apart") == 0
    assert cli("report", f"runs=[{baseline},apart]") == 2
    assert "they held out different images" in capsys.readouterr().err

    write_module("stored_parts", Path("stored_parts.py").read_text().replace(".mean(", ".sum("))
    assert cli(*STUDY) == 2
    assert "stored_parts.L1Loss has changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"box_loss": "stored_parts.ScaledLoss"}, "the parameters of your own loss"),
        ({"block": "stored_parts.Block", "residual": "drop_path"}, "your own block"),
        ({"block": "stored_parts.Block"}, None),
    ],
)
@pytest.mark.exhaustive
def test_a_stored_run_is_refused_only_if_it_would_train_differently_today(study, settings, cause, capsys):
    run = shutil.copytree(study / "data/baseline", study / "data/mine") / "seed-0"
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"model": config["model"] | settings}))
    Path("study.yaml").write_text(yaml.safe_dump({"variants": {"mine": {"model": settings}}}))
    assert cli("ablate", *SETTINGS, "study=study.yaml", "seeds=[0,1]") == (2 if cause else 0)
    assert (study / "data/mine/seed-1").exists() == (cause is None)
    assert cause is None or cause in capsys.readouterr().err


def test_the_same_command_carries_a_stored_search_on(study):
    (search,) = Path("runs/tune").iterdir()
    assert cli(*SEARCH, "trials=2") == 0
    assert list(Path("runs/tune").iterdir()) == [search]
    assert [row["state"] for row in read_csv(search / "trials.csv")] == ["COMPLETE"] * 2
    assert len({(search / f"trial-000{number}/val_images.txt").read_text() for number in (0, 1)}) == 1


def test_a_run_from_before_muons_blocks_is_carried_on_without_them(tiny):
    run = plan_run(compose(*tiny, "hyp=fast"), Path("old"))
    stored = run.read_config()
    del stored["hyp"]["muon_block_rows"]
    run.write_config(stored)
    assert plan_run(compose(*tiny, "hyp=fast"), Path("old")).read_config()["hyp"]["muon_block_rows"] == 0
    with pytest.raises(UserError, match="holds another run"):
        plan_run(compose(*tiny, "hyp=fast", "hyp.muon_block_rows=32"), Path("old"))
    plan_run(compose(*tiny, "hyp=fast", "hyp.muon_block_rows=null"), Path("asked_for"))
    with pytest.raises(UserError, match="holds another run"):
        plan_run(compose(*tiny, "hyp=fast"), Path("asked_for"))


def test_a_search_from_before_muons_blocks_is_known_by_its_command(tiny):
    config = compose(*tiny, "hyp=fast")
    stored = {key: value for key, value in identity(config).items() if key != "hyp.muon_block_rows"}
    search = SimpleNamespace(user_attrs={"subject": {"settings": stored}})
    assert has_settings(_subject_settings(search), config)
