"""Reading new data with the training types, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import pandas as pd
import pyarrow as pa

from gapfit.errors import DataError, listing, private
from gapfit.ingest.column import ColumnReader
from gapfit.ingest.dates import Dates
from gapfit.ingest.locale import Locale
from gapfit.ingest.names import require_once, respelled
from gapfit.ingest.numbers import Numerals, are_whole_keys
from gapfit.ingest.reading import ColumnReading, Reading, UnreadableColumn
from gapfit.ingest.sentinels import Suspects, check_sentinels
from gapfit.ingest.sources import opened, origin
from gapfit.ingest.sources.cells import Cells, block_of, rebatched
from gapfit.ingest.sources.layout import ends_in_totals, total_word, without_blank_rows
from gapfit.ingest.sources.sheet import Sheet
from gapfit.study import Source
from gapfit.study.columns import reason_column

_AS_WRITTEN = ColumnReading("text")
_BATCH_CELLS = 2_000_000


def batches(
    source: Source | pd.DataFrame,
    reading: Reading,
    wanted: Sequence[str],
    rows: int = 100_000,
    optional: Sequence[str] = (),
) -> Iterator[pd.DataFrame]:
    """Yield the `wanted` columns of new data, at most `rows` at a time and indexed by position in the source.

    A row's values do not depend on its batch. Numbers are float64; a level that training never saw passes through
    as a further category; a column whose codes have reasons brings its reason column. A source with no rows yields
    one empty frame. The last batch comes only once the source is known not to have changed. The `optional`
    columns come too, if the source has them.
    """
    with opened(source, numbers_as_stored(reading)) as cells:
        names = Replay.names(cells, reading, wanted, optional)
        positions_of(cells.names, names, (), origin(source))  # before any row is read
        keyed = any(reading.columns.get(name, _AS_WRITTEN).kind in ("key", "text") for name in names)
        blocks = records(cells, keyed)
        head = next(blocks)
        replay, frame, start = Replay(source, cells, head, reading, names), None, 0
        for batch in rebatched(chain([head], blocks), rows):
            if frame is not None:
                yield frame
            frame, start = replay.typed(batch, start), start + len(batch)
    yield frame


def batch_rows(columns: int, models: int = 1) -> int:
    """How many rows of some width to score at a time. Each model has a fixed cost for each batch."""
    return min(max(_BATCH_CELLS // (columns + 1), 1_000), 100_000 * models)


class Replay:
    """Types some columns of an open source, whose first block is `head`, as they were typed in training."""

    def __init__(
        self,
        source: Source | pd.DataFrame,
        cells: Cells,
        head: pa.Table,
        reading: Reading,
        names: Sequence[str],
        locale: Locale | None = None,
    ) -> None:
        self.cells, self.positions = cells, positions_of(cells.names, names, _explained(reading), origin(source))
        self.locale = locale or Locale.of(
            source if isinstance(source, Source) else None, head, cells.separator, reading
        )
        self.readings = {
            name: _for_source(
                reading.columns.get(name, _AS_WRITTEN), head.column(at), cells.missing.get(at, ()), self.locale, reading
            )
            for name, at in self.positions.items()
            if name in names
        }

    @staticmethod
    def names(cells: Cells, reading: Reading, wanted: Sequence[str], optional: Sequence[str] = ()) -> list[str]:
        """The source's columns that give the `wanted` ones, and the `optional` ones that it has."""
        derived = _explained(reading)
        names = list(dict.fromkeys(derived.get(name, name) for name in wanted))
        return names + [name for name in optional if name not in names and name in respelled(cells.names, optional)]

    def typed(self, batch: pa.Table, start: int) -> pd.DataFrame:
        """A block of the source's rows, the first of which is at position `start`."""
        values = _typed(batch, self.positions, self.readings, self.cells, self.locale, start)
        return pd.DataFrame(values, index=pd.RangeIndex(start, start + len(batch)), copy=False)


def _explained(reading: Reading) -> dict[str, str]:
    """Each reason column, with the column whose blanks it explains."""
    return {reason_column(name): name for name, how in reading.columns.items() if how.reasons}


def numbers_as_stored(reading: Reading) -> list[str]:
    """The columns that no display format may turn into dates."""
    return [name for name, how in reading.columns.items() if _as_stored(how)]


def _as_stored(how: ColumnReading) -> bool:
    """Whether training took the column's numbers as they were stored, and not as dates or lengths of time."""
    coded = bool(how.levels) and all(level.lstrip("-").isdecimal() for level in how.levels)
    return how.unit != "days" and (how.kind in ("number", "key") or coded)


def positions_of(header: Sequence[str], names: Sequence[str], optional: Iterable[str], place: str) -> dict[str, int]:
    """Where each of `names` is in a header, and each `optional` one that is there."""
    header = respelled(header, names)
    if absent := [name for name in names if name not in header]:
        raise DataError(
            f"{place} has no column {listing(absent)}, which the model needs"
            + private(f"; it has {listing(header, 20)}")  # which is a record, if the file has no header
            + ". Add the column, empty if its values are unknown."
        )
    for name in names:
        require_once(name, header)
    return {name: header.index(name) for name in (*names, *optional) if name in header}


def records(cells: Cells, keyed: bool) -> Iterator[pa.Table]:
    """The source's blocks, at least one, without a totals row. Empty rows are dropped only if there is a key."""
    blocks = (without_blank_rows(block) if cells.laid_out and keyed else block for block in cells.blocks)
    blocks = (block for block in blocks if len(block))
    first = next(blocks, block_of([pa.array([], pa.string()) for _ in cells.names]))
    for block, following in pairwise(chain([first], blocks, [None])):
        assert block is not None
        if following is None and cells.laid_out and (word := total_word(sheet := Sheet([block]))):
            if block is not first:  # earlier blocks are gone, so the sum cannot be checked
                raise DataError(
                    f"The last row says {word!r}, and may hold totals. If it does, remove it; if it is a record, "
                    "move it up."
                )
            block = block.slice(0, len(block) - ends_in_totals(sheet))
        yield block


def _for_source(
    how: ColumnReading, head: pa.ChunkedArray, missing: Sequence[str], locale: Locale, training: Reading
) -> ColumnReading:
    """Fix a column's decimal mark or date order for all batches: from this source's first rows, else training's."""
    how = replace(how, missing=dict.fromkeys(missing) | how.missing)
    if how.kind == "number":
        alike = locale.point_is_usual == (training.separator != ";")
        own = Numerals.split(locale.sample(head)).decimal
        return replace(how, decimal=own or locale.usual_decimal or (how.decimal if alike else None))
    if how.kind == "date":
        own = Dates.split(locale.sample(head)).order
        return replace(how, date_order=own or locale.usual_date_order or how.date_order)
    if how.kind == "key" and not are_whole_keys(locale.sample(head)):
        return replace(how, kind="text")
    return how


def _typed(
    batch: pa.Table,
    positions: dict[str, int],
    readings: dict[str, ColumnReading],
    cells: Cells,
    locale: Locale,
    start: int,
) -> dict[str, Any]:
    values = {}
    for name, how in readings.items():
        reader = ColumnReader(
            name, how, locale, training=False, labels=cells.labels.get(positions[name], {}), first_row=start
        )
        try:
            values[name] = reader.read(batch.column(positions[name]))
            check_sentinels(name, Suspects(values[name]), how)
        except UnreadableColumn as fault:
            advice = "\nA change to the study's columns takes effect once the study has run again."
            raise DataError(f"{fault.marked}{advice if fault.column else ''}") from None
        if how.reasons:
            why = reason_column(name)
            given = batch.column(positions[why]).cast(pa.string()).to_pandas() if why in positions else None
            values[why] = reader.blanks.reasons(how, len(batch), given)
    return values
