import logging
import math
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.kill_and_resume import are_identical
from tests.helpers import cli, read_json, tiny_detector
from tests.test_resume import crashed
from yolov5_lit import Optimisation, compose
from yolov5_lit.optim import automatic, block_muon, newton_schulz
from yolov5_lit.optim.automatic import with_optimizer_chosen
from yolov5_lit.optim.block_muon import BlockMuonWithAdamW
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


def orthogonalised_by_svd(block):
    """Applies the four rounds to the singular values themselves, which needs no matrix iteration."""
    left, values, right = torch.linalg.svd(block.double(), full_matrices=False)
    values = values / values.norm(4)
    for divisor in (1, 1, 1.1**0.5, 1):
        values = values / divisor
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-3), (True, 0.1)])
def test_block_muon_treats_each_block_of_rows_as_a_layer(monkeypatch, bf16, tolerance):
    monkeypatch.setattr(block_muon, "has_bf16", lambda device: bf16)
    torch.manual_seed(0)
    # Among these are a part of a block, layers that share a stack, tall layers, and a dense and a 1D one.
    shapes = [(32, 4, 3, 3), (5, 36, 1, 1), (40, 4, 3, 3), (32, 1, 3, 3), (12, 3, 1, 1), (24, 36), (16, 6, 3)]
    weights = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    weights[0].data = weights[0].data.contiguous(memory_format=torch.channels_last)
    group = {"params": weights, "muon": True, "momentum": 0.9, "block_rows": 16}
    optimizer = BlockMuonWithAdamW([group], lr=0.1, weight_decay=0.05)
    velocities = [torch.zeros(shape) for shape in shapes]
    for step in range(3):
        expected, before = [], [weight.detach().clone() for weight in weights]
        for index, (weight, velocity) in enumerate(zip(weights, velocities, strict=True)):
            if index == step:  # A layer may be passed over in a step.
                expected.append(torch.zeros_like(weight))
                continue
            weight.grad = torch.randn_like(weight) * 10.0**-index
            velocity.copy_(0.9 * velocity + 0.1 * weight.grad)
            matrix = (0.9 * velocity + 0.1 * weight.grad).flatten(1)
            update = torch.cat([orthogonalised_by_svd(block) for block in matrix.split(16)])
            update *= max(1, min(len(matrix), 16) / matrix.shape[1]) ** 0.5
            expected.append(-0.1 * (update.view_as(weight) + 0.05 * before[index]))
        optimizer.step()
        for weight, start, change in zip(weights, before, expected, strict=True):
            assert (weight - start - change).norm() <= tolerance * change.norm(), weight.shape


@pytest.mark.parametrize(("rows", "count"), [(2, 4000), (8, 1000), (64, 100)])
def test_the_gram_iteration_stays_bounded_in_bf16_for_nearly_singular_matrices(rows, count):
    """With three rounds on one Gram matrix, a few in a hundred of these diverge."""
    torch.manual_seed(0)
    spectra = (-4 * torch.rand(count, 1, 1) ** 2 * torch.arange(rows)).exp()
    row_sizes = (2 * torch.rand(count, 1, 1) * torch.randn(count, rows, 1)).exp()
    matrices = (row_sizes * torch.randn(count, rows, rows) * spectra @ torch.randn(count, rows, 2 * rows)).bfloat16()
    matrices[0] = 0
    newton_schulz.newton_schulz_on_grams_([matrices])
    largest = torch.linalg.matrix_norm(matrices.float(), 2)
    assert largest[0] == 0 and largest[1:].min() > 0.6 and largest.max() < 1.35


class Operations(TorchDispatchMode):
    """Counts the operations that compute something. On a GPU, each is about one launch."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation != torch.ops.aten._local_scalar_dense.default, "Reading a value waits for the device."
        self.count += operation.namespace == "aten" and not operation.is_view and "view" not in operation.__name__
        return operation(*args, **kwargs or {})


def test_muon_and_the_ema_take_few_operations_however_deep_the_model_and_read_no_value_back():
    counts, settings = [], compose("hyp=fast").hyp
    for depth in (0.33, 1.33):
        detector = tiny_detector(depth=depth)
        optimizer, average = build_optimizer(detector, settings), MovingAverage(detector, 0.9, 0)
        average.follow(detector)
        for _ in range(2):  # The first step makes the optimiser's state.
            for weight in optimizer.param_groups[0]["params"]:
                weight.grad = torch.ones_like(weight)
            with Operations() as operations:
                optimizer.step()
                average.update()
        counts.append(operations.count)
    assert counts[0] == counts[1] < 100


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(50, (1, 0.95, 0.1)), (800, (0.5, 1 - 0.05 / 16, 0.1)), (2, (1.5, 0, 0.5)), (10**6, (0.25, 0.9999, 0.1))],
)
def test_rates_and_averages_follow_the_length_of_the_run(epochs, expected):
    settings = Optimisation(tuned_steps=500, ema_decay=0.95, batch_norm_momentum=0.1, nominal_batch_size=None)
    schedule = Schedule(settings, epochs, 10, 8)
    assert (schedule.rate_scale, schedule.ema_decay, schedule.batch_norm_momentum) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "expected"), [("yolov1", (0.002, 0.001)), ("yolov1_fast", (0.002, 0.001)), ("yolov2_tiny", (0.02, 0.005))]
)
def test_the_fast_recipe_gives_a_dense_head_lower_learning_rates(model, expected):
    hyp = compose(f"model={model}", "hyp=fast").hyp
    assert (hyp.lr0, hyp.adamw_lr0) == expected


def test_the_fast_recipe_augments_a_longer_run_more():
    assert [compose("hyp=fast", f"trainer.max_epochs={epochs}").hyp.scale for epochs in (5, 60, 300)] == [
        0.25,
        0.375,
        0.5,
    ]


class ModelWithClassStack(nn.Module):
    """Has wide, tall, depthwise and repeated kernels, and a class stack."""

    def __init__(self):
        super().__init__()
        convolutions = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 3, groups=16), nn.Conv2d(8, 16, 1)
        self.body = nn.Sequential(*convolutions, nn.BatchNorm2d(16))
        self.classes = nn.Sequential(nn.Conv2d(8, 16, 1, bias=False), nn.BatchNorm2d(16), nn.Conv2d(16, 3, 1))

    def class_stacks(self):
        return [self.classes]


def plain_musgd_step(weight, gradient, buffers, lr, momentum, decay):
    """Returns one tensor after a step of the published rule, written without any of our code."""
    if weight.ndim == 4:
        buffers["muon"] = momentum * buffers["muon"] + (1 - momentum) * gradient
        x = (momentum * buffers["muon"] + (1 - momentum) * gradient).flatten(1)
        x = x / (x.norm() + 1e-7)
        for _ in range(5):
            s = x @ x.T
            x = (3.4445 * torch.eye(len(s)) - 4.7750 * s + 2.0315 * s @ s) @ x
        weight = weight - 0.2 * lr * x.view_as(weight)
        gradient = gradient + decay * weight
    buffers["sgd"] = momentum * buffers["sgd"] + gradient
    return weight - lr * (gradient + momentum * buffers["sgd"])


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-3), (True, 0.05)])
@pytest.mark.parametrize("gradient_size", [1e-8, 0.01, 1])
def test_musgd_follows_the_published_rule_through_warm_up(monkeypatch, bf16, tolerance, gradient_size):
    monkeypatch.setattr(newton_schulz, "has_bf16", lambda device: bf16)
    torch.manual_seed(0)
    model = ModelWithClassStack().double().to(memory_format=torch.channels_last)
    settings = Optimisation("musgd", lrf=1, weight_decay=0.05, warmup_min_batches=0, warmup_bias_lr=0)
    optimizer, schedule = build_optimizer(model, settings), Schedule(settings, 10, 1, 64)
    start = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    expected, buffers = dict(start), {name: {"muon": 0, "sgd": 0} for name in start}
    for batch in range(6):
        schedule.apply(optimizer, batch)
        warmed = min(batch / 3, 1)
        for name, parameter in model.named_parameters():
            parameter.grad = gradient_size * torch.randn_like(parameter)
            if (name, batch) == ("body.1.weight", 2):  # A layer may be passed over in a step.
                parameter.grad = None
                continue
            lr, momentum = 0.01 * warmed * (3 if name.startswith("classes") else 1), 0.8 + 0.137 * warmed
            expected[name] = plain_musgd_step(expected[name], parameter.grad, buffers[name], lr, momentum, 0.05)
        optimizer.step()
    for name, parameter in model.named_parameters():
        assert (parameter - expected[name]).norm() < tolerance * (expected[name] - start[name]).norm(), name


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_only_musgd_gives_class_stacks_a_higher_learning_rate(optimizer):
    groups = build_optimizer(ModelWithClassStack(), Optimisation(optimizer)).param_groups
    assert {group["lr"] for group in groups} == {0.01}


@pytest.mark.parametrize(
    ("images", "batch_size", "classes", "expected"),
    [
        (6400, 16, 80, ("adamw", 0.000119, 0.9)),
        (6401, 16, 80, ("musgd", 0.01, 0.937)),
        (6400, 24, 3, ("adamw", 0.001429, 0.9)),
        (12800, 128, 1, ("adamw", 0.002, 0.9)),
        (12801, 128, 1, ("musgd", 0.01, 0.937)),
        (100, 16, 49996, ("adamw", 2e-7, 0.9)),
    ],
)
def test_auto_chooses_by_the_number_of_steps_and_says_so(caplog, images, batch_size, classes, expected):
    with caplog.at_level(logging.INFO):
        chosen = with_optimizer_chosen(compose("hyp=yolov8").hyp, images, batch_size, 100, classes)
    assert (chosen.optimizer, pytest.approx(chosen.lr0), chosen.momentum) == expected
    assert f"chose {expected[0]}" in caplog.text


def test_under_auto_biases_warm_up_from_zero_and_adamws_momentum_does_not_warm_up():
    settings = Optimisation("auto")
    optimizer = build_optimizer(tiny_detector(), with_optimizer_chosen(settings, 100, 16, 10, 3))
    Schedule(settings, 10, 7, 16).apply(optimizer, 0)
    assert {(group["lr"], group["betas"]) for group in optimizer.param_groups} == {(0, (0.9, 0.999))}


@pytest.mark.parametrize(("epochs", "batches"), [(1, 0), (2, 13), (4, 39), (100, 39)])
def test_yolov8s_warm_up_has_no_floor_and_spares_the_last_epoch(epochs, batches):
    assert Schedule(compose("hyp=yolov8").hyp, epochs, 13, 16).warmup_batches == batches


@pytest.mark.parametrize(("most_steps", "optimizer"), [(8, "AdamW"), (7, "MuSGD")])
def test_a_run_with_the_optimiser_that_auto_chose_resumes_to_the_same_bits(tiny, monkeypatch, most_steps, optimizer):
    monkeypatch.setattr(automatic, "MOST_STEPS_FOR_ADAMW", most_steps)  # 18 images make 2 steps in each epoch.
    settings = [*tiny, "hyp=yolov8", "hyp.nominal_batch_size=12", "trainer.max_epochs=4"]
    assert cli("train", *settings, "output_dir=whole") == 0
    assert read_json(Path("whole/run.json"))["effective"]["optimizer"] == optimizer
    broken = crashed(*settings)
    assert cli("train", "resume=broken") == 0
    assert are_identical(Path("whole"), broken)
