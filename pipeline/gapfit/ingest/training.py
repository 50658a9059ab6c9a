"""Reading a whole table, and learning its columns' types from it."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import pandas as pd
import pyarrow as pa

from gapfit.core import limits
from gapfit.errors import DataError, GapfitWarning, LimitError, StudyError
from gapfit.ingest.blanks import Blanks
from gapfit.ingest.column import ColumnReader
from gapfit.ingest.locale import Locale
from gapfit.ingest.names import named_columns
from gapfit.ingest.raw import Raw, RawBuilder
from gapfit.ingest.reading import ColumnReading, Reading, UnreadableColumn
from gapfit.ingest.sentinels import check_sentinels
from gapfit.ingest.sources import opened, origin
from gapfit.ingest.sources.cells import Cells, concat_blocks
from gapfit.ingest.sources.layout import records_only
from gapfit.study import ColumnSettings, Source
from gapfit.study.columns import IN_CODE_ORDER, reason_column

_UNDECLARED = ColumnSettings()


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
) -> Raw:
    """Read a source into a frame whose types and values do not depend on its format or spelling.

    Numbers are int64 if whole and complete, else float64; text is a category with sorted levels, or `str` if
    most rows have a value of their own; the rest are bool, boolean and datetime64[us]. The `key` is kept as it
    is written. A fault in a column that is not among `only` becomes an event. A DataFrame takes its reader
    options, such as `decimal`, from `options`.
    """
    try:
        frame, builder, reading = read_columns(source, columns, key, only, options)
    except MemoryError:
        raise LimitError(f"{origin(source)} does not fit in memory. Export fewer columns or rows.") from None
    return builder.result(frame, origin(source), reading)


def read_columns(
    source: Source | pd.DataFrame,
    columns: Mapping[str, ColumnSettings],
    key: str | None,
    only: Collection[str] | None,
    options: Source | None = None,
) -> tuple[pd.DataFrame, RawBuilder, Reading]:
    """Read every column as far as it can be read, collecting faults instead of raising them."""
    cells = parse(source, columns)
    assert isinstance(cells.blocks, list)
    locale = Locale.of(source if isinstance(source, Source) else options, cells.blocks[0], cells.separator, Reading({}))
    return read_cells(cells, columns, key, only, locale)


def parse(source: Source | pd.DataFrame, columns: Mapping[str, ColumnSettings]) -> Cells:
    """A source's records, not yet typed, as a list of one block."""
    with opened(source, [name for name, column in columns.items() if column.type == "numeric"]) as cells:
        limits.require_memory(cells.size, f"Reading {origin(source)}", "Export fewer columns or rows.")
        blocks = [block for block in cells.blocks if len(block)]
    table = concat_blocks(blocks) if blocks else pa.table({})
    del blocks
    table, events = records_only(table) if cells.laid_out else (table, [])
    if not len(table):
        raise DataError(f"{origin(source)} has no rows of data. Check the export or the query behind it.")
    return replace(cells, blocks=[table], laid_out=False, events=[*cells.events, *events])


def read_cells(
    cells: Cells, columns: Mapping[str, ColumnSettings], key: str | None, only: Collection[str] | None, locale: Locale
) -> tuple[pd.DataFrame, RawBuilder, Reading]:
    """Type the cells that `parse` gave, and empty their list of blocks."""
    assert isinstance(cells.blocks, list)
    table = cells.blocks.pop()
    positions, renamed = named_columns(cells.names, table, {*columns, *(only or ()), *filter(None, [key])}, only)
    builder = RawBuilder(only, [*cells.events, *renamed])
    unread, size = dict(enumerate(table.columns)), len(table)
    del table  # so that each column's cells are freed once they are typed
    values: dict[str, Any] = {}
    explained, labelled = {}, []
    for name, position in positions.items():
        how = ColumnReading.declared(columns.get(name, _UNDECLARED))
        how = replace(how, missing=dict.fromkeys(cells.missing.get(position, ())) | how.missing)
        if name == key:
            how = replace(how, kind="text" if how.kind == "level" else "key")
        reader = ColumnReader(name, how, locale, labels=cells.labels.get(position, {}))
        values[name] = _learn(reader, unread.pop(position), builder)
        labelled += [name] * reader.by_labels
        if how.reasons:
            explained[reason_column(name)] = reader
            values.setdefault(reason_column(name), None)
    for name, reader in explained.items():
        values[name] = reader.blanks.reasons(reader.how, size, values[name])
    reading = Reading(builder.columns, locale.tokens, locale.separator, locale.percent)
    frame = pd.DataFrame(values, index=pd.RangeIndex(size), copy=False)
    frame.attrs = {IN_CODE_ORDER: labelled} if labelled else {}
    builder.check_shared_codes(frame)
    return frame, builder, reading


def _learn(reader: ColumnReader, cells: pa.ChunkedArray, builder: RawBuilder) -> Any:
    """One column's values. What cannot be typed stays text, and its fault is recorded."""
    name, declared = reader.name, reader.how
    try:
        values = reader.read(cells)
    except UnreadableColumn as fault:
        builder.faults[name] = fault
        reader.how, reader.blanks = replace(declared, kind="text"), Blanks()
        values = reader.read(cells)
    try:
        reader.how = check_sentinels(name, values, reader.how, reader.labels)
    except UnreadableColumn as fault:
        builder.faults[name] = fault
    builder.events += reader.events
    builder.add(name, reader.how, reader.blanks, int(pd.isna(values).sum()))
    return values
