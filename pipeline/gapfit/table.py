"""A table as the statistics see it: float64 columns, levels as codes, and NaN for a blank."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from gapfit.errors import DataError, private
from gapfit.study.columns import ColumnSettings, label

_EPOCH = pd.Timestamp(0).as_unit("us")  # nanoseconds end in 2262
_DAY = pd.Timedelta(days=1).as_unit("us")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TIMES: dict[str, Literal["date", "duration"]] = {"M": "date", "m": "duration"}
_IDENTIFIER_LEVELS = 20  # fewer distinct values than this are categories, however short the table
_FEW_ROWS = 20  # a value in more rows than this is a category, however many there are
_EMAIL = r"[^\s@]@[\w.-]+\.[^\W\d]{2}"
_FULL_NAME = re.compile(r"[^\W\d_]+([ ,.'-]+[^\W\d_]+){1,3}\.?")
_PERSON = "first|last|full|sur|fore|given|family|customer|client|borrower|applicant|patient|member|holder|insured|user"
_NAME_HEADING = re.compile(
    f"(.*({_PERSON}|employee|agent|officer|owner|driver|person|contact))?[ _.-]?name", re.IGNORECASE
)


@dataclass(frozen=True)
class Column:
    """A column's frozen type. The first of `levels` is the reference; dates are days since 1970.

    `absent` has the levels that were declared and did not occur.
    """

    name: str
    kind: Literal["numeric", "categorical", "ordered"] = "numeric"
    levels: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    applies_when: str | None = None
    reasons: tuple[str, ...] = ()
    time: Literal["date", "duration"] | None = None
    absent: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        """Whether values are numbers, not codes into `levels`."""
        return self.kind == "numeric"

    @property
    def bounds(self) -> tuple[float, float]:
        """The declared minimum and maximum, infinite where there is none."""
        return -np.inf if self.minimum is None else self.minimum, np.inf if self.maximum is None else self.maximum

    @property
    def level_numbers(self) -> tuple[float, ...] | None:
        """What each level is as a number, if they all are numbers or True and False."""
        try:
            return tuple(float({"False": 0, "True": 1}.get(level, level)) for level in self.levels)
        except ValueError:
            return None

    @classmethod
    def learn(cls, name: str, series: pd.Series, declared: ColumnSettings) -> "Column":
        """Read the type and levels off the data. Declared levels lead, and only those that occur are kept."""
        column = cls(name, "numeric", (), declared.min, declared.max, declared.applies_when, declared.reasons)
        if declared.type == "numeric" or (not declared.type and not declared.levels and is_number(series)):
            return replace(column, time=_TIMES.get(series.dtype.kind))
        typed = isinstance(series.dtype, pd.CategoricalDtype)
        seen = {label(value) for value in series.dropna().unique()}
        order = declared.levels or ()
        if typed and not order and (series.cat.ordered or not series.cat.categories.is_monotonic_increasing):
            order = tuple(map(label, series.cat.categories))
        levels = (*(level for level in order if level in seen), *_sorted(seen.difference(order)))
        kind = declared.type or ("ordered" if typed and series.cat.ordered else "categorical")
        return replace(column, kind=kind, levels=levels, absent=tuple(level for level in order if level not in seen))

    def encode(self, series: pd.Series) -> np.ndarray:
        """Values or codes as float64, shape (n,). A level that is not among `levels` becomes NaN."""
        if not self.is_numeric:
            codes, distinct = pd.factorize(series)
            position = {level: float(code) for code, level in enumerate(self.levels)}
            return np.array([*(position.get(label(value), np.nan) for value in distinct), np.nan])[codes]
        if series.dtype == np.float64:
            return series.to_numpy()
        if series.dtype.kind == "M":
            series = (series.dt.tz_convert(None) if series.dt.tz else series) - _EPOCH
        if series.dtype.kind == "m":
            series = series / _DAY
        try:
            return series.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"Column {self.name!r} must be numeric{private(f' ({error})')}. "
                "Correct the value, or declare it in missing_codes."
            ) from None

    def decode(self, values: np.ndarray, like: pd.Series) -> pd.Series:
        """The inverse of `encode` for values with no blank, in the dtype of the series that was encoded."""
        if not self.is_numeric:
            firsts = like.dropna().drop_duplicates()
            position = {label(value): row for row, value in enumerate(firsts)}
            return firsts.iloc[np.array([position[level] for level in self.levels])[values.astype(np.intp)]]
        series = pd.Series(values)
        if like.dtype.kind in "mM":
            spans = pd.to_timedelta(series, unit="D").dt.round("s")
            series = spans if like.dtype.kind == "m" else _EPOCH + spans
            if like.dtype.kind == "M" and like.dt.tz:
                series = series.dt.tz_localize("UTC")
        if like.dtype.kind in "iu":
            limits = np.iinfo(getattr(like.dtype, "numpy_dtype", like.dtype))
            if not series.round().between(limits.min, limits.max).all():
                raise DataError(
                    f"The fills of {self.name!r} do not fit its dtype {like.dtype}. Make it a float column, or "
                    "declare its min and max."
                )
            series = series.round()
        return series.astype(like.dtype)


def is_number(series: pd.Series) -> bool:
    """Whether a column is numeric unless declared otherwise."""
    return series.dtype.kind in "iufmM" or (series.dtype == object and pd.api.types.infer_dtype(series) in _NUMBERS)


def is_mostly_unique(series: pd.Series) -> bool:
    """Whether a column is text in which most rows have a value of their own, so that it cannot be a predictor."""
    return not is_number(series) and are_mostly_unique(series.nunique(), series.count())


def are_mostly_unique(distinct: int, rows: int) -> bool:
    """`is_mostly_unique`, from the numbers of different values and of rows that have one."""
    return distinct >= _IDENTIFIER_LEVELS and distinct > rows / 2


def looks_like_identifier(series: pd.Series) -> bool:
    """Whether a column's text seems to name people or things, rather than kinds of them.

    That is so if it has many values and the typical one has few rows: at most 2 rows among 20 values, 5 among 50,
    and 20 among 200 or more. However many rows each has, it is also so for e-mail addresses, for 20 or more
    values that are nearly all written like "Ann Lee", and under a heading such as `customer_name`.
    """
    return not is_number(series) and look_like_identifiers(series.value_counts(sort=False).rename(series.name))


def look_like_identifiers(counts: pd.Series) -> bool:
    """`looks_like_identifier`, from the number of rows of each value, in a series that has the column's name."""
    counts = counts[counts > 0]
    values = counts.index.astype(str)
    if len(counts) >= _IDENTIFIER_LEVELS and (
        counts.median() <= min(len(counts) / 10, _FEW_ROWS)
        or np.mean([bool(_FULL_NAME.fullmatch(v)) and (v.istitle() or v.isupper()) for v in values]) > 0.8
    ):
        return True
    return bool(_NAME_HEADING.fullmatch(str(counts.name))) or values.str.contains(_EMAIL).sum() > len(counts) / 2


def _sorted(levels: set[str]) -> list[str]:
    try:
        return sorted(levels, key=lambda level: (float(level), level))
    except ValueError:
        return sorted(levels)


@dataclass(frozen=True)
class Table:
    """Encoded columns of one length. The arrays are shared between tables, and never changed in place."""

    columns: dict[str, Column]
    values: dict[str, np.ndarray]
    n_rows: int

    @classmethod
    def encode(cls, frame: pd.DataFrame, columns: Mapping[str, Column]) -> "Table":
        """Encode the named columns of `frame` with frozen types."""
        values = {name: column.encode(frame[name]) for name, column in columns.items()}
        return cls(dict(columns), values, len(frame))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def numbers(self, name: str) -> np.ndarray:
        """A column's values as numbers, even if it is held as levels."""
        column, values = self.columns[name], self.values[name]
        if column.is_numeric:
            return values
        if (numbers := column.level_numbers) is None:
            raise DataError(
                f"Column {name!r} holds levels, so it cannot be used as a number. In a formula or a rule, compare "
                f"it with one, as in == {column.levels[0]!r}."
            )
        return np.array([*numbers, np.nan])[np.nan_to_num(values, nan=-1).astype(np.intp)]

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows, given by position or by mask."""
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return Table(self.columns, {name: values[rows] for name, values in self.values.items()}, len(rows))

    def updated(self, values: Mapping[str, np.ndarray]) -> "Table":
        """The same table with other values in some columns."""
        return Table(self.columns, {**self.values, **values}, self.n_rows)
