"""Reads a PyTorch pickle without running anything that it names."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from yolov5_lit.errors import UserError

# Checkpoints name these classes and functions besides tensors. None is imported: each becomes an empty stand-in.
_HARMLESS = re.compile(
    "|".join(
        [
            # These are the network's modules. The `ultralytics` package also stores its losses and its settings.
            r"(yolov5\.)?models\.\w+\.\w+|ultralytics(\.\w+)+|torch\.nn\.modules\.\w+\._?[A-Z]\w*",
            # These are the paths, numbers and options of the training.
            r"pathlib(\._local)?\.\w*Path|argparse\.Namespace|types\.SimpleNamespace|omegaconf(\.\w+)+|typing\.Any",
            r"numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))|collections\.defaultdict",
            r"builtins\.(dict|list|int|float|str|bool|object)",
            # A classifier carries its image transforms, and YOLO-World may carry its text encoder.
            r"(torchvision\.transforms|clip)(\.\w+)+",
            # A fused block looks its `forward` up by name, and dill has functions of its own for types and arrays.
            r"builtins\.getattr|dill\._dill\.(_load_type|_create_array)",
        ]
    )
)


class StandIn:
    """Keeps the attributes that the pickle gives it, and does nothing."""

    kind, package = "", ""  # The first is the name of the class that it stands in for.
    fields: dict[str, Any]

    def __new__(cls, *_: Any) -> "StandIn":
        stand_in = super().__new__(cls)
        stand_in.fields = {}
        return stand_in

    def __setstate__(self, state: Any) -> None:
        self.fields = state if isinstance(state, dict) else {}


def read_pickle(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path}: {_why_no_archive(path)}")
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if refused := sorted(name for name in named if not _HARMLESS.fullmatch(name)):
            raise UserError(f"{path}: {_why_refused(named, refused)} Nothing was run.")
        stand_ins = [(_stand_in_for(name), name) for name in named]
        with torch.serialization.safe_globals([StandIn, *stand_ins]):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, KeyError, IndexError, TypeError) as error:
        raise UserError(f"{path}: damaged, or not a checkpoint that can be read safely.") from error


def _stand_in_for(name: str) -> Any:
    if name == "dill._dill._load_type":  # Some releases pickled with dill, which asks this function for plain types.
        return lambda kind: set if kind == "set" else StandIn
    return type("StandIn", (StandIn,), {"kind": name.rpartition(".")[2], "package": name.partition(".")[0]})


def _why_no_archive(path: Path) -> str:
    """A checkpoint is a zip archive, whose table of contents comes last and so is the first part to be lost."""
    with path.open("rb") as file:
        start = file.read(2)
    if start == b"PK":
        return f"is cut short after {path.stat().st_size:,} bytes, so its download or copy failed. Fetch it again."
    if start == b"\x80\x02":
        return "is in the format of PyTorch before 1.6, which cannot be read. Save it again with a newer PyTorch."
    return "is not a weights file of a known kind."


def _why_refused(named: list[str], refused: list[str]) -> str:
    if any(re.match(r"((yolov5\.)?models|ultralytics)\.", name) for name in named):
        return f"comes from a fork with blocks or code of its own, which cannot be imported: {', '.join(refused)}."
    return f"refused, since it names code to run: {', '.join(refused)}."
