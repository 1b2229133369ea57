"""The code that only a GPU runs by default, run here without one."""

from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision

from tests.helpers import cli, tiny_detector
from yolov5_lit import DetectionDataModule, DetectionModule, Optimisation, compose, hardware
from yolov5_lit.errors import UserError
from yolov5_lit.files import read_yaml
from yolov5_lit.hardware import without_tf32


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


def test_the_automatic_batch_size_follows_the_memory(monkeypatch):
    def chosen(gigabytes, *settings):
        monkeypatch.setattr(hardware, "memory_bytes", lambda device: gigabytes * 2**30)
        common = ["data.batch_size=auto", "data.image_size=640", "trainer.precision=32", "trainer.accelerator=cpu"]
        return compose(*common, *settings).data.batch_size

    assert [chosen(gigabytes) for gigabytes in (4, 8, 16, 80)] == [4, 8, 16, 64]  # about 0.4 GB an image
    assert chosen(8, "trainer.precision=bf16") > chosen(8) > chosen(8, "hyp.multi_scale=true")
    with pytest.raises(UserError, match="Not even one image"):
        chosen(1)


def test_the_automatic_batch_size_leaves_the_fast_recipe_its_steps(tiny):
    def chosen(epochs):
        settings = "hyp=fast", "data.batch_size=auto", "data.most_images=10", f"trainer.max_epochs={epochs}"
        return compose(*tiny, *settings).data.batch_size

    assert [chosen(epochs) for epochs in (2, 799, 800, 1600, 9000)] == [8, 8, 16, 32, 64]  # 800 x 10 / 16 = 500 steps


def test_a_run_stores_the_number_that_auto_stood_for(tiny):
    assert cli("train", *tiny, "data.batch_size=auto", "output_dir=run") == 0
    assert read_yaml(Path("run/config.yaml"))["data"]["batch_size"] == 64
    assert cli("train", *tiny, "data.batch_size=many") == 2
    assert cli("ablate", *tiny, "data.batch_size=auto", "variants=[spp]") == 2


def test_tf32_is_off_for_an_evaluation_only():
    with without_tf32():
        assert torch.backends.cudnn.enabled and not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
