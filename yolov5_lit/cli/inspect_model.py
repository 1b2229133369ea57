"""Runs `inspect` for a model: prints its layers, by the names that edits use, and what each costs."""

import logging
from collections.abc import Sequence

from yolov5_lit import hardware
from yolov5_lit.cli.printing import print_table
from yolov5_lit.config import building
from yolov5_lit.config.overrides import Override, take
from yolov5_lit.config.trainer import build_trainer
from yolov5_lit.config.training_config import compose_training
from yolov5_lit.files import write_json
from yolov5_lit.models.cost import count_gflops, count_parameters, layer_costs
from yolov5_lit.training.run_folder import output_folder
from yolov5_lit.weights.loading import load_weights

log = logging.getLogger(__name__)


def inspect_model(overrides: Sequence[Override]) -> None:
    given, _ = take(overrides, "weights", "data.image_size")
    weights = load_weights(given["weights"]) if given.get("weights") else None
    config = compose_training(overrides)
    if "data.image_size" not in given:
        config.data.image_size = weights.image_size if weights else config.model.image_size
    image_size = config.data.image_size
    trainer = build_trainer(config.trainer, [])
    names = config.data.names or (weights.names if weights else list(map(str, range(80))))
    detector, device = building.build_model(config, names).with_one_branch(), trainer.strategy.root_device
    folder = output_folder("inspect", config.output_dir)
    layers = layer_costs(detector, image_size, device, trainer.precision)
    totals = {
        "parameters": count_parameters(detector),
        "gflops": count_gflops(detector, image_size),
        "milliseconds": sum(layer.milliseconds for layer in layers),
    }
    log.info("%s with %d classes, on one image of %d pixels", config.model.name, len(names), image_size)
    rows = [[*layer[:2], " x ".join(map(str, layer.shape)), *layer[3:]] for layer in layers]
    print_table(["layer", "kind", "output", "parameters", "GFLOPs", "ms"], [*rows, ["all", "", "", *totals.values()]])
    log.info("Time is on %s, precision %s, with BatchNorm fused.", hardware.describe(device), trainer.precision)
    summary = {"name": config.model.name, "classes": len(names), "image_size": image_size, **totals}
    write_json(folder / "model.json", summary | {"layers": [layer._asdict() for layer in layers]})
    log.info("As JSON: %s", folder / "model.json")
