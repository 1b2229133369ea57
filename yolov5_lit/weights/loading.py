"""Finds and reads the file that `weights=` names, in any of the supported formats."""

import io
import json
import logging
import os
import re
import urllib.request
import zipfile
from dataclasses import asdict
from http.client import HTTPException
from pathlib import Path

from yolov5_lit.errors import UserError
from yolov5_lit.family_table import FamilyParts
from yolov5_lit.files import cache_folder, write_bytes
from yolov5_lit.weights.bad_downloads import refuse_bad_download
from yolov5_lit.weights.format import Weights, read_safetensors
from yolov5_lit.weights.official import import_official
from yolov5_lit.weights.pickles import read_pickle

log = logging.getLogger(__name__)

RELEASE_URLS = {  # Each pattern stands for the official names that are published there.
    r"yolov5[nsmlx]6?\.pt": "https://github.com/ultralytics/yolov5/releases/download/v7.0",
    r"(yolov5[nsmlx]6?u|yolo(v8|11|26)[nsmlx])\.pt": "https://github.com/ultralytics/assets/releases/download/v8.4.0",
}
CHECKPOINT_KEY = "yolov5_lit"  # A training checkpoint keeps its weights' metadata under this key.
_EXPORTED = (".onnx", ".xml", ".torchscript", ".pt2", ".tflite", ".engine")
_EMA_PREFIX = "average.model."


def load_weights(name: str | Path) -> Weights:
    """Takes our `.safetensors` or `.ckpt`, another YOLO's weights file, or an official file's name."""
    path = locate_weights(name)
    weights = _read(path)
    if "${" in json.dumps(asdict(weights.spec)):  # In a config this could read the environment.
        raise UserError(f"{path}: its description of the model holds an interpolation, not plain data.")
    return weights


def _read(path: Path) -> Weights:
    refuse_bad_download(path)
    if path.suffix.lower() in _EXPORTED:
        raise UserError(f"{path} is an exported file, which only predict and val can use. Give the original weights.")
    if path.suffix.lower() == ".safetensors":
        return read_safetensors(path)
    for pattern in (importers := FamilyParts("importer_by_file")):
        if re.fullmatch(pattern, path.name):
            return importers[pattern](path)
    content = read_pickle(path)
    if isinstance(content, dict) and isinstance(content.get("model"), dict):  # This is a plain state dictionary.
        for tensor_name in (importers := FamilyParts("importer_by_tensor")):
            if tensor_name in content["model"]:
                return importers[tensor_name](path, content["model"])
    if isinstance(content, dict) and CHECKPOINT_KEY in content:
        stored = content["state_dict"]
        state = {key.removeprefix(_EMA_PREFIX): stored[key] for key in stored if key.startswith(_EMA_PREFIX)}
        return Weights.from_metadata(path, content[CHECKPOINT_KEY], state)
    return import_official(path, content)


def locate_weights(name: str | Path, key: str = "weights") -> Path:
    if not isinstance(name, str | Path):
        raise UserError("Only predict and val take a list of weights.")
    path = Path(name).expanduser()
    if path.is_file():
        return path
    for release in (url for pattern, url in RELEASE_URLS.items() if re.fullmatch(pattern, str(name))):
        cached = cache_folder("weights") / name
        if not cached.exists():
            _download(f"{os.environ.get('YOLOV5_LIT_WEIGHTS_URL', release).rstrip('/')}/{name}", cached)
        return cached
    if path.is_dir():
        raise UserError(f"{key}: {path} is a folder. A run's weights are in {path / 'best.safetensors'}.")
    raise UserError(f"{key}: no file {name}, and it is not an official name such as yolov5s.pt.")


def _download(url: str, path: Path) -> None:
    log.info("Downloading %s (Ultralytics' weights, under their licence, the AGPL-3.0) to %s", url, path)
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            content = response.read()  # This raises an error if fewer bytes come than were announced.
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"Could not download {url}: {error}. Fetch it by hand and give its path.") from error
    if not zipfile.is_zipfile(io.BytesIO(content)):  # A proxy's login page, say, must not stay in the cache.
        raise UserError(f"{url} did not answer with a checkpoint. Fetch it by hand and give its path.")
    write_bytes(path, content)
