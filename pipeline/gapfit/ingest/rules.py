"""Apply a study's missing codes and checks to a DataFrame, which keeps its own types."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.records import Event
from gapfit.ingest.blanks import Blanks
from gapfit.ingest.kinds import guess_kind, stray_values_error
from gapfit.ingest.numbers import Numerals
from gapfit.ingest.raw import Raw, RawBuilder, Rows, Shard
from gapfit.ingest.reading import ColumnReading, Reading, UnreadableColumn
from gapfit.ingest.sentinels import Suspects, check_levels, check_sentinels
from gapfit.ingest.sources.cells import require_few_columns
from gapfit.ingest.text import strings, trim
from gapfit.study import ColumnSettings
from gapfit.study.columns import label, reason_column
from gapfit.table import is_mostly_unique, is_number

_UNDECLARED = ColumnReading()


def apply_rules(
    frame: pd.DataFrame,
    columns: Mapping[str, ColumnSettings],
    *,
    key: str | None = None,
    only: Collection[str] | None = None,
) -> Raw:
    """Blank the declared `missing_codes`, and refuse sentinels, infinities and stray words among numbers.

    The frame keeps its index, column order and observed cells, and untouched columns are not copied. A dtype
    changes only where it must: integers that gain a blank, text that is numbers once its codes are gone, date
    objects, and Arrow's decimals and views. Reason columns come last.
    A fault in a column that is not among `only` becomes an event.
    """
    require_few_columns(frame.shape[1])
    builder, result = RawBuilder(only), frame.copy(deep=False)
    for name, series in frame.items():
        how = ColumnReading.declared(columns[name]) if name in columns else _UNDECLARED
        blanks, values = Blanks(), with_plain_dtype(series, as_written=name == key or how.kind == "level")
        try:
            if name == key:
                how = replace(how, kind="key" if is_number(series) else "text")
            elif values.dtype.kind == "M":
                values = _without_codes(values, how, blanks)
                how = check_sentinels(name, Suspects(_timestamps(values)), replace(how, kind="date"))
            elif series.dtype.kind == "b":
                how = replace(how, kind=how.kind or "boolean")
            else:
                values = _without_codes(values, how, blanks)
                if how.kind != "level" and not is_number(values):
                    values = _numbers_in_text(name, values, how, builder, bool(blanks.rows))
                how = _column_reading(name, values, how)
        except UnreadableColumn as fault:
            builder.faults[name], how = fault, replace(how, kind="number" if is_number(values) else "text")
        if values is not series:
            result[name] = values
        if how.reasons:
            result[reason_column(name)] = blanks.reasons(how, len(frame), frame.get(reason_column(name)))
        builder.add(name, how, blanks.counts(int(np.count_nonzero(pd.isna(values.array)))))
    builder.check_shared_codes(lambda name: Suspects(_floats(result[name])))
    return builder.result((Shard.of(Rows(result)),), "DataFrame", Reading(builder.columns))


def with_plain_dtype(series: pd.Series, *, as_written: bool) -> pd.Series:
    """The column in a dtype that pandas computes with, if Arrow or Python objects hold its text, numbers or times."""
    arrow = series.dtype.pyarrow_dtype if isinstance(series.dtype, pd.ArrowDtype) else pa.null()
    if pa.types.is_string_view(arrow):
        return pd.Series(pa.array(series).to_pylist(), series.index, TEXT)
    if as_written:
        return series
    if pa.types.is_decimal(arrow):  # through text, which rounds correctly
        return pd.Series(np.array(pa.array(series).cast(pa.string()).cast(pa.float64())), series.index)
    held = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if held in ("date", "datetime") or pa.types.is_date(arrow):
        return series.astype(object).astype("datetime64[us, UTC]").dt.tz_localize(None)
    return pd.to_timedelta(series) if held == "timedelta" else series


def _distinct(series: pd.Series) -> tuple[pa.Array, np.ndarray]:
    """The distinct values as text, and each row's position among them or -1."""
    try:
        codes, values = pd.factorize(series)
    except TypeError:  # lists and the like have no hash
        codes, values = pd.factorize(series.astype(TEXT))
    text = pa.array(values, pa.string()) if values.dtype == TEXT else strings(map(label, values))
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text, codes


def _floats(series: pd.Series) -> np.ndarray:
    is_float = series.dtype in (np.float64, np.float32)
    return series.to_numpy() if is_float else series.to_numpy(np.float64, na_value=np.nan)


def _timestamps(series: pd.Series) -> np.ndarray:
    return series.dt.tz_localize(None).to_numpy("M8[us]")


def _without_codes(series: pd.Series, how: ColumnReading, blanks: Blanks) -> pd.Series:
    if not how.missing:
        return series
    if series.dtype.kind in "iuf":
        blanks.mask_numbers(_floats(series), how.missing)
    elif series.dtype.kind == "M":
        blanks.mask_dates(_timestamps(series), how.missing)
    else:
        text, codes = _distinct(series)
        blanks.mask_text(trim(text), codes, (), how.missing)
    if not blanks.rows:
        return series
    hit = np.zeros(len(series), bool)
    hit[np.concatenate(list(blanks.rows.values()))] = True
    return series.mask(hit)


def _numbers_in_text(
    name: str, series: pd.Series, how: ColumnReading, builder: RawBuilder, had_codes: bool
) -> pd.Series:
    """Raise on stray words among numbers. A column that was text only because of its codes becomes numeric."""
    if how.kind is None and isinstance(series.dtype, pd.CategoricalDtype):
        return series
    text, codes = _distinct(series)
    counts = np.bincount(codes + 1, minlength=len(text) + 1)[1:]
    if how.kind is None and guess_kind(text, counts, units=False) != "number":
        return series
    numerals = Numerals.split(trim(text))
    if not numerals.is_number.all():
        raise stray_values_error(name, how, "numbers", text, ~numerals.is_number, codes)
    if how.kind is None and not had_codes:
        return series
    if not numerals.fits["."].all():
        raise stray_values_error(name, how, "numbers", text, ~numerals.fits["."], codes)
    if numerals.decimal is None:
        numerals.require_unambiguous(name, point_is_usual=True)
    numerals.unit(name)
    builder.events.append(Event("numbers", f"The text in {name!r} is read as numbers.", name))
    return pd.Series(np.append(numerals.values("."), np.nan)[codes], series.index)


def _column_reading(name: str, series: pd.Series, how: ColumnReading) -> ColumnReading:
    """How to read the same column from a file, after checking its numbers."""
    if how.kind != "level" and is_number(series):
        how = replace(how, kind="number")
        return how if series.dtype.kind == "m" else check_sentinels(name, Suspects(_floats(series)), how)
    text, codes = _distinct(series)
    coded = pd.Series(pd.Categorical.from_codes(codes, pd.RangeIndex(len(text)), validate=False))
    if len(text) > limits.LEVELS or (how.kind is None and is_mostly_unique(coded)):
        return replace(how, kind="text")
    check_levels(name, text, np.bincount(codes + 1)[1:], how)
    return replace(how, kind="level", levels=tuple(sorted({*how.levels, *text.to_pylist()})))
