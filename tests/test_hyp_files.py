"""Hyperparameter files as YOLOv5's users have them. The keys are those of its releases, and the values are made up."""

from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from tests.helpers import cli
from yolov5_lit import compose, load_weights
from yolov5_lit.errors import UserError

EVERY_RELEASE = {
    **{"lr0": 0.005, "momentum": 0.9, "weight_decay": 0.0004, "cls": 0.4, "cls_pw": 0.9, "obj": 0.8, "obj_pw": 1.1},
    **{"anchor_t": 3.5, "fl_gamma": 0.5, "hsv_h": 0.01, "hsv_s": 0.6, "hsv_v": 0.3},
    **{"degrees": 1, "translate": 0.2, "scale": 0.4, "shear": 0.6},
}
LATER_RELEASES = {
    **{"box": 0.03, "lrf": 0.2, "warmup_epochs": 2.0, "warmup_momentum": 0.5, "warmup_bias_lr": 0.05},
    **{"perspective": 0.0001, "flipud": 0.1, "fliplr": 0.4, "mosaic": 0.9, "mixup": 0.2, "copy_paste": 0.3},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hyp_file(**values):
    Path("hyp.scratch-mine.yaml").write_text(yaml.safe_dump(EVERY_RELEASE | {"iou_t": 0.2} | values))
    return "hyp=hyp.scratch-mine.yaml"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"giou": 0.03, "optimizer": "SGD"}, {"box": 0.03, "optimizer": "sgd"}),
        ({"giou": 0.07, "box": 0.03}, {"box": 0.03}),
        (LATER_RELEASES, LATER_RELEASES),
        (LATER_RELEASES | {"anchors": 0}, LATER_RELEASES),
    ],
)
def test_a_file_sets_the_values_that_it_states_and_nothing_else(written, meant):
    config, usual = compose(hyp_file(**written)), compose()
    assert asdict(config.hyp) == asdict(usual.hyp) | EVERY_RELEASE | meant
    assert config.model == usual.model


@pytest.mark.parametrize(("model", "levels"), [("yolov5n", 3), ("yolov5n6", 4), ("yolov3_tiny", 2), ("yolov7_w6", 4)])
def test_anchors_is_a_number_for_each_of_the_models_levels(model, levels):
    config = compose(f"model={model}", hyp_file(anchors=4.4, defaults=["scratch_high", "_self_"]))
    assert [len(row) for row in config.model.anchors] == [8] * levels
    assert (config.hyp.autoanchor, config.hyp.copy_paste, config.hyp.lr0) == ("always", 0.1, 0.005)


def test_an_evolved_file_trains_and_fine_tunes_with_its_number_of_anchors(tiny):
    assert cli("train", *tiny, hyp_file(**LATER_RELEASES, anchors=1.7), "output_dir=run") == 0
    assert yaml.safe_load(Path("run/config.yaml").read_text())["hyp"]["lr0"] == 0.005
    anchors = load_weights("run/best.safetensors").detector().anchors
    assert anchors.shape == (3, 2, 2) and anchors.max() < 100  # They are fitted to images of 64 pixels.
    assert len(compose("weights=run/best.safetensors", hyp_file(anchors=3.412)).model.anchors[0]) == 6


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"mosiac": 0.5}, "no setting 'mosiac'. Did you mean 'hyp.mosaic'"),
        ({"iou_tt": 0.2}, "no setting 'iou_tt'"),
        ({"anchors": [[10, 13]]}, "Give sizes as model.anchors"),
        ({"anchors": -1}, "between 1 and 100"),
    ],
)
def test_a_wrong_key_or_value_is_still_refused(written, message):
    with pytest.raises(UserError, match=message):
        compose(hyp_file(**written))


def test_a_file_changes_the_models_own_recipe_unless_it_names_a_base(tmp_path):
    (tmp_path / "mine.yaml").write_text("mixup: 0.1")
    (tmp_path / "based.yaml").write_text("defaults: [scratch, _self_]\nmixup: 0.1")
    for model in ("model=yolov8n", "model=yolox_s", "model=yolov5n"):
        assert compose(model, f"hyp={tmp_path}/mine.yaml").hyp == compose(model, "hyp.mixup=0.1").hyp
        assert compose(model, f"hyp={tmp_path}/based.yaml").hyp == compose(model, "hyp=scratch", "hyp.mixup=0.1").hyp


def test_a_file_of_the_ultralytics_package_is_read_with_its_names(tmp_path):
    file = tmp_path / "best_hyperparameters.yaml"
    file.write_text("lr0: 0.008\nbox: 6.5\ndfl: 1.2\nbgr: 0.0\ncls_pw: 0.0\nclose_mosaic: 7.0\n")
    config = compose("model=yolo26n", f"hyp={file}")
    expected = compose(
        "model=yolo26n", "hyp.lr0=0.008", "hyp.box=6.5", "hyp.close_mosaic_epochs=7", "model.loss.side_gain=1.2"
    )
    assert (config.hyp, config.model) == (expected.hyp, expected.model)
    file.write_text("dfl: 1.2\nbgr: 0.5\n")
    with pytest.raises(UserError, match="`bgr` has no counterpart"):
        compose("model=yolo26n", f"hyp={file}")
