"""Whole studies, on models too small to learn: these check the bookkeeping, and `test_statistics` the verdicts."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from tests.helpers import cli, command, read_csv, read_json
from yolov5_lit import ablate, load_study, validate
from yolov5_lit.config.overrides import parse
from yolov5_lit.data.generated import write_shapes
from yolov5_lit.studies.plan import plan_study


def checkpoints(folder="."):
    return {"/".join(file.parts[-3:-1]): file.stat().st_mtime_ns for file in Path(folder).rglob("last.ckpt")}


@pytest.mark.exhaustive
def test_a_study_reports_and_trains_only_what_is_missing(tiny):
    assert cli("ablate", *tiny, "variants=[spp,black_padding]", "seeds=[0,1]") == 0
    (folder,) = Path("runs/ablate").iterdir()
    first = checkpoints()
    assert sorted(first) == ["baseline/seed-0", "baseline/seed-1", "spp/seed-0", "spp/seed-1"]  # padding only re-scores
    assert all((folder / f"report.{kind}").stat().st_size for kind in ("html", "md", "csv", "tex"))
    assert "the validation split, with the last epoch" in (folder / "report.md").read_text()
    assert read_json(folder / "shapes/black_padding/seed-0.json")["scores"]["protocol"]["letterbox"]["fill"] == 0

    assert cli("ablate", *tiny, "variants=[spp,relu+no_ema]", "seeds=[0,1]") == 0
    assert checkpoints().items() > first.items() and len(checkpoints()) == 6
    assert cli("ablate", f"output_dir={folder}", "seeds=[0,1,2]") == 0
    study = load_study(folder)
    assert study.report[["variant", "seeds"]].to_numpy().tolist() == [["baseline", 3], ["spp", 3], ["relu+no_ema", 3]]
    assert (study.report[["parameters", "gflops", "latency_ms", "train_seconds"]] > 0).all(axis=None)
    assert cli("ablate", f"output_dir={folder}", "hyp.lr0=0.5") == 2
    assert "lr0" not in (folder / "study.yaml").read_text()


@pytest.mark.exhaustive
def test_a_study_file_with_two_datasets_and_equal_time(tiny):
    write_shapes(Path("other"), train=8, val=3, test=5)
    study = {
        "settings": [word for word in tiny if "data.path" not in word],
        "datasets": {"first": {"data.path": None, "data.most_images": 8}, "second": "other"},
        "variants": ["focus", {"wide": {"model": {"width": 0.125}}}],
        "seeds": [3],
        "seconds_per_run": 0.3,
    }
    Path("study.yaml").write_text(yaml.safe_dump(study))
    result = ablate("study=study.yaml", "output_dir=study")
    assert set(result.report["verdict"]) == {"baseline", "no verdict"}
    assert ["test split" in text for text in result.runs["compared_on"]] == [False] * 3 + [True] * 3
    assert result.runs["parameters"][2] > 2 * result.runs["parameters"][0]
    for _, run in result.runs.iterrows():
        probe = read_json(Path("study", run["dataset"], run["variant"], "probe/run.json"))
        assert run["epochs"] == max(round(0.3 / probe["last_epoch_seconds"]), 1)


def test_a_failed_run_shows_in_the_report(tiny):
    settings = [*tiny, "ablation=no_warmup", "hyp.nominal_batch_size=4", "seeds=[0]", "output_dir=study"]
    assert cli("ablate", *settings, "variants=[hyp.lr0=1e38]") == 1
    assert [row["status"] for row in read_csv(Path("study/runs.csv"))] == ["finished", "failed"]


@pytest.mark.exhaustive
def test_report_groups_any_finished_runs_by_their_settings(tiny, capsys):
    assert cli("train", "-m", *tiny, "ablation=spp,[]", "seed=0,1", "output_dir=sweep") == 0
    assert cli("train", *tiny, "hyp.lr0=0.02", "output_dir=single") == 0
    assert cli("report", "runs=[sweep,single]", "output_dir=report") == 0
    rows = {row["variant"]: (row["seeds"], row["verdict"]) for row in read_csv(Path("report/report.csv"))}
    assert rows["ablation=none,hyp.lr0=0.01"] == ("2", "baseline")
    assert rows["ablation=none,hyp.lr0=0.02"] == ("1", "no verdict") and rows["ablation=spp"][0] == "2"


@pytest.mark.exhaustive
def test_a_study_killed_half_way_gives_the_same_scores(tiny):
    settings = ["ablate", *tiny, "hyp=fast", "trainer.max_epochs=8", "variants=[focus,soft_nms]", "seeds=[0,1]"]
    assert cli(*settings, "output_dir=whole") == 0
    process = subprocess.Popen(command(*settings, "output_dir=killed"))
    while not Path("killed/shapes/baseline/seed-1/last.ckpt").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert cli(*settings, "output_dir=killed") == 0
    whole, killed = (load_study(name).report.filter(regex="^map|difference|low|high") for name in ("whole", "killed"))
    assert whole.equals(killed) and whole["map_mean"].min() > 0


def test_a_variant_wins_over_the_studys_own_settings():
    words = ["hyp.lr0=0.02", "hyp.mixup=0.3", "model.pooling=none", "ablation=[giou,relu]"]
    plan = plan_study(parse([*words, "variants=[adamw+spp+ciou,hyp.freeze=[backbone,neck]]"]), None)
    assert list(plan.variants) == ["adamw+spp+ciou", "hyp.freeze=[backbone,neck]"]
    for variant, expected in {"baseline": (0.02, "none", "giou"), "adamw+spp+ciou": (0.002, "spp", "ciou")}.items():
        config = plan.config(None, variant)
        assert (config.hyp.lr0, config.model.pooling, config.model.box_loss) == expected
        assert (config.hyp.mixup, config.model.activation) == (0.3, "relu")


@pytest.mark.exhaustive
def test_a_study_never_reports_stale_scores_or_mixes_old_labels_with_new(tiny, capsys):
    data = write_shapes(Path("data"), train=8, val=4)
    settings = [*tiny, "data.path=data", "variants=[mine.yaml]", "seeds=[0]", "output_dir=study"]
    parameters = []
    for pooling in ("sppf", "none"):  # at first it changes nothing, and re-scores the baseline
        Path("mine.yaml").write_text(f"model: {{pooling: {pooling}}}\n")
        parameters += ablate(*settings).report["parameters"].tolist()
    assert parameters[0] == parameters[1] == parameters[2] > parameters[3]

    (data / "labels/val/val_0000.txt").write_text("0 .5 .5 .2 .2\n")
    assert cli("ablate", *settings, "variants=[spp]") == 2
    assert "the validation images or labels have changed" in capsys.readouterr().err
    assert len(checkpoints()) == 2


def test_names_that_look_like_values_stay_names_in_a_plan(tiny):
    names = ["null", "None", "NA", "1e3", "007", "no", "~", "1.50"]
    entries = ", ".join(f"{name}: [hyp.lr0=0.02]" for name in names)
    Path("study.yaml").write_text(f"variants: {{{entries}}}\ndatasets: [007, null]")
    plan = plan_study(parse(["study=study.yaml"]), None)
    assert (list(plan.variants), list(plan.datasets)) == (names, ["007", "null"])
    plan.write(Path())
    assert plan_study([], Path()) == plan
    assert list(plan_study(parse(["variants=[null,1e3,007]"]), None).variants) == ["null", "1e3", "007"]


@pytest.mark.exhaustive
def test_a_study_and_a_report_with_such_names(tiny, shapes):
    shutil.copytree(shapes, "NA")
    Path("study.yaml").write_text("variants: {None: [letterbox.fill=0], null: [nms.iou=0.5]}")
    assert cli("ablate", *tiny, "study=study.yaml", "datasets=[NA]", "seeds=[0]", "output_dir=1e3") == 0
    assert load_study("1e3").runs["variant"].tolist() == ["baseline", "None", "null"]
    assert cli("report", "runs=[1e3]", "output_dir=None") == 0
    assert load_study("None").report["dataset"].tolist() == ["NA"]


@pytest.mark.exhaustive
def test_a_study_and_a_report_evaluate_in_fp32_whatever_the_runs_trained_in(tiny, shapes, trained):
    data = [f"data.path={shapes}", "trainer.accelerator=cpu"]
    settings = [*data, f"weights={trained / 'best.safetensors'}", "trainer.max_epochs=1", "data.most_images=4"]
    study = ablate(*settings, "trainer.precision=bf16-mixed", "variants=[soft_nms]", "seeds=[0]", "output_dir=study")
    assert cli("report", "runs=study", "output_dir=report") == 0
    fp32, bf16 = (
        validate(*data, "weights=study/shapes/baseline/seed-0/last.ckpt", f"trainer.precision={precision}")["map"]
        for precision in ("32-true", "bf16-mixed")
    )
    assert abs(fp32 - bf16) > 1e-6
    assert [study.runs["map"][0], load_study("report").runs["map"][0]] == pytest.approx([fp32] * 2, abs=1e-8)
