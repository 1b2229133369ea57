"""Sends a run's config, curves and results to W&B or TensorBoard. The run's folder stays the record."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from yolov5_lit.errors import UserError, require_choice
from yolov5_lit.files import write_text
from yolov5_lit.inference.result import Result
from yolov5_lit.training.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass
class Tracking:
    kind: str = "none"  # none, wandb or tensorboard
    project: str = "yolov5-lit"
    entity: str | None = None
    group: str | None = None  # null: the sweep's or study's name
    tags: list[str] = field(default_factory=list)
    offline: bool = False

    def __post_init__(self) -> None:
        require_choice("logger.kind", self.kind, ["none", "wandb", "tensorboard"])


@contextmanager
def harmless(doing: str) -> Iterator[None]:
    """W&B raises many kinds of error, and none of them is worth a training run."""
    try:
        yield
    except Exception as error:
        log.warning("W&B failed while %s, and the run goes on: %s", doing, error)


class WandbRun(WandbLogger):
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with harmless("logging"):
            super().log_metrics(metrics, step)

    def log_results(
        self, run: RunFolder, scores: Mapping[str, Any], names: Sequence[str], samples: list[Result]
    ) -> None:
        """The best epoch's scores by class, its boxes on sample images, and its weights."""
        with harmless("logging the results"):
            import wandb

            rows = [[name, ap, scores["per_class_map50"][name]] for name, ap in scores.get("per_class", {}).items()]
            images = [_with_boxes(result, names) for result in samples]
            media = {f"predictions/{number}": image for number, image in enumerate(images)}  # a list needs one size
            self.experiment.log({"per_class": wandb.Table(["class", "map", "map50"], rows), **media})
            self.experiment.summary.update({f"best/{k}": v for k, v in scores.items() if isinstance(v, int | float)})
            self.experiment.log_artifact(run.best_weights, name=f"weights-{self.experiment.id}", type="model")


def _with_boxes(result: Result, names: Sequence[str]) -> Any:
    import wandb

    boxes = [
        {
            "position": dict(zip(("minX", "minY", "maxX", "maxY"), found["box"], strict=True)),
            "domain": "pixel",
            "class_id": found["class_id"],
            "scores": {"score": found["score"]},
        }
        for found in result.records()
    ]
    labelled = {"predictions": {"box_data": boxes, "class_labels": dict(enumerate(names))}}
    return wandb.Image(result.pixels(), boxes=labelled, file_type="jpg")


@contextmanager
def wandb_run(settings: Tracking, folder: Path, **options: Any) -> Iterator[Any]:
    """A W&B run that ends with the true exit code; None if W&B cannot start. It never asks for a login."""
    run = None
    for mode in dict.fromkeys([_mode(settings), "offline"]):
        with harmless(f"starting {mode}"):
            import wandb

            run = wandb.init(
                project=settings.project,
                entity=settings.entity,
                group=settings.group,
                tags=settings.tags,
                dir=folder,
                mode=mode,  # type: ignore[arg-type]
                reinit="create_new",
                settings=wandb.Settings(init_timeout=30, console="off", quiet=True),
                **options,
            )
            break
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        if run is not None:
            with harmless("finishing"):
                run.finish(exit_code)


def _mode(settings: Tracking) -> str:
    from requests.utils import get_netrc_auth

    mode = "offline" if settings.offline else os.environ.get("WANDB_MODE", "online")
    has_key = os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE")
    if mode == "online" and not (has_key or get_netrc_auth(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai"))):
        log.warning("W&B has no login, so it logs offline. Later: `wandb login`, then `wandb sync`.")
        mode = "offline"
    if mode != "online":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    return mode


@contextmanager
def tracked(settings: Tracking, run: RunFolder, config: dict[str, Any]) -> Iterator[Logger | None]:
    """The logger for one run. `config` is flat, so that runs can be grouped and filtered by any setting."""
    if settings.kind == "none":
        yield None
    elif settings.kind == "tensorboard":
        try:
            logger = TensorBoardLogger(run.path, name="", version="tensorboard", default_hp_metric=False)
        except ModuleNotFoundError as error:
            raise UserError("logger=tensorboard needs the tensorboard package: pip install tensorboard") from error
        logger.log_hyperparams(config)
        yield logger
    else:
        chosen = os.environ.pop("WANDB_RUN_ID", None)  # by `wandb agent`; only one run can have it
        run_id = run.record().get("wandb_id") or chosen or os.urandom(6).hex()
        run.update_record(wandb_id=run_id)
        name = "/".join(run.path.resolve().parts[-2:]) if settings.group else run.path.resolve().name
        with wandb_run(settings, run.path, id=run_id, resume="allow", name=name, config=config) as started:
            yield started and WandbRun(experiment=started)


def log_study(settings: Tracking, folder: Path, report: Any) -> None:
    """Adds a study's table, a DataFrame, and its plot to the W&B group of its runs."""
    if settings.kind != "wandb":
        return
    settings = replace(settings, group=settings.group or folder.resolve().name)
    if not (id_file := folder / ".wandb-id").exists():  # a study that is carried on updates its one report
        write_text(id_file, os.urandom(6).hex())
    options = {"id": id_file.read_text(), "resume": "allow", "name": "report", "job_type": "report"}
    with wandb_run(settings, folder, **options) as run, harmless("logging the study"):
        import wandb

        cells = json.loads(report.to_json(orient="values"))  # with None for pandas' several kinds of gap
        run.log(
            {"study": wandb.Table(list(report.columns), cells), "differences": wandb.Image(folder / "differences.png")}
        )
