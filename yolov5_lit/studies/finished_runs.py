"""Compares any finished runs, as if they had been a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolov5_lit.config.overrides import Override
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.sources import allow_imports_from_working_folder
from yolov5_lit.config.training_config import differences, stored_config
from yolov5_lit.errors import UserError, did_you_mean
from yolov5_lit.studies.ablation import Study, load_study
from yolov5_lit.studies.comparing import run_result
from yolov5_lit.studies.report import write_report
from yolov5_lit.training.run_folder import LOCK, RunFolder, output_folder


def report_runs(
    paths: Sequence[Path],
    output_dir: str | None,
    baseline: str | None,
    margin: float,
    circumstances: Sequence[Override],
) -> Study:
    """A path is a run, or a folder with runs below it. The runs are only read."""
    allow_imports_from_working_folder()
    runs = list({run.path.resolve(): run for path in paths for run in _runs_at(path)}.values())
    configs = [stored_config(run, circumstances) for run in runs]
    datasets, variants = _dataset_names(configs), _variant_names(configs)
    if baseline is None:  # the first that has no ablation, if there is one
        baseline = min(zip(configs, variants, strict=True), key=lambda pair: "ablation" in pair[0].choices)[1]
    if baseline not in variants:
        names = list(dict.fromkeys(variants))
        raise UserError(
            f"No variant is called '{baseline}'.{did_you_mean(baseline, names)} There are: {'; '.join(names)}."
        )
    seen: dict[tuple[str, str, int], RunFolder] = {}
    for run, config, dataset, variant in zip(runs, configs, datasets, variants, strict=True):
        if (other := seen.setdefault((dataset, variant, config.seed), run)) is not run:
            raise UserError(f"{other.path} and {run.path} have the same settings and seed. Leave one out.")

    folder = output_folder("report", output_dir)
    results = [
        run_result(run, config, dataset, variant, folder / "scores" / f"{number}.json", trained=True)
        for number, (run, config, dataset, variant) in enumerate(zip(runs, configs, datasets, variants, strict=True))
    ]
    write_report(results, folder, baseline, margin, title="Comparison of runs")
    return load_study(folder)


def _runs_at(path: Path) -> list[RunFolder]:
    if RunFolder(path).exists:
        return [RunFolder(path)]
    below = [RunFolder(file.parent) for file in sorted(path.glob("**/config.yaml")) if _is_job(file.parent)]
    if not below:
        raise UserError(f"runs: {path} is no training run, and has none below it.")
    return below


def _is_job(folder: Path) -> bool:
    """Not another program's `config.yaml`, and not a study's timing probe."""
    return any((folder / name).exists() for name in (LOCK, "run.json")) and folder.name != "probe"


def _dataset_names(configs: Sequence[TrainConfig]) -> list[str]:
    paths = [Path(config.data.path or "shapes") for config in configs]
    are_distinct = len({path.name for path in paths}) == len(set(paths))
    return [path.name if are_distinct else str(path) for path in paths]


def _variant_names(configs: Sequence[TrainConfig]) -> list[str]:
    """Runs that differ only in seed and dataset share a name: the choices that set them apart, or else the settings."""
    bare = [replace(config, seed=0, data=replace(config.data, path=None)) for config in configs]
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
