"""Dates as people write them: 2024-01-31, 31/01/2024, 31 Jan 2024, 31JAN2024, with or without a time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.dtypes import TEXT
from gapfit.errors import private
from gapfit.ingest.reading import UnreadableColumn
from gapfit.ingest.text import matches, rewrite

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?i:{'|'.join(_MONTHS)})"
_REST = r"(?i:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(\d{4}|\d\d)"
_TIME = r"(?:[T :,]+(\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?|\.\d\d\.\d\d) ?(?i:[ap]m)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?))?"

# Each spelling becomes year|month|day|time, with ? in front where month and day may be the other way round.
_SPELLINGS = (
    (rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_TIME}", r"|\1|\2|\3|\4"),
    (rf"{_DAY}[-/. ]*({_MONTH}){_REST}[-/, ]*{_YEAR}{_TIME}", r"|\3|\2|\1|\4"),
    (rf"({_MONTH}){_REST}[-/ ]*{_DAY}[-/, ]+{_YEAR}{_TIME}", r"|\3|\1|\2|\4"),
    (rf"(\d\d?)\. ?(\d\d?)\. ?(\d{{4}}){_TIME}", r"|\3|\2|\1|\4"),
    (rf"(0[1-9]|[1-3]\d)\.(0[1-9]|1[0-2])\.(\d\d){_TIME}", r"|\3|\2|\1|\4"),  # but 18.30.00 is a time of day
    (rf"(\d\d?)[-/](\d\d?)[-/]{_YEAR}{_TIME}", r"?|\3|\2|\1|\4"),
)
_ANY = "|".join(pattern for pattern, _ in _SPELLINGS)


def looks_like_date(text: pa.Array) -> np.ndarray:
    """Which values are spelled like a date."""
    return matches(text, _ANY)


@dataclass(frozen=True)
class Dates:
    """Text split into the parts of a date, NaN where it is not one. Day and month are `swappable` in 03/04/2024."""

    text: pa.Array
    year: np.ndarray
    month: np.ndarray
    day: np.ndarray
    time: np.ndarray
    swappable: np.ndarray

    @classmethod
    def split(cls, text: pa.Array) -> "Dates":
        """Split each value, taking the day to come before the month where either could."""
        parts = pc.if_else(looks_like_date(text), text, "||||")
        parts = rewrite(parts, *((f"^{pattern}$", form) for pattern, form in _SPELLINGS))
        mark, year, month, day, time = (pc.list_element(pc.split_pattern(parts, "|"), at) for at in range(5))
        named = pc.index_in(pc.utf8_lower(month), pa.array(_MONTHS))
        month = pc.coalesce(pc.add(named, 1).cast(pa.string()), month)
        years, months, days = (
            np.array(pc.if_else(pc.equal(p, ""), None, p).cast(pa.float64())) for p in (year, month, day)
        )
        two_digits = np.array(pc.binary_length(year)) == 2
        years = np.where(two_digits, years + np.where(years < 69, 2000, 1900), years)  # as POSIX does
        return cls(text, years, months, days, _times(time), np.array(pc.equal(mark, "?")))

    @property
    def order(self) -> str | None:
        """Whether days or months come first, if some date can be read in only one way."""
        day_first, month_first = ((part[self.swappable] > 12).sum() for part in (self.day, self.month))
        return None if day_first == month_first == 0 else "day_first" if day_first >= month_first else "month_first"

    def require_unambiguous(self, name: str) -> None:
        """Raise on a date such as 03/04/2024. Call it when the order of day and month is not known."""
        if (ambiguous := self.swappable & (self.day != self.month)).any():
            raise UnreadableColumn(
                f"In column {name!r}, a date{private(f' such as {pc.filter(self.text, ambiguous)[0].as_py()!r}')} "
                "could have the day or the month first, and no other date shows which. Add 'date_order: day_first' "
                "or 'date_order: month_first' to the source.",
                source={"date_order": "day_first"},
            )

    def values(self, order: str | None) -> np.ndarray:
        """The dates as datetime64[us], in UTC if they have an offset, with NaT for text that is not a date."""
        swap = self.swappable & (order == "month_first")
        month, day = np.where(swap, self.day, self.month), np.where(swap, self.month, self.day)
        months = np.nan_to_num((self.year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
        days = months.astype("M8[D]") + np.nan_to_num(day - 1).astype(np.int64)
        exists = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        return np.where(exists, days.astype("M8[us]") + self.time, np.datetime64("NaT", "us"))


def _times(time: pa.Array) -> np.ndarray:
    """The time since midnight UTC for each time of day."""
    encoded = rewrite(time, (r"^(\d+)\.(\d\d)\.", r"\1:\2:")).dictionary_encode()
    timestamps = "1970-01-01 " + pd.Series(encoded.dictionary, dtype=TEXT)
    parsed = pd.to_datetime(timestamps.str.strip(), format="mixed", utc=True, errors="coerce")
    since = parsed.dt.tz_localize(None).to_numpy("M8[us]") - np.datetime64(0, "us")
    return since[encoded.indices.to_numpy()]
