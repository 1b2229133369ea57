"""Reads and writes video, through OpenCV."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from yolov5_lit.errors import RunFailedError, UserError
from yolov5_lit.streams.sources import Source

_TIMEOUT_MS = 10_000
_ONE_AT_A_TIME = threading.Lock()
_USUAL_RATE = 25.0  # where a source states none


class Frame(NamedTuple):
    pixels: np.ndarray  # [H, W, 3] uint8 RGB
    number: int  # in the source, from 0; dropped frames count
    seconds: float


class Video:
    """Gives every frame of a file. Of a live source it gives the newest, and drops those that came meanwhile."""

    def __init__(self, source: Source) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # its messages would show a URL's password
        self.source = source
        with _silenced():
            if isinstance(source.address, int):
                self._capture = cv2.VideoCapture(source.address)
            else:
                limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
                self._capture = cv2.VideoCapture(str(source.address), cv2.CAP_FFMPEG, limits)
        if not self._capture.isOpened():
            raise UserError(f"{source.label}: cannot be opened as a video.")
        rate, self.length = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.rate = rate if 0 < rate <= 1000 else _USUAL_RATE
        self.is_live = not isinstance(source.address, Path) and self.length <= 0
        self.fault: str | None = None  # once it has ended
        self._changed, self._closing, self._ended = threading.Condition(), False, False
        self._newest: Frame | None = None
        self._frames = self._decoded()
        self._grabber = threading.Thread(target=self._grab, daemon=True)
        if self.is_live:
            self._grabber.start()

    def read(self) -> Frame | None:
        """None at the end."""
        if self.is_live:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._ended)
                frame, self._newest = self._newest, None
        else:
            frame = next(self._frames, None)
        return frame and frame._replace(pixels=cv2.cvtColor(frame.pixels, cv2.COLOR_BGR2RGB))

    def close(self) -> None:
        """It does not wait for a live source that has stalled."""
        self._closing = True
        if self.is_live:
            self._grabber.join(timeout=1)
        if not self._grabber.is_alive():
            self._capture.release()

    def _decoded(self) -> Iterator[Frame]:
        start, seconds = time.monotonic(), 0.0
        for number in count():
            asked_at = time.monotonic()
            was_read, pixels = self._capture.read()
            if not was_read or self._closing:
                break
            seconds = time.monotonic() - start if self.is_live else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Frame(pixels, number, seconds)
        is_lost = isinstance(self.source.address, int) or time.monotonic() - asked_at > 0.9 * _TIMEOUT_MS / 1000
        if self.is_live and is_lost and not self._closing:
            self.fault = f"{self.source.label}: went silent after {number} frames"
        # Containers only estimate their length, and with a varying rate they have fewer frames than they say.
        reached = max(number, seconds * self.rate)
        if not number or reached < 0.9 * self.length - 2:
            self.fault = f"{self.source.label}: damaged or cut short; only {number} frames could be read"

    def _grab(self) -> None:
        try:
            for frame in self._frames:
                with self._changed:
                    self._newest = frame
                    self._changed.notify()
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()


class VideoFile:
    """VP8 in WebM: browsers play it, and unlike H.264 its encoder is not under the GPL."""

    def __init__(self, path: Path, rate: float, size: tuple[int, int], is_live: bool) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.size, self.rate, self.is_live = (size[0] + size[0] % 2, size[1] + size[1] % 2), rate, is_live
        with _silenced():
            self._writer = cv2.VideoWriter(
                str(path.absolute()), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"VP80"), rate, self.size
            )
        if not self._writer.isOpened():
            raise RunFailedError(f"{path}: OpenCV cannot write this video.")
        self._last_seconds: float | None = None
        self._owed = 0.5 if is_live else 0.0  # frames

    def write(self, pixels: np.ndarray, seconds: float) -> None:
        """A live frame is repeated or left out to keep real time, as far as the encoder has time to spare."""
        gap = seconds - self._last_seconds if self.is_live and self._last_seconds is not None else 0.0
        self._last_seconds, deadline = seconds, time.monotonic() + gap / 2
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        if pixels.shape[1::-1] != self.size:  # an odd side, or a stream that changed its size
            pixels = cv2.resize(pixels, self.size)
        self._owed += gap * self.rate if self.is_live else 1
        while self._owed > 0:
            self._writer.write(pixels)
            self._owed -= 1
            if time.monotonic() > deadline:
                break
        self._owed = min(self._owed, 1)

    def close(self) -> None:
        self._writer.release()


@contextmanager
def _silenced() -> Iterator[None]:
    """OpenCV prints straight to the terminal, also of things that went well."""
    with _ONE_AT_A_TIME, Path(os.devnull).open("w") as nowhere:
        sys.stderr.flush()
        terminal = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
