"""Writes a drawn video as VP8 in WebM: browsers play it, and unlike H.264's its encoder is not under the GPL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from yolov5_lit.files import replacing
from yolov5_lit.hardware import usable_cores

_MILLISECOND = Fraction(1, 1000)  # WebM's unit of time
# The encoder's default search for motion costs more than detecting does. A negative `cpu-used` fixes the effort, so
# that the picture does not depend on how busy the machine is. `crf` sets the quality, up to the limit on the bit rate.
_ENCODER_OPTIONS = {"deadline": "realtime", "cpu-used": "-12", "crf": "10", "qmax": "40"}
_MOST_BITS_PER_PIXEL = 0.25


@contextmanager
def writing_video(path: Path, size: tuple[int, int], rate: float) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Gives a function that adds an [H, W, 3] RGB frame at a time in seconds. The file gets its name once it is whole.

    Each frame keeps its own time, so a varying frame rate, and a live source with dropped frames, play at true speed.
    """
    with replacing(path) as file:
        container = av.open(file, "w", format="webm")
        stream = container.add_stream("libvpx", Fraction(rate).limit_denominator(1001), options=_ENCODER_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        encoder, converter, last_time = stream.codec_context, VideoReformatter(), -1
        encoder.width, encoder.height = size
        # libvpx's threads spin while they wait for each other, so several pay only where cores are to spare.
        encoder.time_base, encoder.thread_count = _MILLISECOND, min(max(usable_cores() // 8, 1), 4)
        encoder.bit_rate = max(int(_MOST_BITS_PER_PIXEL * size[0] * size[1] * rate), 500_000)

        def add_frame(pixels: np.ndarray, seconds: float) -> None:
            nonlocal last_time
            # A stream may change its size on the way. VP8 has only the colours of BT.601.
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame = converter.reformat(frame, *size, "yuv420p", dst_colorspace=Colorspace.ITU601, threads=1)
            last_time = max(round(seconds * 1000), last_time + 1)
            frame.pts, frame.time_base = last_time, _MILLISECOND
            container.mux(stream.encode(frame))

        try:
            yield add_frame
            container.mux(stream.encode(None))
        except BaseException:
            with suppress(OSError, av.FFmpegError):  # On a full disk, closing fails too and would hide the cause.
                container.close()
            raise
        container.close()
