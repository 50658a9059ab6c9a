"""Encode new rows under frozen levels. A blank becomes NaN, and a level that training never met infinity."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, listing
from gapfit.ingest.rules import apply_rules, with_plain_dtype
from gapfit.ingest.text import strings, trim
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import label, reason_column
from gapfit.table import Column, Table

MissingCodes = dict[str, tuple[str, ...] | dict[str, str]]


def missing_codes(study: Study, names: Iterable[str]) -> MissingCodes:
    """What a study declares as missing in some columns."""
    return {name: codes for name in names if (codes := study.column(name).missing_codes)}


def encode(frame: pd.DataFrame, columns: Mapping[str, Column], codes: MissingCodes) -> Table:
    """`Table.encode` for new rows. Missing codes are blank, and so is a column that `frame` lacks."""
    frame = frame.loc[:, frame.columns.isin(list(columns))].copy(deep=False)  # so that pandas 2 lets it be changed
    if frame.columns.has_duplicates:
        raise DataError(f"More than one column is called {listing(frame.columns[frame.columns.duplicated()])}.")
    rules = {name: _rule(columns[name], declared) for name, declared in codes.items()}
    if rules:
        # With the types stated and no column's faults refused, nothing is guessed from the rest of the batch.
        coded = frame.loc[:, frame.columns.isin([*rules, *map(reason_column, rules)])]
        for name, series in apply_rules(coded, rules, only=()).frame.items():
            frame[name] = series.array
    values = {
        name: _encoded(frame[name], column) if name in frame else np.full(len(frame), np.nan)
        for name, column in columns.items()
    }
    return Table(dict(columns), values, len(frame))


def _rule(column: Column, codes: tuple[str, ...] | dict[str, str]) -> ColumnSettings:
    kind = "numeric" if column.is_numeric and not column.time else "categorical"
    return ColumnSettings.parse({"type": kind, "missing_codes": codes})


def _encoded(series: pd.Series, column: Column) -> np.ndarray:
    series = with_plain_dtype(series, as_written=not column.is_numeric)
    if column.time == "date" and series.dtype.kind != "M":
        try:
            series = pd.to_datetime(series.astype(TEXT), format="ISO8601")
        except ValueError:
            raise DataError(f"Column {column.name!r} must hold dates, or text such as 2024-01-31.") from None
    values = column.encode(series)
    if not column.is_numeric and len(new := np.flatnonzero(np.isnan(values) & series.notna().to_numpy())):
        codes, distinct = pd.factorize(series.iloc[new])
        by_value = _by_value(column.levels)
        # As in a file, padding is no part of a level, and empty text is a blank.
        by_text = {"": np.nan} | {level: float(code) for code, level in enumerate(column.levels)}
        texts = trim(strings(map(label, distinct))).to_pylist()
        found = [by_text.get(text, by_value.get(_number(text), np.inf)) for text in texts]
        values[new] = np.array(found)[codes]
    return values


def _by_value(levels: tuple[str, ...]) -> dict[Decimal | None, float]:
    """The code of each level that is the only one with its value as a number: a spreadsheet saves 01 as 1."""
    numbers = list(map(_number, levels))
    counts = Counter(numbers)
    return {number: code for code, number in enumerate(numbers) if number is not None and counts[number] == 1}


def _number(text: str) -> Decimal | None:
    return Decimal(text) if re.fullmatch(r"-?\d+(\.\d+)?", text, re.ASCII) else None
