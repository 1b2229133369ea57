"""Tells a dataset's format from the files that it holds."""

import os

from yolov5_lit.data.images import DRAWN_MARK
from yolov5_lit.data.readers.disk import Disk, Listing, stem, suffix
from yolov5_lit.data.readers.locating import split_named
from yolov5_lit.data.readers.report import Report
from yolov5_lit.data.readers.yolo_layout import find_description
from yolov5_lit.errors import UserError

_LAYOUT_OF_FILE = {".yaml": "YOLO", ".yml": "YOLO", ".data": "YOLO", ".json": "COCO"}


def detect_layout(disk: Disk, report: Report, location: str, prefer_voc: bool) -> tuple[str, str]:
    """The layout ("YOLO", "COCO" or "VOC"), and the file or folder to read as such."""
    if not disk.is_folder(location):
        if not os.path.exists(location):
            raise UserError(f"{location}: no such file or folder.")
        if suffix(location) not in _LAYOUT_OF_FILE:
            raise UserError(f"{location}: give the dataset's folder (unpacked), its data.yaml or a COCO JSON.")
        return _LAYOUT_OF_FILE[suffix(location)], location

    if os.path.exists(os.path.join(location, DRAWN_MARK)):
        raise UserError(f"{location}: predict has drawn on its images. Put its labels with the original images.")
    root = _unwrapped(disk, location)
    tree = list(disk.walk(root))
    stems = {stem(name) for folder in tree for name in folder.images}

    def has_file_per_image(label_suffix: str) -> bool:
        return any(stem(name) in stems for folder in tree for name in folder.with_suffix(label_suffix))

    text, xml = has_file_per_image(".txt"), has_file_per_image(".xml")
    json = any(name != "notes.json" for folder in tree for name in folder.with_suffix(".json"))
    if text and xml:
        layout = "YOLO" if not prefer_voc and find_description(disk, root) else "VOC"
        report.note(f"The folder holds both YOLO text and VOC XML labels; the {layout} ones are read.")
        return layout, root
    if text or xml:
        return ("YOLO" if text else "VOC"), root
    if json and stems:
        return "COCO", root
    if find_description(disk, root):
        return "YOLO", root
    if json:
        return "COCO", root
    if not stems:
        raise UserError(f"{root}: holds no images, no data.yaml and no COCO JSON.")
    raise UserError(
        f"{root}: holds images but no labels: no .txt or .xml file is named after an image, and there is no COCO "
        "JSON. Give the folder that holds both the images and their labels. "
        "For a classifier's folders, add data.class_folders=true."
    )


def _unwrapped(disk: Disk, folder: str) -> str:
    """Goes down through folders that only wrap another, as unpacking an archive makes them."""
    for listing in disk.walk(folder):
        if not _only_wraps(listing):
            return listing.path
    return folder


def _only_wraps(listing: Listing) -> bool:
    if len(listing.folders) != 1 or split_named(listing.folders[0]):
        return False
    own_files = listing.with_suffix(".xml", ".txt", ".names", *_LAYOUT_OF_FILE)
    return not listing.images and all(name.lower().startswith(("readme", "licen")) for name in own_files)
