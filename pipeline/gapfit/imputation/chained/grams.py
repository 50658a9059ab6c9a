"""Keep Gram matrices in step with the cells that a chain changes."""

from collections.abc import Callable, Mapping
from copy import copy

import numpy as np
from numba import njit
from scipy import sparse

from gapfit.imputation.chained.matrix import Matrix

_MOST_CELLS = 1 << 22
_WIDTH_PER_BLANK = 5  # with fewer slots for each blank of a row, it is quicker to multiply the rows out


class OutsideGrams:
    """For each of some columns, the Gram matrix of the rows in which it is not observed.

    A new fill changes only those of its row's blank columns, and in each only one row and column. `outsides` are the
    rows' positions, and only columns of numbers may change.
    """

    def __init__(self, matrix: Matrix, outsides: Mapping[str, np.ndarray]) -> None:
        self._positions = {name: k for k, name in enumerate(outsides)}
        rows, ends = np.concatenate(list(outsides.values())), np.cumsum([0, *map(len, outsides.values())])
        by_row = sparse.csc_array((np.ones(len(rows), bool), rows, ends), (len(matrix), len(outsides))).tocsr()
        self._starts, self._columns = by_row.indptr.astype(np.uint32), by_row.indices.astype(np.uint16)
        self._grams, self._known = np.empty((len(outsides), matrix.size, matrix.size)), np.zeros(len(outsides), bool)

    @classmethod
    def if_worthwhile(cls, matrix: Matrix, outsides: Mapping[str, np.ndarray]) -> "OutsideGrams | None":
        """None, unless the matrix is wide for its blanks, and these fit in little memory."""
        blanks = sum(map(len, outsides.values()))
        fits = len(outsides) > 1 and len(outsides) * matrix.size**2 <= _MOST_CELLS and blanks < 2**32
        is_wide = matrix.numbers.shape[1] > _WIDTH_PER_BLANK * (2 + blanks / len(matrix))
        return cls(matrix, outsides) if fits and is_wide else None

    def copy(self) -> "OutsideGrams":
        """For a chain that branches off."""
        other = copy(self)
        other._grams = self._grams.copy() if self._known.any() else np.empty_like(self._grams)
        other._known = self._known.copy()
        return other

    def forget(self) -> None:
        """Stop keeping any in step, until it is asked for again."""
        self._known[:] = False

    def get(self, name: str, work_out: Callable[[], np.ndarray]) -> np.ndarray:
        """A column's, which is kept in step from now on. It must not be changed."""
        if not self._known[k := self._positions[name]]:
            self._grams[k], self._known[k] = work_out(), True
        return self._grams[k]

    def change(self, slot: int, rows: np.ndarray, block: Matrix, change: np.ndarray) -> None:
        """Follow a `change` to one number in some rows, which `block` holds as they were."""
        if self._known.any():
            starts, columns = self._starts, self._columns
            _follow(self._grams, self._known, starts, columns, slot, rows, block.numbers, block.dummies, change)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _follow(
    grams: np.ndarray,
    known: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    slot: int,
    rows: np.ndarray,
    numbers: np.ndarray,
    dummies: np.ndarray,
    change: np.ndarray,
) -> None:
    cross, squares = np.zeros(grams.shape[:2]), np.zeros(len(grams))
    for i in range(len(rows)):
        by = change[i]
        for at in range(starts[rows[i]], starts[rows[i] + 1]):
            k = columns[at]
            for j in range(numbers.shape[1]):
                cross[k, j] += by * numbers[i, j]
            for c in range(dummies.shape[1]):
                cross[k, dummies[i, c]] += by
            squares[k] += by * by
    for k in range(len(grams)):
        if known[k]:
            change_numbers(grams[k], slot, cross[k], squares[k])


@njit(cache=True, nogil=True)
def change_numbers(gram: np.ndarray, slot: int, cross: np.ndarray, squares: float) -> None:
    """Follow a change to one slot, given its products with the matrix as it was, and with itself."""
    for j in range(len(cross)):
        gram[slot, j] += cross[j]
        gram[j, slot] += cross[j]
    gram[slot, slot] += squares


@njit(cache=True, nogil=True)
def change_levels(
    gram: np.ndarray, numbers: np.ndarray, dummies: np.ndarray, index: int, slots: np.ndarray, weights: np.ndarray
) -> None:
    """Follow some rows, whose column of dummies at `index` moves to other `slots`."""
    for i in range(len(slots)):
        if slots[i] == dummies[i, index]:
            continue
        for slot, weight in ((dummies[i, index], -weights[i]), (slots[i], weights[i])):
            gram[slot, slot] += weight
            for j in range(numbers.shape[1]):
                gram[slot, j] += weight * numbers[i, j]
                gram[j, slot] = gram[slot, j]
            for c in range(dummies.shape[1]):
                if c != index:
                    gram[slot, dummies[i, c]] += weight
                    gram[dummies[i, c], slot] += weight
