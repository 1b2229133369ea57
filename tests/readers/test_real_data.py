import json

import numpy as np
import pytest

from benchmarks.convert import write_coco, write_yolo
from tests.readers.building import notes, stems
from yolov5_lit.data.readers import open_dataset


@pytest.mark.parametrize(
    ("path", "layout", "classes", "counts", "note"),
    [
        ("bccd", "VOC", 3, {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}, "zero size, dropped: 2"),
        ("aquarium", "YOLO", 7, {"train": (448, 3324), "val": (127, 909)}, "is read as"),
        ("coco_val100", "COCO", 80, {"val": (100, 859)}, ""),
    ],
)
def test_real_downloads_open_as_they_lie(shared, path, layout, classes, counts, note):
    dataset = open_dataset(shared / "data" / path)
    assert (dataset.layout, len(dataset.names)) == (layout, classes) and note in notes(dataset)
    assert {name: (len(split), len(split.objects.image)) for name, split in dataset.splits.items()} == counts


def test_every_coco_annotation_arrives(shared):
    file = shared / "data/coco_val100/annotations/instances_val2017.json"
    dataset = open_dataset(file)
    split, objects = dataset.splits["val"], dataset.splits["val"].objects
    rows = zip(objects.image, objects.labels, objects.areas, objects.crowd, objects.boxes[:, 0], strict=True)
    read = [(split.image_id(image), dataset.category_ids[label], *rest) for image, label, *rest in rows]
    written = json.loads(file.read_text())["annotations"]
    assert sorted(read) == sorted(
        (a["image_id"], a["category_id"], a["area"], a["iscrowd"], a["bbox"][0]) for a in written
    )
    assert ((np.diff(objects.polygons.starts) == 0) == objects.crowd).all()


@pytest.mark.parametrize("write", [write_yolo, write_coco])
def test_bccd_gives_the_same_boxes_in_every_format(shared, tmp_path, write):
    original = open_dataset(shared / "data/bccd")
    converted = open_dataset(write(original, tmp_path))
    assert converted.names == original.names and stems(converted) == stems(original)
    for name, split in original.splits.items():
        objects = converted.splits[name].objects
        assert np.array_equal(objects.image, split.objects.image)
        assert np.array_equal(objects.labels, split.objects.labels)
        np.testing.assert_allclose(objects.boxes, split.objects.boxes, rtol=0, atol=1e-9)
        np.testing.assert_allclose(objects.areas, split.objects.areas)
