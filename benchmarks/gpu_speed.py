"""Images a second of whole training epochs on a GPU, loading and validation included, on generated 640-pixel images.

python -m benchmarks.gpu_speed
"""

import json
import tempfile
from pathlib import Path

from benchmarks.measure import ours, write_results
from yolov5_lit.data.generated import write_shapes

IMAGES, EPOCHS = 6400, 3
SETTINGS = ["model=yolov5s", "data.image_size=640", "data.batch_size=64", "trainer.accelerator=gpu"]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        data = write_shapes(Path(scratch, "data"), scale=4, train=IMAGES, val=64)
        for name, setting in {"default": "compile=false", "compiled": "compile=true"}.items():
            words = [*SETTINGS, setting, f"data.path={data}", f"trainer.max_epochs={EPOCHS}", f"output_dir={name}"]
            measured = ours(Path(scratch), "train", *words)
            print(measured.output, flush=True)
            record = json.loads(Path(scratch, name, "run.json").read_text())
            row = {"setting": name, "last_epoch_images_a_second": IMAGES / record["last_epoch_seconds"]}
            rows.append(row | {"command_seconds": measured.seconds, "hardware": record["hardware"]["device"]})
    write_results(rows, "gpu_speed")


if __name__ == "__main__":
    main()
