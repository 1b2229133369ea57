import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from tests.helpers import cli, read_json, tiny_detector
from tests.inference.conftest import ODD_NAMES
from yolov5_lit import NMS, Predictor, save_weights, validate
from yolov5_lit.errors import UserError
from yolov5_lit.inference.combining import TestTimeAugmentation as Augmented
from yolov5_lit.inference.networks import Network
from yolov5_lit.inference.result import Result, Results
from yolov5_lit.plots.boxes import _lettering
from yolov5_lit.structures import Candidates
from yolov5_lit.weights.format import Weights

EXACT = {"precision": "32", "device": "cpu", "nms": NMS.for_prediction(min_score=0.05)}


def test_every_form_of_an_image_gives_the_same_boxes_alone_and_in_a_mixed_batch(weights, photos):
    predictor, picture = Predictor(weights, **EXACT), Image.open(photos[0])
    expected, tensor = predictor(photos[0]), pil_to_tensor(picture)
    forms = [str(photos[0]), picture, np.array(picture), tensor, tensor / 255]
    together = predictor([picture.resize((300, 90)), *forms, *photos])[1:6]
    assert len(expected) and expected.size == picture.size
    for result in [
        *together,
        *map(predictor, forms),
        *predictor(torch.stack([tensor] * 2)),
        *predictor([Image.open(photos[0])] * 8),
    ]:
        np.testing.assert_allclose(result.boxes, expected.boxes, atol=0.01)


@pytest.mark.parametrize(("suffix", "scale", "is_exact"), [("jpg", 3.9, True), ("png", 8, True), ("jpg", 8, False)])
def test_a_path_and_a_pil_image_differ_only_for_a_jpeg_of_four_times_the_size(
    weights, photos, tmp_path, suffix, scale, is_exact
):
    predictor, path = Predictor(weights, **EXACT), tmp_path / f"large.{suffix}"
    Image.open(photos[0]).resize((int(96 * scale), int(72 * scale)), Image.Resampling.BICUBIC).save(path)
    assert np.array_equal(predictor.fit(path).pixels, predictor.fit(Image.open(path)).pixels) == is_exact
    of_path, of_image = predictor(path), predictor(Image.open(path))
    assert of_path.size == of_image.size
    # The best box is found either way, to within one pixel of the network's input.
    assert np.abs(of_path.boxes - of_image.boxes[0]).max(axis=1).min() <= (0 if is_exact else scale)


@pytest.mark.parametrize(
    "image",
    [np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3)), torch.zeros(8, 8, 3), torch.full((3, 8, 8), 200.0), b"", None],
)
def test_what_is_no_image_is_refused(weights, image):
    with pytest.raises(UserError, match="must"):
        Predictor(weights)(image)


def test_results_become_crops_tables_json_and_html():
    pixels = np.arange(20 * 30 * 3, dtype=np.uint8).reshape(20, 30, 3)
    boxes = np.array([[2.5, 3, 10.2, 9], [30, 20, 30, 20], [0, 0, 30, 20]])
    result = Result(boxes, np.array([0.9, 0.5, 0.25]), np.arange(3), list(ODD_NAMES), pixels, (30, 20))
    assert [crop.size for crop in result.crops()] == [(9, 6), (1, 1), (30, 20)]
    assert np.array_equal(result.crops()[0], pixels[3:9, 2:11])
    assert result.to_pandas().iloc[0].tolist() == [ODD_NAMES[0], 0, 0.9, 2.5, 3, 10.2, 9]
    assert [found["name"] for found in json.loads(result.to_json())] == list(ODD_NAMES)
    assert Results([result, result]).to_pandas()["image"].tolist() == [0, 0, 0, 1, 1, 1]
    page = Results([result])._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;x" in page and "红细胞" in page
    assert result._repr_jpeg_().startswith(b"\xff\xd8") and list(Results().to_pandas())[-1] == "y2"


@pytest.mark.parametrize("letters", ["红细胞", "あいう", "한국어", "Ωжß"])
def test_each_letter_is_drawn_as_itself_and_not_as_a_box(letters):
    assert len({_lettering(letter, 20).tobytes() for letter in letters}) == 3


@pytest.mark.parametrize("nms", [NMS(min_score=0.02), NMS.for_prediction(min_score=0.02)])
def test_the_class_filter_keeps_the_models_own_ids_and_relabels_nothing(weights, photos, nms):
    everything = Predictor(weights, **EXACT | {"nms": nms})(photos)
    filtered = Predictor(weights, **EXACT | {"nms": nms}, classes=["triangle", 1])(photos)
    assert {name for result in filtered for name in result.names} == {"square", "triangle"}
    for some, whole in zip(filtered, everything, strict=True):
        assert some.class_ids.tolist() == whole.class_ids[whole.class_ids > 0].tolist()
    with pytest.raises(UserError, match="Did you mean 'square'"):
        Predictor(weights, classes=["squares"])


class FindsWhite(Network):
    names, image_size, strides, device, precision = ("white",), 320, (8, 32), torch.device("cpu"), "32"
    postprocessor = None

    def __call__(self, images, min_score, skipped_level=None):
        self.calls.append((list(images.shape[2:]), skipped_level))
        rows, columns = (images[0, 0] > 127).nonzero().T
        box = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        return Candidates(box.float().view(1, 1, 4), torch.ones(1, 1, 1))


@pytest.mark.parametrize("is_fixed", [False, True])
def test_each_augmented_view_is_mapped_back_onto_the_image(is_fixed):
    network, images = FindsWhite(), torch.zeros(1, 3, 224, 320, dtype=torch.uint8)
    network.stride, network.is_fixed, network.calls = 32, is_fixed, []
    images[..., 100:200, 20:90] = 255
    torch.testing.assert_close(
        Augmented(network)(images, 0).boxes[0], torch.tensor([[20.0, 100, 90, 200]] * 3), atol=1, rtol=0
    )
    shapes = [[224, 320]] * 3 if is_fixed else [[224, 320], [192, 288], [160, 224]]
    assert network.calls == list(zip(shapes, [-1, None, 0], strict=True))


def test_an_ensemble_pools_its_members_candidates(weights, photos, oddly_named, tmp_path):
    save_weights(Weights.of(tiny_detector(), 64), tmp_path / "blind.safetensors")
    alone = Predictor(weights, **EXACT)(photos[0])
    for members in ([weights, weights], [tmp_path / "blind.safetensors", weights]):
        np.testing.assert_allclose(Predictor(members, image_size=96, **EXACT)(photos[0]).boxes, alone.boxes, atol=0.01)
    with pytest.raises(UserError, match="same classes"):
        Predictor([weights, oddly_named])


@pytest.mark.parametrize("option", ["tta=true", "classes=[square]", "nms.kind=soft", "nms.agnostic=true", "ensemble"])
def test_predict_and_val_agree_under_each_accuracy_option(weights, shapes, tmp_path, option):
    option = f"weights=[{weights},{weights.with_name('last.ckpt')}]" if option == "ensemble" else option
    settings = [f"weights={weights}", "nms.min_score=0.05", "nms.iou=0.45", "nms.multi_label=false", option]
    assert cli("predict", *settings, f"source={shapes}/images/val", "precision=32", f"output_dir={tmp_path}/p") == 0
    validate(*settings, f"data.path={shapes}", "trainer.precision=32", f"output_dir={tmp_path}/v")
    scored = read_json(tmp_path / "v/predictions.json")
    assert scored
    for entry in read_json(tmp_path / "p/predictions.json"):
        own = [found["score"] for found in scored if found["image_id"] == Path(entry["image"]).stem]
        assert own == pytest.approx([found["score"] for found in entry["objects"]], abs=1e-4)


def test_torch_hub(weights, photos, shared, monkeypatch):
    checkout = str(Path(__file__).parents[2])
    assert len(torch.hub.load(checkout, "custom", weights, source="local", **EXACT)(photos[0]))
    monkeypatch.chdir(shared / "data/weights")
    assert torch.hub.load(checkout, "yolov5n", source="local").names[0] == "person"


def test_inspect_lists_layers_that_add_up_to_the_model(weights, tmp_path):
    assert cli("inspect", "model=yolov5n", f"output_dir={tmp_path}/n") == 0
    model = read_json(tmp_path / "n/model.json")
    layers = model["layers"]
    assert model["parameters"] == sum(layer["parameters"] for layer in layers) == 1872157
    assert model["gflops"] == pytest.approx(sum(layer["gflops"] for layer in layers)) == pytest.approx(4.468, abs=1e-3)
    assert (layers[0]["shape"], layers[-1]["shape"]) == ([16, 320, 320], [25200, 85])
    assert cli("inspect", f"weights={weights}", f"output_dir={tmp_path}/w") == 0
    assert read_json(tmp_path / "w/model.json")["layers"][-1]["shape"] == [567, 8]


def test_a_list_that_a_cpu_takes_in_several_passes_keeps_its_order(weights, photos, monkeypatch):
    predictor = Predictor(weights, device="cpu", precision="32", nms=NMS.for_prediction(min_score=0.05))
    together = predictor(photos)
    monkeypatch.setattr("yolov5_lit.inference.networks._PIXELS_A_THREAD", 2 * 96 * 96 // torch.get_num_threads())
    assert predictor.network.images_in_a_pass(96, 96) == 2
    for one, other in zip(together, predictor(photos), strict=True):
        assert len(one) and one.source == other.source
        np.testing.assert_allclose(one.boxes, other.boxes, atol=0.01)
