"""What a `Predictor` found in one image."""

import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolov5_lit.data.images import read_image
from yolov5_lit.plots.boxes import class_colour, draw_boxes


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """K objects, best first."""

    boxes: np.ndarray  # [K, 4] x1, y1, x2, y2 in the original image's pixels
    scores: np.ndarray  # [K]
    class_ids: np.ndarray  # [K]
    names: list[str]  # [K]
    source: Path | np.ndarray  # a file is read again for drawing, so that many results need little memory

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Result({self.summary()})"

    def summary(self) -> str:
        return ", ".join(f"{count} {name}" for name, count in Counter(self.names).items()) or "nothing"

    def records(self) -> list[dict[str, Any]]:
        """One plain dictionary for each object, ready for JSON or a DataFrame."""
        columns = self.names, self.class_ids.tolist(), self.scores.tolist(), self.boxes.tolist()
        return [
            {"name": name, "class_id": class_id, "score": round(score, 5), "box": [round(side, 3) for side in box]}
            for name, class_id, score, box in zip(*columns, strict=True)
        ]

    def pixels(self) -> np.ndarray:
        """The original image, [H, W, 3] uint8 RGB."""
        return read_image(self.source) if isinstance(self.source, Path) else self.source

    def draw(self) -> Image.Image:
        image = Image.fromarray(self.pixels())
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        draw_boxes(image, self.boxes, [class_colour(label) for label in self.class_ids.tolist()], captions)
        return image

    def _repr_jpeg_(self) -> bytes:
        """How a notebook shows it."""
        content = io.BytesIO()
        self.draw().save(content, format="JPEG", quality=90)
        return content.getvalue()
