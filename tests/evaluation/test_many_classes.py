"""Evaluation needs neither time nor memory for the classes that a split does not have."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from tests.evaluation.cases import generated
from tests.evaluation.test_coco import pycocotools_evaluation
from yolov5_lit.evaluation import coco
from yolov5_lit.evaluation.analysis import analyse
from yolov5_lit.evaluation.coco import LABEL, coco_scores
from yolov5_lit.plots.analysis import draw_analysis


def test_classes_that_are_evaluated_in_several_parts_get_pycocotools_scores(monkeypatch):
    monkeypatch.setattr(coco, "_CLASSES_AT_A_TIME", 3)
    truth, rows = generated(0, classes=30, objects=25)
    rows = rows[~np.isin(rows[:, LABEL], np.unique(truth.labels)[:3])]  # One part has no detections.
    oracle = pycocotools_evaluation(truth, rows, 100)
    oracle.summarize()
    scores = coco_scores(truth, rows)
    assert list(scores.values())[:12] == pytest.approx(list(oracle.stats), abs=1e-9)
    per_class = [-1 if each is None else each for each in scores["per_class"].values()]
    assert per_class == pytest.approx(oracle.eval["precision"][..., 0, 2].mean((0, 1))) and -1 in per_class


def test_thousands_of_absent_classes_change_nothing_and_take_little_memory(tmp_path):
    few, rows = generated(1)
    many = few._replace(names=(*few.names, *map(str, range(5000))))
    tracemalloc.start()
    scores, analysis = coco_scores(many, rows), analyse(many, rows, bootstrap=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # A dense confusion matrix alone would take 200 MB.
    assert scores["map"] == coco_scores(few, rows)["map"]
    draw_analysis(analysis, tmp_path)
    table = pd.read_csv(tmp_path / "confusion_matrix.csv", index_col=0)
    assert table.to_numpy().tolist() == analyse(few, rows, bootstrap=0).confusion.toarray().tolist()
