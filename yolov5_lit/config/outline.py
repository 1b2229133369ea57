"""Reads the names of the settings from the source code, so that a misspelt key is refused before PyTorch is imported.

Each setting is declared in the class that uses it, and importing those classes takes seconds. An outline is a dataclass
with the same sections and names as a schema, but with neither types nor defaults. The tests compare the two.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import make_dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yolov5_lit.config.composing import check_keys
from yolov5_lit.config.overrides import Override
from yolov5_lit.errors import UserError, did_you_mean

_TRAINING = "yolov5_lit.config.schema.TrainConfig"
# For each command, these are the config that it composes and the classes that declare its settings.
_SCHEMAS = {
    "train": ("train", [_TRAINING]),
    "inspect": ("train", [_TRAINING]),
    "ablate": ("train", ["yolov5_lit.studies.plan.StudyPlan", _TRAINING]),
    "tune": ("train", ["yolov5_lit.studies.tuning.SearchSettings", _TRAINING]),
    "val": ("val", ["yolov5_lit.config.schema.ValConfig"]),
    "predict": ("predict", ["yolov5_lit.config.prediction.PredictConfig"]),
    "export": ("export", ["yolov5_lit.config.prediction.ExportConfig"]),
    "convert": ("convert", ["yolov5_lit.cli.convert.ConvertConfig"]),
}
_UNDECLARED = {"train": ["resume"], "ablate": ["study"]}  # The command takes these out before it composes.
_DATA = "yolov5_lit.config.schema.Data"  # It is made of `TreeData` and the DataModule's arguments.


def refuse_unknown_keys(command: str, overrides: Sequence[Override]) -> None:
    """Raises the error that composing the command's config would raise later. Values are not looked at."""
    if command not in _SCHEMAS or not overrides:
        return
    config, classes = _SCHEMAS[command]
    schema = outline(*classes, more=_UNDECLARED.get(command, []))
    check_keys(config, schema, overrides, command)
    for each in overrides:
        section, _, name = each.key.partition(".")
        if section == "trainer" and name and each.text != "null":
            known = _arguments("lightning.pytorch.trainer.trainer.Trainer", "kwonlyargs")
            if (name := name.partition(".")[0]) not in known and known:  # Lightning may have moved its class.
                raise UserError(f"Lightning's Trainer has no setting '{name}'.{did_you_mean(name, known)}")


def outline(*classes: str, more: Sequence[str] = ()) -> type:
    """Joins the fields of the dataclasses at these import paths, and `more` names, into one outline."""
    kinds: dict[str, Any] = dict.fromkeys(more, Any)
    for path in classes:
        for name, annotation in _fields(path):
            is_section = annotation == _DATA or (annotation.startswith("yolov5_lit.") and _class(annotation))
            kinds[name] = outline(annotation) if is_section else dict[str, Any] if annotation == "dict" else Any
    return make_dataclass("Outline", list(kinds.items()))


def _fields(path: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the type of each field of a dataclass and its bases. A class is named by its import path."""
    module = path.rpartition(".")[0]
    if path == _DATA:
        yield from _fields(f"{module}.TreeData")
        yield from ((name, "") for name in _arguments(_origin(module, "DetectionDataModule"), "args")[1:])
    elif declared := _class(path):
        for base in declared.bases:
            yield from _fields(_origin(module, ast.unparse(base)))
        for line in declared.body:
            if isinstance(line, ast.AnnAssign) and "ClassVar" not in (annotation := ast.unparse(line.annotation)):
                kind = annotation.partition("[")[0]
                yield ast.unparse(line.target), kind if kind == "dict" else _origin(module, kind)


def _arguments(path: str, kind: str) -> list[str]:
    """Lists the arguments of a class's constructor: the `args` before its `*`, or the `kwonlyargs` after it."""
    methods = {line.name: line for line in getattr(_class(path), "body", []) if isinstance(line, ast.FunctionDef)}
    return [each.arg for each in getattr(methods["__init__"].args, kind)] if "__init__" in methods else []


def _origin(module: str, name: str) -> str:
    """Gives the import path of a name that a module uses."""
    imports = (line for line in _statements(module) if isinstance(line, ast.ImportFrom))
    source = next((line.module for line in imports if name in [each.name for each in line.names]), module)
    return f"{source}.{name.partition('.')[0]}"


def _class(path: str) -> ast.ClassDef | None:
    module, _, name = path.rpartition(".")
    return next((line for line in _statements(module) if isinstance(line, ast.ClassDef) and line.name == name), None)


@cache
def _statements(module: str) -> list[ast.stmt]:
    package, *names = module.split(".")
    spec: Any = find_spec(package)  # Python would import the package in order to find a module inside it.
    return ast.parse(Path(spec.origin).parent.joinpath(*names).with_suffix(".py").read_bytes()).body
