"""The numbers of ultralytics 8.4.190 for YOLOv5u, YOLOv8, YOLO11 and YOLO26."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.helpers import read_json
from tests.test_parity import batch  # noqa: F401
from yolov5_lit import NMS, DetectionModule, build_detector, compose, load_weights
from yolov5_lit.inference.networks import TorchNetwork
from yolov5_lit.models.cost import count_parameters
from yolov5_lit.structures import Progress, Targets
from yolov5_lit.weights.catalogue import built_in_spec

SMALLEST = ["yolov5nu", "yolov8n", "yolo11n", "yolo26n"]
ALL = [name.replace("n", size) for name in SMALLEST for size in "nsmlx"]


def convolutions_and_gflops(detector):
    with FlopCounterMode(display=False) as counter:
        detector.eval()(torch.empty(1, 3, 640, 640, device="meta"))
    flops = counter.get_flop_counts()["Global"][torch.ops.aten.convolution]
    return sum(isinstance(module, torch.nn.Conv2d) for module in detector.modules()), round(flops / 1e9, 3)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name.strip("u")[-1] in "sl")) for name in ALL]
)
def test_sizes(shared, name):
    expected, spec = read_json(shared / "parity/modern/models.json")[name], compose(f"model={name}").model
    assert spec == built_in_spec(name)
    with torch.device("meta"):
        detector = build_detector(spec, [""] * 80)
    fused = detector.folded()
    assert count_parameters(detector) == expected["parameters"]
    assert count_parameters(fused) == expected["fused_parameters"]
    assert convolutions_and_gflops(fused) == (expected["convolutions"], expected["conv_gflops"])
    if name.startswith("yolo26"):
        both = expected["convolutions_both_branches"], expected["conv_gflops_both_branches"]
        assert convolutions_and_gflops(detector) == both
        assert count_parameters(detector.without_nms().folded()) == expected["fused_parameters"]


@pytest.fixture(scope="module")
def theirs(shared):
    return {name: load_weights(shared / f"parity/modern/{name}_bccd.pt") for name in SMALLEST}


@pytest.mark.parametrize("name", SMALLEST)
def test_a_checkpoint_becomes_the_built_in_model(theirs, name):
    weights = theirs[name]
    assert (weights.spec.name, weights.image_size, len(weights.names)) == (name, 128, 3)
    assert replace(weights.spec, pooling="") == replace(built_in_spec(name), pooling="")


@pytest.mark.parametrize("name", SMALLEST)
@pytest.mark.parametrize("fused", [False, True])
def test_forward_pass(shared, theirs, batch, name, fused):  # noqa: F811
    expected, detector = np.load(shared / f"parity/modern/{name}_forward.npz"), theirs[name].detector()
    with torch.no_grad():
        outputs = {"": (detector.folded() if fused else detector)(batch.images[:1])}
        if name == "yolo26n":
            second = detector.without_nms().folded()(batch.images[:1]) if fused else outputs[""].auxiliary
            outputs["one_to_one_"] = second
    for prefix, output in outputs.items():
        (boxes,), (scores,) = detector.decode(output)
        np.testing.assert_allclose(boxes, expected[f"{prefix}boxes"], atol=5e-3, rtol=0)
        np.testing.assert_allclose(scores, expected[f"{prefix}scores"], atol=1e-5, rtol=0)


def test_detections_without_nms(shared, theirs, batch):  # noqa: F811
    network = TorchNetwork(theirs["yolo26n"].detector(), 160, torch.device("cpu"), "32-true")
    settings = NMS(kind="none", min_score=0, max_boxes=300)
    (found,) = network.postprocessor(network.candidates(batch.images[:1], settings), settings, None)
    ours = torch.cat([found.boxes, found.scores[:, None], found.labels[:, None]], dim=1)
    expected = torch.tensor(np.load(shared / "parity/modern/yolo26n_forward.npz")["detections"])
    agree = ((ours[:, None] - expected).abs() <= torch.tensor([5e-3] * 4 + [1e-5, 0])).all(dim=2)
    assert agree.shape == (300, 300) and agree.any(dim=0).all() and agree.any(dim=1).all()


CASES = [(name, case) for name in SMALLEST[:3] for case in ("default", "no_small_object_rule", "no_targets")]
CASES += [("yolo26n", case) for case in ("first_epoch", "last_epoch", "no_small_object_rule", "no_targets")]


@pytest.mark.parametrize(("name", "case"), [*CASES, ("yolo26n", "no_targets_last_epoch")])
def test_loss(shared, theirs, batch, name, case):  # noqa: F811
    expected, weights = read_json(shared / "parity/modern/loss.json")[name][case], theirs[name]
    assigner = {"_target_": "task_aligned", "widen_small": case != "no_small_object_rule"}
    module = DetectionModule(replace(weights, spec=replace(weights.spec, assigner=assigner)).detector())
    module.prepare_loss(160)
    targets = batch.targets._replace(labels=batch.targets.labels % 3)
    targets = Targets(*(values[:0] for values in targets)) if case.startswith("no_targets") else targets
    output, loss = module(batch.images), module.loss
    branches = [(loss, output, expected)]
    if name == "yolo26n":
        loss.share.progress = Progress(of_epochs=float(case.endswith("last_epoch")))
        branches = [(loss.one_to_many, output, expected["one_to_many"])]
        branches += [(loss.one_to_one, output.auxiliary, expected["one_to_one"])]
    for own_loss, own_output, wanted in branches:
        terms, weight = own_loss(own_output, targets).terms, own_loss.assigner(own_output, targets).weight
        assert int((weight > 0).sum()) == wanted["positives"]
        found = {term: value.item() for term, value in terms.items()} | {"target_score_sum": weight.sum().item()}
        assert found == pytest.approx({key: wanted[key] for key in found}, rel=1e-4) and len(found) == 4

    total = len(batch.images) * sum(loss(output, targets).terms.values())
    total.backward()
    assert total.item() == pytest.approx(expected["differentiated"], rel=1e-4)
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in module.detector.parameters()])
    assert norm.item() == pytest.approx(expected["gradient_norm"], rel=2e-3)
