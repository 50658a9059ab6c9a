"""The order in time of each cluster's rows, if they have one. Rows that do are a panel's waves."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtri, pdtr

from gapfit.design.clusters import COINCIDENCE, STRAYS, Clusters
from gapfit.design.model_frame import Problem

_ROWS = 30_000  # that are enough to tell whether neighbours are alike


def in_order(problem: Problem) -> Clusters | None:
    """The problem's clusters, with `waves` if their rows have an order.

    That is the order `by_time`. Without one, it is whichever order makes neighbours most clearly more alike
    than a cluster's other rows: that of a complete number, or the one in which the rows are listed.
    """
    clusters, table = problem.clusters, problem.table
    if clusters is None:
        return None
    if panel := by_time(problem, clusters):
        return panel
    varying = [name for name in problem.modelled if name not in clusters.constant]
    drawn = [name for name in varying if name == problem.outcome or name in problem.incomplete]
    if not drawn:
        return clusters
    rows = np.flatnonzero((clusters.sizes.cumsum() - clusters.sizes < _ROWS)[clusters.codes])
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
    is_named = table.columns[time].kind == "categorical"
    return replace(clusters, time=time, waves=_as_listed(clusters, table[time]) if is_named else table[time])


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
