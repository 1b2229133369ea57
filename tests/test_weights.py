import json
import os
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests import reference_shaped
from tests.helpers import NAMES, cli, read_csv, tiny_detector
from yolov5_lit import Predictor, load_weights, save_weights
from yolov5_lit.errors import UserError
from yolov5_lit.weights.format import Weights
from yolov5_lit.weights.transfer import transfer

IMAGES = torch.rand(4, 3, 256, 320, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("kind", "options", "package"),
    [
        (reference_shaped.Model, {"v5": True}, "models"),
        (reference_shaped.Model, {"v5": True, "p6": True}, "models"),
        (reference_shaped.Model, {}, "models"),
        (reference_shaped.DetectionModel, {"p6": True}, "yolov5.models"),
    ],
)
def test_reference_checkpoints_compute_the_same(tmp_path, kind, options, package):
    torch.manual_seed(0)
    averaged = kind({1: "dog", 0: "cat"}, **options)
    averaged(IMAGES)  # gives BatchNorm real statistics
    weights = load_weights(
        reference_shaped.save_checkpoint(tmp_path / "a.pt", kind(["a", "b"], **options), averaged, package)
    )
    detector = weights.detector()
    torch.testing.assert_close(detector(IMAGES).logits, averaged.float().eval()(IMAGES), atol=2e-3, rtol=0)
    assert (weights.names, weights.image_size) == (("cat", "dog"), 640)
    assert detector.anchors[1].tolist() == [[7 * 16, 8 * 16], [9 * 16, 10 * 16], [11 * 16, 12 * 16]]
    assert "models.yolo" not in sys.modules


@pytest.mark.parametrize("change", ["rewired", "no shortcut", "dilated", "another activation"])
def test_a_changed_reference_network_is_refused_not_guessed_at(tmp_path, change):
    model = reference_shaped.Model(["a"])
    if change == "rewired":
        model.model[19].f = [-1, 13]
    elif change == "no shortcut":
        model.model[4].m[0].add = False
    elif change == "dilated":
        model.model[3].conv.dilation = (2, 2)
    else:
        model.model[5].act = torch.nn.ReLU()
    with pytest.raises(UserError, match=r"not one of YOLOv5 v5\.0 to v7\.0"):
        load_weights(reference_shaped.save_checkpoint(tmp_path / "a.pt", model))


class SimAM(torch.nn.Module):
    """This block of a fork has no weights, so no tensor shows that it is there."""


@pytest.mark.parametrize(
    ("home", "is_inside", "message"),
    [
        ("models.attention", False, r"blocks that yolov5-lit lacks.*fork.*SimAM \(layer 4\)"),
        ("models.attention", True, r"blocks that yolov5-lit lacks.*fork.*SimAM \(layer 4\)"),
        ("my_blocks.attention", True, r"fork with blocks.*my_blocks\.attention\.SimAM"),
        ("ultralytics.nn", False, r"SimAM \(layer 4\)"),
    ],
)
def test_a_forks_own_block_is_named(tmp_path, home, is_inside, message):
    model = reference_shaped.Model(["a"])
    if is_inside:
        model.model[4].m[0].attention = SimAM()
    else:
        model.model[4] = SimAM()
    with pytest.raises(UserError, match=message):
        load_weights(reference_shaped.save_checkpoint(tmp_path / "a.pt", model, homes={home: [SimAM]}))


@pytest.mark.parametrize("name", ["a.pt", "a.pth", "a.ckpt", "a.safetensors", "a.weights", "darknet53.conv.74"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4f' * 32}\nsize 4062133\n", "git lfs pull"),
        ("\n\n<!DOCTYPE html>\n<html lang='en'><title>Sign in</title>", "is a web page"),
        ("<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>", "is a web page"),
        ("404: Not Found", "is text, not weights. It starts with '404: Not Found'"),
        ("", "is empty"),
    ],
)
def test_a_failed_download_is_named_as_such(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        load_weights(tmp_path / name)


def test_a_cut_checkpoint_and_one_in_the_old_format_are_told_apart(tmp_path):
    file = reference_shaped.save_checkpoint(tmp_path / "a.pt", reference_shaped.Model(["a"]))
    os.truncate(file, 50_000)
    with pytest.raises(UserError, match="is cut short after 50,000 bytes"):
        load_weights(file)
    torch.save({}, file, _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match=r"PyTorch before 1\.6"):
        load_weights(file)


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


@pytest.mark.parametrize("name", ["evil.pt", "evil.ckpt"])
def test_a_pickle_that_names_code_is_refused_unrun(tmp_path, name):
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / name)
    with pytest.raises(UserError, match=r"names code to run: \w+\.mkdir"):
        load_weights(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def with_metadata(path, change):
    weights = Weights.of(tiny_detector(), 64)
    metadata = weights.metadata()
    change(metadata)
    safetensors.torch.save_file(weights.state, path, metadata)
    return path


def with_part(path, **parts):
    return with_metadata(path, lambda stored: stored.update(model=json.dumps(json.loads(stored["model"]) | parts)))


@pytest.mark.parametrize("slot", ["pooling", "box_loss"])
def test_a_stored_import_path_is_not_followed_unless_trusted(tiny, tmp_path, slot, capsys):
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()\n")
    file = with_part(tmp_path / "a.safetensors", **{slot: "planted.Block"})
    assert cli("train", f"weights={file}") == 2
    assert "trust=[planted]" in capsys.readouterr().err
    assert cli("val", f"weights={file}") == (2 if slot == "pooling" else 0)  # scoring builds no loss
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(bytes(20)), "not a whole safetensors file"),
        (lambda path: with_metadata(path, dict.clear), "does not describe its model"),
        (lambda path: with_metadata(path, lambda stored: stored.update(format_version="99")), "needs a newer"),
        (lambda path: with_part(path, name="${oc.env:HOME}"), "interpolation"),
        (lambda path: with_part(path, width=0.5), "do not fit"),
        (lambda path: with_part(path, width=1e6), "model.width"),
        (lambda path: with_part(path, backbone={"_target_": "timm", "name": "hf-hub:a/b"}), "timm has no model"),
    ],
)
def test_a_bad_weights_file_gets_its_cause(tmp_path, write, message):
    write(tmp_path / "a.safetensors")
    with pytest.raises(UserError, match=message):
        Predictor(tmp_path / "a.safetensors")


def test_weights_come_back_whole_with_their_anchors_and_names(tmp_path):
    detector = tiny_detector(["a,b", '猫 "x"'], activation="mish", stem="focus").eval()
    detector.anchors.mul_(1.5)
    save_weights(Weights.of(detector, 96), tmp_path / "a.safetensors")
    loaded = load_weights(tmp_path / "a.safetensors")
    assert (loaded.names, loaded.image_size, loaded.spec.anchors[0][:2]) == (detector.names, 96, [15, 19.5])
    torch.testing.assert_close(loaded.detector()(IMAGES), detector(IMAGES), rtol=0, atol=0)


def test_a_run_of_format_version_1_opens_predicts_and_resumes(tmp_path):
    """`tests/stored/format_1` was written by the first release, and broken off after its first epoch."""
    run = shutil.copytree(Path(__file__).parent / "stored/format_1", tmp_path / "run")
    then = [[-0.1060, 0.0292, -0.1889], [-0.1365, -0.0784, 0.2298], [0.0999, 0.2689, -0.3038]]
    for file in ("best.safetensors", "last.ckpt"):
        logits = load_weights(run / file).detector()(torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64)).logits
        torch.testing.assert_close(logits[0, ::100, :3], torch.tensor(then), atol=1e-4, rtol=0)
    first_epoch = read_csv(run / "metrics.csv")[0]
    assert cli("train", f"resume={run}") == 0
    first, second = read_csv(run / "metrics.csv")
    assert first == first_epoch and float(second["train/box_loss"]) < float(first["train/box_loss"])


def test_the_stored_names_stay():
    """Stored files depend on these names and on what they mean: a change needs a migration."""
    weights = Weights.of(tiny_detector(), 64)
    assert " ".join(sorted(weights.metadata())) == "anchors format format_version held_out_by image_size model names"
    stored = json.loads(weights.metadata()["model"])
    assert " ".join(stored) == (
        "name depth width channels repeats neck_repeats first_level anchors "
        "activation stem block pooling backbone neck head coder assigner box_loss loss "
        "layers edits separable norm residual neck_reduces self_attention dropout attention readout "
        "postprocessor objectness_loss class_loss background extra_losses gains recipe image_size fewer_offers"
    )
    assert {
        "backbone.stem.conv.weight",
        "backbone.stages.p3.block.bottlenecks.0.spatial.norm.running_var",
        "backbone.stages.p5.pooling.reduce.conv.weight",
        "neck.top_down.p3.block.bypass.conv.weight",
        "neck.bottom_up.p5.block.join.norm.bias",
        "head.convs.p4.bias",
        "head.anchors",
    } <= weights.state.keys()


def test_fine_tuning_keeps_all_but_the_new_classes_outputs():
    old, new = tiny_detector(seed=1).eval(), tiny_detector(["cat", "circle"], stem="focus").eval()
    fresh = new.head.convs.p3.weight.detach().clone()
    said = str(transfer(Weights.of(old, 64), new))
    assert (
        said == "kept every layer of the new model, with the box and objectness outputs; "
        "the outputs of 1 of the 2 classes start afresh"
    )
    torch.testing.assert_close(new(IMAGES).logits[..., [0, 1, 2, 3, 4, 6]], old(IMAGES).logits[..., :6])
    assert torch.equal(new.head.convs.p3.weight[5::7], fresh[5::7])


def test_weights_of_another_size_are_refused():
    with pytest.raises(UserError, match="almost none fit"):
        transfer(Weights.of(tiny_detector(), 64), tiny_detector(width=0.25))


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A local stand-in for the release's server. Gives its folder and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "release")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / "release").mkdir()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("YOLOV5_LIT_WEIGHTS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("YOLOV5_LIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "release", asked
        server.shutdown()


def test_an_official_name_is_downloaded_once(release):
    folder, asked = release
    reference_shaped.save_checkpoint(folder / "yolov5n.pt", reference_shaped.Model(list(NAMES)))
    assert [load_weights("yolov5n.pt").names for _ in range(2)] == [NAMES] * 2
    with pytest.raises(UserError, match="not an official name"):
        load_weights("mine.pt")
    assert asked == ["/yolov5n.pt"]


def test_a_failed_download_leaves_nothing_in_the_cache(release, tmp_path):
    (release[0] / "yolov5m.pt").write_text("<html>Please log in</html>")
    for name, message in [("yolov5s.pt", "404"), ("yolov5m.pt", "did not answer with a checkpoint")]:
        with pytest.raises(UserError, match=message):
            load_weights(name)
    assert not list((tmp_path / "cache/weights").iterdir())
