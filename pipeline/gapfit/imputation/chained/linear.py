"""Draws for a numeric column from its linear regression on the others."""

from typing import NamedTuple

import numpy as np
from numba import njit

from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.matching import match
from gapfit.imputation.chained.matrix import Matrix
from gapfit.linalg import ordered_cholesky

ALIASED = 1e-9  # looser than a fit's tolerance, since this Gram matrix is a running difference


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
    factor, kept = ordered_cholesky(system, ALIASED)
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


def _scores(matrix: Matrix, beta: np.ndarray) -> np.ndarray:
    """Predictions, on a grid so fine that it only makes equal rows tie, however BLAS rounded their sums."""
    scores = matrix.dot(beta)
    scores += 2.0**22
    scores -= 2.0**22
    return scores


def predictive_mean_matching(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """A near donor's value: donors are bootstrapped and scored by the fitted beta, recipients by a drawn one."""
    fit = regress(chain.observed_gram(target, block), target, chain.rng)
    wanted = block.dot(fit.draw(chain.rng)[0])
    return target.values[match(_scores(chain.matrix, fit.beta), chain.donors(target), wanted, target.donors, chain.rng)]


def local_residuals(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """The recipient's own prediction plus a near donor's residual, all from a refit to the bootstrap sample.

    The bootstrap is the parameter draw. Where the sum is not a possible value, or the donor sits on the
    column's spike, the donor's own value is taken.
    """
    fit = regress(chain.observed_gram(target, block, bootstrap=True), target, chain.rng)
    scores = _scores(chain.matrix, fit.beta)
    wanted = scores[target.holes]
    donors = match(scores, chain.donors(target), wanted, target.donors, chain.rng)
    place, given = target.place, target.values[donors]
    # A fit to a bootstrap sample overfits twice over: its residuals have variance sigma² (n - 2q) / n.
    inflation = np.sqrt(fit.n_rows / max(fit.n_rows - 2 * fit.rank, fit.n_rows / 2, 1))
    fills = place.centre + place.scale * (wanted + inflation * (place.stored(given) - scores[donors]))
    return np.where((fills < target.low) | (fills > target.high) | (given == target.spike), given, fills)


def normal(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """Bayesian linear regression, with the normal truncated at the column's bounds."""
    beta, sigma = regress(chain.observed_gram(target, block), target, chain.rng).draw(chain.rng)
    place = target.place
    mean, spread = place.centre + place.scale * block.dot(beta), abs(place.scale) * max(sigma, 1e-12)
    fills = mean + np.copysign(spread, place.scale) * chain.rng.standard_normal(len(mean))
    if (outside := (fills < target.low) | (fills > target.high)).any():
        from scipy.stats import truncnorm

        low, high = ((bound - mean[outside]) / spread for bound in (target.low, target.high))
        redrawn = truncnorm.ppf(chain.rng.random(len(low)), low, high, mean[outside], spread)
        fills[outside] = redrawn.clip(target.low, target.high)  # rounding alone can leave it a hair outside
    return fills
