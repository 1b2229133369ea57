"""YOLOv5u, YOLOv8, YOLO11 and YOLO26, by worked values and plain oracles. `test_modern_parity` has the reference's."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import NAMES, cli, command, read_csv, read_json, run_process, tiny_detector
from tests.inference.test_export import skip_without
from yolov5_lit import NMS, Predictor, build_detector, compose, export_model, load_weights, save_weights, validate
from yolov5_lit.errors import UserError
from yolov5_lit.families.yolov8.assigner import TaskAligned
from yolov5_lit.families.yolov8.attention import PSA
from yolov5_lit.families.yolov8.coders import BinnedDistances, PlainDistances, points_of, to_boxes, to_distances
from yolov5_lit.models.heads import flatten_levels
from yolov5_lit.ops.iou import ciou
from yolov5_lit.optim.schedule import Schedule
from yolov5_lit.structures import DenseOutput, Priors, Targets
from yolov5_lit.studies.inactive import effective_settings
from yolov5_lit.weights.format import Weights
from yolov5_lit.weights.transfer import transfer

LADDER = ["task_aligned", "c2f", "c3k2", "c2psa", "depthwise_classes", "yolo26_blocks", "no_dfl", "one_to_one"]
NARROW = ["model.width=0.125", "data.image_size=96", "trainer.accelerator=cpu", "trainer.precision=32"]
ONE_CELL = Priors(torch.tensor([[4.0, 4.0]]), torch.tensor([[8.0]]), torch.tensor([[8.0, 8.0]]))  # Its point is 36, 36.


@pytest.mark.parametrize(("steps", "name"), [(1, "yolov5nu"), (2, "yolov8n"), (5, "yolo11n"), (8, "yolo26n")])
def test_the_ladder_from_yolov5n_passes_through_the_published_models(steps, name):
    climbed, published = compose("model=yolov5n", f"ablation=[{','.join(LADDER[:steps])}]"), compose(f"model={name}")
    assert (climbed.nms, climbed.hyp.box) == (published.nms, 7.5)
    assert replace(climbed.model, name=name, recipe="yolov8", depth=published.model.depth) == published.model
    one, other = (build_detector(each.model, NAMES).state_dict() for each in (climbed, published))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_a_distance_between_two_bins_wants_both():
    true = to_boxes(torch.tensor([[3.2, 0.0, 1.0, 40.0]]), ONE_CELL)
    assert true.tolist() == [pytest.approx([36 - 25.6, 36, 44, 356])]
    logits = torch.randn(1, 64, generator=torch.Generator().manual_seed(0))
    left, top, right, bottom = -logits.view(4, 16).log_softmax(dim=1)
    expected = [0.8 * left[3] + 0.2 * left[4], top[0], right[1], 0.01 * bottom[14] + 0.99 * bottom[15]]
    torch.testing.assert_close(
        BinnedDistances(16).side_losses(logits, true, ONE_CELL, (64, 64))[0], torch.stack(expected)
    )


def test_the_l1_term_is_in_shares_of_the_image():
    true, raw = torch.tensor([[20.0, 20, 60, 60]]), torch.tensor([[1.0, 1, 1, -1]])  # It predicts 28, 28, 44, 28.
    assert PlainDistances().side_losses(raw, true, ONE_CELL, (64, 128)).sum() == (8 + 16) / 64 + (8 + 32) / 128


def test_bins_decode_in_fp32_under_mixed_precision():
    logits = torch.randn(1, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        boxes = BinnedDistances(16).decode(logits, ONE_CELL)
    means = logits.double().view(4, 16).softmax(dim=1) @ torch.arange(16.0).double()
    torch.testing.assert_close(to_distances(boxes, ONE_CELL)[0], means.float())


def random_case(seed):
    """Gives outputs for two 64-pixel images, and crowded targets of which some are tiny."""
    generator, strides = torch.Generator().manual_seed(seed), [8, 16, 32]
    maps = [torch.rand(2, 7, 64 // stride, 64 // stride, generator=generator) for stride in strides]
    logits, priors, grids = flatten_levels(maps, strides, torch.ones(3, 1, 2))
    corners = 40 * torch.rand(12, 2, generator=generator)
    boxes = torch.cat([corners, corners + 2 + 38 * torch.rand(12, 2, generator=generator)], dim=1)
    targets = Targets(*(torch.randint(count, (12,), generator=generator) for count in (2, 3)), boxes)
    return DenseOutput(3 * logits[..., :4] - 0.2, None, 6 * logits[..., 4:] - 3, priors, grids), targets


def assigned_one_by_one(output, targets, top, one_to_one):
    """Follows the published description. It gives the weight of each pair of a target and a prediction."""
    boxes, points, fit = to_boxes(output.box_logits, output.priors), points_of(output.priors), {}
    for target, (image, label, box) in enumerate(zip(*targets, strict=True)):
        reach = (box[2:] - box[:2]).clamp(min=16) / 2
        inside = ((points - (box[:2] + box[2:]) / 2).abs() < reach).all(dim=1)
        overlaps, scores = ciou(boxes[image], box).clamp(min=0), output.class_logits[image, :, label].sigmoid()
        for point in inside.nonzero().flatten().tolist():
            fit[target, point] = float(overlaps[point]), float(scores[point] ** 0.5 * overlaps[point] ** 6)

    pickers, own = {}, {target: [] for target in range(len(targets.labels))}
    for target in own:
        ranked = sorted(
            (pair for pair in fit if pair[0] == target and fit[pair][1] > 0), key=lambda pair: -fit[pair][1]
        )
        for _, point in ranked[:top]:
            pickers.setdefault((int(targets.image[target]), point), []).append(target)
    for (image, point), takers in pickers.items():
        rivals = takers if len(takers) == 1 else [t for t in own if targets.image[t] == image and (t, point) in fit]
        own[winner := max(rivals, key=lambda target: fit[target, point][0])].append((winner, point))
    weights = {}
    for pairs in filter(None, own.values()):
        pairs = [max(pairs, key=lambda pair: fit[pair][1])] if one_to_one else pairs
        overlap, alignment = (max(fit[pair][index] for pair in pairs) for index in (0, 1))
        weights |= {pair: fit[pair][1] * overlap / (alignment + 1e-9) for pair in pairs}
    return weights


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("top", "one_to_one"), [(10, False), (7, True)])
@pytest.mark.parametrize("tries_all_pairs", [False, True])
def test_the_assigner_agrees_with_a_plain_loop(seed, top, one_to_one, tries_all_pairs, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: tries_all_pairs)  # That is the path of a GPU.
    output, targets = random_case(seed)
    matches = TaskAligned(PlainDistances(), top, one_to_one=one_to_one)(output, targets).without_padding()
    pairs = list(zip(matches.target.tolist(), matches.prediction.tolist(), strict=True))
    assert len(pairs) == len(set(pairs)) >= 6
    expected = assigned_one_by_one(output, targets, top, one_to_one)
    assert dict(zip(pairs, matches.weight.tolist(), strict=True)) == pytest.approx(expected, rel=1e-4)


def test_the_second_branch_starts_as_a_copy_and_trains_only_itself():
    detector = build_detector(compose("model=yolo26n", *NARROW).model, NAMES)
    output = detector(torch.rand(2, 3, 64, 64))
    assert torch.equal(output.logits, output.auxiliary.logits)
    assert detector.head.classes.p4[2].bias.tolist() == pytest.approx([math.log(5 / 3 / 40**2)] * 3)
    output.auxiliary.logits.square().sum().backward()
    reached = {name for name, parameter in detector.named_parameters() if parameter.grad is not None}
    assert reached == {name for name, _ in detector.named_parameters() if name.startswith("head.one_to_one.")}


def test_two_variants_with_one_seed_start_with_the_same_head():
    one, other = (
        build_detector(compose("model=yolov8n", *NARROW, *more).model, NAMES) for more in ([], ["ablation=c2psa"])
    )
    torch.testing.assert_close(one.head.state_dict(), other.head.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("switch", ["pan_add", "asff", "sfam"])
def test_a_switch_of_the_neck_keeps_the_rest_of_yolo26s(switch):
    with torch.device("meta"):
        neck = build_detector(compose("model=yolo26n", f"ablation={switch}").model, NAMES).neck
    assert not list(neck.reduce.parameters()) and isinstance(neck.bottom_up.p5.block.units[0][1], PSA)


@pytest.mark.parametrize(
    "words", ["design=factorial variants=[task_aligned,no_dfl]", "design=cumulative variants=[c3k2,c2f]"]
)
def test_a_study_refuses_a_switch_that_another_turns_on_anyway(words, tiny, capsys):
    assert cli("ablate", *tiny, *words.split()) == 2
    assert "could not be told apart" in capsys.readouterr().err


def test_a_study_refuses_variants_that_auto_would_give_different_optimisers(tiny, capsys):
    assert cli("ablate", *tiny, "hyp=yolov8", "variants=[trainer.max_epochs=20000]") == 2
    assert "baseline with AdamW" in capsys.readouterr().err


def test_settings_that_the_loss_never_reads_are_inactive(tiny):
    plain, changed, other = (
        effective_settings(compose(*tiny, "model=yolov8n", *more), has_its_epochs=True)
        for more in ([], ["hyp.anchor_t=2", "hyp.obj=3"], ["hyp.cls=3"])
    )
    assert plain == changed != other


def test_the_heatmap_is_that_of_the_branch_which_predicts(yolo26, tmp_path):
    weights, image = load_weights(yolo26), torch.rand(3, 96, 96, generator=torch.Generator().manual_seed(0))
    ruined = {name: 0 * each if name.startswith("head.classes.") else each for name, each in weights.state.items()}
    save_weights(replace(weights, state=ruined), tmp_path / "ruined.safetensors")
    settings = {"heatmap": True, "nms": NMS(kind="none", max_boxes=3)}
    whole, same = (Predictor(file, **settings)(image).fitted_heat for file in (yolo26, tmp_path / "ruined.safetensors"))
    assert whole.max() > 0 and np.array_equal(whole, same)


def test_progress_in_epochs_stays_the_same_within_one():
    schedule = Schedule(compose().hyp, epochs=5, batches_per_epoch=3, batch_size=4)
    assert [schedule.progress(batch).of_epochs for batch in (0, 2, 3, 12, 14)] == [0, 0, 0.25, 1, 1]


def test_a_new_head_starts_on_yolov5s_backbone_and_neck_and_a_new_branch_as_a_copy():
    old = tiny_detector(seed=1)
    switches = "model=yolov5n", f"model.width={old.spec.width}", f"model.depth={old.spec.depth}"
    single = build_detector(compose(*switches, "ablation=task_aligned").model, NAMES, seed=2)
    assert not transfer(Weights.of(old, 64), single).lost
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(single.eval()(images).features, old.eval()(images).features, rtol=0, atol=0)
    dual = build_detector(compose(*switches, "ablation=one_to_one").model, NAMES, seed=3)
    assert transfer(Weights.of(single, 64), dual).share == 1
    assert torch.equal(dual.eval()(images).auxiliary.logits, single(images).logits)


@pytest.fixture(scope="module")
def yolo26(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("yolo26") / "run"
    brief = ["hyp=fast", "trainer.max_epochs=30", "trainer.check_val_every_n_epoch=30", f"data.path={shapes}"]
    assert cli("train", "model=yolo26n", *NARROW, *brief, f"output_dir={run}") == 0
    return run / "best.safetensors"


def test_nms_has_the_models_own_iou_unless_it_is_set(yolo26, trained, shapes):
    assert (Predictor(yolo26).nms.iou, Predictor(trained / "best.safetensors").nms.iou) == (0.7, 0.45)
    assert Predictor(yolo26, nms=NMS.for_prediction(min_score=0.1)).nms.iou == 0.7
    assert Predictor(yolo26, nms=NMS.for_prediction(iou=0.45)).nms.iou == 0.45
    assert [compose(*words).nms.iou for words in ([], [f"weights={yolo26}"], ["model=yolo26n", "nms.iou=0.6"])] == [
        *(0.6, 0.7, 0.6)
    ]
    usual, own, other = (
        validate(f"weights={yolo26}", f"data.path={shapes}", f"nms.iou={iou}") for iou in ("null", 0.7, 0.3)
    )
    assert usual == own and usual["protocol"]["nms"]["iou"] == 0.7 and usual["map"] != other["map"]


def test_without_nms_the_one_to_one_branch_predicts(yolo26, shapes):
    image = torch.rand(3, 96, 96).mul(255).byte()
    predictor = Predictor(yolo26, nms=NMS(kind="none", min_score=0, max_boxes=20), precision="32", device="cpu")
    detector = load_weights(yolo26).detector()
    with torch.no_grad():
        output = detector(image[None])
    first, second = (detector.decode(each).scores.flatten().topk(20).values for each in (output, output.auxiliary))
    np.testing.assert_allclose(predictor(image).scores, second, rtol=1e-3)
    predictor.nms = NMS(min_score=0, iou=1, max_boxes=20)
    np.testing.assert_allclose(predictor(image).scores, first, rtol=1e-3)
    assert not torch.allclose(first, second, rtol=0.01)


def test_what_needs_nms_refuses_to_do_without(yolo26, trained):
    for weights, tta in [(trained / "best.safetensors", False), (yolo26, True), ([yolo26, yolo26], False)]:
        with pytest.raises(UserError, match="one-to-one branch"):
            Predictor(weights, nms=NMS(kind="none"), tta=tta)


@pytest.mark.parametrize(
    ("kind", "nms"),
    [
        ("torchscript", "none"),
        ("torchscript", "greedy"),
        *(
            pytest.param(kind, nms, marks=pytest.mark.exhaustive)
            for kind in ("onnx", "openvino")
            for nms in ("greedy", "none")
        ),
    ],
)
def test_an_exported_file_has_pytorchs_map(yolo26, shapes, tmp_path, kind, nms):
    skip_without(kind)
    file = export_model(
        f"weights={yolo26}", f"format={kind}", f"nms.kind={nms}", f"data.path={shapes}", f"output_dir={tmp_path}"
    )
    report = read_json(tmp_path / "export.json")
    assert report["map_after"] == pytest.approx(report["map_before"], abs=1e-4) and report["map_before"] > 0.01
    assert validate(f"weights={file}", f"data.path={shapes}")["map"] == report["map_after"]
    if nms == "greedy":
        with pytest.raises(UserError, match="holds only one branch"):
            Predictor(file, nms=NMS(kind="none"))


def test_fine_tuning_on_fewer_classes_keeps_the_class_stacks(tmp_path):
    many = build_detector(compose("model=yolo26n", *NARROW).model, [*map(str, range(77)), *NAMES], seed=1).eval()
    save_weights(Weights.of(many, 96), tmp_path / "many.safetensors")
    few = build_detector(compose(f"weights={tmp_path}/many.safetensors").model, NAMES).eval()
    assert transfer(Weights.of(many, 96), few).share == 1
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(few(images).class_logits, many(images).class_logits[..., 77:])


def test_a_box_that_is_turned_inside_out_has_no_size(tmp_path):
    detector = build_detector(compose("model=yolo26n", *NARROW).model, NAMES)
    for stack in detector.head.boxes.values():
        stack[2].bias.data = torch.tensor([1.0, -1, 1, -1])
    save_weights(Weights.of(detector, 96), tmp_path / "inverted.safetensors")
    result = Predictor(tmp_path / "inverted.safetensors", nms=NMS.for_prediction(min_score=0))(torch.zeros(3, 96, 96))
    sides = result.boxes[:, 2:] - result.boxes[:, :2]
    assert (sides[:, 0] > 0).all() and (sides[:, 1] == 0).all() and len(sides)


def test_a_single_class_has_a_confidence_of_its_own(tmp_path):
    detector = build_detector(compose("model=yolov8n", *NARROW).model, ["thing"])
    save_weights(Weights.of(detector, 96), tmp_path / "one.safetensors")
    assert len(Predictor(tmp_path / "one.safetensors")(torch.zeros(3, 96, 96))) == 0


@pytest.mark.exhaustive
def test_yolo26_trains_on_two_processes(shapes, tmp_path, monkeypatch):
    """Every layer gets a gradient, as DDP demands, and both branches learn."""
    monkeypatch.chdir(tmp_path)
    settings = [*NARROW, f"data.path={shapes}", "data.batch_size=4", "trainer.max_epochs=3", "hyp.optimizer=musgd"]
    settings += ["hyp.nominal_batch_size=4"]
    run_process(command("train", "model=yolo26n", *settings, "trainer.devices=2", "output_dir=two"))
    assert cli("train", "model=yolo26n", *settings, "output_dir=one") == 0
    one, two = (read_csv(Path(name, "metrics.csv"))[0] for name in ("one", "two"))
    assert float(two["train/box_loss"]) == pytest.approx(float(one["train/box_loss"]), rel=0.25)
    weights = load_weights("two/last.ckpt")
    start = build_detector(weights.spec, weights.names).state_dict()
    # Weight decay alone would only scale a kernel. A gradient turns it.
    for name in ("backbone.stem.conv.weight", "head.classes.p4.2.weight", "head.one_to_one.classes.p4.2.weight"):
        assert torch.cosine_similarity(weights.state[name].flatten(), start[name].flatten(), dim=0) < 0.99999
