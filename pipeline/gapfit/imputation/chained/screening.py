"""Robust score tests of features that a regression might add: a quick screen of hundreds, then forward selection."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
from numba import njit
from scipy.linalg import lapack

from gapfit.imputation.chained.features import Feature
from gapfit.imputation.chained.matrix import Design

_KEPT_CELLS, _KEPT_FEATURES = 1 << 24, 4_096
_ROWS_AT_ONCE = 16_384  # whose features stay in cache while they are made
_TILE = 1_024  # rows, over which a sum is taken in single precision
_SPANNED = 1e-5  # of a candidate's variance; with less left, the design already holds it


class Candidates:
    """Features of a table's rows, worked out by `evaluate(features, rows)` and kept for as long as there is room.

    They are in single precision, whose rounding is far below what a test can see. A candidate is the product of two,
    and is named by a pair of their positions. The empty feature is 1.
    """

    def __init__(self, n_rows: int, evaluate: Callable[[Sequence[Feature], slice], list[np.ndarray]]) -> None:
        self._evaluate, self._positions = evaluate, dict[Feature, int]()
        self._table = np.empty((min(_KEPT_CELLS // n_rows, _KEPT_FEATURES), n_rows), np.float32)

    def positions(self, features: Sequence[Feature]) -> np.ndarray:
        """Where each of some features is, until the next call."""
        wanted, known, (room, n_rows) = dict.fromkeys(features), self._positions, self._table.shape
        if len(wanted) > room:
            self._table = np.empty((room := len(wanted) * 5 // 4, n_rows), np.float32)
            known.clear()
        new = [feature for feature in wanted if feature not in known]
        stale = [feature for feature in known if feature not in wanted] if len(known) + len(new) > room else []
        known.update(list(zip(new, chain(range(len(known), room), map(known.pop, stale)), strict=False)))
        if () in new:
            self._table[known[new.pop(new.index(()))]] = 1.0
        for start in range(0, n_rows if new else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            for feature, values in zip(new, self._evaluate(new, rows), strict=True):
                self._table[known[feature], rows] = values
        return np.array([known[feature] for feature in features], np.uintp)

    def columns(self, pairs: np.ndarray) -> np.ndarray:
        """Some candidates (c, 2) in all rows, shape (c, n)."""
        result = np.empty((len(pairs), self._table.shape[1]))
        for column, (first, second) in zip(result, pairs, strict=True):
            np.multiply(self._table[first], self._table[second], out=column, dtype=np.float64)
        return result

    def scores(self, pairs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Their products with some residuals (r, n), shape (r, c)."""
        unit = np.sqrt([[np.dot(each, each) + 1e-300] for each in residuals])  # keeps single precision in its range
        return _scores(self._table, pairs, (residuals / unit).astype(np.float32)) * unit

    def sample(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Their values in a few rows, shape (c, rows)."""
        return _sampled(self._table, pairs, rows.astype(np.uintp))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _scores(table: np.ndarray, pairs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(residuals), len(pairs)))
    for start in range(0, table.shape[1], _TILE):
        for c in range(len(pairs)):
            first, second = table[pairs[c, 0]][start : start + _TILE], table[pairs[c, 1]][start : start + _TILE]
            for r in range(len(residuals)):
                own, total = residuals[r][start : start + _TILE], np.float32(0)
                for i in range(len(own)):
                    total += first[i] * second[i] * own[i]
                scores[r, c] += total
    return scores


@njit(cache=True, nogil=True)
def _sampled(table: np.ndarray, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    places, count = np.full(len(table), -1), 0
    factors = np.empty((min(len(table), pairs.size), len(rows)), np.float32)
    for position in pairs.ravel():
        if places[position] < 0:
            for i in range(len(rows)):
                factors[count, i] = table[position, rows[i]]
            places[position], count = count, count + 1
    result = np.empty((len(pairs), len(rows)), np.float32)
    for c in range(len(pairs)):
        first, second = factors[places[pairs[c, 0]]], factors[places[pairs[c, 1]]]
        for i in range(len(rows)):
            result[c, i] = first[i] * second[i]
    return result


class Screen:
    """Score statistics whose variances come from a sample of the rows, which is enough to shortlist.

    `part` is the design in those rows, of which `slots` have slopes, and `sampled` (c, rows) the candidates.
    """

    def __init__(self, part: Design, slots: np.ndarray, sampled: np.ndarray) -> None:
        self._part, self._slots, self._sampled = part, slots, sampled
        self._design, self._squares = part.written_out()[slots], np.square(sampled)

    def statistics(self, scores: np.ndarray, own: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """From the candidates' `scores` and the design's `own`. The rows' `variances` must sum to the whole table's."""
        unit = variances.mean()
        shares = (variances / unit).astype(np.float32)
        cross, totals = np.dot(self._design * shares, self._sampled.T), np.dot(self._squares, shares).astype(np.float64)
        whitened, shift = _whitened(self._part.gram(variances / unit, self._slots), cross, own)
        return _statistics(scores - shift, totals - np.einsum("pc,pc->c", whitened, whitened), totals) / unit


def forward(
    design: Design, slots: np.ndarray, candidates: np.ndarray, residuals: np.ndarray, bar: float, most: int
) -> dict[int, float]:
    """Take candidates (k, n) while the best one's score statistic, given the design and those taken, passes `bar`."""
    p, both = len(slots), np.concatenate([slots, design.size + np.arange(len(candidates))])
    gram = design.extended(candidates).gram(score_variances(residuals), both)
    whitened, shift = _whitened(gram[:p, :p], gram[:p, p:], design.sums(residuals)[slots])
    scores, covariance = candidates @ residuals - shift, gram[p:, p:] - whitened.T @ whitened
    chosen: dict[int, float] = {}
    while len(chosen) < most:
        statistics = _statistics(scores, variances := covariance.diagonal(), gram.diagonal()[p:])
        if statistics[best := ranked(statistics)[0]] < bar:
            break
        chosen[int(best)], shares = statistics[best] / bar, covariance[best] / variances[best]
        scores, covariance = scores - shares * scores[best], covariance - np.outer(shares, covariance[best])
    return chosen


def ranked(statistics: np.ndarray) -> np.ndarray:
    """Positions from the largest down. Rounding keeps twins in order, whatever the columns' units."""
    return np.argsort(-np.log1p(statistics).round(4), kind="stable")


def score_variances(residuals: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Some rows' variances of their scores: each one's own square, steadied by the mean one."""
    mean, own = np.dot(residuals, residuals) / max(np.count_nonzero(residuals != 0), 1), residuals[rows]
    return 0.8 * np.square(own) + 0.2 * mean * (own != 0)


def _statistics(scores: np.ndarray, variances: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.where(variances > _SPANNED * totals, np.square(scores) / np.maximum(variances, 1e-300), 0)


def _whitened(gram: np.ndarray, cross: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Candidates' products with an orthonormal basis of the design, and the part of their scores that is its own."""
    factor = lapack.dpotrf(gram + np.diag(1e-9 * gram.diagonal() + 1e-12 * gram[0, 0] + 1e-300), lower=True)[0]
    solved = lapack.dtrtrs(factor, np.column_stack([cross, own]), lower=True)[0]
    return solved[:, :-1], solved[:, -1] @ solved[:, :-1]
