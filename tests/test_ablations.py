"""The contract of every file in `conf/ablation/`: it composes, trains, saves, reloads, and does what it names."""

from functools import cached_property
from pathlib import Path

import pytest
import timm
import torch
from lightning import Callback
from timm.layers.cbam import CbamModule
from timm.layers.coord_attn import CoordAttn
from timm.layers.eca import EcaModule
from torch import nn
from torchvision.ops import SqueezeExcitation

from tests.helpers import TINY, quick_or_exhaustive, tiny_detector
from tests.test_ops import random_boxes
from yolov5_lit import compose, load_weights, save_weights
from yolov5_lit.blocks.csp import BottleneckCSP, ResidualStack
from yolov5_lit.blocks.pooling import SPP
from yolov5_lit.blocks.stems import Focus
from yolov5_lit.families.yolov4.freebies import DropPath
from yolov5_lit.families.yolov4.necks import SFAM, AdaptiveSum, NormalisedSum
from yolov5_lit.families.yolov4.specials import ASPP, RFB, SAM
from yolov5_lit.families.yolov7.head import Implicit
from yolov5_lit.families.yolov8.attention import C2PSA, PSA
from yolov5_lit.families.yolov8.blocks import C2f, C3k, C3k2, ResidualSPPF
from yolov5_lit.families.yolox.head import DecoupledHead
from yolov5_lit.files import CONF
from yolov5_lit.models.cost import count_parameters
from yolov5_lit.weights.format import Weights
from yolov5_lit.workflows.training import Training

PROBE = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


class Observed(Callback):
    """Two optimiser steps with some settings, and what could be seen of them."""

    def __init__(self, settings, folder):
        self.images, self.rates, self.inputs = [], [], []
        self.training = Training(compose(*settings, f"output_dir={folder}"), callbacks=[self])
        self.module = self.training.module
        self.start = {name: tensor.clone() for name, tensor in self.module.detector.state_dict().items()}
        self.module.detector.head.register_forward_hook(self.see_head)
        self.training.run()
        self.model = load_weights(folder / "best.safetensors").detector()
        history = self.training.recorder.history
        self.metrics = {name: sum(row[name] for row in history) for name in history[0] if name.startswith("train/")}

    def see_head(self, head, maps, output):
        if head.training:
            self.inputs.append((output.grids[0].rows, output.logits.dtype))

    def __deepcopy__(self, memo):
        return self  # the hook is copied with the model

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.images.append(batch.images)
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_validation_batch_start(self, trainer, module, batch, index):
        self.letterboxed = [*getattr(self, "letterboxed", []), batch.images]

    def layers(self, kind):
        return [module for module in self.model.modules() if type(module) is kind]

    @cached_property
    def pairs(self):
        return sum(value for name, value in self.metrics.items() if name.startswith("train/matches"))

    @cached_property
    def kept_by_nms(self):
        found = self.module.nms(
            random_boxes(0, 200, 40), torch.rand(200, 3, generator=torch.Generator().manual_seed(0))
        )
        return found.boxes.tolist(), found.scores.tolist()


def changes(metric):
    """On the same images, from the same weights."""
    return lambda a, b: same_images(a, b) and a.metrics[f"train/{metric}"] != b.metrics[f"train/{metric}"]


def same_images(a, b):
    return all(map(torch.equal, a.images, b.images))


def other_images(a, b):
    return not same_images(a, b)


def activation(kind):
    return lambda a, b: len(a.layers(kind)) == len(b.layers(nn.SiLU)) and not a.layers(nn.SiLU)


def optimiser(kind):
    return lambda a, b: type(a.training.trainer.optimizers[0]).__name__ == kind and changes("obj_loss")(a, b)


def other_nms(a, b):
    return a.kept_by_nms != b.kept_by_nms


def moved(run, name):
    return not torch.equal(run.start[name], run.module.detector.state_dict()[name])


def fills(run):
    return {int(batch[0, 0, 0, 0]) for batch in run.letterboxed if batch.shape[2] != batch.shape[3]}


def is_square(run):
    return all(batch.shape[2] == batch.shape[3] for batch in run.letterboxed)


def is_average(run):
    return not torch.equal(run.model.head.convs.p3.bias, run.module.detector.head.convs.p3.bias)


def is_partly_hidden(a, b):
    return 0 < (torch.cat(a.images) != torch.cat(b.images)).float().mean() < 0.5


def has(kind, count):
    """With weights that all learn."""

    def holds(a, b):
        names = [
            f"{path}.{name}"
            for path, module in a.model.named_modules()
            if type(module) is kind
            for name, _ in module.named_parameters()
        ]
        return len(a.layers(kind)) == count and sum(moved(a, name) for name in names) > 0.8 * len(names)

    return holds


def gates_only_the_head(a, b):
    """The baseline's weights start the same, and every feature map reaches the head scaled by gates between 0 and 1."""
    plain = a.model.neck(a.model.backbone(PROBE)[1:])
    gates = [gated[x != 0] / x[x != 0] for gated, x in zip(a.model(PROBE).features, plain, strict=True)]
    starts_alike = all(torch.equal(a.start[name], tensor) for name, tensor in b.start.items())
    return starts_alike and all(0 < each.min() <= each.max() < 1 for each in gates)


# For each ablation: what must hold between it and the baseline, then settings that both get.
CONTRACTS = {
    "spp": (lambda a, b: a.layers(SPP) and not b.layers(SPP),),
    "no_spp": (lambda a, b: isinstance(a.model.backbone.stages.p5.pooling, nn.Identity),),
    "focus": (lambda a, b: a.layers(Focus) and count_parameters(a.model) == count_parameters(b.model),),
    "stem_3x3": (lambda a, b: a.model.backbone.stem.conv.kernel_size == (3, 3),),
    "bottleneck_csp": (lambda a, b: len(a.layers(BottleneckCSP)) == 8,),
    "no_csp": (lambda a, b: len(a.layers(ResidualStack)) == 8,),
    "fpn_only": (lambda a, b: len(a.model.neck.top_down) == 2 and not len(a.model.neck.bottom_up),),
    "pan_add": (
        lambda a, b: (
            2 * a.model.neck.top_down.p3.block.entry.conv.in_channels
            == b.model.neck.top_down.p3.block.entry.conv.in_channels
        ),
    ),
    "no_fusion": (
        lambda a, b: (
            not a.model.neck([torch.ones(1, 16, 4, 4), torch.ones(1, 32, 2, 2), torch.full((1, 64, 1, 1), torch.nan)])[
                0
            ]
            .isnan()
            .any()
        ),
    ),
    "v5_layout": (lambda a, b: a.layers(Focus) and isinstance(a.model.backbone.stages.p5[1], SPP),),
    "p2": (lambda a, b: a.model.strides == [4, 8, 16, 32] and a.metrics["train/matches_stride_4"] > 0,),
    "relu": (activation(nn.ReLU),),
    "leaky": (activation(nn.LeakyReLU),),
    "hardswish": (activation(nn.Hardswish),),
    "mish": (activation(nn.Mish),),
    "timm": (lambda a, b: [each.channels for each in a.model.backbone.features] == [64, 64, 128, 256, 512],),
    "timm_pretrained": (lambda a, b: (a.start["backbone.body.conv1.weight"] == 0.25).all(),),
    "old_centre": (changes("box_loss"),),
    "exp_size": (changes("box_loss"),),
    "centre_cell": (lambda a, b: a.pairs < b.pairs / 2,),
    "best_anchor": (lambda a, b: a.pairs < b.pairs / 2 and a.metrics["train/unmatched_targets"] == 0,),
    "iou_anchors": (lambda a, b: a.pairs != b.pairs and a.metrics["train/unmatched_targets"] == 0,),
    "anchor_t": (lambda a, b: a.pairs < b.pairs,),
    "no_autoanchor": (lambda a, b: moved(b, "head.anchors") and not moved(a, "head.anchors"), "hyp.anchor_t=1.2"),
    "force_autoanchor": (lambda a, b: moved(a, "head.anchors") and not moved(b, "head.anchors"),),
    "squared_error": (changes("box_loss"),),
    "iou": (changes("box_loss"),),
    "giou": (changes("box_loss"),),
    "diou": (changes("box_loss"),),
    "ciou": (changes("box_loss"), "ablation=giou"),
    "equal_levels": (lambda a, b: a.module.loss.level_weights.tolist() == [1, 1, 1] and changes("obj_loss")(a, b),),
    "autobalance": (lambda a, b: a.module.loss.level_weights[0] != 4 == b.module.loss.level_weights[0],),
    "gr": (lambda a, b: a.metrics["train/obj_loss"] > b.metrics["train/obj_loss"],),
    "focal": (lambda a, b: a.metrics["train/obj_loss"] < b.metrics["train/obj_loss"] / 2,),
    "label_smoothing": (changes("cls_loss"),),
    "positive_weights": (
        lambda a, b: all(a.metrics[f"train/{t}_loss"] > 1.2 * b.metrics[f"train/{t}_loss"] for t in ("obj", "cls")),
    ),
    "no_mosaic": (other_images,),
    "close_mosaic": (
        lambda a, b: list(map(torch.equal, a.images, b.images)) == [True] * 9 + [False],
        "trainer.max_epochs=10",
    ),
    "mixup": (other_images,),
    "copy_paste": (lambda a, b: other_images(a, b) and a.pairs > b.pairs,),
    "no_affine": (other_images,),
    "rotate": (other_images,),
    "no_hsv": (lambda a, b: other_images(a, b) and a.pairs == b.pairs,),
    "no_flip": (lambda a, b: other_images(a, b) and a.pairs == b.pairs,),
    "vertical_flip": (lambda a, b: other_images(a, b) and a.pairs == b.pairs,),
    "multi_scale": (lambda a, b: same_images(a, b) and a.inputs != b.inputs,),
    "albumentations": (other_images,),
    "no_warmup": (lambda a, b: a.rates[0] == 0.01 and b.rates[0] == 0,),
    "linear": (lambda a, b: a.rates[1] < b.rates[1], "trainer.max_epochs=3"),
    "cosine": (lambda a, b: a.rates[1] > b.rates[1], "trainer.max_epochs=3", "hyp=scratch_low"),
    "no_ema": (lambda a, b: is_average(b) and not is_average(a),),
    "sgd": (optimiser("SGD"), "ablation=adam"),
    "adam": (optimiser("Adam"),),
    "adamw": (optimiser("AdamW"),),
    "muon": (optimiser("MuonWithAdamW"),),
    "musgd": (optimiser("MuSGD"), "hyp.warmup_min_batches=0", "hyp.warmup_epochs=0"),
    "fp32": (lambda a, b: (a.inputs[0][1], b.inputs[0][1]) == (torch.float32, torch.bfloat16), "experiment=bf16.yaml"),
    "freeze_backbone": (lambda a, b: moved(b, "backbone.stem.norm.bias") and not moved(a, "backbone.stem.norm.bias"),),
    "square_letterbox": (lambda a, b: is_square(a) and not is_square(b),),
    "minimal_letterbox": (lambda a, b: is_square(b) and not is_square(a), "ablation=square_letterbox"),
    "black_padding": (lambda a, b: (fills(a), fills(b)) == ({0}, {114}),),
    "grey_padding": (lambda a, b: (fills(a), fills(b)) == ({114}, {0}), "ablation=black_padding"),
    "per_class_nms": (other_nms, "ablation=agnostic_nms"),
    "agnostic_nms": (other_nms,),
    "merge_nms": (lambda a, b: other_nms(a, b) and a.kept_by_nms[1] == b.kept_by_nms[1],),
    "diou_nms": (other_nms,),
    "soft_nms": (other_nms,),
    **dict.fromkeys(["cutout", "random_erasing", "hide_and_seek", "gridmask"], (is_partly_hidden,)),
    "cutmix": (lambda a, b: other_images(a, b) and a.pairs != b.pairs,),
    "dropblock": (lambda a, b: changes("obj_loss")(a, b) and a.module.detector.dropout[0].progress.fraction == 0.5,),
    "spatial_dropout": (changes("obj_loss"),),
    "drop_path": (lambda a, b: changes("obj_loss")(a, b) and len(a.layers(DropPath)) == 4,),
    "weighted_residuals": (lambda a, b: moved(a, "backbone.stages.p2.block.bottlenecks.0.add.change_scale"),),
    "hard_examples": (lambda a, b: a.metrics["train/obj_loss"] < b.metrics["train/obj_loss"],),
    "distillation": (
        lambda a, b: a.metrics["train/distillation_loss"] > 0 and changes("gradient_norm")(a, b),
        "hyp.teacher=teacher.safetensors",
    ),
    "self_adversarial": (
        changes("obj_loss"),
        "hyp.warmup_min_batches=0",
        "hyp.warmup_epochs=0",
        "trainer.max_epochs=6",
    ),
    "cmbn": (
        changes("obj_loss"),
        *("hyp.nominal_batch_size=12", "hyp.warmup_min_batches=0", "hyp.warmup_epochs=0", "trainer.max_epochs=4"),
    ),
    "aspp": (has(ASPP, 1),),
    "rfb": (has(RFB, 1),),
    "se": (has(SqueezeExcitation, 3),),
    "sam": (has(SAM, 3),),
    "cbam": (lambda a, b: has(CbamModule, 3)(a, b) and gates_only_the_head(a, b),),
    "eca": (lambda a, b: has(EcaModule, 3)(a, b) and gates_only_the_head(a, b),),
    "coordinate_attention": (lambda a, b: has(CoordAttn, 3)(a, b) and gates_only_the_head(a, b),),
    "sfam": (has(SFAM, 1),),
    "asff": (has(AdaptiveSum, 3),),
    "bifpn": (has(NormalisedSum, 8),),
    "prelu": (activation(nn.PReLU),),
    "relu6": (activation(nn.ReLU6),),
    "selu": (activation(nn.SELU),),
    "decoupled_head": (lambda a, b: has(DecoupledHead, 1)(a, b) and a.pairs == b.pairs,),
    "anchor_free": (
        lambda a, b: a.model.anchors is None and 0 < a.pairs < b.pairs and a.module.loss.gains["box"] == 5,
    ),
    "task_aligned": (lambda a, b: a.model.anchors is None and a.metrics["train/dfl_loss"] > 0 < a.pairs,),
    "c2f": (lambda a, b: has(C2f, 8)(a, b) and not list(a.model.neck.reduce.parameters()),),
    "c3k2": (lambda a, b: has(C3k2, 8)(a, b) and len(a.layers(C3k)) == 3,),
    "c2psa": (has(C2PSA, 1),),
    "yolo26_blocks": (lambda a, b: [len(a.layers(kind)) for kind in (C3k, PSA, ResidualSPPF)] == [5, 1, 1],),
    "depthwise_classes": (
        lambda a, b: [sum(conv.groups > 1 for conv in run.layers(nn.Conv2d)) for run in (a, b)] == [6, 0],
        "ablation=task_aligned",
    ),
    "no_dfl": (lambda a, b: a.model(PROBE).box_logits.shape[2] == 4 and a.metrics["train/l1_loss"] > 0,),
    "one_to_one": (
        lambda a, b: a.metrics["train/one_to_one_cls"] > 0 and moved(a, "head.one_to_one.classes.p3.2.bias"),
    ),
    "no_nms": (other_nms, "experiment=dual.yaml"),
    "implicit_head": (has(Implicit, 3),),
    "ota": (lambda a, b: 0 < a.pairs < b.pairs,),
    "softmax_classes": (changes("cls_loss"),),
    "ignore_overlapping": (changes("obj_loss"), "model.assigner.rule=best_iou", "hyp.autoanchor=always"),
    "iou_kmeans": (lambda a, b: not torch.equal(a.model.anchors, b.model.anchors), "hyp.autoanchor=always"),
}


@pytest.fixture(scope="module")
def observe(shapes, tmp_path_factory):
    runs = {}

    def observed(*settings):
        if settings not in runs:
            common = [
                *TINY,
                f"data.path={shapes}",
                "data.image_size=160",
                "data.batch_size=6",
                "trainer.accelerator=cpu",
            ]
            common += [
                "trainer.max_epochs=2",
                "trainer.limit_train_batches=1",
                "hyp.nominal_batch_size=6",
                "score.best_by=last",
            ]
            runs[settings] = Observed([*common, *settings], tmp_path_factory.mktemp("run"))
        return runs[settings]

    return observed


SWITCHES = sorted(file.stem for file in (CONF / "ablation").glob("*.yaml"))
QUICK = """spp fpn_only p2 mish timm cbam centre_cell giou focal no_mosaic mixup multi_scale no_ema muon merge_nms
cutout dropblock distillation bifpn anchor_free ota task_aligned yolo26_blocks one_to_one"""


def test_every_switch_has_a_contract():
    assert sorted(CONTRACTS) == SWITCHES


@pytest.mark.parametrize("name", quick_or_exhaustive(SWITCHES, QUICK))
def test_contract(name, observe, tmp_path, monkeypatch):
    file = CONF / "ablation" / f"{name}.yaml"
    monkeypatch.chdir(tmp_path)
    Path("bf16.yaml").write_text("trainer: {precision: bf16-mixed}\n")
    Path("dual.yaml").write_text("defaults: [/ablation/one_to_one@_global_]\n")
    save_weights(Weights.of(tiny_detector(seed=1), 160), "teacher.safetensors")
    # Stands in for the download, which only the start of a training may ask for.
    downloads = []
    monkeypatch.setattr(
        timm.models._builder,
        "load_pretrained",
        lambda model, *_, **__: downloads.append(model.conv1.weight.data.fill_(0.25)),
    )

    holds, *settings = CONTRACTS[file.stem]
    variant = observe(*settings, f"ablation={file.stem}")
    assert variant.training.trainer.global_step >= 2
    assert torch.equal(variant.model(PROBE).logits, variant.module.average.model.eval()(PROBE).logits)
    assert holds(variant, observe(*settings))
    assert len([line for line in file.read_text().splitlines() if line.startswith("#")]) == 3  # package, what, why
    assert not downloads or file.stem == "timm_pretrained"
