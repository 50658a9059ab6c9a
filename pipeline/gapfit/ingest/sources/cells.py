"""A source's cells before they are typed, whatever its format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import pandas as pd
import pyarrow as pa

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.records import Event
from gapfit.ingest.text import trim
from gapfit.study.columns import label

BLOCK_ROWS = 65_536

_ONE_TYPE = {"floating", "integer", "mixed-integer-float", "boolean", "string", "timedelta", "empty"}


@dataclass(frozen=True)
class Cells:
    """An open source.

    Attributes
    ----------
    names
        The header as it is written.
    blocks
        The rows, in tables whose columns are in the order of `names`.
    size
        Roughly the bytes that all the rows take in memory, where that is known before reading them.
    laid_out
        Whether a person may have arranged the rows, so that some are empty or hold totals.
    missing, labels
        By position of the column, the values that the file itself calls missing, and its value labels in the
        order of their codes.
    """

    names: Sequence[str]
    blocks: Iterable[pa.Table]
    size: int = 0
    laid_out: bool = False
    separator: str | None = None
    missing: Mapping[int, Sequence[str]] = field(default_factory=dict)
    labels: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    events: Sequence[Event] = ()

    def __post_init__(self) -> None:
        require_few_columns(len(self.names))


def require_few_columns(count: int) -> None:
    """Refuse a table that is wider than the limit."""
    limits.require_at_most(count, limits.COLUMNS, "columns", "Export only the columns that the study needs.")


def header(names: Iterable[Any]) -> list[str]:
    """Column names as text, without padding."""
    return trim(pa.array(map(label, names), pa.string())).to_pylist()


def block_of(columns: Sequence[Any]) -> pa.Table:
    """A block from Arrow arrays, Series or sequences of Python values."""
    return pa.table([_column(values) for values in columns], names=[str(i) for i in range(len(columns))])


def frame_cells(frame: pd.DataFrame) -> Cells:
    """A DataFrame's cells. A named index counts as columns."""
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index) if index else frame
    require_few_columns(frame.shape[1])
    return Cells(header(frame.columns), [block_of([values for _, values in frame.items()])])


def _column(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    series = values if isinstance(values, pd.Series) else pd.Series(values, dtype=object)
    try:
        if series.dtype != object or pd.api.types.infer_dtype(series) in _ONE_TYPE:
            array = pa.array(series, from_pandas=True)
            if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
                return array  # else periods or intervals
    except (pa.ArrowException, OverflowError, TypeError):
        pass  # values that no one Arrow type holds
    return as_text(series).dictionary_encode() if series.dtype == "category" else as_text(series)


def as_text(values: Any) -> pa.Array:
    """Python values of any types, each as it is spelled."""
    return pa.array(pd.Series(values, dtype=object).map(_spelling, na_action="ignore").astype(TEXT), pa.string())


def _spelling(value: Any) -> str:
    """A value as text. The number 1.234 becomes 1.2340, so that its point is not read as a thousands separator."""
    text = label(value / timedelta(days=1) if isinstance(value, timedelta) else value)
    return f"{text}0" if not isinstance(value, str) and text[-4:-3] == "." and text[-3:].isdigit() else text


def concat_blocks(blocks: Sequence[pa.Table]) -> pa.Table:
    """Blocks as one table. A column whose blocks have no type in common becomes text."""
    if all(block.schema == blocks[0].schema for block in blocks):
        return pa.concat_tables(blocks)
    columns = []
    for position in range(blocks[0].num_columns):
        parts = [block.select([position]) for block in blocks]
        try:
            columns.append(pa.concat_tables(parts, promote_options="permissive").column(0))
        except pa.ArrowException:
            columns.append(block_of([[value for part in parts for value in part[0].to_pylist()]]).column(0))
    return block_of(columns)


def rebatched(blocks: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows, in blocks of at most `rows`."""
    held: list[pa.Table] = []
    for block in blocks:
        held.append(block)
        while sum(map(len, held)) > rows:
            table = concat_blocks(held)
            yield table.slice(0, rows)
            held = [table.slice(rows)]
    yield concat_blocks(held)
