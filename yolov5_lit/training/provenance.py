"""What a run records about the code and the machine that made it."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from yolov5_lit import hardware

_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARIES = "torch torchvision lightning hydra-core albumentations opencv-python-headless pillow numpy hotcoco"


def provenance(device: torch.device) -> dict[str, Any]:
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    machine = {"device": hardware.describe(device), "threads": torch.get_num_threads(), "system": platform.platform()}
    return {"code": _code(), "libraries": libraries, "hardware": machine}


def _code() -> dict[str, str]:
    """The hash of the source tells edits apart that the version and the commit do not."""
    source = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))))
    code = {"source_hash": source.hexdigest()[:16]}
    with suppress(metadata.PackageNotFoundError):
        code["version"] = metadata.version("yolov5-lit")
    if (_PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(_PACKAGE), "rev-parse", "HEAD"]
            code["commit"] = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return code
