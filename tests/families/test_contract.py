"""The contract that every file in `conf/model/` joins."""

import math
from pathlib import Path

import pytest
import torch

from tests.helpers import NAMES, checkpoint_state, cli, quick_or_exhaustive, read_csv, read_json
from yolov5_lit import NMS, DetectionDataModule, Predictor, build_detector, compose, load_weights
from yolov5_lit.config.building import build_model, build_module
from yolov5_lit.files import CONF
from yolov5_lit.models.cost import count_gflops, count_parameters
from yolov5_lit.structures import Targets
from yolov5_lit.weights.catalogue import built_in_spec

# Classes, image size, parameters, and GFLOPs with BatchNorm and branches folded.
PUBLISHED = {
    "yolov1": (20, 448, 271_703_550, 40.570),
    "yolov1_fast": (20, 448, 45_089_374, 4.837),
    "yolov2": (80, 608, 50_962_889, 62.938),
    "yolov2_voc": (20, 416, 50_655_389, 29.360),
    "yolov2_tiny": (80, 416, 11_232_057, 5.406),
    "yolov2_tiny_voc": (20, 416, 15_861_773, 6.971),
    "yolo9000": (9418, 544, 48_793_101, 49.062),
    "yolov3": (80, 416, 61_949_149, 65.864),
    "yolov3_spp": (80, 608, 62_998_749, 141.449),
    "yolov3_tiny": (80, 416, 8_852_366, 5.565),
    "yolov4": (80, 608, 64_363_101, 128.389),
    "yolov4_tiny": (80, 416, 6_056_606, 6.908),
    "yolov4_csp": (80, 640, 52_921_437, 120.240),
    "yolov4_p5": (80, 896, 70_830_684, 326.64),
    "yolov4_p6": (80, 1280, 127_585_200, 717.02),
    "yolov4_p7": (80, 1536, 287_566_300, 1636.70),
    "yolov5n": (80, 640, 1_872_157, 4.468),
    "yolox_nano": (80, 416, 912_159, 1.045),
    "yolox_tiny": (80, 416, 5_055_855, 6.413),
    "yolox_s": (80, 640, 8_968_255, 26.686),
    "yolox_m": (80, 640, 25_326_495, 73.530),
    "yolox_l": (80, 640, 54_208_895, 155.293),
    "yolox_x": (80, 640, 99_071_455, 281.410),
    "yolov7_tiny": (80, 640, 6_228_762, 13.70),
    "yolov7": (80, 640, 37_622_682, 104.51),
    "yolov7_x": (80, 640, 71_347_394, 189.67),
    "yolov7_w6": (80, 1280, 82_312_436, 359.72),
}
DEPLOYED = {"yolov7_tiny": 6_219_709, "yolov7": 36_905_341, "yolov7_x": 71_311_741, "yolov7_w6": 70_394_300}
MODELS = sorted(file.stem for file in (CONF / "model").glob("*.yaml"))
ELSEWHERE = ("yolov5", "yolov8", "yolo11", "yolo26")  # The parity tests have the sizes of these.
# One of each kind of loss and head runs in every test run, and the rest in the exhaustive one.
QUICK = "yolov1_fast yolo9000 yolov3_tiny yolov4_tiny yolov5n yolox_nano yolov7_w6 yolov8n yolo26n"


def narrow(name):
    """Settings for the same layers, with few channels."""
    stride = 128 if name == "yolov4_p7" else 64
    return [f"model={name}", "model.width=0.03", "model.depth=0.1", f"data.image_size={2 * stride}"]


@pytest.mark.parametrize("name", [name for name in MODELS if name in PUBLISHED or not name.startswith(ELSEWHERE)])
def test_size_is_the_published_one(name):
    classes, size, parameters, gflops = PUBLISHED[name]
    spec = compose(f"model={name}", "data.image_size=128").model
    assert (spec.name, spec.image_size) == (name, size)
    assert name.startswith("yolov5") or spec == built_in_spec(name)
    with torch.device("meta"):
        detector = build_detector(spec, [""] * classes)
    folded = detector.folded()
    assert count_parameters(detector) == parameters
    assert count_gflops(folded, size) == pytest.approx(gflops, abs=0.0051 if round(gflops, 2) == gflops else 0.00051)
    assert name not in DEPLOYED or count_parameters(folded) == DEPLOYED[name]


@pytest.mark.parametrize("name", quick_or_exhaustive(MODELS, QUICK))
def test_trains_validates_saves_reloads_and_predicts(name, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = [f"data.path={shapes}", "trainer.precision=32", "trainer.accelerator=cpu", "data.batch_size=6"]
    recipe = ["trainer.max_epochs=1", "hyp.warmup_min_batches=1", "hyp.nominal_batch_size=6"]
    assert cli("train", *narrow(name), *settings, *recipe, "output_dir=run") == 0
    (row,) = read_csv(Path("run/metrics.csv"))
    assert all(
        0 < float(row[f"{split}/{term}_loss"]) < math.inf
        for split in ("train", "val")
        for term in ("box", "cls", next(term for term in ("obj", "dfl", "l1") if f"train/{term}_loss" in row))
    )

    weights = load_weights("run/best.safetensors")
    start = build_detector(weights.spec, weights.names, image_size=weights.image_size).state_dict()
    assert not [name for name, tensor in weights.state.items() if tensor.ndim == 4 and torch.equal(tensor, start[name])]
    assert cli("val", "weights=run/best.safetensors", *settings, "nms.min_score=0", "output_dir=val") == 0
    assert len(read_json(Path("val/predictions.json"))) >= 7
    averaged = {key.removeprefix("average.model."): tensor for key, tensor in checkpoint_state(Path("run")).items()}
    assert all(torch.equal(tensor, averaged[key]) for key, tensor in weights.detector().state_dict().items())

    detector, images = weights.detector(), torch.rand(2, 3, weights.image_size, weights.image_size)
    torch.testing.assert_close(detector.folded()(images).logits, detector(images).logits, atol=2e-3, rtol=2e-3)
    predictor = Predictor("run/best.safetensors", nms=NMS.for_prediction(min_score=0))
    assert len(predictor(shapes / "images/val/val_0000.jpg"))


def test_a_model_brings_its_recipe_and_gains_and_the_fast_recipe_keeps_the_gains(tmp_path):
    published, fast = compose("model=yolox_s").hyp, compose("model=yolox_s", "hyp=fast").hyp
    assert (published.warmup_power, published.box, fast.optimizer, fast.box) == (2, 5, "muon", 5)
    assert compose("model=yolox_s", "hyp.box=1").hyp.box == compose("model=yolox_s", "model.gains.box=1").hyp.box == 1
    assert compose("model=yolov3", "ablation=no_mosaic").choices["hyp"] == "yolov3"
    assert compose("model=yolov2", "model.extra_losses.prior.images=5").model.extra_losses["prior"]["images"] == 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model=yolov3 ablation=spp", "model.pooling would change nothing"),
        ("model=yolov2_tiny model.width=0.03 ablation=focal", "hyp.fl_gamma would change nothing"),
        ("model=yolov1_fast model.width=0.03 ablation=multi_scale", "a dense head does not"),
        ("model=yolov7_tiny ablation=drop_path", "takes `residual`"),
        ("model=yolox_nano ablation=iou_kmeans", "no anchors"),
        ("model=yolov8n ablation=softmax_classes", "must learn the background"),
        ("model=yolo26n ablation=centre_cell", "needs anchors"),
        ("model=yolov8n ablation=exp_size", "takes `coder`"),
        ("model=yolov8n hyp=voc", "scale of YOLOv5's loss"),
        ("model=yolov8n ablation=gr", "no objectness"),
        ("model=yolov8n ablation=label_smoothing", "label_smoothing"),
        ("model=yolov8n ablation=no_nms", "one-to-one branch"),
        ("model=yolov8n model.head.one_to_one=true", "go together"),
        ("model=yolo26n model.head.one_to_one=false", "go together"),
        ("model=yolo11n ablation=timm", "takes `self_attention`"),
        ("model=yolov5n model.loss=task_aligned", "needs model.head=distance"),
        ("model=yolov5n ablation=[c3k2,c2f]", "conflict"),
        ("model=yolov5n ablation=distillation", "needs hyp.teacher"),
        ("model=yolov5n data.class_folders=true", "go together"),
    ],
)
def test_a_switch_that_cannot_work_on_a_model_is_refused(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli("train", *words.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["yolov1_fast", "yolov2_tiny", "yolov4_tiny", "yolox_nano", "yolov7_w6", "yolov8n", "yolo26n"]
)
def test_losses_read_no_value_back_and_ignore_padding_and_empty_batches(name, shapes):
    config = compose(*narrow(name))
    module = build_module(config, build_model(config, NAMES))
    batch = DetectionDataModule(str(shapes), 128).sample_batch(3)
    output = module(batch.images)
    padded = Targets(*(torch.cat([values, torch.zeros_like(values[:2])]) for values in batch.targets))
    torch.testing.assert_close(module.loss(output, padded), module.loss(output, batch.targets))
    empty = module.loss(output, Targets(*(values[:0] for values in batch.targets))).terms
    background = "obj" if "obj" in empty else "cls"
    assert {name for name, term in empty.items() if term > 0} - {"prior", "auxiliary"} == {background}
    module.to("meta")
    terms, *_ = module.loss(module(batch.images.to("meta")), Targets(*(each.to("meta") for each in batch.targets)))
    sum(terms.values()).backward()
    assert all(parameter.grad.is_meta for parameter in module.detector.parameters())
