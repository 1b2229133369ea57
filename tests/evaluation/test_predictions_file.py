"""`val predictions=...` on files as other tools write them, and what `val` then writes and logs."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.helpers import cli, read_json
from tests.test_tracking import logged_runs, server  # noqa: F401  (the fixture keeps W&B on this machine)
from yolov5_lit import load_study, validate
from yolov5_lit.errors import UserError

NAMES, IDS = ["cat", "=dog", "鱼"], [3, 7, 20]
IMAGES = [{"id": 100 + index, "file_name": f"{index + 1:06}.png", "width": 200, "height": 160} for index in range(6)]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Writes one dataset in COCO's layout and in YOLO's, and gives noisy detections with their mAP by pycocotools."""
    root, random, truth, found = tmp_path_factory.mktemp("world"), np.random.default_rng(0), [], []
    for folder in ("coco/val", "yolo/images/val", "yolo/labels/val"):
        (root / folder).mkdir(parents=True)
    for image in IMAGES:
        picture, lines = Image.fromarray(random.integers(0, 255, (160, 200, 3), np.uint8)), []
        for folder in ("coco/val", "yolo/images/val"):
            picture.save(root / folder / image["file_name"])
        for label in range(3):
            x, y, w, h = box = [10 + 60 * label, int(random.integers(10, 90)), *random.integers(30, 50, 2).tolist()]
            ids = {"image_id": image["id"], "category_id": IDS[label]}
            truth.append(ids | {"id": len(truth) + 1, "bbox": box, "area": w * h, "iscrowd": 0})
            lines.append(f"{label} {(x + w / 2) / 200} {(y + h / 2) / 160} {w / 200} {h / 160}")
            found += [ids | {"bbox": random.normal(box, 3).tolist(), "score": random.random() ** 4} for _ in range(2)]
        (root / "yolo/labels/val" / image["file_name"]).with_suffix(".txt").write_text("\n".join(lines))
    categories = [{"id": id_, "name": name} for id_, name in zip(IDS, NAMES, strict=True)]
    labels = root / "coco/val/_annotations.coco.json"
    labels.write_text(json.dumps({"info": {}, "images": IMAGES, "annotations": truth, "categories": categories}))
    (root / "yolo/data.yaml").write_text(f"val: images/val\nnames: {json.dumps(NAMES)}\n")
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(labels)
        oracle = COCOeval(coco, coco.loadRes([dict(each) for each in found]), "bbox")
        oracle.evaluate()
        oracle.accumulate()
    return root, found, oracle.eval["precision"][..., 0, -1].mean(axis=(0, 1))


def evaluated(world, layout, content, *overrides, encoding="utf-8"):
    Path("tool.json").write_text(json.dumps(content), encoding=encoding)
    return validate("predictions=tool.json", f"data.path={world[0] / layout}", *overrides)


def changed(found, image=lambda index: 100 + index, category=lambda label: IDS[label]):
    return [
        each | {"image_id": image(each["image_id"] - 100), "category_id": category(IDS.index(each["category_id"]))}
        for each in found
    ]


def stem(index):
    return f"{index + 1:06}"


@pytest.mark.parametrize(
    ("layout", "image", "category", "overrides"),
    [
        ("coco", lambda index: 100 + index, IDS.__getitem__, []),
        ("coco", lambda index: str(100 + index), NAMES.__getitem__, []),
        ("coco", lambda index: index + 1, int, ["first_category_id=0"]),
        ("yolo", stem, int, []),
        ("yolo", lambda index: index + 1, lambda label: label + 1, ["first_category_id=1"]),
        ("yolo", lambda index: rf"C:\data\val\{stem(index)}.png", int, []),
    ],
)
def test_each_way_to_name_images_and_classes_gives_the_map_of_pycocotools(world, layout, image, category, overrides):
    metrics = evaluated(world, layout, changed(world[1], image, category), *overrides, encoding="utf-16")
    assert list(metrics["per_class"].values()) == pytest.approx(world[2].tolist(), abs=1e-6)


def test_a_whole_document_is_read_by_its_own_tables_whatever_its_ids(world):
    images = [image | {"id": 105 - index} for index, image in enumerate(IMAGES)]  # the dataset's ids, in reverse
    categories = [{"id": id_, "name": name} for id_, name in zip([20, 3, 7, 1], [*NAMES, "zebra"], strict=True)]
    found = changed(world[1], lambda index: 105 - index, [20, 3, 7].__getitem__)
    found += [found[0] | {"category_id": 1}, found[0] | {"score": float("nan")}]
    metrics = evaluated(world, "coco", {"images": images, "categories": categories, "annotations": found})
    assert metrics["map"] == pytest.approx(world[2].mean())


def test_some_classes_or_no_detections_can_be_evaluated(world):
    assert evaluated(world, "coco", world[1], "classes=[2]")["per_class"] == pytest.approx({"鱼": world[2][2]})
    assert evaluated(world, "coco", world[1], "data.single_class=true")["map50"] > 0.5
    assert evaluated(world, "coco", [])["map"] == 0


def with_boxes(found, change):
    return [each | {"bbox": change(*each["bbox"])} for each in found]


@pytest.mark.parametrize(
    ("layout", "spoil", "message"),
    [
        ("coco", lambda found: changed(found, lambda index: 101 + index), "1 are not in the val split: 106"),
        ("coco", lambda found: changed(found, category=int), r"category_id 0, 1, 2, but .* 3 \(cat\)"),
        ("yolo", lambda found: changed(found, stem, lambda label: label + 1), "first_category_id=1"),
        ("yolo", lambda found: changed(found[:4] + found[6:10], stem, lambda label: label + 1), "off by one"),
        ("coco", lambda found: with_boxes(found, lambda x, y, w, h: [x, y, x + w, y + h]), "x1, y1, x2, y2"),
        ("coco", lambda found: with_boxes(found, lambda *box: [value / 200 for value in box]), "fractions"),
        ("coco", lambda found: with_boxes(found, lambda x, y, w, h: [x, y, -w, h]), "negative size"),
        ("coco", lambda found: [found[0], {"bbox": [1, 2, 3, 4]}], r"`score` - at `\$\[1\]`"),
        ("coco", lambda found: [found[0] | {"category_name": "zebra"}], "has the classes zebra"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(world, layout, spoil, message):
    with pytest.raises(UserError, match=message):
        evaluated(world, layout, spoil(world[1]))


def test_val_saves_each_plot_three_ways_and_logs_to_wandb(world):
    metrics = evaluated(world, "coco", world[1], "output_dir=out", "logger=wandb", "logger.offline=true")
    for plot in ("pr_curve", "f1_curve", "confusion_matrix", "errors"):
        assert Path(f"out/{plot}.pdf").read_bytes().startswith(b"%PDF") and len(pd.read_csv(f"out/{plot}.csv"))
    curve, matrix = pd.read_csv("out/pr_curve.csv"), pd.read_csv("out/confusion_matrix.csv", index_col=0)
    assert curve["precision"].mean() == pytest.approx(metrics["map50"])
    assert matrix.sum(axis=1)[:3].to_dict() == {"cat": 6, "'=dog": 6, "鱼": 6}

    (run,) = logged_runs("out")
    assert (run.exit_code, run.config["predictions"], run.history[0]["val/map"]) == (0, "tool.json", metrics["map"])
    tables = {file.name.split("_")[0]: read_json(file)["data"] for file in Path("out").rglob("*.table.json")}
    assert [row[2] for row in tables["pr"] if row[0] == "all classes"] == pytest.approx(curve["precision"].tolist())
    assert ["cat", "cat", matrix.loc["cat", "cat"]] in tables["confusion"]


@pytest.mark.exhaustive
def test_a_models_own_predictions_get_its_map_and_join_its_report(trained, world, capsys):
    weights = shutil.copytree(trained, "run") + "/last.ckpt"
    own = validate(f"weights={weights}", "trainer.accelerator=cpu", "output_dir=own")
    shutil.copy("own/predictions.json", "rival.json")
    assert validate("predictions=rival.json", "output_dir=other")["map"] == pytest.approx(own["map"], abs=1e-5)

    assert cli("report", "runs=[run,other]", "trainer.accelerator=cpu", "output_dir=both") == 0
    report, table = load_study("both").report, pd.read_csv("both/table.csv")
    assert report["variant"].tolist() == ["baseline", "rival"] and abs(report["difference"][1]) < 1e-5
    assert table[["fps", "fps_std", "parameters"]].notna().to_numpy().tolist() == [[True] * 3, [False] * 3]
    assert pd.read_csv("both/pr_curves.csv")["series"].unique().tolist() == ["baseline", "rival"]
    assert "not all evaluated the same way" not in Path("both/report.md").read_text()

    evaluated(world, "coco", world[1], "output_dir=elsewhere")
    assert cli("report", "runs=[run,elsewhere]", "output_dir=mixed") != 0
    assert "on other images or ground truth" in capsys.readouterr().err and not Path("mixed").exists()
