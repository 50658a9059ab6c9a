"""Minimize a quadratic under lasso and ridge penalties: the inner step of a penalized fit."""

import numpy as np
from numba import njit

from gapfit.core.linalg import cholesky_by_rows

_MOST_SWEEPS = 10_000


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def penalized_step(
    hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray, l1: np.ndarray, l2: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float]:
    """The b that minimizes d'Hd/2 − g'd + Σ l1 |b| + Σ l2 b²/2, where d = b − start, and how much it gains.

    Coordinate descent (Friedman, Hastie and Tibshirani, 2010) finds which coefficients are zero. It crawls where
    columns are correlated, so whenever it has spent as much as a direct solve for the others would cost, that is made.
    """
    b, slope = start.copy(), gradient.copy()
    since = 0
    for _ in range(_MOST_SWEEPS):
        largest, active = 0.0, 0
        for j in range(len(b)):
            bend = hessian[j, j] + l2[j]
            if not bend > 0:
                continue
            pull = slope[j] + hessian[j, j] * b[j]
            new = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / bend
            if new != b[j]:
                largest = max(largest, bend * (new - b[j]) ** 2)
                _move(hessian, slope, b, j, new)
            active += new != 0
        if largest <= tolerance:
            break
        since += 1
        if since > 2 + active // 6:
            since = 0
            _solve_active(hessian, slope, b, l1, l2)
    gain = 0.0
    for j in range(len(b)):
        change = b[j] - start[j]
        gain += change * (gradient[j] + slope[j] - l2[j] * (b[j] + start[j])) / 2
        gain -= l1[j] * (abs(b[j]) - abs(start[j]))
    return b, gain


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _move(hessian: np.ndarray, slope: np.ndarray, b: np.ndarray, j: int, new: float) -> None:
    change, row = new - b[j], hessian[j]
    b[j] = new
    for k in range(len(slope)):
        slope[k] -= change * row[k]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _solve_active(hessian: np.ndarray, slope: np.ndarray, b: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> None:
    """Newton's step in the coefficients that are not zero, as far as the first that would change its sign."""
    active, size = np.empty(len(b), np.int64), 0
    for j in range(len(b)):
        if b[j] != 0:
            active[size] = j
            size += 1
    block = np.empty((size, size))
    for i in range(size):
        for k in range(size):
            block[i, k] = hessian[active[i], active[k]]
        block[i, i] += l2[active[i]]
    factor, kept = cholesky_by_rows(block, 1e-12)
    step = np.empty(len(kept))
    for i in range(len(kept)):
        j = active[kept[i]]
        total = slope[j] - l2[j] * b[j] - l1[j] * np.sign(b[j])
        for k in range(i):
            total -= factor[i, k] * step[k]
        step[i] = total / factor[i, i]
    share, blocked = 1.0, -1
    for i in range(len(kept) - 1, -1, -1):
        step[i] /= factor[i, i]
        for k in range(i):
            step[k] -= factor[i, k] * step[i]
        j = active[kept[i]]
        if l1[j] > 0 and b[j] * (b[j] + share * step[i]) < 0:
            share, blocked = -b[j] / step[i], i
    for i in range(len(kept)):
        j = active[kept[i]]
        _move(hessian, slope, b, j, 0.0 if i == blocked else b[j] + share * step[i])


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def secant_update(hessian: np.ndarray, step: np.ndarray, change: np.ndarray) -> None:
    """Make `hessian @ step` equal to the `change` in the gradient that the step caused (BFGS)."""
    expected, assumed, found = np.zeros(len(step)), 0.0, 0.0
    for j in range(len(step)):
        for k in range(len(step)):
            expected[j] += hessian[j, k] * step[k]
        assumed += expected[j] * step[j]
        found += change[j] * step[j]
    if assumed > 0 and 0.1 * assumed < found < 10 * assumed:  # else it is rounding, or too far for a secant
        for j in range(len(step)):
            a, b = change[j] / found, expected[j] / assumed
            for k in range(len(step)):
                hessian[j, k] += a * change[k] - b * expected[k]
