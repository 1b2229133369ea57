"""Each family learns a few images by heart, which a loss that is merely finite does not show."""

import pytest

from tests.helpers import cli, quick_or_exhaustive, read_json

FAMILIES = {
    "yolov1_fast": ["model.head.hidden=256", "model.head.dropout=0", "hyp.lr0=0.001", "data.image_size=192"],
    "yolov2_tiny": ["hyp.autoanchor=always"],
    "yolo9000": ["hyp.autoanchor=always"],
    "yolov3_tiny": ["hyp.autoanchor=always"],
    "yolov4_tiny": ["hyp.autoanchor=always"],
    "yolov4_csp": [],
    "yolov5n": [],
    "yolox_s": [],
    "yolov7_tiny": [],
    "yolov8n": [],
    "yolo26n": ["nms.kind=none"],
}


@pytest.mark.parametrize("model", quick_or_exhaustive(FAMILIES, "yolov3_tiny yolov5n yolo26n"))
def test_it_learns(model, shapes, tmp_path, monkeypatch):
    data = [f"data.path={shapes}", "debug=overfit", "data.most_images=4", "data.image_size=96"]
    small = ["model.width=0.125", "model.depth=0.1", "trainer.accelerator=cpu", "trainer.precision=32"]
    brief = ["trainer.max_epochs=100", "trainer.check_val_every_n_epoch=100", "hyp.ema_decay=0", "hyp.schedule=cosine"]
    assert cli("train", f"model={model}", *data, *small, *brief, *FAMILIES[model], f"output_dir={tmp_path}/run") == 0
    assert read_json(tmp_path / "run/metrics.json")["map50"] > 0.5  # an untrained model has under 0.05
