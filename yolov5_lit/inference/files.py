"""Prediction on image files: finding them, and writing the results."""

import glob
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from yolov5_lit.data.images import IMAGE_SUFFIXES, UnreadableImageError
from yolov5_lit.errors import UserError
from yolov5_lit.files import write_json
from yolov5_lit.hardware import usable_cores
from yolov5_lit.inference.predictor import FittedImage, Predictor
from yolov5_lit.inference.result import Result
from yolov5_lit.plots.boxes import save_picture

log = logging.getLogger(__name__)


def find_images(source: str) -> list[Path]:
    """A file, the images in a folder and below it, or those that match a glob."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path.absolute()]
    pattern = f"{glob.escape(str(path))}/**/*" if path.is_dir() else str(path)
    matches = (Path(match).absolute() for match in glob.glob(pattern, recursive=True))  # noqa: PTH207
    if files := sorted(file for file in matches if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file()):
        return files
    raise UserError(f"source: no image {'in' if path.is_dir() else 'at'} {source}.")


def predict_files(predictor: Predictor, files: Sequence[Path], folder: Path) -> list[str]:
    """Writes each image drawn, under its path below the files' common folder. Returns what could not be read."""
    files = [Path(os.path.normpath(file)) for file in files]
    root, records, faults = os.path.commonpath([file.parent for file in files]), [], []

    def fit(file: Path) -> FittedImage | None:
        try:
            return predictor.fit(file)
        except UnreadableImageError as error:
            faults.append(str(error))
            return None

    def save(result: Result, name: Path) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save_picture(result.draw(), folder / name)

    with ThreadPoolExecutor(usable_cores()) as pool:
        for start in range(0, len(files), predictor.batch_size):
            results = predictor.detect(
                [each for each in pool.map(fit, files[start : start + predictor.batch_size]) if each]
            )
            names = [Path(str(result.source)).relative_to(root) for result in results]
            list(pool.map(save, results, names))
            for result, name in zip(results, names, strict=True):
                log.info("%s: %s", name, result.summary())
                records.append({"image": str(result.source), "objects": result.records()})
    write_json(folder / "predictions.json", records)
    return sorted(faults)
