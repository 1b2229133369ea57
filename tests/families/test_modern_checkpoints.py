"""Checkpoints that are laid out as the releases of the `ultralytics` package wrote theirs."""

import logging
from collections import defaultdict
from pathlib import Path, PosixPath

import numpy as np
import pytest
import torch

from tests.families.ultralytics_shaped import Call, DetectionModel, as_dill_would, layer_list, named, save_checkpoint
from tests.helpers import NAMES, cli
from tests.test_weights import release  # noqa: F401
from yolov5_lit import compose, load_weights
from yolov5_lit.config.building import build_data
from yolov5_lit.errors import UserError
from yolov5_lit.weights.fused import restore_statistics
from yolov5_lit.workflows.training import Training

IMAGES = torch.rand(4, 3, 64, 96, generator=torch.Generator().manual_seed(0))
EIGHTY = [*map(str, range(77)), *reversed(NAMES)]
exhaustive = pytest.mark.exhaustive


def trained(layout, names=NAMES, images=IMAGES, **options):
    torch.manual_seed(0)
    return DetectionModel(layer_list(layout) if isinstance(layout, str) else layout, names, **options).as_if_trained(
        images
    )


@torch.no_grad()
def logits(detector):
    output = detector(IMAGES)
    return [
        each for branch in (output, output.auxiliary) if branch for each in (branch.box_logits, branch.class_logits)
    ]


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "size", "written_by", "classes", "name"),
    [
        ("yolov8", "n", "8.0.5", 120, "yolov8n"),  # Its class stacks are as wide as there are classes.
        ("yolov8", "n", "8.3.0", 1, "yolov8n"),  # Its class stacks are depthwise.
        ("yolo11", "n", "8.3.0", 64, "listed"),  # Its stem is not scaled.
        ("yolov5", "n", "8.4.0", 80, "yolov5nu"),  # Its SPPF lacks an activation.
        ("yolo26", "n", "8.4.190", 150, "yolo26n"),
        pytest.param("yolov8", "n", "8.3.0", 256, "listed", marks=exhaustive),
        pytest.param("yolo11", "m", "8.4.190", 3, "yolo11m", marks=exhaustive),
    ],
)
def test_each_releases_network_gives_its_own_outputs(tmp_path, family, size, written_by, classes, name):
    names = tuple(f"class {index}" for index in range(classes))
    theirs = trained(family, names, size=size, release=written_by)
    wanted = theirs(IMAGES)
    weights = load_weights(save_checkpoint(tmp_path / "best.pt", theirs, written_by))
    assert (weights.spec.name, weights.names, weights.image_size) == (name, names, 64)
    assert_close(logits(weights.detector()), wanted)


@pytest.mark.parametrize("written_by", ["8.0.5", "8.4.0"])
def test_a_changed_network_is_built_from_its_list(tmp_path, written_by):
    layout = layer_list("yolov8") | {"scales": {"s": [0.33, 0.125, 1024]}}
    layout["head"][2][2:] = "C2", [512, False]
    layout["head"][-1:] = [
        [15, 1, "nn.Upsample", ["None", 2, "nearest"]],
        [[-1, 2], 1, "Concat", [1]],
        [-1, 6, "C3", [128]],
        [[24, 15, 18, 21], 1, "Detect", ["nc"]],
    ]
    theirs = trained(layout, size="s", release=written_by)
    wanted = theirs(IMAGES)
    detector = load_weights(save_checkpoint(tmp_path / "best.pt", theirs, written_by)).detector()
    assert detector.strides == [4, 8, 16, 32]
    assert_close(logits(detector), wanted)


def test_a_network_that_is_not_what_its_list_says_is_refused(tmp_path):
    theirs = DetectionModel(layer_list("yolo11"), NAMES)
    theirs.model[2].m[0].add = False
    with pytest.raises(UserError, match=r"layers\.2 has other settings than its list says"):
        load_weights(save_checkpoint(tmp_path / "best.pt", theirs))


def test_a_file_from_the_middle_of_a_training_gives_its_ema(tmp_path):
    ema, raw = trained("yolov8"), DetectionModel(layer_list("yolov8"), NAMES)
    wanted, size, settings = ema(IMAGES), named("omegaconf.nodes.AnyNode")(), named("omegaconf.dictconfig.DictConfig")()
    size._val, settings._content, settings.cache = 100, {"imgsz": size}, defaultdict(dict)
    ema.args, raw.criterion = named("ultralytics.utils.IterableSimpleNamespace")(), named("ultralytics.utils.loss.L")()
    content = {"model": raw, "ema": ema, "best_fitness": np.float64(0.5), "train_args": settings, "at": PosixPath("a")}
    weights = load_weights(save_checkpoint(tmp_path / "last.pt", content))
    assert weights.image_size == 128
    assert_close(logits(weights.detector()), wanted)


@pytest.mark.parametrize(("drop", "with_dill"), [("", False), ("one2one_", True)])
def test_a_fused_yolo26_predicts_with_the_branch_that_it_has(tmp_path, drop, with_dill):
    theirs = trained("yolo26").fuse(drop)
    wanted = theirs(IMAGES)
    weights = load_weights(save_checkpoint(tmp_path / "fused.pt", as_dill_would(theirs) if with_dill else theirs))
    assert (weights.spec.postprocessor["_target_"] == "top_k") == (drop == "")
    assert_close(logits(weights.detector().folded()), wanted)


def test_a_fused_network_computes_the_same_in_training_once_it_has_statistics(tmp_path):
    theirs = trained("yolo11").fuse()
    wanted = theirs(IMAGES)
    detector = load_weights(save_checkpoint(tmp_path / "fused.pt", theirs)).detector().train()
    restore_statistics(detector, IMAGES)
    assert all(module.training for module in detector.modules())
    assert_close(logits(detector.eval()), wanted)
    assert_close(logits(detector.train()), wanted)


@pytest.fixture
def quick(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [f"data.path={shapes}", "data.batch_size=4", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


def test_a_training_starts_from_what_a_fused_file_computes(quick):
    training = Training(compose(f"weights={save_checkpoint(Path('fused.pt'), trained('yolov8').fuse())}", *quick))
    detector, images = training.module.detector, training.first_batch.images
    with torch.no_grad():
        wanted = load_weights("fused.pt").detector()(images).class_logits
        assert_close(detector.train()(images).class_logits, wanted)


@pytest.mark.parametrize("model", [[], ["model=yolo11n"]])
def test_fine_tuning_on_three_of_eighty_classes_keeps_their_outputs(quick, model):
    theirs = trained("yolo11", EIGHTY)
    boxes, classes = theirs(IMAGES)
    training = Training(compose(f"weights={save_checkpoint(Path('coco.pt'), theirs)}", *model, *quick))
    assert str(training.kept) == "kept every layer of the new model, with the outputs of all 3 classes"
    assert_close(logits(training.module.detector.eval()), [boxes, classes[..., [79, 78, 77]]])


@exhaustive
@pytest.mark.parametrize("drop", ["", "one2one_"])
def test_a_fused_yolo26_is_fine_tuned_on_other_classes(quick, drop):
    images = build_data(compose(*quick, "data.image_size=64")).sample_batch().images / 255
    save_checkpoint(Path("fused.pt"), trained("yolo26", ["cat", "dog"], images).fuse(drop))
    assert cli("train", "weights=fused.pt", *quick, "output_dir=run") == 0
    assert load_weights("run/best.safetensors").detector().names == NAMES


@pytest.mark.parametrize(
    ("index", "kind", "message"),
    [
        (-1, "Segment26", "is a segmentation model"),
        (-1, "Pose", "is a pose model"),
        (-1, "OBB", r"is an oriented box \(OBB\) model"),
        (-1, "Classify", "is a classification model"),
        (-1, "v10Detect", "is YOLOv10"),
        (-1, "RTDETRDecoder", "is RT-DETR"),
        (-1, "WorldDetect", "is YOLO-World"),
        (-1, "YOLOESegment", "is YOLOE"),
        (1, "RepNCSPELAN4", "is YOLOv9"),
        (1, "A2C2f", "is YOLO12"),
        (1, "SimAM", r"blocks that yolov5-lit lacks.*SimAM \(layer 1\)"),
    ],
)
def test_another_kind_of_model_is_named(tmp_path, index, kind, message):
    layout = {"scales": {"n": [1, 1, 8]}, "backbone": [[-1, 1, "Conv", [8]]] * 2, "head": [[[1], 1, "Detect", []]]}
    theirs = DetectionModel(layout, NAMES)
    theirs.model[index] = named(f"ultralytics.nn.modules.other.{kind}")()
    theirs.transforms = named("torchvision.transforms.transforms.Compose")()
    with pytest.raises(UserError, match=message):
        load_weights(save_checkpoint(tmp_path / "best.pt", theirs))


def test_a_state_dictionary_alone_is_explained(tmp_path):
    torch.save({"model.0.conv.weight": torch.zeros(1)}, tmp_path / "state.pt")
    with pytest.raises(UserError, match="only a state dictionary"):
        load_weights(tmp_path / "state.pt")


@pytest.mark.parametrize("way", ["getattr", "dill's types", "dill's functions", "a method of a tensor"])
def test_no_code_of_a_file_runs(tmp_path, way):
    marker = tmp_path / "ran"
    payload = {
        "getattr": Call(Call(getattr, (marker, "touch"))),
        "dill's types": Call(Call(named("dill._dill._load_type"), ("FileType",)), (str(marker), "w")),
        "dill's functions": Call(named("dill._dill._create_filehandle"), (str(marker), "w")),
        "a method of a tensor": Call(
            Call(getattr, (Call(Call(getattr, (torch.zeros(1), "numpy"))), "tofile")), (str(marker),)
        ),
    }[way]
    file = save_checkpoint(tmp_path / "best.pt", {"model": payload})
    with pytest.raises(UserError, match=r"Nothing was run|read safely|holds no detection model"):
        load_weights(file)
    assert not marker.exists()
    if "dill" not in way:  # An ordinary load does run these two.
        torch.load(file, weights_only=False)
        assert marker.exists()


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("yolo11n", "yolo11"),
        *(
            pytest.param(*each, marks=exhaustive)
            for each in [("yolov5nu", "yolov5"), ("yolov8n", "yolov8"), ("yolo26n", "yolo26")]
        ),
    ],
)
def test_an_official_name_is_downloaded_once_with_its_licence(release, caplog, name, family):  # noqa: F811
    folder, asked = release
    save_checkpoint(folder / f"{name}.pt", DetectionModel(layer_list(family), EIGHTY))
    with caplog.at_level(logging.INFO, "yolov5_lit"):
        assert [load_weights(f"{name}.pt").spec.name for _ in range(2)] == [name] * 2
    assert asked == [f"/{name}.pt"] and "AGPL-3.0" in caplog.text
