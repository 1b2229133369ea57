"""Makes the user's YAML files options of Hydra's groups: those in their `conf/`, and those named by a path."""

import os
import re
import sys
import zlib
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from yolov5_lit.errors import UserError, did_you_mean
from yolov5_lit.family_table import FamilyParts
from yolov5_lit.files import CONF, read_yaml

GROUPS = ("model", "hyp", "data", "trainer", "callbacks", "logger", "experiment", "debug", "ablation")
WEIGHTS_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".weights")
USER_CONF = "YOLOV5_LIT_CONFIG_DIR"
USER_FILES: dict[str, Path] = {}  # The files that Hydra has been given, by `group/option`.
_GLOBAL_GROUPS = ("experiment", "debug", "ablation")
_SIZE_IN_NAME = re.compile(r"(yolov?\d+)([nsmlx])")  # yolo11s.yaml asks for the size s of a layer list.

# A user's file that states anchors includes this mark, and so keeps them when `weights=` has others.
ConfigStore.instance().store("own_anchors", {"choices": {"anchors": "own"}})


def allow_imports_from_working_folder() -> None:
    """Adds the working folder to the import path as `python -m` does, but last, so that it hides no library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def register_user_folder() -> None:
    folder = Path(os.environ.get(USER_CONF, "conf"))
    for group in GROUPS:
        for file in sorted((folder / group).glob("*.yaml")):
            if not (built_in := CONF / group / file.name).exists():
                _register(group, file.stem, file.resolve())
            elif file.read_bytes() != built_in.read_bytes():
                raise UserError(f"{file} has the name of a built-in {group}, which would hide it. Rename the file.")


def option_name(group: str, given: object) -> str:
    """Returns the name under which Hydra knows an option. A file is named after its stem, if that is still free."""
    options = {file.stem for file in (CONF / group).glob("*.yaml")}
    if (name := str(given)).lower().endswith((".yaml", ".yml")):
        file = Path(name).expanduser().resolve()
        is_taken = file.stem in options or USER_FILES.get(f"{group}/{file.stem}", file) != file
        return _register(group, f"{file.stem}-{zlib.crc32(os.fsencode(file)):x}" if is_taken else file.stem, file)
    if group == "ablation" and "+" in name:
        raise UserError(f"Combine ablations as a list: ablation=[{name.replace('+', ',')}].")
    options |= {each.removeprefix(f"{group}/") for each in USER_FILES if each.startswith(f"{group}/")}
    if name not in options:
        if group == "model" and name.lower().endswith(WEIGHTS_ENDINGS):
            raise UserError(f"{name} is a weights file. Write weights={name}, which brings its model along.")
        hint = f" A dataset is given as data.path={name}." if group == "data" else ""
        if name == "none":
            raise UserError(f"There is no {group} 'none'. For none, write {group}=null.")
        listing = did_you_mean(name, options) or f" There are: {', '.join(sorted(options))}."
        raise UserError(f"There is no {group} '{name}'.{listing}{hint}")
    return name


def names_no_base(group: str, option: str) -> bool:
    """Tells whether an option is a user's file without `defaults`, which so holds only what is to change."""
    file = USER_FILES.get(f"{group}/{option}")
    return file is not None and "defaults" not in (read_yaml(file) or {})


def _register(group: str, name: str, file: Path) -> str:
    source = _list_of_all_sizes(file) if group == "model" and not file.exists() else file
    written = read_yaml(source)  # This refuses a file that is too large, or that is no YAML.
    if not isinstance(written or {}, dict) or (group == "model" and not written):
        raise UserError(f"{file} must hold settings as `key: value` lines.")
    try:  # OmegaConf reads 1e-3 as a number, where plain YAML gives text.
        settings, package = _translated(group, name, file, OmegaConf.to_container(OmegaConf.load(source)))
    except (UserError, OmegaConfBaseException, YAMLError, UnicodeDecodeError, OSError) as error:
        raise UserError(f"{source}: {' '.join(str(error).split())}") from error
    model = settings if package == "model" else settings.get("model")
    if isinstance(model, dict) and "anchors" in model:
        settings["defaults"] = ["/own_anchors@_global_", *settings.get("defaults", [])]
    ConfigStore.instance().store(f"{name}.yaml", settings, group=group, package=package)
    USER_FILES[f"{group}/{name}"] = file
    return name


def _list_of_all_sizes(missing: Path) -> Path:
    """Finds the file that has `scales` and no size in its name: yolo11.yaml stands in for yolo11s.yaml."""
    unsized = missing.with_name(_SIZE_IN_NAME.sub(r"\1", missing.name, count=1))
    if unsized.is_file() and isinstance(written := read_yaml(unsized), dict) and "scales" in written:
        return unsized
    if (CONF / "model" / f"{missing.stem}.yaml").exists():
        raise UserError(f"There is no file {missing}. For the built-in model, write model={missing.stem}.")
    return missing


def _translated(group: str, name: str, file: Path, written: Any) -> tuple[dict[str, Any], str]:
    """Returns a file's settings, with those in YOLOv5's own formats translated, and the key that they go under."""
    if group == "data" and "train" in written:
        raise UserError(f"This describes a dataset. Give it as data.path={file}.")
    if group == "model" and isinstance(written.get("backbone"), list):
        # Here and below, the import waits for PyTorch, which the command line does without while it checks the keys.
        from yolov5_lit.models.layer_list import from_yolov5_form, is_anchor_free

        if is_anchor_free(written):
            size = match[2] if (match := _SIZE_IN_NAME.search(file.stem)) else None
            return {"model": FamilyParts("layer_list")["anchor_free"](file.stem, written, size)}, "_global_"
        fits_anchors = {} if isinstance(written.get("anchors"), list) else {"hyp": {"autoanchor": "always"}}
        return {"model": from_yolov5_form(file.stem, written), **fits_anchors}, "_global_"
    if group in _GLOBAL_GROUPS or b"@package _global_" in file.read_bytes():
        return written, "_global_"
    if group == "hyp":
        from yolov5_lit.config.yolov5_hyp import from_yolov5_hyp

        written, model = from_yolov5_hyp(written)
        if model:  # A config of the group `hyp` can reach the model only by including a second one.
            ConfigStore.instance().store(f"{name}-model.yaml", model, group="hyp")
            written["defaults"] = [
                "/own_anchors@_global_",
                *written.get("defaults", []),
                f"{name}-model@_global_.model",
            ]
    return written, f"{group}.{name.replace('.', '_')}" if "_target_" in written else group
