"""Tables and configs on the terminal."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import yaml
from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = [
        Column(title, justify="right" if index else "left", overflow="fold") for index, title in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_cell, row))
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 200).print(table)  # names stay text


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:z.3f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def print_config(config: Any) -> None:
    print(yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True))
