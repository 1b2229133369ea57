"""Images that have a class and no box: pretraining, and YOLO9000's joint training."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from tests.helpers import cli, read_csv, read_json
from yolov5_lit import NMS, Predictor, build_detector, compose, load_weights
from yolov5_lit.data.readers import open_dataset
from yolov5_lit.errors import UserError
from yolov5_lit.families.yolo9000.tree_files import read_tree
from yolov5_lit.models.cost import count_parameters
from yolov5_lit.ops.iou import iou
from yolov5_lit.workflows.training import Training

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 40), "blue": (50, 50, 230)}
SMALL = ["model.width=0.125", "hyp=fast", "data.image_size=64", "hyp.hsv_h=0", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw(random, colour, path=None):
    """One block on noise. Gives the image and the block's box."""
    image = Image.fromarray(random.integers(90, 140, (64, 64, 3), dtype=np.uint8))
    size = random.integers(20, 36, 2)
    corner = random.integers(0, 64 - size)
    ImageDraw.Draw(image).rectangle([*corner, *(corner + size - 1)], fill=COLOURS[colour])
    if path:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    return image, np.hstack([corner, corner + size])


def write_class_folders(folder, colours, count):
    random = np.random.default_rng(1)
    for colour in colours:
        for number in range(count):
            draw(random, colour, f"{folder}/{colour}/{colour}{number}.png")


@pytest.mark.parametrize(("model", "parameters"), [("yolov2", 20_842_376), ("yolov3", 41_609_928)])
def test_the_classifiers_are_darknet_19_and_53(model, parameters):
    with torch.device("meta"):
        classifier = build_detector(compose(f"model={model}", "experiment=pretrain").model, [""] * 1000)
    assert count_parameters(classifier) == parameters


@pytest.mark.parametrize("model", ["yolov2_tiny", pytest.param("yolov5n", marks=pytest.mark.exhaustive)])
def test_a_detector_starts_from_a_backbone_that_was_pretrained_in_two_stages(model, shapes, capsys):
    write_class_folders("colours", COLOURS, 30)
    common = [*SMALL, "data.path=colours", "score.best_by=last"]
    assert cli("train", f"model={model}", "experiment=pretrain", *common, "trainer.max_epochs=4", "output_dir=low") == 0
    stage = ["weights=low/best.safetensors", "experiment=pretrain_high_resolution", *common, "data.image_size=96"]
    assert cli("train", *stage, "trainer.max_epochs=2", "output_dir=high") == 0
    assert float(read_csv(Path("high/metrics.csv"))[-1]["val/accuracy"]) > 0.9
    result = Predictor("high/best.safetensors")(draw(np.random.default_rng(9), "green")[0].resize((90, 50)))
    assert (result.names, result.boxes.round(2).tolist()) == (["green"], [[0, 0, 90, 50]])

    start = ["weights=high/best.safetensors", f"data.path={shapes}", *SMALL]
    assert cli("train", *start) == 2 and "model=... weights=..." in capsys.readouterr().err
    state = Training(compose(f"model={model}", *start)).module.detector.state_dict()
    pretrained = load_weights("high/best.safetensors").state
    backbone = [name for name in state if name.startswith("backbone.")]
    assert len(backbone) > 30 and all(torch.equal(state[name], pretrained[name]) for name in backbone)


def write_boxes(random):
    for number in range(120):
        x1, y1, x2, y2 = draw(random, ["red", "green"][number % 2], f"boxes/{number}.png")[1] / 64
        Path(f"boxes/{number}.txt").write_text(f"{number % 2} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n")
    Path("boxes/classes.txt").write_text("red\ngreen\n")


@pytest.mark.exhaustive
def test_training_scores_a_tree_of_classes_as_val_does():
    write_boxes(np.random.default_rng(0))
    Path("flat.tree").write_text("red -1\ngreen -1\n")
    shared = ["data.path=boxes", "nms.multi_label=false"]
    settings = ["model=yolo9000", *SMALL, "hyp.autoanchor=always", "data.tree=flat.tree", "trainer.max_epochs=3"]
    assert cli("train", *settings, *shared, "output_dir=run") == 0
    assert cli("val", "weights=run/best.safetensors", *shared, "output_dir=val") == 0
    in_training, afterwards = (read_json(Path(folder, "metrics.json"))["map"] for folder in ("run", "val"))
    assert in_training == pytest.approx(afterwards, abs=1e-6) and in_training > 0


@pytest.mark.exhaustive
def test_yolo9000_names_a_class_of_which_it_never_saw_a_box():
    random = np.random.default_rng(0)
    write_boxes(random)
    write_class_folders("classes", COLOURS, 20)
    Path("colours.tree").write_text("warm -1\ncold -1\nred 0\ngreen 1\nblue 1\n")
    joint = ["data.tree=colours.tree", "data.class_images=classes", "data.class_image_ratio=0.5", "hyp.mosaic=0"]
    settings = ["model=yolo9000", *SMALL, "hyp.autoanchor=always", "data.path=boxes", "trainer.max_epochs=12"]
    settings += ["data.image_size=128", "hyp.lr0=0.01"]
    assert cli("train", *settings, *joint, "output_dir=run") == 0
    assert cli("val", "weights=run/best.safetensors", "data.path=boxes") == 0

    images, boxes = zip(*(draw(random, "blue") for _ in range(20)), strict=True)
    results = Predictor("run/best.safetensors", nms=NMS.for_prediction(min_score=0.05))(list(images))
    assert [result.names[:1] for result in results] == [["blue"]] * 20
    # No loss shapes a blue block's box, so how tight it is depends on the seed: 0 to 20 of these reach an IoU of 0.3.
    overlaps = [iou(torch.tensor(each.boxes[0]), torch.tensor(box)) for each, box in zip(results, boxes, strict=True)]
    assert sum(overlap > 0 for overlap in overlaps) >= 16


def test_a_class_may_be_called_train_and_a_loose_image_is_refused():
    for name in ("train", "bus"):
        for number in range(3):
            draw(np.random.default_rng([number, len(name)]), "red", f"set/{name}/{name}{number}.png")
    dataset = open_dataset(Path("set"), class_folders=True, hold_out=False)
    assert (dataset.names, dataset.split("train").objects.boxes.tolist()) == (("bus", "train"), [[0, 0, 64, 64]] * 6)
    draw(np.random.default_rng(0), "red", "set/loose.png")
    with pytest.raises(UserError, match=r"loose\.png: lies in no class's folder"):
        open_dataset(Path("set"), class_folders=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a -1\nb 1\n", r"t\.tree:2"), ("a\n", r"t\.tree:1"), ("a -1\na 0\n", "more than once"), ("", "lines")],
)
def test_a_faulty_tree_is_refused_with_its_line(text, message):
    Path("t.tree").write_text(text)
    with pytest.raises(UserError, match=message):
        read_tree(Path("t.tree"))
