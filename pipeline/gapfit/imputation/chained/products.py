"""The inner loops of `matrix`. A design is its `numbers`, its `dummies`, and the rows of `extras` that it `picks`."""

import numpy as np
from numba import njit

_TILE = 256  # rows that stay in cache for all the linear predictors


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def dot(
    coefficients: np.ndarray, numbers: np.ndarray, dummies: np.ndarray, extras: np.ndarray, picks: np.ndarray
) -> np.ndarray:
    """`coefficients @ X.T`, shape (r, n), in one pass over the rows. The last coefficients are the extras'."""
    result, first = np.empty((len(coefficients), len(numbers))), coefficients.shape[1] - len(picks)
    for start in range(0, len(numbers), _TILE):
        rows, levels = numbers[start : start + _TILE], dummies[start : start + _TILE]
        for r in range(len(result)):
            own, slopes = result[r][start : start + _TILE], coefficients[r]
            for i in range(len(own)):
                total = 0.0
                for j in range(rows.shape[1]):
                    total += slopes[j] * rows[i, j]
                own[i] = total
            for c in range(levels.shape[1]):
                for i in range(len(own)):
                    own[i] += slopes[levels[i, c]]
            for e in range(len(picks)):
                column, slope = extras[picks[e]][start : start + _TILE], slopes[first + e]
                for i in range(len(own)):
                    own[i] += slope * column[i]
    return result


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def add_sums(
    result: np.ndarray, weights: np.ndarray, dummies: np.ndarray, extras: np.ndarray, picks: np.ndarray
) -> None:
    """Add to `result` the part of `weights @ X` that is not the numbers'."""
    first = result.shape[1] - len(picks)
    for r in range(len(result)):
        own, weight = result[r], weights[r]
        for i in range(len(dummies) if dummies.shape[1] else 0):
            for c in range(dummies.shape[1]):
                own[dummies[i, c]] += weight[i]
    for e in range(len(picks)):
        for r in range(len(result)):
            column, weight, total = extras[picks[e]], weights[r], 0.0
            for i in range(len(weight)):
                total += weight[i] * column[i]
            result[r, first + e] += total


@njit(cache=True, nogil=True)
def gathered(extras: np.ndarray, picks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`extras[picks][:, rows]`, without the copy between."""
    result = np.empty((len(picks), len(rows)))
    for e in range(len(picks)):
        for i in range(len(rows)):
            result[e, i] = extras[picks[e], rows[i]]
    return result


@njit(cache=True, nogil=True)
def sum_clusters(
    result: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    numbers: np.ndarray,
    dummies: np.ndarray,
    extras: np.ndarray,
    picks: np.ndarray,
) -> None:
    """Add each row, times its weight, to its cluster's row of `result`."""
    first = result.shape[1] - len(picks)
    for i, cluster in enumerate(codes):
        weight = weights[i]
        for j in range(numbers.shape[1]):
            result[cluster, j] += weight * numbers[i, j]
        for c in range(dummies.shape[1]):
            result[cluster, dummies[i, c]] += weight
        for e in range(len(picks)):
            result[cluster, first + e] += weight * extras[picks[e], i]


@njit(cache=True, nogil=True)
def packed(
    gram: np.ndarray,
    numbers: np.ndarray,
    dummies: np.ndarray,
    extras: np.ndarray,
    picks: np.ndarray,
    first_extra: int,
    slots: np.ndarray,
    weights: np.ndarray,
    start: int,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' dense slots times the roots of their weights, and the positions of those among `slots`.

    The products that a dummy takes part in are added to `gram` at once.
    """
    where, sources = np.empty(len(slots), np.intp), np.empty(len(slots), np.uintp)
    position, plain, width = np.full(first_extra, -1), 0, 0  # of each dummy among the slots
    for k, slot in enumerate(slots):
        if numbers.shape[1] <= slot < first_extra:
            position[slot] = k
        else:
            where[width], sources[width] = k, slot if slot < first_extra else picks[slot - first_extra]
            plain, width = plain + (slot < first_extra), width + 1
    rows, used = np.empty(count, np.uintp), 0
    for i in range(start, min(start + count, len(numbers))):
        rows[used] = i
        used += weights[i] != 0
    block, roots = np.empty((used, width)), np.empty(used)
    for j in range(used):
        i = rows[j]
        roots[j] = root = np.sqrt(weights[i])
        for k in range(plain):
            block[j, k] = numbers[i, sources[k]] * root
        for k in range(np.uintp(plain), np.uintp(width)):
            block[j, k] = extras[sources[k], i] * root
    if width < len(slots):
        _add_dummy_products(gram, block, roots, rows, where[:width], dummies, position)
    return block, where[:width]


@njit(cache=True, nogil=True)
def _add_dummy_products(
    gram: np.ndarray,
    block: np.ndarray,
    roots: np.ndarray,
    rows: np.ndarray,
    where: np.ndarray,
    dummies: np.ndarray,
    position: np.ndarray,
) -> None:
    cross = np.zeros((len(gram), len(where)))
    for j, root in enumerate(roots):
        i, row, weight = rows[j], block[j], root * root
        for c in range(dummies.shape[1]):
            a = position[dummies[i, c]]
            if a < 0:
                continue
            sums = cross[a]
            for k in range(len(row)):
                sums[k] += root * row[k]
            gram[a, a] += weight
            for earlier in range(c):
                b = position[dummies[i, earlier]]
                if b >= 0:
                    gram[a, b] += weight
                    gram[b, a] += weight
    for a in position:
        for k in range(len(where) if a >= 0 else 0):
            gram[a, where[k]] += cross[a, k]
            gram[where[k], a] += cross[a, k]


@njit(cache=True, nogil=True)
def add_at(gram: np.ndarray, where: np.ndarray, part: np.ndarray) -> None:
    """Add a square `part` to some rows and columns."""
    for a in range(len(where)):
        for b in range(len(where)):
            gram[where[a], where[b]] += part[a, b]
