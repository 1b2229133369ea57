"""The code that only a GPU runs by default, run here without one."""

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision

from tests.helpers import tiny_detector
from yolov5_lit import DetectionDataModule, DetectionModule, Optimisation
from yolov5_lit.structures import Targets
from yolov5_lit.training.compiling import LossStep


def module_and_batch(shapes):
    module = DetectionModule(tiny_detector())
    module.prepare_loss(64)
    return module, DetectionDataModule(str(shapes), 64).sample_batch(4)


def test_network_and_loss_read_no_value_back_and_make_nothing_on_another_device(shapes):
    """Meta tensors have no values, so either would raise."""
    module, batch = module_and_batch(shapes)
    module.to("meta")
    terms, _ = module.loss(module(batch.images.to("meta")), Targets(*(each.to("meta") for each in batch.targets)))
    sum(terms.values()).backward()
    assert all(parameter.grad.is_meta for parameter in module.detector.parameters())


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_fp16s_loss_scale_is_undone_before_clipping_and_an_overflow_is_skipped(shapes, optimizer):
    class Norms(Callback):
        def __init__(self):
            self.seen = []

        def on_before_optimizer_step(self, trainer, module, optimizer):
            self.seen.append(torch.nn.utils.get_total_norm([each.grad for each in module.detector.parameters()]).item())

    def first_norms(scale):
        scaler, norms = torch.amp.GradScaler("cpu", init_scale=scale, backoff_factor=2**-20), Norms()
        module = DetectionModule(tiny_detector(), Optimisation(optimizer=optimizer, nominal_batch_size=None))
        options = {
            "accelerator": "cpu",
            "max_epochs": 1,
            "limit_train_batches": 2,
            "limit_val_batches": 0,
            "logger": False,
        }
        trainer = Trainer(
            plugins=MixedPrecision("16-mixed", "cpu", scaler), callbacks=norms, enable_checkpointing=False, **options
        )
        trainer.fit(module, datamodule=DetectionDataModule(str(shapes), 64, 4))
        assert all(parameter.isfinite().all() for parameter in module.detector.parameters())
        return torch.tensor(norms.seen)

    assert first_norms(2.0**10)[0].item() == pytest.approx(first_norms(2.0**7)[0].item(), rel=0.05)
    assert first_norms(2.0**30).isfinite().tolist() == [False, True]


@pytest.mark.exhaustive
def test_the_compiled_step_equals_the_eager_one_for_any_number_of_targets(shapes):
    module, batch = module_and_batch(shapes)
    eager, compiled = (LossStep(module.detector, module.loss, compile, full_batch=4) for compile in (False, True))
    for count in (len(batch.targets.labels), 1, 0):
        targets = Targets(*(values[:count] for values in batch.targets))
        torch.testing.assert_close(compiled(batch.images, targets), eager(batch.images, targets), rtol=1e-3, atol=1e-5)
