"""Labels are checked against the pixels: each object is a block of a colour of its own."""

import os

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from yolov5_lit import Augmentation
from yolov5_lit.data.augment import labels
from yolov5_lit.data.augment.library import LibraryTransforms
from yolov5_lit.data.augment.plan import Scene, draw_plan
from yolov5_lit.data.augment.render import render, with_hsv_gains
from yolov5_lit.data.dataset import Ragged
from yolov5_lit.data.image_store import ImageStore
from yolov5_lit.data.readers import open_dataset
from yolov5_lit.errors import UserError
from yolov5_lit.structures import Sample

COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]], np.uint8)
SIZE = 128
NO_COLOUR = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
seeds = st.integers(0, 2**31)


def blocks(folder, outlined):
    """Four images of different shapes, each with one block of its class's colour."""
    for split in ("train", "val"):
        (folder / split).mkdir()
        for label, (width, height) in enumerate([(256, 256), (256, 192), (192, 256), (256, 128)]):
            image = np.full((height, width, 3), 114, np.uint8)
            image[height // 4 : 3 * height // 4, width // 8 : width // 2] = COLOURS[label]
            Image.fromarray(image).save(folder / split / f"{label}.png")
            row = ".125 .25 .5 .25 .5 .75 .125 .75" if outlined else ".3125 .5 .375 .5"
            (folder / split / f"{label}.txt").write_text(f"{label} {row}\n")
    return ImageStore(open_dataset(folder).split("train"), SIZE)


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("boxed"), outlined=False)


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("outlined"), outlined=True)


def sample_of(store, seed, pipeline=(), **changes):
    settings, images = Augmentation(**NO_COLOUR | changes), [0, 1, 2, 3] * 2
    plan = draw_plan(np.random.default_rng(seed), settings, images, store.sizes[images], (SIZE, SIZE), settings.mosaic)
    return render(plan, labels.move_objects(store.split, [plan])[0], store.pixels, LibraryTransforms(pipeline))


def painted(image, label):
    """Where a pixel is more than half the class's colour."""
    towards = COLOURS[label] - 114.0
    share = (image - 114.0) @ towards / (towards @ towards)
    return (share > 0.5) & (np.abs(image - 114.0 - share[..., None] * towards).max(axis=2) < 8)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@given(seeds, st.sampled_from([0, 1]))
def test_boxes_lie_on_their_pixels(boxed, seed, mosaic):
    sample = sample_of(boxed, seed, mosaic=mosaic, flipud=0.5)
    for box, label in zip(sample.boxes, sample.labels, strict=True):
        assert box == pytest.approx(extent(painted(sample.image, label)), abs=0.6)
    for label in set(range(4)) - set(sample.labels):  # only a sliver goes unlabelled
        assert painted(sample.image, label).sum() < 0.11 * 48 * 64 * 1.5**2


@given(seeds)
def test_outlines_give_tight_boxes_under_any_warp(outlined, seed):
    sample = sample_of(outlined, seed, degrees=45, shear=10, perspective=0.001, flipud=0.5)
    for box, label in zip(sample.boxes, sample.labels, strict=True):
        mask = painted(sample.image, label)
        if mask.sum() > 150:  # a thin tip has no pixel that is mostly its colour
            assert box == pytest.approx(extent(mask), abs=4)


@given(seeds)
def test_visible_extent_equals_that_of_the_clipped_polygon(seed):
    random = np.random.default_rng(seed)
    hulls = [cv2.convexHull(random.uniform(-80, 180, (5, 2)).astype(np.float32))[:, 0] for _ in range(6)]
    boxes = labels.visible_extent(Ragged.from_lengths(np.vstack(hulls).astype(float), list(map(len, hulls))), (100, 60))
    for hull, box in zip(hulls, boxes, strict=True):
        area, clipped = cv2.intersectConvexConvex(hull, np.float32([[0, 0], [100, 0], [100, 60], [0, 60]]))
        if area > 0:
            assert box == pytest.approx([*clipped[:, 0].min(axis=0), *clipped[:, 0].max(axis=0)], abs=0.01)
        else:
            assert (box[2:] <= box[:2]).any()


def test_with_everything_off_a_sample_is_the_letterboxed_image(boxed):
    sample = sample_of(boxed, 0, mosaic=0, translate=0, scale=0, fliplr=0)
    assert np.array_equal(sample.image, boxed.pixels(0))
    assert sample.boxes.tolist() == [[16, 32, 64, 96]]


def test_a_mosaics_tiles_meet_at_one_point_in_the_middle_half(boxed):
    points = []
    for seed in range(300):
        plan = draw_plan(
            np.random.default_rng(seed),
            Augmentation(),
            [0, 1, 2, 3] * 2,
            boxed.sizes[[0, 1, 2, 3] * 2],
            (SIZE, SIZE),
            1,
        )
        first, _, _, last = tiles = plan.scenes[0].tiles
        assert sorted(tile.image for tile in tiles) == [0, 1, 2, 3]
        assert (first.left + first.width, first.top + first.height) == (last.left, last.top)
        points += [last.left, last.top]
    assert (min(points), max(points)) == (SIZE / 2, 3 * SIZE / 2 - 1)


def test_the_own_image_can_be_kept_top_left_without_changing_another_draw(boxed):
    images, orders = [0, 1, 2, 3] * 2, set()
    for seed in range(60):
        plain, fixed = (
            draw_plan(np.random.default_rng(seed), settings, images, boxed.sizes[images], (SIZE, SIZE), 1).scenes[0]
            for settings in (Augmentation(), Augmentation(own_image_first=True))
        )
        assert (fixed.tiles[3][1:3], fixed.paste_seed) == (plain.tiles[3][1:3], plain.paste_seed)
        orders.add(tuple(tile.image for tile in fixed.tiles))
    assert len(orders) == 6 and {order[0] for order in orders} == {0}


@pytest.mark.parametrize(
    ("share", "number", "epochs", "with_mosaic"), [(0, 10, 25, 15), (0, 10, 8, 0), (0.5, 3, 20, 10), (0.1, 3, 20, 17)]
)
def test_mosaic_stops_for_the_longer_of_a_share_and_a_number_of_epochs(share, number, epochs, with_mosaic):
    settings = Augmentation(close_mosaic=share, close_mosaic_epochs=number)
    probabilities = [settings.mosaic_probability(epoch, epochs) for epoch in range(epochs)]
    assert probabilities == [1] * with_mosaic + [0] * (epochs - with_mosaic)
    with pytest.raises(UserError, match="close_mosaic_epochs"):
        Augmentation(close_mosaic_epochs=-1)


def test_small_thin_and_mostly_hidden_boxes_are_dropped():
    boxes = np.array([[0, 0, 2, 50], [0, 0, 2.5, 50], [0, 0, 2.5, 260], [291, 0, 391, 10], [289, 0, 389, 10]], float)
    objects = labels.CanvasObjects(
        np.zeros(5, int), boxes, np.arange(5), Ragged.from_lengths(np.empty((0, 2)), [0] * 5)
    )
    _, is_kept = labels.boxes_in_output(objects, [Scene([], (400, 400), np.eye(3), 1, 0, 0)], (300, 300))
    assert is_kept.tolist() == [False, True, False, False, True]


def test_copy_paste_adds_labelled_pixels_and_needs_outlines(outlined, boxed):
    added = 0
    for seed in range(20):
        plain, pasted = (sample_of(outlined, seed, copy_paste=share) for share in (0, 1))
        new_boxes, new_labels = pasted.boxes[len(plain.boxes) :], pasted.labels[len(plain.boxes) :]
        for box, label in zip(new_boxes, new_labels, strict=True):
            x1, y1, x2, y2 = box.round().astype(int)
            assert painted(pasted.image, label)[y1:y2, x1:x2].any()
        added += len(new_boxes)
        assert np.array_equal(*(sample_of(boxed, seed, copy_paste=share).image for share in (0, 1)))
    assert added > 5


def test_copy_paste_hides_under_a_third_of_any_box():
    def pasted(other_left):
        outline = np.array([[0, 0], [10, 0], [10, 10]], float)
        boxes = np.array([[0, 0, 10, 10], [other_left, 0, other_left + 10, 10]], float)
        objects = labels.CanvasObjects(np.zeros(2, int), boxes, np.arange(2), Ragged.from_lengths(outline, [3, 0]))
        return labels.copy_paste(objects, [Scene([], (100, 100), np.eye(3), 1, 1.0, 0)])[0].boxes[2:].tolist()

    assert (pasted(82.9), pasted(83.1)) == ([[90, 0, 100, 10]], [])


def test_mixup_blends_two_mosaics_and_keeps_both_sets_of_labels(boxed):
    plain, mixed = (sample_of(boxed, 3, mixup=probability) for probability in (0, 1))
    assert len(mixed.boxes) > len(plain.boxes)
    assert np.array_equal(mixed.boxes[: len(plain.boxes)], plain.boxes)
    only_in_first = painted(plain.image, 2) & (mixed.image[..., 0] == mixed.image[..., 1])
    assert 0.3 < (np.median(mixed.image[only_in_first][:, 2]) - 114) / (255 - 114) < 0.7


@pytest.mark.parametrize("gains", [(1.015, 1.7, 0.6), (0.985, 0.3, 1.4), (1.4, 1, 1), (1.9, 1, 1)])
def test_colour_gains_equal_a_lookup_table(gains):
    image = np.random.default_rng(0).integers(0, 256, (200, 200, 3), dtype=np.uint8)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * np.array(gains)
    hsv[..., 0] %= 180
    expected = cv2.cvtColor(hsv.clip(max=255).astype(np.uint8), cv2.COLOR_HSV2RGB)
    assert np.abs(with_hsv_gains(image, np.array(gains)).astype(int) - expected).mean() < 0.25


def test_a_shift_turns_every_hue_alike_even_red(boxed):
    primaries = COLOURS[None, :3]
    assert np.array_equal(with_hsv_gains(primaries, np.ones(3), 60), primaries[:, [1, 2, 0]])
    assert np.array_equal(with_hsv_gains(primaries, np.ones(3), -60), primaries[:, [2, 0, 1]])
    still = {"mosaic": 0, "translate": 0, "scale": 0, "fliplr": 0, "hsv_h": 0.1, "shift_hue": True}
    reds = np.array([[sample_of(boxed, seed, **still).image[64, 40] for seed in range(100)]])
    turns = (cv2.cvtColor(reds, cv2.COLOR_RGB2HSV)[..., 0] / 180 + 0.5) % 1 - 0.5
    assert (turns.min(), turns.max()) == pytest.approx((-0.1, 0.1), abs=0.012)


def test_hue_wraps_while_value_clips():
    blue = np.uint8([[[0, 0, 200]]])  # hue 120 of 180
    assert with_hsv_gains(blue, np.array([1.5, 1, 2])).tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize("name", [{"_target_": "Transpose"}, {"_target_": "RandomCrop", "height": 80, "width": 100}])
def test_spatial_albumentations_move_the_boxes(boxed, name):
    sample = sample_of(boxed, 1, [name | {"p": 1}])
    assert sample.image.shape == (SIZE, SIZE, 3) and len(sample.boxes)
    assert not np.array_equal(sample.image, sample_of(boxed, 1).image)
    for box, label in zip(sample.boxes, sample.labels, strict=True):
        assert box == pytest.approx(extent(painted(sample.image, label)), abs=1.5)


def test_albumentations_follow_the_samples_seed_and_ask_no_network():
    noise = LibraryTransforms([{"_target_": "GaussNoise", "p": 1}])
    sample = Sample(np.full((16, 16, 3), 100, np.uint8), np.empty((0, 4)), np.empty(0, int))
    first, other, again = (noise(sample, seed).image for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert os.environ["NO_ALBUMENTATIONS_UPDATE"] == "1"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"_target_": "Blur", "blur_limt": 3}, "Did you mean 'blur_limit'"),
        ({"_target_": "Blurr"}, "Did you mean 'Blur'"),
        ({"_target_": "Blur", "p": 3}, "less than or equal to 1"),
    ],
)
def test_albumentations_arguments_are_strict(spec, message):
    with pytest.raises(UserError, match=message):
        LibraryTransforms([spec])


def test_transforms_of_equal_probability_fire_independently():
    flips = LibraryTransforms([{"_target_": name, "p": 0.5} for name in ("HorizontalFlip", "VerticalFlip")])
    sample = Sample(np.arange(48, dtype=np.uint8).reshape(4, 4, 3), np.zeros((0, 4)), np.zeros(0, np.int64))
    corners = [int(flips(sample, seed).image[0, 0, 0]) for seed in range(200)]
    assert [corners.count(value) for value in (0, 9, 36, 45)] == pytest.approx([50] * 4, abs=20)
