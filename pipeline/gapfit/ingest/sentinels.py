"""Detect infinities, and sentinels: undeclared missing codes, such as -9999 among incomes."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gapfit.core.formats import counted
from gapfit.ingest.reading import ColumnReading, UnreadableColumn, missing_codes_setting, study_line
from gapfit.study.columns import label

_CODE = re.compile(
    r"-9|-?(9+[6-9]|9{2,}\.9*[789]|7{3,}|8{3,}|32767|65535|2147483647|4294967295)|-32768|-2147483648|-88|-77"
)
_HUGE = 1e30
_FIRST_DAY, _LAST_DAY = np.datetime64("1754-01-01"), np.datetime64("2998-12-31")  # SQL Server begins in 1753
_TAIL = 20  # the largest values, from which the tail index is estimated
_UNLIKELY = 4.0  # -log of the probability below which real values are not believed to reach so far


def check_sentinels(name: str, values: Any, how: ColumnReading) -> ColumnReading:
    """Refuse a typed column's sentinels and infinities, and return its reading with the span of its numbers."""
    if how.kind == "date":
        _check_dates(name, values, how)
    if how.kind != "number":
        return how
    return replace(how, span=_check_numbers(name, values.astype(np.float64, copy=False), how))


def _check_numbers(name: str, values: np.ndarray, how: ColumnReading) -> tuple[float, float] | None:
    """Refuse infinities and undeclared sentinels, and return the column's span.

    Training values are judged against one another; new values, against the span in `how`.
    """
    low, high = _extremes(values)
    if low > high:
        return None
    if math.isinf(low) or math.isinf(high):
        rows = np.flatnonzero(np.isinf(values))
        setting = missing_codes_setting(how, map(label, np.unique(values[rows]).tolist()))
        raise UnreadableColumn(
            f"Column {name!r} is infinite ({values[rows[0]]}) in {counted(len(rows), 'row')}, which no model can use. "
            f"Correct the data, or call such cells missing in the study:{study_line(name, setting)}".rstrip(),
            setting,
        )
    found: list[float] = []
    real = numbers_among(how.real)
    for sign, extreme in ((-1, low), (1, high)):
        if how.span is not None:
            found += _scoring_sentinels(values, sign, how.span[sign > 0], real)
        elif _is_code(extreme) and sign * extreme > 0:
            found += _training_sentinels(values, sign, real)
    if found:
        hit, codes = np.isin(values, found), [_spelled(code) for code in sorted(found)]
        low, high = how.span or _extremes(values[~hit])
        others = f"{'training' if how.span else 'other'} values ({low:,.10g} to {high:,.10g})"
        where = f"{', '.join(codes)} in {counted(int(hit.sum()), 'row')}"
        raise _sentinel_error(name, f"{where}, far from its {others}", codes, how)
    return _round_outwards(low, -1), _round_outwards(high, 1)


def _check_dates(name: str, values: np.ndarray, how: ColumnReading) -> None:
    """Refuse dates such as 9999-12-31, which databases use for "never" or "unknown"."""
    days = values.astype("M8[D]")
    odd = days[(days < _FIRST_DAY) | (days > _LAST_DAY)]
    if codes := [day for day in np.unique(odd).astype(str).tolist() if day not in how.real]:
        found = f"{', '.join(codes[:5])} in {counted(len(odd), 'row')}, far from the present"
        raise _sentinel_error(name, found, codes[:5], how)


def numbers_among(codes: Iterable[str]) -> dict[float, str]:
    """The codes that are numbers, by their value."""
    number = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)"
    return {float(code): code for code in codes if re.fullmatch(number, code, re.IGNORECASE)}


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))


def _spelled(value: float) -> str:
    return repr(value) if abs(value) >= _HUGE else label(round(value, 4))


def _is_code(value: float) -> bool:
    """Whether a number is one that people and programs choose as a code. Round amounts are not."""
    return abs(value) >= _HUGE or bool(_CODE.fullmatch(_spelled(value)))


def _far(size: float, edge: float, *, coarse: bool) -> bool:
    """Whether a code of magnitude `size` is far past `edge`, the most extreme other value on its side of zero."""
    return size >= (5 if coarse else 2.2) * edge


def _is_spike(size: float, edge: float, below: np.ndarray, count: int) -> bool:
    """Whether 9999 or more is far commoner than its neighbours, and farther off than a Pareto(1) tail explains."""
    continuous = len(below) >= _TAIL and count >= 10 * below[-_TAIL:].max()
    return size >= max(9999, 1.1 * edge) and continuous and count * math.log(size / edge) > 2.5 * _UNLIKELY


def _beyond_chance(size: float, count: int, others: int) -> bool:
    """Whether a code seen `count` times, beside `others` distinct values, looks deliberate. Short ones need more."""
    return size >= 999 or (others >= 2 and count >= (1 if size == 99 else 3))


def _training_sentinels(values: np.ndarray, sign: int, real: dict[float, str]) -> list[float]:
    """The code-like values that lie far from a column's other values, at its low (`sign` -1) or high end.

    If the other values' tail is Pareto with log-excess s (Hill's estimate), k values all land r times beyond
    its edge with chance exp(-k log(r) / s). So a lone 9999 stands out among ages, but not among claim sizes,
    and a cap never does, because real values lie just below it.
    """
    sizes = sign * values[~np.isnan(values)].astype(np.float64)
    distinct, counts = np.unique(sizes, return_counts=True)
    first = len(distinct)
    while first > 1 and distinct[first - 1] > 0 and _is_code(sign * float(distinct[first - 1])):
        first -= 1
    for at in range(first, len(distinct)):
        size, edge, count = float(distinct[at]), float(distinct[at - 1]), int(counts[at:].sum())
        if round(sign * size, 4) in real or not _beyond_chance(size, count, others=at):
            continue
        if edge > 0 and not _is_spike(size, edge, counts[:at], count):
            if not _far(size, edge, coarse=at < _TAIL or size < 10):
                continue
            below = sizes[(sizes > 0) & (sizes <= edge)]
            tail = np.sort(below)[-max(2, min(_TAIL, len(below) // 4)) :]
            excess = float(np.clip(np.log(tail / tail[0]).mean(), 0.1, 1))
            excess *= 1 + excess  # the heavier the tail, the less a few values show of it
            if count * math.log(size / edge) / excess < _UNLIKELY * (1 if size >= 999 else 2.5) and size < 1000 * edge:
                continue
        return [sign * size for size in distinct[at:].tolist() if round(sign * size, 4) not in real]
    return []


def _scoring_sentinels(values: np.ndarray, sign: int, bound: float, real: dict[float, str]) -> list[float]:
    """The code-like values of new data that lie far past `bound`, one end of the training range."""
    edge = sign * bound
    outside = np.unique(values[sign * values > max(edge, 0)]).tolist()
    codes = [value for value in outside if _is_code(value) and round(value, 4) not in real]
    return [code for code in codes if _far(abs(code), edge, coarse=abs(code) < 1000)]


def _round_outwards(value: float, direction: int) -> float:
    """Round to two significant digits: down for a `direction` of -1, up for 1."""
    if not 1e-300 < abs(value) < 1e300:
        return value
    step = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    return float(f"{direction * math.ceil(direction * value / step - 1e-9) * step:.2g}")


def _sentinel_error(name: str, found: str, codes: list[str], how: ColumnReading) -> UnreadableColumn:
    missing, real = missing_codes_setting(how, codes), {"real_codes": [*how.real, *codes]}
    return UnreadableColumn(
        f"Column {name!r} holds {found}. If that means missing, add to the study:{study_line(name, missing)}"
        f"If it is a real value, add:{study_line(name, real)}".rstrip(),
        missing,
    )
