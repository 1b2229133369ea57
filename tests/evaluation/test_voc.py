import numpy as np
import pytest
from PIL import Image

from yolov5_lit.data.readers import open_dataset
from yolov5_lit.evaluation.voc import voc_scores
from yolov5_lit.structures import GroundTruth


def scores_of(boxes, found, difficult=()):
    count = len(boxes)
    zeros = np.zeros(count, np.int64)
    truth = GroundTruth(("a", "b"), np.array([[99, 99]]), zeros, zeros, np.array(boxes, float), zeros + 1.0, zeros > 0)
    rows = np.array([[0, *box, 1 - rank / 10, 0] for rank, box in enumerate(found)]).reshape(-1, 7)
    return list(voc_scores(truth, np.isin(np.arange(count), difficult), rows).values())


A, B, C, D, ELSEWHERE = ([left, 0, left + 9, 9] for left in (0, 20, 40, 60, 80))


def test_eleven_points_and_area():
    # Right, a duplicate, wrong, right: precision 1 up to recall 1/3, and 1/2 up to 2/3. D counts neither way.
    found = scores_of([A, B, C, D], [A, D, D, A, ELSEWHERE, B], difficult=[3])
    assert found == pytest.approx([(4 + 3 / 2) / 11, (1 + 1 / 2) / 3])


def test_a_detection_does_not_fall_back_on_its_second_best_object_as_in_coco():
    assert scores_of([A, [1, 0, 10, 9]], [A, A])[1] == 0.5


def test_corners_are_whole_pixels_and_nothing_found_scores_zero():
    assert scores_of([A], [[0, 0, 9, 4]]) == [1, 1]  # 50 of 100 pixels
    assert scores_of([A], []) == [0, 0] and scores_of([A], [A], difficult=[0]) == [None, None]


def test_the_reader_keeps_the_difficult_mark(tmp_path):
    for number in range(2):
        Image.new("RGB", (50, 50), number).save(tmp_path / f"{number}.png")
        objects = "".join(
            f"<object><name>a</name>{mark}<bndbox><xmin>{left}</xmin>"
            "<ymin>1</ymin><xmax>40</xmax><ymax>9</ymax></bndbox></object>"
            for left, mark in enumerate(["", "<Difficult> 1 </Difficult>", "<difficult>0</difficult>"])
        )
        (tmp_path / f"{number}.xml").write_text(f"<annotation>{objects}</annotation>")
    assert open_dataset(tmp_path).split("val").objects.difficult.tolist() == [False, True, False]
