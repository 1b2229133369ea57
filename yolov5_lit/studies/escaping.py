"""Keeps users' names as plain text in each format that a report is written in."""

import re
from typing import Any

import pandas as pd

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after a row's end, these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def markdown_text(text: str) -> str:
    # An underscore between two letters or digits means nothing in Markdown, so `no_spp` can stay readable.
    return re.sub(r"[\\`*\[\]<>|#$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are left alone."""

    def as_text(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        line = _one_line(value)
        return f"'{line}" if line.startswith(_FORMULA_STARTS) else line

    texts = {name: table[name].map(as_text) for name in table.select_dtypes(exclude=["number", "bool"])}
    safe = table.assign(**texts).rename(columns=as_text)
    return safe.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def _one_line(text: str) -> str:
    return " ".join(text.split())
