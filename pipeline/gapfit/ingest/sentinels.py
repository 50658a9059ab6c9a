"""Detect infinities, and sentinels: undeclared missing codes, such as -9999 among incomes."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.formats import counted
from gapfit.errors import private
from gapfit.ingest.reading import ColumnReading, UnreadableColumn, missing_codes_setting, study_line, yaml_text
from gapfit.ingest.text import LETTER, matches
from gapfit.study.columns import label

_CODE = re.compile(
    r"-9|-?(9+[6-9]|9{2,}\.9*[789]|7{3,}|8{3,}|32767|65535|2147483647|4294967295)|-32768|-2147483648|-88|-77"
)
_NO_ANSWER = re.compile(
    r"\b(refus|declin|missing|unknown|skip|inapp|(dk|na|n/a|niu|iap)\b|(do ?n.?t|not) know"
    r"|not? (answer|respon|ask|appl|avail|ascert|stated|reported|sure|in universe))",
    re.IGNORECASE,
)
_HUGE = 1e30
_FIRST_DAY, _LAST_DAY = np.datetime64("1754-01-01"), np.datetime64("2998-12-31")  # SQL Server begins in 1753
_GROUP = 6  # the most codes that stand together at one end
_NEAR = 10  # the distinct values next to a code, against whose spacing and counts it is judged
_TAIL = 20  # the largest values, from which the tail index is estimated
_UNLIKELY = 10.0  # -log of the probability below which real values are not believed to reach so far
_FAULTS_SHOWN = 5
_ENDS = 1_000  # the distinct values that are kept at each end of a long column: many more than any test looks at


@dataclass(frozen=True)
class Suspects:
    """A typed column's values, or those that could give a sentinel away, with the `counts` of their rows if not 1."""

    values: Any
    counts: np.ndarray | None = None

    def rows(self, mask: np.ndarray) -> int:
        """How many rows have the values in a mask."""
        return int(np.count_nonzero(mask) if self.counts is None else self.counts[mask].sum())

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The different numbers or dates, ascending, and the rows of each."""
        order = None if self.counts is None else np.argsort(self.values)
        values = np.sort(self.values) if order is None else self.values[order]
        values = values[: len(values) - np.count_nonzero(np.isnan(values))]  # blanks sort last
        is_new = np.ones(len(values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=is_new[1:-1])
        edges = np.flatnonzero(is_new)
        rows = edges if self.counts is None else np.append(0, self.counts[order].cumsum())[edges]
        return values[edges[:-1]], rows[1:] - rows[:-1]

    def beside(self, others: "Suspects | None") -> "Suspects":
        """The suspects among these and some other rows of a column: its odd dates, or the ends of its numbers."""
        values = self.values
        if is_date := values.dtype.kind == "M":
            values = values.astype("M8[D]")[_is_odd(values)]
        elif others and len(others.values) == 2 * _ENDS:
            values = values[(values <= others.values[_ENDS - 1]) | (values >= others.values[_ENDS])]
        values, counts = Suspects(values if is_date else values.astype(np.float64, copy=False)).distinct()
        if others and others.counts is not None:
            values, counts = Suspects(np.append(others.values, values), np.append(others.counts, counts)).distinct()
        kept = slice(None) if is_date or len(values) <= 2 * _ENDS else np.r_[:_ENDS, -_ENDS:0]
        return Suspects(values[kept], counts[kept])


class Sentinels(UnreadableColumn):
    """A column with values that seem to be missing codes. `found` is the message without its advice."""

    def __init__(self, name: str, found: str, codes: list[str], how: ColumnReading) -> None:
        self.found, self.codes = f"Column {name!r} holds {found}.", codes
        missing, real = missing_codes_setting(how, codes), {"real_codes": [*how.real, *codes]}
        super().__init__(
            f"{self.found} If that means missing, add to the study:{study_line(name, missing)}"
            f"If it is a real value, add:{study_line(name, real)}".rstrip(),
            missing,
        )


def one_message(faults: Mapping[str, UnreadableColumn]) -> str:
    """Some columns' faults as one message, which ends with the missing codes of them all, ready to paste."""
    coded = {name: fault.column for name, fault in faults.items() if "missing_codes" in fault.column}
    found = [fault.found for fault in faults.values() if isinstance(fault, Sentinels) and len(coded) > 1]
    parts = [fault.marked for fault in faults.values() if not (found and isinstance(fault, Sentinels))]
    if len(parts) > _FAULTS_SHOWN:
        parts[_FAULTS_SHOWN:] = [f"{len(parts) - _FAULTS_SHOWN:,} more columns have faults."]
    if len(coded) > 1:
        lines = "".join(f"\n      {yaml_text(name)}: {yaml_text(setting)}" for name, setting in coded.items())
        advice = private(f"add to the study:\n    columns:{lines}\n", "add them to each column's missing_codes. ")
        parts.append("\n".join([*found, f"If all these mean missing, {advice}List a real value under real_codes."]))
    return "\n\n".join(parts)


def check_sentinels(name: str, column: Suspects, how: ColumnReading, labels: Mapping[str, str] = {}) -> ColumnReading:
    """Refuse a typed column's sentinels and infinities, and return its reading with the span of its numbers.

    A value among `labels` is a sentinel, however rare, if it stands apart. Its label may be empty.
    """
    if how.kind == "date":
        _check_dates(name, column, how)
    if how.kind != "number":
        return how
    column = Suspects(column.values.astype(np.float64, copy=False), column.counts)
    return replace(how, span=_check_numbers(name, column, how, labels))


def check_levels(name: str, levels: pa.Array, counts: np.ndarray, how: ColumnReading) -> None:
    """Refuse an undeclared "?" or dash among words. Among other signs, such as "+", it is a level like them."""
    marks = matches(levels, r" *(\?+|[-–—]+) *")
    if marks.any() and (marks | matches(levels, rf".*({LETTER}|[\d\x{{3040}}-\x{{d7af}}]).*")).all():
        rows = dict(zip(pc.filter(levels, marks).to_pylist(), counts[marks].tolist(), strict=True))
        if codes := sorted(mark for mark in rows if not {mark, mark.strip()} & {*how.real, *how.levels}):
            found = f"{', '.join(map(repr, codes))} in {counted(sum(rows[code] for code in codes), 'row')}"
            raise Sentinels(name, f"{found}, among its levels", codes, how)


def _check_numbers(
    name: str, column: Suspects, how: ColumnReading, labels: Mapping[str, str]
) -> tuple[float, float] | None:
    """Refuse infinities and undeclared sentinels, and return the column's span.

    Training values are judged against one another; new values, against the span in `how`.
    """
    low, high = _extremes(values := column.values)
    if low > high:
        return None
    if math.isinf(low) or math.isinf(high):
        signs, rows = np.unique(values[np.isinf(values)]).tolist(), column.rows(np.isinf(values))
        setting = missing_codes_setting(how, map(label, signs))
        raise UnreadableColumn(
            f"Column {name!r} is infinite ({signs[0]}) in {counted(rows, 'row')}, which no model can use. "
            f"Correct the data, or call such cells missing in the study:{study_line(name, setting)}".rstrip(),
            setting,
        )
    real = list(numbers_among(how.real))
    named = {value: labels[code] for value, code in numbers_among(labels).items()}
    found = _scoring_sentinels(values, how.span, real) if how.span else _training_sentinels(column, real, named)
    if found:
        hit, codes = np.isin(values, found), [_spelled(code) for code in sorted(found)]
        low, high = how.span or _extremes(values[~hit])
        why = f"far from its {'training' if how.span else 'other'} values ({low:,.10g} to {high:,.10g})"
        if said := [repr(named[code]) for code in sorted(found) if named.get(code)]:
            why = f"which the file labels {', '.join(said)}"
        raise Sentinels(name, f"{', '.join(codes)} in {counted(column.rows(hit), 'row')}, {why}", codes, how)
    return _round_outwards(low, -1), _round_outwards(high, 1)


def _is_odd(dates: np.ndarray) -> np.ndarray:
    days = dates.astype("M8[D]")
    return (days < _FIRST_DAY) | (days > _LAST_DAY)


def _check_dates(name: str, column: Suspects, how: ColumnReading) -> None:
    """Refuse dates such as 9999-12-31, which databases use for "never" or "unknown"."""
    days = np.unique(column.values[odd := _is_odd(column.values)].astype("M8[D]"))
    if codes := [day for day in days.astype(str).tolist() if day not in how.real]:
        found = f"{', '.join(codes[:5])} in {counted(column.rows(odd), 'row')}, far from the present"
        raise Sentinels(name, found, codes[:5], how)


def numbers_among(codes: Iterable[str]) -> dict[float, str]:
    """The codes that are numbers, by their value."""
    number = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)"
    return {float(code): code for code in codes if re.fullmatch(number, code, re.IGNORECASE)}


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))


def _spelled(value: float) -> str:
    return repr(value) if abs(value) >= _HUGE else label(round(value, 4))


def _is_code(value: float) -> bool:
    """Whether a number is spelled as people and programs spell codes. Round amounts are not."""
    return abs(value) >= _HUGE or bool(_CODE.fullmatch(_spelled(value)))


def _training_sentinels(column: Suspects, real: list[float], labels: Mapping[float, str]) -> list[float]:
    """The codes in a column. Each group that is found is set aside, since it may hide another."""
    rest, rows = column.distinct()
    if real:
        judged = ~np.isin(rest, real) & ~np.isin(rest.clip(-_HUGE, _HUGE).round(4), real)
        rest, rows = rest[judged], rows[judged]
    found: list[float] = []
    group = [code for code, text in labels.items() if _NO_ANSWER.search(text)]
    while True:
        if group:
            hit = np.isin(rest, group)
            found, rest, rows = found + rest[hit].tolist(), rest[~hit], rows[~hit]
        if not (group := _group(-1, -rest[::-1], rows[::-1], labels) + _group(1, rest, rows, labels)):
            return found


def _group(sign: int, sizes: np.ndarray, counts: np.ndarray, labels: Mapping[float, str]) -> list[float]:
    """The codes at a column's low (`sign` -1) or high end. `sizes` are its distinct values times `sign`, ascending."""
    if len(sizes) < 2 or sizes[-1] <= 0:
        return []
    named = bool(labels) or _is_code(sign * float(sizes[-1]))
    for at in range(max(1, len(sizes) - _GROUP), len(sizes)):
        # Values that are neither labelled nor spelled like codes must be twice the next, or across zero from it.
        if sizes[at] <= 0 or not (named or sizes[at] / 2 >= sizes[at - 1]):
            continue
        group, near = (sign * sizes[at:]).tolist(), sizes[max(0, at - _NEAR - 1) : at].tolist()
        # The empty stretch before the group, in steps between the values next to it.
        steps = (float(sizes[at]) - near[-1]) * (len(near) - 1) / (near[-1] - near[0]) if at > 1 else 0
        spelled = all(map(_is_code, group))
        if (
            (steps >= _NEAR / 2 and all(code in labels for code in group))
            or (spelled and _out_of_reach(sizes, counts, at))
            or _is_spike(sizes, counts, at, steps, spelled)
        ):
            return list(group)
    return []


def _is_spike(sizes: np.ndarray, counts: np.ndarray, at: int, steps: float, spelled: bool) -> bool:
    """Whether the values from `at` on are codes by their place and height.

    Alone on their side of zero, they must stand apart or be tall. On the side of the other values they must be both,
    twice as large unless `spelled` like codes, and beyond a Pareto(1) tail. A cap has real values just below it.
    """
    group, edge, height = sizes[at:], float(sizes[at - 1]), counts[at:].max()
    if height < 3:
        return False
    together = counts[at:].min() > 1 or (np.ptp(group) < _GROUP and not (group % 1).any())
    typed = np.allclose(group, group.clip(max=_HUGE).round(2), 1e-7, 0)  # unlike the logarithm or z-score of a floor
    if not (spelled or (together and typed)):
        return False
    near = counts[:at][-_NEAR:][sizes[:at][-_NEAR:] != 0]  # zero is often a spike itself
    if edge <= 0:
        return bool(steps >= _NEAR / 2 or (at >= _NEAR and height >= max(5, 3 * near.max())))
    ratio = float(group[0]) / edge
    apart = steps >= _NEAR and (spelled or ratio >= 2) and counts[at:].sum() * math.log(ratio) > _UNLIKELY
    return bool(apart and at >= _NEAR and height >= max(5, 3 * np.median(near)))


def _out_of_reach(sizes: np.ndarray, counts: np.ndarray, at: int) -> bool:
    """Whether the values from `at` on, which are spelled like codes, lie beyond the others' tail, however rare.

    If that tail is Pareto with log-excess s (Hill's estimate), k values all land r times beyond its edge with
    chance exp(-k log(r) / s). So a lone 9999 stands out among ages, but not among claim sizes.
    """
    size, edge, count = float(sizes[at]), float(sizes[at - 1]), int(counts[at:].sum())
    if size < 999 and (at < 2 or count < (1 if size == 99 else 3)):  # short ones arise by chance
        return False
    if size >= 1000 * edge:
        return True
    positive = sizes[:at] > 0
    below = np.repeat(sizes[:at][positive], np.minimum(counts[:at][positive], 4 * _TAIL))
    tail = below[-max(2, min(_TAIL, len(below) // 4)) :]
    excess = float(np.clip(np.log(tail / tail[0]).mean(), 0.1, 1))
    excess *= 1 + excess  # the heavier the tail, the less a few values show of it
    unlikely = count * math.log(size / edge) / excess >= _UNLIKELY * (0.4 if size >= 999 else 1)
    return unlikely and size >= (5 if at < _TAIL or size < 10 else 2.2) * edge


def _scoring_sentinels(values: np.ndarray, span: tuple[float, float], real: list[float]) -> list[float]:
    """New values that are spelled like codes and lie far past the training range. Each is judged alone."""
    outside = np.unique(values[(values < min(span[0], 0)) | (values > max(span[1], 0))]).tolist()
    codes = [value for value in outside if _is_code(value) and round(value, 4) not in real]
    return [
        code for code in codes if abs(code) >= (5 if abs(code) < 1000 else 2.2) * (span[1] if code > 0 else -span[0])
    ]


def _round_outwards(value: float, direction: int) -> float:
    """Round to two significant digits: down for a `direction` of -1, up for 1."""
    if not 1e-300 < abs(value) < 1e300:
        return value
    step = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    return float(f"{direction * math.ceil(direction * value / step - 1e-9) * step:.2g}")
