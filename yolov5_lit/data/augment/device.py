"""Renders a whole batch on the device, straight from training images that are stored there.

The steps are those of `render.py`, and give the same pixels up to rounding: the tiles are copied onto canvases, each
canvas is warped once, second scenes are mixed in, and the colours are changed. No step reads a value back, so the host
never waits for the device. `orders.py` explains the input, and the letters in the shapes.
"""

import torch
from torch import Tensor
from torch.nn import functional

from yolov5_lit import hardware
from yolov5_lit.data.augment.orders import RenderOrder
from yolov5_lit.data.augment.plan import HUE_STEPS, IMAGES_PER_PLAN
from yolov5_lit.data.image_store import ImageStore
from yolov5_lit.ops.letterbox import GREY

_MEMORY_SHARE = 0.2  # The images may take this share of the device's free memory. The rest is left for training.
_UPLOAD_PIXELS = 2**24  # They are uploaded in parts, so that the host never holds a second copy of them all.


def fits_on_device(store: ImageStore, device: torch.device) -> bool:
    """Tells whether the images should be stored on the device. The batches are the same either way."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else hardware.memory_bytes(device)
    return store.is_cached and 3 * int(store.starts[-1]) <= _MEMORY_SHARE * free


class DeviceRenderer:
    """Holds the device's list of pixels, and renders orders of up to `batch_size` samples from it."""

    def __init__(
        self, store: ImageStore, is_on_device: bool, batch_size: int, device: torch.device, compile: bool = False
    ) -> None:
        side, stored = store.longer_side, int(store.starts[-1]) if is_on_device else 0
        room_for_orders = batch_size * side**2 * (1 if is_on_device else IMAGES_PER_PLAN)
        # A quarter's row may begin before its tile or end after it, so the list has a margin at both ends.
        pixels = torch.empty((side + stored + room_for_orders + side, 3), dtype=torch.uint8, device=device)
        for start in range(0, stored, _UPLOAD_PIXELS):
            part = torch.tensor(store.all_pixels[start : start + _UPLOAD_PIXELS])
            pixels[side + start : side + start + len(part)] = part
        self._sent_pixels = pixels[side + stored : -side]
        # Entry i of this view is the run of `side` pixels that starts at pixel i. It takes no memory of its own.
        self._runs = pixels.unfold(0, side, 1).transpose(1, 2)
        self._steps = torch.arange(side, device=device)
        # Each of these two is many passes over the batch, which the compiler makes into one.
        self._warped, self._finished = (torch.compile(each, disable=not compile) for each in (_warped, _finished))

    def __call__(self, order: RenderOrder) -> Tensor:
        """Gives the [B, 3, H, W] uint8 images. Call it outside autocast."""
        if order.pixels is not None:
            self._sent_pixels[: len(order.pixels)] = order.pixels
        x, y = (torch.arange(side, device=self._steps.device) + 0.5 for side in order.size)  # the pixels' centres
        images = self._warped(self._canvases(order.quarters), order.inverses, x, y[:, None])
        if order.mixes is not None:
            images = _mixed(images, order.mixes, x, y[:, None])
        return self._finished(images, order.colours)

    def _canvases(self, quarters: Tensor) -> Tensor:
        """Gives the [S, 3, 2 * side, 2 * side] uint8 canvases, by one lookup for each row of each quarter."""
        side = len(self._steps)
        # The axes are: scene, upper or lower half, row, left or right half, and column.
        start, row_length, left, top, right, bottom = quarters.view(-1, 2, 1, 2, 1, 6).unbind(-1)
        row, column = self._steps[:, None, None], self._steps
        runs = (side + start + row * row_length).clamp_(0, len(self._runs) - 1)  # Only empty rows are clamped.
        is_empty = ((row < top) | (row >= bottom)) | ((column < left) | (column >= right))
        canvases = self._runs[runs[..., 0]].masked_fill_(is_empty[..., None], GREY)
        return canvases.reshape(-1, 2 * side, 2 * side, 3).permute(0, 3, 1, 2)


def _warped(canvases: Tensor, inverses: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Gives [S, 3, H, W] floats. Each output pixel is interpolated at the place on the canvas where it came from."""
    along_x, along_y, origin = inverses[:, None, None].unbind(-1)  # [S, 1, 1, 3] each
    places = torch.addcmul(origin + along_y * y[..., None], along_x, x[:, None])  # [S, H, W, 3] homogeneous
    grid = places[..., :2] / places[..., 2:] * (2 / canvases.shape[-1]) - 1
    centred = canvases - inverses.new_full((), GREY)  # The zeros around the canvas then come out grey.
    return functional.grid_sample(centred, grid, align_corners=False) + GREY


def _mixed(scenes: Tensor, mixes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Gives [B, 3, H, W] images. The last M of the S scenes are blended into the first scenes of their samples."""
    first, second, sample = scenes[: -len(mixes)], scenes[-len(mixes) :], mixes[:, 0].long()
    share, left, top, right, bottom = mixes[:, 1:, None, None, None].unbind(1)
    share = share * ((x > left) & (x < right) & (y > top) & (y < bottom))
    return first.index_copy_(0, sample, first[sample].lerp(second, share))


def _finished(images: Tensor, colours: Tensor | None) -> Tensor:
    """Changes the colours of [B, 3, H, W] floats, if the order asks for that, and makes bytes of them."""
    if colours is not None:
        images = _with_colours(images.round(), colours)
    return images.round().to(torch.uint8, memory_format=torch.channels_last)


def _with_colours(images: Tensor, colours: Tensor) -> Tensor:
    """Changes the hue, saturation and value of [B, 3, H, W] RGB images in 0..255, and rounds them as OpenCV does."""
    hue_gain, saturation_gain, value_gain, hue_shift = colours[..., None, None].unbind(1)
    red, green, blue = images.unbind(1)
    value = images.amax(dim=1)
    chroma = value - images.amin(dim=1)
    # The hue is 0 at red, 2 at green and 4 at blue. It leans from the strongest of them towards the second strongest.
    not_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, not_red) / chroma.clamp(min=1)

    hue = _scaled(((hue * (HUE_STEPS / 6)).round() + hue_shift) % HUE_STEPS, hue_gain) * (6 / HUE_STEPS)
    saturation = _scaled((255 * chroma / value.clamp(min=1)).round(), saturation_gain).clamp(max=255) / 255
    value = _scaled(value, value_gain).clamp(max=255)

    phase = (hue[:, None] + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return value[:, None] - (value * saturation)[:, None] * torch.minimum(phase, 4 - phase).clamp(0, 1)


def _scaled(whole_numbers: Tensor, gain: Tensor) -> Tensor:
    """Multiplies and rounds down, as a lookup table of bytes does."""
    return (whole_numbers * gain).floor()
