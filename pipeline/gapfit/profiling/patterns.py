"""Missingness patterns and their counts. `holes` is a boolean array of shape (columns, rows) throughout."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core.spill import Piles
from gapfit.profiling.result import FEWEST_ROWS

_PATTERNS = 1_000
_BLOCKS = 200
_CELLS_AT_ONCE = 1 << 20  # also keeps float32 counts exact

_Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Different patterns, packed in bytes, with the number of rows of each and the position of the first."""


class Patterns:
    """Counts the patterns of a table that comes in `count` shards. Nearly every row may have its own."""

    def __init__(self, count: int) -> None:
        self._count, self._piles, self._width = count, Piles(count), 0
        self._only: list[_Found] = []

    def add(self, holes: np.ndarray, positions: np.ndarray) -> None:
        """Take a shard, with the positions of its rows."""
        codes = _codes(holes)
        first = _firsts(codes)
        bits, counts, self._width = np.packbits(holes[:, first], axis=0), np.bincount(codes), len(holes)
        if self._count == 1:
            self._only = [(bits, counts, positions[first])]
            return
        hashes = np.zeros(len(first), np.uint64)
        for byte in bits:
            hashes = pd.util.hash_array(hashes + byte)
        table = pa.table(
            [counts, positions[first], *map(np.ascontiguousarray, bits)], list(map(str, range(len(bits) + 2)))
        )
        self._piles.add(table, (hashes % np.uint64(self._count)).astype(np.intp))

    def _found(self) -> Iterator[_Found]:
        yield from self._only
        for number in range(self._count):
            if (pile := self._piles.get(number)) is not None:
                counts, positions, *parts = (column.to_numpy() for column in pile.sort_by("1").columns)
                first = _firsts(codes := _codes(bits := np.array(parts, np.uint8).reshape(len(parts), len(pile)), 8))
                yield bits[:, first], np.bincount(codes, counts).astype(np.int64), positions[first]

    def commonest(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The commonest patterns, shape (k, columns), their counts, and the number of patterns in all."""
        best, total = [], 0
        for bits, counts, positions in self._found():
            total += len(counts)
            best.append((bits, counts, positions))
            bits, counts, positions = (np.concatenate(parts, axis=-1) for parts in zip(*best, strict=True))
            top = np.lexsort((positions, -counts))[:_PATTERNS]
            best = [(bits[:, top], counts[top], positions[top])]
        return np.unpackbits(best[0][0], axis=0, count=self._width).T.astype(bool), best[0][1], total


def _codes(columns: np.ndarray, bits: int = 1) -> np.ndarray:
    """A code for each row's values in some columns of so many bits, counted from 0 as they first occur."""
    codes = np.zeros(columns.shape[1], np.int64)
    for start in range(0, len(columns), 32 // bits):
        for column in columns[start : start + 32 // bits]:
            codes <<= bits
            codes |= column
        codes = pd.factorize(codes)[0]  # renumber from 0, which makes room for 32 more bits
    return codes


def _firsts(codes: np.ndarray) -> np.ndarray:
    """The row in which each code first occurs."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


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


def block_starts(n_rows: int) -> np.ndarray:
    """The first row of each block of consecutive rows in the map of holes."""
    blocks = min(_BLOCKS, n_rows // FEWEST_ROWS)
    return np.arange(blocks) * n_rows // max(blocks, 1)
