"""Simulated studies with known truth. `python -m tests.studies.simulation` prints the table in docs/statistics.md."""

import numpy as np

from yolov5_lit.studies.statistics import compare

NOISE = 0.01  # the standard deviation of one run's AP
SCENARIOS = {
    "equal noise": {},
    "one variant twice as noisy": {"odd_noise": [2]},
    "one variant 3 times as noisy": {"odd_noise": [3]},
    "one variant 5 times as noisy": {"odd_noise": [5]},
    "one variant 10 times as noisy": {"odd_noise": [10]},
    "two variants 5 times as noisy": {"odd_noise": [5, 5]},
    "two identical and two re-scoring variants": {"copies": 2},
    "a tenth of the runs missing": {"missing": 0.1},
    "the baseline 3 times as noisy": {"baseline_noise": 3},
    "three seeds": {"seeds": 3},
    "two seeds": {"seeds": 2},
}


def study(random, effect, seeds=5, odd_noise=(), baseline_noise=1, copies=0, missing=0.0):
    """Eight variants, of which the first is better by `effect` standard deviations."""
    blocks = 0.5 + NOISE * random.normal(size=seeds)
    noise = (
        NOISE
        * random.normal(size=(9, seeds))
        * np.array([baseline_noise, *[1] * (8 - len(odd_noise)), *odd_noise])[:, None]
    )
    baseline, *scores = np.where(random.random((9, seeds)) < missing, np.nan, blocks + noise)
    variants = dict(zip("abcdefgh", scores, strict=True))
    variants["a"] += effect * NOISE
    identical, rescored = "bc"[:copies], "de"[:copies]
    variants |= dict.fromkeys(identical, baseline)
    variants |= {name: baseline + 0.02 * NOISE * random.normal(size=seeds) for name in rescored}
    return compare(baseline, variants, margin=0.01, rescored=list(rescored))


def false_alarm_rate(studies, **scenario):
    random = np.random.default_rng(0)
    verdicts = ({found.verdict for found in study(random, 0, **scenario).values()} for _ in range(studies))
    return np.mean([bool(found & {"better", "worse"}) for found in verdicts])


def power(studies, **scenario):
    random = np.random.default_rng(1)
    return np.mean([study(random, 3, **scenario)["a"].verdict == "better" for _ in range(studies)])


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        print(f"| {name} | {false_alarm_rate(4000, **scenario):.1%} | {power(1000, **scenario):.0%} |", flush=True)
