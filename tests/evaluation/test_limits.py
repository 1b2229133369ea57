"""The limits on detections follow the data, and the reported mAP does not depend on the machine's precision."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import cli, read_json
from yolov5_lit import NMS, DetectionDataModule, validate
from yolov5_lit.errors import UserError
from yolov5_lit.evaluation.coco import coco_scores
from yolov5_lit.evaluation.limits import limits_for
from yolov5_lit.structures import Candidates, GroundTruth


def grid_of_boxes(side):
    corners = torch.cartesian_prod(torch.arange(side), torch.arange(side)) * 10.0
    return torch.hstack([corners, corners + 8])


@pytest.mark.parametrize("changes", [{}, {"kind": "merge"}, {"kind": "soft"}, {"kind": "diou"}, {"whole_batch": True}])
def test_prediction_keeps_every_object(changes):
    boxes = grid_of_boxes(40)
    (found,) = NMS.for_prediction(**changes).batch(
        Candidates(boxes[None], torch.linspace(0.9, 0.5, 1600).view(1, -1, 1))
    )
    torch.testing.assert_close(found.boxes, boxes)


def test_too_many_candidates_are_refused_and_not_cut():
    with pytest.raises(UserError, match=r"Raise nms\.min_score"):
        NMS()(grid_of_boxes(100), torch.ones(10_000, 21))


def test_perfect_detections_of_a_dense_scene_have_a_map_of_one():
    boxes, zeros = grid_of_boxes(30), np.zeros(900, int)
    truth = GroundTruth(("cell",), np.array([[300, 300]]), zeros, zeros, boxes.numpy(), zeros + 64, zeros.astype(bool))
    nms, max_detections = limits_for(truth, NMS(), None)
    found = nms(boxes, torch.linspace(0.9, 0.5, 900)[:, None])
    scores = coco_scores(truth, np.column_stack([zeros, found.boxes, found.scores, zeros]), max_detections)
    assert (scores["map"], scores["mar100"]) == pytest.approx((1, 100 / 900))
    assert limits_for(truth, NMS(max_boxes=7), 5) == (NMS(max_boxes=7), 5)


def test_on_coco_the_limits_are_cocos(shared):
    truth = DetectionDataModule(str(shared / "data/coco_val100")).ground_truth
    assert limits_for(truth, NMS(), None) == (NMS(max_boxes=300), 100)


def test_val_records_the_limits(trained, tmp_path):
    for folder in ("images/val", "labels/val"):
        (tmp_path / folder).mkdir(parents=True)
    Image.new("RGB", (200, 200)).save(tmp_path / "images/val/a.png")
    rows = [f"0 {(x + 4) / 200} {(y + 4) / 200} 0.04 0.04" for x, y, _, _ in grid_of_boxes(20).tolist()]
    (tmp_path / "labels/val/a.txt").write_text("\n".join(rows))
    protocol = validate(f"weights={trained}/best.safetensors", f"data.path={tmp_path}", "data.names=[circle]")[
        "protocol"
    ]
    assert (protocol["nms"]["max_boxes"], protocol["max_detections"]) == (1200, 800)


def test_val_and_a_runs_result_are_in_fp32_on_any_machine(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("yolov5_lit.hardware.has_bf16", lambda device: True)
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: False)  # Its kernels know the real processor.
    weights, run = f"weights={trained}/best.safetensors", tmp_path / "run"
    assert validate(weights)["protocol"]["precision"] == "32-true"

    brief = ["trainer.max_epochs=1", "trainer.limit_train_batches=2", "data.image_size=96", "trainer.accelerator=cpu"]
    assert cli("train", weights, *brief, f"output_dir={run}") == 0
    assert read_json(run / "run.json")["effective"]["precision"] == "bf16-mixed"
    expected = validate(f"weights={run}/best.safetensors", "trainer.precision=32-true")["map"]
    assert read_json(run / "metrics.json")["map"] == pytest.approx(expected, abs=1e-6)
    assert expected > 0.05
