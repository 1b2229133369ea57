import math

import pytest
import torch

from tests.helpers import tiny_detector
from yolov5_lit import ModelSpec, build_detector, compose, hardware
from yolov5_lit.blocks.joining import concatenate
from yolov5_lit.blocks.pooling import SPP, SPPF
from yolov5_lit.blocks.stems import Focus, conv_stem
from yolov5_lit.models.acceleration import accelerated
from yolov5_lit.models.cost import count_parameters


@pytest.mark.parametrize(
    ("name", "parameters"), [("yolov5n", 1872157), ("yolov5s6", 12626620), ("yolov5s_v5", 7276605)]
)
def test_published_parameter_counts(name, parameters):
    assert count_parameters(build_detector(compose(f"model={name}").model, list(map(str, range(80))))) == parameters


def test_sppf_computes_spp():
    spp, sppf, x = SPP(8, 8), SPPF(8, 8), torch.randn(2, 8, 17, 20)
    sppf.load_state_dict(spp.state_dict())
    assert torch.equal(spp(x), sppf(x))


def test_focus_computes_the_6x6_stem():
    wide, focus, x = conv_stem(3, 8), Focus(3, 8), torch.randn(2, 3, 16, 20)
    focus.mix.conv.weight.data = Focus.weight_from_6x6(wide.conv.weight.data)
    torch.testing.assert_close(focus(x), wide(x))
    assert torch.equal(Focus.weight_to_6x6(focus.mix.conv.weight.data), wide.conv.weight)


def test_concatenation_has_the_gradient_of_cat():
    maps = [torch.randn(2, width, 3, 3, dtype=torch.double, requires_grad=True) for width in (1, 3)]
    assert torch.autograd.gradcheck(lambda *each: concatenate(each), maps)


def test_folding_batch_norm_changes_no_output():
    detector, images = tiny_detector(), torch.rand(4, 3, 64, 96)
    for _ in range(30):
        detector(images)
    folded = detector.folded()
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images).logits, detector.eval()(images).logits, atol=1e-4, rtol=1e-4)


def test_each_prediction_has_the_cell_and_anchor_of_its_place_in_the_map():
    head = tiny_detector().head
    for conv in head.convs.values():
        conv.weight.data.fill_(1)
        conv.bias.data = torch.arange(24.0)
    maps = [
        torch.zeros(1, conv.in_channels, 64 // stride, 96 // stride)
        for conv, stride in zip(head.convs.values(), (8, 16, 32), strict=True)
    ]
    maps[1][0, 0, 3, 4] = 100
    output = head(maps)
    row = int((output.logits[0, :, 0] == 100 + 8).nonzero())  # the second anchor's first output
    assert [values[row].tolist() for values in output.priors] == [[4, 3], [16], [62, 45]]


def test_head_starts_from_the_priors():
    conv = build_detector(ModelSpec(width=1.0), ["a", "b", "c"]).head.convs.p4
    bias, spread = conv.bias.detach().view(3, 8), conv.in_channels**-0.5
    expected = torch.tensor([0, 0, 0, 0, math.log(8 / 40**2), *[math.log(0.6 / 2)] * 3]).expand(3, 8)
    torch.testing.assert_close(bias, expected, atol=spread, rtol=0)


@pytest.mark.parametrize("change", [{"stem": "focus"}, {"block": "residual"}, {"pooling": "none"}])
def test_variants_start_from_the_baselines_weights_in_unchanged_layers(change):
    baseline, variant, reseeded = (
        each.state_dict() for each in (tiny_detector(), tiny_detector(**change), tiny_detector(seed=1))
    )
    common = [name for name in baseline if name in variant and baseline[name].ndim == 4]
    assert {"head.convs.p3.weight", "neck.down.p4.conv.weight", "backbone.stages.p5.down.conv.weight"} <= set(common)
    assert all(torch.equal(baseline[name], variant[name]) for name in common)
    assert not any(torch.equal(baseline[name], reseeded[name]) for name in common)


@pytest.mark.parametrize("activation", ["silu", "relu", "leaky", "hardswish", "mish"])
@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-3), ("bf16-mixed", 0.15)])
def test_the_accelerated_copy_gives_the_same_outputs(activation, precision, tolerance):
    """The images are large enough for the first 1x1 convolutions to stay convolutions, while the later are products."""
    torch.manual_seed(0)
    detector, images = tiny_detector(activation=activation, block="bottleneck_csp"), torch.rand(4, 3, 64, 96)
    for _ in range(30):
        detector(images)
    cpu = torch.device("cpu")
    with torch.no_grad(), hardware.autocast(cpu, precision):
        logits = accelerated(detector, cpu, precision)(images).logits
    torch.testing.assert_close(logits.float(), detector.eval()(images).logits, atol=tolerance, rtol=0)


def test_decoding_leaves_out_only_rows_that_cannot_score_enough():
    detector = tiny_detector()
    output = detector(torch.rand(3, 3, 64, 64))
    everything, few = detector.decode(output), detector.decode(output, 0.01)
    assert 0 < few.boxes.shape[1] < everything.boxes.shape[1]
    kept = [each.boxes[each.scores.amax(dim=2) > 0.01] for each in (everything, few)]
    assert len(kept[0]) and torch.allclose(*kept)


def test_the_accelerated_copy_keeps_the_padding_of_a_1x1_convolution():
    detector, cpu = tiny_detector().eval(), torch.device("cpu")
    name, block = next(
        (name, module)
        for name, module in detector.named_modules()
        if hasattr(module, "norm") and hasattr(module, "conv") and module.conv.kernel_size == (1, 1)
    )
    block.conv.padding = (1, 1)
    x = torch.rand(1, block.conv.in_channels, 8, 8)
    with torch.inference_mode():
        found = accelerated(detector, cpu, "32-true").get_submodule(name)(x)
        torch.testing.assert_close(found, block(x), atol=1e-4, rtol=1e-4)
