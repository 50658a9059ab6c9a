"""The numerics of Heckman's (1979) selection model.

The outcome y = x'b + sigma e is seen where z'g + u > 0, for standard normal e and u with correlation rho.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_ndtr

from gapfit.core.linalg import ordered_cholesky
from gapfit.errors import FitError
from gapfit.models.newton import Optimum, Point, maximize

_OTHER_STARTS = (-0.9, -0.5, 0.5, 0.9)
_BOUNDARY = 0.99999


@dataclass(frozen=True)
class SelectionData:
    """Both equations' data, scaled: orthogonal columns of unit mean square, and an outcome of about unit size.

    `seen` and `unseen` hold z for the rows with and without an outcome; `x` and `y` go with `seen`.
    """

    seen: np.ndarray
    unseen: np.ndarray
    x: np.ndarray
    y: np.ndarray

    @property
    def n(self) -> int:
        return len(self.seen) + len(self.unseen)

    def r_squared(self, g: np.ndarray, b: np.ndarray, mills: float) -> float:
        """The share of the observed outcomes' variance that their mean given selection explains."""
        residual = self.y - self.x @ b - mills * _log_cdf(self.seen @ g)[1]
        return float(1 - np.square(residual).mean() / self.y.var())


@dataclass(frozen=True)
class Selection:
    """Estimates of g, then b, then the inverse Mills ratio's coefficient (two-step) or sigma and rho (ML)."""

    params: np.ndarray
    covariance: np.ndarray
    sigma: float
    rho: float
    loglik: float = np.nan


def _log_cdf(index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log Phi(index), its slope (the inverse Mills ratio), and minus its curvature."""
    log_chance = log_ndtr(index)
    mills = np.exp(-(index**2) / 2 - log_chance) / np.sqrt(2 * np.pi)
    return log_chance, mills, mills * (mills + index)


def probit(sample: SelectionData) -> Optimum:
    """The first step. Its errors need the observed information, where the binomial family gives the expected."""
    signed = np.vstack([sample.seen, -sample.unseen])

    def at(g: np.ndarray) -> Point:
        log_chance, mills, bend = _log_cdf(signed @ g)
        return Point(log_chance.sum(), lambda: (mills @ signed, (signed.T * bend) @ signed))

    return maximize(at, sample.n, np.zeros(signed.shape[1]), predictors=signed.__matmul__)


def two_step(sample: SelectionData, first: Optimum) -> Selection:
    """Least squares on x and the inverse Mills ratio, with Greene's (1981) corrected errors.

    `rho` may lie beyond 1 in size. The errors then take it as 1, or a variance could be negative.
    """
    _, mills, bend = _log_cdf(sample.seen @ first.params)
    x = np.column_stack([sample.x, mills])
    if len(ordered_cholesky(gram := x.T @ x, 1e-10)[1]) < len(gram):
        raise FitError(
            "The chance of selection is a linear function of the outcome's own terms, so the two cannot be told "
            "apart. Add a column to `selection` that affects being observed but not the outcome."
        )
    inverse = np.linalg.inv(gram)
    b = inverse @ (sample.y @ x)
    residual = np.square(sample.y - x @ b).mean()
    if residual < 1e-20:
        raise FitError("The terms fit the outcome exactly, so there is no error for selection to act on.")
    sigma = np.sqrt(residual + b[-1] ** 2 * bend.mean())
    own = inverse @ (x.T * (max(sigma, abs(b[-1])) ** 2 - b[-1] ** 2 * bend)) @ x @ inverse
    carried = np.vstack([np.eye(len(first.params)), b[-1] * inverse @ (x.T * bend) @ sample.seen])
    covariance = carried @ first.inverse @ carried.T + block_diag(np.zeros(first.inverse.shape), own)
    return Selection(np.r_[first.params, b], covariance, sigma, b[-1] / sigma)


def maxima(sample: SelectionData, start: Selection) -> list[Selection | None]:
    """The maximum reached from `start`, then from other values of rho. None stands for a run to rho = 1 or -1."""
    k = sample.seen.shape[1]
    first = np.r_[start.params[:k], start.params[k:-1] / start.sigma, 1 / start.sigma]
    return [
        _maximum_from(sample, np.r_[first, np.arctanh(rho)])
        for rho in (np.clip(start.rho, -0.95, 0.95), *_OTHER_STARTS)
    ]


def _maximum_from(sample: SelectionData, start: np.ndarray) -> Selection | None:
    """Newton's method in (g, b / sigma, 1 / sigma, atanh rho), in which the likelihood is concave for any one rho."""
    try:
        optimum = maximize(lambda params: _point(sample, params), sample.n, start)
    except FitError:
        return None
    params, k = optimum.params.copy(), sample.seen.shape[1]
    sigma, rho = 1 / params[-2], np.tanh(params[-1])
    if optimum.diverging.size or abs(rho) > _BOUNDARY:
        return None
    params[k:] = *params[k:-2] * sigma, sigma, rho
    jacobian = np.diag(np.r_[np.ones(k), np.full(len(params) - k - 2, sigma), 0, 1 - rho**2])
    jacobian[k:-1, -2] = -sigma * params[k:-1]
    return Selection(params, jacobian @ optimum.inverse @ jacobian.T, sigma, rho, optimum.point.loglik)


def _point(sample: SelectionData, params: np.ndarray) -> Point:
    """A seen row adds log(phi(e) / sigma) + log Phi(z'g cosh a + e sinh a), and an unseen one log Phi(-z'g)."""
    z, k, n = sample.seen, sample.seen.shape[1], len(sample.y)
    g, precision, cosh, sinh = params[:k], params[-2], np.cosh(params[-1]), np.sinh(params[-1])
    chance, e = z @ g, precision * sample.y - sample.x @ params[k:-2]
    index = chance * cosh + e * sinh
    (log_seen, mills, bend), (log_unseen, unseen_mills, unseen_bend) = _log_cdf(index), _log_cdf(-sample.unseen @ g)

    by_e = np.column_stack([-sample.x, sample.y])
    by_index = np.column_stack([z * cosh, by_e * sinh, chance * sinh + e * cosh])

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        gradient = mills @ by_index - np.r_[unseen_mills @ sample.unseen, e @ by_e, 0]
        gradient[-2] += n / precision
        information = (by_index.T * bend) @ by_index
        information[:k, :k] += (sample.unseen.T * unseen_bend) @ sample.unseen
        information[k:-1, k:-1] += by_e.T @ by_e
        information[-2, -2] += n / precision**2
        information[-1] -= np.r_[sinh * (mills @ z), cosh * (mills @ by_e), mills @ index]
        # Between maxima the curvature in rho has the wrong sign; with it turned over, a step still climbs.
        values, axes = np.linalg.eigh(np.nan_to_num(information), "L")
        return gradient, (axes * np.abs(values)) @ axes.T

    loglik = log_seen.sum() + log_unseen.sum() + n * np.log(precision / np.sqrt(2 * np.pi)) - e @ e / 2
    return Point(loglik, derivatives)
