"""The command line as people use it, and misuse it."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.helpers import NAMES, cli, command, read_json, run_process
from yolov5_lit import NMS, Predictor, compose, load_weights
from yolov5_lit.cli.help import COMMANDS
from yolov5_lit.data.generated import write_shapes
from yolov5_lit.files import CONF


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train model=yolov8n.pt", "Write weights=yolov8n.pt"),
        ("train hyp.dfl=2", "Did you mean 'model.loss.side_gain'"),
        ("train epochs=3", "Did you mean 'trainer.max_epochs'"),
        ("train lr0=0.1", "Did you mean 'hyp.lr0'"),
        ("train +hyp.lr=0.1", "no setting 'hyp.lr'"),
        ("train data.imagesize=64", "Did you mean 'data.image_size'"),
        ("train trainer.max_epoch=3", "Did you mean 'max_epochs'"),
        ("train model=yolov5z", "There is no model 'yolov5z'"),
        ("train ablation=[spp,focsu]", "Did you mean 'focus'"),
        ("train ablation=[relu,mish]", "relu and mish conflict"),
        ("train ablation=[timm,focus]", "timm and focus conflict"),
        ("train ablation=[no_fusion,pan_add]", "conflict"),
        ("train ablation=[v5_layout,no_spp]", "conflict"),
        ("train model.pooling=sppp", "Did you mean 'spp'"),
        ("train model.neck.fusoin=add", "Did you mean 'fusion'"),
        ("train model.block=nowhere.Block", "cannot import 'nowhere'"),
        ("train -m hydra.launcher=submitit_slurm", "Write hydra/launcher=submitit_slurm"),
        ("train -m hydra/launcher=slurm", "slurm"),
        ("train -m data.image_size=64,70", "multiple of the model's stride"),
        ("train seed=0,1", "add -m"),
        ("train hyp.lr0=fast", "could not be converted"),
        ("train hyp.mosaic=1.5", "hyp.mosaic is 1.5, but must be between 0 and 1"),
        ("train hyp.lr0=nan", "hyp.lr0 is nan"),
        ("train data.image_size=100", "The nearest is 96"),
        ("train data.batch_size=5 trainer.devices=2 trainer.accelerator=cpu", "2 processes cannot share"),
        ("train trainer.sync_batchnorm=true trainer.accelerator=cpu", "needs GPUs"),
        ("train trainer.accumulate_grad_batches=2", "hyp.nominal_batch_size"),
        ("train trainer.max_epochs=0", "trainer.max_epochs is 0"),
        ("train trainer.precision=bf16-true", "not one of"),
        ("train hyp.freeze=[backbon]", "Did you mean 'backbone'"),
        ("train data.path=missing", "does not exist"),
        ("train data=coco", "cocodataset.org"),
        ("train data=voc", "VOCtrainval_06-Nov-2007.tar"),
        ("train data.classes=[cirlce]", "Did you mean 'circle'"),
        ("train weights=missing.pt", "no file missing.pt"),
        ("train resume=missing", "not the folder of a training run"),
        ("train --epochs 3", "key=value"),
        ("train trainer.max_steps=30", "Set trainer.max_epochs"),
        ("train data.cache=ram", "Write true or false"),
        ("train data.workers=auto", "leave the setting out"),
        ("train data.batch_size=-1", "also take data.batch_size=auto"),
        ("val hyp=fast", "takes no hyp="),
        ("train trainer.max_time=5", "Write DD:HH:MM:SS"),
        ("train trainer.strategy=ddp_spawn", "Use ddp"),
        ("train trainer.val_check_interval=0.5", "check_val_every_n_epoch"),
        ("train hydra.job.chdir=true", "would have no effect"),
        ("val hydra/launcher=submitit_slurm", "would have no effect"),
        ("train trainer=cuda", "There is no trainer 'cuda'"),
        ("predict trainer=cpu", "takes no trainer="),
        ("train nms=soft", "Write nms.NAME=VALUE"),
        ("train model.poling.size=3", "Did you mean 'model.pooling'"),
        ("train data.image_sets=[a]", "as in {train:[a],val:[b]}"),
        ("train hyp.lr0=${nowhere}", "'nowhere' not found"),
        ("train logger.ofline=true", "Did you mean 'offline'"),
        ("train logger.offline=maybe", "logger.offline"),
        ("train +logger.mine.save_dir=x", "logger.mine names no class"),
        ("train +callbacks._target_=mine.Note", "+callbacks.NAME._target_"),
        ("train +callbacks.note._target_=nowhere.Note", "nowhere"),
        ("train +callbacks.note._target_=torch.nn.ReLU", "is no Callback"),
        ("train callbacks=early_stopping callbacks.early_stopping.patients=3", "Did you mean 'patience'"),
        ("train -m seed=0,1 +callbacks.note._target_=nowhere.Note", "nowhere"),
        ("train -m seed=interval(0,3)", "several values"),
        ("train trainer.profiler=simpel", "simple"),
        ("train trainer.strategy=fsdp", "Use ddp"),
        ("train trainer.val_check_interval=1", "check_val_every_n_epoch"),
        ("tune trainer.max_time=00:01:00:00", "unfinished trials"),
        ("report --info", "does not take --info"),
        ("train hydra/launcher=submitit_slurm", "take a launcher"),
        ("train model.pooling.size=five", "cannot be built with {'size': 'five'}"),
        ("train model.anchors=[[],[],[]]", "model.anchors needs 3"),
        ("train model.width=7 model.depth=9", "a billion parameters"),
        ("inspect hyp.freeze=[nek]", "Did you mean 'neck'"),
        ("ablate variants=[spp] seeds=5", "not their number"),
        ("ablate variants=[spp] seed=5", "seeds=[0,1,2]"),
        ("train data.classes=circle", "Write a list as [a,b]"),
        ("train data.classes=[circle, square]", "A list has no spaces"),
        ("train ablation=relu+no_ema", "ablation=[relu,no_ema]"),
        ("train model.pooling=torch.nn.AvgPool2d", "fails with your own part"),
        ("predict conf=0.5", "Did you mean 'nms.min_score'"),
        ("val", "Say what to evaluate"),
        ("predict source=a.jpg", "needs weights="),
        ("ablate", "Say what to compare"),
        ("report runs=[missing]", "is no training run"),
        ("tune sampler=grid", "not one of"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli(*words.split()) == 2
    error = capsys.readouterr().err
    assert message in error and len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_help_has_examples_and_loads_no_torch():
    script = "import sys; from yolov5_lit.cli.main import main\nfor c in sys.argv[1:]: main([c, '--help'])"
    script += "\nprint('torch' in sys.modules)"
    printed = run_process([sys.executable, "-c", script, *COMMANDS])
    assert all(f"yolov5-lit {name} " in printed for name in COMMANDS) and printed.endswith("False\n")


def test_precedence_is_model_hyp_experiment_ablation_command_line():
    assert compose("experiment=coco_yolov5m").hyp.mixup == 0.1
    assert compose("experiment=coco_yolov5m", "ablation=mixup").hyp.mixup == 0.25
    config = compose("hyp.mixup=0.5", "ablation=mixup", "experiment=coco_yolov5m")
    assert (config.hyp.mixup, config.model.width, config.trainer["max_epochs"], len(config.data.names)) == (
        0.5,
        0.75,
        300,
        80,
    )


@pytest.mark.parametrize("group", ["model", "hyp", "data", "logger", "experiment", "debug"])
def test_every_preset_composes_and_changes_something(group):
    settings = {file.stem: compose(f"{group}={file.stem}") for file in (CONF / group).glob("*.yaml")}
    for config in settings.values():
        config.choices = {}
    assert len({repr(config) for config in settings.values()}) == len(settings)


def test_cfg_prints_the_resolved_settings(capsys):
    assert cli("train", "hyp=scratch_low", "--cfg", "job") == 0
    assert yaml.safe_load(capsys.readouterr().out)["hyp"]["lrf"] == 0.01


def test_a_users_own_yaml_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("conf/ablation").mkdir(parents=True)
    Path("conf/ablation/mine.yaml").write_text("hyp:\n  degrees: 7\n")
    Path("my recipe.yaml").write_bytes("\ufeff# größer\r\nlr0: 2e-3\r\n".encode())
    config = compose("ablation=[mine,spp]", "hyp=my recipe.yaml")
    assert (config.hyp.degrees, config.hyp.lr0, config.model.pooling) == (7, 0.002, "spp")

    Path("typo.yaml").write_text("mosiac: 0\n")
    assert cli("train", "hyp=typo.yaml") == 2
    assert "no setting 'mosiac'. Did you mean 'hyp.mosaic'" in capsys.readouterr().err
    Path("conf/ablation/spp.yaml").write_text("hyp:\n  degrees: 7\n")
    assert cli("train", "ablation=spp") == 2
    assert "has the name of a built-in ablation" in capsys.readouterr().err


OWN_PARTS = """
import albumentations, torch

class Gate(torch.nn.Module):
    def __init__(self, in_channels, out_channels, start=0.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((1,), start))
    def forward(self, x):
        return x * self.gain

def constant_loss():
    return lambda predicted, true, strides: (0 * predicted[:, 0] + 1, torch.ones(len(true)))

class Black(albumentations.ImageOnlyTransform):
    def apply(self, image, **_):
        return 0 * image
"""


def test_a_users_own_block_loss_and_augmentation_join_from_their_folder(tiny):
    Path("own_parts.py").write_text(OWN_PARTS)
    parts = [
        "model.pooling._target_=own_parts.Gate",
        "model.pooling.start=3.0",
        "model.box_loss=own_parts.constant_loss",
    ]
    script = Path(sys.executable).with_name("yolov5-lit")  # unlike `python -m`, it has no working folder on its path
    run_process(
        [script, "train", *tiny, *parts, "hyp.albumentations=[{_target_:own_parts.Black,p:1}]", "output_dir=run"]
    )
    assert load_weights("run/best.safetensors").state["backbone.stages.p5.pooling.gain"].item() == pytest.approx(
        3, abs=0.1
    )
    assert np.median(Image.open("run/train_batch.jpg")) == 0
    box_loss = float(Path("run/metrics.csv").read_text().splitlines()[1].split(",")[1])
    assert 0.05 <= box_loss <= 0.15 and round(box_loss * 5 / 0.05, 4) % 1 == 0  # 0.05 for each level with a match
    assert cli("val", "weights=run/best.safetensors") == 2
    assert cli("val", "weights=run/best.safetensors", "trust=[own_parts]") == 0


@pytest.mark.exhaustive
def test_paths_and_names_in_other_scripts_and_with_hydras_own_signs(tiny):
    data = write_shapes(Path("données (v2), 猫=1"), train=6, val=3)
    (data / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [猫, '$a$ [b]', '=1+1']\n")
    assert cli("train", *tiny, f"data.path={data}", "data.classes=[猫]", "output_dir=résultat 1") == 0
    assert list(read_json(Path("résultat 1/metrics.json"))["per_class"]) == ["猫"]
    printed = run_process(command("inspect", f"data.path={data}"), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "\\u732b" in printed and "$a$ [b]" in printed


def test_nothing_is_overwritten(tiny, trained, capsys):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    weights = f"weights={trained}/best.safetensors"
    for words in (
        ["train", *tiny],
        ["train", "-m", *tiny],
        ["val", weights],
        ["inspect"],
        ["ablate", *tiny, "variants=[spp]"],
        ["tune", *tiny],
    ):
        for folder in ("mine", trained):
            assert cli(*words, f"output_dir={folder}") == 2
            assert "is not empty" in capsys.readouterr().err
    assert [file.name for file in Path("mine").iterdir() if not file.name.startswith(".")] == ["notes.txt"]


def test_inspect_counts_and_draws_and_refuses_what_train_would(tiny, shapes, capsys):
    assert cli("inspect", *tiny, "output_dir=seen") == 0
    boxes = sum(len(file.read_text().splitlines()) for file in (shapes / "labels/val").iterdir())
    counts = read_json(Path("seen/dataset.json"))["splits"]["val"]
    assert (counts["images"], counts["boxes"], sum(counts["per_class"].values())) == (7, boxes, boxes)
    assert Image.open("seen/boxes.png").width > 500 and Image.open("seen/train_batch.jpg").width > 500

    faulty = shutil.copytree(shapes, Path("faulty"))
    (faulty / "labels/val/val_0001.txt").write_text("0 .5 .5 .1 .1\n7 .5 .5 .1 .1\n")
    (faulty / "labels/train/train_0001.txt").write_text("0 50 50 10 10\n")
    for name in ("inspect", "train"):
        assert cli(name, "data.path=faulty") == 2
        error = capsys.readouterr().err
        assert "val_0001.txt:2" in error and "train_0001.txt:1" in error


def test_predict_the_api_and_val_find_the_same_boxes(trained, shapes, tmp_path):
    settings = [f"weights={trained}/best.safetensors", "nms.min_score=0.05", "nms.iou=0.45", "nms.multi_label=false"]
    assert (
        cli(
            "predict",
            *settings,
            f"source={shapes}/images/val",
            "precision=32",
            "device=cpu",
            f"output_dir={tmp_path}/p",
        )
        == 0
    )
    assert (
        cli(
            "val",
            *settings,
            f"data.path={shapes}",
            "trainer.precision=32",
            "trainer.accelerator=cpu",
            f"output_dir={tmp_path}/v",
        )
        == 0
    )
    predictor = Predictor(
        trained / "best.safetensors", nms=NMS(min_score=0.05, iou=0.45, multi_label=False), precision="32", device="cpu"
    )
    scored = read_json(tmp_path / "v/predictions.json")
    assert len(scored) > 7
    for record in read_json(tmp_path / "p/predictions.json"):
        file = Path(record["image"])
        expected = np.reshape([found["box"] for found in record["objects"]], (-1, 4))
        for result in predictor([file, Image.open(file), np.array(Image.open(file))]):
            np.testing.assert_allclose(result.boxes, expected, atol=0.01)
        boxes = np.reshape([found["bbox"] for found in scored if found["image_id"] == file.stem], (-1, 4))
        np.testing.assert_allclose(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), expected, atol=0.01)
        assert Image.open(tmp_path / "p" / file.name).size == Image.open(file).size


def test_predict_does_the_rest_past_an_unreadable_file_and_keeps_namesakes_apart(trained, shapes, tmp_path, capsys):
    for name in ("a/x.jpg", "b/x.jpg"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(shapes / "images/val/val_0000.jpg", tmp_path / "in" / name)
    (tmp_path / "in/a/bad.jpg").write_text("no image")
    assert (
        cli(
            "predict",
            f"weights={trained}/best.safetensors",
            f"source={tmp_path}/in/**/*.jpg",
            f"output_dir={tmp_path}/out",
        )
        == 2
    )
    assert "bad.jpg: not an image" in capsys.readouterr().err
    assert sorted(str(file.relative_to(tmp_path / "out")) for file in tmp_path.glob("out/*/*")) == [
        "a/x.jpg",
        "b/x.jpg",
    ]


def test_the_predictor_needs_neither_lightning_hydra_nor_wandb():
    script = "import sys; from yolov5_lit import Predictor; print({'lightning', 'hydra', 'wandb'} & sys.modules.keys())"
    assert run_process([sys.executable, "-c", script]) == "set()\n"


NO_NETWORK = """
import shlex, sys
attempts = []
sys.addaudithook(lambda event, _: attempts.append(event) if event in ("socket.connect", "socket.getaddrinfo") else None)
from yolov5_lit.cli.main import main
for line in sys.argv[1:]:
    main(shlex.split(line))
print("attempts:", attempts, "wandb" in sys.modules)
"""


@pytest.mark.exhaustive
def test_by_default_no_command_touches_the_network(tiny, shapes):
    settings, weights = " ".join(tiny), "weights=run/best.safetensors"
    commands = [f"train {settings} output_dir=run", f"val {weights}", f"predict {weights} source={shapes}/images/val"]
    commands += [
        "inspect",
        "report runs=[run]",
        f"ablate {settings} variants=[soft_nms] seeds=[0]",
        f"tune {settings} trials=1",
    ]
    assert run_process([sys.executable, "-c", NO_NETWORK, *commands]).endswith("attempts: [] False\n")


def test_val_writes_the_ids_of_the_split_that_it_scores(trained, shapes, tmp_path):
    for split, ids in {"train": [1, 2, 3], "val": [30, 0, 10]}.items():
        files = sorted(shutil.copytree(shapes / "images" / split, tmp_path / split).iterdir())
        document = {
            "images": [{"id": f"img-{file.stem}", "file_name": file.name} for file in files],
            "categories": [{"id": id_, "name": name} for id_, name in zip(ids, NAMES, strict=True)],
            "annotations": [{"id": 0, "image_id": f"img-{files[0].stem}", "category_id": ids[0], "bbox": [1, 1, 9, 9]}],
        }
        (tmp_path / split / "labels.json").write_text(json.dumps(document))
    found = {}
    for name, path in {"yolo": shapes, "coco": tmp_path}.items():
        assert (
            cli("val", f"weights={trained}/best.safetensors", f"data.path={path}", f"output_dir={tmp_path}/.{name}")
            == 0
        )
        found[name] = [
            (each["image_id"], each["category_id"]) for each in read_json(tmp_path / f".{name}/predictions.json")
        ]
    assert found["coco"] == [(f"img-{image}", [30, 0, 10][label]) for image, label in found["yolo"]] != []


def test_files_of_one_name_in_two_folders_stay_apart(tiny):
    for folder, rate in {"a": 0.001, "b": 0.002}.items():
        Path(folder).mkdir()
        Path(folder, "best.yaml").write_text(f"lr0: {rate}\n")
    assert cli("train", "-m", *tiny, "trainer.max_epochs=1", "hyp=a/best.yaml,b/best.yaml", "output_dir=sweep") == 0
    assert {yaml.safe_load(file.read_text())["hyp"]["lr0"] for file in Path("sweep").glob("*/config.yaml")} == {
        0.001,
        0.002,
    }


def test_scoring_a_subset_of_the_classes_leaves_the_others_out_of_everything(trained, tmp_path):
    for name, classes in {"all": "null", "some": "[triangle,circle]"}.items():
        assert (
            cli(
                "val",
                f"weights={trained}/best.safetensors",
                f"data.classes={classes}",
                "nms.max_boxes=9999",
                f"output_dir={tmp_path}/{name}",
            )
            == 0
        )
    whole, subset = (read_json(tmp_path / name / "metrics.json") for name in ("all", "some"))
    assert subset["per_class"] == pytest.approx({name: whole["per_class"][name] for name in ("triangle", "circle")})
    found = read_json(tmp_path / "some/predictions.json")
    assert {each["category_id"] for each in found} == {0, 2}
    assert sum(subset["analysis"]["error_counts"].values()) < len(found)
