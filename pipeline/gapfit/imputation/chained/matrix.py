"""The working matrix of a chain: standardised numbers, and dummies that are never written out.

A categorical column is kept as the position of its one non-zero dummy, so that a row costs the same whether
the column has 3 levels or 300. Positions in the full, notional matrix are called slots.

Products over the rows use `np.dot`, because `@` keeps the interpreter's lock when its result is small.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gapfit.design.clusters import Clusters
from gapfit.imputation.chained import products

_BLOCK = 1 << 16  # cells of a block of rows that stays in cache
_NO_EXTRAS, _NO_PICKS = np.empty((0, 0)), np.empty(0, np.intp)


@dataclass(frozen=True)
class Matrix:
    """`numbers` (n, q) fills slots 0 to q - 1, the first being the intercept; `dummies` (n, k) holds slots."""

    numbers: np.ndarray
    dummies: np.ndarray
    size: int

    @classmethod
    def of_ones(cls, n_rows: int) -> "Matrix":
        """The intercept alone."""
        return cls(np.ones((n_rows, 1)), np.empty((n_rows, 0), np.uint32), 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def copy(self) -> "Matrix":
        """A matrix that can be written to."""
        return Matrix(self.numbers.copy(), self.dummies.copy(), self.size)

    def take(self, rows: np.ndarray) -> "Matrix":
        """Some rows, by position."""
        return Matrix(self.numbers.take(rows, axis=0), self.dummies.take(rows, axis=0), self.size)

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        """`coefficients @ X.T`: shape (size,) gives (n,), and (r, size) gives (r, n)."""
        return _dot(self, _NO_EXTRAS, _NO_PICKS, coefficients[..., : self.size])

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """`weights @ X`: shape (n,) gives (size,), and (r, n) gives (r, size)."""
        return _sums(self, _NO_EXTRAS, _NO_PICKS, weights)

    def written_out(self) -> np.ndarray:
        """`X.T` in single precision, shape (size, n). It is meant for a few rows."""
        result = np.zeros((self.size, len(self)), np.float32)
        result[: self.numbers.shape[1]] = self.numbers.T
        result[self.dummies.T, np.arange(len(self))] = 1
        return result

    def gram(self, weights: np.ndarray | None = None, slots: np.ndarray | None = None) -> np.ndarray:
        """`X.T @ diag(weights) @ X` for weights that are not negative, in some `slots` (ascending) or in all."""
        if weights is None and slots is None and not self.dummies.shape[1]:
            return np.dot(self.numbers.T, self.numbers)
        return self.extended(_NO_EXTRAS).gram(np.ones(len(self)) if weights is None else weights, slots)

    def extended(self, more: np.ndarray) -> "Extended":
        """With some more columns (e, n) in the slots after its own."""
        return Extended(self, more)


class Unchanging(Matrix):
    """A matrix that is no longer written to, so that all the regressions with equal weights share one Gram matrix."""

    @cached_property
    def _of_all(self) -> np.ndarray:
        return super().gram()

    def gram(self, weights: np.ndarray | None = None, slots: np.ndarray | None = None) -> np.ndarray:
        """See `Matrix.gram`."""
        if weights is None or slots is None:
            return super().gram(weights, slots)
        others = np.flatnonzero(weights != (weight := weights.max()))
        if 2 * len(others) > len(self) or weights[others].any():
            return super().gram(weights, slots)
        return weight * (self._of_all[slots][:, slots] - self.take(others).gram(None, slots))


@dataclass(frozen=True)
class Extended:
    """A matrix with more columns in the slots after its own: the rows of `extras` (e, n), or those that it `picks`."""

    base: Matrix
    extras: np.ndarray
    picks: np.ndarray = field(default_factory=lambda: _NO_PICKS, kw_only=True)

    def __post_init__(self) -> None:
        if self.picks is _NO_PICKS:
            object.__setattr__(self, "picks", np.arange(len(self.extras)))

    def __len__(self) -> int:
        return len(self.base)

    @property
    def size(self) -> int:
        """The number of slots."""
        return self.base.size + len(self.picks)

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        """See `Matrix.dot`."""
        return _dot(self.base, self.extras, self.picks, coefficients)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """See `Matrix.sums`."""
        return _sums(self.base, self.extras, self.picks, weights)

    def written_out(self) -> np.ndarray:
        """See `Matrix.written_out`."""
        return np.concatenate([self.base.written_out(), self.extras[self.picks]], dtype=np.float32)

    def gram(self, weights: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        """See `Matrix.gram`. Only the slots that are asked for, in the rows that have weight, are multiplied."""
        base, slots = self.base, np.arange(self.size) if slots is None else slots
        gram, step = np.zeros((len(slots), len(slots))), max(_BLOCK // (len(slots) + 1), 512)
        for start in range(0, len(base), step):
            block, where = products.packed(
                gram, base.numbers, base.dummies, self.extras, self.picks, base.size, slots, weights, start, step
            )
            products.add_at(gram, where, np.dot(block.T, block))
        return gram

    def extended(self, more: np.ndarray) -> "Extended":
        """See `Matrix.extended`."""
        return Extended(self.base, np.concatenate([self.extras[self.picks], more]))

    def cluster_sums(self, weights: np.ndarray, clusters: Clusters) -> np.ndarray:
        """`sums` within each cluster, shape (clusters, size)."""
        result = np.zeros((clusters.count, self.size))
        products.sum_clusters(
            result, weights, clusters.codes, self.base.numbers, self.base.dummies, self.extras, self.picks
        )
        return result


Design = Matrix | Extended


def _dot(base: Matrix, extras: np.ndarray, picks: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    if coefficients.ndim == 1:
        return products.dot(np.ascontiguousarray(coefficients)[None], base.numbers, base.dummies, extras, picks)[0]
    return products.dot(np.ascontiguousarray(coefficients), base.numbers, base.dummies, extras, picks)


def _sums(base: Matrix, extras: np.ndarray, picks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    dense, size = np.dot(weights, base.numbers), base.size + len(picks)
    if (q := dense.shape[-1]) == size:
        return dense
    result = np.zeros((*weights.shape[:-1], size))
    result[..., :q] = dense
    products.add_sums(
        result.reshape(-1, size), np.ascontiguousarray(np.atleast_2d(weights)), base.dummies, extras, picks
    )
    return result


@dataclass(frozen=True)
class Place:
    """Where one column sits in the matrix.

    A number, or a column of two levels, is `numbers[:, index]`, as `(value - centre) / scale`. Otherwise it is
    `dummies[:, index]`, and its code c is slot `slots[c]`; one more slot stands for a structural blank.
    `predicting` leaves out the commonest level, which the intercept spans.
    """

    index: int
    slots: np.ndarray
    predicting: np.ndarray
    centre: float = 0.0
    scale: float = 1.0

    @property
    def is_dummies(self) -> bool:
        """Whether it is in `dummies`."""
        return len(self.slots) > 1

    def stored(self, values: np.ndarray) -> np.ndarray:
        """What the matrix holds for values or codes that have no hole."""
        return self.slots[values.astype(np.intp)] if self.is_dummies else (values - self.centre) / self.scale

    def view(self, matrix: Matrix) -> np.ndarray:
        """The column, shape (n,)."""
        return (matrix.dummies if self.is_dummies else matrix.numbers)[:, self.index]


def lay_out(columns: dict[str, tuple[np.ndarray, int]], n_rows: int) -> tuple[Matrix, dict[str, Place]]:
    """Build the matrix from each column's values and number of levels (0 for numbers). Holes become zeros.

    The scale takes the sign of the first value that is clearly off centre, so that negating a column, like any
    other change of units, leaves the matrix as it is.
    """
    numeric = [name for name, (_, levels) in columns.items() if levels <= 2]
    places, size = {}, len(numeric) + 1
    for index, name in enumerate(numeric, 1):
        values = columns[name][0]
        observed = values.compress(~np.isnan(values))
        centre = observed.mean()
        spread = observed.std() if np.ptp(observed) > 0 else 0.0
        first = next((value for value in observed if abs(value - centre) > 0.123 * spread), 0) if spread else np.inf
        slot = np.array([index])
        places[name] = Place(index, slot, slot[: int(spread > 0)], centre, np.copysign(spread or 1.0, first - centre))
    numbers = np.ones((n_rows, size))
    step = max(_BLOCK // size, 256)
    for start in range(0, n_rows, step):
        block = np.array([places[name].stored(columns[name][0][start : start + step]) for name in numeric])
        if numeric:
            numbers[start : start + step, 1:] = np.where(np.isnan(block), 0.0, block).T

    dummies = np.empty((n_rows, len(columns) - len(numeric)), np.uint32)
    for index, name in enumerate(name for name in columns if name not in places):
        values, levels = columns[name]
        codes = np.where(np.isnan(values), levels, values).astype(np.intp)
        counts, slots = np.bincount(codes, minlength=levels)[:levels], size + np.arange(levels + 1)
        places[name] = Place(index, slots, np.delete(slots[:-1], counts.argmax()))
        dummies[:, index] = slots[codes]
        size += levels + 1
    return Matrix(numbers, dummies, size), places
