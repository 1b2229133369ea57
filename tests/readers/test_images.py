import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.readers.building import ROW, annotation, boxes, coco, faults, voc, voc_object, write
from yolov5_lit.data.images import UnreadableImageError, open_image, read_fitted, read_image, to_rgb
from yolov5_lit.data.readers import open_dataset

# 96x48, with a different grey in each quarter, so that every turn and flip shows.
UPRIGHT = np.kron(np.array([[0, 80], [160, 240]], np.uint8), np.ones((24, 48), np.uint8))
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.T,
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].T,
    8: np.rot90(UPRIGHT, -1),
}


def save(root, name, image, orientation=None, **options):
    (root / "val").mkdir(exist_ok=True)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    if name.endswith("webp"):
        options["lossless"] = True
    image.save(root / "val" / name, **options)
    return root / "val" / name


def assert_upright_everywhere(path):
    root = write(path.parents[1], {"val/a.txt": ROW})
    assert open_dataset(root).splits["val"].images.sizes.tolist() == [[96, 48]]
    pixels = read_image(path)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.dstack([UPRIGHT] * 3), atol=4)
    small, original = read_fitted(path, 12)
    assert original == (96, 48)
    np.testing.assert_allclose(small[..., 0], UPRIGHT[::8, ::8], atol=4)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_scan_and_decoder_turn_images_alike(tmp_path, orientation, suffix, mode):
    image = Image.fromarray(STORED[orientation]).convert(mode)
    assert_upright_everywhere(save(tmp_path, f"a.{suffix}", image, orientation))


@pytest.mark.parametrize(
    "kind", ["L.bmp", "RGB.BMP", "RGBA.png", "LA.png", "P.png", "CMYK.jpg", "CMYK.tif", "RGBA.webp", "RGB.JPEG"]
)
def test_pixel_formats_give_the_same_picture(tmp_path, kind):
    mode, suffix = kind.split(".")
    assert_upright_everywhere(save(tmp_path, f"a.{suffix}", Image.fromarray(UPRIGHT).convert(mode)))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    assert_upright_everywhere(save(tmp_path, f"a.{suffix}", Image.fromarray(UPRIGHT.astype(np.uint16) * 257)))


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tiff", "webp"])
def test_a_truncated_image_is_found_by_the_scan(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    path = save(tmp_path, f"a.{suffix}", Image.fromarray(noise))
    path.write_bytes(path.read_bytes()[:-500])
    (fault,) = faults(write(tmp_path, {"val/a.txt": ROW}))
    assert fault.startswith(f"val/a.{suffix}: ")


@pytest.mark.parametrize(
    "labels",
    [
        {"val/a.xml": voc(voc_object(box=[10, 60, 40, 90]))},
        {"val/a.xml": voc("<size><width>50</width><height>100</height></size>", voc_object(box=[1, 1, 9, 9]))},
        {"val/a.json": coco() | {"images": [{"id": 0, "file_name": "a.jpg", "width": 50, "height": 100}]}},
    ],
)
def test_labels_on_unrotated_pixels_are_a_fault_that_says_so(tmp_path, labels):
    save(tmp_path, "a.jpg", Image.new("RGB", (50, 100)), orientation=6)
    assert "un-rotated pixels" in faults(write(tmp_path, labels))[0]


def test_labels_on_the_upright_picture_are_accepted(tmp_path):
    save(tmp_path, "a.jpg", Image.new("RGB", (50, 100)), orientation=6)
    write(tmp_path, {"val/a.json": coco("a.jpg", annotations=[annotation(bbox=[70, 0, 30, 50])])})
    assert boxes(open_dataset(tmp_path)) == [[70, 0, 100, 50]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
@given(damage=st.dictionaries(st.integers(0, 150), st.integers(0, 255), max_size=3))
@example(damage={44: 1})  # a JPEG's orientation tag with no value
def test_a_damaged_header_gives_pixels_or_a_message(kind, damage):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(UPRIGHT).save(file, kind, exif=exif)
    content = bytes(damage.get(index, byte) for index, byte in enumerate(file.getvalue()))
    with suppress(UnreadableImageError), open_image(io.BytesIO(content)) as image:
        if image.width * image.height < 10**6:
            assert to_rgb(image).shape[2] == 3
