"""The working matrix of a chain: standardised numbers, and dummies that are never written out.

A categorical column is kept as the position of its one non-zero dummy, so that a row costs the same whether
the column has 3 levels or 300. Positions in the full, notional matrix are called slots.

Products over the rows use `np.dot`, because `@` keeps the interpreter's lock when its result is small.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from gapfit.design.clusters import Clusters

_BLOCK = 1 << 16  # cells of a block of rows that stays in cache


@dataclass(frozen=True)
class Matrix:
    """`numbers` (n, q) fills slots 0 to q - 1, the first being the intercept; `dummies` (n, k) holds slots."""

    numbers: np.ndarray
    dummies: np.ndarray
    size: int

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
        result = coefficients[..., : self.numbers.shape[1]] @ self.numbers.T
        if self.dummies.size:
            _add_dummies(np.atleast_2d(result), np.atleast_2d(coefficients), self.dummies)
        return result

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """`weights @ X`: shape (n,) gives (size,), and (r, n) gives (r, size)."""
        result = np.zeros((*weights.shape[:-1], self.size))
        result[..., : self.numbers.shape[1]] = np.dot(weights, self.numbers)
        if self.dummies.size:
            _sum_dummies(np.atleast_2d(result), np.atleast_2d(weights), self.dummies)
        return result

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """`X.T @ diag(weights) @ X`, shape (size, size), for weights that are not negative."""
        numbers, q = self.numbers, self.numbers.shape[1]
        gram = np.zeros((self.size, self.size))
        if weights is None:
            gram[:q, :q] = np.dot(numbers.T, numbers)
        else:
            step = max(_BLOCK // q, 512)
            for start in range(0, len(numbers), step):
                block = _scaled_rows(numbers[start : start + step], weights[start : start + step])
                gram[:q, :q] += np.dot(block.T, block)
        if self.dummies.size:
            _dummy_gram(gram, numbers, self.dummies, np.ones(len(self)) if weights is None else weights)
        return gram


@dataclass(frozen=True)
class Extended:
    """A matrix with more columns, `extras` (e, n), in the slots after its own. It has the same products."""

    base: Matrix
    extras: np.ndarray

    def __len__(self) -> int:
        return len(self.base)

    @property
    def size(self) -> int:
        """The number of slots."""
        return self.base.size + len(self.extras)

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        """See `Matrix.dot`."""
        return self.base.dot(coefficients) + np.dot(coefficients[..., self.base.size :], self.extras)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """See `Matrix.sums`."""
        return np.concatenate([self.base.sums(weights), np.dot(weights, self.extras.T)], axis=-1)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """See `Matrix.gram`."""
        numbers, dummies, q = self.base.numbers, self.base.dummies, self.base.numbers.shape[1]
        gram = Matrix(np.hstack([numbers, self.extras.T]), dummies + np.uint32(len(self.extras)), self.size).gram(
            weights
        )
        order = np.r_[:q, q + len(self.extras) : self.size, q : q + len(self.extras)]
        return gram[order][:, order]

    def cluster_sums(self, weights: np.ndarray, clusters: Clusters) -> np.ndarray:
        """`sums` within each cluster, shape (clusters, size)."""
        result = np.zeros((clusters.count, self.size))
        _sum_clusters(result, weights, clusters.codes, self.base.numbers, self.base.dummies, self.extras)
        return result


Design = Matrix | Extended


@njit(cache=True, nogil=True)
def _add_dummies(result: np.ndarray, coefficients: np.ndarray, dummies: np.ndarray) -> None:
    for r in range(len(result)):
        for i in range(len(dummies)):
            total = 0.0
            for c in range(dummies.shape[1]):
                total += coefficients[r, dummies[i, c]]
            result[r, i] += total


@njit(cache=True, nogil=True)
def _sum_dummies(result: np.ndarray, weights: np.ndarray, dummies: np.ndarray) -> None:
    for r in range(len(result)):
        for i in range(len(dummies)):
            weight = weights[r, i]
            for c in range(dummies.shape[1]):
                result[r, dummies[i, c]] += weight


@njit(cache=True, nogil=True)
def _sum_clusters(
    result: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    numbers: np.ndarray,
    dummies: np.ndarray,
    extras: np.ndarray,
) -> None:
    first = result.shape[1] - len(extras)
    for i, cluster in enumerate(codes):
        weight = weights[i]
        for j in range(numbers.shape[1]):
            result[cluster, j] += weight * numbers[i, j]
        for c in range(dummies.shape[1]):
            result[cluster, dummies[i, c]] += weight
        for e in range(len(extras)):
            result[cluster, first + e] += weight * extras[e, i]


@njit(cache=True, nogil=True)
def _scaled_rows(numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row times the root of its weight, less the rows with none: over a third of a bootstrap's."""
    scaled, used = np.empty(numbers.shape), 0
    for i in range(len(numbers)):
        root, source, row = np.sqrt(weights[i]), numbers[i], scaled[used]
        for j in range(len(source)):
            row[j] = source[j] * root
        used += root != 0
    return scaled[:used]


@njit(cache=True, nogil=True)
def _dummy_gram(gram: np.ndarray, numbers: np.ndarray, dummies: np.ndarray, weights: np.ndarray) -> None:
    n, q = numbers.shape
    for i in range(n):
        weight = weights[i]
        for c in range(dummies.shape[1]):
            slot = dummies[i, c]
            for j in range(q):
                gram[slot, j] += weight * numbers[i, j]
            for earlier in range(c + 1):
                gram[slot, dummies[i, earlier]] += weight
    for a in range(q, len(gram)):
        for b in range(a):
            gram[b, a] = gram[a, b]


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
