"""Reads a PyTorch pickle without running anything that it names."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from yolov5_lit.errors import UserError

# Besides tensors, official and fine-tuned checkpoints hold Ultralytics' own classes, PyTorch's layers, and the
# paths, numbers and options of the training run. Each is replaced by an empty stand-in.
_HARMLESS = re.compile(
    r"(yolov5\.)?models\.\w+\.\w+|torch\.nn\.modules\.\w+\._?[A-Z]\w*|pathlib(\._local)?\.\w*Path|argparse\.Namespace"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
    # Those of the `ultralytics` package also hold its losses and settings. Fused, they look their methods up by name.
    r"|(ultralytics|omegaconf)(\.\w+)+|typing\.Any|types\.SimpleNamespace|collections\.defaultdict"
    r"|builtins\.(getattr|dict|list|int|float|str|bool|object)|dill\._dill\._(load_type|create_array)"
)


class StandIn:
    """Keeps the attributes that the pickle gives it, and does nothing."""

    kind, package = "", ""  # The first is the name of the class that it stands in for.

    def __new__(cls, *_: Any) -> "StandIn":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        self.fields: dict[str, Any] = state if isinstance(state, dict) else {}


def read_pickle(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path}: {_why_no_archive(path)}")
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if refused := sorted(name for name in named if not _HARMLESS.fullmatch(name)):
            raise UserError(f"{path}: {_why_refused(named, refused)} Nothing was run.")
        stand_ins = [(_stand_in_for(name), name) for name in named]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, KeyError, IndexError, TypeError) as error:
        raise UserError(f"{path}: damaged, or not a checkpoint that can be read safely.") from error


def _stand_in_for(name: str) -> Any:
    if name == "dill._dill._load_type":  # Some releases pickled with dill, which asks this function for plain types.
        return lambda kind: set if kind == "set" else _stand_in_for("builtins.object")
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
