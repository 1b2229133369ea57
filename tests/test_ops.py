import math
import sys

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import run_process
from yolov5_lit.data.images import fitted_size
from yolov5_lit.ops import iou
from yolov5_lit.ops.coders import AnchorCoder
from yolov5_lit.ops.letterbox import Letterbox, to_letterbox, to_original
from yolov5_lit.ops.nms import NMS
from yolov5_lit.structures import Priors

seeds = st.integers(0, 2**31)


def random_boxes(seed, count, spread=100):
    generator = torch.Generator().manual_seed(seed)
    corner = spread * torch.rand(count, 2, generator=generator)
    return torch.cat([corner, corner + 1 + 60 * torch.rand(count, 2, generator=generator)], dim=1)


@given(seeds)
def test_the_iou_family_equals_torchvisions(seed):
    a, b = random_boxes(seed, 20), random_boxes(seed + 1, 30)
    ops = torchvision.ops
    oracles = {
        iou.iou: ops.box_iou,
        iou.giou: ops.generalized_box_iou,
        iou.diou: ops.distance_box_iou,
        iou.ciou: ops.complete_box_iou,
    }
    for ours, oracle in oracles.items():
        torch.testing.assert_close(ours(a[:, None], b), oracle(a, b), atol=1e-5, rtol=0)


def test_ciou_holds_its_weight_out_of_the_gradient():
    ours, theirs = (random_boxes(0, 50).requires_grad_() for _ in range(2))
    (1 - iou.ciou(ours, random_boxes(1, 50))).sum().backward()
    torchvision.ops.complete_box_iou_loss(theirs, random_boxes(1, 50), reduction="sum").backward()
    torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize(
    ("coder", "centre_x", "width"),
    [
        (AnchorCoder(), (2 * 0.75 - 0.5 + 3) * 8, 1.5**2 * 10),
        (AnchorCoder(centre_range=1), (0.75 + 3) * 8, 1.5**2 * 10),
        (AnchorCoder(size="exp"), (2 * 0.75 - 0.5 + 3) * 8, 3 * 10),
    ],
)
def test_decoding(coder, centre_x, width):
    priors = Priors(torch.tensor([[3.0, 5.0]]), torch.tensor([[8.0]]), torch.tensor([[10.0, 20.0]]))
    box = coder.decode(torch.tensor([[math.log(3), 0, math.log(3), 0]]), priors)  # sigmoid(log 3) is 0.75
    assert box[0].tolist() == pytest.approx([centre_x - width / 2, 44 - 10, centre_x + width / 2, 44 + 10])


def test_decoding_keeps_whole_precision_under_bf16():
    priors = Priors(torch.tensor([[157.0, 0.0]]), torch.tensor([[8.0]]), torch.tensor([[2.0, 2.0]]))
    with torch.autocast("cpu", torch.bfloat16):
        assert AnchorCoder().decode(torch.zeros(1, 4, dtype=torch.bfloat16), priors).tolist() == [[1259, 3, 1261, 5]]


@given(st.integers(1, 3000), st.integers(1, 3000), st.booleans())
def test_letterbox_puts_the_image_where_its_boxes_go(width, height, minimal):
    letterbox, fitted = Letterbox(minimal), fitted_size(np.array([width, height]), 320)
    size = letterbox.padded_size(fitted, 320, 32)
    assert (size % 32 == 0).all() and max(size) == 320
    assert (size - fitted < 32).all() if minimal else (size == 320).all()
    batch, placements = letterbox.stack([np.full((fitted[1], fitted[0], 3), 255, np.uint8)], [(width, height)], size)
    rows, columns = np.nonzero(batch[0, 0].numpy() == 255)
    whole = torch.tensor([[0.0, 0, width, height]])
    placed = to_letterbox(whole, placements[0])
    assert placed[0].tolist() == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1e-3)
    assert abs((placed[0, :2] - (torch.tensor(size) - placed[0, 2:])).max()) <= 1
    assert set(batch.unique().tolist()) <= {114, 255}
    torch.testing.assert_close(to_original(placed + torch.tensor([-9, -9, 9, 9]), placements[0]), whole)


@given(seeds, st.booleans(), st.sampled_from([3, 40, 300]), st.sampled_from([10, 100]))
def test_nms_equals_suppressing_the_whole_list(seed, agnostic, max_boxes, spread):
    boxes, scores = random_boxes(seed, 400, spread), torch.rand(400, 3, generator=torch.Generator().manual_seed(seed))
    found = NMS(agnostic=agnostic, min_score=0.1, iou=0.4, max_boxes=max_boxes)(boxes, scores)
    rows, labels = (scores > 0.1).nonzero().T
    kept = torchvision.ops.batched_nms(
        boxes[rows].double(), scores[rows, labels].double(), labels * (not agnostic), 0.4
    )
    assert torch.equal(found.scores, scores[rows, labels][kept[:max_boxes]])
    assert torch.equal(found.boxes, boxes[rows[kept[:max_boxes]]])


def test_nms_keeps_a_thousand_classes_apart_in_half_precision():
    scores = torch.full((1, 1000), 0.5, dtype=torch.float16)
    found = NMS(max_boxes=1000)(torch.tensor([[1000, 1000, 1001, 1001]], dtype=torch.float16), scores)
    assert found.labels.tolist() == list(range(1000))
    assert found.boxes.dtype == torch.float32


PAIR = torch.tensor([[0.0, 0, 10, 10], [2, 0, 12, 10]])  # IoU 2/3; DIoU 2/3 - 4/244


@pytest.mark.parametrize(
    ("nms", "lefts", "scores"),
    [
        (NMS(iou=0.66), [0], [0.9]),
        (NMS(iou=0.67), [0, 2], [0.9, 0.6]),
        (NMS("diou", iou=0.66), [0, 2], [0.9, 0.6]),
        (NMS("diou", iou=0.64), [0], [0.9]),
        (NMS("merge"), [2 * 0.6 / 1.5], [0.9]),
        (NMS("soft"), [0, 2], [0.9, 0.6 * math.exp(-((2 / 3) ** 2) / 0.5)]),
        (NMS(iou=0.67, max_candidates=1), [0], [0.9]),
    ],
)
def test_nms_kinds(nms, lefts, scores):
    found = nms(PAIR, torch.tensor([[0.9], [0.6]]))
    assert found.boxes[:, 0].tolist() == pytest.approx(lefts)
    assert found.scores.tolist() == pytest.approx(scores)


@pytest.mark.parametrize("kind", ["greedy", "merge", "diou", "soft"])
def test_nms_leaves_other_classes_alone_and_takes_an_empty_list(kind):
    found = NMS(kind, multi_label=False)(PAIR, torch.tensor([[0.9, 0.8], [0.1, 0.6]]))
    assert (found.labels.tolist(), found.boxes.tolist()) == ([0, 1], PAIR.tolist())
    assert NMS(kind)(PAIR, torch.zeros(2, 2)).boxes.shape == (0, 4)


@pytest.mark.parametrize("equal_scores", [1, 7, 300])
@given(seeds, st.booleans(), st.booleans(), st.sampled_from([2, 20, 300]), st.sampled_from([0.1, 0.99, 1.0]))
def test_nms_of_a_batch_in_one_call_equals_that_of_each_image(
    equal_scores, seed, agnostic, multi_label, max_boxes, min_score
):
    boxes = torch.stack([random_boxes(seed + image, 100, spread) for image, spread in enumerate([1, 10, 100])])
    scores = torch.randperm(900, generator=torch.Generator().manual_seed(seed)).view(3, 100, 3)
    scores = scores // equal_scores * equal_scores / 900
    nms = NMS(agnostic=agnostic, multi_label=multi_label, max_boxes=max_boxes, min_score=min_score, iou=0.2)
    for together, alone in zip(nms.in_one_call(boxes, scores), map(nms, boxes, scores), strict=True):
        torch.testing.assert_close(vars(together), vars(alone), atol=0, rtol=0)


def test_nms_runs_torchvisions_operator_without_importing_it():
    script = """
import sys, torch
import yolov5_lit.cli.predict
from yolov5_lit.ops.nms_kernel import nms_kernel
corners, scores = 20 * torch.rand(300, 2), torch.rand(300)
boxes = torch.cat([corners, corners + 10], dim=1)
kept = nms_kernel()(boxes, scores, 0.5)
assert "torchvision" not in sys.modules
import torchvision
assert 1 < len(kept) < 300 and torch.equal(kept, torchvision.ops.nms(boxes, scores, 0.5))
"""
    run_process([sys.executable, "-c", script])
