"""This module reads what a study consists of, from a YAML file and the command line."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import yaml

from yolov5_lit.config.composing import ablation_settings, conflicts, flattened, inherited_settings, typed
from yolov5_lit.config.overrides import FOLDER_KEYS, Override, as_list, parse, quoted, take
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.training_config import compose_training
from yolov5_lit.errors import UserError, did_you_mean, require_choice, require_range
from yolov5_lit.files import read_yaml, write_text
from yolov5_lit.studies.designs import BASELINE, Combination, combinations_of
from yolov5_lit.studies.report import MARGIN
from yolov5_lit.studies.results import CUMULATIVE, DESIGNS, FACTORIAL, ONE_AT_A_TIME
from yolov5_lit.studies.views import MAX_VIEWS

STUDY_FILE = "study.yaml"
_MAX_FOLDS = 100
FORMAT_VERSION = 2  # Version 1 lacks `design` and the keys after it, whose defaults are what it meant.


@dataclass
class StudyPlan:
    """A plan holds the keys of a study. Each list of strings holds `key=value` overrides, as `train` takes them."""

    settings: list[str] = field(default_factory=list)
    datasets: dict[str, list[str]] = field(default_factory=dict)
    variants: dict[str, list[str]] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2, 3, 4])
    margin: float = MARGIN
    seconds_per_run: float | None = None  # With this, the variants get equal time in place of equal epochs.
    design: str = ONE_AT_A_TIME
    runs: int | None = None  # A factorial study has so many runs on each dataset.
    folds: int | None = None
    views: int = 1
    evaluate_on: str = "test"

    def __post_init__(self) -> None:
        if not self.variants:
            raise UserError("Say what to compare, such as variants=[spp,focus], or give a study=FILE.yaml.")
        if BASELINE in self.variants:
            raise UserError(f"A variant cannot be called {BASELINE}: that one is in every study already.")
        require_range("The number of seeds", len(self.seeds), 1)
        require_range("margin", self.margin, 0, 1)
        if self.seconds_per_run is not None:
            require_range("seconds_per_run", self.seconds_per_run, 1e-3)
        self.seeds = list(dict.fromkeys(self.seeds))
        require_choice("design", self.design, DESIGNS)
        require_choice("evaluate_on", self.evaluate_on, ["test", "unseen"])
        require_range("views", self.views, 1, MAX_VIEWS)
        if self.runs is not None and self.design != FACTORIAL:
            raise UserError("runs goes with design=factorial. The other designs train each variant with all the seeds.")
        if self.folds is not None:
            require_range("folds", self.folds, 2, _MAX_FOLDS)
            if self.design == FACTORIAL or self.evaluate_on != "test":
                raise UserError("folds cannot be combined with design=factorial or with evaluate_on. Leave one out.")

    def combinations(self) -> list[Combination]:
        """This method gives the combinations of variants that the study trains on each dataset."""
        if self.design != ONE_AT_A_TIME:
            self._require_combinable()
        return combinations_of(self.design, list(self.variants), self.seeds, self.runs, self.folds)

    def _require_combinable(self) -> None:
        """Two variants must not set the same key, since one would silently undo the other when both are on."""
        settings = {name: _settings_of(words) for name, words in self.variants.items()}
        bases = {
            name: [_by_slot(each) for ablation in _without_ablations(words)[1] for each in inherited_settings(ablation)]
            for name, words in self.variants.items()
        }
        for one, other in permutations(settings, 2):
            is_too_late = self.design == FACTORIAL or list(settings).index(one) > list(settings).index(other)
            if settings[one] in bases[other] and is_too_late:
                raise UserError(
                    f"{other} turns {one} on too, so their effects could not be told apart. Make {one} part of the "
                    f"baseline, or put it before {other} with design={CUMULATIVE}."
                )
        for one, other in combinations(settings, 2):
            for key in conflicts(settings[one], settings[other], bases[other]):
                raise UserError(
                    f"{one} and {other} give {key} different values, so design={self.design} cannot combine them. "
                    f"Leave one out, or compare them with design={ONE_AT_A_TIME}."
                )

    def config(self, dataset: str | None, *variants: str, seed: int = 0) -> TrainConfig:
        """This method composes the settings of a run in which `variants` are on.

        A variant wins over the study's settings and ablations, or it would not test what its name says.
        """
        name = "+".join(variants) or BASELINE
        shared, shared_ablations = _without_ablations([*self.settings, *self.datasets.get(dataset or "", [])])
        parts = [_without_ablations(self.variants.get(variant, [])) for variant in variants]
        own = [each for overrides, _ in parts for each in overrides]
        own_ablations = [each for _, ablations in parts for each in ablations]
        changes = {key: value for name in own_ablations for key, value in ablation_settings(name).items()}
        changed = {*changes, *(key.removesuffix("._target_") for key in changes)}
        ablations = [name for name in shared_ablations if not conflicts(ablation_settings(name), changes)]
        # Of a shared ablation that the variant contradicts, all other settings must stay as in the baseline.
        kept = [each for name in shared_ablations if name not in ablations for each in _unchanged_by(name, changed)]
        overrides = {each.key: each for each in [*kept, *(each for each in shared if each.key not in changed), *own]}
        if ablations := list(dict.fromkeys(ablations + own_ablations)):
            overrides["ablation"] = Override("ablation", quoted(ablations))
        for key in overrides.keys() & {"seed", *FOLDER_KEYS}:
            raise UserError(f"{key} cannot be one of a study's settings. Give seeds=[0,1,2] and output_dir to ablate.")
        if self.folds:
            for key in overrides.keys() & {"data.folds", "data.fold"}:
                raise UserError(f"{key} cannot be set in a study with folds, which sets it for each run.")
            overrides["data.folds"] = Override("data.folds", str(self.folds))
            overrides["data.fold"] = Override("data.fold", str(seed % self.folds))
        config = compose_training([*overrides.values(), Override("seed", str(seed))])
        if "batch_size" in config.choices:
            raise UserError(
                "data.batch_size=auto could differ between variants, which would spoil the comparison. "
                f"Give a number: {config.data.batch_size} fits {name}."
            )
        config.choices["variant"] = name
        return config

    def settings_by_seed(
        self, dataset: str | None, combination: Combination, config: TrainConfig
    ) -> dict[int, dict[str, Any]]:
        """This method gives each seed's settings that differ from seed 0's `config`: its fold, and any `${seed}`."""
        changes: dict[int, dict[str, Any]] = {seed: {} for seed in combination.seeds}
        first = flattened(asdict(config))
        for seed in filter(None, combination.seeds):
            own = flattened(asdict(self.config(dataset, *combination.switches, seed=seed)))
            changes[seed] = {key: value for key, value in own.items() if value != first.get(key) and key != "seed"}
            if not self.folds and not any(changes.values()):  # Nothing refers to the seed, so the rest are the same.
                break
        return changes

    def write(self, folder: Path) -> None:
        """This method stores the plan without its launcher, so that the study can go on on another machine."""
        settings = [word for word in self.settings if not word.startswith(("hydra/launcher", "hydra.launcher"))]
        content = {"format_version": FORMAT_VERSION, **asdict(self), "settings": settings}
        write_text(folder / STUDY_FILE, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


class _StudyLoader(yaml.SafeLoader):
    """This loader keeps the names of variants and datasets as typed. YAML would read `no` or `007` as values."""

    def construct_document(self, node: yaml.Node) -> Any:
        for key, section in node.value if isinstance(node, yaml.MappingNode) else []:
            if key.value in ("variants", "datasets"):
                entries = section.value if isinstance(section, yaml.SequenceNode) else [section]
                names = [name for entry in entries if isinstance(entry, yaml.MappingNode) for name, _ in entry.value]
                for name in [*names, *(entry for entry in entries if entry is not section)]:
                    if isinstance(name, yaml.ScalarNode) and name.value != "<<":
                        name.tag = "tag:yaml.org,2002:str"
        return super().construct_document(node)


def plan_study(overrides: Sequence[Override], folder: Path | None) -> StudyPlan:
    """This function reads a plan. The command line wins over the `study=` file, or else over `folder`'s own plan."""
    keys = [each.name for each in fields(StudyPlan)]
    given, settings = take(overrides, "study", *keys[1:])
    for each in overrides:
        if each.key == "variants" and each.text != "null" and not set(each.text) & set("'\"{"):
            # These are names, but Hydra would read `null` or `1e3` as values.
            given["variants"] = [name.strip() for name in each.text.strip("[]").split(",") if name.strip()]
    named = given.pop("study", None)
    file = Path(named).expanduser() if named else None
    if file is None and folder and (folder / STUDY_FILE).exists():
        file = folder / STUDY_FILE
    stored = read_yaml(file, _StudyLoader) if file else {}
    if not isinstance(stored, dict):
        raise UserError(f"{file} must hold the keys {', '.join(keys)}.")
    if (version := stored.pop("format_version", FORMAT_VERSION)) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{file}: a study of format version {version} needs a newer yolov5-lit.")
    for key in stored.keys() - set(keys):
        raise UserError(f"{file}: a study has no key '{key}'.{did_you_mean(str(key), keys)}")

    plan = stored | given
    plan["settings"] = [str(each) for each in parse([*_words(stored.get("settings")), *map(str, settings)])]
    plan["variants"] = _named(plan.get("variants"), _variant)
    plan["datasets"] = _named(plan.get("datasets"), _dataset)
    if not isinstance(plan.get("seeds", []), list):
        raise UserError("seeds is a list of seeds, such as seeds=[0,1,2,3,4], not their number.")
    if plan.get("folds"):  # Each fold is a run already, so one seed for each is enough for a verdict.
        plan.setdefault("seeds", [0])
    if given.get("design", FACTORIAL) != FACTORIAL and "runs" not in given:  # The stored number was another design's.
        plan.pop("runs", None)
    return typed(plan, StudyPlan)


def _settings_of(words: Sequence[str]) -> dict[str, Any]:
    """This function gives what one variant sets, under flat keys. A part's name stands under the key of its slot."""
    overrides, ablations = _without_ablations(words)
    settings = {key: value for name in ablations for key, value in ablation_settings(name).items()}
    settings |= flattened({each.key.lstrip("~"): each.value if each.text else None for each in overrides})
    return _by_slot(settings)


def _by_slot(settings: dict[str, Any]) -> dict[str, Any]:
    return {key.removesuffix("._target_"): value for key, value in settings.items()}


def _unchanged_by(ablation: str, changed: set[str]) -> list[Override]:
    """This function gives the settings of an ablation that are neither among the `changed` keys nor inside one."""
    return [
        Override(key.removesuffix("._target_") if key.count(".") == 2 else key, _quoted_text(value))
        for key, value in ablation_settings(ablation).items()
        if not any(f"{key}.".startswith(f"{each}.") for each in changed)
    ]


def _quoted_text(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else _text(value)


def _without_ablations(words: Sequence[str]) -> tuple[list[Override], list[str]]:
    given, others = take(parse(words), "ablation")
    return others, as_list(given.get("ablation"))


def _words(value: Any) -> list[str]:
    """This function gives settings as `key=value` overrides. A study's file may also write them as a mapping."""
    if isinstance(value, dict):
        return [f"{key}={_text(item)}" for key, item in flattened(value).items()]
    return [str(word) for word in as_list(value)]


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_text(item)}" for key, item in value.items()) + "}"
    return f"[{','.join(map(_text, value))}]" if isinstance(value, list) else "null" if value is None else str(value)


def _variant(text: str) -> tuple[str, list[str]]:
    """This function gives the name and overrides of a variant such as `relu+no_ema`, `mine.yaml` or `hyp.lr0=0.02`."""
    if "=" in text:
        return text, [text]
    files = [name.strip() for name in text.split("+")]
    name = "+".join(Path(each).stem if each.endswith((".yaml", ".yml")) else each for each in files)
    return name, [f"ablation={quoted(files)}"]


def _dataset(text: str) -> tuple[str, list[str]]:
    path = Path(text).expanduser().resolve()
    return (path.parent if path.is_file() else path).name, [f"data.path={quoted(path)}"]


def _named(entries: Any, from_text: Callable[[str], tuple[str, list[str]]]) -> dict[str, list[str]]:
    """This function names the entries of a list. An entry is a text, or a name with a text or with settings."""
    named = {}
    for entry in as_list(entries):
        for name, value in entry.items() if isinstance(entry, dict) else [(None, str(entry))]:
            own_name, words = from_text(value) if isinstance(value, str) else ("", _words(value))
            name = own_name if name is None else str(name)
            if name in named:
                raise UserError(f"Two entries of the study are called '{name}'. Name them apart in a study=FILE.yaml.")
            named[name] = words
    return named
