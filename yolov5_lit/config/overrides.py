"""Command-line overrides, read as people type them and handed on as Hydra wants them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from yolov5_lit.errors import UserError

_PATH_KEYS = (
    "data.path",
    "output_dir",
    "weights",
    "source",
    "resume",
    "study",
    "runs",
    "datasets",
    "space",
    "baseline",
    "data.tree",
    "data.tree_map",
    "data.class_images",
    "hyp.teacher",
    "calibration",
)
_PARSER = OverridesParser.create()


class Override(NamedTuple):
    prefix: str  # Hydra's +, ++ or ~
    key: str
    text: str  # the value, in Hydra's grammar

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}" + (f"={self.text}" if self.text or self.prefix != "~" else "")

    @property
    def values(self) -> list[Any]:
        """As plain data: one value, or those of a sweep."""
        parsed = _PARSER.parse_override(f"key={self.text}")
        if not parsed.is_sweep_override():
            return [parsed.value()]
        return [self._replace(text=text).value for text in parsed.sweep_string_iterator()]

    @property
    def value(self) -> Any:
        if len(values := self.values) != 1:
            raise UserError(
                f"{self} has several values. Write a decimal with a point and a list as [a,b]; "
                "to sweep train or val over them, add -m."
            )
        return values[0]


def quoted(value: object) -> str:
    return QuotedString(str(value), Quote.single).with_quotes()


def parse(words: Iterable[str], sweep: bool = False) -> list[Override]:
    """Quotes what Hydra would misread or refuse: paths, and text in other scripts. The last value of a key wins."""
    overrides = {}
    for word in words:
        left, equals, text = word.partition("=")
        key = left.lstrip("+~")
        if not equals and not word.startswith("~"):
            hint = " A list has no spaces: [a,b]." if word.endswith(("]", ",")) else " See --help for examples."
            raise UserError(f"'{word}' is not of the form key=value.{hint}")
        is_bare_path = key in _PATH_KEYS and text not in ("null", "") and not any(mark in text[:2] for mark in "'\"")
        if is_bare_path or not _is_valid(f"key={text}"):
            text = _quoted_items(text, sweep)
        if not _is_valid(f"{key}={text}"):
            raise UserError(f"Cannot read '{word}'. Settings are written as key=value, and lists as [a,b].")
        overrides[key] = Override(left.removesuffix(key), key, text)
    return list(overrides.values())


def take(overrides: Iterable[Override], *keys: str) -> tuple[dict[str, Any], list[Override]]:
    """The values of `keys`, and the other overrides."""
    overrides = list(overrides)
    taken = {each.key: each.value for each in overrides if each.key in keys}
    return taken, [each for each in overrides if each.key not in keys]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _is_valid(word: str) -> bool:
    try:
        _PARSER.parse_override(word)
    except HydraException:
        return False
    return True


def _quoted_items(text: str, sweep: bool) -> str:
    if text.startswith("[") and text.endswith("]"):
        items = re.findall(r"(?:\[[^\]]*\]|[^,])+", text[1:-1])  # a comma inside inner brackets parts nothing
        return f"[{','.join(quoted(item.strip()) for item in items)}]"
    return ",".join(map(quoted, text.split(","))) if sweep else quoted(text)
