"""Sums over time that keep each stratum to itself."""

from itertools import pairwise

import numpy as np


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
    for start, end in pairwise([*starts, len(values)]):
        part = values[start:end][::-1] if backward else values[start:end]
        np.cumsum(part, axis=0, out=part)
    return values
