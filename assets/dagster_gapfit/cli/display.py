"""Tables and sentences in the terminal. Users' text is never read as markup, nor sent as control codes."""

import math
import re
import sys
from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from gapfit.core import formats
from gapfit.errors import redacted

console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)

_ROWS = 60


def plain(text: object) -> str:
    """Text without the characters that a terminal would obey, and without the private parts of URLs."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", redacted(str(text)))


def cell(value: Any) -> str:
    """A value as a table shows it: a number as the report writes it, and nothing for a blank."""
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return formats.number(value)
    return f"{value:,}" if type(value) is int else plain(value)


def heading(title: str) -> None:
    """Start a section."""
    console.print()
    console.print(plain(title), style="bold")


def sentences(lines: Iterable[str], style: str | None = None) -> None:
    """An indented list, wrapped under itself."""
    grid = Table.grid(padding=(0, 1))
    for line in lines:
        grid.add_row(" -", plain(line), style=style)
    if grid.row_count:
        console.print(grid)


def table(frame: pd.DataFrame, *, right: bool = False, every_row: bool = False) -> None:
    """A table's first rows. Numbers are set right, and so is all but the first column if `right`."""
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for position, (name, column) in enumerate(frame.items()):
        numeric = pd.api.types.is_numeric_dtype(column) or (right and position > 0)
        shown.add_column(plain(name), justify="right" if numeric else "left", overflow="fold")
    for row in (frame if every_row else frame.head(_ROWS)).astype(object).itertuples(index=False):
        shown.add_row(*map(cell, row))
    console.print(shown)
    if len(frame) > shown.row_count:
        console.print(f"  and {len(frame) - _ROWS:,} more rows")
