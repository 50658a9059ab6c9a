"""A scorecard's table of points. The table is the model: Python, SQL and a reader with a pencil add the same rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import log
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapfit.design import BlankKind, Coding
from gapfit.design.new_rows import NewRows
from gapfit.expressions import expression
from gapfit.study.columns import special_code
from gapfit.table import Column

if TYPE_CHECKING:
    from gapfit.fitting.registry import SqlRow

BASE, OTHER = "Base points", "Anything else"

KIND = "scorecard"
"""The name of the fit whose model is a `Scorecard`, and so the `kind` of its scorers."""

_ARRAYS = ("cuts", "codes", "groups", "counts", "woe", "points")
_COLUMNS = ["variable", "bin", "points", "rows", "events", "event_rate", "woe", "information_value", "lower", "upper"]


@dataclass(frozen=True)
class Characteristic:
    """One variable's bins: first those of its values, then one for each of its kinds of blank.

    Attributes
    ----------
    source
        The column or expression.
    cuts
        For a number, where each bin but the first begins.
    codes, groups
        For levels, their codes in rising order and the bin of each.
    counts
        Each bin's non-events and events, weighted; shape (bins, 2).
    woe, points
        Each bin's weight of evidence, and its whole number of points.
    """

    name: str
    source: str
    blanks: tuple[BlankKind, ...]
    cuts: np.ndarray
    codes: np.ndarray
    groups: np.ndarray
    counts: np.ndarray
    woe: np.ndarray
    points: np.ndarray

    @property
    def information_value(self) -> float:
        """The sum over the bins of (share of non-events − share of events) × weight of evidence."""
        shares = self.counts / self.counts.sum(axis=0)
        return float((shares[:, 0] - shares[:, 1]) @ self.woe)

    @property
    def value_bins(self) -> int:
        """How many of the bins hold values."""
        return len(self.woe) - len(self.blanks)

    def bins(self, rows: NewRows) -> np.ndarray:
        """Each row's bin, or -1 for what training never met."""
        values = expression(self.source).evaluate(rows.table)
        if len(self.codes):
            at = np.minimum(np.searchsorted(self.codes, values), len(self.codes) - 1)
            found = np.where(self.codes[at] == values, self.groups[at], -1)
        else:
            # With so few cuts, comparing with each is several times quicker than a binary search.
            found = sum((values >= cut for cut in self.cuts), np.ones(len(values), np.int8)) * np.isfinite(values) - 1
            found = found.astype(np.intp)
        for k, blank in enumerate(self.blanks, self.value_bins):
            found[rows.holds(blank)] = k
        return found

    def earned(self, rows: NewRows) -> np.ndarray:
        """Each row's points."""
        return np.append(self.points, 0)[self.bins(rows)]

    def sql(self, row: "SqlRow") -> str:
        """`earned`, as SQL."""
        earned = row.once(partial(self._value_sql, row), row.evaluate(self.source))
        blanks = zip(self.blanks, self.points[self.value_bins :], strict=True)
        cases = " ".join(f"WHEN {row.holds(blank)} THEN {points}" for blank, points in blanks)
        return f"CASE {cases} ELSE {earned} END" if cases else earned

    def _value_sql(self, row: "SqlRow", value: str) -> str:
        if len(self.codes):
            members = (self.codes[self.groups == k] for k in range(self.value_bins))
            tests = [f"IN ({', '.join(f'{code:.0f}' for code in codes)})" for codes in members]
        else:
            tests = [*(f"< {row.number(cut)}" for cut in self.cuts), "IS NOT NULL"]
        cases = (f"WHEN {value} {test} THEN {points}" for test, points in zip(tests, self.points, strict=False))
        return f"CASE {' '.join(cases)} ELSE 0 END"

    def labels(
        self, columns: Mapping[str, Column], codes: Mapping[str, tuple[str, ...] | dict[str, str]]
    ) -> Iterator[tuple[str, float, float]]:
        """Each bin in words, and its bounds if it has any."""
        source = expression(self.source)
        column = (
            columns[source.column]
            if source.column
            else Column(self.name, levels=source.bands.labels if source.bands else ())
        )
        if len(self.codes):
            levels = np.array([_level(column, int(code)) for code in self.codes])
            yield from ((", ".join(levels[self.groups == k]), np.nan, np.nan) for k in range(self.value_bins))
        else:
            for low, high in zip([-np.inf, *self.cuts], [*self.cuts, np.inf], strict=True):
                yield _interval(column, float(low), float(high)), low, high
        for blank in self.blanks:
            why = f" ({special_code(codes.get(source.variables[0], ()), blank.reason)})" if blank.reason else ""
            yield "Not applicable" if blank.kind == "not_applicable" else f"Missing{why}", np.nan, np.nan


@dataclass(frozen=True)
class Scorecard:
    """Base points, and points for each characteristic. More points mean a lower probability of the event.

    At a total of `points` the odds against the event are `odds` to 1, and they double with every `double_every` more.
    """

    base: int
    characteristics: tuple[Characteristic, ...]
    points: float
    odds: float
    double_every: float

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], coding: Coding) -> "Scorecard":
        """The scorecard whose `arrays` these are."""
        kinds, found = [each for part in coding.parts for each in part.blanks], []
        for name in (key.removeprefix("part:") for key in arrays if key.startswith("part:")):
            source = str(coding.parts[int(arrays[f"part:{name}"][0])].source)
            own = (arrays[f"{key}:{name}"] for key in _ARRAYS)
            blanks = tuple(replace(kinds[k], source=source) for k in arrays[f"blanks:{name}"])
            found.append(Characteristic(name, source, blanks, *own))
        base, *scaling = arrays["scaling"].tolist()
        return cls(int(base), tuple(found), *scaling)

    def arrays(self, coding: Coding) -> dict[str, np.ndarray]:
        """The scorecard as an `Estimate.nuisance`. Its expressions and kinds of blank are the coding's."""
        sources = [part.source for part in coding.parts]
        kinds = [replace(each, source="") for part in coding.parts for each in part.blanks]
        arrays = {"scaling": np.array([self.base, self.points, self.odds, self.double_every], float)}
        for each in self.characteristics:
            arrays[f"part:{each.name}"] = np.array([sources.index(each.source)])
            places = [kinds.index(replace(blank, source="")) for blank in each.blanks]
            arrays[f"blanks:{each.name}"] = np.array(places, np.int64)
            arrays |= {f"{key}:{each.name}": getattr(each, key) for key in _ARRAYS}
        return arrays

    @property
    def per_point(self) -> float:
        """What one point adds to the log-odds of the event."""
        return -log(2) / self.double_every

    def total(self, rows: NewRows) -> np.ndarray:
        """Each row's points, as whole numbers."""
        return sum((each.earned(rows) for each in self.characteristics), np.full(rows.table.n_rows, self.base))

    def log_odds(self, total: np.ndarray) -> np.ndarray:
        """The log-odds of the event at some totals."""
        return (total - self.points) * self.per_point - log(self.odds)

    def contributions(self, rows: NewRows) -> dict[str, np.ndarray]:
        """The points as log-odds, by source column. Those of an expression go to its blank columns, else to all."""
        found = {"Intercept": self.log_odds(np.full(rows.table.n_rows, self.base))}
        for each in self.characteristics:
            names, earned = expression(each.source).variables, each.earned(rows) * self.per_point
            blank = np.array([np.isnan(rows.table[name]) for name in names])
            blank |= ~blank.any(axis=0)
            for name, share in zip(names, blank / blank.sum(axis=0), strict=True):
                found[name] = found.get(name, 0.0) + earned * share
        return found

    def total_sql(self, row: "SqlRow") -> str:
        """`total`, as SQL."""
        return row.total([str(self.base), *(each.sql(row) for each in self.characteristics if each.points.any())])

    def log_odds_sql(self, row: "SqlRow") -> str:
        """`log_odds` of the `total`, as SQL."""
        above = f"({self.total_sql(row)} - {row.number(self.points)})"
        return f"({above} * {row.number(self.per_point)} - {row.number(log(self.odds))})"

    def table(
        self, columns: Mapping[str, Column], codes: Mapping[str, tuple[str, ...] | dict[str, str]]
    ) -> pd.DataFrame:
        """A row for the base points, then for each bin; see `Scorer.points_table`."""
        rows: list[tuple] = [(BASE, "Every row", self.base, *[np.nan] * 7)]
        for each in self.characteristics:
            labels, value = each.labels(columns, codes), each.information_value
            for (text, *bounds), counts, woe, points in zip(labels, each.counts, each.woe, each.points, strict=True):
                size, events = counts.sum(), counts[1]
                rows.append(
                    (each.name, text, points, size, events, events / size if size else np.nan, woe, value, *bounds)
                )
            rows.append((each.name, OTHER, 0, 0.0, 0.0, np.nan, 0.0, value, np.nan, np.nan))
        return pd.DataFrame(rows, columns=_COLUMNS)


def _level(column: Column, code: int) -> str:
    """A level, in quotes if it could be read as several, or as another row of the table."""
    level = column.levels[code] if column.levels else str(code)
    unclear = "," in level or '"' in level or level.lower().startswith(("missing", "not applicable", OTHER.lower()))
    return '"' + level.replace('"', '""') + '"' if unclear else level


def _interval(column: Column, low: float, high: float) -> str:
    def written(value: float) -> str:
        if column.time == "date":
            return str(pd.Timestamp(round(value * 864e8), unit="us")).removesuffix(" 00:00:00")
        return repr(value).removesuffix(".0") + " days" * bool(column.time)

    if low == -np.inf:
        return "Any value" if high == np.inf else f"below {written(high)}"
    return f"from {written(low)}" + (f" to below {written(high)}" if high < np.inf else " up")
