"""The order in time of each cluster's rows, if they have one. Rows that do are a panel's waves."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import chdtri, pdtr

from gapfit.design.clusters import COINCIDENCE, STRAYS, Clusters
from gapfit.design.model_frame import Problem
from gapfit.table import Column

_ROWS = 30_000  # that are enough to tell whether neighbours are alike
_PAIRS = 2_000  # of neighbouring rows, that are enough to tell whether one column determines another


def in_order(problem: Problem) -> Clusters | None:
    """The problem's clusters, with `waves` and `echoes` if their rows have an order."""
    if problem.clusters is None:
        return None
    clusters = by_time(problem, problem.clusters) or _by_likeness(problem, problem.clusters)
    if clusters.waves is None:
        return clusters
    for panel in (clusters, replace(clusters, waves=-clusters.waves)):  # an echo shows which way time runs
        if echoes := _echoes(problem, panel):
            return replace(panel, echoes=echoes)
    return clusters


def _echoes(problem: Problem, panel: Clusters) -> frozenset[tuple[str, str]]:
    """Each column that another's last value determines, as it does a lag or a running total, with that other.

    Only those pairs count in which a model could read the very value that it is to draw: the outcome's echoes, theirs
    in turn, and pairs of incomplete columns.
    """
    table, later = problem.table, np.flatnonzero(panel.intervals > 0)
    if not len(later):
        return frozenset()
    later = later[panel.intervals[later] <= np.median(panel.intervals[later])]  # a longer one may hide an absent wave
    later = later[:: 1 + len(later) // _PAIRS]
    varying = [name for name in problem.modelled if name not in (*panel.constant, panel.time)]
    varying = [name for name in varying if table.columns[name].is_numeric or len(table.columns[name].levels) == 2]
    values = {name: table[name][np.array([later, panel.neighbours["before"][later]])] for name in varying}
    ranks = {name: pd.Series(both.ravel()).rank(pct=True).to_numpy().reshape(2, -1) for name, both in values.items()}

    def echoes_of(source: str, names: Collection[str]) -> list[tuple[str, str]]:
        others = (name for name in varying if name in names and name not in (source, problem.outcome))
        return [(n, source) for n in others if any(_is_determined(v[n], v[source][1]) for v in (values, ranks))]

    found, sources = list[tuple[str, str]](), [name for name in varying if name == problem.outcome]
    for source in sources:  # which grow on the way
        found += (new := echoes_of(source, varying))
        sources += [echo for echo, _ in new if echo not in sources]
    for source in {*varying}.intersection(problem.incomplete).difference(sources):
        found += echoes_of(source, problem.incomplete)
    return frozenset(found)


def _is_determined(now_and_last: np.ndarray, source: np.ndarray) -> bool:
    """Whether a `source`, or its being above its least, explains nearly all that a column's `last` value leaves."""
    seen = ~np.isnan(now_and_last.sum(axis=0) + source)
    (now, last), source = now_and_last[:, seen], source[seen]
    if not len(now):
        return False
    design = np.transpose([np.ones(len(now)), last - last.mean(), source - source.mean(), source > source.min()])
    without, left = (np.var(now - x @ np.linalg.lstsq(x, now, rcond=None)[0]) for x in (design[:, :2], design))
    is_no_coincidence = STRAYS ** (max(len(now) - design.shape[1], 0) / 2) < COINCIDENCE
    return bool(is_no_coincidence and left < STRAYS * without and without > 1e-9 * now.var() > 0)


def _by_likeness(problem: Problem, clusters: Clusters) -> Clusters:
    """The clusters in whichever order makes neighbours most clearly more alike than a cluster's other rows, if any.

    It is that of a complete number, or the one in which the rows are listed.
    """
    table = problem.table
    varying = [name for name in problem.modelled if name not in clusters.constant]
    drawn = [name for name in varying if name == problem.outcome or name in problem.incomplete]
    if not drawn:
        return clusters
    rows = _first_rows(clusters)
    some, columns = clusters.take(rows), {name: table[name][rows] for name in varying}
    given = {name: values for name, values in columns.items() if name not in drawn and not np.isnan(values).any()}
    orders: list[str | None] = [name for name in given if table.columns[name].is_numeric]
    orders = [name for name in orders if np.mean(replace(some, waves=given[str(name)]).intervals == 0) <= STRAYS]
    if not any(_is_sorted_by(some, columns[name], list(given.values())) for name in drawn):
        orders.append(None)
    own = [np.isnan(columns[name]) for name in drawn if name in problem.incomplete] + [columns[name] for name in drawn]
    scores, others, evidence = _scores(own), {name: _scores([values]) for name, values in given.items()}, []
    for name in orders:
        every = np.vstack([scores, *(each for other, each in others.items() if other != name)])
        ordered = replace(some, waves=given[name] if name else 1.0 * some.positions)
        is_covariate = name is not None and table.columns[name].time is None
        evidence.append(_serial_dependence(ordered, every, len(scores), detrend=is_covariate))
    tests = 2 * len(orders) * len(scores) * (len(scores) + len(others))
    if not orders or max(evidence) < chdtri(1, COINCIDENCE / tests):
        return clusters
    time = orders[int(np.argmax(evidence))]
    return replace(clusters, time=time, waves=table[time] if time else 1.0 * clusters.positions)


def by_time(problem: Problem, clusters: Clusters) -> Clusters | None:
    """The clusters in the order of the coarsest column whose values keep their distance within each, as waves do."""
    table = problem.table
    names = [name for name in problem.modelled if name != problem.outcome and name not in clusters.constant]
    times = [name for name in names if _keeps_its_distance(clusters, table[name], table.columns[name].is_numeric)]
    if not times:
        return None
    time = min(times, key=lambda name: len(pd.unique(table[name])))
    column = table.columns[time]
    if column.kind != "categorical":
        return replace(clusters, time=time, waves=table[time])
    waves = _as_listed(clusters, table[time])
    if not problem.study.column(time).levels and not column.level_numbers:
        places = _by_numbers(column.levels)
        if places is not None and _is_alphabetical(column, table[time], waves):
            waves = np.append(places, np.nan)[np.nan_to_num(table[time], nan=-1).astype(np.intp)]
    return replace(clusters, time=time, waves=waves)


def waves_in_doubt(problem: Problem, panel: Clusters) -> list[str]:
    """The names of a panel's waves, if only the alphabet orders them and their order may matter."""
    column = problem.table.columns[str(panel.time)]
    if column.kind != "categorical" or column.level_numbers or len(column.levels) < 3:
        return []
    if problem.study.column(column.name).levels or _by_numbers(column.levels) is not None:
        return []
    assert panel.waves is not None
    if not _is_alphabetical(column, problem.table[column.name], panel.waves) or _are_exchangeable(problem, panel):
        return []
    return sorted(column.levels)


def _keeps_its_distance(clusters: Clusters, values: np.ndarray, is_numeric: bool) -> bool:
    """Whether all but a few strays lie a step apart in their cluster, where chance would bring over twice as many."""
    seen = np.flatnonzero(~np.isnan(values))
    if (spare := int(STRAYS * (len(values) - clusters.count)) - (len(values) - len(seen))) < 0:
        return False
    ordered = replace(clusters.take(seen), waves=values[seen])
    steps = ordered.intervals[ordered.positions > 0]
    if not (step := np.partition(steps, spare)[spare]):
        return False
    step, ascending = (step if is_numeric else 1) * (1 - 1e-6), np.sort(values[seen])
    near = np.maximum(ascending.searchsorted(ascending + step) - np.arange(len(seen)) - 1, 0).sum()
    by_chance = near * (ordered.sizes @ (ordered.sizes - 1.0)) / (len(seen) * (len(seen) - 1.0))
    return bool(pdtr((steps < step).sum(), by_chance / 2) < COINCIDENCE)


def _as_listed(clusters: Clusters, levels: np.ndarray) -> np.ndarray:
    """Named waves, numbered in the order of the rows if all clusters list them alike; else in that of the levels."""
    codes, before = pd.factorize(levels, use_na_sentinel=False)[0], clusters.neighbours["before"]
    places = (np.bincount(codes, clusters.positions) / np.bincount(codes)).argsort().argsort()[codes]
    return 1.0 * places if (places > places[before])[before >= 0].all() else levels


def _is_alphabetical(column: Column, levels: np.ndarray, waves: np.ndarray) -> bool:
    names = [column.levels[int(code)] for code in pd.Series(waves).groupby(levels).first().sort_values().index]
    return names == sorted(names)


def _by_numbers(names: Sequence[str]) -> np.ndarray | None:
    """Each name's place by the numbers in it, as for `visit 10`, `2021-03` or `Q3 2020`. None if they do not tell.

    Of several numbers that vary, the year must come first, or else have only one other before it.
    """
    if len({re.sub(r"\d+", "#", name) for name in names}) > 1:
        return None
    numbers = np.array([re.findall(r"\d+", name) for name in names], float)
    numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    is_year = [least >= 1000 for least in numbers.min(axis=0)]
    if is_year == [False, True]:
        numbers = numbers[:, ::-1]
    elif not is_year or (len(is_year) > 1 and not is_year[0]):
        return None
    return 1.0 * np.lexsort(numbers.T[::-1]).argsort()


def _are_exchangeable(problem: Problem, panel: Clusters) -> bool:
    """Whether values and holes are tied alike in any two of a cluster's rows, as for products but not for waves.

    Each pair of levels is compared with the cluster's other pairs. Too few clusters to show a difference mean no.
    """
    table = problem.table
    levels, rows = table[str(panel.time)], _first_rows(panel)
    rows = rows[~np.isnan(levels[rows])]
    levels, codes = pd.factorize(levels[rows])[0], pd.factorize(panel.codes[rows])[0]
    varying = [name for name in problem.modelled if name not in (*panel.constant, panel.time)]
    own = [table[name][rows] for name in varying if name == problem.outcome or name in problem.incomplete]
    own += [np.isnan(values) for values in own]
    given = [table[name][rows] for name in varying if name != problem.outcome and name not in problem.incomplete]
    if not own:
        return True
    shape = codes.max() + 1, levels.max() + 1
    limit = chdtri(1, COINCIDENCE)  # for each test, not for all: a missed order costs more than a needless doubt
    # A correlation of one half gives a chi-square of a quarter of the clusters that have both levels.
    if len(rows) ** 2 / (shape[0] * shape[1] ** 2) < 4 * limit:
        return False
    ranks = pd.DataFrame(np.transpose([*own, *given])).groupby(levels).rank(pct=True)
    ranks -= ranks.groupby(levels).transform("mean")
    wide = np.full((ranks.shape[1], *shape), np.nan)
    wide[:, codes, levels] = (ranks - ranks.groupby(codes).transform("mean")).to_numpy().T
    each = [(np.nan_to_num(values), 1.0 * ~np.isnan(values)) for values in wide]
    for (one, has_one), (other, has_other) in product(each[: len(own)], each):
        total, pairs = (
            a.sum(axis=1) * b.sum(axis=1) - (a * b).sum(axis=1) for a, b in ((one, other), (has_one, has_other))
        )
        usual = total / np.maximum(pairs, 1)
        excess = one.T @ other - has_one.T * usual @ has_other
        variance = np.square(one.T) @ np.square(other) - 2 * one.T * usual @ other + has_one.T * usual**2 @ has_other
        if (np.square(excess) > limit * variance + 1e-9)[~np.eye(shape[1], dtype=bool)].any():
            return False
    return True


def _first_rows(clusters: Clusters) -> np.ndarray:
    """All the rows of the first clusters, up to about `_ROWS`."""
    return np.flatnonzero((clusters.sizes.cumsum() - clusters.sizes < _ROWS)[clusters.codes])


def _is_sorted_by(clusters: Clusters, values: np.ndarray, keys: list[np.ndarray]) -> bool:
    """Whether the rows are sorted by a column, alone or after one of the `keys`, with its blanks at either end.

    Their order is then an effect of the very values that are to be modelled, and no time.
    """
    later = np.flatnonzero(clusters.positions)
    earlier = clusters.neighbours["before"][later]
    ties = np.array([key[later] == key[earlier] for key in (clusters.codes, *keys)])
    for filled in (np.nan_to_num(values, nan=end) for end in (-np.inf, np.inf)):
        rises, falls = ((ties & moves(filled[later], filled[earlier])).sum(axis=1) for moves in (np.greater, np.less))
        if ((np.minimum(rises, falls) <= STRAYS * (rises + falls)) & (0.5 ** (rises + falls) < COINCIDENCE)).any():
            return True
    return False


def _scores(columns: list[np.ndarray]) -> np.ndarray:
    """The columns' centred ranks, shape (columns, rows), which are zero at blanks."""
    ranks = pd.DataFrame(np.transpose(columns)).rank(pct=True)
    return (ranks - ranks.mean()).fillna(0).to_numpy().T


def _serial_dependence(clusters: Clusters, scores: np.ndarray, count: int, *, detrend: bool) -> float:
    """The largest chi-square for a tie between one of the first `count` of some `scores` and any in the next row.

    Sorting by a covariate makes neighbours alike in all that follows it. So `detrend` takes out its curve, and each
    cluster's own slope on it.
    """
    codes, waves, later = clusters.codes, clusters.waves, np.flatnonzero(clusters.positions)
    assert waves is not None
    earlier, lines = clusters.neighbours["before"][later], [1 / np.sqrt(clusters.sizes[codes])]
    if detrend:
        share, plain = _scores([waves])[0] + 0.5, (waves - waves.mean()) / waves.std()
        curves = np.array([plain, *np.cos(np.pi * np.arange(10)[:, None] * share)])
        curves -= clusters.means(curves)[codes].T
        scores = scores - np.linalg.lstsq(curves.T, scores.T, rcond=None)[0].T @ curves
        lines.append(curves[0] / np.sqrt(clusters.sums(np.square(curves[0])) + 1e-12)[codes])
    left = scores - sum(line * clusters.sums(scores * line)[codes].T for line in lines)
    # Taking out a cluster's own fit leaves its rows a little unalike, by as much as this puts back.
    shared = np.bincount(codes[later], sum(line[later] * line[earlier] for line in lines), clusters.count)
    shared = (shared / np.maximum(clusters.sizes - len(lines), 1))[codes]
    by_chance, statistics = -(left[:count] * shared) @ left.T, []

    def chi_square(first: np.ndarray, second: np.ndarray, expected: np.ndarray | float = 0.0) -> float:
        return (np.square(first @ second.T - expected) / (np.square(first) @ np.square(second).T + 1e-9)).max()

    for one, other in ((earlier, later), (later, earlier)):
        statistics.append(chi_square(left[:count, one], left[:, other], by_chance))
    if not detrend:  # two waves show their order only in how they differ
        rise = clusters.sums(left[:count] * clusters.positions).T
        statistics.append(chi_square(rise, np.vstack([np.ones(clusters.count), clusters.means(scores).T])))
    return max(statistics)
