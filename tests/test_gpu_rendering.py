"""Rendering on the device, with the CPU as the device. The loader's own rendering, by OpenCV, is the oracle."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from PIL import Image

from benchmarks.kill_and_resume import are_identical
from tests.helpers import cli, command, read_csv, run_process
from tests.test_resume import PENDING, crashed
from yolov5_lit import Augmentation, DetectionDataModule, hardware
from yolov5_lit.data.augment import device
from yolov5_lit.data.augment.device import DeviceRenderer, fits_on_device
from yolov5_lit.data.augment.library import LibraryTransforms
from yolov5_lit.data.batches import UnrenderedBatches
from yolov5_lit.structures import Sample

CPU, SIZE, BATCH = torch.device("cpu"), 96, 8
NO_COLOUR = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
WILD = {"degrees": 40, "shear": 10, "scale": 0.9, "translate": 0.4, "flipud": 0.5}
RECIPES = {
    "default": {},
    "wild": WILD,
    "perspective": WILD | {"perspective": 0.001},
    "mixing": {"mosaic": 0.6, "mixup": 0.6, "cutmix": 0.3, "mixup_beta": 1},
    "copy_paste": {"copy_paste": 0.1, "mixup": 0.5},
    "shifted_hue": {"shift_hue": True, "hsv_h": 0.4, "own_image_first": True},
    "multiplied_hue": {"hsv_h": 0.9},
    "grey": {"albumentations": [{"_target_": "ToGray", "p": 0.5}], "mixup": 0.5},
    "transposed": {"albumentations": [{"_target_": "Transpose", "p": 0.5}]},
    "partners": {"albumentations": [{"_target_": "HistogramMatching", "p": 0.5}]},
}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Images of noise in all shapes, on which a pixel that is taken from the wrong place cannot go unnoticed."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for split in ("train", "val"):
        (folder / split).mkdir()
        for index, shape in enumerate([(96, 96), (96, 11), (3, 96), *((side, 96) for side in range(20, 90, 9))]):
            Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8)).save(folder / split / f"{index}.png")
            (folder / split / f"{index}.txt").write_text("0 .1 .1 .5 .2 .3 .9\n" * (index % 3))
    return folder


def rendered_both_ways(path, changes, target=CPU, compile=False, **settings):
    """Yields each batch as the loader renders it, and as the device does from stored and from streamed images."""
    data = DetectionDataModule(str(path), SIZE, augmentation=Augmentation(**changes), **settings)
    plain, sampler = data._training_source(cache=True, batch_size=BATCH, epochs=1)
    ways = [
        (UnrenderedBatches(**vars(plain), is_on_device=each), DeviceRenderer(plain.store, each, BATCH, target, compile))
        for each in (True, False)
    ]
    for request in sampler:
        batches = [(move_data_to_device(source[request], target), render) for source, render in ways]
        yield plain[request], *(batch._replace(images=render(batch.images)) for batch, render in batches)


def differences(first, second):
    return (first.images.cpu().float() - second.images.cpu()).abs()


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_device_renders_what_the_loader_would(shapes, recipe):
    for expected, stored, streamed in rendered_both_ways(shapes, RECIPES[recipe]):
        torch.testing.assert_close(stored[1:], expected[1:], atol=0, rtol=0)
        assert stored.images.dtype == torch.uint8
        assert stored.images.is_contiguous(memory_format=torch.channels_last)
        assert differences(stored, expected).mean(dim=(1, 2, 3)).max() < 1
        torch.testing.assert_close(streamed, stored, atol=0, rtol=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("recipe", ["default", "wild", "perspective", "mixing", "copy_paste", "rect"])
def test_every_pixel_comes_from_the_right_place(noise, monkeypatch, recipe, seed):
    monkeypatch.setattr(device, "_UPLOAD_PIXELS", 1000)
    changes = RECIPES.get(recipe, {}) | NO_COLOUR
    for expected, stored, streamed in rendered_both_ways(noise, changes, seed=seed, rect=recipe == "rect"):
        assert differences(stored, expected).max() <= 8  # OpenCV 4 rounds a position to 1/32 of a pixel.
        assert torch.equal(streamed.images, stored.images)


@pytest.mark.exhaustive
def test_the_compiled_renderer_renders_the_same(shapes):
    for expected, stored, _ in rendered_both_ways(shapes, RECIPES["mixing"], compile=True, most_images=16):
        assert differences(stored, expected).mean(dim=(1, 2, 3)).max() < 1


def test_with_stored_images_an_order_holds_no_pixels(shapes):
    data = DetectionDataModule(str(shapes), SIZE, augmentation=Augmentation(mixup=1, albumentations=[]))
    plain, sampler = data._training_source(cache=True, batch_size=BATCH, epochs=1)
    plain.store.pixels = None  # The loader must not even read them.
    assert UnrenderedBatches(**vars(plain), is_on_device=True)[next(iter(sampler))].images.pixels is None


@pytest.mark.parametrize("share_seed", [False, True])
def test_the_pipeline_foretells_exactly_which_samples_it_changes(share_seed):
    specs = [{"_target_": name, "p": p} for name, p in [("InvertImg", 0), ("Blur", 0.1), ("ToGray", 0.3)]]
    library = LibraryTransforms(specs, share_seed=share_seed)
    sample = Sample(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8), np.zeros((0, 4)), np.zeros(0, int))
    changed = [not np.array_equal(library(sample, seed).image, sample.image) for seed in range(200)]
    assert [library.may_change(seed) for seed in range(200)] == changed and 40 < sum(changed) < 100
    assert LibraryTransforms([{"_target_": "OneOf", "transforms": specs, "p": 0.01}]).may_change(0)


def test_images_are_stored_only_if_they_are_cached_and_leave_room_for_training(shapes, monkeypatch):
    data = DetectionDataModule(str(shapes), SIZE)
    cached, uncached = (data._training_source(cache, BATCH, epochs=1)[0].store for cache in (True, False))
    assert fits_on_device(cached, CPU) and not fits_on_device(uncached, CPU)
    monkeypatch.setattr(hardware, "memory_bytes", lambda _: 4 * cached.all_pixels.nbytes)
    assert not fits_on_device(cached, CPU)


def test_a_run_learns_as_with_the_loader_and_resumes_to_the_same_bits(tiny):
    settings = [*tiny, *PENDING, "trainer.precision=32", "hyp.mixup=0.3"]
    assert cli("train", *settings, "output_dir=loader") == 0
    assert cli("train", *settings, "data.render_on_device=true", "data.workers=1", "output_dir=device") == 0
    losses = [float(read_csv(Path(name, "metrics.csv"))[-1]["train/box_loss"]) for name in ("loader", "device")]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.02)

    broken = crashed(*settings, "data.render_on_device=true")
    assert cli("train", "resume=broken", "data.cache=false") == 0  # From here on the images are streamed.
    assert are_identical(Path("device"), broken)


@pytest.mark.exhaustive
def test_two_processes_render_the_batches_that_one_does(tiny):
    """The weights do not move and BatchNorm is frozen, so the sum of the losses depends on the pixels alone."""
    settings = ["train", *tiny, "data.render_on_device=true", "data.most_images=16", "hyp.freeze=[backbone,neck]"]
    settings += ["hyp.lr0=1e-12", "hyp.mixup=0.5", "ablation=[no_warmup,fp32]"]
    assert cli(*settings, "output_dir=one") == 0
    output = run_process(command(*settings, "trainer.devices=2", "output_dir=two"))
    assert "are stored there" in output
    one, two = (read_csv(Path(name, "metrics.csv"))[-1] for name in ("one", "two"))
    for column in ("train/obj_loss", "train/matches_stride_8"):
        assert float(two[column]) == pytest.approx(float(one[column]), rel=1e-5)
