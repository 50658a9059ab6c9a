"""The regressions that a chain refits in every sweep, each with a draw of its parameters.

A Cauchy prior on each standardised slope (Gelman et al., 2008) keeps the mode finite under separation or aliasing, and
hardly shrinks a strong effect. The draw is from the normal approximation at the mode. They do not go through
`gapfit.models`, whose fits need a dense design and run to convergence: here one warm step usually does.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import lapack

from gapfit.imputation.chained.matrix import Design
from gapfit.imputation.predictors import RiskSets

SLOPE_SCALE, INTERCEPT_SCALE = 2.5, 10.0
NOTHING = np.empty((0, 0))
_SPANS = 10
_HOPE = 5.0  # ten times the gain that a step's squared length foretells
_CHEAP = 3e5  # multiplications; an information matrix that costs less is always worked out afresh
_SLOPES_PER_STEP = 12  # an information matrix costs as much as two gradients, and one for every so many parameters


class Mode(NamedTuple):
    """The posterior's mode, and the lower Cholesky factor of its curvature there or nearby, if that is known."""

    theta: np.ndarray
    factor: np.ndarray


class Regression(ABC):
    """A likelihood in which a row counts through its linear predictors, times its entry in `weights`.

    `predictors` are the slots that have slopes, and `scale` is the prior's for each parameter.
    """

    goal = -np.inf
    """A log-likelihood below which the fit is not wanted. The climb stops once it is plainly out of reach."""
    is_quadratic = False
    """Whether the information is the same at all parameters."""

    def __init__(self, predictors: np.ndarray, weights: np.ndarray) -> None:
        self.predictors, self.weights = predictors, weights
        self.scale = np.where(predictors == 0, INTERCEPT_SCALE, SLOPE_SCALE)

    def start(self) -> np.ndarray:
        """Parameters to climb from."""
        return np.zeros(len(self.scale))

    def allows(self, theta: np.ndarray) -> bool:
        """Whether these parameters make a distribution."""
        return True

    def repaired(self, theta: np.ndarray) -> np.ndarray:
        """Parameters near these that it `allows`."""
        return theta

    def coefficients(self, theta: np.ndarray, size: int) -> np.ndarray:
        """The slopes of all the matrix's slots, shape (linear predictors, size)."""
        result = np.zeros((len(theta) // len(self.predictors), size))
        result[:, self.predictors] = theta.reshape(len(result), -1)
        return result

    def index(self, matrix: Design, theta: np.ndarray) -> np.ndarray:
        """The linear predictors, shape (their number, n)."""
        return matrix.dot(self.coefficients(theta, matrix.size))

    @abstractmethod
    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        """The weighted log-likelihood."""

    @abstractmethod
    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Each row's weighted derivatives of it in the linear predictors, in the shape of `index`."""

    def curvature(self, index: np.ndarray) -> np.ndarray:
        """Each row's information about its one linear predictor, unless `_information` is overridden."""
        raise NotImplementedError

    def row_logliks(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Each row's part of `loglik`. This and the next two are what random effects need."""
        raise NotImplementedError

    def curvatures(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Each row's information about its r linear predictors, shape (r, r, n)."""
        return self.curvature(index)[None, None]

    def threshold_curvatures(self, index: np.ndarray, theta: np.ndarray) -> list[np.ndarray]:
        """Each row's information between its linear predictor and each parameter that comes before the slopes."""
        return []

    def score(self, matrix: Design, theta: np.ndarray) -> np.ndarray:
        """The gradient of the log-likelihood."""
        return self._score(matrix, self.index(matrix, theta), theta)

    def information(self, matrix: Design, theta: np.ndarray) -> np.ndarray:
        """Minus its Hessian."""
        return self._information(matrix, self.index(matrix, theta), theta)

    def _score(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return matrix.sums(self.residuals(index, theta)).take(self.predictors, axis=1).ravel()

    def _information(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return matrix.gram(self.curvature(index), self.predictors)

    def _at(self, matrix: Design, theta: np.ndarray) -> tuple[np.ndarray, float]:
        """The linear predictors and the log-posterior."""
        index = self.index(matrix, theta)
        return index, self._log_posterior(index, theta)

    def _log_posterior(self, index: np.ndarray, theta: np.ndarray) -> float:
        return self.loglik(index, theta) - np.log1p(np.square(theta / self.scale)).sum()

    def _precision(self, theta: np.ndarray) -> np.ndarray:
        return 2 / (self.scale * self.scale + theta * theta)

    def _gradient(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self._score(matrix, index, theta) - self._precision(theta) * theta

    def _factor(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        curvature = self._information(matrix, index, theta)
        curvature.flat[:: len(theta) + 1] += self._precision(theta) + 1e-9 * curvature.diagonal()
        return lapack.dpotrf(curvature, lower=True)[0]

    def better_start(self, matrix: Design, guess: np.ndarray) -> Mode | None:
        """A guess as the last mode, if it is better than `start`."""
        return Mode(guess, NOTHING) if self._at(matrix, guess)[1] > self._at(matrix, self.start())[1] else None

    def mode(self, matrix: Design, last: Mode | None = None, *, rough: bool = False) -> Mode:
        """Maximise the posterior, starting from the last sweep's mode. With `rough`, the factor may be left unknown.

        Between sweeps the mode moves by less than a standard deviation in each direction, so one step on the
        old curvature usually reaches it. When it has moved further, Newton's method takes over.
        """
        theta = self.start() if last is None else last.theta
        size, index = len(theta), self.index(matrix, theta)
        gradient, is_dear = self._gradient(matrix, index, theta), len(matrix) * size**2 > _CHEAP
        if last is not None and last.factor.size and is_dear:
            moved, slope, limit = theta, gradient, 20.0 * size
            for tries_left in (2, 1, 0):
                step = _ascent(last.factor, slope, ())
                if (length := step @ slope) > limit or not self.allows(moved := moved + step):
                    break
                if length < size:
                    return Mode(moved, last.factor)
                if tries_left:
                    slope, limit = self._gradient(matrix, self.index(matrix, moved), moved), length / 4
        spare = min(2 + size // _SLOPES_PER_STEP, 15) * is_dear
        return self._climb(matrix, theta, index, gradient, spare, rough=rough)

    def _climb(
        self, matrix: Design, theta: np.ndarray, index: np.ndarray, gradient: np.ndarray, spare: int, *, rough: bool
    ) -> Mode:
        """Newton's method, in which each curvature serves for some `spare` further steps, with BFGS's corrections."""
        near, factor = 0.05 * np.sqrt(len(theta)), NOTHING
        for _ in range(50):
            factor, moves = self._factor(matrix, index, theta), list[tuple[np.ndarray, np.ndarray]]()
            for taken in range(1 + spare):
                step = _ascent(factor, gradient, moves)
                # The step's squared length is in posterior standard deviations. On an old curvature it may fall short.
                if (length := step @ gradient) < (near / 10 if taken else near) and self.allows(theta + step):
                    if (is_current := not taken or self.is_quadratic) or rough:
                        return Mode(theta + step, factor if is_current else NOTHING)
                    break
                if taken > 2 and self.goal > -np.inf and self.loglik(index, theta) + _HOPE * length < self.goal:
                    return Mode(theta, NOTHING)
                if (reached := self._uphill(matrix, theta, index, step, length)) is None:
                    if not taken:
                        return Mode(theta, factor)
                    break
                step, index, ahead = reached
                if spare and step @ (fall := gradient - ahead) > 0:
                    moves.append((step, fall))
                theta, gradient = theta + step, ahead
        return Mode(theta, factor)

    def _uphill(
        self, matrix: Design, theta: np.ndarray, index: np.ndarray, step: np.ndarray, slope: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """A step, halved until it gains, with the linear predictors and the gradient at its end. None if none gains.

        A concave function has risen all the way if it has hardly begun to fall, so most steps need no likelihood.
        """
        ahead = self.index(matrix, theta + step)
        if self.allows(theta + step) and step @ (gradient := self._gradient(matrix, ahead, theta + step)) > -slope / 20:
            return step, ahead, gradient
        value, reached = self._log_posterior(index, theta), self._log_posterior(ahead, theta + step)
        while not reached >= value and np.abs(step).max() > 1e-6:
            ahead, reached = self._at(matrix, theta + (step := step / 2))
        return (step, ahead, self._gradient(matrix, ahead, theta + step)) if reached > value else None

    def draw(self, matrix: Design, mode: Mode, rng: np.random.Generator, widening: float = 1.0) -> np.ndarray:
        """Parameters from the posterior, whose standard deviations are multiplied by `widening`.

        Near separation the posterior is a ramp, not a bell, and the normal approximation can draw a model that
        gets most observed rows wrong. So a long draw is held against the real posterior, and shortened until it is
        about as plausible as the approximation took it to be.
        """
        normals = widening * rng.standard_normal(len(mode.theta))
        shift = lapack.dtrtrs(mode.factor, normals, lower=True, trans=1)[0]
        if np.abs(shift).max() > 1:
            floor = self._at(matrix, mode.theta)[1] - normals @ normals - 3
            while self._at(matrix, self.repaired(mode.theta + shift))[1] < floor:
                shift *= 0.7
        return mode.theta + shift


class LeastSquares(Regression):
    """`y` is normal about the linear predictor, and `weights` are its precisions."""

    is_quadratic = True

    def __init__(self, y: np.ndarray, predictors: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(predictors, weights)
        self.y, self._gram = y, NOTHING

    def _information(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if not self._gram.size:
            self._gram = matrix.gram(self.weights, self.predictors)
        return self._gram.copy()

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        return -np.dot(np.square(self.y - index[0]), self.weights) / 2

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        residuals = self.y - index
        residuals *= self.weights
        return residuals

    def curvature(self, index: np.ndarray) -> np.ndarray:
        return self.weights


class LogLinear(Regression):
    """`y` has mean mu = exp(linear predictor) and variance mu + `excess` mu²: negative binomial, or Poisson at 0.

    With an enormous `excess` and weights to match, the variance is in proportion to mu², as an error's size has.
    """

    def __init__(self, y: np.ndarray, predictors: np.ndarray, weights: np.ndarray, excess: float) -> None:
        super().__init__(predictors, weights)
        self.y, self.excess = y, excess

    def start(self) -> np.ndarray:
        return (self.predictors == 0) * np.log(max(np.dot(self.y, self.weights) / self.weights.sum(), 1e-9))

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        return np.dot(count_kernel(index[0], self.y, self.excess), self.weights)

    def row_logliks(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return count_kernel(index[0], self.y, self.excess) * self.weights

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _count_residuals(rate(index[0]), self.y, self.excess, self.weights)[None]

    def curvature(self, index: np.ndarray) -> np.ndarray:
        mu = rate(index[0])
        return mu / (1 + self.excess * mu) * self.weights


class ProportionalHazards(Regression):
    """Cox's model, with the baseline hazard profiled out by Breslow's estimator."""

    def __init__(self, sets: RiskSets, predictors: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(predictors, weights)
        self.sets = sets

    def _expected(self, index: np.ndarray) -> np.ndarray:
        risk = rate(index[0])
        return self.sets.hazard(risk, self.weights) * risk

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        at_risk = np.maximum(self.sets.at_risk(rate(index[0]) * self.weights)[self.sets.position], 1e-300)
        return np.dot(index[0] - np.log(at_risk), self.sets.event * self.weights)

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return (self.sets.event - self._expected(index))[None] * self.weights

    def _information(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Each row's expected events times its squares, less the risk sets' means, pooled over spans of time."""
        risk = rate(index[0])
        hazard, risk = self.sets.hazard(risk, self.weights), risk * self.weights
        information = matrix.gram(hazard * risk)
        ends = np.quantile(hazard[self.sets.event > 0], np.linspace(0, 1, _SPANS + 1)[1:]) if hazard.any() else []
        for start, end in pairwise([0, *ends]):
            sums = matrix.sums(risk * (hazard.clip(start, end) - start))
            information -= np.outer(sums, sums) / max(sums[0], 1e-300)
        information[0, 0] = np.dot(hazard, risk)  # the baseline absorbs the intercept, which need only stay put
        return information[self.predictors][:, self.predictors]


def _ascent(factor: np.ndarray, gradient: np.ndarray, moves: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Newton's step, on a curvature that is made to agree with some steps and the gradient's fall over each."""
    if not moves:
        return lapack.dpotrs(factor, gradient, lower=True)[0]
    step, fall = moves[-1]
    share = step @ gradient / (bend := step @ fall)
    inner = _ascent(factor, gradient - share * fall, moves[:-1])
    return inner + (share - fall @ inner / bend) * step


def rate(index: np.ndarray) -> np.ndarray:
    """exp(index), kept far from overflow."""
    capped = np.minimum(index, 50)
    return np.exp(capped, out=capped)


@njit(cache=True, nogil=True, error_model="numpy")
def _count_residuals(mu: np.ndarray, y: np.ndarray, excess: float, weights: np.ndarray) -> np.ndarray:
    for i in range(len(mu)):
        mu[i] = (y[i] - mu[i]) / (1 + excess * mu[i]) * weights[i]
    return mu


def count_kernel(index: np.ndarray, y: np.ndarray, excess: float) -> np.ndarray:
    """The part of a negative binomial log-probability that depends on the linear predictor."""
    return y * np.minimum(index, 50) - (y + 1 / excess) * np.log1p(excess * rate(index))


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def excess_variance(y: np.ndarray, mu: np.ndarray, weights: np.ndarray, last: float) -> float:
    """The moment estimate of a negative binomial's `excess`, with the rows steadied by the `last` one."""
    above, below = 0.0, 0.0
    for i in range(len(y)):
        steadied = weights[i] / (1 + last * mu[i]) ** 2
        above += steadied * ((y[i] - mu[i]) ** 2 - y[i])
        below += steadied * mu[i] ** 2
    return above / below
