"""Ground truth and detections for the scoring tests: written out, generated, or read from COCO's files."""

import gzip
import json

import numpy as np

from yolov5_lit.structures import GroundTruth


def truth_of(objects, names=("a", "b"), images=None, crowds=()):
    """`objects` are rows of image, x1, y1, x2, y2, label; `crowds` are positions among them."""
    table = np.array(objects, float).reshape(-1, 6)
    image, boxes = table[:, 0].astype(int), table[:, 1:5]
    sizes = np.full((images or image.max(initial=0) + 1, 2), 1000)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return GroundTruth(names, sizes, image, table[:, 5].astype(int), boxes, areas, np.isin(range(len(table)), crowds))


def generated(seed, images=12, classes=4, objects=60, detections=500):
    """Overlapping objects with crowds and mask areas; detections near them, with tied scores and some wrong labels."""
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 200, (objects, 2))
    extents = np.exp(random.uniform(2.5, 5.3, (objects, 1))) * random.uniform(0.8, 1.2, (objects, 2))
    truth = GroundTruth(
        names=tuple(f"class {label}" for label in range(classes)),
        sizes=np.full((images, 2), 500),
        image=random.integers(images, size=objects),
        labels=random.integers(classes, size=objects),
        boxes=np.hstack([corners, corners + extents]),
        areas=extents.prod(1) * random.uniform(0.4, 1, objects),
        crowd=random.random(objects) < 0.1,
    )
    source = random.integers(objects, size=detections)
    jitter = random.uniform(0, 0.45, (detections, 1))
    boxes = truth.boxes[source] + random.uniform(-1, 1, (detections, 4)) * jitter * np.tile(extents[source], 2)
    labels = np.where(random.random(detections) < 0.8, truth.labels[source], random.integers(classes, size=detections))
    image = np.where(random.random(detections) < 0.9, truth.image[source], random.integers(images, size=detections))
    scores = (random.random(detections) * (1 - 2 * jitter[:, 0])).round(2)
    return truth, np.column_stack([image, boxes, scores, labels])


def coco_val100(shared):
    dataset = json.loads(next((shared / "data/coco_val100/annotations").glob("instances*.json")).read_text())
    found = json.loads(gzip.decompress((shared / "parity/coco_val100_detections.json.gz").read_bytes()))
    images = sorted(dataset["images"], key=lambda image: image["id"])
    index = {image["id"]: position for position, image in enumerate(images)}
    label = {category["id"]: position for position, category in enumerate(dataset["categories"])}

    def columns(records, last):
        table = np.array([[index[r["image_id"]], *r["bbox"], r[last], label[r["category_id"]]] for r in records])
        table[:, 3:5] += table[:, 1:3]
        return table

    objects = columns(dataset["annotations"], "area")
    truth = GroundTruth(
        names=tuple(category["name"] for category in dataset["categories"]),
        sizes=np.array([[image["width"], image["height"]] for image in images]),
        image=objects[:, 0].astype(int),
        labels=objects[:, 6].astype(int),
        boxes=objects[:, 1:5],
        areas=objects[:, 5],
        crowd=np.array([bool(record["iscrowd"]) for record in dataset["annotations"]]),
    )
    return truth, columns(found, "score")
