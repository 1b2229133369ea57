"""Darknet's weights files. Their layout is taken from the published cfg files, never from our own models."""

import os
import re
import shutil
import struct
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import cli, read_json
from yolov5_lit import build_detector, load_weights, transfer
from yolov5_lit.errors import UserError
from yolov5_lit.families.darknet.blocks import Passthrough
from yolov5_lit.families.darknet.cfg import read_cfg
from yolov5_lit.families.darknet.wiring import compare_layers
from yolov5_lit.families.yolo9000.tree import WordTree
from yolov5_lit.families.yolo9000.tree_files import read_map, read_tree
from yolov5_lit.weights.catalogue import built_in_spec

HEADER = struct.pack("<iiiq", 0, 2, 5, 1000)
LARGE = ["yolov2", "yolov3", "yolov3-spp", "yolov4", "yolov4-csp"]


def seeded_weights(cfg, path):
    """Values that keep the signal alive through a hundred layers."""
    random, channels = np.random.default_rng(0), [3]
    with path.open("wb") as file:
        file.write(HEADER)
        sections = re.findall(r"^\[(\w+)\]([^\[]*)", cfg.read_text(), re.MULTILINE)[1:]
        for (kind, body), (following, _) in pairwise(sections):
            options, width = dict(re.findall(r"^(\w+) *= *(.*)", body, re.MULTILINE)), channels[-1]
            if kind == "convolutional":
                filters, inputs = int(options["filters"]), width * int(options["size"]) ** 2
                parts = [random.normal(0, 0.3, filters)]
                if "batch_normalize" in options:
                    parts += [
                        random.uniform(0.6, 1, filters),
                        random.normal(0, 0.1, filters),
                        random.uniform(0.8, 1.2, filters),
                    ]
                gain = 0.3 if following == "shortcut" else 3.0 if "mish" in options["activation"] else 2.0
                parts.append(random.standard_normal(filters * inputs, np.float32) * (gain / inputs) ** 0.5)
                file.writelines(part.astype("<f4").tobytes() for part in parts)
                width = filters
            elif kind == "route":
                layers = [int(each) for each in options["layers"].split(",")]
                width = sum(channels[each + (each >= 0)] for each in layers) // int(options.get("groups", 1))
            channels.append(width * 4 if kind == "reorg" else width)
    return path


@pytest.fixture(scope="session")
def opencv4(tmp_path_factory):
    """OpenCV 5 has no Darknet reader."""
    folder = tmp_path_factory.mktemp("opencv4")
    install = [sys.executable, "-m", "pip", "-q", "install", "--no-deps", "--retries", "0", "--target", folder]
    if subprocess.run([*install, "opencv-python-headless>=4.10,<5"]).returncode:
        pytest.skip("OpenCV 4 could not be installed")
    return os.environ | {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    "name",
    [
        "yolov2-tiny",
        "yolov3-tiny",
        "yolov4-tiny",
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in LARGE),
    ],
)
def test_opencv_reads_the_same_network_from_the_same_file(shared, opencv4, tmp_path, name):
    published, cfg = shared / f"data/darknet/{name}.cfg", tmp_path / "for_opencv.cfg"
    # Without these OpenCV would suppress boxes and zero low scores.
    text = re.sub(r"^(thresh|nms_threshold) *=.*", "", published.read_text(), flags=re.MULTILINE)
    text = re.sub(r"^\[(yolo|region)\]", r"\g<0>\nthresh=0\nnms_threshold=0", text, flags=re.MULTILINE)
    cfg.write_text(re.sub(r"^(width|height) *=.*", r"\1=160", text, flags=re.MULTILINE))
    file = seeded_weights(published, tmp_path / "anonymous.weights")
    images = torch.rand(1, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    np.save(tmp_path / "images.npy", images)
    script = Path(__file__).with_name("opencv_darknet.py")
    subprocess.run(
        [sys.executable, script, cfg, file, tmp_path / "images.npy", tmp_path / "out.npy"], env=opencv4, check=True
    )
    theirs = np.load(tmp_path / "out.npy")

    weights = load_weights(file)
    detector = weights.detector()
    with torch.no_grad():
        output = detector(images)
        (boxes,), (scores,) = detector.decode(output)
    shutil.copy(published, file.with_suffix(".cfg"))
    np.testing.assert_allclose(load_weights(file).spec.anchors, weights.spec.anchors, rtol=1e-5)
    file.unlink()
    assert (weights.spec.name, weights.names[0]) == (name.replace("-", "_"), "person")
    assert (
        0.02 < output.logits[0, : output.grids[0].stop : output.grids[0].anchors].std(dim=0).mean() < 20
    )  # not constant, not saturated
    ours = torch.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / 160
    np.testing.assert_allclose(ours, theirs[:, :4], rtol=5e-3, atol=1e-4)
    np.testing.assert_allclose(output.logits[0, :, 4].sigmoid(), theirs[:, 4], atol=1e-3)
    kept = theirs[:, 5:] > 0  # for YOLOv2 its NMS cannot be turned off
    assert kept.mean() > (0.3 if "v2" in name else 0.99)
    np.testing.assert_allclose(scores.numpy()[kept], theirs[:, 5:][kept], atol=1e-3)


def test_the_passthrough_is_darknets_permutation():
    small = Passthrough()(torch.arange(64).view(1, 4, 4, 4)).flatten()
    assert small[:20].tolist() == [0, 2, 4, 6, 16, 18, 20, 22, 32, 34, 36, 38, 48, 50, 52, 54, 1, 3, 5, 7]
    large = Passthrough()(torch.arange(64 * 26 * 26).view(1, 64, 26, 26).contiguous(memory_format=torch.channels_last))
    assert large[0, [0, 1, 64, 128], 0, 0].tolist() == [0, 650, 1, 52]


def of_floats(path, count, header=HEADER):
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + 4 * count)
    return path


@pytest.mark.parametrize(
    ("name", "floats", "message"),
    [
        ("yolov3-tiny", 8_858_733, "has 35,434,952 bytes, but yolov3_tiny with 80 classes has 35,434,956"),
        ("yolov4-tiny", 8_858_734, "but yolov4_tiny with 80 classes has 24,251,276"),
        ("mine", 64_000_000, "the nearest model, yolov4 with 80 classes has 257,717,640"),
    ],
)
def test_a_file_of_the_wrong_size_is_refused_by_name(tmp_path, name, floats, message):
    with pytest.raises(UserError, match=message):
        load_weights(of_floats(tmp_path / f"{name}.weights", floats))


def test_what_is_no_weights_file_is_refused(tmp_path):
    (tmp_path / "yolov3.weights").write_bytes(b"PK\x03\x04" + bytes(40))
    with pytest.raises(UserError, match="does not start as"):
        load_weights(tmp_path / "yolov3.weights")


def test_an_old_header_and_vocs_classes(tmp_path):
    weights = load_weights(of_floats(tmp_path / "a.weights", 15_867_885, struct.pack("<iiii", 0, 1, 0, 9)))
    assert (weights.spec.name, weights.names[0]) == ("yolov2_tiny_voc", "aeroplane")


def test_weights_for_another_model_do_not_start_a_training(tmp_path, capsys):
    assert cli("train", "model=yolov4_tiny", f"weights={of_floats(tmp_path / 'a.weights', 8_858_734)}") == 2
    assert "of yolov3_tiny, and almost none fit yolov4_tiny" in capsys.readouterr().err


def test_a_cfg_and_names_beside_the_file_give_its_classes_and_anchors(shared, tmp_path):
    text = (shared / "data/darknet/yolov3-tiny.cfg").read_text().replace("classes=80", "classes=2")
    (tmp_path / "mine.cfg").write_text(
        text.replace("filters=255", "filters=21").replace("mask = 0,1,2", "mask = 1,2,3")
    )
    (tmp_path / "mine.names").write_text("cat\r\ndog\r\n")
    detector = load_weights(seeded_weights(tmp_path / "mine.cfg", tmp_path / "mine.weights")).detector()
    assert (detector.names, detector.anchors[:, 0].tolist()) == (("cat", "dog"), [[23, 27], [81, 82]])


@pytest.mark.exhaustive
def test_the_released_yolov4_tiny_finds_the_objects_in_real_photos(shared, tmp_path):
    file, photos = shared / "data/darknet/yolov4-tiny.weights", shared / "data/coco_val100"
    assert cli("val", f"weights={file}", f"data.path={photos}", f"output_dir={tmp_path / 'val'}") == 0
    metrics = read_json(tmp_path / "val/metrics.json")
    # Its authors report an mAP@0.5 of 0.402 on COCO's test set. These 100 photos are a little easier.
    assert (metrics["map"], metrics["map50"]) == pytest.approx((0.27, 0.46), abs=0.015)


def with_changed_cfg(shared, folder, name, old, new):
    """Writes weights of a published model's size, and beside them its cfg with the first `old` replaced."""
    text = (shared / f"data/darknet/{name}.cfg").read_text()
    assert old in text
    (folder / "mine.cfg").write_text(text.replace(old, new, 1))
    floats = {"yolov2": 50_983_561, "yolov3-tiny": 8_858_734, "yolov4-tiny": 6_062_814, "yolov3-spp": 63_052_381}
    return of_floats(folder / "mine_best.weights", floats[name])


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("yolov4-tiny", "group_id=1", "group_id=0", "at line 63 gets another input than in yolov4_tiny"),
        ("yolov4-tiny", "layers = -1,-2", "layers = -2,-1", "gets another input"),
        ("yolov4-tiny", "layers = -1, 23", "layers = -1, 18", "gets another input"),
        ("yolov4-tiny", "layers = -1, 23", "layers = -1, 99", "takes layers that do not exist"),
        ("yolov4-tiny", "[maxpool]\nsize=2", "[maxpool]\nsize=3", "gets another input"),
        ("yolov4-tiny", "[maxpool]", "[local_avgpool]", "a kind of layer that yolov4_tiny does not have"),
        ("yolov4-tiny", "stride=2", "stride=1", "has stride=1, where yolov4_tiny has 2"),
        ("yolov4-tiny", "pad=1", "pad=0", "has padding=0"),
        ("yolov4-tiny", "pad=1", "pad=1\nantialiasing=1", "has antialiasing=1"),
        ("yolov4-tiny", "activation=leaky", "activation=linear", "has activation=linear"),
        ("yolov4-tiny", "scale_x_y = 1.05", "scale_x_y = 2", "has scale_x_y=2"),
        ("yolov4-tiny", "mask = 3,4,5", "mask = 4,5,6", "its mask names others"),
        ("yolov4-tiny", "classes=80", "classes=3", "disagree on the number of classes"),
        ("yolov4-tiny", "[upsample]", "[upsample]\nstride=8\n" * 9 + "[upsample]", "far larger feature maps"),
        ("yolov3-tiny", "[upsample]", "[shortcut]\nfrom=-1\n[upsample]", "gets another input"),
        ("yolov3-spp", "size=13", "size=15", "gets another input"),
        ("yolov3-spp", "from=-3", "from=-1", "gets another input"),
        ("yolov2", "[reorg]", "[reorg3d]", "a kind of layer"),
        ("yolov2", "softmax=1", "softmax=0", "has softmax=0"),
    ],
)
def test_a_cfg_of_the_same_size_with_other_layers_is_refused(shared, tmp_path, name, old, new, message):
    with pytest.raises(UserError, match=message):
        load_weights(with_changed_cfg(shared, tmp_path, name, old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("layers = -1, 23", "layers = 33, -11  # the same two"),
        ("[convolutional]", "[conv]\nstopbackward=800"),
        ("pad=1", "padding = 1"),
    ],
)
def test_another_spelling_of_the_same_layers_is_accepted(shared, tmp_path, old, new):
    assert load_weights(with_changed_cfg(shared, tmp_path, "yolov4-tiny", old, new)).spec.name == "yolov4_tiny"


def test_each_level_gets_the_anchors_of_its_own_mask(shared, tmp_path):
    file = with_changed_cfg(shared, tmp_path, "yolov4-tiny", "mask = 3,4,5", "mask = 0,4,5")
    assert load_weights(file).spec.anchors == [[23, 27, 37, 58, 81, 82], [10, 14, 135, 169, 344, 319]]


@pytest.mark.parametrize("name", LARGE)
def test_each_published_cfg_has_the_layers_of_our_model(shared, name):
    with torch.device("meta"):
        detector = build_detector(built_in_spec(name.replace("-", "_")), [""] * 80)
    assert sorted(compare_layers(read_cfg(shared / f"data/darknet/{name}.cfg"), detector)) == detector.strides


def test_a_file_of_first_layers_starts_a_training_and_nothing_else(tmp_path):
    file = of_floats(tmp_path / "yolov3-tiny.conv.15", 8_858_734 - 255 * (513 + 257) - 128 * 260 - 256 * (384 * 9 + 4))
    detector = build_detector(built_in_spec("yolov3_tiny"), ["a"])
    assert "all but" in str(transfer(load_weights(file), detector))
    assert not detector.backbone.layers["0"].conv.weight.any() and detector.head.convs.p5.weight.any()
    with pytest.raises(UserError, match="only a model's first layers"):
        load_weights(file).detector()
    with pytest.raises(UserError, match="cut short"):
        load_weights(of_floats(file, 1000))


def test_the_published_tree(shared, tmp_path):
    tree = read_tree(shared / "data/darknet/9k.tree")
    shape = len(tree.parents), len(set(tree.parents)), tree.parents.count(-1), WordTree(tree.parents).depth
    assert shape == (9418, 1846, 4, 17) and len(set(tree.distinct_names({}))) == 9418
    assert [tree.names[node] for node in read_map(shared / "data/darknet/coco9k.map", 80, 9418)[:2]] == [
        "person",
        "bicycle",
    ]
    for name in ("9k.tree", "9k.names"):
        shutil.copy(shared / "data/darknet" / name, tmp_path)
    assert load_weights(
        of_floats(tmp_path / "yolo9000.weights", 48_807_501)
    ).detector().postprocessor.tree.parents == tuple(tree.parents)
