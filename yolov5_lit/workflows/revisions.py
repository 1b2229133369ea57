"""Lists the changes to yolov5-lit after which the same settings train to another result.

Each run records the revision that trained it. Two runs can be compared unless a change between their revisions
affects the older one. Whoever changes what training computes adds a line to `CHANGES`, with the next revision.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from yolov5_lit.config.building import build_data, build_model, build_module
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.errors import UserError
from yolov5_lit.losses.build import PARTS as LOSS_PARTS
from yolov5_lit.models.build import named_parts
from yolov5_lit.models.detector import Detector
from yolov5_lit.parts import is_own, require_trusted, target_of
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.weights.fused import unfused_norms
from yolov5_lit.weights.loading import load_weights
from yolov5_lit.weights.transfer import needs_alignment

LOSS_SLOTS = (*LOSS_PARTS, "loss", "extra_losses")


class Change(NamedTuple):
    revision: int  # The first one that has the change.
    description: str
    affects: Callable[[TrainConfig, Collection[str]], bool]  # It takes a run's settings and the modules to trust.
    only_validation: bool = False  # A study evaluates its runs anew, so only a search minds such a change.


def _own_slots(config: TrainConfig) -> set[str]:
    return {slot.partition(".")[0] for slot, part in named_parts(config.model) if is_own(part)}


def _has_loss_with_parameters(config: TrainConfig, trust: Collection[str]) -> bool:
    if _own_slots(config).isdisjoint(LOSS_SLOTS):
        return False
    require_trusted("model", named_parts(config.model), trust)
    module = build_module(config, _any_model(config), with_teacher=False)
    return any(parameter.requires_grad for parameter in module.get_submodule("loss").parameters())


def _has_own_block_built_differently(config: TrainConfig, trust: Collection[str]) -> bool:
    if _own_slots(config) <= set(LOSS_SLOTS):
        return False
    require_trusted("model", named_parts(config.model), trust)
    then, now = (replace(config, model=replace(config.model, fewer_offers=fewer)) for fewer in (True, False))
    return _layers(then) != _layers(now)


def _layers(config: TrainConfig) -> list[tuple[object, ...]]:
    """Describes each layer of a model by its name, its class and its plain attributes."""
    return [
        (name, type(layer), {key: value for key, value in vars(layer).items() if isinstance(value, int | float | str)})
        for name, layer in _any_model(config).named_modules()
    ]


def _any_model(config: TrainConfig) -> Detector:
    """Builds the model without opening its dataset."""
    return build_model(config, ["first", "second"])


def _synchronises_special_norms(config: TrainConfig, _: Collection[str]) -> bool:
    is_special = target_of(config.model.backbone) == "timm" or target_of(config.model.norm) == "cross_mini_batch"
    return is_special and bool(config.trainer.get("sync_batchnorm"))


def _fine_tunes_one_known_class(config: TrainConfig, _: Collection[str]) -> bool:
    if not config.weights:
        return False
    names = build_data(config).names
    return len(names) == 1 and names[0].casefold() in map(str.casefold, load_weights(config.weights).names)


def _fine_tunes_another_layout(config: TrainConfig, _: Collection[str]) -> bool:
    return bool(config.weights and needs_alignment(load_weights(config.weights).spec, config.model))


def _fine_tunes_fused_weights(config: TrainConfig, _: Collection[str]) -> bool:
    return bool(config.weights and unfused_norms(load_weights(config.weights).state))


CHANGES = [
    Change(2, "the parameters of your own loss are trained", _has_loss_with_parameters),
    Change(2, "your own block gets all the model's settings that it takes", _has_own_block_built_differently),
    Change(2, "sync_batchnorm keeps what timm's and cmbn's layers add to BatchNorm", _synchronises_special_norms),
    Change(
        2, "a single class's output is left out of the confidence", _fine_tunes_one_known_class, only_validation=True
    ),
    Change(3, "the layers after a changed one keep their pretrained weights", _fine_tunes_another_layout),
    Change(4, "the device rounds colours as the loader does", lambda config, _: config.data.render_on_device),
    Change(5, "fused weights get their BatchNorm statistics back", _fine_tunes_fused_weights),
]


def current_revision() -> int:
    return CHANGES[-1].revision


def revisions_of(run: RunFolder) -> list[int]:
    """Returns the revision that started a run, and those that resumed it. A run that records none has the first."""
    record = run.record()
    return [each.get("training_revision", 1) for each in [record, *record.get("resumed", [])]]


def require_trained_as(
    run: RunFolder, config: TrainConfig, revision: int, trust: Collection[str], by_validation: bool = False
) -> None:
    """Refuses a run that `revision`, which is the newest in a comparison, would have trained differently."""
    oldest = min(revisions_of(run))
    if oldest < revision and revision > current_revision():
        raise UserError(
            f"{run.path} is compared with runs of a newer yolov5-lit, which trains differently. Upgrade to that one."
        )
    for change in CHANGES:
        matters = oldest < change.revision <= revision and (by_validation or not change.only_validation)
        if matters and change.affects(config, trust):
            raise UserError(
                f"{run.path} cannot be compared with newer runs, because training has changed since: now "
                f"{change.description}. Train it anew: delete the runs with its settings, or choose another output_dir."
            )
