"""Compares any finished runs, as if they had been a study."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from yolov5_lit.config.building import build_data
from yolov5_lit.config.overrides import Override
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.sources import allow_imports_from_working_folder
from yolov5_lit.config.training_config import differences, identity, stored_config, with_settings
from yolov5_lit.data.joining import evaluated_dataset, paths_in
from yolov5_lit.data.readers.cache import datasets_kept_open
from yolov5_lit.errors import UserError, did_you_mean
from yolov5_lit.studies.ablation import Study, load_study
from yolov5_lit.studies.comparing import run_result
from yolov5_lit.studies.report import write_report
from yolov5_lit.studies.val_folders import is_val_folder, val_results
from yolov5_lit.training.own_code import changed_keys, code_hashes
from yolov5_lit.training.run_folder import LOCK, RunFolder, output_folder
from yolov5_lit.weights.loading import load_weights
from yolov5_lit.workflows.dependencies import Dependencies, import_paths, model_settings, named_files
from yolov5_lit.workflows.former_defaults import FORMER_DEFAULTS
from yolov5_lit.workflows.revisions import LOSS_SLOTS, require_trained_as, revisions_of


@datasets_kept_open()
def report_runs(
    paths: Sequence[Path],
    output_dir: str | None,
    baseline: str | None,
    margin: float,
    trust: Sequence[str],
    circumstances: Sequence[Override],
) -> Study:
    """Writes a report on `paths`. Each is a run, a folder with runs below it, or a folder that `val` wrote.

    The runs are only read. They may be someone else's, so only `trust` says what may be imported,
    and never a run's own files.
    """
    allow_imports_from_working_folder()
    val_folders = list({path.resolve(): path for path in paths if is_val_folder(path)}.values())
    paths = [path for path in paths if not is_val_folder(path)]
    runs = list({run.path.resolve(): run for path in paths for run in _runs_at(path)}.values())
    configs = _with_common_defaults(runs, [stored_config(run, circumstances) for run in runs])
    datasets, variants = _dataset_names(configs), _variant_names(configs)
    compared_on = _compared_splits(configs, datasets) if val_folders else {}
    others = val_results(val_folders, compared_on, variants, seed=configs[0].seed if configs else 0)
    names = list(dict.fromkeys([*variants, *(other.variant for other in others)]))
    if baseline is None:
        plain = [name for config, name in zip(configs, variants, strict=True) if "ablation" not in config.choices]
        baseline = [*plain, *names][0]
    if baseline not in names:
        raise UserError(
            f"No variant is called '{baseline}'.{did_you_mean(baseline, names)} There are: {'; '.join(names)}."
        )
    seen: dict[tuple[str, str, int], RunFolder] = {}
    for run, config, dataset, variant in zip(runs, configs, datasets, variants, strict=True):
        if (other := seen.setdefault((dataset, variant, config.seed), run)) is not run:
            raise UserError(f"{other.path} and {run.path} have the same settings and seed. Leave one out.")
    finished = [(run, config) for run, config in zip(runs, configs, strict=True) if run.status == "finished"]
    _require_same_hold_out(finished)
    _require_same_dependencies(finished)
    newest = max((revision for run, _ in finished for revision in revisions_of(run)), default=1)
    for run, config in finished:
        require_trained_as(run, config, newest, trust)
        _require_loadable(run, trust)

    folder = output_folder("report", output_dir)
    results = [
        run_result(run, config, dataset, variant, folder / "scores" / f"{number}.json", trained=True, trust=trust)
        for number, (run, config, dataset, variant) in enumerate(zip(runs, configs, datasets, variants, strict=True))
    ]
    results = [replace(result, switches=_switches(result.variant, baseline)) for result in results]
    write_report([*results, *others], folder, baseline, margin, "Comparison of runs", trust, circumstances)
    return load_study(folder)


def _compared_splits(configs: Sequence[TrainConfig], datasets: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Returns each dataset's name and the split that its runs are compared on, by that split's fingerprint."""
    found = {}
    for name, config in dict(zip(datasets, configs, strict=True)).items():
        dataset = build_data(config).dataset
        split = "test" if "test" in dataset.splits else "val"
        found[dataset.split(split).fingerprint()] = name, split
    return found


def _switches(variant: str, baseline: str) -> tuple[str, ...]:
    """Returns the settings in a variant's name that the baseline's lacks. Each gets a tick column in the table."""
    own, common = (re.split(r",(?=[\w.]+=)", name) for name in (variant, baseline))
    return tuple(setting for setting in own if setting not in common)


def _with_common_defaults(runs: Sequence[RunFolder], configs: list[TrainConfig]) -> list[TrainConfig]:
    """Replaces former defaults, which would set a run apart as a variant, and cut its evaluation short."""
    if all(min(revisions_of(run)) > 1 for run in runs if run.status == "finished"):
        return configs
    today = identity(TrainConfig())
    for key, former in FORMER_DEFAULTS.items():
        configs = [
            with_settings(each, {key: today[key]}) if identity(each)[key] == former else each for each in configs
        ]
    return configs


def _require_same_hold_out(runs: Sequence[tuple[RunFolder, TrainConfig]]) -> None:
    """Refuses runs that split one dataset by two rules, since they trained and validated on different images."""
    splits = [(run, config.data, run.record().get("data_fingerprint", {}).get("val")) for run, config in runs]
    for (run, data, images), (other, other_data, other_images) in combinations(splits, 2):
        is_one_dataset = (
            evaluated_dataset(data.path) == evaluated_dataset(other_data.path)
            and (run.path / "val_images.txt").exists()
        )
        if is_one_dataset and data.hold_out_by != other_data.hold_out_by and images != other_images:
            raise UserError(
                f"{run.path} and {other.path} cannot be compared, because they held out different images: "
                f"data.hold_out_by is {data.hold_out_by} for one and {other_data.hold_out_by} for the other."
            )


def _require_same_dependencies(runs: Sequence[tuple[RunFolder, TrainConfig]]) -> None:
    """Refuses runs for which one file name, or one name in the user's code, meant different things."""
    seen: dict[str, tuple[RunFolder, str]] = {}
    for run, config in runs:
        stored = Dependencies.stored_in(run) or Dependencies({}, {})
        hashes = {f"the file {path}": stored.files.get(key) for key, path in named_files(config).items()}
        hashes |= {f"the code of {name}": value for name, value in stored.code.items()}
        for name, value in hashes.items():
            if value and seen.setdefault(name, (run, value))[1] != value:
                raise UserError(
                    f"{seen[name][0].path} and {run.path} cannot be compared, because {name} changed between them. "
                    "Leave out the runs of one version, or give each version a name of its own and train anew."
                )


def _require_loadable(run: RunFolder, trust: Sequence[str]) -> None:
    """Checks, before anything is written, that the network's code is allowed, and is still what was trained."""
    if not run.best_weights.exists():
        return
    weights = load_weights(run.best_weights)
    if stored := Dependencies.stored_in(run):
        network = {slot: part for slot, part in model_settings(weights.spec).items() if slot not in LOSS_SLOTS}
        now = code_hashes(import_paths(network))
        for name in (name for name in changed_keys(stored.code, now) if name in now):
            raise UserError(
                f"{run.path} cannot be evaluated, because the code of {name} has changed since it was trained. "
                "Restore it, or leave the run out."
            )
    weights.detector(trust)


def _runs_at(path: Path) -> list[RunFolder]:
    if RunFolder(path).exists:
        return [RunFolder(path)]
    below = [RunFolder(file.parent) for file in sorted(path.glob("**/config.yaml")) if _is_job(file.parent)]
    if not below:
        raise UserError(f"runs: {path} is no training run or folder of val, and has no run below it.")
    return below


def _is_job(folder: Path) -> bool:
    """Tells a training from a study's timing probe, and from another program's folder with a `config.yaml`."""
    return any((folder / name).exists() for name in (LOCK, "run.json")) and folder.name != "probe"


def _dataset_names(configs: Sequence[TrainConfig]) -> list[str]:
    paths = [evaluated_dataset(config.data.path) for config in configs]
    are_distinct = len({path.name for path in paths}) == len(set(paths))
    return [path.name if are_distinct else str(path) for path in paths]


def _variant_names(configs: Sequence[TrainConfig]) -> list[str]:
    """Names each run by the choices, or else the settings, that set it apart. Seed and dataset do not count."""
    added = ["+".join(path.name for path in paths_in(each.data.path)[1:]) or None for each in configs]
    bare = [replace(c, seed=0, data=replace(c.data, path=path)) for c, path in zip(configs, added, strict=True)]
    groups = [
        group
        for group in ("model", "hyp", "experiment", "ablation")
        if len({each.choices.get(group) for each in bare}) > 1
    ]
    labels = [",".join(f"{group}={config.choices.get(group, 'none')}" for group in groups) for config in bare]
    names = []
    for config, label in zip(bare, labels, strict=True):
        alike = [other for other, other_label in zip(bare, labels, strict=True) if other_label == label]
        own = {key: values[0] for other in alike for key, values in differences(config, other).items()}
        names.append(",".join(filter(None, [label, *(f"{key}={own[key]}" for key in sorted(own))])) or "baseline")
    return names
