"""A variant's completed tables as one, so that one selection serves them all (Wood, White and Royston, 2008)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from gapfit.core import limits
from gapfit.core.linalg import ALIAS_TOLERANCE, cholesky_solve, ordered_cholesky, solve_kept
from gapfit.errors import FitError, listing
from gapfit.fitting.fits import Fitter
from gapfit.models import Response
from gapfit.models.columns import weighted_gram
from gapfit.models.deviance import Deviance, Tangent

_ROUNDING = 1e-13  # a column whose spread is less than this share of its size is constant
_NO_INFORMATION = 1e-10
_SHAPE_ROUNDS = 50


class _HasParams(Protocol):
    @property
    def params(self) -> np.ndarray: ...


Fitted = TypeVar("Fitted", bound=_HasParams)


class Rows(NamedTuple):
    """Some rows of a matrix, with their deviance."""

    positions: np.ndarray | slice
    deviance: Deviance


class Stack:
    """The m tables one below another, each with weight 1/m, in standardized columns.

    Where the deviance is a sum over rows, a row with no hole is there once, with its whole weight.

    Parameters
    ----------
    margins
        Columns that are to be replaced by their residuals on some others.

    Attributes
    ----------
    z
        Shape (N, p), in Fortran order. A column that does not vary is zero, and an intercept stays 1.
    origin
        For each of the N rows, its position among the fitted rows.
    first
        The first table's response.
    n_observations
        The fitted rows or, in a table of counts, what they count.
    spread, varies
        Shape (p,): the standard deviation of each column of the design, and whether it is of any use in `z`.
    weights
        Shape (N,). They add up to those of one table.
    """

    def __init__(self, fitter: Fitter, margins: Mapping[int, Sequence[int]] = {}) -> None:
        self.family, self.names = fitter.problem.family, fitter.coding.names
        self.has_intercept = self.names[:1] == ("Intercept",)
        x, self.first = fitter.data(0)
        self.n_observations = round(fitter.evidence.weights.sum()) if fitter.evidence.counted else len(x)
        self.plain = self.family.deviance(self.first)
        self.intercept = self.plain.intercept()
        self._pile(fitter, x, self.first)
        self._standardize(margins)

    def _pile(self, fitter: Fitter, x: np.ndarray, response: Response) -> None:
        m = fitter.imputed.m if fitter.imputed.fills else 1
        varies = np.full(len(x), m > 1 and not self.plain.is_additive)
        for name in fitter.imputed.fills if m > 1 else ():
            varies |= np.isnan(fitter.problem.table[name][fitter.rows])
        tables = [np.arange(len(x)), *[np.flatnonzero(varies)] * (m - 1)]
        self.origin, self._ends = np.concatenate(tables), np.cumsum([len(rows) for rows in tables])
        size = len(self.origin), x.shape[1]
        limits.require_memory(24 * size[0] * size[1], f"Stacking {size[0]:,} rows of {size[1]:,} columns", "Lower m.")
        self.z, y = np.empty(size, order="F"), np.empty(size[0])
        for i, (rows, end) in enumerate(zip(tables, self._ends, strict=True)):
            values, outcome = fitter.data(i) if i else (x, response)
            self.z[end - len(rows) : end] = values if len(rows) == len(values) else values.T[:, rows].T
            y[end - len(rows) : end] = outcome.y[rows]
        self.weights = response.weigh(np.where(varies, 1 / m, 1.0))[self.origin]
        unweighted = m == 1 and response.weights is None
        self.response = replace(response.take(self.origin), y=y, weights=None if unweighted else self.weights)

    def _standardize(self, margins: Mapping[int, Sequence[int]]) -> None:
        z, share = self.z, self.weights / self.weights.sum()
        self.is_centred = self.has_intercept or not self.family.has_intercept
        with np.errstate(over="ignore", invalid="ignore"):
            self._centre = share @ z if self.is_centred else np.zeros(z.shape[1])
            self._centre[: self.has_intercept] = 0
            z -= self._centre
            spread = np.sqrt(np.einsum("ij,ij,i->j", z, z, share))
        if not np.isfinite(spread).all():
            wild = [self.names[j] for j in np.flatnonzero(~np.isfinite(spread))]
            raise FitError(f"The values of {listing(wild)} are infinite or too large to square. Rescale them.")
        self.varies = spread > _ROUNDING * np.abs(self._centre)
        z[:, ~self.varies] = 0
        self.spread = spread.copy()
        # The longest products come first, so that each is regressed on columns that are still as they were.
        self._residuals = []
        for j, within in sorted(margins.items(), key=lambda item: -len(item[1])):
            others = z[:, within]
            factored = ordered_cholesky(weighted_gram(others, share), ALIAS_TOLERANCE)
            slopes = solve_kept(factored, (share * z[:, j]) @ others)
            z[:, j] -= others @ slopes
            left = share @ z[:, j] ** 2
            self.varies[j] &= left > ALIAS_TOLERANCE * spread[j] ** 2
            spread[j] = np.sqrt(left)
            self._residuals.append((j, within, slopes))
        spread[: self.has_intercept] = 1
        self._unit = np.divide(1, spread, out=np.zeros(len(spread)), where=self.varies)
        z *= self._unit

    def start(self) -> np.ndarray:
        """The coefficients of the model that has only an intercept, if it has that."""
        params = np.zeros(len(self.names))
        params[: self.has_intercept] = self.intercept
        return params

    def to_design(self, params: np.ndarray) -> np.ndarray:
        """Coefficients of the design's own columns, for those of `z`. Shape (..., p)."""
        scaled = params * self._unit
        design = scaled.copy()
        for j, within, slopes in self._residuals:
            design[..., within] -= scaled[..., j, None] * slopes
        if self.has_intercept:
            design[..., 0] -= design @ self._centre
        return design + 0.0  # no negative zero

    def noise(self, information: Callable[[], np.ndarray]) -> np.ndarray:
        """The covariance of the design's coefficients at unit dispersion, from the information about those of `z`.

        It is enormous in the directions about which there is none, which is all of them if columns outnumber rows.
        """
        size = len(self.names)
        if size >= self.n_observations:
            return np.diag(self._unit**2 / _NO_INFORMATION)
        matrix = information()
        floor = _NO_INFORMATION * (matrix.diagonal().max(initial=0) or 1)
        inverse = cholesky_solve(np.linalg.cholesky(matrix + floor * np.eye(size)), np.eye(size))
        return self.to_design(self.to_design(inverse).T)

    def reshape(self, params: np.ndarray) -> bool:
        """Fit the family's shape parameter to these coefficients of `z`. False if it has none, or it has settled."""
        if self.plain.is_quadratic or not self.plain.is_additive:
            return False
        before = self.plain.of(self.response)
        after = before.reshaped(self.z @ params)
        self.plain = after.of(self.first)
        return after is not before

    def settled(self, fit: Fitted, refit: Callable[[Fitted], Fitted]) -> Fitted:
        """Take turns at the shape parameter and the coefficients, until each suits the other."""
        for _ in range(_SHAPE_ROUNDS):
            if not self.reshape(fit.params):
                break
            fit = refit(fit)
        return fit

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """The positions in the stack of every copy of some fitted rows."""
        return np.flatnonzero(np.isin(self.origin, rows, kind="table"))

    def subsets(
        self, sets: Sequence[np.ndarray | slice], weights: Sequence[np.ndarray | None] | None = None
    ) -> tuple[np.ndarray, list[Rows]]:
        """A matrix with the columns of `z`, and for each set of positions the rows of it that have their deviance.

        A set may have its own `weights`, shape (N,). A sum of squares needs only p + 1 rows, which then stand in for
        all of a set.
        """
        width = len(self.names) + 1
        responses = [self.response if own is None else replace(self.response, weights=own) for own in weights or ()]
        pairs = list(zip(sets, responses or [self.response] * len(sets), strict=True))
        if not self.plain.is_quadratic or width * len(sets) > len(self.z):
            return self.z, [Rows(each, self._deviance(each, response)) for each, response in pairs]
        roots = np.vstack([self._square_root(each, response.weights) for each, response in pairs])
        blocks = [slice(k * width, (k + 1) * width) for k in range(len(sets))]
        rows = [Rows(block, self.plain.of(Response(roots[block, -1].copy()))) for block in blocks]
        return np.asfortranarray(roots[:, :-1]), rows

    def _square_root(self, positions: np.ndarray | slice, weights: np.ndarray | None) -> np.ndarray:
        """A square matrix with the same Gram matrix as the weighted rows of [z, y]."""
        z = self.z.T[:, positions].T
        weights = None if weights is None else weights[positions]
        y = self.response.y[positions] - self.intercept * self.has_intercept  # a large mean would cost digits
        y -= 0.0 if self.response.offset is None else self.response.offset[positions]
        size = np.abs(y).max() or 1.0
        y /= size
        weighted = y if weights is None else y * weights
        cross = weighted @ z
        values, vectors = np.linalg.eigh(np.block([[weighted_gram(z, weights), cross[:, None]], [cross, weighted @ y]]))
        root = np.sqrt(values.clip(0))[:, None] * vectors.T
        root[:, :-1] *= self.varies
        root[:, -1] = root[:, -1] * size + root[:, 0] * (self.intercept * self.has_intercept)
        return root

    def _deviance(self, positions: np.ndarray | slice, response: Response) -> Deviance:
        rows = np.arange(len(self.z))[positions]
        if self.plain.is_additive or len(self._ends) == 1:
            return self.plain.of(response.take(rows))
        tables = np.split(rows, np.searchsorted(rows, self._ends[:-1]))
        return _TableByTable([self.plain.of(response.take(each)) for each in tables])


class _TableByTable(Deviance):
    """The sum of the tables' own partial likelihoods. In a single one, each event would tie with its copies."""

    is_additive = False
    can_separate = True

    def __init__(self, each: list[Deviance]) -> None:
        super().__init__(each[0].response)
        self._each = each

    def at(self, eta: np.ndarray) -> Tangent:
        m = len(self._each)
        points = [table.at(own) for table, own in zip(self._each, np.split(eta, m), strict=True)]
        return Tangent(
            sum(point.deviance for point in points),
            np.concatenate([point.score for point in points]),
            lambda x: np.sum([point.information(own) for point, own in zip(points, np.split(x, m), strict=True)], 0),
            points[0].reach,
        )
