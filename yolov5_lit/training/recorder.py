"""Writes each epoch into the run's folder, keeps the best one, and stops the run when none has been better for long."""

import csv
import io
import logging
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, Timer
from lightning.pytorch.plugins import TorchCheckpointIO

from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.files import write_bytes, write_json, write_text
from yolov5_lit.plots.curves import draw_curves
from yolov5_lit.training.best_epoch import Scoring
from yolov5_lit.training.run_folder import RunFolder
from yolov5_lit.weights.format import save_weights

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PLOTS = 120
_WORK_FOR_EACH_SAVE = 100  # Between validations, training lasts so many times as long as a save.


class SafeCheckpointIO(TorchCheckpointIO):
    """Replaces a checkpoint in one step, and reads only tensors and plain types."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # `torch.save` would report a full disk as a failure of its own.
        torch.save(checkpoint, content)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise UserError(f"{path}: damaged, or holds more than tensors and plain data. Nothing was run.") from error


class RunRecorder(Checkpoint):
    """The recorder writes the checkpoint first and the other files from it, also on resume, so they always agree."""

    def __init__(self, scoring: Scoring, max_time: Any = None) -> None:
        self.scoring = scoring
        try:
            self.max_seconds = Timer(max_time).time_remaining()  # Lightning's Timer only reads the format here.
        except (MisconfigurationException, AttributeError, TypeError) as error:
            raise UserError(f"trainer.max_time is {max_time}. Write DD:HH:MM:SS, or {{hours:12}}.") from error
        self.is_paused = False  # The time ran out before the run's end.
        self.has_stopped_early = False
        self.run = RunFolder(Path())  # Only the first rank writes, and only it learns the folder.
        self.protocol: dict[str, Any] = {}  # It says how the metrics were measured, and is stored with them.
        self.history: list[dict[str, float]] = []
        self.seconds: list[float] = []  # They are kept out of the history, which is the same in every repeat.
        self.best_epoch = -1
        self.best_scores: dict[str, Any] = {}
        self._outdated: set[str] = set()  # These files could not be replaced.

    def state_dict(self) -> dict[str, Any]:
        names = ("history", "seconds", "best_epoch", "best_scores", "has_stopped_early")
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._plotted_at = self._next_save_at = self._first_started_at = time.monotonic()
        if trainer.is_global_zero:
            schedule = module.schedule
            effective = {
                "precision": trainer.precision,
                "processes": trainer.world_size,
                "optimizer": type(trainer.optimizers[0]).__name__,
                "warmup_batches": schedule.warmup_batches,
                "accumulation": schedule.accumulation(schedule.warmup_batches),
                "weight_decay": schedule.weight_decay,
                "rate_scale": schedule.rate_scale,
                "ema_decay": schedule.ema_decay,
                "batch_norm_momentum": schedule.batch_norm_momentum,
                "gains": getattr(module.loss, "gains", None),
            }
            self.run.update_record(effective=effective)
        if self.history:
            self._write_results(trainer, module)
            trainer.should_stop |= self.has_stopped_early
            self._stop_if_out_of_patience(trainer)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._started_at = time.monotonic()
        if trainer.current_epoch + 1 == trainer.max_epochs:
            trainer.check_val_every_n_epoch = 1  # The last epoch is always validated.

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:  # type: ignore[override]
        if 0 <= trainer.max_steps <= trainer.global_step:  # `fast_dev_run` sets this limit.
            trainer.should_stop = True  # Unlike the step limit itself, this makes Lightning validate first.

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        row = {"epoch": trainer.current_epoch, **dict(sorted(module.epoch_metrics.items()))}
        merit = self.scoring.merit(row)
        best_merit = self.scoring.merit(self.history[self.best_epoch]) if self.history else None
        if best_merit is None or (merit is not None and merit > best_merit):
            self.best_epoch, self.best_scores = len(self.history), module.evaluation.scores if module.evaluation else {}
        self.history.append(row)
        self.seconds.append(time.monotonic() - self._started_at)

        started = time.monotonic()
        self.has_stopped_early = trainer.should_stop and not self.is_paused  # A callback has asked for it.
        is_late = self._is_out_of_time(trainer, started)
        must_save = merit is not None or trainer.should_stop or is_late
        if must_save or trainer.strategy.broadcast(self._is_due(trainer, started)):
            trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
            self._write_results(trainer, module)
            self._next_save_at = started + _WORK_FOR_EACH_SAVE * (time.monotonic() - started)
        losses = "  ".join(f"{name} {row[f'train/{name}_loss']:.4f}" for name in module.losses.sums)
        scores = f"  mAP@0.5:0.95 {row['val/map']:.3f}  mAP@0.5 {row['val/map50']:.3f}" if merit is not None else ""
        scores += f"  accuracy {row['val/accuracy']:.3f}" if "val/accuracy" in row else ""
        last = (trainer.max_epochs or 1) - 1  # Epochs count from 0, as in `metrics.csv` and the plots.
        log.info("epoch %d/%d  %s%s  %.1f s", row["epoch"], last, losses, scores, self.seconds[-1])
        self._stop_if_out_of_patience(trainer)
        self.is_paused = is_late and row["epoch"] < last and (self.is_paused or not trainer.should_stop)
        trainer.should_stop |= self.is_paused

    def _is_out_of_time(self, trainer: Trainer, now: float) -> bool:
        """Tells whether `trainer.max_time` is over, by the first rank's clock. Each resume gets that time anew."""
        limit = self.max_seconds
        return limit is not None and trainer.strategy.broadcast(now - self._first_started_at >= limit)

    def _is_due(self, trainer: Trainer, now: float) -> bool:
        """Tells whether to save an epoch that was not validated. Saving each would slow a small dataset down."""
        return now >= self._next_save_at or trainer.current_epoch + 1 == trainer.max_epochs

    def finish(self, module: Any) -> None:
        """Writes the results after `fit`, which calls no hook if the run was killed just after its last checkpoint."""
        self._plotted_at = -float("inf")
        self._write_results(module.trainer, module)
        if self._outdated:
            raise RunFailedError(
                f"The training is complete, but another program keeps {' and '.join(sorted(self._outdated))} from "
                f"being written. Close it, and run: yolov5-lit train resume={self.run.path}"
            )

    def _write_results(self, trainer: Trainer, module: Any) -> None:
        if not trainer.is_global_zero:
            return
        if self.best_epoch == len(self.history) - 1:
            save_weights(module.weights(), self.run.best_weights)
            write_json(self.run.scores, self.best_scores | {"epoch": self.best_epoch, "protocol": self.protocol})
        table = io.StringIO()
        writer = csv.DictWriter(table, ["epoch", *sorted({name for row in self.history for name in row} - {"epoch"})])
        writer.writeheader()
        writer.writerows({name: f"{value:.8g}" for name, value in row.items()} for row in self.history)
        with self._unless_open_elsewhere(self.run.history):
            write_text(self.run.history, table.getvalue())
        self.run.update_record(
            epochs=len(self.history), train_seconds=sum(self.seconds), last_epoch_seconds=self.seconds[-1]
        )
        if time.monotonic() - self._plotted_at > _SECONDS_BETWEEN_PLOTS:
            with self._unless_open_elsewhere(curves := self.run.path / "curves.png"):
                draw_curves(self.history, self.best_epoch, curves)
            self._plotted_at = time.monotonic()

    @contextmanager
    def _unless_open_elsewhere(self, file: Path) -> Iterator[None]:
        """Windows refuses to replace a file that a program such as Excel has open. A later epoch writes all of it."""
        try:
            yield
            self._outdated.discard(file.name)
        except PermissionError:
            if file.name not in self._outdated:
                log.warning("%s is open in another program. It is brought up to date once you close it.", file)
            self._outdated.add(file.name)

    def _stop_if_out_of_patience(self, trainer: Trainer) -> None:
        waited, patience = len(self.history) - 1 - self.best_epoch, self.scoring.patience
        if patience and waited >= patience and self.scoring.merit(self.history[-1]) is not None:
            log.info("Stopping early: none of the last %d epochs was better than the best.", waited)
            trainer.should_stop = True
