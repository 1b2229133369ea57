"""Sends a run's config, curves and results to W&B. The run's folder stays the record."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import WandbLogger
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from yolov5_lit.errors import UserError, did_you_mean, require_choice
from yolov5_lit.evaluation.analysis import Analysis, mean_over_classes
from yolov5_lit.evaluation.precision import RECALLS
from yolov5_lit.files import write_text
from yolov5_lit.inference.result import Result
from yolov5_lit.training.run_folder import RunFolder

log = logging.getLogger(__name__)

_AGENT_VARIABLES = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
_MOST_CURVES = 90  # A table of W&B holds 10,000 rows, and a PR curve takes 101.


@dataclass
class Tracking:
    """W&B's settings. In a config they are the plain keys of `logger`, beside the loggers that it names by class."""

    kind: str = "none"  # `logger=wandb` sets this to wandb.
    project: str | None = None  # By default, the one in W&B's own settings, or else yolov5-lit.
    entity: str | None = None
    group: str | None = None  # By default, the name of the sweep or study.
    tags: list[str] = field(default_factory=list)
    offline: bool = False

    def __post_init__(self) -> None:
        require_choice("logger.kind", self.kind, ["none", "wandb"])

    @classmethod
    def of(cls, logger: Mapping[str, Any]) -> "Tracking":
        """Reads the settings from a config's `logger`, and checks their types."""
        names = [each.name for each in fields(cls)]
        for key, value in other_loggers(logger).items():
            if not isinstance(value, dict | None):
                hint = did_you_mean(key, names) or " A logger of your own is +logger.NAME._target_=MODULE.CLASS."
                raise UserError(f"There is no setting 'logger.{key}'.{hint}")
        try:
            return OmegaConf.to_object(OmegaConf.merge(cls, {key: logger[key] for key in names if key in logger}))  # type: ignore[return-value]
        except OmegaConfBaseException as error:
            raise UserError(f"logger.{error.full_key or 'tags'}: {str(error).splitlines()[0]}.") from error


def other_loggers(logger: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of a config's `logger` that are not W&B's settings."""
    return {name: node for name, node in logger.items() if name not in Tracking.__annotations__}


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
        """Logs the best epoch's AP for each class, its boxes on sample images, and its weights."""
        with harmless("logging the results"):
            images = [_with_boxes(result, names) for result in samples]
            media = {f"predictions/{number}": image for number, image in enumerate(images)}  # A list needs one size.
            self.experiment.log({"per_class": _class_table(scores), **media})
            self.experiment.summary.update({f"best/{k}": v for k, v in scores.items() if isinstance(v, int | float)})
            self.experiment.log_artifact(run.best_weights, name=f"weights-{self.experiment.id}", type="model")


def _class_table(metrics: Mapping[str, Any]) -> Any:
    import wandb

    rows = [[name, ap, metrics["per_class_map50"][name]] for name, ap in metrics.get("per_class", {}).items()]
    return wandb.Table(["class", "map", "map50"], rows)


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
def wandb_run(settings: Tracking, folder: Path, run_id: str, **options: Any) -> Iterator[Any]:
    """Yields a W&B run that ends with the true exit code, or None if W&B cannot start.

    Under a sweep agent, the client drops `run_id` and takes the agent's from the environment.
    """
    run = None
    with harmless("starting"):
        run = _start(settings, folder, run_id, options)
    is_agents_run = "WANDB_SWEEP_ID" in take_agent_run()
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        if run is not None:
            with harmless("finishing"):
                import wandb

                run.finish(exit_code)
                if is_agents_run:  # Or the client would give the agent's id and values to the next run as well.
                    wandb.teardown()


def _start(settings: Tracking, folder: Path, run_id: str, options: dict[str, Any]) -> Any:
    """Starts a run, offline if it cannot be online. The client reads the mode, server and login by itself."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Even an offline client would report to its makers.
    import wandb

    client = wandb.setup().settings
    init = partial(
        wandb.init,
        id=run_id,
        resume="allow",
        project=settings.project or client.project or "yolov5-lit",
        entity=settings.entity,
        group=settings.group,
        tags=settings.tags or None,
        dir=folder,
        reinit="create_new",
        settings=wandb.Settings(init_timeout=30, console="off", quiet=True),
        **options,
    )
    if client.mode in ("offline", "dryrun", "disabled"):
        return init()
    if not settings.offline:
        with harmless("going online"):
            if wandb.run or wandb.login(prompt=False):
                return init()
        log.warning("W&B has no login or no server, so it logs offline. Later: `wandb login`, then `wandb sync`.")
    return init(mode="offline")


def take_agent_run() -> dict[str, str]:
    """Takes the variables in which a W&B agent names its run out of the environment, since only one job can be it."""
    return {name: value for name in _AGENT_VARIABLES if (value := os.environ.pop(name, None))}


@contextmanager
def tracked(settings: Tracking, run: RunFolder, config: dict[str, Any]) -> Iterator[WandbRun | None]:
    """Yields the W&B logger of one run. `config` is flat, so that runs can be grouped and filtered by any setting."""
    if settings.kind != "wandb":
        yield None
        return
    run_id = run.record().get("wandb_id") or os.environ.get("WANDB_RUN_ID") or os.urandom(6).hex()
    name = "/".join(run.path.resolve().parts[-2:]) if settings.group else run.path.resolve().name
    with wandb_run(settings, run.path, run_id, name=name, config=config) as started:
        run.update_record(wandb_id=started.id if started else run_id)
        yield started and WandbRun(experiment=started, save_dir=run.path)


def log_study(settings: Tracking, folder: Path, report: Any) -> None:
    """Adds a study's table, a DataFrame, and its plot to the W&B group of its runs."""
    if settings.kind != "wandb":
        return
    settings = replace(settings, group=settings.group or folder.resolve().name)
    if not (id_file := folder / ".wandb-id").exists():  # A study that is continued updates its one report.
        write_text(id_file, os.urandom(6).hex())
    with (
        wandb_run(settings, folder, id_file.read_text(), name="report", job_type="report") as run,
        harmless("logging the study"),
    ):
        import wandb

        cells = json.loads(report.to_json(orient="values"))  # Every kind of missing value becomes None.
        run.log(
            {"study": wandb.Table(list(report.columns), cells), "differences": wandb.Image(folder / "differences.png")}
        )


def log_validation(
    settings: Tracking, folder: Path, config: dict[str, Any], metrics: Mapping[str, Any], analysis: Analysis
) -> None:
    """Logs what `val` wrote to `folder` as a W&B run of its own, under the name of the split."""
    if settings.kind != "wandb":
        return
    with (
        wandb_run(
            settings, folder, os.urandom(6).hex(), name=folder.resolve().name, job_type="val", config=config
        ) as run,
        harmless("logging the evaluation"),
    ):
        import wandb

        point = metrics["analysis"]["operating_point"]
        numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
        numbers |= {name: point[name] for name in ("precision", "recall", "f1")} | {"confidence": point["score"]}
        run.log(
            {f"{metrics['protocol']['split']}/{name}": value for name, value in numbers.items()}
            | {"per_class": _class_table(metrics)}
            | {"pr_curve": _pr_chart(analysis), "confusion_matrix": _confusion_chart(analysis)}
            | {f"plots/{file.stem}": wandb.Image(file) for file in [*folder.glob("*.png"), *folder.glob("*.jpg")]}
        )


def _pr_chart(analysis: Analysis) -> Any:
    """Fills W&B's own PR chart with the mean curve and those of the commonest classes."""
    import wandb

    table, counts = analysis.precision_by_recall, analysis.object_counts
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_CURVES)]
    curves = [
        ("all classes", mean_over_classes(table)),
        *((analysis.names[label], table[label]) for label in commonest),
    ]
    rows = [[name, *point] for name, curve in curves for point in zip(RECALLS.tolist(), curve.tolist(), strict=True)]
    fields = {"class": "class", "x": "recall", "y": "precision"}
    data = wandb.Table(list(fields.values()), rows)
    return wandb.plot_table("wandb/area-under-curve/v0", data, fields, {"title": "Precision and recall at IoU 0.5"})


def _confusion_chart(analysis: Analysis) -> Any:
    import wandb

    names, counts = [*analysis.names, "(background)"], analysis.confusion.todok()
    rows = [[names[true], names[predicted], int(count)] for (true, predicted), count in sorted(counts.items())]
    fields = {name: name for name in ("Actual", "Predicted", "nPredictions")}
    title = {"title": f"Confusion matrix at confidence {analysis.confidence:.3g}"}
    return wandb.plot_table("wandb/confusion_matrix/v1", wandb.Table(list(fields), rows), fields, title)
