"""The two uses of Hydra's multirun: spelling out a sweep's jobs, and handing runs to a launcher such as SLURM's."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from yolov5_lit.config.common import Common
from yolov5_lit.config.composing import explained, prepared
from yolov5_lit.config.overrides import Override, parse, quoted
from yolov5_lit.config.sources import CONF

log = logging.getLogger(__name__)


def without_launcher(overrides: Sequence[Override]) -> tuple[list[Override], list[Override]]:
    """The overrides that are not the launcher's, and those that are."""
    launcher = [each for each in overrides if each.key.startswith(("hydra/launcher", "hydra.launcher."))]
    if launcher:
        with explained(Common), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            hydra.compose("launch", [str(each) for each in launcher], return_hydra_config=True)  # a mistake shows now
    return [each for each in overrides if each not in launcher], launcher


def expand_sweep(command: str, schema: type[Common], overrides: Sequence[Override]) -> list[list[Override]]:
    """Each job's overrides."""
    jobs = []
    words = [str(each) for each in prepared(command, schema, overrides)]
    with tempfile.TemporaryDirectory() as scratch:
        _multirun(command, lambda _: jobs.append(parse(HydraConfig.get().overrides.task)), words, Path(scratch), schema)
    return jobs


def launch(job: Callable[[Path], None], folders: Sequence[Path], launcher: Sequence[Override]) -> None:
    """Waits until the launcher has run `job` on each folder. Its own files go beside them, into `.launcher`."""
    words = [f"folder={','.join(map(quoted, folders))}", *map(str, launcher)]
    task = update_wrapper(partial(_on_folder, job), _on_folder)
    try:
        _multirun("launch", task, words, Path(os.path.commonpath([each.parent for each in folders])) / ".launcher")
    except RuntimeError as error:  # submitit's word for a job that was killed; its folder shows it as unfinished
        log.error("%s", error)


def _on_folder(job: Callable[[Path], None], config: DictConfig) -> None:
    job(Path(config.folder))


def _multirun(
    name: str, task: Callable[[DictConfig], None], words: list[str], folder: Path, schema: type[Common] = Common
) -> None:
    quiet = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null"]
    command_line, sys.argv = sys.argv, ["yolov5-lit", "--multirun", *words, *quiet, f"hydra.sweep.dir={quoted(folder)}"]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, and leave the message to us
    try:
        with explained(schema):
            hydra.main(str(CONF), name, version_base="1.3")(task)()
    finally:
        sys.argv = command_line
