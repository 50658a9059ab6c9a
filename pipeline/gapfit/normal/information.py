"""Standard errors of maximum-likelihood moments, from the observed information.

The work is done in coordinates t = (x orthonormalised, y less its regression on x). The normal is an exponential
family in the products t[a] t[b], so the observed information is their covariance less their covariance given
what is observed (Louis, 1982). By Isserlis' theorem both are sums of terms C[a, c] (m[b] m[d] + C[b, d] / 2), for
mean m and covariance C. Given a row's observed part, C is zero except between its holes, which keeps this cheap.
"""

import numpy as np
from scipy.linalg import block_diag, lapack

from gapfit.core import limits
from gapfit.errors import FitError
from gapfit.normal.estimation import Solution
from gapfit.normal.kernels import add_symmetric, conditional_covariances

_JITTER = 1e-7
"""The share of the complete-data information that is added, so that a direction with none can be inverted."""


def sampling_covariance(
    solution: Solution, left: np.ndarray, right: np.ndarray, combination: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of k linear functions of the estimated moments, by the delta method.

    Parameters
    ----------
    left, right
        Shape (j, 1 + columns). With s the input columns in standard units less their estimated means, row i
        stands for the moment E[(left[i] @ (1, s)) (right[i] @ (1, s))].
    combination
        Shape (k, j): the functions, as combinations of those moments.

    Returns
    -------
    covariance, unidentified
        Shape (k, k), and a mask of the functions that the observed data say nothing about.
    """
    likelihood, sigma = solution.likelihood, solution.parameters.covariance
    data, rank, q = likelihood.patterns, len(likelihood.basis), len(sigma)
    loadings = np.zeros((len(data.gram), rank + q))
    loadings[:, :rank] = likelihood.moments(solution.parameters)[:, : data.fixed] @ likelihood.basis.T
    loadings[data.fixed :, rank:] = np.eye(q)
    loadings[1:, 0] = 0
    u, v = (side @ loadings[np.r_[0, data.place]] for side in (left, right))

    # The complete columns' own moments are estimated independently of the regression on them.
    def isserlis(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
        return (a[:, 1:rank] @ b[:, 1:rank].T) * (c[:, 1:rank] @ d[:, 1:rank].T / 2 + np.outer(c[:, 0], d[:, 0]))

    own = isserlis(u, u, v, v) + isserlis(v, v, u, u) + isserlis(u, v, v, u) + isserlis(v, u, u, v)
    covariance = combination @ own @ combination.T / data.n
    if not q:
        return covariance, np.zeros(len(covariance), bool)

    index, second = _index(rank, q), block_diag(np.eye(rank), sigma / 2)
    size = int(index.max()) + 1
    limits.require_memory(
        8 * size * (size + 3 * len(u)),
        f"The information matrix of {q:,} columns with holes",
        "Use fewer columns or levels, or multiple imputation.",
    )
    gradient = np.zeros((size, len(u)))
    for one, other in ((u, v), (v, u)):
        along = second @ other.T
        for positions, weights in zip(index, sigma @ one[:, rank:].T, strict=True):
            gradient[positions] += weights * along
    gradient = gradient @ combination.T
    factor, failed = lapack.dpotrf(_information(solution, index, second).T, overwrite_a=True, clean=False)
    if failed:
        raise FitError(
            "The likelihood has no clear maximum, so there are no standard errors. "
            "Remove columns that are nearly collinear or seldom observed together, or use multiple imputation."
        )
    directions = lapack.dpotrs(factor, gradient)[0]
    covariance += gradient.T @ directions
    complete = np.array([np.vdot(sigma @ move[index], move[index] @ second) for move in directions.T])
    return (covariance + covariance.T) / 2, _JITTER * data.n * complete > 0.1 * covariance.diagonal() + 1e-20


def _index(rank: int, q: int) -> np.ndarray:
    """The number of the parameter that goes with y[a] t[b], shape (q, rank + q)."""
    a, b = np.ogrid[:q, -rank:q]
    high, low = np.maximum(a, b), np.minimum(a, b)
    return high * (high + 1) // 2 + (high + 1) * rank + low


def _information(solution: Solution, index: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The lower triangle of the observed information."""
    likelihood, parameters, precision = solution.likelihood, solution.parameters, solution.precision
    data, rank = likelihood.patterns, len(likelihood.basis)
    rotation = block_diag(likelihood.basis.T, np.eye(len(index)))
    rotation[: data.fixed, rank:] = -likelihood.basis.T @ parameters.slopes
    filled, sizes = solution.fill(data.rows.copy(), data.starts), np.diff(data.starts)
    information = np.zeros((index.max() + 1,) * 2)
    for a, lacking in enumerate(data.missing.T):
        weights, products = conditional_covariances(data.counts[lacking], data.missing[lacking], precision, a)
        means = filled[np.repeat(lacking, sizes)] @ rotation
        for c, weight in enumerate(np.repeat(weights, sizes[lacking], axis=1)):
            rows = np.flatnonzero(weight)
            block = (1 + _JITTER) * data.n * parameters.covariance[a, c] * second
            block -= ((some := means[rows]).T * weight[rows]) @ some
            block[rank:, rank:] -= products[c] / 2
            add_symmetric(information, index[a], index[c], block / 2 if a == c else block)
    return information
