import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.building import BOX, IMAGE, ROW, boxes, faults, notes, stems, write, yolo
from yolov5_lit.data.readers import DatasetFaultsError, open_dataset
from yolov5_lit.errors import UserError

NAMES = "names: [cat, dog]\n"
STANDARD = ("images/train", "labels/train", "images/val", "labels/val")
ROBOFLOW = ("train/images", "train/labels", "valid/images", "valid/labels")
LAYOUTS = {
    "roboflow": (
        ROBOFLOW,
        {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n" + NAMES},
    ),
    "windows paths": (ROBOFLOW, {"data.yaml": "train: C:\\me\\train\\images\nval: C:\\me\\val\\images\n" + NAMES}),
    "split folders named": (ROBOFLOW, {"data.yaml": "train: train\nvalidation: valid\ntest:\n" + NAMES}),
    "stale root": (
        STANDARD,
        {"pets.yml": "path: ../x/y\ntrain: [images/train]\nval: images/val\nnames: {1: dog, 0: cat}"},
    ),
    "no description": (STANDARD, {"labels/train/classes.txt": "cat\r\ndog\r\n", "preview.png": IMAGE}),
    "capitals": (("Train/Images", "Train/Labels", "Validate/Images", "Validate/Labels"), {"data.yaml": NAMES}),
    "suffixed folders": (("train_images", "train_labels", "val_images", "val_labels"), {"data.yaml": NAMES}),
    "labels beside images": (("train", "train", "val", "val"), {"classes.txt": "cat\ndog"}),
    "list files": (
        ("images", "labels", "images", "labels"),
        {
            "data.yaml": "train: t.txt\nval: v.txt\n" + NAMES,
            "t.txt": "./images/a.jpg\n\n",
            "v.txt": "/old/images/b.jpg",
        },
    ),
    "cvat darknet": (
        ("obj_train_data", "obj_train_data", "obj_valid_data", "obj_valid_data"),
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n",
            "obj.names": "cat\ndog\n",
            "train.txt": "data/obj_train_data/a.jpg\n",
            "valid.txt": "data/obj_valid_data/b.jpg\n",
        },
    ),
    "cvat ultralytics": (
        ("images/Train", "labels/Train", "images/Validation", "labels/Validation"),
        {
            "data.yaml": "path: .\nTrain: Train.txt\nValidation: Validation.txt\nnames: {0: cat, 1: dog}",
            "Train.txt": "data/images/Train/a.jpg\n",
            "Validation.txt": "data/images/Validation/b.jpg\n",
        },
    ),
}


@pytest.mark.parametrize("wrapper", ["", "my data/数据 train"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_dataset(tmp_path, layout, wrapper):
    folders, more = LAYOUTS[layout]
    paths = [f"{folder}/{name}" for folder, name in zip(folders, ["a.jpg", "a.txt", "b.jpg", "b.txt"], strict=True)]
    write(tmp_path / wrapper, dict(zip(paths, [IMAGE, ROW, IMAGE, ROW], strict=True)) | more)
    dataset = open_dataset(tmp_path)
    assert (dataset.layout, dataset.names, dataset.category_ids) == ("YOLO", ("cat", "dog"), (0, 1))
    assert stems(dataset) == {"train": ["a"], "val": ["b"]}
    assert boxes(dataset, "train") == boxes(dataset, "val") == [BOX]


def test_label_studio_names_come_from_its_notes(tmp_path):
    files = {"images/a.jpg": IMAGE, "labels/a.txt": ROW, "images/b.JPG": IMAGE, "labels/b.TXT": ROW}
    categories = [{"id": 1, "name": "犬"}, {"id": 0, "name": "cat"}]
    dataset = open_dataset(write(tmp_path, files | {"notes.json": {"categories": categories}}))
    assert dataset.names == ("cat", "犬") and dataset.held_out


def test_roboflow_paths_prefer_the_dataset_to_its_neighbour(tmp_path):
    files = {"train/images/own.jpg": IMAGE, "train/labels/own.txt": ROW, "val/b.jpg": IMAGE, "val/b.txt": ROW}
    write(tmp_path / "set", files | {"data.yaml": "train: ../train/images\nval: val\n" + NAMES})
    write(tmp_path, {"train/images/other.jpg": IMAGE, "train/labels/other.txt": ROW})
    assert stems(open_dataset(tmp_path / "set/data.yaml"))["train"] == ["own"]


def test_a_missing_val_folder_is_not_replaced_by_another(tmp_path):
    yolo(tmp_path, **{"data.yaml": "train: images/train\nval: /gone/valid/images\n" + NAMES})
    assert "`val: /gone/valid/images` was not found" in faults(tmp_path)[0]


@pytest.mark.parametrize(
    "label",
    ["\ufeff" + ROW, "\r\n0 0.5 0.5 0.2 0.4\r\n\r\n", "0.0\t.5\t 5e-1  0.2 0.4 ", "# by me\r0 .5 .5 .2 .4 # cat"],
)
def test_spelling_does_not_change_a_row(tmp_path, label):
    assert boxes(open_dataset(yolo(tmp_path, label))) == [BOX]


def test_each_row_is_a_box_or_a_polygon_for_itself(tmp_path):
    objects = open_dataset(yolo(tmp_path, "1 0.1 0.2 0.5 0.2 0.3 0.8\n" + ROW)).splits["val"].objects
    np.testing.assert_allclose(objects.boxes, [[10, 10, 50, 40], BOX])
    np.testing.assert_allclose(objects.polygons[0], [[10, 10], [50, 10], [30, 40]], atol=1e-4)
    assert objects.labels.tolist() == [1, 0] and objects.polygons[1].shape == (0, 2)


def test_keypoints_are_not_read_as_a_polygon(tmp_path):
    yolo(tmp_path, "0 .5 .5 .2 .4 .45 .45", **{"data.yaml": NAMES + "kpt_shape: [1, 2]"})
    assert boxes(open_dataset(tmp_path)) == [BOX]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 50 25 20 20", "look like pixels"),
        ("0 0,5 0,5 0,2 0,4", "decimal comma"),
        ("0,0.5,0.5,0.2,0.4", "separate the values with spaces"),
        ("2 .5 .5 .2 .4", "past the 2 class names"),
        ("-1 .5 .5 .2 .4", "not a whole number"),
        ("0.5 .5 .5 .2 .4", "not a whole number"),
        ("cat .5 .5 .2 .4", "'cat' is not a number"),
        ("0 .5 .5 .2 .4 .9", "6 values"),
        ("0 nan .5 .2 .4", "not a finite number"),
        ("0 .5 .5 -.2 .4", "negative width"),
        ("0 .93 .5 .2 .4", "from (83, 15) to (103, 35) leaves the 100x50 image"),
        ("0 .5 .5 .2 .4 é".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_wrong_row_is_named_with_its_line_and_cause(tmp_path, row, cause):
    (fault,) = faults(yolo(tmp_path, ROW.encode() + b"\n" + (row if isinstance(row, bytes) else row.encode())))
    assert fault.startswith("labels/val/b.txt:3: ") and cause in fault


def test_rounding_is_mended_and_counted(tmp_path):
    dataset = open_dataset(yolo(tmp_path, ROW + ROW + "0 .92 .5 .2 .4\n0 .5 .5 0 .4\n1" + ROW[1:]))
    assert boxes(dataset) == [BOX, [82, 15, 100, 35], BOX]
    for note in ["edge: 1 ", "zero size, dropped: 1 ", "Duplicate boxes, dropped: 1 "]:
        assert note in notes(dataset)


def test_all_faults_come_at_once_and_the_message_stays_short(tmp_path):
    with pytest.raises(DatasetFaultsError, match="and 11 more") as caught:
        open_dataset(yolo(tmp_path, "x\n" * 60, **{"images/train/c.jpg": b"no image"}))
    assert len(caught.value.faults) == 61


def test_skipping_leaves_out_whole_images(tmp_path):
    yolo(tmp_path, **{"images/val/a.jpg": IMAGE, "labels/val/a.txt": ROW + "9 1 1 1 1", "images/val/c.png": b""})
    dataset = open_dataset(tmp_path, skip_faulty=True)
    assert stems(dataset)["val"] == ["b"] and boxes(dataset) == [BOX]
    assert "Faulty images left out of val: 2" in notes(dataset)


def test_litter_is_ignored_and_orphans_and_backgrounds_are_counted(tmp_path):
    litter = dict.fromkeys(["images/val/._b.jpg", "images/val/.DS_Store", "labels/val.cache", "labels/val/x.txt"], "?")
    dataset = open_dataset(yolo(tmp_path, **litter, **{"images/val/deep/b.png": IMAGE}))
    assert [dataset.splits["val"].image_id(i) for i in range(2)] == ["b.jpg", "deep/b.png"]
    assert "without an image, ignored: 1" in notes(dataset) and "background: 1" in notes(dataset)


def test_two_images_cannot_share_a_label_file(tmp_path):
    assert "shares labels/val/b.txt" in faults(yolo(tmp_path, **{"images/val/b.png": IMAGE}))[0]


def test_names_stay_as_typed(tmp_path):
    assert open_dataset(yolo(tmp_path, **{"data.yaml": "names: [007, no, 1.10]"})).names == ("007", "no", "1.10")


def test_given_names_reorder_the_own_names_or_replace_them(tmp_path):
    reordered = open_dataset(yolo(tmp_path), names=["dog", "cat"])
    assert reordered.splits["val"].objects.labels.tolist() == [1] and reordered.category_ids == (1, 0)
    assert open_dataset(tmp_path, names=["x", "y", "z"]).splits["val"].objects.labels.tolist() == [0]


def test_without_names_the_ids_name_the_classes(tmp_path):
    (yolo(tmp_path, "2" + ROW[1:]) / "data.yaml").unlink()
    assert open_dataset(tmp_path).names == ("0", "1", "2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("nc: 3\n" + NAMES, "3 as the number of classes"), ("names: {1: a, 2: b}", "must be 0 to 1"), ("- a", "expected")],
)
def test_a_contradictory_description_is_refused(tmp_path, text, cause):
    assert cause in faults(yolo(tmp_path, **{"data.yaml": text}))[0]


def test_a_wrong_path_is_one_message(tmp_path):
    with pytest.raises(UserError, match="no such file or folder"):
        open_dataset(tmp_path / "absent")
    with pytest.raises(UserError, match="images but no labels"):
        open_dataset(yolo(tmp_path) / "images")


@given(st.lists(st.tuples(st.integers(0, 49), st.integers(0, 24), st.integers(1, 50)), min_size=1, unique=True))
def test_written_boxes_come_back(tmp_path_factory, rows):
    label = "".join(f"0 {(x + w / 2) / 100} {(y + 10) / 50} {w / 100} 0.4\n" for x, y, w in rows)
    dataset = open_dataset(yolo(tmp_path_factory.mktemp("set"), label))
    assert boxes(dataset) == [[x, y, x + w, y + 20] for x, y, w in rows]


@given(st.lists(st.sampled_from(["0", "1", ".5", ".1", "-3", "1e308", "inf", "x", "\n", ",", "\0", "٣"]), max_size=20))
def test_any_text_gives_sound_boxes_or_a_fault(tmp_path_factory, words):
    try:
        dataset = open_dataset(yolo(tmp_path_factory.mktemp("set"), ROW + " ".join(words)))
    except DatasetFaultsError as error:
        assert all("b.txt:" in fault for fault in error.faults)
    else:
        assert all(0 <= x1 < x2 <= 100 and 0 <= y1 < y2 <= 50 for x1, y1, x2, y2 in boxes(dataset))
