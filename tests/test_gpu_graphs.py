"""What a training step needs in order to replay as a CUDA graph, shown without a GPU.

It must be one graph, be compiled a bounded number of times, and never wait for the device. Most tests trace the step
as `compile=true` does, but run the traced graph as it is, since generating its kernels takes minutes.
"""

import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tests.helpers import read_csv, run_process, tiny_detector
from yolov5_lit import DetectionDataModule, DetectionModule, compose, load_weights
from yolov5_lit.data.augment.device import DeviceRenderer
from yolov5_lit.structures import Progress, Targets
from yolov5_lit.training.forward_pass import CompiledForwardPass, ForwardPass, padded
from yolov5_lit.workflows.training import Training

CPU, META = torch.device("cpu"), torch.device("meta")
MODELS = ["yolov5n", "yolov8n", "yolo11n", "yolo26n"]


def training(tiny, model, *settings):
    others = [each for each in tiny if not each.startswith(("model=", "trainer.max_epochs"))]
    config = compose(f"model={model}", *others, "trainer.precision=32", "trainer.max_epochs=1", *settings)
    return Training(config)


def with_so_many(targets, count):
    return Targets(*(values[torch.arange(count) % len(values)] for values in targets))


@pytest.fixture
def graphs():
    """The graphs that are compiled during a test."""
    found = []
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=lambda graph, _: found.append(graph) or graph):
        yield found


def test_targets_are_padded_to_a_few_sizes_with_zeros():
    one = Targets(torch.tensor([3]), torch.tensor([2]), torch.tensor([[1.0, 2, 3, 4]]))
    lengths = {count: len(padded(with_so_many(one, count)).labels) for count in range(1100)}
    assert set(lengths.values()) == {64, 128, 256, 512, 1024, 2048} and (lengths[128], lengths[129]) == (128, 256)
    assert [values.sum() for values in padded(one)] == [3, 2, 10]


@pytest.mark.parametrize(
    "model", [MODELS[0], *(pytest.param(each, marks=pytest.mark.exhaustive) for each in MODELS[1:])]
)
def test_network_and_loss_are_one_graph_for_any_targets_and_progress(tiny, shapes, graphs, model):
    module, batch = training(tiny, model).module, DetectionDataModule(str(shapes), 64).sample_batch(4)
    module.prepare_loss(64)
    eager = ForwardPass(module.detector, module.loss, {})
    compiled = CompiledForwardPass(module.detector, module.loss, {}, 4, CPU)
    for number, count in enumerate([len(batch.targets.labels), 0, 1, 64, 65, 300]):
        compiled.set_progress(Progress(number / 6, 4 * number, number / 6))
        targets = with_so_many(batch.targets, count)
        with torch.autocast("cpu", torch.bfloat16):  # A GPU trains in mixed precision.
            torch.testing.assert_close(compiled(batch.images, targets), eager(batch.images, targets))
    compiled(batch.images[:3], with_so_many(batch.targets, 0))  # An epoch's last batch may be short.
    assert len(graphs) == 1  # A graph break would make two of it.


@pytest.mark.exhaustive
def test_all_sizes_of_multi_scale_training_share_a_second_graph(shapes, graphs):
    module, batch = DetectionModule(tiny_detector()), DetectionDataModule(str(shapes), 64).sample_batch(4)
    module.prepare_loss(64)
    step = CompiledForwardPass(module.detector, module.loss, {}, 4, CPU)
    for height, width in [(64, 64), (96, 96), (128, 128), (160, 160)]:
        step(torch.rand(4, 3, height, width), batch.targets)
    assert len(graphs) == 2


@pytest.mark.exhaustive
def test_modules_that_read_the_progress_are_not_compiled_again_and_again(shapes, graphs):
    module = DetectionModule(tiny_detector(dropout="block", extra_losses={"prior": "prior"}))
    module.prepare_loss(64)
    batch, counts = DetectionDataModule(str(shapes), 64).sample_batch(4), []
    step = CompiledForwardPass(module.detector, module.loss, {}, 4, CPU)
    for number, count in enumerate([3, 100, 1, 0, 200, 300]):
        step.set_progress(Progress(number / 6, 4 * number))
        step(batch.images, with_so_many(batch.targets, count))
        counts.append(len(graphs))
    assert counts[1] > 0 and set(counts[1:]) == {counts[1]}


@pytest.mark.exhaustive
def test_the_compilers_own_kernels_give_the_eager_losses(shapes):
    module, batch = DetectionModule(tiny_detector()), DetectionDataModule(str(shapes), 64).sample_batch(4)
    module.prepare_loss(64)
    eager = ForwardPass(module.detector, module.loss, {})
    compiled = CompiledForwardPass(module.detector, module.loss, {}, 4, CPU)
    for count in (len(batch.targets.labels), 0, 100):
        targets = with_so_many(batch.targets, count)
        torch.testing.assert_close(compiled(batch.images, targets), eager(batch.images, targets), rtol=1e-3, atol=1e-5)


@pytest.mark.exhaustive
def test_two_processes_train_compiled_as_they_do_eagerly(tiny):
    """`aot_eager` traces the backward pass too. Gradients are accumulated, and the batches rendered on the device."""
    Path("traced.py").write_text(
        "import sys, torch\nfrom yolov5_lit.cli.main import main\n"
        "torch.compiler.set_stance(force_backend='aot_eager')\nmain(sys.argv[1:])\n"
    )
    settings = ["train", *tiny, "trainer.devices=2", "data.render_on_device=true", "hyp.nominal_batch_size=8"]
    settings += ["ablation=[no_warmup,fp32]", "trainer.max_epochs=1"]
    for name in ("false", "true"):
        run_process([sys.executable, "traced.py", *settings, f"compile={name}", f"output_dir={name}"])
    eager, compiled = (read_csv(Path(name, "metrics.csv"))[-1] for name in ("false", "true"))
    for column in ("train/box_loss", "train/obj_loss", "train/gradient_norm"):
        assert float(compiled[column]) == pytest.approx(float(eager[column]), rel=1e-2)


def test_on_a_gpu_the_step_is_compiled_for_replay(monkeypatch):
    modes = []
    monkeypatch.setattr(torch, "compile", lambda function, mode: modes.append(mode))
    for device in ("cuda", "cpu"):
        CompiledForwardPass(tiny_detector(), torch.nn.Identity(), {}, 4, torch.device(device))
    assert modes == ["reduce-overhead", None]


def test_gradients_and_logged_losses_survive_a_replay_that_overwrites_its_results(tiny, monkeypatch):
    """As a CUDA graph does, each step here destroys the results of the step before, and the gradients that it made."""
    handed_out = []

    def compile(function, mode):
        def replay(step, images, targets):
            for tensor in handed_out:
                tensor.data.fill_(float("nan") if tensor.is_floating_point() else -999)
            handed_out.clear()
            result = function(step, images, targets)
            handed_out.extend([*result.terms.values(), *result.counts.values()])
            new.update(each for each in step.detector.parameters() if each.grad is None)
            return result

        return replay

    def note_gradient(parameter):
        if parameter in new:  # Only a parameter without a gradient takes over the graph's memory.
            new.remove(parameter)
            handed_out.append(parameter.grad)

    new, results = set(), []
    monkeypatch.setattr(torch, "compile", compile)
    for name in ("false", "true"):
        run = training(
            tiny, "yolov5n", "ablation=no_warmup", "hyp.nominal_batch_size=12", f"compile={name}", f"output_dir={name}"
        )
        for parameter in run.module.detector.parameters():
            parameter.register_post_accumulate_grad_hook(note_gradient)
        run.run()
        results.append((load_weights(Path(name, "last.ckpt")).state, run.module.epoch_metrics))
    assert len(handed_out) > 50
    torch.testing.assert_close(*results)


class ForbidHostTensors(TorchFunctionMode):
    """A CUDA graph cannot hold any work of the host, not even on a single number."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        assert all(each.is_meta for each in tree_leaves([args, result]) if isinstance(each, torch.Tensor)), function
        return result


class ForbidUploads(TorchFunctionMode):
    """Copying Python's numbers or a host's tensor to the device makes the host wait as well."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
            assert not any(each.is_cpu and each.ndim for each in tensors), function
            if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
                assert isinstance(args[-1], torch.Tensor), function
            if function is torch.Tensor.__getitem__ and isinstance(args[1], tuple | list):
                assert not any(isinstance(index, list) for index in (args[1], *args[1])), function
        return result


@pytest.mark.parametrize(
    ("model", "recipe"), [("yolov5n", "scratch"), ("yolov8n", "fast"), ("yolo11n", "scratch"), ("yolo26n", "yolov8")]
)
def test_a_whole_step_never_waits_for_the_device(tiny, monkeypatch, model, recipe):
    """Tensors on the meta device have no values. Reading one back raises, and so does a shape that depends on one."""
    settings = [f"hyp={recipe}", "data.render_on_device=true", "hyp.mixup=0.5", "hyp.close_mosaic_epochs=0"]
    settings += ["hyp.optimizer=musgd"] * (recipe == "yolov8")
    run = training(tiny, model, *settings, "hyp.nominal_batch_size=8", "data.most_images=4", "output_dir=run")
    module, trainer = run.module, run.trainer
    trainer.fit(module, datamodule=run.data)
    loader = trainer.train_dataloader
    batch = move_data_to_device(loader.dataset[next(iter(loader.sampler))], META)
    render = DeviceRenderer(loader.dataset.store, True, 4, META)
    trainer.strategy.optimizers = [module.to(META).configure_optimizers()]
    module.on_train_start()
    module.on_train_epoch_start()
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # The meta device has none to turn off.
    with ForbidUploads():
        for index in range(2):
            module.training_step(batch._replace(images=render(batch.images)), index)
    assert module.gradient_norms.count >= 1 and module.losses.count == 2
    images = render(batch.images)
    with ForbidHostTensors():
        module._forward_pass(images, batch.targets)
