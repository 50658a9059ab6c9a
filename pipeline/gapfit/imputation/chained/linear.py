"""Draws for a numeric column from its linear regression on the others."""

from typing import NamedTuple

import numpy as np
from numba import njit

from gapfit.core.linalg import cholesky_by_rows
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.matching import match
from gapfit.imputation.chained.matrix import Matrix
from gapfit.normal.kernels import truncated_normal

ALIASED = 1e-9  # looser than a fit's tolerance, since this Gram matrix is a running difference
_GRID = 2.0**22


class Regression(NamedTuple):
    """Least squares in standard units. `beta + sigma * noise` is a draw from the posterior given sigma."""

    beta: np.ndarray
    noise: np.ndarray
    residual_squares: float
    n_rows: float
    rank: int

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Coefficients and sigma from their posterior: sigma² = RSS / χ²(n − q), then beta (Rubin, 1987, p. 167)."""
        sigma = np.sqrt(self.residual_squares / rng.chisquare(max(self.n_rows - self.rank, self.n_rows / 4, 1)))
        return self.beta + sigma * self.noise, sigma


def regress(gram: np.ndarray, target: Target, rng: np.random.Generator) -> Regression:
    """Solve a column's normal equations. A predictor that the earlier ones explain gets no coefficient."""
    normals = rng.standard_normal(len(target.predictors))
    return Regression(*_solve(gram, target.predictors, target.place.index, target.ridge, normals))


@njit(cache=True, nogil=True)
def _solve(
    gram: np.ndarray, predictors: np.ndarray, column: int, ridge: float, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float, int]:
    p = len(predictors)
    system = np.empty((p, p))
    for a in range(p):
        for b in range(p):
            system[a, b] = gram[predictors[a], predictors[b]]
        if system[a, a] < ALIASED:  # all zeros in these rows, but for rounding
            system[a, a] = 0.0
        elif a:
            system[a, a] += ridge
    factor, kept = cholesky_by_rows(system, ALIASED)
    rank, left = len(kept), gram[column, column]
    solved, shaken = np.empty(rank), np.empty(rank)
    for a in range(rank):
        total = gram[column, predictors[kept[a]]]
        for b in range(a):
            total -= factor[a, b] * solved[b]
        solved[a], shaken[a] = total / factor[a, a], normals[kept[a]]
        left -= solved[a] * solved[a]
    beta, noise = np.zeros(len(gram)), np.zeros(len(gram))
    for a in range(rank - 1, -1, -1):
        one, other = solved[a] / factor[a, a], shaken[a] / factor[a, a]
        beta[predictors[kept[a]]], noise[predictors[kept[a]]] = one, other
        for b in range(a):
            solved[b] -= factor[a, b] * one
            shaken[b] -= factor[a, b] * other
    return beta, noise, max(left, 0.0), gram[0, 0], rank


def _nearest(chain: Chain, target: Target, beta: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each wanted score, the value and the score of a near donor."""
    matrix, donors = chain.matrix, chain.donors(target)
    scores = matrix.take(donors).dot(beta) if 4 * len(donors) < len(matrix) else matrix.dot(beta).take(donors)
    scores += _GRID  # rounds so finely that it only makes equal rows tie, however BLAS ordered their sums
    scores -= _GRID
    chosen = match(scores, wanted, target.donors, chain.rng)
    return target.values.take(donors).take(chosen), scores.take(chosen)


def predictive_mean_matching(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """A near donor's value: donors are bootstrapped and scored by the fitted beta, recipients by a drawn one."""
    fit = regress(chain.observed_gram(target, block), target, chain.rng)
    wanted = block.dot(fit.draw(chain.rng)[0])
    return _nearest(chain, target, fit.beta, wanted)[0]


def local_residuals(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """The recipient's own prediction plus a near donor's residual, all from a refit to the bootstrap sample.

    The bootstrap is the parameter draw. Where the sum is not a possible value, the donor's own is taken.
    """
    fit = regress(chain.observed_gram(target, block, bootstrap=True), target, chain.rng)
    place, wanted = target.place, block.dot(fit.beta)
    given, scores = _nearest(chain, target, fit.beta, wanted)
    # A fit to a bootstrap sample overfits twice over: its residuals have variance sigma² (n - 2q) / n.
    inflation = np.sqrt(fit.n_rows / max(fit.n_rows - 2 * fit.rank, fit.n_rows / 2, 1))
    fills = place.centre + place.scale * (wanted + inflation * (place.stored(given) - scores))
    return np.where((fills < target.low) | (fills > target.high), given, fills)


def normal(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """Bayesian linear regression, with the normal truncated at the column's bounds."""
    beta, sigma = regress(chain.observed_gram(target, block), target, chain.rng).draw(chain.rng)
    place = target.place
    mean, spread = place.centre + place.scale * block.dot(beta), abs(place.scale) * max(sigma, 1e-12)
    fills = mean + np.copysign(spread, place.scale) * chain.rng.standard_normal(len(mean))
    if np.isfinite(target.low) or np.isfinite(target.high):
        for i in np.flatnonzero((fills < target.low) | (fills > target.high)):
            low, high = ((bound - mean[i]) / spread for bound in (target.low, target.high))
            fills[i] = mean[i] + spread * truncated_normal(low, high, chain.rng)
        return fills.clip(target.low, target.high)  # rounding alone can leave a draw a hair outside
    return fills
