"""Runs many trainings. Each is first written down as a run folder, so a job anywhere is just `train resume=FOLDER`."""

import gc
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from yolov5_lit import hardware
from yolov5_lit.config.schema import TrainConfig
from yolov5_lit.config.sources import allow_imports_from_working_folder
from yolov5_lit.config.trainer import find_launcher, starts_ranks
from yolov5_lit.config.training_config import compose, differences, identity, stored_config
from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.training.run_folder import RunFolder, locked, output_folder
from yolov5_lit.training.slurm import require_one_task
from yolov5_lit.workflows.dependencies import Dependencies, require_same_dependencies
from yolov5_lit.workflows.former_defaults import with_former_defaults
from yolov5_lit.workflows.job_processes import JobProcess, train_in_own_process
from yolov5_lit.workflows.launcher import launch
from yolov5_lit.workflows.messages import show_messages
from yolov5_lit.workflows.training import Training

log = logging.getLogger(__name__)


def train(*settings: str | TrainConfig) -> RunFolder:
    """Trains from Python, on overrides or on a config from `compose`. The same call again finds the run it made."""
    show_messages()
    config = settings[0] if settings and isinstance(settings[0], TrainConfig) else compose(*map(str, settings))
    environment, _ = find_launcher()
    if environment.world_size() > 1 and not config.output_dir:
        raise UserError("Under srun or torchrun, train() needs an output_dir, so that all processes know the folder.")
    run = RunFolder(Path(config.output_dir).expanduser() if config.output_dir else output_folder("train", None))
    if environment.global_rank() == 0:
        if plan_run(config, run.path).status == "finished":
            require_same_dependencies(run, Dependencies.of(config))
        run_to_end(run)
    elif run.status != "finished":  # The first rank may hold the folder's lock already.
        Training(config, run).run()
    return run


def plan_run(config: TrainConfig, folder: Path, group: str | None = None) -> RunFolder:
    """Writes a run down without starting it. If the folder holds that very run already, only circumstances change."""
    logger = config.logger | {"group": config.logger.get("group") or group}
    config = replace(config, output_dir=str(folder), launcher={}, logger=logger)
    run = RunFolder(folder)
    stored = stored_config(run) if run.exists else config
    config = with_former_defaults(config, [identity(stored)])
    if changed := differences(stored, config):
        key, (old, new) = next(iter(changed.items()))
        raise UserError(
            f"{folder} holds another run: {key} is {old} there, not {new}. "
            "Delete that folder, or choose another output_dir."
        )
    if run.status != "finished":
        with locked(folder):
            run.write_config(asdict(config))
    return run


def run_to_end(run: RunFolder) -> None:
    """Starts a planned run, or resumes an interrupted one."""
    if run.status == "finished":
        return
    allow_imports_from_working_folder()
    config = stored_config(run)
    if config.compile:  # PyTorch keeps the graphs of earlier runs, with their memory, and stops compiling after eight.
        torch.compiler.reset()
    with hardware.restored_determinism():  # The next job in this process must be the run that it would be alone.
        training = Training(config, run)
        if starts_ranks(training.trainer):  # They would repeat this process's whole command, sweep and all.
            train_in_own_process(run)
        else:
            training.run()


def run_jobs(runs: Sequence[RunFolder], parallel: int = 1, launcher: dict[str, Any] | None = None) -> None:
    """Trains the runs. One job's failure does not stop the others, and each run's `status` says how it went."""
    require_one_task()
    waiting = [run for run in runs if run.status != "finished"]
    if len(waiting) < len(runs):
        log.info("%d of %d runs are finished already.", len(runs) - len(waiting), len(runs))
    if waiting and launcher:
        launch(attempt, [run.path.resolve() for run in waiting], launcher)
    elif parallel > 1:
        _side_by_side(waiting, parallel)
    else:
        for number, run in enumerate(waiting, start=1):
            log.info("\nJob %d of %d", number, len(waiting))
            attempt(run.path)


def attempt(folder: Path) -> None:
    """Trains one job, and notes a failure in its folder."""
    show_messages()  # Under a launcher this is a new process.
    run = RunFolder(folder)
    try:
        run_to_end(run)
    except Exception as error:
        log.error("%s failed: %s", folder, error, exc_info=not isinstance(error, UserError | RunFailedError))
        run.note_failure(error)
    gc.collect()  # The Trainer and the module refer to each other, and would keep their GPU memory.


def _side_by_side(runs: Sequence[RunFolder], parallel: int) -> None:
    """Each job gets an equal share of the cores. The GPUs are dealt out in turn, so several jobs may share one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(index) for index in range(torch.cuda.device_count())]
    waiting = deque(runs)

    def work(slot: int) -> None:
        cores = str(max(hardware.usable_cores() // parallel, 1))
        with closing(JobProcess()) as process:
            for run in _taken_from(waiting):
                share = {"OMP_NUM_THREADS": cores, hardware.CORES: cores}
                if gpus:
                    devices = stored_config(run).trainer.get("devices")
                    count = devices if isinstance(devices, int) and devices > 0 else 1
                    share["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[(slot * count + i) % len(gpus)] for i in range(count))
                try:
                    process.train(run, share)
                    log.info("%s is %s.", run.path, run.status)
                except RunFailedError as error:
                    log.error("%s failed: %s", run.path, error)
                    run.note_failure(error)

    pool = ThreadPoolExecutor(parallel)
    try:
        list(pool.map(work, range(parallel)))
    finally:
        waiting.clear()  # After Ctrl-C, no more jobs start.
        pool.shutdown(wait=False)


def _taken_from(waiting: deque[RunFolder]) -> Iterator[RunFolder]:
    """Yields the runs of a queue that several threads empty together."""
    with suppress(IndexError):
        while True:
            yield waiting.popleft()
