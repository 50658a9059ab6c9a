"""What a column's model may use beyond the plain columns: other scales, curves, products and the formula's terms.

A feature is a product of basis functions, each of one column. All are about unit size, and bounded because the fills
are, so no two columns can inflate one another.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import Literal, NamedTuple

import numpy as np
from numba import njit
from scipy.special import ndtr

from gapfit.design import Coding, learn_coding
from gapfit.design.clusters import Clusters
from gapfit.design.model_frame import Problem
from gapfit.expressions import expression, not_applicable, rule_inputs
from gapfit.imputation.chained.matrix import Extended, Matrix
from gapfit.imputation.chained.products import gathered
from gapfit.imputation.chained.scales import Scale, skewness
from gapfit.table import Table

SAMPLE = 10_000  # rows that are enough to judge a column's shape
SPIKE = 0.015  # the share of equal values that is no longer a tie by rounding
ACROSS_ROWS = ("mean", "before", "after")
"""The kinds of `Basis` that read the other rows of a cluster."""
SPACINGS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda times: 1.0 * (times > 1.5),
    lambda times: np.log(times.clip(0.05, 20)),
    lambda times: np.exp(1 - times) - 1,
)
"""Functions of the time to a neighbouring wave, in usual intervals."""
_WAVES, _LEVELS = 8, 6
_TAILS = (-2.5, -2.0, -1.5, 1.5, 2.0, 2.5)  # normal scores, beyond which the waves are flat
_REACH = 6.0  # standard deviations at which a basis function stops growing, unless it is the column as it stands
_FIRST_WAVE = np.cos(np.pi * ndtr(np.linspace(-_REACH, _REACH, 4097)))


class Basis(NamedTuple):
    """A function of one column.

    It is the column on its `k`-th `scale`; a `wave`, cos(k π share of values below); how far its normal score
    lies in the `tail` beyond k; whether it `equals` k or `applies`; or, with no column, the formula's `k`-th `term`.
    A `mean` is that of its `k`-th line over the row's cluster. `before` and `after` say that the feature's other bases
    of the column are taken `k` waves away. The sampler works those out. With no column, `since` and `until` are the
    `k`-th of the `SPACINGS` of the two neighbouring waves or, for `k` up to 0, whether there is no wave 1 - `k` away.
    """

    column: str
    kind: Literal["scale", "wave", "tail", "equals", "applies", "term", "mean", "before", "after", "since", "until"]
    k: float = 0


Feature = tuple[Basis, ...]
Values = Callable[[str], np.ndarray]
"""A column's values by its name. The arrays broadcast against one another."""


class FeatureTable:
    """Features of all rows, in one array, so that a design can read its own in place."""

    def __init__(self) -> None:
        self.array, self._positions = np.empty((0, 0)), dict[Feature, int]()

    def __contains__(self, feature: Feature) -> bool:
        return feature in self._positions

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._positions)

    def __getitem__(self, feature: Feature) -> np.ndarray:
        return self.array[self._positions[feature]]

    def positions(self, features: Iterable[Feature]) -> np.ndarray:
        """The rows of `array` that hold some features."""
        return np.fromiter(map(self._positions.__getitem__, features), np.intp)

    def update(self, given: Iterable[tuple[Feature, np.ndarray]]) -> None:
        """Add some features, or give them new values."""
        columns, room = dict(given), len(self.array)
        if new := [feature for feature in columns if feature not in self._positions]:
            if len(self._positions) + len(new) > room:
                before, self.array = self.array, np.empty((room * 5 // 4 + len(new), len(columns[new[0]])))
                if room:
                    self.array[:room] = before
            free = sorted(set(range(len(self.array))).difference(self._positions.values()))
            self._positions.update(zip(new, free, strict=False))
        for feature, values in columns.items():
            self.array[self._positions[feature]] = values

    def keep(self, features: Iterable[Feature]) -> None:
        """Drop all but some features, to make room for others."""
        self._positions = {feature: self._positions[feature] for feature in features if feature in self._positions}

    def copy(self) -> "FeatureTable":
        """One that can be written to, with no room to spare."""
        other = FeatureTable()
        other.update((feature, self[feature]) for feature in self)
        return other


@dataclass(frozen=True)
class Predictors:
    """Some rows of the working matrix, and the features of all rows with the positions of these (None for all).

    `clusters` are those of these rows.
    """

    matrix: Matrix
    features: FeatureTable = field(default_factory=FeatureTable)
    rows: np.ndarray | None = None
    clusters: Clusters | None = None

    def feature(self, feature: Feature) -> np.ndarray:
        """One feature in these rows."""
        return self.features[feature] if self.rows is None else self.features[feature].take(self.rows)

    def beside(self, matrix: Matrix, features: Sequence[Feature]) -> Extended:
        """A matrix of these rows, with some features. For all rows it reads them in place, and so follows the fills."""
        picks = self.features.positions(features)
        if self.rows is None:
            return Extended(matrix, self.features.array, picks=picks)
        return Extended(matrix, gathered(self.features.array, picks, self.rows))

    def take(self, rows: np.ndarray) -> "Predictors":
        """Some of its rows."""
        clusters, among_all = self.clusters and self.clusters.take(rows), rows if self.rows is None else self.rows[rows]
        return Predictors(self.matrix.take(rows), self.features, among_all, clusters)


@dataclass(frozen=True)
class Margin:
    """A column's observed distribution.

    Attributes
    ----------
    common
        The levels, or the spikes, that get an indicator.
    scales
        For a number: plain first, then any root and log, and its normal scores last.
    symmetric
        The position in `scales` of the power that leaves it least skewed.
    predicting
        That of the scale on which it predicts: the same, or its normal scores if no power makes it symmetric.
    """

    common: tuple[float, ...]
    scales: tuple[Scale, ...] = ()
    symmetric: int = 0
    predicting: int = 0

    @classmethod
    def of(cls, values: np.ndarray, *, numeric: bool, amounts: bool = False) -> "Margin":
        """Read it off the observed values. Two values are levels, unless they are said to be `amounts`."""
        sample = values[~np.isnan(values)]
        sample = sample[:: 1 + len(sample) // SAMPLE]
        distinct, counts = np.unique(sample, return_counts=True)
        if not numeric or len(distinct) <= 2:
            plain = (Scale(sample.mean(), sample.std() or 1.0),) * (numeric and amounts)
            return cls(tuple(distinct[np.argsort(-counts, kind="stable")[1:_LEVELS]]), plain)
        beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
        tall = np.flatnonzero(counts > np.maximum(max(SPIKE * len(sample), 8), 2 * beside))
        spikes = distinct[tall[np.argsort(-counts[tall], kind="stable")[:_LEVELS]]]
        rest = sample[~np.isin(sample, spikes)] if sample.all() and len(distinct) > len(spikes) + 1 else sample
        centre, spread = sample.mean(), sample.std()
        first = next(value for value in sample if abs(value - centre) > 0.123 * spread)  # so the sign is immaterial
        scales = Scale.powers(sample, centre, np.copysign(spread, first - centre))
        skews = [abs(skewness(scale.forward(rest))) for scale in scales]
        symmetric = int(np.argmin(skews)) if skews[0] > 0.5 else 0
        predicting = symmetric if skews[symmetric] < 1 or len(spikes) else len(scales)
        return cls(tuple(spikes), (*scales, scales[symmetric].normalised(rest)), symmetric, predicting)


def holds(table: Table, name: str, values: Values) -> np.ndarray:
    """Where a column's `applies_when` rule is not false, given these values of its inputs."""
    rule = expression(str(table.columns[name].applies_when))
    arrays = np.broadcast_arrays(*map(values, rule.variables))
    flat = {each: array.ravel() for each, array in zip(rule.variables, arrays, strict=True)}
    return rule.evaluate(Table(table.columns, flat, arrays[0].size)).reshape(arrays[0].shape) != 0


@lru_cache(4096)
def _curves(name: str, count: int) -> tuple[Feature, ...]:
    scales = [Basis(name, "scale", k) for k in range(count)]
    waves = [(Basis(name, "wave", k),) for k in range(1, _WAVES + 1)] if scales else []
    tails = [(Basis(name, "tail", k),) for k in _TAILS] if scales else []
    return (*((scale,) for scale in scales), *((scale, scale) for scale in scales), *waves, *tails)


@njit(cache=True, nogil=True)
def _looked_up(scores: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A smooth function of normal scores, from a `table` of it at even steps from -`_REACH` to `_REACH`."""
    result, last = np.empty(len(scores)), len(table) - 1
    for i in range(len(scores)):
        place = (scores[i] + _REACH) * (last / (2 * _REACH))
        k = np.uintp(min(place if place > 0 else 0.0, last - 1.0))
        result[i] = table[k] + (place - k) * (table[k + np.uintp(1)] - table[k])
    return result


@njit(cache=True, nogil=True)
def _tail(scores: np.ndarray, start: float) -> np.ndarray:
    """Rises from 0 to 1 over the half unit beyond `start`."""
    result, slope = np.empty(len(scores)), 2.0 if start > 0 else -2.0
    for i in range(len(scores)):
        height = slope * (scores[i] - start)
        result[i] = 0.0 if height < 0 else 1.0 if height > 1 else height
    return result


class Dictionary:
    """The basis functions of a problem's columns, and the means to evaluate their products."""

    def __init__(self, problem: Problem, clusters: Clusters | None = None) -> None:
        self.problem, self._margins = problem, dict[str, Margin]()
        self._lines, self._sources = dict[str, list[Basis]](), dict[Feature, set[str]]()
        self._codings: dict[tuple[int, ...], tuple[list[str], Coding]] = {}
        self._term_moments: dict[int, tuple[float, float]] = {}
        self._whole, self._clusters = problem, clusters
        self.clusters, self._spacings = clusters, dict[Basis, np.ndarray]()
        self._ruled = [name for name in problem.incomplete if rule_inputs(problem.table, name)]

    def on(self, problem: Problem, clusters: Clusters | None) -> "Dictionary":
        """The same functions, for some of the problem's rows and their clusters."""
        other = copy(self)
        other.problem, other.clusters, other._spacings = problem, clusters, {}
        return other

    def margin(self, name: str) -> Margin:
        """A column's observed distribution: over the clusters, if it describes those."""
        if name not in self._margins:
            table, clusters = self._whole.table, self._clusters
            rows = clusters.firsts(~np.isnan(table[name])) if clusters and name in clusters.constant else slice(None)
            self._margins[name] = Margin.of(table[name][rows], numeric=table.columns[name].is_numeric)
        return self._margins[name]

    def lines(self, name: str) -> list[Basis]:
        """The basis functions by which a column has a plain effect: its symmetric scale, or its commonest levels."""
        if name not in self._lines:
            margin = self.margin(name)
            lines = [Basis(name, "scale", margin.predicting)] if margin.scales else []
            lines += [Basis(name, "equals", value) for value in margin.common]
            self._lines[name] = lines + [Basis(name, "applies")] * bool(self.problem.table.columns[name].applies_when)
        return self._lines[name].copy()

    def curves(self, name: str) -> tuple[Feature, ...]:
        """A number on its other scales, its squares, and waves and tails, whose sum approaches any curve."""
        return _curves(name, len(self.margin(name).scales))

    @cached_property
    def coding(self) -> Coding:
        """The analysis model's design."""
        problem = self._whole
        return learn_coding(problem.formula, problem.table, intercept=problem.family.has_intercept)

    @cached_property
    def term_sources(self) -> list[set[str]]:
        """For each design column, the columns that it reads, and those that say whether these apply."""
        own = map(self.coding.variables, self.coding.terms)
        return [set(names).union(*(rule_inputs(self.problem.table, name) for name in names)) for names in own]

    def sources(self, feature: Feature) -> set[str]:
        """The columns that a feature reads in its own row. Other rows are held while one is drawn."""
        if feature not in self._sources:
            elsewhere = {"", *(basis.column for basis in feature if basis.kind in ACROSS_ROWS)}
            own = ({b.column, *rule_inputs(self.problem.table, b.column)} for b in feature if b.column not in elsewhere)
            terms = (self.term_sources[int(basis.k)] for basis in feature if basis.kind == "term")
            self._sources[feature] = set().union(*own, *terms)
        return self._sources[feature]

    def terms(self, positions: Sequence[int], values: Values, rows: np.ndarray | slice) -> np.ndarray:
        """Some design columns for the table's `rows`, shape (terms, ...); NaN where one is undefined.

        A fill counts only where its column applies, which may rest on another fill.
        """
        given = self.problem.table
        if (key := tuple(positions)) not in self._codings:
            coding = replace(self.coding, terms=tuple(self.coding.terms[k] for k in positions))
            self._codings[key] = sorted(set().union(*(self.term_sources[k] for k in positions))), coding
        names, coding = self._codings[key]
        arrays = np.broadcast_arrays(*map(values, names))
        table = Table(given.columns, {n: a.ravel() for n, a in zip(names, arrays, strict=True)}, arrays[0].size)
        for name in (name for name in self._ruled if name in names):
            as_given = np.broadcast_to(given[name][rows], arrays[0].shape).ravel()
            blank = not_applicable(table.updated({name: as_given}), name)
            table = table.updated({name: np.where(blank, np.nan, table[name])})
        return coding.matrix(table, strict=False).T.reshape(len(positions), *arrays[0].shape)

    def design(self, values: Values) -> np.ndarray:
        """The whole design of a completed table, shape (n, terms)."""
        if not any(self.term_sources):
            return self.coding.matrix(self.problem.table)
        return self.terms(range(len(self.term_sources)), values, slice(None)).T

    def evaluate(
        self, features: Sequence[Feature], values: Values, rows: np.ndarray | slice = slice(None)
    ) -> list[np.ndarray]:
        """Each feature for `values`, which are those of the table's `rows`. A term is first evaluated on them all."""
        found = {b: self._spacing(b)[rows] for feature in features for b in feature if b.kind in ("since", "until")}
        if terms := [basis for feature in features for basis in feature if basis.kind == "term"]:
            for basis, column in zip(terms, self.terms([int(b.k) for b in terms], values, rows), strict=True):
                if basis.k not in self._term_moments:
                    self._term_moments[int(basis.k)] = np.nanmean(column), np.nanstd(column) or 1.0
                centre, spread = self._term_moments[int(basis.k)]
                found[basis] = (column - centre) / spread
        once = self._once
        return [
            once(f[0], values, found) if len(f) == 1 else reduce(np.multiply, [once(b, values, found) for b in f])
            for f in features
        ]

    def _spacing(self, basis: Basis) -> np.ndarray:
        if basis not in self._spacings:
            assert self.clusters is not None
            times, side = self.clusters.intervals, "before" if basis.kind == "since" else "after"
            if basis.k < 1:
                self._spacings[basis] = 1.0 * (self.clusters.beside(side, 1 - int(basis.k)) < 0)
            else:
                times = times / np.median(times[times > 0])
                times = times if side == "before" else np.append(times, np.nan)[self.clusters.neighbours[side]]
                self._spacings[basis] = SPACINGS[int(basis.k) - 1](np.nan_to_num(times, nan=1))
        return self._spacings[basis]

    def _once(self, basis: Basis, values: Values, found: dict[Basis, np.ndarray]) -> np.ndarray:
        # Not a closure that calls itself, which would keep a whole chain alive until the garbage collector ran.
        if (column := found.get(basis)) is None:
            column = found[basis] = self._basis(basis, values, lambda other: self._once(other, values, found))
        return column

    def _basis(self, basis: Basis, values: Values, of: Callable[[Basis], np.ndarray]) -> np.ndarray:
        name, kind, k = basis
        if kind == "applies":
            return 1.0 * holds(self.problem.table, name, values)
        if kind == "wave" and k > 1:
            wave = of(Basis(name, kind, 1)) * of(Basis(name, kind, k - 1))
            wave += wave
            wave -= of(Basis(name, kind, k - 2)) if k > 2 else 1.0
            return wave
        if kind in ("wave", "tail"):
            scores = of(Basis(name, "scale", len(self.margin(name).scales) - 1))
            flat = _looked_up(scores.ravel(), _FIRST_WAVE) if kind == "wave" else _tail(scores.ravel(), k)
            return flat.reshape(scores.shape)
        own = values(name)
        if self.problem.table.columns[name].applies_when:  # a fill where it does not apply would mark the row as filled
            own = np.where(of(Basis(name, "applies")), own, np.nan)
        if kind == "equals":
            return (own == k).astype(np.float64)
        moved = self.margin(name).scales[int(k)].forward(own)
        if self.problem.table.columns[name].applies_when or name == self.problem.outcome:
            moved = np.where(np.isnan(moved), 0.0, moved)
        return moved.clip(-_REACH, _REACH) if k else moved
