"""This module prepares and checks the arms of a study. An arm is one combination of switches on one dataset."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from yolov5_lit.config.building import build_data, build_model_for
from yolov5_lit.config.composing import flattened
from yolov5_lit.config.hold_out import split_alike
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.training_config import with_settings
from yolov5_lit.data.joining import evaluated_dataset
from yolov5_lit.data.readers.cache import datasets_kept_open
from yolov5_lit.errors import UserError
from yolov5_lit.models.detector import Detector
from yolov5_lit.models.input_size import fixed_size
from yolov5_lit.optim.automatic import MOST_STEPS_FOR_ADAMW, nominal_steps
from yolov5_lit.studies.designs import Combination
from yolov5_lit.studies.earlier_runs import Expected
from yolov5_lit.studies.inactive import effective_settings
from yolov5_lit.studies.plan import StudyPlan
from yolov5_lit.studies.results import FACTORIAL, Method
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.weights.loading import load_weights
from yolov5_lit.weights.transfer import Transfer, transfer
from yolov5_lit.workflows.dependencies import Dependencies
from yolov5_lit.workflows.former_defaults import FORMER_TRAINING, stored_settings, with_former_defaults
from yolov5_lit.workflows.sweeps import folder_name
from yolov5_lit.workflows.training import check_settings

log = logging.getLogger(__name__)


class Arm(NamedTuple):
    """An arm has one run for each seed of its combination."""

    dataset: str
    combination: Combination
    method: Method
    config: TrainConfig  # The arm is trained with this, which has the defaults under which the study began.
    asked: TrainConfig  # This has today's defaults.
    fingerprint: dict[str, Any]  # This identifies the arm's data.
    dependencies: Dependencies
    weights_of: str  # An arm that differs from another only in inference evaluates that variant's weights.
    by_seed: dict[int, dict[str, Any]]  # These are the settings that depend on the seed, with each seed's values.
    inactive: tuple[str, ...]
    pretrained_share: float | None

    @property
    def variant(self) -> str:
        return self.combination.name

    @property
    def is_trained(self) -> bool:
        return self.weights_of == self.variant

    def folder(self, study: Path) -> Path:
        return study / folder_name(self.dataset) / folder_name(self.variant)

    def run(self, study: Path, name: str) -> RunFolder:
        """This method gives the run that holds the arm's weights, which may be in another arm's folder."""
        return RunFolder(study / folder_name(self.dataset) / folder_name(self.weights_of) / name)

    def expected(self, seed: int) -> Expected:
        config = self._seeded(self.config, seed)
        if self.by_seed.get(seed):  # These settings may name other weights or data.
            return Expected(config, build_data(config).fingerprint(), Dependencies.of(config))
        return Expected(config, self.fingerprint, self.dependencies)

    def for_evaluation(self, seed: int) -> TrainConfig:
        """All runs are evaluated with today's limits on detections, since former ones cut dense scenes short."""
        return self._seeded(replace(self.config, nms=self.asked.nms, score=self.asked.score), seed)

    def _seeded(self, config: TrainConfig, seed: int) -> TrainConfig:
        return replace(with_settings(config, changes) if (changes := self.by_seed.get(seed)) else config, seed=seed)


def dataset_name(dataset: str | None, baseline: TrainConfig) -> str:
    return dataset or evaluated_dataset(baseline.data.path).name


@datasets_kept_open()
def arms_of(plan: StudyPlan, folder: Path) -> list[Arm]:
    """This function checks every variant on every dataset, before anything is trained."""
    combinations, stored = plan.combinations(), stored_settings(folder, "*/*/*")
    compose = cache(plan.config)
    datasets: list[str | None] = [*plan.datasets] or [None]
    keys = [(dataset, each.switches) for dataset in datasets for each in combinations]
    configs = dict(zip(keys, split_alike([compose(dataset, *on) for dataset, on in keys], folder), strict=True))
    for config in configs.values():
        check_settings(config)

    arms: dict[tuple[str | None, tuple[str, ...]], Arm] = {}
    for dataset in datasets:
        name = dataset_name(dataset, configs[dataset, ()])
        method = _method(plan, [configs[dataset, each.switches] for each in combinations])
        inactive = _inactive_switches(plan, combinations, partial(compose, dataset))
        for switch in inactive:
            log.warning("%s changes nothing in the runs on %s, so it will be reported as inactive.", switch, name)
        lost_by_baseline: tuple[str, ...] = ()
        for combination in combinations:
            on, weights_of = combination.switches, combination.name
            asked = configs[dataset, on]
            if on and plan.design != FACTORIAL and _differ_only_in_inference(configs[dataset, on[:-1]], asked):
                weights_of = arms[dataset, on[:-1]].weights_of
            # The limits on detections choose the best epoch, so a new variant takes over those of the earlier runs.
            own_runs = stored_settings(folder / folder_name(name) / folder_name(combination.name), "*")
            config = with_former_defaults(with_former_defaults(asked, stored, FORMER_TRAINING), own_runs)
            data = build_data(config)
            detector = build_model_for(config, data)
            if plan.views > 1 and fixed_size(detector):
                raise UserError(f"views shifts the images on a larger canvas, and {config.model.name} takes one size.")
            pretrained = _pretrained(config, detector, combination.name, lost_by_baseline if on else None)
            if pretrained and not on:
                lost_by_baseline = pretrained.lost
            arms[dataset, on] = Arm(
                name,
                combination,
                method,
                config,
                asked,
                data.fingerprint(),
                Dependencies.of(config),
                weights_of,
                by_seed=plan.settings_by_seed(dataset, combination, compose(dataset, *on)),
                inactive=tuple(switch for switch in on if switch in inactive),
                pretrained_share=pretrained.share if pretrained else None,
            )
    return list(arms.values())


def require_one_automatic_optimizer(arms: Sequence[Arm]) -> None:
    """`hyp.optimizer=auto` follows a run's length, so a longer variant could get another optimiser unawares."""
    first_by_choice: dict[str, dict[bool, str]] = {}
    for arm in (arm for arm in arms if arm.config.hyp.optimizer == "auto"):
        data, choices = build_data(arm.config), first_by_choice.setdefault(arm.dataset, {})
        steps = nominal_steps(
            arm.config.hyp, len(data.training_split), data.batch_size, arm.config.trainer["max_epochs"]
        )
        choices.setdefault(steps > MOST_STEPS_FOR_ADAMW, arm.variant)
        if len(choices) > 1:
            raise UserError(
                f"hyp.optimizer=auto would train {choices[False]} with AdamW and {choices[True]} with MuSGD, "
                "so the study would compare the optimisers too. Name one, such as hyp.optimizer=musgd."
            )


def _method(plan: StudyPlan, configs: Sequence[TrainConfig]) -> Method:
    """A mirrored view is fair only if every run saw mirror images as often as it saw the originals."""
    mirrored = plan.views > 1 and all(config.hyp.fliplr == 0.5 for config in configs)
    factors = tuple(plan.variants) if plan.design == FACTORIAL else ()
    return Method(plan.design, factors, plan.folds, plan.views, mirrored, unseen=plan.evaluate_on == "unseen")


def _differ_only_in_inference(one: TrainConfig, other: TrainConfig) -> bool:
    before, after = (flattened(asdict(replace(each, choices={}))) for each in (one, other))
    return all(key.startswith(("nms.", "letterbox.")) for key in before | after if before.get(key) != after.get(key))


def _inactive_switches(
    plan: StudyPlan, combinations: Sequence[Combination], compose: Callable[..., TrainConfig]
) -> list[str]:
    """This function finds the switches whose settings do nothing in any of the runs that their effect is taken from."""
    settings = cache(lambda on: effective_settings(compose(*on), has_its_epochs=not plan.seconds_per_run))

    def is_inactive(switch: str) -> bool:
        tests = [on for on, _ in combinations if switch in (on if plan.design == FACTORIAL else on[-1:])]
        return all(settings(on) == settings(tuple(other for other in on if other != switch)) for on in tests)

    return list(filter(is_inactive, plan.variants))


def _pretrained(
    config: TrainConfig, detector: Detector, variant: str, lost_by_baseline: Sequence[str] | None
) -> Transfer | None:
    """This function refuses a variant that would lose pretrained weights that the baseline keeps."""
    if not config.weights:
        return None
    kept = transfer(load_weights(config.weights), detector, config.trust)
    if lost_by_baseline is not None and (lost := [layer for layer in kept.lost if layer not in lost_by_baseline]):
        raise UserError(
            f"{variant} would get no pretrained weights in {len(lost)} layer(s) that it does not change, such as "
            f"{lost[0]}, so the study would measure that loss and not the variant. Make the change with model.edits, "
            "which keeps the weights, or train every variant from random weights."
        )
    return kept
