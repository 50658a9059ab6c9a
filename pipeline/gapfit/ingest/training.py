"""Reading a table, and learning its columns' types from all its rows."""

import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
import pyarrow as pa

from gapfit.core import limits
from gapfit.core.progress import counting
from gapfit.core.spill import Spill
from gapfit.errors import DataError, GapfitWarning, LimitError, StudyError
from gapfit.ingest.blanks import Blanks, with_given_reasons
from gapfit.ingest.column import ColumnReader
from gapfit.ingest.hashing import columns_hash
from gapfit.ingest.locale import LOCALE_ROWS, Locale
from gapfit.ingest.names import named_columns
from gapfit.ingest.raw import Raw, RawBuilder, Rows, Shard
from gapfit.ingest.reading import ColumnReading, Reading, UnreadableColumn
from gapfit.ingest.sentinels import check_sentinels
from gapfit.ingest.sources import opened, origin
from gapfit.ingest.sources.cells import Cells
from gapfit.ingest.sources.layout import records_only
from gapfit.ingest.sources.sheet import Sheet
from gapfit.ingest.typed import Typed, read_column
from gapfit.study import ColumnSettings, Source
from gapfit.study.columns import IN_CODE_ORDER, reason_column

_UNDECLARED = ColumnSettings()
_COPIES = 3  # of a chunk's cells, that are in memory at once


def read(
    source: str | PathLike[str] | Mapping[str, Any], columns: Mapping[str, Any] | None = None, **options: Any
) -> pd.DataFrame:
    """Read a table, with its columns typed and its missing tokens and codes as blanks.

    A `GapfitWarning` tells of rows that were skipped or are in doubt, and of levels that were merged.

    Parameters
    ----------
    source
        A path or URL, or a mapping as under `source` in a study file.
    columns
        What is declared about each column, as under `columns` in a study file.
    **options
        Reader options, such as `sheet`, `decimal` or `date_order`.

    Examples
    --------
    >>> import gapfit, pathlib
    >>> _ = pathlib.Path("loans.csv").write_text("job;income\\nOffice;1.234,5\\nSelf;-1\\n")
    >>> gapfit.read("loans.csv", columns={"income": {"missing_codes": [-1]}})["income"].tolist()
    [1234.5, nan]
    """
    given = {**source, **options} if isinstance(source, Mapping) else {"path": source, **options}
    if not isinstance(source, str | PathLike | Mapping) or not isinstance(columns, Mapping | None):
        raise StudyError("read takes a path, a URL or a mapping, and then a mapping from column names to settings.")
    declared = {str(name): ColumnSettings.parse(about, f"columns.{name}") for name, about in (columns or {}).items()}
    raw = ingest(Source.parse(given, "source"), declared)
    for event in raw.events:
        if event.warns:
            warnings.warn(event.message, GapfitWarning, stacklevel=2)
    return raw.frame


def ingest(
    source: Source | pd.DataFrame,
    columns: Mapping[str, ColumnSettings] = {},
    *,
    key: str | None = None,
    only: Collection[str] | None = None,
    options: Source | None = None,
    chunk_rows: int | None = None,
) -> Raw:
    """Read a source into a frame whose types and values do not depend on its format or spelling.

    Numbers are int64 if whole and complete, else float64; text is a category with sorted levels, or `str` if
    most rows have a value of their own; the rest are bool, boolean and datetime64[us]. The `key` is kept as it
    is written. A fault in a column that is not among `only` becomes an event. A DataFrame takes its reader
    options, such as `decimal`, from `options`.

    Parquet, CSV and queries with more than `chunk_rows` rows pass through bounded memory. The result's shards are
    then runs of rows in the source's order, which have yet to be `dealt`.
    """
    try:
        return read_columns(source, columns, key, only, options, chunk_rows).raw(origin(source))
    except MemoryError:
        raise LimitError(f"{origin(source)} does not fit in memory. {_way_out(chunk_rows)}") from None


def _way_out(chunk_rows: int | None) -> str:
    return "Lower shard_rows, or export fewer columns." if chunk_rows else "Export fewer columns or rows."


@dataclass(frozen=True)
class TypedTable:
    """A table as far as it could be read: each column's values by chunk, and in `builder` the faults."""

    columns: dict[str, Callable[[int], Any]]
    sizes: list[int]
    builder: RawBuilder
    reading: Reading
    labelled: list[str]

    def rows(self, number: int) -> Rows:
        """One chunk."""
        index = pd.RangeIndex(start := sum(self.sizes[:number]), start + self.sizes[number])
        frame = pd.DataFrame({name: values(number) for name, values in self.columns.items()}, index, copy=False)
        frame.attrs = {IN_CODE_ORDER: self.labelled} if self.labelled else {}
        return Rows(frame, index.to_numpy() if len(self.sizes) > 1 else None)

    def raw(self, place: str) -> Raw:
        """The finished table, unless a column that the study uses has a fault."""
        if len(self.sizes) == 1:
            return self.builder.result((Shard.of(self.rows(0)),), place, self.reading)
        shards = tuple(Shard.made_by(size, partial(self.rows, number)) for number, size in enumerate(self.sizes))
        raw = self.builder.result(shards, place, self.reading)
        columns = (
            (name, partial(self.chunks, name)) for name in counting(self.columns, len(self.columns), "hashing column")
        )
        return replace(raw, content=columns_hash(columns, sum(self.sizes)))

    def chunks(self, name: str) -> Iterator[pd.Series]:
        """One column, a chunk at a time."""
        return (pd.Series(self.columns[name](number), copy=False) for number in range(len(self.sizes)))


def read_columns(
    source: Source | pd.DataFrame,
    columns: Mapping[str, ColumnSettings],
    key: str | None,
    only: Collection[str] | None,
    options: Source | None = None,
    chunk_rows: int | None = None,
) -> TypedTable:
    """Read every column as far as it can be read, collecting faults instead of raising them."""
    cells, sheet = parse(source, columns, chunk_rows)
    given = source if isinstance(source, Source) else options
    locale = Locale.of(given, sheet.head(LOCALE_ROWS), cells.separator, Reading({}))
    return read_cells(cells, sheet, columns, key, only, locale)


def parse(
    source: Source | pd.DataFrame, columns: Mapping[str, ColumnSettings], chunk_rows: int | None = None
) -> tuple[Cells, Sheet]:
    """What a source says of its cells, and its records, not yet typed."""
    with opened(source, [name for name, column in columns.items() if column.type == "numeric"]) as cells:
        chunk_rows = chunk_rows if isinstance(cells.blocks, Iterator) else None  # the others are in memory already
        sheet = Sheet(_within_memory(cells, origin(source), chunk_rows), chunk_rows)
    sheet, events = records_only(sheet) if cells.laid_out else (sheet, [])
    if not len(sheet):
        raise DataError(f"{origin(source)} has no rows of data. Check the export or the query behind it.")
    return replace(cells, blocks=(), laid_out=False, events=[*cells.events, *events]), sheet


def _within_memory(cells: Cells, place: str, chunk_rows: int | None) -> Iterator[pa.Table]:
    """A source's blocks, unless the first shows that a chunk of them, or all, will not fit."""
    for number, block in enumerate(cells.blocks):
        if not number:
            a_chunk = _COPIES * block.get_total_buffer_size() / max(len(block), 1) * (chunk_rows or math.inf)
            limits.require_memory(min(cells.size, a_chunk), f"Reading {place}", _way_out(chunk_rows))
        yield block


def read_cells(
    cells: Cells,
    sheet: Sheet,
    columns: Mapping[str, ColumnSettings],
    key: str | None,
    only: Collection[str] | None,
    locale: Locale,
) -> TypedTable:
    """Type what `parse` gave, and release each column of the sheet once it is typed."""
    positions, renamed = named_columns(cells.names, sheet, {*columns, *(only or ()), *filter(None, [key])}, only)
    builder, spill = RawBuilder(only, [*cells.events, *renamed]), Spill()
    typed: dict[str, Typed] = {}
    order, labelled = [], []
    for name in counting(positions, len(positions), "typing column") if sheet.is_long else positions:
        how, position = ColumnReading.declared(columns.get(name, _UNDECLARED)), positions[name]
        how = replace(how, missing=dict.fromkeys(cells.missing.get(position, ())) | how.missing)
        if name == key:
            how = replace(how, kind="text" if how.kind == "level" else "key")
        reader = ColumnReader(name, how, locale, labels=cells.labels.get(position, {}))
        typed[name] = _learn(reader, partial(read_column, reader, sheet, position, spill), builder)
        sheet.release(position)
        labelled += [name] * reader.by_labels
        order += [name, reason_column(name)] if how.reasons else [name]
    values = {name: column.values for name, column in typed.items()}
    for name, how in builder.columns.items():
        if how.reasons:
            values[reason_column(name)] = partial(_reasons, typed[name], typed.get(reason_column(name)))
    builder.check_shared_codes(lambda name: typed[name].suspects)
    reading = Reading(builder.columns, locale.tokens, locale.separator, locale.percent)
    return TypedTable({name: values[name] for name in order}, sheet.sizes, builder, reading, labelled)


def _reasons(column: Typed, given: Typed | None, number: int) -> pd.Categorical:
    return with_given_reasons(column.reasons(number), given and given.values(number))


def _learn(reader: ColumnReader, read: Callable[[], Typed], builder: RawBuilder) -> Typed:
    """One column. What cannot be typed stays text, and its fault is recorded."""
    name, declared = reader.name, reader.how
    try:
        column = read()
    except UnreadableColumn as fault:
        builder.faults[name] = fault.with_traceback(None)
        reader.how, reader.blanks = replace(declared, kind="text"), Blanks()
        column = read()
    try:
        reader.how = check_sentinels(name, column.suspects, reader.how, reader.labels)
    except UnreadableColumn as fault:
        builder.faults[name] = fault
    builder.events += reader.events
    builder.add(name, reader.how, column.tokens)
    return column
