"""The parameters of the normal model for y given x, and the likelihood that EM maximises."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtri

from gapfit.core.linalg import ALIAS_TOLERANCE, ordered_cholesky
from gapfit.normal.kernels import expect
from gapfit.normal.patterns import Patterns

FLOOR = 1e-10
"""The least variance, in standard units, of any combination of columns: duplicates then predict each other."""
SINGULAR = 10 * FLOOR
"""A combination with less variance than this is taken for an exact relation."""


@dataclass(frozen=True)
class Prior:
    """A conjugate prior, as `rows` imaginary rows of z whose Gram matrix is `gram`."""

    gram: np.ndarray
    rows: float = 0.0

    @classmethod
    def ridge(cls, patterns: Patterns, rows: float) -> "Prior":
        """Uncorrelated columns with their observed variances, and no opinion on the means (Schafer, 1997, 5.2.3)."""
        diagonal = np.zeros(len(patterns.gram))
        diagonal[patterns.place] = rows * (patterns.scale > 0)
        return cls(np.diag(diagonal), rows)

    @classmethod
    def anchor(cls, patterns: Patterns, adrift: np.ndarray) -> "Prior":
        """One imaginary row for each of the columns `Patterns.adrift`, in which it alone moves, by its range.

        The data do not say how such a column bears on the other, so without this a chain would wander.
        """
        diagonal = np.zeros(len(patterns.gram))
        diagonal[adrift] = [np.ptp(patterns.rows[:, j]) ** 2 for j in adrift]
        return cls(np.diag(diagonal))

    def __add__(self, other: "Prior") -> "Prior":
        return Prior(self.gram + other.gram, self.rows + other.rows)


@dataclass(frozen=True)
class Parameters:
    """The regression of y on `Likelihood.basis @ x`: `slopes`, and the residual covariance's eigenvectors."""

    slopes: np.ndarray
    variances: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, slopes: np.ndarray, covariance: np.ndarray) -> "Parameters":
        """The nearest parameters that respect `FLOOR`."""
        variances, axes = np.linalg.eigh(covariance)
        return cls(slopes, np.maximum(variances, FLOOR), axes)

    @classmethod
    def unstack(cls, stacked: np.ndarray) -> "Parameters":
        return cls.of(*np.split(stacked, [len(stacked) - stacked.shape[1]]))

    @cached_property
    def covariance(self) -> np.ndarray:
        """The residual covariance, shape (q, q)."""
        return (self.axes * self.variances) @ self.axes.T

    @cached_property
    def whitener(self) -> np.ndarray:
        """W such that W W' is the inverse of the residual covariance."""
        return self.axes / np.sqrt(self.variances)

    @cached_property
    def stacked(self) -> np.ndarray:
        """The slopes on top of the covariance."""
        return np.vstack([self.slopes, self.covariance])

    @property
    def least_variance(self) -> float:
        """The variance of the best-determined combination of y."""
        return float(self.variances.min(initial=1.0))

    def relative(self, change: np.ndarray) -> np.ndarray:
        """A change in `stacked`, in units of the residuals."""
        change, rank = change @ self.whitener, len(self.slopes)
        return np.vstack([change[:rank], self.whitener.T @ change[rank:]])


class Likelihood:
    """The observed-data likelihood of y given x, times a prior if there is one.

    Attributes
    ----------
    total
        The number of rows, real and imaginary.
    basis
        Shape (rank, fixed). It maps (1, x) to orthonormal columns, and gives aliased ones no weight.
    kept
        The positions in z of the columns of (1, x) that are not aliased.
    """

    def __init__(self, patterns: Patterns, prior: Prior | None = None) -> None:
        self.patterns, self.prior = patterns, prior or Prior.ridge(patterns, 0.0)
        self.total = patterns.n + self.prior.rows
        fixed = patterns.fixed
        self._fixed_moments = (patterns.gram + self.prior.gram)[:fixed, :fixed] / self.total
        factor, self.kept = ordered_cholesky(self._fixed_moments, ALIAS_TOLERANCE)
        self.basis = np.zeros((len(factor), fixed))
        self.basis[:, self.kept] = dtrtri(factor, lower=True)[0]
        self._holes = int(patterns.holes.sum())

    def start(self) -> Parameters:
        """Independent columns with their observed means and variances."""
        q = self.patterns.missing.shape[1]
        return Parameters(np.zeros((len(self.basis), q)), np.ones(q), np.eye(q))

    def precision(self, slopes: np.ndarray, whitener: np.ndarray) -> np.ndarray:
        """The matrix that the loops in `kernels` work from, shape (q, p). See `Parameters.whitener`."""
        inverse = whitener @ whitener.T
        return np.ascontiguousarray(np.hstack([-inverse @ (slopes.T @ self.basis), inverse]))

    def regress(self, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The M-step: the slopes and residual covariance for the Gram matrix of completed rows."""
        fixed = self.patterns.fixed
        moments = (gram[:, fixed:] + self.prior.gram[:, fixed:]) / self.total
        slopes = self.basis @ moments[:fixed]
        return slopes, moments[fixed:] - slopes.T @ slopes

    def step(self, parameters: Parameters) -> tuple[Parameters, float]:
        """One step of EM, and the log-likelihood in standard units of the parameters that it started from."""
        data = self.patterns
        precision = self.precision(parameters.slopes, parameters.whitener)
        cross, log_det = expect(data.rows, data.starts, data.counts, data.missing, precision)
        slopes, covariance = self.regress(data.with_fills(cross))
        moved = slopes - parameters.slopes
        squares = ((covariance + moved.T @ moved) @ parameters.axes * parameters.axes).sum(axis=0)
        complete = (np.log(2 * np.pi * parameters.variances) + squares / parameters.variances).sum()
        # The observed-data log-likelihood is the expected complete one plus the entropy of the holes.
        entropy = self._holes * np.log(2 * np.pi * np.exp(1)) - log_det
        return Parameters.of(slopes, covariance), float(entropy - self.total * complete) / 2

    def moments(self, parameters: Parameters) -> np.ndarray:
        """The second moments E[z z'] that the parameters imply, shape (p, p)."""
        between = self._fixed_moments @ self.basis.T @ parameters.slopes
        within = parameters.covariance + parameters.slopes.T @ parameters.slopes
        moments = np.block([[self._fixed_moments, between], [between.T, within]])
        # A prior with no opinion on the means leaves the constant's entry short of 1.
        mean = moments[0] / moments[0, 0]
        return moments + (1 - moments[0, 0]) * np.outer(mean, mean)
