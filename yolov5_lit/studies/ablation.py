"""This module runs a study: it trains what the design asks for, evaluates the runs, and writes the report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from yolov5_lit.config.building import TRUST_CONFIG
from yolov5_lit.config.composing import take_folder
from yolov5_lit.config.overrides import Override, parse
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.data.readers.cache import datasets_kept_open
from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.studies.arms import Arm, arms_of, dataset_name, require_one_automatic_optimizer
from yolov5_lit.studies.comparing import run_result
from yolov5_lit.studies.designs import BASELINE
from yolov5_lit.studies.earlier_runs import Expected, record_missing_dependencies, require_comparable
from yolov5_lit.studies.escaping import read_table
from yolov5_lit.studies.plan import STUDY_FILE, StudyPlan, plan_study
from yolov5_lit.studies.report import write_report
from yolov5_lit.studies.results import RunResult
from yolov5_lit.training.run_folder import RunFolder, locked, require_unused
from yolov5_lit.training.tracking import Tracking, log_study
from yolov5_lit.workflows.former_defaults import (
    find_folder,
    has_settings,
    stored_settings,
)
from yolov5_lit.workflows.jobs import plan_run, run_jobs
from yolov5_lit.workflows.messages import show_messages
from yolov5_lit.workflows.sweeps import folder_name, standing_folder

log = logging.getLogger(__name__)

_PROBE_EPOCHS = 2  # The first epoch is slower, because caches are still empty.


@dataclass(frozen=True)
class Study:
    """A study holds the tables that `ablate` or `report` wrote into a folder."""

    folder: Path
    report: pd.DataFrame  # It has a row for each dataset and variant.
    runs: pd.DataFrame  # It has a row for each run.


def load_study(folder: str | Path) -> Study:
    """This function reads the tables of a finished study."""
    folder = Path(folder)
    if not (folder / "report.csv").exists():
        raise UserError(f"{folder} holds no report.csv, so it is not the folder of a study.")
    return Study(folder, *(read_table(folder / name, ["dataset", "variant"]) for name in ("report.csv", "runs.csv")))


def ablate(*settings: str) -> Study:
    """This function does what `yolov5-lit ablate` does with the same overrides."""
    show_messages()
    return run_study(parse(settings))


def run_study(overrides: Sequence[Override]) -> Study:
    wanted, overrides = take_folder(overrides)
    plan = plan_study(overrides, wanted)
    folder = wanted or _default_folder(plan)
    arms = arms_of(plan, folder)
    require_one_automatic_optimizer(arms)
    first = arms[0].config
    if not (folder / STUDY_FILE).exists():
        require_unused(folder)

    with locked(folder):
        log.info("Study: %s", folder)
        if not (folder / STUDY_FILE).exists():
            plan.write(folder)
        if plan.seconds_per_run:
            arms = _with_equal_time(arms, plan.seconds_per_run, folder)
            require_one_automatic_optimizer(arms)
        # The runs go seed by seed. A study that is cut short is then still balanced, and a machine that slows down
        # over time slows all variants alike.
        order = sorted(((arm, seed) for arm in arms for seed in arm.combination.seeds), key=lambda pair: pair[1])
        expected = [(arm.run(folder, f"seed-{seed}"), arm.expected(seed)) for arm, seed in order if arm.is_trained]
        runs = _plan_runs(expected, group=folder.resolve().name)
        if left_out := [name for name in plan_study([], folder).variants if name not in plan.variants]:
            log.info("Left out of this report, with their runs kept: %s", ", ".join(left_out))
        plan.write(folder)  # Only now is it known to agree with the runs that are there.
        run_jobs(runs, first.parallel, first.launcher)
        require_comparable(expected, trains_more=False)  # A file may have changed between two jobs.

        log.info("\nEvaluating the runs")
        with datasets_kept_open():
            results = [_result(arm, seed, folder) for arm, seed in order]
            report = write_report(results, folder, BASELINE, plan.margin)
        log_study(Tracking.of(first.logger), folder, report)
    return load_study(folder)


def _default_folder(plan: StudyPlan) -> Path:
    dataset = next(iter(plan.datasets), None)
    baseline = plan.config(dataset)
    pattern = f"{folder_name(dataset_name(dataset, baseline))}/{BASELINE}/seed-*"
    varying = ["seed", "trainer.max_epochs"] if plan.seconds_per_run else ["seed"]

    def holds_it(folder: Path) -> bool:
        has_baseline = any(has_settings(each, baseline, varying) for each in stored_settings(folder, pattern))
        return has_baseline and plan_study([], folder).seconds_per_run == plan.seconds_per_run

    return find_folder(standing_folder("ablate", baseline, plan.seconds_per_run), holds_it)


def _result(arm: Arm, seed: int, folder: Path) -> RunResult:
    config, file = arm.for_evaluation(seed), arm.folder(folder) / f"seed-{seed}.json"
    result = run_result(
        arm.run(folder, f"seed-{seed}"),
        config,
        arm.dataset,
        arm.variant,
        file,
        arm.is_trained,
        TRUST_CONFIG,
        arm.method,
    )
    return replace(
        result,
        switches=arm.combination.switches,
        inactive=arm.inactive,
        fold=config.data.fold if arm.method.folds else None,
        pretrained_share=arm.pretrained_share,
    )


def _plan_runs(expected: Sequence[tuple[RunFolder, Expected]], group: str) -> list[RunFolder]:
    """This function writes the new runs down, once the earlier runs have proved to be comparable with them."""
    for run, each in expected:
        if run.exists:
            plan_run(each.config, run.path, group)  # Other settings are refused first, as the plainer cause.
    require_comparable(expected, trains_more=any(run.status != "finished" for run, _ in expected))
    record_missing_dependencies(expected)
    return [run if run.exists else plan_run(each.config, run.path, group) for run, each in expected]


def _with_equal_time(arms: list[Arm], seconds: float, folder: Path) -> list[Arm]:
    """This function times an epoch of each variant in a short run, and gives it the epochs that fit.

    A run stopped by the clock would miss the end of its schedule, and could not be repeated or resumed exactly.
    """

    def lasting(config: TrainConfig, epochs: int) -> TrainConfig:
        return replace(config, trainer=config.trainer | {"max_epochs": epochs})

    trained = [arm for arm in arms if arm.is_trained]
    require_comparable([(arm.run(folder, "probe"), arm.expected(0)) for arm in trained], trains_more=False)
    probes = [
        plan_run(replace(lasting(arm.config, _PROBE_EPOCHS), logger={}), arm.run(folder, "probe").path)
        for arm in trained
    ]
    run_jobs(probes, arms[0].config.parallel, arms[0].config.launcher)
    timed = []
    for arm in arms:
        probe = arm.run(folder, "probe")
        if probe.status != "finished":
            raise RunFailedError(f"{arm.variant} could not be timed: see {probe.path}.")
        epochs = max(round(seconds / probe.record()["last_epoch_seconds"]), 1)
        timed.append(arm._replace(config=lasting(arm.config, epochs)))
    return timed
