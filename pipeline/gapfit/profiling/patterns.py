"""Missingness patterns and their counts. `holes` is a boolean array of shape (columns, rows) throughout."""

import numpy as np
import pandas as pd

from gapfit.profiling.result import FEWEST_ROWS

_PATTERNS = 1_000
_BLOCKS = 200
_CELLS_AT_ONCE = 1 << 20  # also keeps float32 counts exact


def commonest_patterns(holes: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The commonest patterns, shape (k, columns), their counts, and the number of patterns in all."""
    codes = np.zeros(holes.shape[1], np.int64)
    for start in range(0, len(holes), 32):
        for hole in holes[start : start + 32]:
            codes <<= 1
            codes |= hole
        codes = pd.factorize(codes)[0]  # renumber from 0, which makes room for 32 more bits
    counts = np.bincount(codes)
    example = np.empty(len(counts), np.intp)
    example[codes] = np.arange(len(codes))
    top = np.argsort(-counts, kind="stable")[:_PATTERNS]
    return holes[:, example[top]].T.copy(), counts[top], len(counts)


def count_both_missing(holes: np.ndarray) -> np.ndarray:
    """For each pair of columns, the rows that lack both."""
    both = np.zeros((len(holes), len(holes)), np.int64)
    step = max(_CELLS_AT_ONCE // max(len(holes), 1), 4_096)
    for start in range(0, holes.shape[1], step):
        block = holes[:, start : start + step].astype(np.float32)
        both += (block @ block.T).astype(np.int64)
    return both


def is_monotone(both: np.ndarray) -> bool:
    """Whether the pattern is monotone. `both` is from `count_both_missing`, with the fewest holes first."""
    return bool((both.diagonal(1) == both.diagonal()[:-1]).all())


def hole_correlation(both: np.ndarray, n_rows: int) -> np.ndarray:
    """The phi coefficient of each pair of columns' missingness."""
    shares = both.diagonal() / max(n_rows, 1)
    spread = np.sqrt(shares * (1 - shares))
    spread[spread == 0] = np.nan
    return np.clip((both / max(n_rows, 1) - np.outer(shares, shares)) / np.outer(spread, spread), -1, 1)


def flux(missing: np.ndarray, shared: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Van Buuren's influx and outflux. By column, `missing` counts its holes, and `shared` all holes in those rows.

    Influx is the share of the table's observed cells that lie in rows where the column is missing. Outflux is
    the share of the table's holes that lie in rows where it is observed, and is NaN if there are none.
    """
    total = missing.sum()
    with np.errstate(invalid="ignore"):
        return (missing * len(missing) - shared) / (n_rows * len(missing) - total), (total - shared) / total


def gap_map(holes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of holes in blocks of consecutive rows, shape (blocks, columns), and each block's first row."""
    n_rows = holes.shape[1]
    blocks = min(_BLOCKS, n_rows // FEWEST_ROWS)
    edges = np.arange(blocks + 1) * n_rows // max(blocks, 1)
    shares = [holes[:, edges[block] : edges[block + 1]].mean(axis=1) for block in range(blocks)]
    return np.reshape(shares, (blocks, len(holes))), edges[:-1]
