"""Sums over time that keep each stratum to itself."""

import numpy as np
from numba import njit


def rows_by_stratum(stratum: np.ndarray) -> dict[int, np.ndarray]:
    """The positions of each stratum's rows, in order."""
    order = np.argsort(stratum, kind="stable")
    ids, firsts = np.unique(stratum[order], return_index=True)
    return dict(zip(ids.tolist(), np.split(order, firsts[1:]), strict=False))


def time_ranks(time: np.ndarray, stratum: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rank among the distinct times of one stratum after another, and the rank at which each starts."""
    times, rank = np.unique(time, return_inverse=True)
    if stratum is None:
        return rank, np.zeros(1, np.intp)
    keys, rank = np.unique(np.unique(stratum, return_inverse=True)[1] * len(times) + rank, return_inverse=True)
    return rank, np.flatnonzero(np.diff(keys // len(times), prepend=-1))


def accumulate(values: np.ndarray, starts: np.ndarray, *, backward: bool = False) -> np.ndarray:
    """Make `values` their running sums along the first axis, which begin anew at each of `starts`."""
    if values.size:
        _accumulate(values if values.ndim > 1 else values[:, None], np.append(starts, len(values)), backward)
    return values


@njit(cache=True, nogil=True)
def _accumulate(values: np.ndarray, bounds: np.ndarray, backward: bool) -> None:
    for k in range(len(bounds) - 1):
        start, end = bounds[k], bounds[k + 1]
        for step in range(1, end - start):
            row, before = (end - 1 - step, end - step) if backward else (start + step, start + step - 1)
            for j in range(values.shape[1]):
                values[row, j] += values[before, j]
