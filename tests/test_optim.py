import math

import pytest
import torch

from tests.helpers import tiny_detector
from yolov5_lit import Optimisation, compose
from yolov5_lit.optim.ema import MovingAverage
from yolov5_lit.optim.muon import MuonWithAdamW
from yolov5_lit.optim.optimizers import build_optimizer
from yolov5_lit.optim.schedule import Schedule


def groups_at(batch, epochs=10, batch_size=16, **changes):
    settings = Optimisation(**changes)
    optimizer = build_optimizer(tiny_detector(), settings)
    Schedule(settings, epochs, 50, batch_size).apply(optimizer, batch)
    return {group["name"]: group for group in optimizer.param_groups}


def test_only_convolution_weights_decay():
    groups = groups_at(0, batch_size=24)  # 3 batches of 24 for a nominal 64
    assert {name: group["weight_decay"] for name, group in groups.items()} == pytest.approx(
        {"weights": 5e-4 * 72 / 64, "norms": 0, "biases": 0}
    )
    assert {name: len(group["params"]) for name, group in groups.items()} == {"weights": 54, "norms": 51, "biases": 54}


def test_rate_momentum_and_accumulation_warm_up_on_one_counter():
    groups, scheduled = groups_at(75), 0.01 * (0.1 + 0.9 * (1 + math.cos(math.pi / 10)) / 2)  # half of 150, in epoch 1
    assert groups["weights"]["lr"] == pytest.approx(scheduled / 2)
    assert groups["biases"]["lr"] == pytest.approx((0.1 + scheduled) / 2)
    assert groups["norms"]["momentum"] == pytest.approx((0.8 + 0.937) / 2)
    schedule = Schedule(Optimisation(), 10, 50, 16)
    assert [schedule.accumulation(batch) for batch in (0, 24, 25, 75, 76, 150, 400)] == [1, 1, 2, 2, 3, 4, 4]


@pytest.mark.parametrize(
    ("schedule", "batch", "factor"),
    [("linear", 449, 0.1 + 0.9 * 0.2), ("cosine", 250, 0.55), ("trapezoid", 200, 1), ("trapezoid", 350, 0.55)],
)
def test_schedules(schedule, batch, factor):
    assert groups_at(batch, schedule=schedule)["weights"]["lr"] == pytest.approx(0.01 * factor)


def test_a_warm_up_that_outlasts_the_run_is_told_and_its_floor_is_a_setting():
    assert "warm-up over 100 batches (it outlasts the run" in str(Schedule(Optimisation(), 5, 13, 16))
    assert "warm-up over 39 batches;" in str(Schedule(Optimisation(warmup_min_batches=0), 5, 13, 16))


def test_the_average_ramps_up_and_covers_batch_norm_statistics():
    model = torch.nn.BatchNorm2d(1)
    average, expected = MovingAverage(model, decay=0.9, ramp=2), 0
    average.follow(model)
    for update in (1, 2, 3):
        model.running_mean.fill_(update)
        average.update()
        decay = 0.9 * (1 - math.exp(-update / 2))
        expected = decay * expected + (1 - decay) * update
    assert average.model.running_mean.item() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (32, 8, 1, 1)])
def test_muon_equals_pytorchs_on_the_flattened_kernels(shape):
    torch.manual_seed(0)
    kernels = [torch.nn.Parameter(torch.randn(shape).contiguous(memory_format=torch.channels_last)) for _ in range(2)]
    start = torch.stack(kernels).detach().flatten(2).clone()
    matrices = [torch.nn.Parameter(each.clone()) for each in start]
    ours = MuonWithAdamW([{"params": kernels, "muon": True, "momentum": 0.9}], lr=0.1, weight_decay=0.05)
    theirs = torch.optim.Muon(matrices, lr=0.1, momentum=0.9, weight_decay=0.05)
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn(shape)
            matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    moved, expected = torch.stack(kernels).flatten(2) - start, torch.stack(matrices) - start
    assert (moved - expected).norm() < 0.05 * expected.norm()  # both work in bf16


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(50, (1, 0.95, 0.1)), (800, (0.5, 1 - 0.05 / 16, 0.1)), (2, (1.5, 0, 0.5)), (10**6, (0.25, 0.9999, 0.1))],
)
def test_rates_and_averages_follow_the_length_of_the_run(epochs, expected):
    settings = Optimisation(tuned_steps=500, ema_decay=0.95, batch_norm_momentum=0.1, nominal_batch_size=None)
    schedule = Schedule(settings, epochs, 10, 8)
    assert (schedule.rate_scale, schedule.ema_decay, schedule.batch_norm_momentum) == pytest.approx(expected)


def test_the_fast_recipe_augments_a_longer_run_more():
    assert [compose("hyp=fast", f"trainer.max_epochs={epochs}").hyp.scale for epochs in (5, 60, 300)] == [
        0.25,
        0.375,
        0.5,
    ]
