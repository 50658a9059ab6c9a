"""Fill a design's open cells with their mean given the rest of their row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numba import njit

from gapfit.core.records import Array

_RIDGE = 1e-7  # on the correlations, so that aliased columns leave them invertible


@dataclass(frozen=True)
class Moments:
    """The training design's mean, shape (p,), and the inverse of its covariance, shape (p, p).

    The inverse is what is stored, so that scores never depend on the LAPACK that happens to load them.
    """

    mean: Array
    precision: Array

    @classmethod
    def learn(cls, designs: Iterable[np.ndarray]) -> "Moments":
        """The moments of some completed designs of one shape, stacked. The designs are overwritten."""
        means, within = [], 0.0
        for design in designs:
            origin = design[0].copy()
            design -= origin  # a constant column becomes exactly zero
            mean = design.mean(axis=0)
            design -= mean
            means.append(origin + mean)
            within = within + design.T @ design / len(design)
        mean = means[0] + np.mean(np.array(means) - means[0], axis=0)
        between = np.array(means) - mean
        covariance = (within + between.T @ between) / len(means)
        spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        scales = np.outer(spread, spread)
        correlation = covariance / scales
        np.fill_diagonal(correlation, 1 + _RIDGE)
        inverse = np.linalg.inv(correlation)
        return cls(mean, np.ascontiguousarray((inverse + inverse.T) / 2 / scales))

    def fill(self, design: np.ndarray) -> None:
        """Replace each NaN in place by its best linear prediction from the row's other cells.

        With P the precision, the open cells u of a row with observed cells o are μ_u − P_uu⁻¹ P_uo (x_o − μ_o).
        That costs k·p + k³ for k open cells, and rows with the same pattern share the k³.
        """
        is_open = np.isnan(design)
        rows = np.flatnonzero(is_open.any(axis=1))
        if len(rows):
            patterns = np.packbits(is_open[rows], axis=1)
            rows = rows[np.lexsort(patterns.T)]
            block = np.ascontiguousarray(design[rows])
            _condition(block, np.array(self.mean), np.array(self.precision, order="C"))
            design[rows] = block


@njit(cache=True, nogil=True)
def _condition(rows: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> None:
    """Plain loops in a fixed order, so that a row gets the same bits in any batch and on any processor."""
    p = len(mean)
    factor, centred, solved = np.empty((p, p)), np.empty(p), np.empty(p)
    cells, factored = np.full(p, -1), 0
    for row in rows:
        k, same = 0, True
        for j in range(p):
            centred[j] = row[j] - mean[j]
            if np.isnan(row[j]):
                same &= cells[k] == j
                cells[k], centred[j] = j, 0.0
                k += 1
        if not same or k != factored:
            _cholesky(precision, cells[:k], factor)
            factored = k
        for a in range(k):
            total = 0.0
            for j in range(p):
                total -= precision[cells[a], j] * centred[j]
            for b in range(a):
                total -= factor[a, b] * solved[b]
            solved[a] = total / factor[a, a]
        for a in range(k - 1, -1, -1):
            solved[a] /= factor[a, a]
            for b in range(a):
                solved[b] -= factor[a, b] * solved[a]
            row[cells[a]] = mean[cells[a]] + solved[a]


@njit(cache=True, nogil=True)
def _cholesky(matrix: np.ndarray, cells: np.ndarray, factor: np.ndarray) -> None:
    for a in range(len(cells)):
        for b in range(a + 1):
            total = matrix[cells[a], cells[b]]
            for c in range(b):
                total -= factor[a, c] * factor[b, c]
            factor[a, b] = np.sqrt(total) if a == b else total / factor[b, b]
