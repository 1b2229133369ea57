"""Layer lists as the users of the `ultralytics` package have them."""

from pathlib import Path

import pytest
import torch
import yaml

from tests.families.test_layer_lists import YOLOV5
from tests.families.test_modern_checkpoints import EIGHTY, IMAGES, assert_close, logits, quick, trained  # noqa: F401
from tests.families.ultralytics_shaped import layer_list, save_checkpoint
from tests.helpers import cli
from yolov5_lit import build_detector, compose, load_weights
from yolov5_lit.errors import UserError
from yolov5_lit.models.cost import count_parameters
from yolov5_lit.weights.catalogue import built_in_spec
from yolov5_lit.workflows.training import Training

pytestmark = pytest.mark.usefixtures("quick")  # It gives each test an empty working folder.


def write(name, layout):
    Path(name).write_text(yaml.safe_dump(layout, sort_keys=False))
    return f"model={name}"


def parameters(spec):
    with torch.device("meta"):
        return count_parameters(build_detector(spec, EIGHTY))


@pytest.mark.parametrize(
    ("family", "size"),
    [
        pytest.param(family, size, marks=[pytest.mark.exhaustive] * (size != quick_size))
        for family, quick_size in {"yolov5": "s", "yolov8": "x", "yolo11": "m", "yolo26": "n"}.items()
        for size in "nsmlx"
    ],
)
def test_a_published_list_gives_the_built_in_model(family, size):
    write(f"{family}.yaml", layer_list(family))
    listed, usual = (
        compose(f"model={family}{size}.yaml").model,
        built_in_spec(family + size + "u" * (family == "yolov5")),
    )
    assert parameters(listed) == parameters(usual)
    assert (listed.recipe, listed.gains, listed.postprocessor) == (usual.recipe, usual.gains, usual.postprocessor)
    assert bool(listed.loss.get("one_to_one")) == (family == "yolo26")


def test_the_size_comes_from_the_name_then_from_the_list_and_else_is_the_first():
    layout = layer_list("yolo11")
    write("my-yolo11-p2.yaml", layout)
    assert compose("model=my-yolo11x-p2.yaml").model.width == 1.5
    assert compose(write("my-yolo11x-p2.yaml", layout | {"scales": {"x": [1, 2, 512]}})).model.width == 2
    assert compose(write("dumped.yaml", layout | {"scale": "s", "yaml_file": "yolo11s.yaml"})).model.width == 0.5
    assert compose("model=my-yolo11-p2.yaml").model.width == 0.25
    with pytest.raises(UserError, match=r"no file .*yolo11s\.yaml\. For the built-in model, write model=yolo11s"):
        compose("model=yolo11s.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"end2end": "False"}, "`end2end` must be true or false"),
        ({"reg_max": 1.5}, "`reg_max` must be a whole number"),
        ({"regmax": 1}, "Did you mean.*reg_max"),
        ({"channels": 1}, "images with 1 channels"),
        ({"scale": "n"}, "size s, but the list says `scale: n`"),
        ({"scales": {"n": [0.5, 0.25, 1024]}}, "`scales` has only n"),
        ({"scales": {"s": [0.5, 0.5]}}, "three numbers"),
        ({"scales": None, "width_multiple": "0,5"}, "`width_multiple` must be a number"),
        ({"head": [[[4, 6, 10], 1, "Pose", ["nc", "kpt_shape"]]], "kpt_shape": [17, 3]}, "is a pose model"),
        ({"head": [[[4, 6, 10], 1, "v10Detect", ["nc"]]]}, "is YOLOv10"),
        ({"head": [[-1, 1, "C2f_DCN", [64]], [[11], 1, "Detect", ["nc"]]]}, "'C2f_DCN'.*by its import path"),
        ({"head": None}, "needs a `backbone` and a `head`"),
    ],
)
def test_a_wrong_list_is_explained(change, message):
    with pytest.raises(UserError, match=message):
        compose(write("yolo11s.yaml", layer_list("yolo11") | change))


def test_a_list_whose_last_row_is_given_anchors_is_yolov5s():
    layout = yaml.safe_load(YOLOV5)
    layout["head"][-1][3][1] = layout.pop("anchors")
    assert compose(write("mine.yaml", layout)).model.head == "anchor"


def test_a_list_keeps_all_weights_of_their_checkpoint(quick):  # noqa: F811
    theirs = trained("yolo26", EIGHTY)
    wanted = [each[..., [79, 78, 77]] if each.shape[2] == 80 else each for each in theirs(IMAGES)]
    save_checkpoint(Path("theirs.pt"), theirs)
    training = Training(compose(write("my_yolo26n.yaml", layer_list("yolo26")), "weights=theirs.pt", *quick))
    assert training.kept.share == 1
    assert_close(logits(training.module.detector.eval()), wanted)


def test_a_users_block_in_a_row_is_scaled_and_is_all_that_starts_afresh(quick):  # noqa: F811
    Path("modern_parts.py").write_text("def mix(channels, width, conv):\n    return conv(channels, width, 5)\n")
    layout = layer_list("yolo11")
    layout["head"][-1:] = [[-1, 1, "modern_parts.mix", [{"scaled": 4096}]], [[16, 19, 23], 1, "Detect", ["nc"]]]
    save_checkpoint(Path("theirs.pt"), trained("yolo11"))
    training = Training(compose(write("my_yolo11n.yaml", layout), "weights=theirs.pt", *quick))
    assert training.module.detector.neck.layers["23"].conv.out_channels == 1024 // 4
    assert str(training.kept) == "kept all but 6 tensors, in neck.layers.23, with the outputs of all 3 classes"


@pytest.mark.exhaustive
def test_a_list_trains_and_its_weights_open(quick):  # noqa: F811
    model = write("yolo26.yaml", layer_list("yolo26") | {"scales": {"n": [0.5, 0.125, 512]}})
    assert cli("train", model, *quick, "data.image_size=64", "output_dir=run") == 0
    assert len(logits(load_weights("run/best.safetensors").detector())) == 4
