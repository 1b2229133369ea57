"""What all charts share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from yolov5_lit.files import replacing

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a class name is a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def chart(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure, sized in inches, that is saved as a PNG on leaving. It does not touch pyplot's global state."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=110)
