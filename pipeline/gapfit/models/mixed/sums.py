"""The linear algebra of a mixed model, from sums within groups. Its cost is linear in rows and in groups.

In a group, rows have the covariance V = W⁻¹ + Z Σ Z', in units of the residual variance. For a binomial or Poisson
outcome, W holds the working weights. Arrays have the G groups first; there are p fixed and q random effects.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from gapfit.core.linalg import invert
from gapfit.models.columns import Columns, add_rows, row_blocks


@cache
def unit_matrices(q: int) -> np.ndarray:
    """The change in a symmetric matrix for a unit of each entry of its upper triangle, shape (entries, q, q)."""
    rows, columns = np.triu_indices(q)
    units = np.zeros((len(rows), q, q))
    units[np.arange(len(rows)), rows, columns] = units[np.arange(len(rows)), columns, rows] = 1
    return units


def by_entry(gradient: np.ndarray) -> np.ndarray:
    """Derivatives in a matrix, shape (..., q, q), as derivatives in the entries of its upper triangle."""
    q = gradient.shape[-1]
    return gradient.reshape(*gradient.shape[:-2], q * q) @ unit_matrices(q).reshape(-1, q * q).T


def paired_traces(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum over groups of tr(E L F R) for each pair E, F of `unit_matrices`."""
    q = left.shape[-1]
    products = (left.reshape(-1, q * q).T @ right.reshape(-1, q * q)).reshape(q, q, q, q)
    return np.einsum("jab,kcd,bcda->jk", unit_matrices(q), unit_matrices(q), products)


@dataclass(frozen=True)
class GroupedRows:
    """The fixed design, the random design `z`, and each row's code among `size` groups."""

    columns: Columns
    z: np.ndarray
    codes: np.ndarray
    size: int

    def total(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        """Each group's `left.T @ right`, shape (G, a, b). By default `right` is the fixed design."""
        width = self.columns.size if right is None else right.shape[1]
        totals = np.zeros((left.shape[1], self.size, width))
        for rows in row_blocks(len(left), width):
            block = self.columns.block(rows) if right is None else right[rows]
            for k, total in enumerate(totals):
                add_rows(total, self.codes[rows], np.multiply(block, left[rows, k, None], order="C"))
        return np.ascontiguousarray(totals.transpose(1, 0, 2))

    def spread(self, effects: np.ndarray) -> np.ndarray:
        """What the groups' effects, shape (G, q), add to each row's linear predictor."""
        return np.einsum("nq,nq->n", self.z, effects[self.codes])

    def sums(self, weights: np.ndarray) -> "Sums":
        weighted = self.z * weights[:, None]
        return Sums(self.total(weighted, self.z), self.total(weighted), self.columns.gram(weights))


@dataclass(frozen=True)
class Sums:
    """Each group's Z'WZ and Z'WX, and the whole table's X'WX."""

    zz: np.ndarray
    zx: np.ndarray
    xx: np.ndarray


class Marginal:
    """The model with its random effects integrated out, at one covariance Σ.

    Attributes
    ----------
    shrink
        (I + Z'WZ Σ)⁻¹, which turns Z'W into Z'V⁻¹.
    precision, zx
        Z'V⁻¹Z and Z'V⁻¹X.
    conditional
        The covariance of a group's effects, given its rows.
    xx
        X'V⁻¹X over all groups: the information about the fixed effects.
    """

    def __init__(self, sums: Sums, covariance: np.ndarray) -> None:
        self.inflation = np.eye(len(covariance)) + sums.zz @ covariance
        self.shrink = 1 / self.inflation if len(covariance) == 1 else np.linalg.inv(self.inflation)
        self.precision, self.zx = self.shrink @ sums.zz, self.shrink @ sums.zx
        self.conditional = covariance @ self.shrink
        self.xx = sums.xx - _stacked(sums.zx).T @ _stacked(covariance @ self.zx)

    @cached_property
    def inverse(self) -> np.ndarray:
        return invert(self.xx)

    @cached_property
    def absorbed(self) -> np.ndarray:
        """The part of each group's `precision` that estimating the fixed effects uses up."""
        return (_stacked(self.zx) @ self.inverse).reshape(self.zx.shape) @ self.zx.transpose(0, 2, 1)

    @cached_property
    def unrestricted_information(self) -> np.ndarray:
        """The expected information about the entries of Σ, if the fixed effects were known."""
        return paired_traces(self.precision, self.precision) / 2

    @cached_property
    def _shifts(self) -> np.ndarray:
        """`inverse` times minus the derivative of `xx` in each entry of Σ, shape (entries, p, p)."""
        units = unit_matrices(self.zx.shape[1])
        return np.array([self.inverse @ (_stacked(self.zx).T @ _stacked(unit @ self.zx)) for unit in units])

    @cached_property
    def information(self) -> np.ndarray:
        """The restricted likelihood's expected information about the entries of Σ (Harville 1977)."""
        shifts = np.einsum("jab,kba->jk", self._shifts, self._shifts)
        return self.unrestricted_information - paired_traces(self.precision, self.absorbed) + shifts / 2

    def sensitivity(self, contrasts: np.ndarray) -> np.ndarray:
        """The derivative of the log of each contrast's variance in the entries of Σ, shape (contrasts, entries)."""
        weighted = contrasts @ self.inverse
        changes = np.array([((contrasts @ shift) * weighted).sum(axis=1) for shift in self._shifts]).T
        variances = (contrasts * weighted).sum(axis=1, keepdims=True)
        return np.divide(changes, variances, out=np.zeros(changes.shape), where=variances > 0)


def _stacked(blocks: np.ndarray) -> np.ndarray:
    return blocks.reshape(blocks.shape[0] * blocks.shape[1], blocks.shape[2])
