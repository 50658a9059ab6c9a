"""Type a column of a sheet. A long one is typed a chunk at a time, with the decisions that a whole read makes.

`ColumnReader` makes them all. Plain numbers, dates and keys need none that the chunks could disagree on. Any other
column is decided from its `Census`.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core import limits
from gapfit.core.spill import Spill
from gapfit.ingest.blanks import Blanks
from gapfit.ingest.census import Census
from gapfit.ingest.column import HEAD_CELLS, ColumnReader
from gapfit.ingest.numbers import downcast
from gapfit.ingest.sentinels import Suspects
from gapfit.ingest.sources.cells import block_of
from gapfit.ingest.sources.sheet import Sheet


@dataclass(frozen=True)
class Typed:
    """A column that has been read.

    Attributes
    ----------
    values, reasons
        Give a chunk's values, and the reasons that its missing codes give, by the chunk's number.
    tokens
        How often each text was read as a blank.
    suspects
        What the check for sentinels needs of it.
    """

    values: Callable[[int], Any]
    reasons: Callable[[int], Any]
    tokens: dict[str, int]
    suspects: Suspects


def packed(values: Any) -> pa.Array:
    """A typed column in Arrow's memory, with the codes of its categories in place of them."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pa.array(pd.Categorical(values).codes)
    return pa.array(np.asarray(values) if isinstance(values.dtype, np.dtype) else values)


def unpacked(column: pa.ChunkedArray, dtype: Any) -> Any:
    """The inverse of `packed`."""
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(column.to_numpy(), dtype=dtype, validate=False)
    if isinstance(dtype, np.dtype):
        return np.require(column.to_numpy(), dtype, "W")
    return dtype.__from_arrow__(column)


def read_column(reader: ColumnReader, sheet: Sheet, at: int, spill: Spill) -> Typed:
    """Type a column, and leave in `reader` what it inferred. A long one is set aside in `spill`."""
    if not sheet.is_long:
        values = reader.read(next(sheet.column(at)))
        tokens = reader.blanks.counts(int(pd.isna(values).sum()))
        return Typed(
            lambda _: values, lambda _: reader.blanks.reasons(reader.how, len(values)), tokens, Suspects(values)
        )
    return _plain(reader, sheet, at, spill) or _by_census(reader, sheet, at, spill)


@dataclass
class _Chunks:
    """A long column as far as it is typed."""

    spill: Spill
    places: list[int] = field(default_factory=list)
    explained: list[int] = field(default_factory=list)
    dtypes: set[Any] = field(default_factory=set)
    tokens: Counter[str] = field(default_factory=Counter)
    suspects: Suspects | None = None
    reasons: Any = None

    def add(self, reader: ColumnReader, values: Any) -> None:
        self.places.append(self.spill.put(block_of([packed(values)])))
        self.dtypes.add(values.dtype)
        self.tokens.update(reader.blanks.counts(int(pd.isna(values).sum())))
        if reader.how.kind in ("number", "date"):
            self.suspects = Suspects(values).beside(self.suspects)
        if reader.how.reasons:
            reasons = reader.blanks.reasons(reader.how, len(values))
            self.reasons = reasons.dtype
            self.explained.append(self.spill.put(block_of([packed(reasons)])))

    def typed(self) -> Typed:
        dtype = np.dtype(np.float64) if len(self.dtypes) > 1 else next(iter(self.dtypes))  # only some were whole
        return Typed(
            lambda number: unpacked(self.spill.get(self.places[number]).column(0), dtype),
            lambda number: unpacked(self.spill.get(self.explained[number]).column(0), self.reasons),
            dict(sorted(self.tokens.items())),
            self.suspects or Suspects(np.empty(0)),
        )


def _fresh(reader: ColumnReader, **changes: Any) -> ColumnReader:
    return replace(reader, blanks=Blanks(), events=[], census=None, **changes)


def _plain(reader: ColumnReader, sheet: Sheet, at: int, spill: Spill) -> Typed | None:
    """The column, if every chunk of it is plain and some has a value."""
    head, chunks = _fresh(reader).simplified(sheet.head(HEAD_CELLS, [at]).column(0)), _Chunks(spill)
    for cells in sheet.column(at):
        own = _fresh(reader, head=head)
        if (values := own.read_plain(own.simplified(cells))) is None:
            return None
        chunks.add(own, values)
    if chunks.tokens.total() == len(sheet):
        return None
    reader.how = own.how
    reader.events += own.events
    return chunks.typed()


def _by_census(reader: ColumnReader, sheet: Sheet, at: int, spill: Spill) -> Typed:
    def simplified() -> Iterator[pa.ChunkedArray]:
        return (_fresh(reader).simplified(cells) for cells in sheet.column(at))

    reader.simplified(next(sheet.column(at)))  # what the source's own type says of the column
    census, places = None, []
    for cells in simplified():
        census, codes = Census.of(cells, census)
        if len(census.cells) > 2 * limits.CATEGORIES:
            if reader.how.kind in ("key", "text", "level"):  # so many are kept as they are written
                reader.how = replace(reader.how, kind="key" if reader.how.kind == "key" else "text")
            else:
                reader.read_census(Census.sampled(simplified()))
            return _replayed(reader, sheet, at, spill)
        places.append(spill.put(block_of([pa.array(codes)])))
    assert census is not None
    values = reader.read_census(census)
    reasons = reader.blanks.reasons(reader.how, len(values))
    return Typed(
        lambda number: values.take(spill.get(places[number]).column(0).to_numpy()),
        lambda number: reasons.take(spill.get(places[number]).column(0).to_numpy()),
        reader.blanks.counts(int(census.counts[pd.isna(values)].sum()), census.counts),
        Suspects(values, census.counts),
    )


def _replayed(reader: ColumnReader, sheet: Sheet, at: int, spill: Spill) -> Typed:
    """The column as `reader` has learned to read it, each row by itself, as new data is read."""
    chunks = _Chunks(spill)
    for cells, start in zip(sheet.column(at), sheet.starts, strict=True):
        own = _fresh(reader, training=False, first_row=start)
        values = own.read(cells)
        if own.how.kind != reader.how.kind:  # a key that is not a whole number in some row
            reader.how = own.how
            return _replayed(reader, sheet, at, spill)
        chunks.add(own, downcast(values) if own.how.kind == "number" else values)
    return chunks.typed()
