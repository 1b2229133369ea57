"""What only a GPU can show. Without one, these are skipped."""

from copy import deepcopy

import pytest
import torch
from lightning import Callback
from torch._dynamo.utils import counters

from tests.helpers import TINY, cli, command, read_csv, read_json, run_process, tiny_detector
from tests.test_gpu_rendering import RECIPES, differences, rendered_both_ways
from yolov5_lit import NMS, DetectionDataModule, DetectionModule, Predictor, compose, load_study
from yolov5_lit.data.generated import generated_dataset, write_shapes
from yolov5_lit.structures import Targets
from yolov5_lit.training.batch_size import bytes_an_image
from yolov5_lit.workflows.training import Training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        (["trainer.precision=32-true"], "32-true"),
        (["trainer.precision=bf16-mixed"], "bf16-mixed"),
        (["trainer.precision=16-mixed"], "16-mixed"),
        (["trainer.precision=bf16-mixed", "data.render_on_device=true"], "bf16-mixed"),
        (["trainer.precision=32-true", "hyp.multi_scale=true", "trainer.benchmark=false"], "32-true"),
    ],
)
def test_training_learns(tmp_path, settings, precision):
    assert cli("train", "model=yolov5n", "hyp=fast", *settings, f"output_dir={tmp_path}") == 0
    record = read_json(tmp_path / "run.json")
    assert (record["effective"]["precision"], record["hardware"]["device"]) == (precision, torch.cuda.get_device_name())
    assert read_json(tmp_path / "metrics.json")["map50"] > 0.8


def test_the_padded_loss_equals_the_cpu_loss(shapes, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    batch = DetectionDataModule(str(shapes), 128).sample_batch(8)
    module = DetectionModule(tiny_detector())
    module.prepare_loss(128)
    results = []
    for device in ("cpu", "cuda"):
        module.to(device).zero_grad()
        terms, counts, _ = module.loss(module(batch.images.to(device)), Targets(*(x.to(device) for x in batch.targets)))
        sum(terms.values()).backward()
        results.append((terms, counts, [each.grad.clone() for each in module.detector.head.parameters()]))
    torch.testing.assert_close(*results, check_device=False, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("recipe", ["default", "perspective", "mixing", "copy_paste", "shifted_hue"])
def test_the_gpu_renders_what_the_loader_would(shapes, recipe):
    for expected, stored, streamed in rendered_both_ways(shapes, RECIPES[recipe], torch.device("cuda")):
        assert differences(stored, expected).mean(dim=(1, 2, 3)).max() < 1
        assert torch.equal(streamed.images, stored.images)


def test_a_replayed_run_with_gradient_accumulation_follows_the_eager_one(tmp_path):
    settings = [*TINY, "data.render_on_device=true", "data.most_images=64", "hyp.nominal_batch_size=12"]
    settings += ["ablation=[no_warmup,fp32]", "trainer.max_epochs=2"]
    counters.clear()
    for name in ("false", "true"):
        assert cli("train", *settings, f"compile={name}", f"output_dir={tmp_path / name}") == 0
    assert counters["stats"]["unique_graphs"] and not counters["graph_break"]
    assert not counters["inductor"]["cudagraph_skips"]
    eager, replayed = (read_csv(tmp_path / name / "metrics.csv")[-1] for name in ("false", "true"))
    for column in ("train/box_loss", "train/obj_loss", "train/matches_stride_8", "val/obj_loss"):
        assert float(replayed[column]) == pytest.approx(float(eager[column]), rel=0.05)


@pytest.mark.parametrize("settings", [["hyp=scratch"], ["hyp=fast", "data.render_on_device=true", "hyp.mixup=0.5"]])
def test_a_step_never_waits_for_the_device(tmp_path, settings):
    class ForbidWaiting(Callback):
        """Watches from the start of one step to the end of a later one, so loading and rendering are included."""

        checked = 0

        def on_train_batch_start(self, trainer, module, batch, index):
            if 3 <= index < 12:
                assert batch.images.dtype == torch.uint8
                torch.cuda.set_sync_debug_mode("error")
                self.checked += 1

        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            if index == 11:
                torch.cuda.set_sync_debug_mode("default")

    callback = ForbidWaiting()
    quiet = "trainer.enable_progress_bar=false"  # The bar reads the losses twice a second.
    config = compose("model=yolov5n", *settings, quiet, "trainer.max_epochs=1", f"output_dir={tmp_path}")
    try:
        Training(config, callbacks=[callback]).run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert callback.checked == 9


def test_fp16_resumes_with_its_loss_scale(tmp_path):
    class Crash(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                raise MemoryError

    config = compose("model=yolov5n", "trainer.max_epochs=2", "trainer.precision=16-mixed", f"output_dir={tmp_path}")
    with pytest.raises(MemoryError):
        Training(config, callbacks=[Crash()]).run()
    checkpoint = torch.load(tmp_path / "last.ckpt", weights_only=True)
    checkpoint["MixedPrecision"]["scale"] = 8.0
    torch.save(checkpoint, tmp_path / "last.ckpt")
    assert cli("train", f"resume={tmp_path}") == 0
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["MixedPrecision"]["scale"] == 8.0
    assert [row["epoch"] for row in read_csv(tmp_path / "metrics.csv")] == ["0", "1"]


@pytest.mark.parametrize("nms", ["kind=greedy", "kind=merge", "kind=diou", "kind=soft", "whole_batch=true"])
def test_scores_agree_with_the_cpu(trained, tmp_path, nms):
    for device in ("cpu", "gpu"):
        settings = [f"trainer.accelerator={device}", "trainer.precision=32-true", f"nms.{nms}"]
        assert cli("val", f"weights={trained}/best.safetensors", *settings, f"output_dir={tmp_path / device}") == 0
    on_cpu, on_gpu = (read_json(tmp_path / device / "metrics.json")["map"] for device in ("cpu", "gpu"))
    assert on_cpu > 0.05
    assert on_gpu == pytest.approx(on_cpu, abs=2e-3)


def test_boxes_agree_with_the_cpu(trained):
    images = sorted((generated_dataset() / "images/val").iterdir())[:8]
    predictors = [Predictor(trained / "best.safetensors", device=each, precision="32") for each in ("cpu", "cuda")]
    for predictor in predictors:
        predictor.nms.min_score = 0.02
    for on_cpu, on_gpu in zip(*(predictor(images) for predictor in predictors), strict=True):
        assert on_gpu.boxes[0] == pytest.approx(on_cpu.boxes[0], abs=0.2)


@pytest.mark.parametrize(
    "settings",
    [
        "model=yolov8n",
        "model=yolo26n nms.kind=none data.render_on_device=true",
        "model=yolo11n trainer.precision=16-mixed",
        "model=yolox_nano",
        "model=yolov7_tiny",
        "model=yolov3_tiny hyp.autoanchor=always",
    ],
)
def test_the_other_families_learn(tmp_path, settings):
    assert cli("train", *settings.split(), "hyp=fast", f"output_dir={tmp_path}") == 0
    assert read_json(tmp_path / "metrics.json")["map50"] > 0.7


def test_yolo26_learns_when_it_is_replayed_with_a_short_last_batch(tmp_path):
    settings = ["model=yolo26n", "hyp=fast", "compile=true", "data.render_on_device=true", "data.most_images=381"]
    counters.clear()
    assert cli("train", *settings, f"output_dir={tmp_path}") == 0
    assert not counters["graph_break"] and not counters["inductor"]["cudagraph_skips"]
    assert read_json(tmp_path / "metrics.json")["map50"] > 0.7


def test_the_task_aligned_loss_and_musgd_equal_the_cpus(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = ["model=yolo26n", f"data.path={shapes}", "data.image_size=128", "data.batch_size=6", "compile=false"]
    settings += ["hyp.optimizer=musgd", "hyp.lr0=0.0001", "ablation=[fp32,no_warmup]", "data.render_on_device=false"]
    settings += ["hyp.nominal_batch_size=6", "trainer.max_epochs=1"]
    for device in ("cpu", "gpu"):
        assert cli("train", *settings, f"trainer={device}", f"output_dir={tmp_path / device}") == 0
    on_cpu, on_gpu = (read_csv(tmp_path / device / "metrics.csv")[0] for device in ("cpu", "gpu"))
    for column in ("train/box_loss", "train/cls_loss", "train/l1_loss", "train/one_to_one_cls"):
        assert float(on_gpu[column]) == pytest.approx(float(on_cpu[column]), rel=0.02)


def test_the_estimate_behind_batch_size_auto_is_not_too_low(tmp_path):
    data = write_shapes(tmp_path / "data", scale=4, train=64, val=4)
    settings = ["model=yolov5m", f"data.path={data}", "data.batch_size=auto", "trainer.max_epochs=1", "compile=false"]
    training = Training(compose(*settings, "trainer.benchmark=false", f"output_dir={tmp_path}/run"))
    estimate = training.data.batch_size * bytes_an_image(deepcopy(training.module.detector), 640, "bf16-mixed")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    training.run()
    assert estimate / 3 < torch.cuda.max_memory_allocated() - before < estimate + 2**30


def test_synchronised_batch_norm_learns_under_ddp(tmp_path):
    settings = ["model=yolov5n", "hyp=fast", "trainer.strategy=ddp", "trainer.sync_batchnorm=true"]
    run_process(command("train", *settings, "data.render_on_device=true", f"output_dir={tmp_path}"))
    assert read_json(tmp_path / "metrics.json")["map50"] > 0.8


@pytest.mark.parametrize("options", [{"tile": 96}, {"heatmap": True}, {"tta": True}])
def test_tiles_heatmaps_and_tta_agree_with_the_cpu(trained, options):
    image, nms = min((generated_dataset() / "images/val").iterdir()), NMS.for_prediction(min_score=0.02)
    on_cpu, on_gpu = (
        Predictor(trained / "best.safetensors", device=each, precision="32", nms=nms, **options)(image)
        for each in ("cpu", "cuda")
    )
    assert on_gpu.boxes[0] == pytest.approx(on_cpu.boxes[0], abs=0.2)
    if "heatmap" in options:
        assert on_cpu.fitted_heat.max() > 0.5 and abs(on_gpu.fitted_heat - on_cpu.fitted_heat).mean() < 0.02


def test_a_study_shares_the_gpu_and_times_its_variants_there(tmp_path):
    settings = ["model=yolov5n", "hyp=fast", "trainer.max_epochs=3", "variants=[fpn_only]", "seeds=[0,1]", "views=2"]
    assert cli("ablate", *settings, "parallel=2", f"output_dir={tmp_path}/study") == 0
    report = load_study(tmp_path / "study").report
    assert (report["map_mean"] > 0.1).all() and (report["latency_ms"] > 0).all()
    assert read_json(tmp_path / "study/timings.json")["settings"]["device"] == torch.cuda.get_device_name()
