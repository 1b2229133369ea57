"""What a command line and its files stand for: which model, which recipe, and which folder."""

import shutil
import sys
from datetime import datetime
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.hydra_config import HydraConfig

from tests.helpers import cli, run_process, tiny_detector
from yolov5_lit import compose, save_weights
from yolov5_lit.config import composing
from yolov5_lit.config.composing import ablation_settings, expand_sweep
from yolov5_lit.config.overrides import parse
from yolov5_lit.errors import UserError
from yolov5_lit.files import CONF
from yolov5_lit.weights.format import Weights

FITTED = [[1, 2, 3, 4, 5, 6], [7, 8, 9, 10, 11, 12], [13, 14, 15, 16, 17, 18]]
MINE = [[20, 20, 21, 21, 22, 22], [40, 40, 41, 41, 42, 42], [80, 80, 81, 81, 82, 82]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file(name, **settings):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(yaml.safe_dump(settings))
    return name


def weights(**changes):
    save_weights(Weights.of(tiny_detector(anchors=FITTED, name="trained", **changes), 96), Path("w.safetensors"))
    return "weights=w.safetensors"


def test_an_experiment_chooses_the_recipe_even_if_it_is_yolov5s_own():
    file("plain.yaml", defaults=[{"override /model": "yolox_s"}])
    file("scratch.yaml", defaults=[{"override /model": "yolox_s"}, {"override /hyp": "scratch"}])
    own, chosen = compose("experiment=plain.yaml"), compose("experiment=scratch.yaml")
    assert (own.choices["hyp"], own.hyp.momentum, own.hyp.mixup) == ("yolox", 0.9, 1.0)
    assert (chosen.choices["hyp"], chosen.hyp.momentum, chosen.hyp.mixup) == ("scratch", 0.937, 0.0)
    assert compose("experiment=scratch.yaml", "hyp=fast").hyp.optimizer == "muon"


def test_the_default_recipe_is_the_models_wherever_that_is_named():
    file("mine.yaml", defaults=["yolox_s", "_self_"], width=0.25)
    for words in (["model=mine.yaml"], ["model.recipe=yolox"], [weights(recipe="yolox")]):
        config = compose(*words, "ablation=mixup", "hyp.degrees=3")
        assert (config.choices["hyp"], config.hyp.shear, config.hyp.mixup, config.hyp.degrees) == ("yolox", 2, 0.25, 3)


def test_weights_stand_for_their_model_unless_one_is_chosen():
    word = weights()
    file("tune.yaml", weights="w.safetensors")
    file("tune_s.yaml", defaults=[{"override /model": "yolov5s"}], weights="w.safetensors")
    names = {
        word: "trained",
        "experiment=tune.yaml": "trained",
        f"{word} experiment=coco_yolov5m data.path=null": "trained",
        f"{word} model=yolov5n": "yolov5n",
        "experiment=tune_s.yaml": "yolov5s",
    }
    assert {words: compose(*words.split()).model.name for words in names} == names


def test_anchors_that_the_user_states_win_over_those_of_the_weights():
    word = weights()
    file("mine.yaml", width=0.0625, anchors=MINE)
    file("narrow.yaml", width=0.0625)
    file("conf/model/base.yaml", anchors=MINE)
    file("child.yaml", defaults=["base"], width=0.0625)
    file("change.yaml", model={"anchors": MINE})
    rows = [[-1, 1, "Conv", [8, 3, 2]] for _ in range(5)]
    file("listed.yaml", anchors=MINE, backbone=rows, head=[[[2, 3, 4], 1, "Detect", ["nc", "anchors"]]])
    anchors = {
        "model=mine.yaml": MINE,
        "model=listed.yaml": MINE,
        "model=child.yaml": MINE,
        "model=yolov5n ablation=change.yaml": MINE,
        f"model=yolov5n model.anchors={str(MINE).replace(' ', '')}": MINE,
        "model=narrow.yaml": FITTED,
        "model=yolov5n": FITTED,
        "model=yolov3": FITTED,
    }
    assert {words: compose(word, *words.split()).model.anchors for words in anchors} == anchors


def test_a_parts_arguments_take_part_in_interpolation():
    assert compose("ablation=anchor_free", "model.gains.box=1").hyp.box == 1
    config = compose("seed=7", "ablation=spp", "model.pooling.size=${seed}", "hyp.degrees=${model.pooling.size}")
    assert (config.model.pooling, config.hyp.degrees) == ({"_target_": "spp", "size": 7}, 7)
    assert compose(weights(pooling="spp"), "model.pooling.size=3").model.pooling == {"_target_": "spp", "size": 3}


def test_hydra_composes_the_command_once(monkeypatch):
    composed, original = [], hydra.compose
    monkeypatch.setattr(hydra, "compose", lambda name, *a, **k: composed.append(name) or original(name, *a, **k))
    weights(recipe="yolox")
    compose(f"experiment={file('tune.yaml', weights='w.safetensors')}")
    assert composed == ["train", "hyp/yolox.yaml"]


def test_a_misspelt_key_in_a_file_is_named_with_its_file():
    with pytest.raises(UserError, match=r"b\.yaml: there is no setting 'mixupp'. Did you mean 'hyp.mixup'"):
        compose(f"ablation=[{file('a.yaml', hyp={'mosaic': 0})},{file('b.yaml', hyp={'mixupp': 0})}]")


@pytest.mark.parametrize("path", [r"C:\Users\Zoë Li\runs", "runs/a b (1), 猫", "runs\\", "2024"])
@pytest.mark.parametrize("key", ["output_dir", "hydra.run.dir"])
def test_a_folder_is_taken_as_typed(key, path):
    assert compose(f"{key}={path}").output_dir == path


def test_hydras_folders_are_resolved_and_serve_their_own_kind_of_command():
    assert compose("seed=3", "hydra.run.dir=r/${model.name}_${seed}/${now:%Y}").output_dir in [
        f"r/yolov5s_3/{datetime.now().year - late}" for late in (0, 1)
    ]
    experiment = "experiment=" + file("both.yaml", hydra={"run": {"dir": "one"}, "sweep": {"dir": "many"}})
    assert compose(experiment).output_dir == "one"
    assert compose(*map(str, expand_sweep(parse([experiment]))[0])).output_dir == "many"
    assert compose("hydra.sweep.dir=many").output_dir is None


def test_a_sweep_has_hydras_grammar():
    jobs = expand_sweep(
        parse(["model=glob(yolov5?6,exclude=[*l6,*m6,*x6])", "seed=range(2)", "data.path=a b,猫"], sweep=True)
    )
    assert [[each.value for each in job[:3]] for job in jobs] == [
        [model, seed, path] for model in ("yolov5n6", "yolov5s6") for seed in (0, 1) for path in ("a b", "猫")
    ]


def test_composing_leaves_a_hydra_application_as_it_was():
    with hydra.initialize_config_dir(str(Path(file("app/own.yaml", a=1)).parent.resolve()), version_base="1.3"):
        assert compose("model=yolov5n").model.width == 0.25
        assert hydra.compose("own") == {"a": 1}
    assert not HydraConfig.initialized()  # Lightning would start DDP's ranks in Hydra's way.


def test_info_shows_the_files_that_are_composed():
    printed = run_process([sys.executable, "-m", "yolov5_lit", "predict", "ablation=soft_nms", "--info", "defaults"])
    assert "Defaults List" in printed and "ablation/soft_nms" in printed


@pytest.mark.exhaustive
def test_the_seed_reaches_the_settings_that_refer_to_it_in_a_study(tiny):
    words = ["trainer.max_epochs=1", "variants=[soft_nms]", "seeds=[0,3]", "hyp.degrees=${seed}"]
    assert cli("ablate", *tiny, *words, "hydra.sweep.dir=study") == 0
    configs = [yaml.safe_load(each.read_text()) for each in sorted(Path("study").rglob("config.yaml"))]
    assert [(each["seed"], each["hyp"]["degrees"]) for each in configs] == [(0, 0), (3, 3)]


def test_an_ablations_file_is_read_anew_after_an_edit():
    for rate in (0.1, 0.2):
        assert ablation_settings(file("mine.yaml", hyp={"lr0": rate})) == {"hyp.lr0": rate}
        file("conf/ablation/in_conf.yaml", defaults=["/ablation/spp", "_self_"], hyp={"lr0": rate})
        assert ablation_settings("in_conf") == {"model.pooling._target_": "spp", "hyp.lr0": rate}


def test_an_edit_to_a_built_in_file_takes_effect_in_the_same_process(tmp_path, monkeypatch):
    conf = shutil.copytree(CONF, tmp_path / "built_in")
    monkeypatch.setattr(composing, "CONF", conf)
    assert compose("model=yolov8n").hyp.close_mosaic_epochs == 10
    file = conf / "hyp/yolov8.yaml"
    file.write_text(file.read_text().replace("close_mosaic_epochs: 10", "close_mosaic_epochs: 3"))
    assert compose("model=yolov8n").hyp.close_mosaic_epochs == 3
