"""Lets the same command continue a sweep, a study or a search that began when some settings had other defaults."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.training_config import identity, stored_config, with_settings
from yolov5_lit.errors import UserError
from yolov5_lit.training.run_folder import RunFolder

Settings = Mapping[str, Any]  # A config's `identity`.

# Stored runs can have these values without anyone having asked for them.
FORMER_LIMITS = {"nms.max_candidates": 30000, "nms.max_boxes": 300, "score.max_detections": 100}
# A new variant of a stored study takes these over, so that it is trained as the others were.
FORMER_TRAINING = FORMER_LIMITS | {"hyp.transforms_share_seed": True, "hyp.muon_block_rows": 0}
FORMER_DEFAULTS = FORMER_TRAINING | {"model.fewer_offers": True}  # Only runs with the user's own blocks have this.
_SET_BY_RECIPE = {"hyp.muon_block_rows": 64}  # hyp=fast has this, in place of the schema's default.
_NOT_ALWAYS_STORED = {"model.fewer_offers", "hyp.transforms_share_seed"}


def stored_settings(folder: Path, pattern: str) -> list[Settings]:
    """Returns the settings of the runs that `pattern` finds in a folder."""
    return [identity(stored_config(RunFolder(file.parent))) for file in sorted(folder.glob(f"{pattern}/config.yaml"))]


def with_former_defaults(
    config: TrainConfig, stored: Sequence[Settings], formers: Settings = FORMER_DEFAULTS
) -> TrainConfig:
    """Gives a setting that is left at its default the former one, if the stored runs were made with that."""
    asked, defaults = identity(config), identity(TrainConfig())
    for key, former in formers.items():
        values = [settings.get(key, former) for settings in stored]
        is_default = asked[key] in (defaults[key], _SET_BY_RECIPE.get(key, defaults[key]))
        if is_default and former in values and asked[key] not in values:
            config = with_settings(config, {key: former})
    return config


def has_settings(stored: Settings, config: TrainConfig, apart_from: Collection[str] = ()) -> bool:
    """Tells whether a stored run was made by the command that gives `config` today."""
    asked = identity(with_former_defaults(config, [stored]))
    return all(stored.get(key) == asked.get(key) for key in {*stored, *asked} - {*_NOT_ALWAYS_STORED, *apart_from})


def find_folder(named_today: Path, holds_it: Callable[[Path], bool]) -> Path:
    """A default folder is named after all settings, so under other defaults the same work got another name."""
    if not named_today.exists():
        for folder in sorted(named_today.parent.glob("*")):
            with suppress(UserError):  # A folder that cannot be read holds some other work.
                if folder.name.rpartition("-")[0] == named_today.name.rpartition("-")[0] and holds_it(folder):
                    return folder
    return named_today
