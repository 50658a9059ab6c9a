"""A table with holes, standardised and sorted by pattern, for the compiled loops in `kernels`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gapfit.core import limits
from gapfit.models.columns import row_blocks


@dataclass(frozen=True)
class Patterns:
    """Rows z = (1, x, y), where x holds the columns with no hole and y the q others.

    Only y given x needs a model, so x may hold anything: indicators, duplicates, constants. Every formula is linear
    in z or in z z', so a pattern's rows can be swapped for any others with the same cross products.

    Attributes
    ----------
    rows
        Shape (n, p), in standard units, with 0 for a hole. Pattern g has `rows[starts[g]:starts[g + 1]]`.
    counts, missing
        Each pattern's number of real rows, and its mask over y, shape (patterns, q).
    gram
        `rows.T @ rows`.
    order
        Where each row was in the input.
    place, centre, scale
        For each input column, its position in z, and its observed mean and standard deviation. A constant
        column has scale 0, and is a column of zeros in x even if it has holes.
    """

    rows: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    missing: np.ndarray
    gram: np.ndarray
    order: np.ndarray
    place: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[np.ndarray] | np.ndarray) -> "Patterns":
        """Arrange columns of one length, with NaN for a hole. Those in y keep their order."""
        n, width = len(columns[0]), len(columns)
        centre, scale, is_open = np.full(width, np.nan), np.zeros(width), np.zeros(width, bool)
        keys, q = np.zeros((width // 8 + 1, n), np.uint8), 0
        for j, column in enumerate(columns):
            column = np.ascontiguousarray(column, np.float64)
            holes = np.isnan(column)
            observed = column.take(np.flatnonzero(~holes)) if holes.any() else column
            if len(observed):
                centre[j], scale[j] = _centre_and_scale(observed)
            if scale[j] and len(observed) < n:
                keys[q // 8] |= holes.view(np.uint8) * np.uint8(1 << q % 8)
                is_open[j], q = True, q + 1
        limits.require_memory(
            8 * (width + 1) * (n + 8 * width + 48 * q),
            f"A normal model of {n:,} rows and {width:,} columns",
            "Use fewer columns, levels or rows.",
        )
        keys = keys[: q // 8 + 1]
        order = np.lexsort(keys)
        keys = keys.take(order, axis=1)
        starts = np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0), True])
        missing = np.unpackbits(keys[:, starts[:-1]].T, axis=1, count=q, bitorder="little").astype(bool, order="C")
        inputs = np.argsort(is_open, kind="stable")
        rows = _sorted_rows([columns[j] for j in inputs], centre[inputs], scale[inputs], order)
        return cls(rows, starts, np.diff(starts), missing, rows.T @ rows, order, np.argsort(inputs) + 1, centre, scale)

    @property
    def n(self) -> int:
        """The number of real rows."""
        return len(self.order)

    @property
    def fixed(self) -> int:
        """The position in z at which y starts."""
        return len(self.gram) - self.missing.shape[1]

    @cached_property
    def holes(self) -> np.ndarray:
        """The number of holes in each column of y."""
        return np.einsum("g,gj->j", self.counts, self.missing)

    @property
    def is_monotone(self) -> bool:
        """Whether each pattern has all the holes of the one before."""
        return bool((self.missing[:-1] <= self.missing[1:]).all())

    def hole_rows(self, j: int) -> np.ndarray:
        """The input rows in which column j of y is missing, in sorted order."""
        return self.order[np.repeat(self.missing[:, j], self.counts)]

    def adrift(self) -> np.ndarray:
        """The positions in z of the columns that never vary where some other is observed, such as a rare level."""
        sums, squares, counts = np.zeros((3, len(self.gram), self.missing.shape[1]))
        pattern = np.repeat(np.arange(len(self.counts)), self.counts)
        for some in row_blocks(self.n, 4 * len(self.gram)):
            rows, seen = self.rows[some], 1.0 - self.missing[pattern[some]]
            sums += rows.T @ seen
            squares += np.square(rows).T @ seen
            counts[self.fixed :] += seen.T @ seen
        counts[: self.fixed] = sums[0]
        flat = (squares * counts - sums**2 <= 1e-10 * squares * counts).any(axis=1)
        return np.intersect1d(np.flatnonzero(flat), self.place[self.scale > 0])

    def with_fills(self, cross: np.ndarray) -> np.ndarray:
        """The Gram matrix of the filled rows, from the `cross` products, shape (q, p), of an inner loop."""
        gram = self.gram.copy()
        gram[self.fixed :] += cross
        gram[:, self.fixed :] += cross.T
        return gram

    def condensed(self, eligible: np.ndarray | bool = True) -> "Patterns":
        """The same, with each large and `eligible` pattern's rows swapped for the p of their QR factor."""
        p = len(self.gram)
        large = (self.counts >= 3 * p) & eligible
        sizes = np.where(large, p, self.counts) * self.missing.any(axis=1)
        if sizes.sum() > 0.6 * self.counts[self.missing.any(axis=1)].sum():
            return self
        starts = np.r_[0, np.cumsum(sizes)]
        rows = np.empty((starts[-1], p))
        rows[np.repeat(~large, sizes)] = self.rows[np.repeat(~large & (sizes > 0), self.counts)]
        for g in np.flatnonzero(large & (sizes > 0)):
            rows[starts[g] : starts[g + 1]] = np.linalg.qr(self.rows[self.starts[g] : self.starts[g + 1]], mode="r")
        return replace(self, rows=rows, starts=starts)


def _centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    low, high = values.min(), values.max()
    if low == high:
        return low, 0.0
    mean = values.mean()
    spread = (values - mean) * (1 / (high - low))  # so that squares cannot overflow
    return mean, (high - low) * np.sqrt(spread @ spread / len(values))


def _sorted_rows(columns: list[np.ndarray], centre: np.ndarray, scale: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Transposed a block at a time, which stays in the cache."""
    n = len(order)
    rows, rank = np.ones((n, len(columns) + 1)), np.empty(n, np.intp)
    rank[order] = np.arange(n)
    inverse = np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)
    for some in row_blocks(n, 4 * len(columns)):  # a block has several copies at once
        block = np.array([column[some] for column in columns], np.float64)
        block -= centre[:, None]
        block *= inverse[:, None]
        rows[rank[some], 1:] = (np.fmax(block, 0) + np.fmin(block, 0)).T  # NaN to 0, with no branch
    return rows
