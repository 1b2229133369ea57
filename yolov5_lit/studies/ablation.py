"""Runs a study: the baseline and each variant on each dataset with each seed, and then its report."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from yolov5_lit.config.building import build_data
from yolov5_lit.config.composing import flattened
from yolov5_lit.config.overrides import Override, parse, take
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.running.jobs import plan_run, run_jobs
from yolov5_lit.running.messages import show_messages
from yolov5_lit.running.multirun import without_launcher
from yolov5_lit.running.sweeps import folder_name, standing_folder
from yolov5_lit.running.training import check_settings
from yolov5_lit.studies.comparing import run_result
from yolov5_lit.studies.plan import BASELINE, STUDY_FILE, StudyPlan, plan_study
from yolov5_lit.studies.report import write_report
from yolov5_lit.training.run_folder import RunFolder, locked, require_unused
from yolov5_lit.training.tracking import Tracking, log_study

log = logging.getLogger(__name__)

_PROBE_EPOCHS = 2  # the first one pays for warming up


@dataclass(frozen=True)
class Study:
    folder: Path
    report: pd.DataFrame  # a row for each dataset and variant
    runs: pd.DataFrame  # a row for each run


def load_study(folder: str | Path) -> Study:
    folder = Path(folder)
    if not (folder / "report.csv").exists():
        raise UserError(f"{folder} holds no report.csv, so it is not the folder of a study.")
    names = {"dataset": str, "variant": str}
    return Study(folder, *(pd.read_csv(folder / name, converters=names) for name in ("report.csv", "runs.csv")))


class _Arm(NamedTuple):
    """One variant on one dataset."""

    dataset: str
    variant: str
    config: TrainConfig
    fingerprint: dict[str, Any]  # of its data
    trained: bool  # False: it re-scores the baseline's weights

    def folder(self, study: Path, name: str, variant: str | None = None) -> Path:
        return study / folder_name(self.dataset) / folder_name(variant or self.variant) / name


def ablate(*settings: str) -> Study:
    """What `yolov5-lit ablate` does with the same words."""
    show_messages()
    return run_study(parse(settings))


def run_study(overrides: Sequence[Override]) -> Study:
    overrides, launcher = without_launcher(overrides)
    given, overrides = take(overrides, "output_dir")
    wanted = Path(given["output_dir"]).expanduser() if given.get("output_dir") else None
    plan = plan_study(overrides, wanted)
    arms = _arms(plan)
    first = arms[0].config
    folder = wanted or standing_folder("ablate", first, plan.seconds_per_run)
    if not (folder / STUDY_FILE).exists():
        require_unused(folder)

    with locked(folder):
        log.info("Study: %s", folder)
        if not (folder / STUDY_FILE).exists():
            plan.write(folder)
        if plan.seconds_per_run:
            arms = _with_equal_time(arms, plan.seconds_per_run, folder, launcher)
        # Seed by seed, so that a study that is cut short is still balanced.
        runs = []
        for seed, arm in product(plan.seeds, [arm for arm in arms if arm.trained]):
            run = RunFolder(arm.folder(folder, f"seed-{seed}"))
            run.require_same_data(arm.fingerprint)  # or a change of the labels would be credited to a new variant
            runs.append(plan_run(replace(arm.config, seed=seed), run.path, folder.resolve().name))
        if left_out := [name for name in plan_study([], folder).variants if name not in plan.variants]:
            log.info("Left out of this report, with their runs kept: %s", ", ".join(left_out))
        plan.write(folder)  # only now is it known to agree with the runs that are there
        run_jobs(runs, first.parallel, launcher)

        log.info("\nScoring the runs")
        results = [
            run_result(
                RunFolder(arm.folder(folder, f"seed-{seed}", None if arm.trained else BASELINE)),
                replace(arm.config, seed=seed),
                arm.dataset,
                arm.variant,
                arm.folder(folder, f"seed-{seed}.json"),
                arm.trained,
            )
            for seed, arm in product(plan.seeds, arms)  # a machine's drift then slows all variants alike
        ]
        log_study(first.logger, folder, write_report(results, folder, BASELINE, plan.margin))
    return load_study(folder)


def _arms(plan: StudyPlan) -> list[_Arm]:
    """Checks every variant and dataset, before anything is trained."""
    arms = []
    for dataset in plan.datasets or [None]:
        baseline = plan.config(dataset, BASELINE)
        name = dataset or (Path(baseline.data.path).name if baseline.data.path else "shapes")
        for variant in [BASELINE, *plan.variants]:
            config = plan.config(dataset, variant)
            check_settings(config)
            before, after = (flattened(asdict(replace(each, choices={}))) for each in (baseline, config))
            changed = [key for key in before | after if before.get(key) != after.get(key)]
            if not changed and variant != BASELINE:
                log.warning("%s changes nothing: the baseline has its settings already.", variant)
            trained = variant == BASELINE or not all(key.startswith(("nms.", "letterbox.")) for key in changed)
            arms.append(_Arm(name, variant, config, build_data(config).fingerprint(), trained))
    return arms


def _with_equal_time(arms: list[_Arm], seconds: float, folder: Path, launcher: Sequence[Override]) -> list[_Arm]:
    """Times an epoch of each variant in a short run, and gives it the epochs that fit.

    A run stopped by the clock would miss the end of its schedule, and could not be repeated or resumed exactly.
    """

    def lasting(config: TrainConfig, epochs: int) -> TrainConfig:
        return replace(config, trainer=config.trainer | {"max_epochs": epochs})

    probes = {
        arm[:2]: plan_run(replace(lasting(arm.config, _PROBE_EPOCHS), logger=Tracking()), arm.folder(folder, "probe"))
        for arm in arms
        if arm.trained
    }
    run_jobs(list(probes.values()), arms[0].config.parallel, launcher)
    timed = []
    for arm in arms:
        probe = probes[arm.dataset, arm.variant if arm.trained else BASELINE]
        if probe.status != "finished":
            raise RunFailedError(f"{arm.variant} could not be timed: see {probe.path}.")
        epochs = max(round(seconds / probe.record()["last_epoch_seconds"]), 1)
        timed.append(arm._replace(config=lasting(arm.config, epochs)))
    return timed
