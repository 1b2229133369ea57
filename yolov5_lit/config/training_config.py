"""Composes the config of a training run, reads a stored one, and compares two."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from yolov5_lit.config import composing, sources
from yolov5_lit.config.building import TRUST_CONFIG, build_data, build_model
from yolov5_lit.config.composing import flattened, option_settings, typed
from yolov5_lit.config.hold_out import choose_hold_out
from yolov5_lit.config.overrides import Override, as_list, parse, take
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.trainer import build_trainer
from yolov5_lit.data.joining import absolute_path
from yolov5_lit.errors import UserError, require_choice
from yolov5_lit.family_table import FamilyParts
from yolov5_lit.hardware import restored_determinism
from yolov5_lit.models.build import build_detector, named_parts
from yolov5_lit.models.migrations import migrated_model
from yolov5_lit.models.spec import ModelSpec
from yolov5_lit.ops.postprocessors import build_postprocessor
from yolov5_lit.parts import require_trusted, target_of
from yolov5_lit.training.batch_size import LARGEST, batch_size_for_steps, fitting_batch_size
from yolov5_lit.training.datamodule import default_image_size
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.training.tracking import Tracking
from yolov5_lit.weights.format import Weights
from yolov5_lit.weights.loading import load_weights, locate_weights

# These say where and on what a run is carried out and how it is watched, so they may change when it is resumed.
CIRCUMSTANCES = (
    *("output_dir", "parallel", "launcher", "compile", "trust", "choices", "logger", "callbacks"),
    *("data.path", "data.workers", "data.cache"),
    "data.hold_out_by",  # On most datasets it changes nothing. Where it does, the data's fingerprint tells.
    *(f"trainer.{name}" for name in ("accelerator", "devices", "num_nodes", "strategy", "max_time", "profiler")),
    *(f"trainer.{name}" for name in ("enable_progress_bar", "enable_model_summary", "log_every_n_steps")),
)


def compose(*overrides: str) -> TrainConfig:
    """Returns the config that `yolov5-lit train` makes of the same overrides: `compose("model=yolov5n")`."""
    return compose_training(parse(overrides))


def compose_training(overrides: Sequence[Override]) -> TrainConfig:
    """Lays what the user chose over two defaults: the model in `weights`, and the recipe that the model names."""
    given, _ = take(overrides, "weights", "model")
    if given.get("weights") and "model" not in given:  # The command line wins over an experiment's model.
        overrides = [Override("model", "null"), *overrides]
    with composing.hydra_session(TrainConfig):
        chosen = composing.compose_chosen("train", TrainConfig, overrides)
        settings, defaults = composing.merged(TrainConfig, chosen), []
        weights = load_weights(settings.weights) if settings.weights else None
        choices, recipe = {"model": ModelSpec.name}, settings.model.recipe
        if weights and "model" not in chosen.choices:
            require_trusted(f"{settings.weights}: model", named_parts(weights.spec), list(settings.trust))
            defaults.append({"model": asdict(replace(weights.spec, fewer_offers=False))})
            choices["model"], recipe = "from_weights", OmegaConf.select(chosen, "model.recipe") or weights.spec.recipe
        files = chosen.choices["hyp"].split("+") if "hyp" in chosen.choices else []
        keeps_recipe = all(sources.names_no_base("hyp", each) for each in files)
        if keeps_recipe and recipe != ModelSpec.recipe:  # That recipe is the schema's defaults.
            defaults.append(option_settings("hyp", recipe))
        if defaults:
            settings = composing.merged(TrainConfig, *defaults, chosen)
        config = composing.resolved(TrainConfig, settings, overrides)
        config.choices = choices | {"hyp": recipe} | config.choices
        if (launcher := chosen.hydra.runtime.choices["hydra/launcher"]) != "basic":
            require_choice("hydra/launcher", launcher, ["submitit_slurm", "submitit_local"])
            config.launcher = OmegaConf.to_container(settings.hydra.launcher, resolve=True)  # type: ignore[assignment]
    has_own_anchors = config.choices.pop("anchors", None) or any(each.key == "model.anchors" for each in overrides)
    return _completed(config, weights, takes_anchors=choices["model"] != "from_weights" and not has_own_anchors)


def _completed(config: TrainConfig, weights: Weights | None, takes_anchors: bool) -> TrainConfig:
    """Fills in what depends on files and on the machine, so that the stored config resumes anywhere."""
    config.hyp = config.hyp.with_gains(config.model.gains)
    config.nms = config.nms.for_model(build_postprocessor(config.model.postprocessor, TRUST_CONFIG))
    config.logger |= asdict(Tracking.of(config.logger))
    config.data.path = absolute_path(config.data.path)
    for key in ("tree", "tree_map", "class_images"):
        if path := getattr(config.data, key):
            setattr(config.data, key, str(Path(path).expanduser().resolve()))
    config.weights = config.weights and str(locate_weights(config.weights).resolve())
    config.hyp.teacher = config.hyp.teacher and str(locate_weights(config.hyp.teacher, "hyp.teacher").resolve())
    image_size = config.model.image_size
    if weights and not weights.is_partial and target_of(weights.spec.head) != "classifier":
        image_size = weights.image_size
        # The box outputs were trained against the weights' anchors, so those replace a built-in model's.
        if takes_anchors and list(map(len, weights.spec.anchors)) == list(map(len, config.model.anchors)):
            config.model.anchors = weights.spec.anchors
        head, adapters = config.model.head, FamilyParts("head_for_weights")
        if target_of(head) == target_of(weights.spec.head) and target_of(head) in adapters:
            config.model.head = adapters[target_of(head)](head, weights.state)
    if config.data.image_size is None:
        config.data.image_size = image_size if config.data.path else _size_for_shapes(config.model)
    config.data.hold_out_by = choose_hold_out(config)
    if config.data.batch_size == "auto":
        config.data.batch_size, config.choices["batch_size"] = _fitting_batch_size(config), "auto"
    return config


def _size_for_shapes(model: ModelSpec) -> int:
    stride = 2 ** len(model.channels)
    if model.layers:
        with torch.device("meta"):
            stride = build_detector(
                replace(model, readout="sigmoid"), ["any"], trust=TRUST_CONFIG, image_size=64
            ).stride
    return max(math.ceil(default_image_size(None) / stride), 2) * stride


@restored_determinism()
def _fitting_batch_size(config: TrainConfig) -> int:
    names = config.data.names or list(map(str, range(80)))  # The dataset stays closed.
    trainer, detector = build_trainer(config.trainer), build_model(config, names)
    largest_image = int(config.data.image_size * (config.hyp.multi_scale_range[1] if config.hyp.multi_scale else 1))
    device = trainer.strategy.root_device
    own = fitting_batch_size(detector, largest_image, device, trainer.precision, trainer.num_devices)
    largest = LARGEST
    if config.hyp.tuned_steps:
        images = len(build_data(replace(config, data=replace(config.data, batch_size=1))).training_split)
        largest = batch_size_for_steps(images * (trainer.max_epochs or 1), config.hyp.tuned_steps)
    return min(own, max(largest // trainer.world_size, 1)) * trainer.world_size


def stored_config(run: RunFolder, overrides: Sequence[Override] = ()) -> TrainConfig:
    """Reads a run's own config. Overrides may change its circumstances, and otherwise only repeat what it says."""
    settings = run.read_config()
    settings.setdefault("hyp", {}).setdefault("transforms_share_seed", True)
    if settings["hyp"].get("optimizer") == "muon":  # A 0 means what null does, and marks a run from before this key.
        settings["hyp"].setdefault("muon_block_rows", 0)
    config = typed(settings | {"model": migrated_model(settings.get("model", {}))}, TrainConfig)
    config.data.hold_out_by = config.data.hold_out_by or "photo"  # A config that was built by hand leaves it open.
    if not overrides:
        return config
    given = compose_training(overrides)
    keys = [each.key for each in overrides if each.key != "trainer"]
    for name in as_list(take(overrides, "trainer")[0].get("trainer")):  # `trainer=cpu` stands for the keys in it.
        keys += flattened(option_settings("trainer", name))
    old, new = flattened(asdict(config)) | config.choices, flattened(asdict(given)) | given.choices
    for key in keys:
        if not is_circumstance(key) and old.get(key) != new.get(key):
            raise UserError(f"A resumed run keeps its settings, so {key} cannot change. {run.how_to_go_on}")
    changes = {key: reduce(getitem, key.split("."), asdict(given)) for key in keys if is_circumstance(key)}
    return with_settings(config, changes)


def with_settings(config: TrainConfig, changes: Mapping[str, Any]) -> TrainConfig:
    """Returns a copy with other values under some keys, such as `hyp.lr0`."""
    settings: Any = OmegaConf.create(asdict(config))
    for key, value in changes.items():
        OmegaConf.update(settings, key, value, merge=False)
    return typed(OmegaConf.to_container(settings), TrainConfig)  # type: ignore[arg-type]


def is_circumstance(key: str) -> bool:
    return any(key == each or key.startswith(f"{each}.") for each in CIRCUMSTANCES)


def identity(config: TrainConfig) -> dict[str, Any]:
    """Returns the settings that decide a run's result. A callback may, so runs with other callbacks differ."""
    settings = flattened(asdict(config))
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(("data.path", "callbacks.")) or not is_circumstance(key)
    }


def differences(first: TrainConfig, second: TrainConfig) -> dict[str, tuple[Any, Any]]:
    one, other = identity(first), identity(second)
    return {key: (one.get(key), other.get(key)) for key in one | other if one.get(key) != other.get(key)}
