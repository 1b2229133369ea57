"""The smallest model of each family: does it learn, and what does it reach under one budget?

python -m benchmarks.families overfit    # results/families_overfit.csv; it fails if a model stays at AP50 0.9 or under
python -m benchmarks.families compare    # results/families.csv; each model is also exported to ONNX and checked
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import update_results
from yolov5_lit import Predictor, build_detector, compose, export_model, hardware, load_weights, save_weights, train
from yolov5_lit.models.cost import count_gflops, count_parameters, median_milliseconds
from yolov5_lit.weights.format import Weights

MODELS = "yolov1_fast yolov2_tiny yolo9000 yolov3_tiny yolov4_tiny yolov4_csp yolov5n yolox_nano yolov7_tiny"
OVERFIT = ["debug=overfit", "data.most_images=4", "data.image_size=128", "trainer.max_epochs=150", "hyp.lr0=0.002"]
OVERFIT += ["trainer.check_val_every_n_epoch=50", "hyp.ema_decay=0", "hyp.schedule=cosine"]
# With no BatchNorm, YOLOv1 dies at that rate; YOLOv4-tiny's large anchors have far to shrink.
OWN_OVERFIT = {"yolov1_fast": ["hyp.lr0=0.0005"], "yolov4_tiny": ["trainer.max_epochs=400"]}
SIZE = 256
BUDGET = [
    "hyp=fast",
    "hyp.batch_norm_images=0",
    f"data.image_size={SIZE}",
    "trainer.max_epochs=4",
    "hyp.autoanchor=auto",
]


def overfit(model: str, data: Path, folder: Path) -> dict[str, Any]:
    """On four of the generated images."""
    run = train(f"model={model}", *OVERFIT, *OWN_OVERFIT.get(model, []), f"output_dir={folder}")
    history = run.read_history()
    unmatched = history[-1]["train/unmatched_targets"]  # those for which the model has no free prediction
    return {"map50": max(row.get("val/map50", 0) for row in history), "unmatched_targets": unmatched}


def latency(model: str, data: Path, folder: Path) -> float:
    """The network and NMS for one image, with fresh weights, so that every model has next to no boxes."""
    detector = build_detector(compose(f"model={model}").model, ["a", "b", "c"], image_size=SIZE)
    save_weights(Weights.of(detector, SIZE), folder / "fresh.safetensors")
    predictor = Predictor(folder / "fresh.safetensors")
    image = predictor.fit(min(data.rglob("*.jpg")))
    return median_milliseconds(lambda: predictor.detect([image]), predictor.device)


def compare(model: str, data: Path, folder: Path) -> dict[str, Any]:
    run = train(f"model={model}", *BUDGET, f"data.path={data}", f"output_dir={folder / 'run'}")
    scores, record = json.loads(run.scores.read_text()), run.record()
    detector = load_weights(run.best_weights).detector()
    row = {"map": scores["map"], "map50": scores["map50"], "parameters": count_parameters(detector)}
    row["gflops"] = count_gflops(detector.folded(), SIZE)
    row["latency_ms"] = latency(model, data, folder)
    row["seconds_an_epoch"] = record["train_seconds"] / record["epochs"]
    export_model(f"weights={run.best_weights}", "format=onnx", f"output_dir={folder / 'onnx'}")
    return row | {
        "onnx_score_error_ppm": 1e6 * json.loads((folder / "onnx/export.json").read_text())["check"]["score_error"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["overfit", "compare"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bccd"))
    parser.add_argument("--only", nargs="*", default=MODELS.split())
    options, unlearnt = parser.parse_args(), []
    task, name = (overfit, "families_overfit") if options.task == "overfit" else (compare, "families")
    hardware.keep_freed_memory()
    for model in options.only:
        with tempfile.TemporaryDirectory() as folder:
            row = {"work": model} | task(model, options.data, Path(folder))
        update_results([row], name, hardware.describe(hardware.choose_device()))
        unlearnt += [model] * (task is overfit and row["map50"] <= 0.9)
    if unlearnt:
        raise SystemExit(f"These did not learn their images: {', '.join(unlearnt)}")


if __name__ == "__main__":
    main()
