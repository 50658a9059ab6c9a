"""The design matrix that a fit works on: centred, without aliased columns, and sparse where that is faster."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numba import njit

from gapfit.core.linalg import ALIAS_TOLERANCE, cholesky_solve, ordered_cholesky
from gapfit.errors import FitError, listing

_BLOCK_CELLS = 1 << 16
_SPARSE_SHARE = 0.15
_SPARSE_COLUMNS = 12


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that fit in the processor's cache."""
    size = max(_BLOCK_CELLS // max(width, 1), 512)
    return (slice(first, first + size) for first in range(0, rows, size))


def weighted_gram(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """x.T @ diag(weights) @ x, for weights that are not negative."""
    gram = np.zeros((x.shape[1], x.shape[1]))
    for rows in row_blocks(*x.shape):
        block = x[rows] if weights is None else x[rows] * np.sqrt(weights[rows, None])
        gram += block.T @ block
    return gram


@njit(cache=True, nogil=True)
def add_rows(totals: np.ndarray, groups: np.ndarray, block: np.ndarray) -> None:
    """Add each row of `block` to its group's row of `totals`."""
    for i, group in enumerate(groups):
        for j in range(block.shape[1]):
            totals[group, j] += block[i, j]


def require_rows(terms: int, rows: int) -> None:
    """Refuse a model that has more terms than rows."""
    if terms > rows or not rows:
        raise FitError(
            f"The model has {terms:,} terms but only {rows:,} rows to fit them on. "
            "Use fewer terms, merge rare levels, or choose a variant that keeps more rows."
        )


def centre_of(x: np.ndarray, names: Sequence[str], implied: bool = False) -> np.ndarray:
    """A typical value to take from each column, shape (p,).

    Centring keeps a year and its square apart in a Gram matrix. It needs a constant to absorb it: the
    intercept, or one that is `implied` by thresholds or a baseline. Scaling would change nothing, since
    Cholesky's method is invariant to it.
    """
    has_intercept = _has_intercept(names, implied)
    centre = _typical_values(x) if implied or has_intercept else np.zeros(len(names))
    centre[:has_intercept] = 0
    return centre


def _has_intercept(names: Sequence[str], implied: bool) -> bool:
    return not implied and len(names) > 0 and names[0] == "Intercept"


class Products:
    """The products of Z, which is r columns of a design less their centres. At first it has them all."""

    size: int

    def __init__(self, x: np.ndarray, centre: np.ndarray) -> None:
        self.rows, self._width = x.shape
        sparse = _mostly_zero(x) & (centre == 0)
        self._dense = _centred(x, np.flatnonzero(~sparse), centre)
        self._sparse = _compressed(x, np.flatnonzero(sparse)) if self._dense.shape[1] < self._width else None
        self._place, self.size = np.argsort(np.argsort(sparse, kind="stable")), self._width

    def only(self, kept: np.ndarray) -> Self:
        """The same for the columns at some positions."""
        other = copy(self)
        other._place, other.size = self._place[kept], len(kept)
        return other

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Z @ coefficients: shape (r,) to (n,), or (r, k) to (n, k)."""
        stored = np.zeros((self._width, *coefficients.shape[1:]))
        stored[self._place] = coefficients
        split = self._dense.shape[1]
        product = self._dense @ stored[:split]
        return product if self._sparse is None else product + self._sparse @ stored[split:]

    def project(self, values: np.ndarray) -> np.ndarray:
        """Z.T @ values: shape (n,) to (r,), or (n, k) to (r, k)."""
        product = self._dense.T @ values
        if self._sparse is not None:
            product = np.concatenate([product, self._sparse.T @ values])
        return product[self._place]

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Z.T @ diag(weights) @ Z, shape (r, r), for weights that are not negative."""
        gram = np.zeros((self._width, self._width))
        split = self._dense.shape[1]
        gram[:split, :split] = weighted_gram(self._dense, weights)
        if (sparse := self._sparse) is not None:
            weights = np.ones(self.rows) if weights is None else weights
            _add_sparse_rows(gram, self._dense, sparse.indptr, sparse.indices, sparse.data, weights)
            gram[:split, split:] = gram[split:, :split].T
        return gram.take(self._place, 0).take(self._place, 1)

    def block(self, rows: slice) -> np.ndarray:
        """Some rows of Z, dense."""
        block = self._dense[rows]
        if self._sparse is not None:
            block = np.hstack([block, self._sparse[rows].toarray()])
        return block[:, self._place]

    def plain_gram(self, implied: bool) -> np.ndarray:
        """The unweighted Gram matrix, bordered by the constant if that is `implied`."""
        with np.errstate(over="ignore", invalid="ignore"):
            gram = self.gram()
            if not implied:
                return gram
            sums = self.project(np.ones(self.rows))
        return np.block([[self.rows, sums], [sums[:, None], gram]])


class WorkingColumns:
    """Which r columns of a design are not aliased, as their `Products.plain_gram` over some `rows` tells.

    Attributes
    ----------
    names
        Of all the design's columns.
    kept, centre
        The positions of those columns in the design, and what was taken from each. Shape (r,).
    aliased
        Position to reason, for the other columns.
    factor
        The Cholesky factor of the Gram matrix.
    """

    size: int

    def __init__(self, names: Sequence[str], rows: int, centre: np.ndarray, gram: np.ndarray, implied: bool) -> None:
        self.names, self.rows, self.has_intercept = names, rows, _has_intercept(names, implied)
        self._find_aliases(names, gram, implied)
        self.centre, self.size = centre[self.kept], len(self.kept)

    def _find_aliases(self, names: Sequence[str], gram: np.ndarray, implied: bool) -> None:
        if not np.isfinite(gram).all():
            wild = [
                name for name, total in zip(names, gram.diagonal()[implied:], strict=True) if not np.isfinite(total)
            ]
            raise FitError(f"The values of {listing(wild)} are infinite or too large to square. Rescale them.")
        names = ["Intercept"] * implied + [*names]
        self.factor, kept = ordered_cholesky(gram, ALIAS_TOLERANCE)
        self.kept = kept[implied:] - implied
        self.aliased: dict[int, str] = {}
        if len(kept) == len(gram):
            return
        norms = np.sqrt(gram.diagonal())
        for j in np.setdiff1d(np.arange(len(gram)), kept):
            parts = np.abs(cholesky_solve(self.factor, gram[kept, j])) * norms[kept]
            sources = [names[i] for i in kept[parts > 1e-5 * norms[j]] if names[i] != "Intercept"]
            how = f"is a linear combination of {listing(sources)}" if sources else "does not vary"
            self.aliased[int(j) - implied] = f"{names[j]!r} {how} in the rows fitted, so it has no estimate."

    def to_design(self) -> np.ndarray:
        """The matrix, shape (p, r), that turns coefficients of Z into those of the design."""
        matrix = np.zeros((len(self.names), self.size))
        matrix[self.kept, np.arange(self.size)] = 1
        if self.has_intercept:
            matrix[0] -= self.centre
        return matrix

    def from_design(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients of Z for those of the design: shape (p, ...) to (r, ...)."""
        working = coefficients[self.kept]
        if self.has_intercept:
            working[0] += self.centre @ working
        return working


class Columns(Products, WorkingColumns):
    """The r columns of a `design` that are not aliased, each less a typical value of its own."""

    def __init__(self, x: np.ndarray, names: Sequence[str], implied: bool = False) -> None:
        self.design = x
        require_rows(x.shape[1], len(x))
        Products.__init__(self, x, centre := centre_of(x, names, implied))
        WorkingColumns.__init__(self, names, len(x), centre, self.plain_gram(implied), implied)
        self._place = self._place[self.kept]

    def regress(self, values: np.ndarray) -> np.ndarray:
        """The least-squares coefficients of Z for `values`, shape (n,). Not for a constant that is `implied`."""
        return cholesky_solve(self.factor, self.project(values))


class PlainColumns:
    """A matrix with the products of `Columns`, as it is: it may have aliased columns, or more of them than rows."""

    def __init__(self, x: np.ndarray) -> None:
        self.design, (self.rows, self.size) = x, x.shape

    def project(self, values: np.ndarray) -> np.ndarray:
        return self.design.T @ values

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        return weighted_gram(self.design, weights)

    def block(self, rows: slice) -> np.ndarray:
        return self.design[rows]


def _typical_values(x: np.ndarray) -> np.ndarray:
    """Each column's median in a few rows. Unlike a mean, it ignores outliers and leaves zeros as zeros."""
    size = min(len(x), 15)
    return np.sort(x[np.arange(size) * len(x) // size], axis=0)[size // 2].astype(np.float64)


@njit(cache=True, nogil=True)
def _centred(x: np.ndarray, positions: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Some columns less their centres, in Fortran order. One that varies only by rounding becomes zero."""
    centred = np.empty((len(positions), len(x)))
    for first in range(0, len(x), 4096):
        for k, j in enumerate(positions):
            source, target, middle = x[first : first + 4096, j], centred[k, first : first + 4096], centre[j]
            rounding = 1e-15 * abs(middle)
            for i in range(len(source)):
                difference = source[i] - middle
                target[i] = 0.0 if abs(difference) <= rounding else difference
    return centred.T


def _mostly_zero(x: np.ndarray) -> np.ndarray:
    """Which columns to keep sparse. It is judged from a sample, since a mistake costs only time."""
    if x.shape[1] > _SPARSE_COLUMNS and x.size > _BLOCK_CELLS:
        sparse = (x[:: len(x) // 200 | 1] != 0).mean(axis=0) < _SPARSE_SHARE
        if sparse.sum() >= _SPARSE_COLUMNS:
            return sparse
    return np.zeros(x.shape[1], bool)


def _compressed(x: np.ndarray, positions: np.ndarray) -> Any:
    from scipy.sparse import csc_array

    rows = [np.flatnonzero(x[:, j] != 0) for j in positions]
    values = np.concatenate([x[where, j] for where, j in zip(rows, positions, strict=True)])
    starts = np.cumsum([0, *map(len, rows)])
    return csc_array((values, np.concatenate(rows), starts), shape=(len(x), len(positions))).tocsr()


@njit(cache=True, nogil=True)
def _add_sparse_rows(
    gram: np.ndarray,
    dense: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill the Gram matrix's rows for the sparse columns, which come after the dense ones.

    SciPy's sparse products take over twice as long.
    """
    split = dense.shape[1]
    for i in range(len(weights)):
        for a in range(starts[i], starts[i + 1]):
            row, weighted = gram[split + positions[a]], weights[i] * values[a]
            for j in range(split):
                row[j] += weighted * dense[i, j]
            for b in range(starts[i], starts[i + 1]):
                row[split + positions[b]] += weighted * values[b]
