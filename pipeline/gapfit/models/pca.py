"""Principal components, with a large-sample covariance so that they can be pooled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from gapfit.core.limits import TERMS, require_at_most
from gapfit.core.records import Event
from gapfit.errors import FitError, listing
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.columns import row_blocks
from gapfit.models.links import linear_predictor
from gapfit.models.regression import symmetric

_DEFAULT_COMPONENTS = 10
_ROUNDING = 1e-10


class PrincipalComponents(Family):
    """The eigenvalues and unit eigenvectors of the correlation matrix, or of the covariance matrix.

    The parameters are each component's loadings, then the eigenvalues. R² is the share of variance that the
    components hold. A component's largest loading is positive, unless it is aligned to `start`.

    Errors come from the delta method (Anderson 1963). With E = V.T dS V, eigenvalue i changes by E_ii, and
    eigenvector i by the sum over j of v_j E_ij / (λ_i − λ_j).
    """

    outcome = "none"
    has_intercept = False
    roles = frozenset()
    has_robust_errors = False
    has_likelihood = False
    can_score = False

    class Options(Family.Options):
        components: int | None = Field(None, ge=1)
        standardize: bool = True

    @property
    def from_normal_moments(self) -> Literal["components"] | None:
        return "components" if type(self) is PrincipalComponents else None  # a subclass fits something else

    def opposed(self, estimates: pd.Series, reference: pd.Series) -> np.ndarray:
        component = pd.factorize(reference.index.str.partition(": ").get_level_values(0))[0]
        return np.bincount(component, np.nan_to_num(estimates * reference))[component] < 0

    def fit(self, x: np.ndarray, names: Sequence[str], response: Response, start: Estimate | None = None) -> Estimate:
        """The components of some rows. Errors use the rows' own fourth moments, so they assume no distribution."""
        n, p = x.shape
        self._require_rows(n, p)
        mean = x[0] + sum((x[rows] - x[0]).sum(axis=0) for rows in row_blocks(n, p)) / n
        covariance = np.zeros((p, p))
        for rows in row_blocks(n, p):
            block = x[rows] - mean
            covariance += block.T @ block
        estimate, axes, jacobian = self._decompose(mean, covariance / (n - 1), n, names, start)
        return replace(estimate, covariance=symmetric(jacobian @ axes.observed_spread(x, mean) @ jacobian.T / n))

    def from_moments(
        self, mean: np.ndarray, covariance: np.ndarray, n: int, names: Sequence[str]
    ) -> tuple[Estimate, np.ndarray, np.ndarray, np.ndarray]:
        """The components of a (p, p) covariance S, without errors, and `left`, `right` and `combination` to find them.

        To first order, the parameters change by `combination @ diag(left @ dS @ right.T)`.
        """
        self._require_rows(n, len(names))
        estimate, axes, jacobian = self._decompose(mean, covariance, n, names, None)
        left, right = (np.vstack([axes.vectors.T[side], np.eye(len(names))]) / axes.scale for side in (axes.i, axes.j))
        return estimate, left, right, np.hstack([jacobian, -jacobian @ axes.by_variance])

    def _require_rows(self, n: int, p: int) -> None:
        if n <= p or not p:
            raise FitError(
                f"Principal components need some columns and more rows than columns, but there are {p:,} columns "
                f"and {n:,} rows. Use fewer columns, or choose a variant that keeps more rows."
            )
        if (asked := self.options.components or 0) > p:
            raise FitError(f"There are only {p:,} columns, but 'components' is {asked:,}. Lower it.")

    def _decompose(
        self, mean: np.ndarray, covariance: np.ndarray, n: int, names: Sequence[str], start: Estimate | None
    ) -> tuple[Estimate, "_Axes", np.ndarray]:
        """The estimate with a covariance of zero, its axes, and `_Axes.jacobian`."""
        p, standardize = len(names), self.options.standardize
        k = self.options.components or min(p, _DEFAULT_COMPONENTS)
        require_at_most(k * (p + 1), TERMS, "loadings and eigenvalues", "Lower 'components'.")
        constant = [name for name, variance in zip(names, covariance.diagonal(), strict=True) if variance <= 0]
        if len(constant) == p or (constant and standardize):
            raise FitError(f"There is no variation in {listing(constant)}, so no correlation either. Remove it.")
        axes = _Axes(covariance, standardize, k)
        labels = [f"PC{i + 1}" for i in range(k)]
        terms = (*(f"{pc}: {name}" for pc in labels for name in names), *(f"{pc} eigenvalue" for pc in labels))
        turn = axes.turn_to(start, n) if start is not None and start.terms == terms else np.eye(p)
        aligned = axes.vectors @ turn

        events = [
            Event("close_components", f"The eigenvalues of {listing(close)} are too close to tell their axes apart.")
            for group in _close_groups(axes.values, n)
            if group[0] < k and len(close := [f"PC{i + 1}" for i in group]) > 1
        ]
        if k < p and self.options.components is None:
            events.append(
                Event("components", f"The first {k} of {p:,} components are kept. Set 'components' for more.")
            )
        estimate = Estimate(
            terms=terms,
            design_column=(-1,) * len(terms),
            params=np.r_[aligned[:, :k].T.ravel(), axes.values[:k]],
            covariance=np.zeros((len(terms), len(terms))),
            n_rows=n,
            df_residual=n - 1.0,
            undetermined={
                f"{labels[i]}: {name}": f"{labels[i]} shares its eigenvalue with another, so its axis is arbitrary."
                for i in np.flatnonzero(axes.tied[:k].sum(axis=1) > 1)
                for name in names
            },
            nuisance={"mean": mean, "scale": axes.scale, "vectors": aligned, "eigenvalues": axes.values},
            statistics={"r_squared": float(axes.values[:k].sum() / axes.values.sum()), "loglik": np.nan},
            events=tuple(events),
        )
        return estimate, axes, axes.jacobian(turn)

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        """Zeros: with no outcome, the model asks nothing of a fill."""
        return np.zeros(len(x))

    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        return np.nan

    def predict(self, x: np.ndarray, estimate: Estimate, offset: np.ndarray | None = None) -> np.ndarray:
        """Each row's place along each component, shape (n, components)."""
        p = x.shape[1]
        standard = (x - estimate.nuisance["mean"]) / estimate.nuisance["scale"]
        loadings = estimate.params[: len(estimate.params) // (p + 1) * p].reshape(-1, p)
        return np.column_stack([linear_predictor(standard, axis) for axis in loadings])


class _Axes:
    """An eigendecomposition, and how its first k components vary with the k · p entries E_ij, i < k."""

    def __init__(self, covariance: np.ndarray, standardize: bool, k: int) -> None:
        p, self._k = len(covariance), k
        self.scale = np.sqrt(covariance.diagonal()) if standardize else np.ones(p)
        values, vectors = np.linalg.eigh(covariance / np.outer(self.scale, self.scale))
        self.values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
        largest = np.abs(vectors).round(10).argmax(axis=0)
        self.vectors = vectors * np.sign(vectors[largest, np.arange(p)])
        self._spacing = self.values[:, None] - self.values
        self.tied = np.abs(self._spacing) <= _ROUNDING * self.values[:, None] + 1e-15 * p * self.values[0]
        self.i, self.j = np.divmod(np.arange(k * p), p)
        products = (self.vectors[:, self.i] * self.vectors[:, self.j]).T
        # A correlation also moves with the variances that it is divided by.
        self.by_variance = products * ((self.values[self.i] + self.values[self.j]) / 2 * standardize)[:, None]

    def observed_spread(self, x: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """n times the covariance of the entries, from each row's influence on them."""
        total, squares = np.zeros(len(self.i)), np.zeros((len(self.i), len(self.i)))
        for rows in row_blocks(len(x), len(self.i)):
            standard = (x[rows] - mean) / self.scale
            along = standard @ self.vectors
            influence = along[:, self.i] * along[:, self.j] - standard**2 @ self.by_variance.T
            total += influence.sum(axis=0)
            squares += influence.T @ influence
        return (squares - np.outer(total, total) / len(x)) / (len(x) - 1)

    def turn_to(self, start: Estimate, n: int) -> np.ndarray:
        """The orthogonal matrix that aligns these axes with those of `start`.

        Only components that cannot be told apart are rotated among themselves (Procrustes); the others get a sign.
        Rotating them all would give back `start` itself, and hide the variation between imputations.
        """
        turn = np.zeros(self.vectors.shape)
        for group in _close_groups(start.nuisance["eigenvalues"], n):
            left, _, right = np.linalg.svd(self.vectors[:, group].T @ start.nuisance["vectors"][:, group])
            turn[np.ix_(group, group)] = left @ right
        return turn

    def jacobian(self, turn: np.ndarray) -> np.ndarray:
        """The parameters' derivatives in the entries, shape (k · p + k, k · p)."""
        k, i, j = self._k, self.i, self.j
        moves = self.vectors[:, j] / np.where(self.tied, np.inf, self._spacing)[i, j]
        # Where the last component kept is rotated with one left out, its own variation stands for both.
        left, _, right = np.linalg.svd(turn[:k, :k])
        loadings = (left @ right).T[:, None, i] * moves
        return np.vstack([loadings.reshape(len(i), len(i)), (i == j) & (i == np.arange(k)[:, None])])


def _close_groups(values: np.ndarray, n: int) -> list[np.ndarray]:
    """Runs of eigenvalues that are each within two standard errors, λ √(2/n), of the next (North et al. 1982)."""
    apart = -np.diff(values) > 2 * values[:-1] * np.sqrt(2 / n)
    return np.split(np.arange(len(values)), np.flatnonzero(apart) + 1)
