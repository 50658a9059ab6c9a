"""Logistic, multinomial and proportional-odds models for imputing, each with a draw of its parameters.

A Cauchy prior on each standardised slope (Gelman et al., 2008) keeps the mode finite under separation, and
hardly shrinks a strong effect. The draw is from the normal approximation at the mode.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from gapfit.imputation.chained.matrix import Matrix

_SLOPE_SCALE, _INTERCEPT_SCALE = 2.5, 10.0
_CHEAP = 3e5  # multiplications; an information matrix that costs less is always worked out afresh
_TINY = 1e-300


class Mode(NamedTuple):
    """The posterior's mode, and the lower Cholesky factor of its curvature there or nearby."""

    theta: np.ndarray
    factor: np.ndarray


class Classifier(ABC):
    """A model for classes 0 to K - 1, in the rows where `labels` is not -1."""

    scale: np.ndarray

    def __init__(self, labels: np.ndarray, n_classes: int, predictors: np.ndarray) -> None:
        self.labels, self.n_classes, self.predictors = labels, n_classes, predictors
        self.known = (labels >= 0).astype(np.float64)
        self.counts = np.bincount(labels[labels >= 0], minlength=n_classes)

    @abstractmethod
    def start(self) -> np.ndarray:
        """Parameters that fit the classes' shares."""

    @abstractmethod
    def probabilities(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        """Shape (K, n)."""

    @abstractmethod
    def score(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        """The gradient of the log-likelihood."""

    @abstractmethod
    def information(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        """Minus its Hessian."""

    def _log_posterior(self, matrix: Matrix, theta: np.ndarray) -> float:
        own = np.take_along_axis(self.probabilities(matrix, theta), self.labels[None], axis=0)[0]
        return float(np.log(np.maximum(own, _TINY)) @ self.known - np.log1p(np.square(theta / self.scale)).sum())

    def _precision(self, theta: np.ndarray) -> np.ndarray:
        return 2 / (np.square(self.scale) + np.square(theta))

    def _step(self, matrix: Matrix, theta: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, float]:
        """Newton's step, and its squared length in posterior standard deviations."""
        gradient = self.score(matrix, theta) - self._precision(theta) * theta
        step = lapack.dpotrs(factor, gradient, lower=True)[0]
        return step, float(step @ gradient)

    def mode(self, matrix: Matrix, last: Mode | None = None) -> Mode:
        """Maximise the posterior, starting from the last sweep's mode.

        Between sweeps the mode moves by less than a standard deviation in each direction, so one step on the
        old curvature usually reaches it. When it has moved further, Newton's method takes over.
        """
        theta = self.start() if last is None else last.theta
        size = len(theta)
        if last is not None and len(matrix) * size**2 > _CHEAP:
            moved, limit = theta, 20.0 * size
            for _ in range(3):
                step, length = self._step(matrix, moved, last.factor)
                if length > limit:
                    break
                moved, limit = moved + step, length / 4
                if length < size:
                    return Mode(moved, last.factor)
        value = None
        for _ in range(50):
            curvature = self.information(matrix, theta)
            curvature.flat[:: size + 1] += self._precision(theta) + 1e-9 * curvature.diagonal()
            factor = lapack.dpotrf(curvature, lower=True)[0]
            step, length = self._step(matrix, theta, factor)
            if length < 0.05 * np.sqrt(size):
                return Mode(theta + step, factor)
            value = self._log_posterior(matrix, theta) if value is None else value
            while (reached := self._log_posterior(matrix, theta + step)) < value and np.abs(step).max() > 1e-9:
                step = step / 2
            theta, value = theta + step, reached
        return Mode(theta, factor)

    def draw(self, matrix: Matrix, mode: Mode, block: Matrix, rng: np.random.Generator) -> np.ndarray:
        """The probabilities in `block`, shape (K, rows), under parameters drawn from the posterior.

        Near separation the posterior is a ramp, not a bell, and the normal approximation can draw a model that
        gets most observed rows wrong. So a draw that changes the probabilities a lot is held against the real
        posterior, and shortened until it is about as plausible as the approximation took it to be.
        """
        normals = rng.standard_normal(len(mode.theta))
        shift = lapack.dtrtrs(mode.factor, normals, lower=True, trans=1)[0]
        drawn = self.probabilities(block, mode.theta + shift)
        if np.abs(drawn - self.probabilities(block, mode.theta)).sum() < 0.1 * len(block):
            return drawn
        floor = self._log_posterior(matrix, mode.theta) - normals @ normals - 3
        while self._log_posterior(matrix, mode.theta + shift) < floor:
            shift *= 0.7
        return self.probabilities(block, mode.theta + shift)


class Multinomial(Classifier):
    """Each class's log-odds against the commonest is linear. With two classes it is logistic regression."""

    def __init__(self, labels: np.ndarray, n_classes: int, predictors: np.ndarray) -> None:
        super().__init__(labels, n_classes, predictors)
        self.others = np.delete(np.arange(n_classes), self.counts.argmax())
        self.is_class = labels == self.others[:, None]
        # Wide draws for a class with few rows would hand it far more than its share of the holes.
        support = np.minimum(self.counts[self.others] / (2 * len(predictors)), 1).clip(0.02)
        scale = np.outer(_SLOPE_SCALE * support, np.ones(len(predictors)))
        scale[:, 0] = _INTERCEPT_SCALE
        self.scale = scale.ravel()

    def start(self) -> np.ndarray:
        theta = np.zeros((len(self.others), len(self.predictors)))
        theta[:, 0] = np.log((self.counts[self.others] + 0.5) / (self.counts.max() + 0.5))
        return theta.ravel()

    def _odds(self, matrix: Matrix, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The other classes' odds against the commonest, (K - 1, n), and the commonest's probability, (n,)."""
        coefficients = np.zeros((len(self.others), matrix.size))
        coefficients[:, self.predictors] = theta.reshape(len(self.others), -1)
        odds = matrix.dot(coefficients)
        np.exp(np.minimum(odds, 500, out=odds), out=odds)
        return odds, 1 / (1 + odds.sum(axis=0))

    def probabilities(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        odds, base = self._odds(matrix, theta)
        result = np.empty((self.n_classes, len(matrix)))
        result[self.others], result[self.counts.argmax()] = odds * base, base
        return result

    def score(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        odds, base = self._odds(matrix, theta)
        odds *= base * self.known
        return matrix.sums(np.subtract(self.is_class, odds, out=odds))[:, self.predictors].ravel()

    def information(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        shares, base = self._odds(matrix, theta)
        shares *= base * self.known
        count, p = len(self.others), len(self.predictors)
        result = np.empty((count, p, count, p))
        for a in range(count):
            for b in range(a + 1):
                gram = matrix.gram(shares[a] * np.abs((a == b) - shares[b])) * (1 if a == b else -1)
                result[a, :, b] = result[b, :, a] = gram[self.predictors][:, self.predictors]
        return result.reshape(count * p, count * p)


class ProportionalOdds(Classifier):
    """P(class <= j) = logistic(threshold j − x'beta). The parameters are the thresholds, then the slopes."""

    def __init__(self, labels: np.ndarray, n_classes: int, predictors: np.ndarray) -> None:
        super().__init__(labels, n_classes, predictors[1:])
        self.scale = np.r_[np.full(n_classes - 1, _INTERCEPT_SCALE), np.full(len(self.predictors), _SLOPE_SCALE)]
        self.classes = np.maximum(labels, 0)

    def start(self) -> np.ndarray:
        below = (self.counts + 0.5).cumsum()
        return np.r_[np.log(below[:-1] / (below[-1] - below[:-1])), np.zeros(len(self.predictors))]

    def _split(self, matrix: Matrix, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The thresholds between infinite ends, and the linear predictor."""
        coefficients = np.zeros(matrix.size)
        coefficients[self.predictors] = theta[self.n_classes - 1 :]
        return np.r_[-np.inf, np.sort(theta[: self.n_classes - 1]), np.inf], matrix.dot(coefficients)

    def probabilities(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        cuts, index = self._split(matrix, theta)
        return np.diff(expit(cuts[:, None] - index), axis=0)

    def _pieces(self, matrix: Matrix, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A row's likelihood is F(upper) (1 − F(lower)) (1 − exp(−width)): the two F, and each class's width term."""
        cuts, index = self._split(matrix, theta)
        with np.errstate(over="ignore"):
            tightness = 1 / np.expm1(np.diff(cuts).clip(1e-9))
        return expit(cuts[self.classes + 1] - index), expit(cuts[self.classes] - index), tightness

    def _by_class(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.classes, weights * self.known, self.n_classes)

    def score(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        upper, lower, tightness = self._pieces(matrix, theta)
        push = self.counts * tightness
        cuts = (self._by_class(1 - upper) + push)[:-1] - (self._by_class(lower) + push)[1:]
        return np.r_[cuts, matrix.sums((upper + lower - 1) * self.known)[self.predictors]]

    def information(self, matrix: Matrix, theta: np.ndarray) -> np.ndarray:
        upper, lower, tightness = self._pieces(matrix, theta)
        upper, lower = upper * (1 - upper) * self.known, lower * (1 - lower) * self.known
        spring = self.counts * tightness * (1 + tightness)
        diagonal = (self._by_class(upper) + spring)[:-1] + (self._by_class(lower) + spring)[1:]
        cuts = np.diag(diagonal) - np.diag(spring[1:-1], 1) - np.diag(spring[1:-1], -1)
        touching = (upper * (self.classes == j) + lower * (self.classes == j + 1) for j in range(self.n_classes - 1))
        cross = -np.array([matrix.sums(weights)[self.predictors] for weights in touching])
        return np.block([[cuts, cross], [cross.T, matrix.gram(upper + lower)[self.predictors][:, self.predictors]]])
