"""The inner loops, which visit each row with holes once.

`precision` is K (-B', I), shape (q, p), for y given x normal with mean B'x and precision K. With the holes M of
a row z set to 0, their conditional precision is the small block K[M, M] = L L', and their conditional mean
solves K[M, M] y[M] = -precision[M] z. A row with k holes therefore costs k p, and its pattern k cubed.
"""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
_inlined = njit(inline="always")


@_inlined
def _factor(precision: np.ndarray, missing: np.ndarray, g: int, holes: np.ndarray, factor: np.ndarray) -> int:
    """List pattern g's `holes` and count them. `factor` gets L, with reciprocals on its diagonal."""
    q, p = precision.shape
    k = 0
    for j in range(q):
        holes[k] = j
        k += missing[g, j]
    for i in range(k):
        for j in range(i + 1):
            total = precision[holes[i], p - q + holes[j]]
            for h in range(j):
                total -= factor[i, h] * factor[j, h]
            factor[i, j] = total * factor[j, j] if j < i else 1 / np.sqrt(total)
    return k


@_inlined
def _invert(factor: np.ndarray, k: int, out: np.ndarray) -> None:
    """The inverse of L L', by Takahashi's recurrence."""
    for j in range(k - 1, -1, -1):
        for h in range(j + 1, k):
            out[j, h] = factor[h, j]
        diagonal = factor[j, j]
        for i in range(j + 1, k):
            total = 0.0
            for h in range(j + 1, k):
                total -= out[i, h] * out[j, h]
            out[i, j] = total * factor[j, j]
            diagonal -= out[i, j] * out[j, i]
        out[j, j] = diagonal * factor[j, j]
        for i in range(j + 1, k):
            out[j, i] = out[i, j]


@_inlined
def _forward(
    precision: np.ndarray, rows: np.ndarray, r: int, holes: np.ndarray, k: int, factor: np.ndarray, w: np.ndarray
) -> None:
    """The `w` for which row r's holes are y in L'y = w + standard normal noise."""
    for i in range(k):
        total, hole = 0.0, holes[i]
        for c in range(rows.shape[1]):
            total -= precision[hole, c] * rows[r, c]
        for h in range(i):
            total -= factor[i, h] * w[h]
        w[i] = total * factor[i, i]


@_inlined
def _settle(factor: np.ndarray, i: int, value: float, w: np.ndarray) -> None:
    """One step back through L'y = w: fix hole i, and condition the earlier holes on it."""
    w[i] = value
    for h in range(i):
        w[h] -= factor[i, h] * value


@_inlined
def _record(rows: np.ndarray, r: int, holes: np.ndarray, k: int, y: np.ndarray, cross: np.ndarray) -> None:
    """Add what the fills `y` of row r add to the Gram matrix, which gains `cross` and its transpose."""
    q, p = cross.shape
    for i in range(k):
        hole, value = holes[i], y[i]
        for c in range(p):
            cross[hole, c] += value * rows[r, c]
        for h in range(i):
            cross[hole, p - q + holes[h]] += value * y[h]
        cross[hole, p - q + hole] += 0.5 * value * value


@_compiled
def expect(
    rows: np.ndarray, starts: np.ndarray, counts: np.ndarray, missing: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, float]:
    """The E-step: the holes' expected `cross` products, and the sum over rows of log det K[M, M]."""
    q, p = precision.shape
    holes, w, factor, covariance = np.empty(q + 1, np.uint32), np.empty(q), np.empty((q, q)), np.empty((q, q))
    cross, log_det = np.zeros((q, p)), 0.0
    for g in range(len(counts)):
        k = _factor(precision, missing, g, holes, factor)
        _invert(factor, k, covariance)
        product = 1.0
        for i in range(k):
            for h in range(i):
                cross[holes[i], p - q + holes[h]] += counts[g] * covariance[i, h]
            cross[holes[i], p - q + holes[i]] += 0.5 * counts[g] * covariance[i, i]
            product *= factor[i, i]
            if i == k - 1 or i % 16 == 15:  # a logarithm is dear, but the product must not underflow
                log_det -= 2 * counts[g] * np.log(product)
                product = 1.0
        for r in range(starts[g], starts[g + 1] if k else 0):
            _forward(precision, rows, r, holes, k, factor, w)
            for i in range(k - 1, -1, -1):
                _settle(factor, i, w[i] * factor[i, i], w)
            _record(rows, r, holes, k, w, cross)
    return cross, log_det


@_compiled
def fill_means(rows: np.ndarray, starts: np.ndarray, missing: np.ndarray, precision: np.ndarray) -> None:
    """Put each hole's conditional mean into `rows`."""
    q, p = precision.shape
    holes, w, factor = np.empty(q + 1, np.uint32), np.empty(q), np.empty((q, q))
    for g in range(len(missing)):
        k = _factor(precision, missing, g, holes, factor)
        for r in range(starts[g], starts[g + 1] if k else 0):
            _forward(precision, rows, r, holes, k, factor, w)
            for i in range(k - 1, -1, -1):
                _settle(factor, i, w[i] * factor[i, i], w)
                rows[r, p - q + holes[i]] = w[i]
