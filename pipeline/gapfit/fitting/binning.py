"""Round cuts, and bins for a scorecard: the runs of adjacent values that best separate events from non-events."""

from math import ceil, floor, log, log10

import numpy as np
from scipy.special import chdtri, xlogy

_CUT_COST = 1.0  # in log-likelihood, as in AIC
_MOST_SEARCH_COST = 5.0  # past some 150 places, neighbouring cuts are too alike to be further chances
_CANDIDATES = 200
_CLASSES = 250
_CLEARLY_BETTER = 10.0  # in log-likelihood, after the cuts have been paid for
_FEW = 5  # events or non-events; a rate from fewer is mostly noise


def runs(counts: np.ndarray, signs: tuple[int, ...], max_bins: int, least: float, chance: float = 0.0) -> np.ndarray:
    """Where each bin starts, among values in order.

    Parameters
    ----------
    counts
        Each value's non-events and events, shape (k, 2).
    signs
        The directions to try: 1 for a rate of events that rises from bin to bin, -1 that falls, and 0 for any.
    least
        The fewest rows in a bin.
    chance
        The log-likelihood that bins would gain by chance alone, because the outcome has set the values' order.
    """
    tried = [_best_runs(counts, _candidates(counts, sign, least), sign, max_bins, least, chance) for sign in signs]
    return max(tried, key=lambda each: each[0])[1]


def turns(counts: np.ndarray, max_bins: int, least: float) -> bool:
    """Whether the rate of events clearly both rises and falls, so that monotone bins hide some of it."""
    rising, falling, free = (
        _best_runs(counts, _candidates(counts, sign, least), sign, max_bins, least, 0.0)[0] for sign in (1, -1, 0)
    )
    return free - max(rising, falling) > _CLEARLY_BETTER


def _candidates(counts: np.ndarray, sign: int, least: float) -> np.ndarray:
    """The starts of isotonic regression's blocks. However these are merged, their rates stay in order."""
    from scipy.optimize import isotonic_regression

    sizes = counts.sum(axis=1)
    before = np.cumsum(sizes) - sizes
    starts = np.flatnonzero((before == 0) | (np.minimum(before, sizes.sum() - before) >= least))
    if sign:
        pooled = np.add.reduceat(counts, starts)
        rows = pooled.sum(axis=1)
        starts = starts[isotonic_regression(pooled[:, 1] / rows, weights=rows, increasing=sign > 0).blocks[:-1]]
    if len(starts) > _CANDIDATES:
        nearest = np.interp(np.linspace(0, sizes.sum(), _CANDIDATES), before[starts], np.arange(len(starts)))
        starts = starts[np.unique(nearest.round().astype(np.intp))]
    return starts


def _best_runs(
    counts: np.ndarray, starts: np.ndarray, sign: int, max_bins: int, least: float, chance: float
) -> tuple[float, np.ndarray]:
    """The best penalised likelihood of any merging of the blocks, by dynamic programming, and its starts."""
    totals = np.vstack([np.zeros(2), np.cumsum(np.add.reduceat(counts, starts), axis=0)])
    spans = np.maximum(totals[None] - totals[:, None], 0)  # [i, j] is the bin of blocks i to j - 1
    rows = spans.sum(axis=2)
    # A cut that could fall anywhere also pays for the search: the first one, and every one if rates need no order.
    search = min(log(max(len(counts) - 1, 1)), _MOST_SEARCH_COST)
    gain = xlogy(spans, spans).sum(axis=2) - xlogy(rows, rows) - _CUT_COST - search * (not sign)
    gain[(rows == 0) | (rows < min(least, rows.max()))] = -np.inf
    gain[0, -1] += chance + search * bool(sign)  # a single bin saves the first cut
    best, previous = [gain[0]], []
    for _ in range(min(max_bins, len(starts)) - 1):
        extended = best[-1][:, None] + gain
        previous.append(extended.argmax(axis=0))
        best.append(extended.max(axis=0))
    cuts, chosen = int(np.argmax([each[-1] for each in best])), [len(starts)]
    for step in reversed(previous[:cuts]):
        chosen.append(step[chosen[-1]])
    return float(best[cuts][-1]), starts[[0, *chosen[:0:-1]]]


def is_rare(sizes: np.ndarray, rarer: float = 0.5) -> np.ndarray:
    """Mask of the levels whose rows would expect too few of the rarer outcome, which has that share of all rows."""
    return sizes * rarer < _FEW


def level_order(counts: np.ndarray, overall: np.ndarray) -> tuple[np.ndarray, float]:
    """Each level's rank by its rate of events, and the log-likelihood that this sorting may gain by chance.

    Levels too rare to show a rate count as one, and so stay together.
    """
    rare = is_rare(counts.sum(axis=1), overall.min() / overall.sum())
    pooled = np.where(rare[:, None], counts[rare].sum(axis=0), counts)
    ranks = np.unique((pooled[:, 1] / pooled.sum(axis=1)).round(12), return_inverse=True)[1]
    return ranks, by_chance(int((~rare).sum() + rare.any())) / 2


def by_chance(levels: int) -> float:
    """The chi-squared that so many levels of noise seldom exceed once the outcome has sorted them, beyond any two's."""
    return float(chdtri(levels - 2, 0.05)) if levels > 2 else 0.0


def weights_of_evidence(counts: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """ln(share of all non-events / share of all events) for each bin, whose `counts` have shape (k, 2).

    A bin with few of either first gains half a row of the rarer class and the rest of an average group with it.
    """
    steadied = counts + (counts.min(axis=1, keepdims=True) < _FEW) * overall / overall.min() / 2
    return np.log(steadied[:, 0] / overall[0]) - np.log(steadied[:, 1] / overall[1])


def fine_cuts(distinct: np.ndarray, sizes: np.ndarray, *, dates: bool) -> np.ndarray:
    """Where a bin may begin: at the widest space in each of `_CLASSES` equal shares of the rows, so at a short number.

    `distinct` are the values in rising order, and `sizes` their rows. A value that fills a share is set apart.
    """
    places = np.arange(len(distinct) - 1)
    if len(distinct) > _CLASSES:
        shares = sizes * _CLASSES / sizes.sum()
        from_middle = (np.cumsum(shares)[:-1] - _CLASSES / 2) * (1 - 1e-7)  # so that −x has the same classes as x
        classes, spaces = np.round(from_middle).astype(np.intp), np.diff(distinct / 2)
        widest = np.zeros(_CLASSES + 1)
        np.maximum.at(widest, classes, spaces)
        wide = places[spaces >= widest[classes] * (1 - 1e-6)]
        wide = wide[np.argsort(np.abs(from_middle[wide]))]
        apart = places[np.maximum(shares[:-1], shares[1:]) >= 1 - 1e-6]
        places = np.union1d(wide[np.unique(classes[wide], return_index=True)[1]], apart)
    pairs = np.c_[distinct[places], distinct[places + 1]].tolist()
    return np.array([cut_between(low, high, dates=dates) for low, high in pairs])


def cut_between(low: float, high: float, *, dates: bool = False) -> float:
    """The number with the fewest digits in the middle half between two values. For `dates`, a midnight if one fits."""
    middle, slack = low / 2 + high / 2, high / 4 - low / 4
    if dates and (midnight := min(ceil(middle), floor(high))) > low:
        return float(midnight)
    digits = -floor(log10(max(abs(low), abs(high)))) - 1
    while abs(round(middle, digits) - middle) > slack:
        digits += 1
    cut = round(middle, digits) + 0.0
    return cut if cut > low else high
