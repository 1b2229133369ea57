import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.evaluation.cases import coco_val100, generated, truth_of
from yolov5_lit.evaluation.coco import CocoMetric, coco_scores, densest_image
from yolov5_lit.structures import Detections

NO_ROWS = np.empty((0, 7))


def pycocotools_evaluation(truth, rows, limit):
    def record(image, box, label):
        return {"image_id": int(image), "category_id": int(label), "bbox": [*box[:2], *(box[2:] - box[:2])]}

    objects = COCO()
    objects.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(truth.sizes))],
        "categories": [{"id": label} for label in range(len(truth.names))],
        "annotations": [
            record(truth.image[i], truth.boxes[i], truth.labels[i])
            | {"id": i + 1, "area": truth.areas[i], "iscrowd": int(truth.crowd[i])}
            for i in range(len(truth.image))
        ],
    }
    objects.createIndex()
    found = objects.loadRes([record(row[0], row[1:5], row[6]) | {"score": row[5]} for row in rows])
    oracle = COCOeval(objects, found, "bbox")
    oracle.params.maxDets = [1, 10, limit]
    oracle.evaluate()
    oracle.accumulate()
    return oracle


def feed(metric, rows, indices):
    tables = [torch.tensor(rows[rows[:, 0] == max(index, 0)]) for index in indices]
    metric.update([Detections(t[:, 1:5], t[:, 5], t[:, 6].long()) for t in tables], torch.tensor(indices))


def in_single_precision(rows):
    return rows[np.argsort(rows[:, 0], kind="stable")].astype(np.float32).astype(float)


def test_real_detections_get_the_reference_scores_in_silence(shared, capfd):
    scores = coco_scores(*coco_val100(shared))
    expected = json.loads((shared / "parity/coco_val100_scores.json").read_text())
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(4))
def test_scores_equal_pycocotools_with_crowds_and_mask_areas(seed):
    truth, rows = generated(seed)
    oracle = pycocotools_evaluation(truth, rows, 100)
    oracle.summarize()
    scores = coco_scores(truth, rows)
    assert list(scores.values())[:12] == pytest.approx(list(oracle.stats), abs=1e-9)
    assert list(scores["per_class"].values()) == pytest.approx(oracle.eval["precision"][..., 0, 2].mean((0, 1)))
    assert list(scores["per_class_map50"].values()) == pytest.approx(oracle.eval["precision"][0, ..., 0, 2].mean(0))


@pytest.mark.parametrize(("limit", "found"), [(1, 1), (5, 5), (10, 10), (100, 100), (300, 150)])
def test_the_limit_caps_recall_and_names_its_figure(limit, found, capfd):
    truth = truth_of([[0, 5 * i, 0, 5 * i + 4, 4, 0] for i in range(150)])
    rows = np.column_stack([truth.image, truth.boxes, np.linspace(1, 0.1, 150), truth.labels])
    scores = coco_scores(truth, rows, limit)
    assert scores[f"mar{limit}"] == pytest.approx(found / 150)
    assert scores["map"] == pytest.approx(found / 150, abs=0.01)
    assert densest_image(truth) == 150
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rows", [NO_ROWS, np.array([[0, 0, 0, np.nan, 10, np.nan, 0]])])
def test_finding_nothing_scores_zero_and_undefined_figures_are_none(rows, capfd):
    scores = coco_scores(truth_of([[0, 0, 0, 10, 10, 0]]), rows)
    assert (scores["map"], scores["map_small"], scores["map_large"]) == (0, 0, None)
    assert scores["per_class"] == {"a": 0, "b": None}
    assert capfd.readouterr() == ("", "")


def test_a_split_without_objects_has_no_score():
    assert coco_scores(truth_of([]), np.array([[0, 0, 0, 10, 10, 0.9, 0]]))["map"] is None
    assert densest_image(truth_of([])) == 0


def test_the_metric_ignores_fillers_repeats_and_the_order_of_batches():
    truth, rows = generated(0)
    metric = CocoMetric(truth)
    for indices in ([11, 10, 9, 8, -1], [0, 1, 2, 3], [4, 5, 6, 7, 0]):
        feed(metric, rows, indices)
    evaluation = metric.compute()
    np.testing.assert_array_equal(evaluation.rows, in_single_precision(rows))
    assert evaluation.scores == coco_scores(truth, in_single_precision(rows))


def test_the_metric_scores_only_the_images_seen_since_its_reset():
    metric = CocoMetric(truth_of([[0, 0, 0, 10, 10, 0], [1, 0, 0, 10, 10, 0]]))
    rows = np.array([[1, 0, 0, 10, 10, 0.9, 0]])
    for indices, expected in ([0], 0), ([1], pytest.approx(1)), ([-1], None):
        feed(metric, rows, indices)
        assert metric.compute().scores["map"] == expected
        metric.reset()


def score_on_rank(rank, folder):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    truth, rows = generated(0)
    metric = CocoMetric(truth)
    scores = []
    for shares in ([range(1, 12, 2), range(0, 12, 2)], [[-1], range(12)], [range(12), [-1]]):
        feed(metric, rows, list(shares[rank]))
        scores.append(metric.compute().scores)
        metric.reset()
    (folder / f"{rank}.json").write_text(json.dumps(scores))
    torch.distributed.destroy_process_group()


def test_two_ranks_get_the_scores_of_one_even_when_one_saw_only_fillers(tmp_path):
    torch.multiprocessing.spawn(score_on_rank, (tmp_path,), nprocs=2)
    truth, rows = generated(0)
    for rank in range(2):
        assert (
            json.loads((tmp_path / f"{rank}.json").read_text()) == [coco_scores(truth, in_single_precision(rows))] * 3
        )
