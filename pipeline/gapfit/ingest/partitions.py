"""Which rows of a source belong to which segment and period.

Only those two columns are read for the whole source. A partition's other cells are typed by themselves, as if they
were all the source had, so that neither a change nor a fault in other rows can reach it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.formats import counted, data_rows, renumbered
from gapfit.core.records import Event
from gapfit.errors import DataError, listing, private, suggestion
from gapfit.ingest.blanks import na_is_a_place
from gapfit.ingest.column import ColumnReader
from gapfit.ingest.dates import Dates
from gapfit.ingest.locale import LOCALE_ROWS, Locale
from gapfit.ingest.names import require_once, respelled
from gapfit.ingest.raw import Raw, Rows, Shard
from gapfit.ingest.reading import ColumnReading, Reading
from gapfit.ingest.sources.cells import Cells
from gapfit.ingest.sources.sheet import Sheet
from gapfit.ingest.text import fold, matches, merge_spellings, rewrite, strings
from gapfit.ingest.training import read_cells
from gapfit.study import ColumnSettings, Partition, Study

_OFFSET = r".*\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?i:[ap]m)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_WITHOUT_DAYS = (
    (r"^(\d{4})(?:\.0)?$", r"\1-01-01"),
    (r"^(\d{4})[-/]?(\d\d)(?:\.0)?$", r"\1-\2-01"),
    (r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$", r"\1-\2-\3"),
)


def segment_identity(name: str, declared: ColumnSettings) -> str:
    """What two spellings of a segment share. Levels that the study lists apart, such as a and A, stay apart."""
    own, *levels = fold(strings([name, *(declared.levels or ())])).to_pylist()
    return name if levels.count(own) > 1 else own


def segment_reading(declared: ColumnSettings, known: Sequence[str]) -> ColumnReading:
    """How to read the column of the segments. One that is `known` keeps its name, however the study spells it."""
    names = {segment_identity(name, declared): name for name in (*(declared.levels or ()), *known)}
    return replace(ColumnReading.declared(declared), kind="level", levels=tuple(names.values()))


def segment_names(
    cells: Cells, at: int, column: pa.ChunkedArray, how: ColumnReading, locale: Locale, *, learn: bool
) -> pd.Categorical:
    """Each row's segment, read as a level is. With `learn`, values that are not in `how.levels` are merged too."""
    maybe_real = ("NA",) if learn and "NA" not in (*how.real, *how.levels) else ()
    missing = dict.fromkeys(cells.missing.get(at, ())) | how.missing
    how = replace(how, real=(*how.real, *maybe_real), missing=missing)
    names = ColumnReader("", how, locale, training=False, labels=cells.labels.get(at, {})).read(column)
    if not learn:
        return names
    found = strings(names.categories)
    if maybe_real and "NA" in locale.tokens and "NA" in names.categories and not na_is_a_place(found):
        names = names.remove_categories("NA")
    counts = np.bincount(names.codes + 1, minlength=len(names.categories) + 1)[1:]
    merged = merge_spellings("", strings(names.categories), counts, how.levels, learn=True)[0].to_pylist()
    codes, levels = pd.factorize(np.array(merged, object), sort=True)
    return pd.Categorical.from_codes(np.append(codes, -1)[names.codes], pd.Index(levels, dtype=TEXT))


@dataclass(frozen=True)
class Partitioned:
    """A source's cells, with the segment and the period of each row.

    `known` has the names that segments had before, which they keep whatever spelling is the commonest today.
    """

    cells: Cells
    sheet: Sheet
    origin: str
    study: Study
    known: Sequence[str] = ()

    @cached_property
    def locale(self) -> Locale:
        """From rows all over the source, since a partition may have too few to show its order of day and month."""
        spread = pa.concat_tables(self.sheet.rows(np.arange(0, len(self.sheet), len(self.sheet) // LOCALE_ROWS + 1)))
        return Locale.of(self.study.source, spread, self.cells.separator, Reading({}))

    def _position(self, name: str, key: str) -> int:
        header = respelled(self.cells.names, [name])
        if name not in header:
            hint = private(f" {suggestion(name, header)}")
            raise DataError(f"{self.origin} has no column {name!r}, which `{key}` names.{hint}")
        require_once(name, header)
        return header.index(name)

    @cached_property
    def segments(self) -> pd.Categorical:
        """Each row's segment, or a blank."""
        name = str(self.study.segments)
        how = segment_reading(self.study.column(name), self.known)
        at = self._position(name, "segments")
        names = segment_names(self.cells, at, self.sheet.whole_column(at), how, self.locale, learn=True)
        way_out = "Group them, or name another column in `segments`."
        limits.require_at_most(len(names.categories), limits.LEVELS, f"segments in {name!r}", way_out)
        return names

    @property
    def segment_names(self) -> list[str]:
        """The segments that have rows, sorted."""
        return list(self.segments.remove_unused_categories().categories)

    @cached_property
    def _dated(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of each row's period, or NaN, and a mask of the rows whose text is no date."""
        periods = self.study.periods
        assert periods is not None
        at = self._position(periods.column, "periods")
        column, how = self.sheet.whole_column(at), ColumnReading.declared(self.study.column(periods.column))
        how = replace(how, missing=dict.fromkeys(self.cells.missing.get(at, ())) | how.missing, levels=())
        column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            times = ColumnReader(periods.column, replace(how, kind="date"), self.locale, training=False).read(column)
            zoned = np.full(len(times), bool(getattr(column.type, "tz", None)))
            return periods.numbers(_on_the_clock(times, zoned, periods.timezone)), np.zeros(len(times), bool)
        written = ColumnReader(periods.column, replace(how, kind="text"), self.locale, training=False).read(column)
        codes, distinct = pd.factorize(written)
        dates = Dates.split(text := rewrite(strings(distinct.tolist()), *_WITHOUT_DAYS))
        if not (order := self.locale.date_order or dates.order or self.locale.usual_date_order):
            dates.require_unambiguous(periods.column)
        times = dates.values(order)
        numbers = periods.numbers(_on_the_clock(times, matches(text, _OFFSET), periods.timezone))
        return np.append(numbers, np.nan)[codes], np.append(np.isnat(times), False)[codes]

    def periods(self, segment: str | None) -> np.ndarray:
        """The numbers of the periods in which a segment has rows, in order. Those before `start` are negative."""
        numbers = self._dated[0][self._within(segment)]
        return np.unique(numbers[~np.isnan(numbers)]).astype(int)

    def _within(self, segment: str | None) -> np.ndarray:
        if segment is None:
            return np.ones(len(self.sheet), bool)
        names = self.segments.categories
        if segment not in names or not (within := self.segments.codes == names.get_loc(segment)).any():
            hint = private(f" {suggestion(segment, self.segment_names)}")
            raise DataError(f"{self.origin} has no row whose {self.study.segments} is {segment!r}.{hint}")
        return within

    def _in_window(self, period: str) -> np.ndarray:
        periods, numbers = self.study.periods, self._dated[0]
        assert periods is not None
        return (numbers <= (last := periods.number(period))) & (numbers > last - (periods.window or np.inf))

    def is_empty(self, partition: Partition) -> bool:
        """Whether a period's window has no row, nor any whose date cannot be read."""
        return not (self._within(partition.segment) & (self._in_window(str(partition.period)) | self._dated[1])).any()

    def rows(self, partition: Partition) -> np.ndarray:
        """The positions of a partition's rows, of which there is at least one."""
        chosen = self._within(partition.segment)
        if (periods := self.study.periods) and partition.period:
            if len(wrong := np.flatnonzero(self._dated[1] & chosen)):
                text = pc.unique(self.sheet.whole_column(self._position(periods.column, "periods")).take(wrong[:100]))
                raise DataError(
                    f"Column {periods.column!r} must hold dates, but has {private(listing(text.to_pylist()), 'others')}"
                    f" ({data_rows(wrong)}). Correct them, or declare them in its missing_codes."
                )
            chosen &= self._in_window(partition.period)
            if not chosen.any():
                raise DataError(f"{self.origin} has no row {self._which(partition)}. Choose another period.")
        return np.flatnonzero(chosen)

    def _which(self, partition: Partition) -> str:
        said = [f"whose {self.study.segments} is {partition.segment!r}"] * (partition.segment is not None)
        if (periods := self.study.periods) and partition.period:
            said.append(f"whose {periods.column} is {periods.in_words(partition.period)}")
        return " and ".join(said)

    def left_out(self, segment: str | None = None) -> tuple[Event, ...]:
        """What was skipped in the source, and the rows that no partition has. It is no part of any one's version."""
        blanks = {self.study.segments: self.segments.isna()} if self.study.segments else {}
        if self.study.periods:
            blanks[self.study.periods.column] = np.isnan(self._dated[0]) & ~self._dated[1] & self._within(segment)
        message = "{!r} is blank in {} ({}), which no model is trained on."
        return (
            *self.cells.events,
            *(
                Event("no_partition", message.format(name, counted(len(rows), "row"), data_rows(rows)), name, True)
                for name, mask in blanks.items()
                if len(rows := np.flatnonzero(mask))
            ),
        )

    def marked(self, raw: Raw, partition: Partition, rows: np.ndarray) -> Raw:
        """A partition's table, with the period of each row and a note of which rows these are."""
        events = [Event("partition", f"This model is of the {counted(len(rows), 'row')} {self._which(partition)}.")]
        shards = raw.shards
        if (periods := self.study.periods) and partition.period:
            numbers = self._dated[0][rows]
            days = np.split(periods.first_days(numbers).astype(np.int32), np.cumsum([*map(len, shards)])[:-1])
            shards = tuple(
                Shard.made_by(len(own), partial(_in_periods, shard, own))
                for shard, own in zip(shards, days, strict=True)
            )
            if numbers.max() < periods.number(partition.period):
                message = f"No row is dated in the {periods.every} from {partition.period}: all are from before it."
                events.append(Event("empty_period", message, periods.column, warns=True))
        return replace(raw, shards=shards, events=(*events, *raw.events))

    def read(self, partition: Partition, rows: np.ndarray, only: Collection[str] | None) -> Raw:
        """A partition's `rows` as a typed table. Errors number them as the source does."""
        study, cells, blocks = self.study, self.cells, self.sheet.rows(rows)
        columns = dict(study.columns)
        if (name := study.segments) and partition.segment is not None:  # in its one spelling, whatever that looks like
            at, value = self._position(name, "segments"), partition.segment
            blocks = (block.set_column(at, block.field(at).name, pa.repeat(value, len(block))) for block in blocks)
            cells = replace(cells, labels={other: labels for other, labels in cells.labels.items() if other != at})
            columns[name] = ColumnSettings(levels=(value,), real_codes=(value,))
        try:
            sheet = Sheet(blocks, self.sheet.chunk_rows)
            table = read_cells(replace(cells, events=()), sheet, columns, study.key, only, self.locale)
            return self.marked(table.raw(self.origin), partition, rows)
        except DataError as error:
            raise DataError(renumbered(error.marked, rows)) from None


def _in_periods(shard: Shard, days: np.ndarray) -> Rows:
    return replace(shard.load(), periods=days)


def _on_the_clock(times: np.ndarray, zoned: np.ndarray, zone: str) -> np.ndarray:
    """The times with those that came with a zone, and are now in UTC, as a clock in `zone` shows them."""
    if zone == "UTC":
        return times
    zoned = zoned & (times > np.datetime64("1700")) & (times < np.datetime64("2200"))  # beyond are only codes
    shown = times.copy()
    shown[zoned] = pd.DatetimeIndex(times[zoned]).tz_localize("UTC").tz_convert(zone).tz_localize(None).to_numpy()
    return shown
