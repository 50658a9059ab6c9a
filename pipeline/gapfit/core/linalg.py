"""Small dense routines that imputers and models share."""

import numpy as np
from numba import njit
from scipy.linalg import lapack

ALIAS_TOLERANCE = 1e-11
_LARGE = 250  # columns, past which it pays to try LAPACK first, which cannot leave one out


def ordered_cholesky(gram: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Factor a Gram matrix, pivoting out each column that the earlier ones explain.

    A column is aliased if less than `tolerance` of its sum of squares is left, so the verdict does not depend
    on units, and of two duplicates it is always the later that goes.

    Returns
    -------
    factor, kept
        `kept` holds the positions that stay; `factor @ factor.T` is `gram[kept][:, kept]`.
    """
    if len(gram) > _LARGE:
        factor, failed = lapack.dpotrf(gram.T)
        if not failed and (np.square(factor.diagonal()) > tolerance * gram.diagonal()).all():
            return factor.T, np.arange(len(gram))
    return cholesky_by_rows(gram, tolerance)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def cholesky_by_rows(gram: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The same, for other compiled code to call."""
    size = len(gram)
    factor = np.zeros((size, size))
    kept = np.empty(size, np.int64)
    rank = 0
    for j in range(size):
        row = factor[rank]
        left = gram[j, j]
        for i in range(rank):
            earlier = factor[i]
            total = gram[j, kept[i]]
            for k in range(i):
                total -= row[k] * earlier[k]
            row[i] = total / earlier[i]
            left -= row[i] * row[i]
        if left > tolerance * gram[j, j] and left > 0:
            row[rank] = np.sqrt(left)
            kept[rank] = j
            rank += 1
    return factor[:rank, :rank].copy(), kept[:rank]


def cholesky_solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve `factor @ factor.T @ solution = right` for a lower triangular factor, which may be empty."""
    return lapack.dpotrs(factor.T, right)[0] if right.size else right


def solve_kept(factored: tuple[np.ndarray, np.ndarray], right: np.ndarray) -> np.ndarray:
    """Solve the normal equations from the result of `ordered_cholesky`, with zeros for the aliased columns."""
    factor, kept = factored
    solution = np.zeros(right.shape)
    solution[kept] = cholesky_solve(factor, right[kept])
    return solution


def invert(gram: np.ndarray) -> np.ndarray:
    """The inverse of a Gram matrix, with zeros for any column that rounding has made dependent."""
    return solve_kept(ordered_cholesky(gram, 0.0), np.eye(len(gram)))
