"""Small dense routines that imputers and models share."""

import numpy as np
from numba import njit

ALIAS_TOLERANCE = 1e-11


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def ordered_cholesky(gram: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Factor a Gram matrix, pivoting out each column that the earlier ones explain.

    A column is aliased if less than `tolerance` of its sum of squares is left, so the verdict does not depend
    on units, and of two twins it is always the later that goes.

    Returns
    -------
    factor, kept
        `kept` holds the positions that stay; `factor @ factor.T` is `gram[kept][:, kept]`.
    """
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
