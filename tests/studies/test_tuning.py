import subprocess
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution

from tests.helpers import cli, command, read_csv, read_json
from yolov5_lit import compose
from yolov5_lit.studies.samplers import build_sampler
from yolov5_lit.training.best_epoch import Scoring

SPACE = {name: FloatDistribution(0.01, 1) for name in "abcdef"}
OPTIMUM = np.array([0.2, 0.7, 0.4, 0.1, 0.6, 0.3])


def best_found(sampler, seed, trials):
    study = optuna.create_study(direction="maximize")
    for number in range(trials):
        study.sampler = (
            build_sampler(sampler, SPACE, seed, number)
            if sampler
            else optuna.samplers.RandomSampler(1000 * seed + number)
        )
        trial = study.ask(SPACE)
        study.tell(trial, -np.square([trial.params[name] for name in SPACE] - OPTIMUM).sum())
    return study.best_value


@pytest.mark.parametrize(("sampler", "trials"), [("evolution", 300), ("tpe", 60)])
def test_each_sampler_beats_random_search(sampler, trials):
    """From a random start, against as many random trials. Evolution has the 300 generations that YOLOv5 gives it."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ours, random = (np.array([best_found(name, seed, trials) for seed in range(8)]) for name in (sampler, None))
    assert (ours > random).sum() >= 7
    assert np.median(ours) > np.median(random) / 2


@pytest.mark.exhaustive
def test_the_best_recipe_trains_as_it_is(tiny):
    Path("space.yaml").write_text(
        "lr0: {low: 1e-3, high: 1e-1, log: true}\nhyp.schedule: [linear, cosine]\n"
        "warmup_min_batches: {low: 0, high: 9}\n"
    )
    search = [
        "tune",
        *tiny,
        "hyp=fast",
        "sampler=evolution",
        "space=space.yaml",
        "score.best_by=loss",
        "output_dir=search",
    ]
    assert cli(*search, "trials=2") == 0
    assert cli(*search, "trials=5") == 0
    trials = read_csv(Path("search/trials.csv"))
    assert [row["state"] for row in trials] == ["COMPLETE"] * 5 and float(trials[0]["lr0"]) == 0.02
    best = max(trials, key=lambda row: float(row["value"]))
    assert compose("hyp=search/best.yaml").hyp.lr0 == pytest.approx(float(best["lr0"]), rel=1e-5)
    assert cli("train", *tiny, "hyp=search/best.yaml", "score.best_by=loss", "output_dir=again") == 0
    assert (
        Path("again/metrics.csv").read_text() == Path(f"search/trial-{int(best['number']):04}/metrics.csv").read_text()
    )
    assert Path("search/search.png").exists()
    assert cli(*search, "seed=1") == 2


@pytest.mark.exhaustive
def test_tpe_prunes_a_trial_that_falls_behind(tiny, monkeypatch):
    monkeypatch.setattr(Scoring, "merit", lambda self, row: -len(list(Path("search").glob("trial-*"))))
    assert (
        cli("tune", *tiny, "trainer.max_epochs=3", "trainer.limit_train_batches=1", "trials=6", "output_dir=search")
        == 0
    )
    assert [row["state"] for row in read_csv(Path("search/trials.csv"))] == ["COMPLETE"] * 5 + ["PRUNED"]
    assert len(read_csv(Path("search/trial-0005/metrics.csv"))) == 2


@pytest.mark.parametrize(
    ("line", "message"), [("lr: [1]", "Did you mean 'lr"), ("mosaic: {low: 0, high: 2}", "hyp.mosaic is 2")]
)
def test_a_wrong_space_is_refused_before_any_trial(tiny, line, message, capsys):
    Path("space.yaml").write_text(line)
    assert cli("tune", *tiny, "space=space.yaml") == 2
    assert message in capsys.readouterr().err


@pytest.mark.exhaustive
def test_a_killed_search_is_finished_by_two_workers(tiny):
    words = command("tune", *tiny, "trainer.max_epochs=6", "trials=5", "output_dir=search")
    first = subprocess.Popen(words)
    while not Path("search/trial-0001/last.ckpt").exists():
        assert first.poll() is None
        time.sleep(0.01)
    first.kill()
    first.wait()
    assert [worker.wait(timeout=200) for worker in [subprocess.Popen(words) for _ in range(2)]] == [0, 0]
    trials = read_csv(Path("search/trials.csv"))
    assert [row["state"] for row in trials] == ["COMPLETE"] * 5 and len({row["lr0"] for row in trials}) == 5
    assert len(read_json(Path("search/trial-0001/run.json"))["resumed"]) == 1
