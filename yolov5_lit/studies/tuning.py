"""This module searches hyperparameters. A search is an Optuna study in a journal file, and each trial is a run."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, get_type_hints

import optuna
import yaml
from filelock import BaseFileLock, FileLock, Timeout
from lightning import Callback, Trainer
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from yolov5_lit.config.building import build_data
from yolov5_lit.config.composing import take_folder, typed
from yolov5_lit.config.hold_out import split_alike
from yolov5_lit.config.overrides import Override, take
from yolov5_lit.config.schema import Recipe, TrainConfig
from yolov5_lit.config.training_config import compose_training, identity, stored_config
from yolov5_lit.errors import RunFailedError, UserError, require_choice, require_range
from yolov5_lit.files import CONF, write_text
from yolov5_lit.losses.settings import YOLOV5_GAINS
from yolov5_lit.plots.search import draw_search
from yolov5_lit.studies.earlier_runs import (
    Expected,
    has_trained,
    record_missing_dependencies,
    require_comparable,
    with_expectations,
)
from yolov5_lit.studies.escaping import csv_text
from yolov5_lit.studies.inactive import unread_hyperparameters
from yolov5_lit.studies.samplers import Space, build_sampler, nearest_in, read_space
from yolov5_lit.training.best_epoch import Scoring
from yolov5_lit.training.run_folder import RunFolder, require_unused
from yolov5_lit.workflows.former_defaults import (
    FORMER_TRAINING,
    find_folder,
    has_settings,
    stored_settings,
    with_former_defaults,
)
from yolov5_lit.workflows.jobs import plan_run
from yolov5_lit.workflows.sweeps import runs_in, standing_folder
from yolov5_lit.workflows.training import Training, check_settings

log = logging.getLogger(__name__)

_JOURNAL = "optuna.log"
_STUDY_NAME = "tune"


@dataclass
class SearchSettings:
    """These are the settings that `tune` takes besides those of `train`."""

    sampler: str = "tpe"
    trials: int = 50  # This number includes the trials that are done already.
    space: str = str(CONF / "space/default.yaml")

    def __post_init__(self) -> None:
        require_choice("sampler", self.sampler, ["tpe", "evolution"])
        require_range("trials", self.trials, 1)


class Search:
    """A search hands trials out to its workers, which are processes that run the same command."""

    def __init__(self, overrides: Sequence[Override]) -> None:
        wanted, overrides = take_folder(overrides)
        given, overrides = take(overrides, *(each.name for each in fields(SearchSettings)))
        self.settings, self.config = typed(given, SearchSettings), compose_training(overrides)
        self.space = read_space(Path(self.settings.space).expanduser(), get_type_hints(Recipe))
        if "space" not in given:  # The default range of the box gain suits YOLOv5's loss, so it is scaled for others.
            box: Any = self.space["box"]
            factor = self.config.model.gains.get("box", YOLOV5_GAINS["box"]) / YOLOV5_GAINS["box"]
            self.space["box"] = FloatDistribution(box.low * factor, box.high * factor, log=True)
            is_automatic = self.config.hyp.optimizer == "auto"  # In a short run it sets the momentum itself.
            for name in [*unread_hyperparameters(self.config), *["momentum"] * is_automatic]:
                del self.space[name]
        _check(self.config, self.space)
        self.folder = wanted or self._default_folder()
        (self.config,) = split_alike([self.config], self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._turn = FileLock(self.folder / ".turn")  # Workers take turns to claim trials and to write results.

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Pruning a run that merely starts slowly would favour high learning rates, so the first third is spared.
        pruner = optuna.pruners.MedianPruner(n_warmup_steps=self.config.trainer["max_epochs"] // 3)
        with self._turn:
            if not (self.folder / _JOURNAL).exists():
                require_unused(self.folder)
            self.study = optuna.create_study(
                storage=_storage(self.folder),
                study_name=_STUDY_NAME,
                direction="maximize",
                pruner=pruner if self.settings.sampler == "tpe" else optuna.pruners.NopPruner(),
                load_if_exists=True,
            )
            if "subject" not in self.study.user_attrs:
                self.study.enqueue_trial(nearest_in(self.space, asdict(self.config.hyp)))  # This is the one to beat.
                self.study.set_user_attr("subject", {"settings": identity(self.config), "space": repr(self.space)})
            elif not self._is_about(self.study):
                raise UserError(
                    f"{self.folder} holds a search with other settings or another space. Choose another output_dir."
                )
            self.config = with_former_defaults(self.config, stored_settings(self.folder, "trial-*"))
            trials = self._earlier_trials()
            require_comparable(trials, trains_more=self._has_work_left(), by_validation=True)
            record_missing_dependencies(trials)

    def _default_folder(self) -> Path:
        def holds_it(folder: Path) -> bool:
            if not (folder / _JOURNAL).exists() or _STUDY_NAME not in optuna.get_all_study_names(_storage(folder)):
                return False
            study = optuna.load_study(study_name=_STUDY_NAME, storage=_storage(folder))
            return "subject" in study.user_attrs and self._is_about(study)

        return find_folder(standing_folder("tune", self.config, repr(self.space)), holds_it)

    def _is_about(self, study: optuna.Study) -> bool:
        """This method tells whether a stored search has this one's settings and space."""
        has_space = study.user_attrs["subject"]["space"] == repr(self.space)
        return has_space and has_settings(_subject_settings(study), self.config)

    def _earlier_trials(self, most: int | None = None) -> list[tuple[RunFolder, Expected]]:
        runs = [run for run in runs_in(self.folder) if has_trained(run)][:most]
        return with_expectations(runs, build_data(self.config).fingerprint())

    def _has_work_left(self) -> bool:
        states = [trial.state for trial in self.study.get_trials(deepcopy=False)]
        return TrialState.RUNNING in states or sum(state.is_finished() for state in states) < self.settings.trials

    def run(self) -> Path:
        """This method trains the remaining trials, and returns the file with the best hyperparameters."""
        log.info("Search: %s", self.folder)
        while claimed := self._claim_trial():
            trial, claim = claimed
            try:
                # The data, a file or the user's code may have changed since the search began.
                require_comparable(self._earlier_trials(most=1), trains_more=True, by_validation=True)
                self._train(trial)
            finally:
                claim.release()
                self._write_results()
        if not self._write_results():
            raise RunFailedError("No trial has finished, so there are no best hyperparameters yet.")
        return self.folder / "best.yaml"

    def _claim_trial(self) -> tuple[optuna.Trial, BaseFileLock] | None:
        """This method claims a killed worker's trial, or else a new one. A living worker holds its trial's lock."""
        with self._turn:
            trials = self.study.get_trials(deepcopy=False)
            for running in (each for each in trials if each.state == TrialState.RUNNING):
                if claim := self._try_to_claim(running.number):
                    if self.study.get_trials(deepcopy=False)[running.number].state == TrialState.RUNNING:
                        return self._drawn(optuna.Trial(self.study, running._trial_id)), claim
                    claim.release()  # Its worker has finished it just now.
            if sum(each.state != TrialState.WAITING for each in trials) >= self.settings.trials:
                return None
            trial = self.study.ask()
            claim = self._try_to_claim(trial.number)
            assert claim
            return self._drawn(trial), claim

    def _try_to_claim(self, number: int) -> BaseFileLock | None:
        claim = FileLock(self.folder / f".trial-{number}")
        try:
            claim.acquire(timeout=0)
        except Timeout:
            return None
        return claim

    def _drawn(self, trial: optuna.Trial) -> optuna.Trial:
        self.study.sampler = build_sampler(self.settings.sampler, self.space, self.config.seed, trial.number)
        trial = optuna.Trial(self.study, trial._trial_id)
        for name, distribution in self.space.items():
            trial._suggest(name, distribution)
        return trial

    def _train(self, trial: optuna.Trial) -> None:
        config = replace(self.config, hyp=typed(asdict(self.config.hyp) | trial.params, Recipe))
        run = plan_run(config, self.folder / f"trial-{trial.number:04}", self.folder.resolve().name)
        log.info("\nTrial %d/%d", trial.number, self.settings.trials - 1)
        try:
            if run.status != "finished":
                Training(stored_config(run), run, [_Pruning(trial, config.score)]).run()
        except RunFailedError as error:  # A diverged run is a finding, and TPE learns from pruned trials.
            log.info("%s", error)
            self.study.tell(trial, state=TrialState.PRUNED)
            return
        except Exception:
            self.study.tell(trial, state=TrialState.FAIL)  # Otherwise every restart would take it up and fail again.
            raise
        if trial.user_attrs.get("pruned"):
            self.study.tell(trial, state=TrialState.PRUNED)
        else:
            self.study.tell(
                trial, max(merit for row in run.read_history() if (merit := config.score.merit(row)) is not None)
            )
        run.checkpoint.unlink(missing_ok=True)  # Hundreds of checkpoints would fill the disk. The best weights stay.

    def _write_results(self) -> bool:
        with self._turn:
            finished = self.study.get_trials(states=[TrialState.COMPLETE])
            if not finished:
                return False
            best = self.study.best_trial
            recipe = {"hyp": asdict(self.config.hyp) | best.params, "data": {"batch_size": self.config.data.batch_size}}
            header = f"# @package _global_\n# Trial {best.number}, with {self.config.score.best_by} {best.value:.4f}.\n"
            write_text(self.folder / "best.yaml", header + yaml.safe_dump(recipe, sort_keys=False))
            table = self.study.trials_dataframe(attrs=("number", "state", "value", "params"))
            table.columns = table.columns.str.removeprefix("params_")
            write_text(self.folder / "trials.csv", csv_text(table))
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            importance = evaluator.evaluate(self.study) if len(finished) > 3 else dict.fromkeys(self.space, 0.0)
            logarithmic = [name for name, distribution in self.space.items() if getattr(distribution, "log", False)]
            draw_search(table, importance, logarithmic, self.config.score.best_by, self.folder / "search.png")
            return True


class _JournalLock(JournalFileOpenLock):
    """Optuna's own lock is a file that a killed worker leaves behind. The system releases this one."""

    def __init__(self, folder: Path) -> None:
        self._lock = FileLock(folder / ".journal")

    def acquire(self) -> bool:
        return bool(self._lock.acquire())

    def release(self) -> None:
        self._lock.release()


class _Pruning(Callback):
    """This callback reports each epoch's validation metric to Optuna, and stops a trial that lags behind."""

    def __init__(self, trial: optuna.Trial, scoring: Scoring) -> None:
        self.trial, self.scoring = trial, scoring

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        merit = self.scoring.merit({"epoch": trainer.current_epoch} | module.epoch_metrics)
        if merit is not None and trainer.current_epoch + 1 != trainer.max_epochs:
            self.trial.report(merit, trainer.current_epoch)
            if self.trial.should_prune():
                log.info("Pruned: behind the median trial.")
                self.trial.set_user_attr("pruned", True)
                trainer.should_stop = True


def _check(config: TrainConfig, space: Space) -> None:
    """This function finds errors in the settings now, and not in the trial that happens to draw them."""
    if check_settings(config) > 1 or config.parallel > 1 or config.launcher:
        raise UserError("A trial runs on one device. To use several, start the same command once for each.")
    if config.trainer.get("max_time"):
        raise UserError("trainer.max_time would rank unfinished trials. Stop a search with Ctrl-C: it continues later.")
    if config.score.best_by == "last" or config.trainer.get("limit_val_batches") == 0:
        raise UserError("Trials are ranked by their validation mAP, so it must be measured and pick the best epoch.")
    for name, distribution in space.items():
        ends: Any = distribution
        for value in getattr(distribution, "choices", None) or (ends.low, ends.high):
            typed(asdict(config.hyp) | {name: value}, Recipe)
    build_data(config).fingerprint()


def _storage(folder: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(folder / _JOURNAL), _JournalLock(folder)))


def _subject_settings(study: optuna.Study) -> dict[str, Any]:
    """A stored search lacks the settings that came after it, and ran as their defaults do."""
    stored = study.user_attrs["subject"]["settings"]
    if stored.get("hyp.optimizer") == "muon":
        stored = {"hyp.muon_block_rows": FORMER_TRAINING["hyp.muon_block_rows"]} | stored
    groups = {key.rsplit(".", depth)[0] for key in stored for depth in range(1, key.count(".") + 1)}
    return {key: value for key, value in identity(TrainConfig()).items() if key not in groups} | stored
