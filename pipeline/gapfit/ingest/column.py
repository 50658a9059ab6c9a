"""Parse one column into typed values and blanks. Training and scoring share every step.

In training, the `ColumnReading` starts as what the study declares, and the rest is inferred from the data. In
scoring nothing is inferred, so that no value depends on the other rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.records import Event
from gapfit.ingest.blanks import Blanks, na_is_a_place
from gapfit.ingest.census import Census
from gapfit.ingest.dates import Dates
from gapfit.ingest.kinds import FALSE, TRUE, guess_kind, stray_values_error
from gapfit.ingest.locale import Locale
from gapfit.ingest.numbers import EXACT_DIGITS, Numerals, any_padded_or_long, are_whole_keys, downcast, plain_numbers
from gapfit.ingest.reading import ColumnReading, UnreadableColumn
from gapfit.ingest.sentinels import check_levels, numbers_among
from gapfit.ingest.text import as_mask, fold, integer_form, is_in, is_text, matches, merge_spellings, strings, trim
from gapfit.study.columns import label
from gapfit.table import are_mostly_unique, look_like_identifiers

HEAD_CELLS = 100


@dataclass
class ColumnReader:
    """Parses one column. `read` completes `how` with what it infers, and fills in `blanks` and `events`.

    `head` is the column's first cells, where it is read a chunk at a time.
    """

    name: str
    how: ColumnReading
    locale: Locale
    training: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    first_row: int = 0
    blanks: Blanks = field(default_factory=Blanks)
    events: list[Event] = field(default_factory=list)
    by_labels: bool = False
    head: pa.ChunkedArray | None = None
    census: Census | None = None

    def read(self, cells: pa.ChunkedArray) -> Any:
        """The typed values, as an array that a DataFrame takes."""
        cells = self.simplified(cells)
        if self.labels and self.training:
            self._miss_labelled_codes()
        return self._by_distinct_value(cells) if (values := self.read_plain(cells)) is None else values

    def read_census(self, census: Census) -> Any:
        """The typed value of each cell in a census, decided as if all the column's rows were read."""
        self.census = census
        return self._by_distinct_value(pa.chunked_array([census.cells]))

    def read_plain(self, cells: pa.ChunkedArray) -> Any:
        """The values of `simplified` cells that are plainly numbers, dates or whole keys. None for any others."""
        if self.how.kind in (None, "number") and not self.labels:
            numbers = self._plain_numbers(cells) if is_text(cells) else _native_numbers(cells, self.how.kind)
            if numbers is not None:
                return self._finish_numbers(numbers)
        if self.how.kind in (None, "date") and pa.types.is_timestamp(cells.type):
            self.how = replace(self.how, kind="date")
            return self.blanks.mask_dates(cells.to_numpy(), self.how.missing)
        if (
            self.how.kind == "key"
            and pa.types.is_signed_integer(cells.type)
            and not cells.null_count
            and not self.how.missing
        ):
            return cells.to_numpy().astype(np.int64)
        return None

    def _note(self, kind: str, message: str) -> None:
        self.events.append(Event(kind, message, self.name))

    def _strays(
        self, holds: str, text: pa.Array, wrong: np.ndarray, codes: np.ndarray, other_mark: np.ndarray | None = None
    ) -> UnreadableColumn:
        return stray_values_error(
            self.name, self.how, holds, text, wrong, codes, self.first_row, other_mark, self.census
        )

    def _miss_labelled_codes(self) -> None:
        """Add to the missing codes each code whose value label is among them."""
        declared = dict(zip(fold(strings(self.how.missing)).to_pylist(), self.how.missing.values(), strict=True))
        labels = zip(self.labels, fold(strings(self.labels.values())).to_pylist(), strict=True)
        codes = {code: declared[text] for code, text in labels if text in declared and not numbers_among([text])}
        self.how = replace(self.how, missing=codes | self.how.missing)

    def simplified(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Cast the cells to one of four types: text, numbers, booleans or timestamps in microseconds."""
        if pa.types.is_dictionary(cells.type):
            if self.how.kind is None:
                self.how = replace(self.how, kind="level")
            if cells.type.ordered and not self.how.levels:
                self._note("order", f"{self.name!r} is ordered in the source. To use its order, declare its levels.")
            cells = cells.cast(cells.type.value_type)
        kind = cells.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return cells.cast(pa.timestamp("us"), safe=False)
        if pa.types.is_duration(kind):
            if any(":" in level for level in self.how.levels):  # its levels are written as 1:30:00 or 01:30:00
                written = (None if span is None else str(span) for span in cells.to_pylist())
                return pa.chunked_array([strings(v if not v or v in self.how.levels else v.zfill(8) for v in written)])
            self.how = replace(self.how, unit="days") if self.training else self.how
            return pa.chunked_array([cells.to_numpy() / np.timedelta64(1, "D")])
        if pa.types.is_decimal(kind):  # through text, which rounds correctly and keeps every digit of a long key
            text = cells.cast(pa.string())
            return text.cast(pa.float64()) if kind.scale else text
        if is_text(cells) or pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return cells
        try:
            return cells.cast(pa.string())
        except pa.ArrowException:  # lists, records and bytes
            return pa.chunked_array([strings(None if v is None else str(v) for v in cells.to_pylist())])

    def _tokens(self) -> list[str]:
        real = {*self.how.real, *self.how.levels}
        return [token for token in self.locale.tokens if token.upper() not in real and token not in real]

    def _plain_numbers(self, cells: pa.ChunkedArray) -> np.ndarray | None:
        """The fast path for numbers with no grouping or units. None if the column needs the general one."""
        sample = self.locale.sample(cells.slice(0, HEAD_CELLS) if self.head is None else self.head)
        if not matches(sample, r"[-+.,\deE]+").all():
            return None
        decimal = self.locale.decimal or (self.how.decimal if not self.training else Numerals.split(sample).decimal)
        tokens = self._tokens()
        is_token = pc.is_in(cells, strings(tokens))
        text = pc.if_else(is_token, None, cells) if pc.any(is_token).as_py() else cells
        numbers = plain_numbers(text, decimal or ".")
        if numbers is None or (self.how.kind is None and self.head is None and text.null_count == len(text)):
            return None
        if decimal is None and pc.any(pc.match_substring(text, ".")).as_py():
            return None  # 1.234 may be 1234, which the other columns' decimal mark decides
        if self.how.kind is None and matches(sample, r"\d+").all() and any_padded_or_long(text):
            return None
        if text is not cells:
            rows = np.flatnonzero(as_mask(is_token))
            used = cells.take(rows).combine_chunks().dictionary_encode()
            for code, token in enumerate(used.dictionary.to_pylist()):
                self.blanks.add(token, rows[used.indices.to_numpy() == code])
        self.how = replace(self.how, decimal=decimal)
        return numbers

    def _finish_numbers(self, numbers: np.ndarray) -> np.ndarray:
        numbers = self.blanks.mask_numbers(numbers, self.how.missing).astype(np.float64, copy=False)
        self.how = replace(self.how, kind="number")
        return downcast(numbers) if self.training else numbers

    def _by_distinct_value(self, cells: pa.ChunkedArray) -> Any:
        """The general path: parse each distinct value once, then map the results to the rows."""
        text, codes = _distinct(cells)
        if not is_text(cells):  # Python wrote these values as text, so the source's locale does not apply
            self.locale = replace(self.locale, decimal=".")
        if self.training and "NA" in self.locale.tokens and "NA" not in self.how.missing and na_is_a_place(text):
            self.how = replace(self.how, real=(*self.how.real, "NA"))
            if is_in(text, ["NA"]).any():
                self._note(
                    "na_is_real",
                    f"In {self.name!r}, NA is read as a place, like the codes around it. "
                    "If it means missing, add it to missing_codes.",
                )
        text, codes = self.blanks.mask_text(text, codes, self._tokens(), self.how.missing)
        text = self._labelled(text)
        weights = self.census.counts if self.census else None
        counts = np.bincount(codes + 1, weights, len(text) + 1)[1:].astype(np.int64)
        if self.how.kind is None:
            self.how = replace(self.how, kind=guess_kind(text, counts))
            if self.how.kind == "text":
                self._note(
                    "identifiers",
                    f"{self.name!r} is read as text, since its digits would change as numbers. "
                    "To make it a number, declare 'type: numeric'.",
                )
                self.how = replace(self.how, kind="level")
        match self.how.kind:
            case "number":
                return self._finish_numbers(np.append(self._numbers(text, codes), np.nan)[codes])
            case "date":
                timestamps = np.append(self._dates(text, codes), np.datetime64("NaT", "us"))[codes]
                return self.blanks.mask_dates(timestamps, self.how.missing)
            case "boolean":
                return self._booleans(text, codes)
            case "level":
                return self._levels(text, codes, counts, from_numbers=not is_text(cells))
        return self._identifiers(text, codes)

    def _labelled(self, text: pa.Array) -> pa.Array:
        """Value labels in place of codes, if every code has one and the study does not ask for the codes."""
        if not self.labels or self.how.kind not in (None, "level") or self.labels.keys() & set(self.how.levels):
            return text
        if self.training and not is_in(text, self.labels).all():
            return text
        self._note(
            "value_labels", f"{self.name!r} is read by its value labels. For its codes, declare 'type: numeric'."
        )
        self.how, self.by_labels = replace(self.how, kind="level"), True
        return strings(self.labels.get(code, code) for code in text.to_pylist())

    def _numbers(self, text: pa.Array, codes: np.ndarray) -> np.ndarray:
        lower = pc.utf8_lower(text)
        if len(text) and is_in(lower, ["true", "false"]).all():
            return is_in(lower, ["true"]).astype(np.float64)
        numerals = Numerals.split(text)
        if not numerals.is_number.all():
            worded = Numerals.split(text, any_unit=True)
            units = set(worded.units.to_pylist())
            if (len(units) == 1 and self.training) or units <= {"", self.how.unit}:
                numerals = worded
        decimal = self.locale.decimal or (
            (numerals.decimal or self.locale.usual_decimal) if self.training else self.how.decimal
        )
        if not (fits := numerals.fits[decimal or "."]).all():
            raise self._strays("numbers", text, ~fits, codes, numerals.is_number)
        if decimal is None:
            numerals.require_unambiguous(self.name, point_is_usual=self.locale.point_is_usual)
        elif not (self.locale.decimal or numerals.decimal) and numerals.ambiguous.any():
            message = f"The decimal mark in {self.name!r} is taken to be {decimal!r}, as in the other columns."
            self._note("decimal", message)
        values = numerals.values(decimal or ".", hundredths=self.locale.percent == "fraction")
        self._check_unit(numerals, values)
        self.how = replace(self.how, decimal=decimal)
        return values

    def _check_unit(self, numerals: Numerals, values: np.ndarray) -> None:
        unit = numerals.unit(self.name)
        if unit is None:
            return
        if not self.training and self.how.unit not in (None, unit):
            raise UnreadableColumn(
                f"Column {self.name!r} is in {unit}, but was in {self.how.unit} in training. Convert it."
            )
        if unit == "%" and self.locale.percent is None:
            bare = values[is_in(numerals.units, [""])]
            fractions = (
                self.how.span[1] <= 1 and not self.how.unit if self.how.span else ((bare > 0) & (bare < 1)).any()
            )
            if fractions:
                raise UnreadableColumn(
                    f"Column {self.name!r} has percent signs, but its values without one look like fractions. Add to "
                    "the source 'percent: fraction' to read 5% as 0.05, or 'percent: points' to read it as 5.",
                    source={"percent": "fraction"},
                )
        if self.training:
            self.how = replace(self.how, unit=unit)
            five = "0.05" if unit == "%" and self.locale.percent == "fraction" else "5"
            self._note("unit", f"The numbers in {self.name!r} carry {unit}: 5 {unit} is read as {five}.")

    def _dates(self, text: pa.Array, codes: np.ndarray) -> np.ndarray:
        dates = Dates.split(text)
        order = self.locale.date_order or (dates.order if self.training else self.how.date_order)
        if order is None and dates.swappable.any():
            order = self.locale.usual_date_order
        if order is None:
            dates.require_unambiguous(self.name)
        values = dates.values(order)
        if (wrong := np.isnat(values)).any():
            raise self._strays("dates", text, wrong, codes)
        if order and dates.swappable.any():
            self._note("date_order", f"The dates in {self.name!r} are read with the {order.replace('_', ' ')}.")
        self.how = replace(self.how, date_order=order)
        return values

    def _booleans(self, text: pa.Array, codes: np.ndarray) -> Any:
        folded = fold(text)
        true = is_in(folded, TRUE)
        if (wrong := ~(true | is_in(folded, FALSE))).any():
            raise self._strays("true and false", text, wrong, codes)
        values = np.append(true, False)[codes]
        return values if self.training and (codes >= 0).all() else pd.arrays.BooleanArray(values, codes < 0)

    def _levels(self, text: pa.Array, codes: np.ndarray, counts: np.ndarray, *, from_numbers: bool) -> Any:
        known = self.how.levels
        if self.training and (len(text) > limits.CATEGORIES or (self.census and not self.census.complete)):
            self.how = replace(self.how, kind="text")  # every shard would carry all the categories
            return self._identifiers(text, codes)
        if from_numbers:  # a spreadsheet drops the zero of 01
            padded = {label(int(level)): level for level in known if level.isdecimal()}
            text = strings(v if v in known else padded.get(v, v) for v in text.to_pylist()) if padded else text
        levels = pc.if_else(is_in(text, known), text, integer_form(text)) if known else integer_form(text)
        events: list[Event] = []
        if len(text) <= 4 * limits.LEVELS or not self.training:  # more are identifiers, which are case-sensitive
            levels, events = merge_spellings(self.name, levels, counts, known, learn=self.training)
        categories = pc.unique(pa.concat_arrays([levels, strings(() if self.training else known)])).sort()
        if self.by_labels:  # in the order of their codes, which is that of `labels`
            in_order = pc.sort_indices(pc.index_in(text, strings(self.labels.values())))
            categories = pc.unique(pa.concat_arrays([levels.take(in_order), categories]))
        positions = np.append(pc.index_in(levels, categories).to_numpy(), -1)
        values = pd.Categorical.from_codes(positions[codes], pd.Index(categories, dtype=TEXT), validate=False)
        if not self.training:
            return values
        rows = pd.Series(np.bincount(positions[:-1], counts, len(categories)), values.categories, name=self.name)
        if not known and are_mostly_unique(len(rows), rows.sum()):
            self.how = replace(self.how, kind="text")
            return self._identifiers(text, codes)
        check_levels(self.name, text, counts, self.how)
        if events and not known and look_like_identifiers(rows):
            message = f"In {self.name!r}, spellings that differ only in case or spacing were merged."
            events = [replace(events[0], message=message)]
        self.events += events
        if len(categories) <= limits.LEVELS:
            self.how = replace(self.how, levels=tuple(sorted({*known, *categories.to_pylist()})))
        return values

    def _identifiers(self, text: pa.Array, codes: np.ndarray) -> Any:
        """Text as it is written; a key of plain whole numbers as int64."""
        if self.how.kind == "key":
            if are_whole_keys(text) and (codes >= 0).all():
                return integer_form(text).cast(pa.int64()).to_numpy()[codes]
            self.how = replace(self.how, kind="text")
        return pd.array(text.cast(pa.large_string()).take(pa.array(codes, mask=codes < 0)), dtype=TEXT)


def _native_numbers(cells: pa.ChunkedArray, kind: str | None) -> np.ndarray | None:
    """A column of numeric type as floats. None if it is of another type, or has integers too long for float64."""
    if pa.types.is_floating(cells.type):
        return cells.to_numpy()
    if pa.types.is_integer(cells.type) and (kind or (pc.max(cells).as_py() or 0) < 10**EXACT_DIGITS):
        return cells.cast(pa.float64(), safe=False).to_numpy()
    return None


def _distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct values as text without padding, and each row's position among them; -1 for null."""
    encoded = (cells.cast(pa.large_string()) if is_text(cells) else cells).combine_chunks().dictionary_encode()
    values = encoded.dictionary
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        values = strings("" if n != n else label(float(str(n))) for n in numbers)
    elif pa.types.is_boolean(values.type):
        values = strings(map(label, values.to_pylist()))
    elif pa.types.is_timestamp(values.type):
        values = pc.replace_substring_regex(values.cast(pa.string()), r"( 00:00:00)?\.0+$", "")
    return trim(values.cast(pa.string())), encoded.indices.fill_null(-1).to_numpy()
