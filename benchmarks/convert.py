"""Writes any dataset as YOLO text or as COCO JSON, so that other programs can be given the same labels.

python -m benchmarks.convert DATASET FOLDER --to yolo
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from yolov5_lit.data.dataset import Dataset, Split
from yolov5_lit.data.readers import open_dataset
from yolov5_lit.files import write_json, write_text


def write_yolo(dataset: Dataset, folder: Path) -> Path:
    """Returns the data.yaml, whose paths are absolute. Boxes only: the format has no crowds and no areas."""
    folder = folder.absolute()
    for name, split in dataset.splits.items():
        label_folder = folder / "labels" / name
        label_folder.mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(_copy_images(split, folder / "images" / name)):
            rows = split.trainable_objects(index)
            start, end = np.hsplit(split.objects.boxes[rows] / np.tile(split.images.sizes[index], 2), 2)
            boxes = np.hstack([(start + end) / 2, end - start]).tolist()
            lines = (" ".join(map(str, [c, *box])) for c, box in zip(split.objects.labels[rows], boxes, strict=True))
            (label_folder / f"{image.stem}.txt").write_text("".join(line + "\n" for line in lines))
    description = {
        "path": str(folder),
        **{name: str(folder / "images" / name) for name in dataset.splits},
        "nc": len(dataset.names),
        "names": list(dataset.names),
    }
    write_text(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False, allow_unicode=True))
    return folder / "data.yaml"


def write_coco(dataset: Dataset, folder: Path) -> Path:
    """Returns the folder, which holds annotations/instances_SPLIT.json and SPLIT/. All ids count from 1."""
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    categories = [{"id": number, "name": name} for number, name in enumerate(dataset.names, 1)]
    for name, split in dataset.splits.items():
        files = zip(_copy_images(split, folder / name), split.images.sizes.tolist(), strict=True)
        images = [
            {"id": number, "file_name": file.name, "width": width, "height": height}
            for number, (file, (width, height)) in enumerate(files, 1)
        ]
        document = {"info": {}, "images": images, "annotations": list(_annotations(split)), "categories": categories}
        write_json(folder / "annotations" / f"instances_{name}.json", document)
    return folder


def _annotations(split: Split) -> Iterator[dict[str, object]]:
    objects = split.objects
    for row, (left, top, right, bottom) in enumerate(objects.boxes.tolist()):
        polygon = objects.polygons[row].ravel().tolist()
        yield {
            "id": row + 1,
            "image_id": int(objects.image[row]) + 1,
            "category_id": int(objects.labels[row]) + 1,
            "bbox": [left, top, right - left, bottom - top],
            "area": float(objects.areas[row]),
            "iscrowd": int(objects.crowd[row]),
            "segmentation": [polygon] if polygon else [],
        }


def _copy_images(split: Split, folder: Path) -> list[Path]:
    """Names are kept, unless images from several folders would collide."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = [split.path(index) for index in range(len(split))]
    collide = len({source.stem for source in sources}) < len(sources)
    names = [f"{index:08d}_{source.name}" if collide else source.name for index, source in enumerate(sources)]
    return [Path(shutil.copyfile(source, folder / name)) for source, name in zip(sources, names, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--to", choices=["yolo", "coco"], required=True)
    arguments = parser.parse_args()
    write = write_yolo if arguments.to == "yolo" else write_coco
    print(write(open_dataset(arguments.dataset), arguments.folder))
