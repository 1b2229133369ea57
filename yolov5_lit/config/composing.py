"""Turns overrides into a typed config. Hydra composes what the user chose, and that is laid over the defaults."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import combinations, product
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import hydra
import msgspec
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigKeyError, ConfigTypeError, OmegaConfBaseException

from yolov5_lit.config import sources
from yolov5_lit.config.common import Common
from yolov5_lit.config.overrides import FOLDER_KEYS, Override, as_list, quoted, take
from yolov5_lit.errors import UserError
from yolov5_lit.files import CONF, read_yaml
from yolov5_lit.parts import target_of

Config = TypeVar("Config")

_HYDRA_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.job.name")
# These are the names that ultralytics/yolov5 has for some of our settings.
_ALIASES = {"conf": "min_score", "conf_thres": "min_score", "imgsz": "image_size", "img": "image_size"}
_ALIASES |= {"batch": "batch_size", "ckpt_path": "resume"}
_ELSEWHERE = {"dfl": "model.loss.side_gain", "end2end": "nms.kind=none"}  # The `ultralytics` package has these.
_HOW_TO_WRITE = {
    list: "Write a list as [a,b].",
    dict: "Write names with their values, as in {train:[a],val:[b]}.",
    bool: "Write true or false.",
    int: "Write a whole number, or leave the setting out for its default.",
}

# `${when:${weights},a,b}` is a if there are weights, and b if not.
OmegaConf.register_new_resolver("when", lambda test, yes, no: yes if test else no, replace=True)
OmegaConf.register_new_resolver("is_part", lambda part, name: target_of(part) == name, replace=True)
OmegaConf.register_new_resolver("ratio", lambda a, b: round(a / b, 6), replace=True)
# `${by_epochs:${trainer.max_epochs},a,b}` is a up to 20 epochs and b from 100 on, and is linear in between.
OmegaConf.register_new_resolver(
    "by_epochs",
    lambda epochs, short, long: round(short + (long - short) * min(max((float(epochs) - 20) / 80, 0), 1), 4),
    replace=True,
)


def compose_config(command: str, schema: type[Config], overrides: Sequence[Override]) -> Config:
    """Composes `conf/COMMAND.yaml` with the overrides, and returns it as the dataclass `schema`."""
    with hydra_session(schema):
        return resolved(schema, merged(schema, compose_chosen(command, schema, overrides)), overrides)


def compose_chosen(command: str, schema: type, overrides: Sequence[Override]) -> DictConfig:
    """Lets Hydra compose the files and values that the user chose. The result has none of the schema's defaults."""
    words, options = _for_hydra(command, schema, overrides)
    _refuse_conflicts(options.get("ablation", []))
    chosen = hydra.compose(command, words, return_hydra_config=True)
    with open_dict(chosen):
        choices = chosen.hydra.runtime.choices  # Hydra leaves out the options that were given as a list.
        choices.update({group: "+".join(names) for group, names in options.items()})
        chosen.merge_with({"choices": {group: choices[group] for group in sources.GROUPS if choices.get(group)}})
    return chosen


def check_keys(config: str, schema: type, overrides: Sequence[Override], command: str) -> None:
    """Refuses an unknown key, and an unknown option of a group. Other values are left for composing to check."""
    # A value may be a sweep's, and a user's file takes PyTorch to read, so only an option's plain name is kept.
    named = [each for each in overrides if each.key in sources.GROUPS and each.text.isidentifier()]
    keys = [Override(each.key, "{}") for each in overrides if not each.key.startswith(("hydra", "~"))]
    with hydra_session(schema):
        _for_hydra(config, schema, [*named, *(each for each in keys if each.key not in sources.GROUPS)], command)


def merged(schema: type, *layers: Any) -> DictConfig:
    """Lays configs over the schema's defaults, the last on top. OmegaConf checks their keys and types."""
    settings = OmegaConf.structured(schema)
    with open_dict(settings):
        settings.hydra = {}
    settings.merge_with(*layers)
    return settings


def resolved(schema: type[Config], settings: DictConfig, overrides: Sequence[Override]) -> Config:
    """Gives the model's parts their arguments, resolves all interpolations, and returns the dataclass."""
    for each in filter(_is_part_argument, overrides):
        # `pooling: spp` is short for `pooling: {_target_: spp}`. Hydra would replace the name with the argument.
        for parent in (each.key.rsplit(".", depth)[0] for depth in range(each.key.count(".") - 1, 0, -1)):
            if isinstance(name := OmegaConf.select(settings, parent), str):
                OmegaConf.update(settings, parent, {"_target_": name}, merge=False)
        OmegaConf.update(settings, each.key, each.value, force_add=True)
    HydraConfig.instance().cfg = settings  # type: ignore[assignment]  # `${hydra:...}` reads this.
    folder = settings.output_dir or settings.hydra.run.dir or None
    # The jobs of a sweep get their folders later, so `${output_dir}` stays text until a callback or logger is built.
    settings.output_dir = settings.hydra.runtime.output_dir = settings.hydra.sweep.dir = r"\${output_dir}"
    plain: Any = OmegaConf.to_container(OmegaConf.masked_copy(settings, [*_types(schema, deep=False)]), resolve=True)
    return typed(plain | {"output_dir": folder}, schema)


def typed(plain: Mapping[str, Any], schema: type[Config]) -> Config:
    """Builds a dataclass from plain data. It resolves and imports nothing, so the data may come from a stranger."""
    try:
        return msgspec.convert(plain, schema, strict=False)  # Plain YAML reads 5e-3 as text.
    except msgspec.ValidationError as error:
        raise UserError(f"A setting is wrong: {str(error).replace('$.', '')}.") from error


def expand_sweep(overrides: Sequence[Override]) -> list[list[Override]]:
    """Returns the overrides of each job of `-m`. The `output_dir` that they give is the folder of the whole sweep."""
    axes = []
    with hydra_session(Common) as session:
        parser = OverridesParser.create(session.config_loader)  # It asks the loader for the options of a `glob(...)`.
        for each in [*overrides, Override("hydra.run.dir", "${hydra.sweep.dir}")]:
            (parsed,) = parser.parse_overrides([str(each)])
            texts = parsed.sweep_string_iterator() if parsed.is_discrete_sweep() else [each.text]
            axes.append([Override(each.key, text) for text in texts])
    return [list(job) for job in product(*axes)]


def take_folder(overrides: Sequence[Override]) -> tuple[Path | None, list[Override]]:
    """Separates `output_dir`, under any of its names, for a command that needs its folder before it composes."""
    given, others = take(overrides, *FOLDER_KEYS)
    with hydra_session(Common):
        folder = OmegaConf.create([next(filter(None, map(given.get, FOLDER_KEYS)), None)])[0]  # It resolves `${now:}`.
    return Path(str(folder)).expanduser() if folder else None, others


def show_info(topic: str, command: str, schema: type, overrides: Sequence[Override]) -> None:
    """Prints what Hydra's own `--info` prints."""
    with hydra_session(schema) as session:
        session.show_info(topic, command, _for_hydra(command, schema, overrides)[0])


@contextmanager
def hydra_session(schema: type) -> Iterator[Any]:
    """Starts Hydra on our configs and the user's, and turns the errors of Hydra and OmegaConf into one message."""
    sources.allow_imports_from_working_folder()
    outer = GlobalHydra.instance().hydra, HydraConfig.instance().cfg  # The caller may be a Hydra application itself.
    GlobalHydra.instance().clear()
    try:
        sources.register_user_folder()
        hydra.initialize_config_dir(str(CONF), job_name="yolov5-lit", version_base="1.3")
        yield GlobalHydra.instance().hydra
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explanation(error, schema)) from error
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer


def option_settings(group: str, name: str) -> dict[str, Any]:
    """Returns what one option of a group sets by itself. `name` is what follows `GROUP=`."""
    with hydra_session(Common):
        option = f"{group}/{sources.option_name(group, name)}.yaml"
        edited = max(file.stat().st_mtime_ns for file in CONF.rglob("*.yaml"))  # People edit these in a clone.
        return deepcopy(_composed_option(option, repr(ConfigStore.instance().repo), edited))


@lru_cache(maxsize=256)
def _composed_option(option: str, user_files: str, last_edit: int) -> Any:
    """A study asks for each option hundreds of times. The last two arguments change when any file does."""
    return OmegaConf.to_container(hydra.compose(option))


def ablation_settings(name: str) -> dict[str, Any]:
    """Returns what one ablation sets, under flat keys."""
    settings = option_settings("ablation", name)
    if not isinstance(model := settings.get("model", {}), dict):
        raise UserError(f"The ablation {name} sets `model` itself, but can only change its keys, such as model.width.")
    for part, value in model.items():
        model[part] = {"_target_": value} if isinstance(value, str) and part not in ("name", "recipe") else value
    return flattened(settings)


def inherited_settings(name: str) -> list[dict[str, Any]]:
    """Returns the settings of each ablation that this one builds on, by naming it in its `defaults`."""
    option = sources.option_name("ablation", name)
    written = read_yaml(sources.USER_FILES.get(f"ablation/{option}", CONF / "ablation" / f"{option}.yaml")) or {}
    bases = [each for each in written.get("defaults", []) if isinstance(each, str) and re.fullmatch(r"[^\W_]\w*", each)]
    return [settings for base in bases for settings in (ablation_settings(base), *inherited_settings(base))]


def conflicts(
    one: Mapping[str, Any], other: Mapping[str, Any], inherited: Sequence[Mapping[str, Any]] = ()
) -> list[str]:
    """Returns the keys to which two ablations give different values.

    The second may change a value on purpose that it has `inherited` itself, as c3k2 does with c2f's block.
    """
    differing = [key for key in one if key in other and one[key] != other[key]]
    return [key for key in differing if not any((key, one[key]) in settings.items() for settings in inherited)]


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns `{"a": {"b": 1}}` into `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_nested = isinstance(value, Mapping) and value
        flat |= flattened(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
    return flat


def _for_hydra(
    config: str, schema: type, overrides: Sequence[Override], command: str | None = None
) -> tuple[list[str], dict[str, list[str]]]:
    """Checks the keys. Returns the overrides as Hydra takes them, and the options that they choose from each group."""
    command = command or config
    groups = [
        group for each in read_yaml(CONF / f"{config}.yaml")["defaults"] if isinstance(each, dict) for group in each
    ]
    words, options, types = [], {}, _types(schema)
    for each in overrides:
        section, *names = each.key.removeprefix("~").split(".")
        key, value = ".".join([section, *names[:1]]), each.value
        if each.key in groups:
            options[key] = [sources.option_name(key, name) for name in as_list(value)]
            words.append(f"{key}={quoted(options[key])}")
        elif each.key in ("hydra.launcher", "hydra.sweeper") or (
            is_dataclass(types.get(each.key)) and not isinstance(value, dict)
        ):
            right = f"{key.replace('.', '/')}={each.text}" if names else f"{key}.NAME=VALUE"
            raise UserError(f"{each} would replace a whole group of settings. Write {right}.")
        elif each.key in _HYDRA_KEYS or (key in ("hydra/launcher", "hydra.launcher") and "launcher" in types):
            words.append(str(each))
        elif section.startswith("hydra"):
            raise UserError(
                f"{each.key} would have no effect: yolov5-lit starts {command} and names its folders itself."
            )
        elif each.key in sources.GROUPS:
            advice = "Give a trained model as weights=FILE." if key == "model" else "Leave it out."
            raise UserError(f"{command} takes no {key}=. {advice}")
        elif key not in types and get_origin(types.get(section)) is not dict and key not in groups:
            raise UserError(f"{command} has no setting '{key}'.{_nearest(key, schema)}")
        elif not _is_part_argument(each):
            words.append(str(each) if each.key.startswith("~") else f"++{each}")
    return words, options


def _is_part_argument(override: Override) -> bool:
    return override.key.startswith("model.") and override.key.count(".") > 1


def _refuse_conflicts(ablations: Sequence[str]) -> None:
    settings = {name: ablation_settings(name) for name in ablations} if len(ablations) > 1 else {}
    for (first, one), (second, other) in combinations(settings.items(), 2):
        for key in conflicts(one, other, inherited_settings(second)):
            raise UserError(
                f"The ablations {first} and {second} conflict: one sets {key.removesuffix('._target_')} to "
                f"{one[key]}, the other to {other[key]}."
            )


def _types(schema: Any, deep: bool = True) -> dict[str, Any]:
    """Returns the type of each section of a schema, and of each setting in it."""
    types = {each.name: each.type for each in fields(schema)}
    sections = {name: _types(kind) for name, kind in types.items() if deep and is_dataclass(kind)}
    return types | flattened(sections)


def _explanation(error: Exception, schema: type) -> str:
    cause = error.__cause__ if isinstance(error, HydraException) and error.__cause__ else error
    message, key = str(cause).strip().partition("\n")[0].rstrip("."), getattr(cause, "full_key", None)
    if isinstance(cause, ConfigKeyError):
        files = [
            file
            for file in sources.USER_FILES.values()
            if file.exists() and f"{cause.key}:".encode() in file.read_bytes()
        ]
        return f"{files[-1] if files else 'A config'}: there is no setting '{cause.key}'.{_nearest(key, schema)}"
    if isinstance(cause, ConfigTypeError):  # OmegaConf does not say at which key a list has met a mapping.
        return f"{message}. {_HOW_TO_WRITE[list]} {_HOW_TO_WRITE[dict]}"
    kind: Any = _types(schema).get(key or "")
    hints = (_HOW_TO_WRITE.get(get_origin(each) or each) for each in (kind, *get_args(kind)))
    return f"{message}{f' (at {key})' if key else ''}. {next(filter(None, hints), '')}".strip()


def _nearest(key: Any, schema: type) -> str:
    """Suggests the nearest spelling, also of a right name in the wrong place, such as `lr0` for `hyp.lr0`."""
    if elsewhere := _ELSEWHERE.get(key.rpartition(".")[2]):
        return f" Did you mean '{elsewhere}'?"
    keys = {*_types(schema), *sources.GROUPS, "resume"} - {"model.image_size"}  # People mean `data.image_size`.
    keys |= {"trainer.max_epochs", "trainer.devices", "trainer.precision"} if "trainer" in _types(schema) else set()
    by_ending, ending = {each.rpartition(".")[2]: each for each in sorted(keys)}, key.rpartition(".")[2]
    endings = difflib.get_close_matches(_ALIASES.get(ending, ending), by_ending, n=1, cutoff=0.7)
    nearest = [by_ending[each] for each in endings] or difflib.get_close_matches(key, keys, n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
