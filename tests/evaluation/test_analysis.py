import json

import numpy as np
import pytest
from PIL import Image

from tests.evaluation.cases import generated, truth_of
from yolov5_lit.errors import UserError
from yolov5_lit.evaluation.analysis import analyse
from yolov5_lit.evaluation.coco import _evaluator, coco_scores, select_objects
from yolov5_lit.evaluation.error_types import ERROR_TYPES
from yolov5_lit.evaluation.matching import Matching
from yolov5_lit.evaluation.precision import weighted_map
from yolov5_lit.plots.analysis import draw_analysis

FIRST, SECOND, THIRD = [0, 0, 100, 100], [200, 0, 300, 100], [400, 0, 420, 20]
NEAR_SECOND, NEAR_THIRD, NOWHERE = [260, 0, 360, 100], [412, 0, 432, 20], [700, 700, 800, 800]  # IoU 0.25, 0.25, 0
A, B = 0, 1
TRUTH = truth_of([[0, *FIRST, A], [0, *SECOND, A], [0, *THIRD, B]])
HALF_FOUND = 50 / 101  # the AP lost with one of two objects: 50 of the 101 recalls lie above a half

pytestmark = pytest.mark.filterwarnings("error")


def ranked(*detections):
    """Rows in image 0 from (box, label), with scores 0.9, 0.8 and so on."""
    return np.array([[0, *box, (9 - rank) / 10, label] for rank, (box, label) in enumerate(detections)]).reshape(-1, 7)


@pytest.mark.parametrize(
    ("type_", "mistake", "second_found", "lost"),
    [
        ("class", [(SECOND, B)], False, HALF_FOUND),
        ("localisation", [(NEAR_SECOND, A)], False, HALF_FOUND),
        ("missed", [], False, HALF_FOUND),
        # A wrong detection between the two hits lowers the second one's precision from 1 to 2/3.
        ("both", [(NEAR_THIRD, A)], True, HALF_FOUND / 3),
        ("duplicate", [(FIRST, A)], True, HALF_FOUND / 3),
        ("background", [(NOWHERE, A)], True, HALF_FOUND / 3),
    ],
)
def test_one_mistake_is_charged_to_its_type_and_class(type_, mistake, second_found, lost):
    summary = analyse(TRUTH, ranked((THIRD, B), (FIRST, A), *mistake, *[(SECOND, A)] * second_found)).summary()
    nothing = dict.fromkeys(ERROR_TYPES, 0)
    assert summary["error_counts"] == nothing | {type_: 1}
    assert summary["errors"] == pytest.approx(nothing | {type_: lost / 2})
    assert summary["errors_by_class"] == {"a": pytest.approx(nothing | {type_: lost}), "b": nothing}


def test_errors_are_split_by_the_size_of_their_object():
    by_size = analyse(TRUTH, ranked((FIRST, A), (SECOND, A), (NEAR_THIRD, B))).summary()["errors_by_size"]
    assert [by_size[size]["localisation"] for size in ("small", "medium", "large")] == [1, None, 0]


@pytest.mark.parametrize("seed", range(3))
def test_the_error_split_equals_an_independent_one(seed):
    truth, rows = generated(seed, detections=150)
    truth = select_objects(truth, ~truth.crowd)
    rows[:, 5] += np.linspace(0, 1e-3, len(rows))  # TIDE leaves the order of ties open
    oracle = _evaluator(truth, rows)
    oracle.evaluate()
    expected, keys = oracle.tide_errors(), ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
    summary = analyse(truth, rows, bootstrap=0).summary()
    assert list(summary["error_counts"].values()) == [expected["counts"][key] for key in keys]
    assert list(summary["errors"].values()) == pytest.approx([expected["delta_ap"][key] for key in keys])


def test_a_detection_on_a_crowd_is_no_mistake():
    truth = truth_of([[0, *FIRST, A], [0, 500, 500, 900, 900, A]], crowds=[1])
    analysis = analyse(truth, ranked((NOWHERE, A), (FIRST, A)))
    assert (analysis.error_counts.sum(), analysis.image_mistakes.sum(), analysis.confusion.sum()) == (0, 0, 1)


def test_the_five_way_chart_sorts_the_top_detections_and_needs_groups_for_similar():
    others = [[0, *SECOND, B], [0, *THIRD, 2]]
    truth = truth_of([[image, *FIRST, A] for image in range(5)] + others, names=("a", "b", "c"))
    rows = ranked(*[(box, A) for box in (FIRST, [60, 0, 160, 100], SECOND, THIRD, NOWHERE, NOWHERE)])
    assert list(analyse(truth, rows, groups=[["a", "b"]]).summary()["top_detections"].values()) == [0.2] * 5
    assert list(analyse(truth, rows).summary()["top_detections"].values()) == [0.2, 0.2, 0, 0.4, 0.2]
    with pytest.raises(UserError, match="'z', which is not a class"):
        analyse(truth, rows, groups=[["a", "z"]])


def test_one_operating_point_serves_precision_recall_confusion_and_worst_images():
    truth = truth_of([[0, *FIRST, A], [0, *SECOND, A], [0, *THIRD, B], [2, *FIRST, A]])
    analysis = analyse(truth, ranked((FIRST, A), (SECOND, B), (THIRD, B), (NOWHERE, A), (NOWHERE, B)))
    point = analysis.summary()["operating_point"]
    assert [point[key] for key in ("score", "precision", "recall", "f1")] == pytest.approx(
        [0.7, (1 + 1 / 2) / 2, (1 / 3 + 1) / 2, (1 / 2 + 2 / 3) / 2]
    )
    assert analysis.confusion.toarray().tolist() == [[1, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert (analysis.image_mistakes.tolist(), analysis.worst_images) == ([2, 0, 1], [0, 2, 1])


@pytest.mark.parametrize("limit", [3, 100])
def test_the_analysis_explains_exactly_the_coco_score(limit):
    truth, rows = generated(5)
    scores = coco_scores(truth, rows, limit)
    assert weighted_map(Matching(truth, rows, limit), np.ones((1, 12)))[0] == pytest.approx(scores["map"])
    assert analyse(truth, rows, limit).precision_by_recall.mean() == pytest.approx(scores["map50"])


def test_a_resample_scores_as_the_dataset_with_those_images_repeated():
    truth, rows = generated(6)
    rows[:, 5] += np.linspace(0, 1e-3, len(rows))
    drawn = np.random.default_rng(0).integers(12, size=12)
    object_image, objects = np.nonzero(drawn[:, None] == truth.image)
    row_image, kept = np.nonzero(drawn[:, None] == rows[:, 0])
    repeated = select_objects(truth, objects)._replace(image=object_image)
    expected = coco_scores(repeated, np.column_stack([row_image, rows[kept, 1:]]))["map"]
    assert weighted_map(Matching(truth, rows, 100), np.bincount(drawn, minlength=12)[None])[0] == pytest.approx(
        expected
    )


def test_the_interval_is_repeatable_and_as_wide_as_sampling_theory_says():
    truth = truth_of([[image, *FIRST, A] for image in range(100)])
    rows = np.array([[image, *FIRST, 0.9, A] for image in range(50)])  # AP is a share of 100 images: 0.5 ± 0.098
    interval = analyse(truth, rows, bootstrap=2000).map_interval
    assert interval == pytest.approx((0.505 - 0.098, 0.505 + 0.098), abs=0.012)
    assert interval == analyse(truth, rows, bootstrap=2000).map_interval


@pytest.mark.parametrize(
    "case",
    [(TRUTH, ranked()), (truth_of([], names=("$a_$",)), ranked((FIRST, A))), generated(0, classes=30)],
    ids=["no detections", "no objects", "many classes"],
)
def test_every_case_gives_valid_json_and_four_charts(case, tmp_path):
    analysis = analyse(*case)
    assert json.loads(json.dumps(analysis.summary(), allow_nan=False)) == analysis.summary()
    draw_analysis(analysis, tmp_path)
    for name in ("pr_curve", "f1_curve", "confusion_matrix", "errors"):
        with Image.open(tmp_path / f"{name}.png") as picture:
            picture.verify()
