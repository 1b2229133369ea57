"""Larger inputs for the benchmarks, made from the real datasets."""

import shutil
from pathlib import Path

import cv2
import numpy as np


def write_large_photo(source: Path, target: Path) -> None:
    """12 megapixels, with a sensor's grain so that the file has a camera's size, about 3 MB."""
    pixels = cv2.resize(cv2.imread(str(source)), (4000, 3000), interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(0).integers(0, 12, (3000, 4000, 1), dtype=np.uint8).repeat(3, axis=2)
    target.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(target), cv2.add(pixels, grain), [cv2.IMWRITE_JPEG_QUALITY, 92])


def write_large_dataset(yolo_folder: Path, target: Path, images: int = 16) -> Path:
    """The first images of a dataset that `convert.write_yolo` made, enlarged."""
    for split, count in {"train": images, "val": 1}.items():
        (target / "labels" / split).mkdir(parents=True)
        for image in sorted((yolo_folder / "images" / split).iterdir())[:count]:
            write_large_photo(image, target / "images" / split / image.name)
            shutil.copy(yolo_folder / "labels" / split / f"{image.stem}.txt", target / "labels" / split)
    return target


def write_video(images: list[Path], target: Path, frames: int) -> Path:
    """720p, panning over each image in turn."""
    writer = cv2.VideoWriter(str(target), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    for number in range(frames):
        if number % 30 == 0:
            picture = cv2.resize(cv2.imread(str(images[number // 30 % len(images)])), (1340, 720))
        writer.write(picture[:, 2 * (number % 30) :][:, :1280].copy())
    writer.release()
    return target
