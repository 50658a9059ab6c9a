"""Logistic, multinomial, probit and proportional-odds regressions, for a column of levels or of a few numbers."""

from abc import abstractmethod
from functools import reduce

import numpy as np
from numba import njit
from scipy.special import expit, log_ndtr

from gapfit.imputation.chained.matrix import Design
from gapfit.imputation.chained.regressions import INTERCEPT_SCALE, SLOPE_SCALE, Regression

_TINY = 1e-300


class Classifier(Regression):
    """A regression of the classes 0 to K - 1 in `labels`. A row with no weight may have any label."""

    def __init__(self, labels: np.ndarray, n_classes: int, predictors: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(predictors, weights)
        self.labels, self.counts = labels, _counted(labels, weights, n_classes)

    def thresholds(self, theta: np.ndarray) -> np.ndarray:
        """What the classes' probabilities depend on besides the linear predictors."""
        return theta[:0]

    @staticmethod
    @abstractmethod
    def probabilities(index: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Of every class, shape (K, n)."""

    @staticmethod
    @abstractmethod
    def log_probability(index: np.ndarray, cuts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of each row's own class. `index` has shape (linear predictors, ..., n)."""

    def row_logliks(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.log_probability(index, self.thresholds(theta), self.labels) * self.weights


@njit(cache=True, nogil=True)
def _counted(labels: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    """`np.bincount`, in four tallies, so that a row need not wait for the one before."""
    tallies = np.zeros((n_classes, 4))
    for i in range(len(labels)):
        tallies[labels[i], i & 3] += weights[i]
    return tallies[:, 0] + tallies[:, 1] + tallies[:, 2] + tallies[:, 3]


class Multinomial(Classifier):
    """Each class's log-odds against class 0, which should be common, is linear. With two it is logistic regression."""

    def __init__(self, labels: np.ndarray, n_classes: int, predictors: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(labels, n_classes, predictors, weights)
        self.is_class: np.ndarray = labels == np.arange(1, n_classes)[:, None]
        # Wide draws for a class with few rows would hand it far more than its share of the holes.
        support = np.minimum(self.counts[1:] / (2 * len(predictors)), 1).clip(0.02)
        self.scale = np.where(predictors == 0, INTERCEPT_SCALE, SLOPE_SCALE * support[:, None]).ravel()

    def start(self) -> np.ndarray:
        return np.outer(np.log((self.counts[1:] + 0.5) / (self.counts[0] + 0.5)), self.predictors == 0).ravel()

    @staticmethod
    def _shares(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The other classes' probabilities, (K - 1, n), and that of class 0, (n,)."""
        odds = np.minimum(index, 500)
        return _normalised(np.exp(odds, out=odds))

    @staticmethod
    def probabilities(index: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        return np.vstack(Multinomial._shares(index)[::-1])

    @staticmethod
    def log_probability(index: np.ndarray, cuts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        index = np.minimum(index, 500)
        return reduce(np.add, (own * (labels == k) for k, own in enumerate(index, 1))) - _log_total(index)

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        return self.row_logliks(index, theta).sum()

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _unexplained(self._shares(index)[0], self.is_class, self.weights)

    def row_logliks(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        index = np.minimum(index, 500)
        return (reduce(np.add, index * self.is_class) - _log_total(index)) * self.weights

    def curvatures(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        shares = self._shares(index)[0]
        return (np.eye(len(shares))[..., None] - shares) * (shares * self.weights)[:, None]

    def _information(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        shares = self._shares(index)[0]
        count, p = len(shares), len(self.predictors)
        if count > 1 and (index == index[:, :1]).all():  # as at the start, when one Gram matrix serves all the pairs
            own = shares[:, 0]
            return np.kron(np.diag(own) - np.outer(own, own), matrix.gram(self.weights, self.predictors))
        result = np.empty((count, p, count, p))
        for a in range(count):
            weights = self.weights * shares[a]
            result[a, :, a] = matrix.gram(weights * np.abs(1 - shares[a]), self.predictors)
            for b in range(a):
                result[a, :, b] = result[b, :, a] = -matrix.gram(weights * shares[b], self.predictors)
        return result.reshape(count * p, count * p)


@njit(cache=True, nogil=True, error_model="numpy")
def _normalised(odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    base = np.ones(odds.shape[1])
    for k in range(len(odds)):
        for i in range(len(base)):
            base[i] += odds[k, i]
    for i in range(len(base)):
        base[i] = 1 / base[i]
    for k in range(len(odds)):
        for i in range(len(base)):
            odds[k, i] *= base[i]
    return odds, base


@njit(cache=True, nogil=True)
def _unexplained(shares: np.ndarray, is_class: np.ndarray, weights: np.ndarray) -> np.ndarray:
    for k in range(len(shares)):
        for i in range(len(weights)):
            shares[k, i] = (is_class[k, i] - shares[k, i]) * weights[i]
    return shares


def _log_total(index: np.ndarray) -> np.ndarray:
    """The log of all the classes' odds together, those of class 0 being 1."""
    return np.log1p(reduce(np.add, np.exp(index)))


class Probit(Classifier):
    """The chance of class 1 is the normal distribution function of the linear predictor."""

    @staticmethod
    def _logs(index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the chances of class 0 and of class 1, and of the derivative of the latter."""
        return log_ndtr(-index), log_ndtr(index), -(index * index + np.log(2 * np.pi)) / 2

    @classmethod
    def probabilities(cls, index: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        return np.exp(cls._logs(index[0])[:2])

    @classmethod
    def log_probability(cls, index: np.ndarray, cuts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        no, yes, _ = cls._logs(index[0])
        return np.where(labels, yes, no)

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        return np.dot(self.log_probability(index, theta, self.labels), self.weights)

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        no, yes, slope = self._logs(index)
        return np.exp(slope - np.where(self.labels, yes, no)) * (2 * self.labels - 1) * self.weights

    def curvature(self, index: np.ndarray) -> np.ndarray:
        no, yes, slope = self._logs(index[0])
        return np.exp(2 * slope - no - yes) * self.weights


class ComplementaryLogLog(Probit):
    """The same with the chance that an event, at a rate of exp(linear predictor), happens at all."""

    @staticmethod
    def _logs(index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index = index.clip(-300, 5)
        return -np.exp(index), np.log(-np.expm1(-np.exp(index))), index - np.exp(index)


BINARY_LINKS = {"probit": Probit, "cloglog": ComplementaryLogLog}


class ProportionalOdds(Classifier):
    """P(class <= j) = logistic(threshold j − x'beta). The parameters are the thresholds, then the slopes."""

    def __init__(self, labels: np.ndarray, n_classes: int, predictors: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(labels, n_classes, predictors[1:], weights)
        self.scale = np.concatenate([np.full(n_classes - 1, INTERCEPT_SCALE), self.scale])

    def start(self) -> np.ndarray:
        below = (self.counts + 0.5).cumsum()
        return np.r_[np.log(below[:-1] / (below[-1] - below[:-1])), np.zeros(len(self.predictors))]

    def coefficients(self, theta: np.ndarray, size: int) -> np.ndarray:
        result = np.zeros((1, size))
        result[0, self.predictors] = theta[len(self.counts) - 1 :]
        return result

    def thresholds(self, theta: np.ndarray) -> np.ndarray:
        """The thresholds, in order and between infinite ends."""
        return np.concatenate([[-np.inf], np.sort(theta[: len(self.counts) - 1]), [np.inf]])

    @staticmethod
    def probabilities(index: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        return np.diff(expit(cuts[:, None] - index), axis=0)

    @staticmethod
    def log_probability(index: np.ndarray, cuts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        widths = -np.expm1(-np.diff(cuts))
        between = expit(cuts[1:][labels] - index[0]) * expit(index[0] - cuts[labels]) * widths[labels]
        return np.log(np.maximum(between, _TINY))

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        own = self.log_probability(index, self.thresholds(theta), self.labels)
        return np.dot(own, self.weights) if self.allows(theta) else -np.inf

    def repaired(self, theta: np.ndarray) -> np.ndarray:
        return np.concatenate([self.thresholds(theta)[1:-1], theta[len(self.counts) - 1 :]])

    def allows(self, theta: np.ndarray) -> bool:
        return bool((np.diff(theta[: len(self.counts) - 1]) > 0).all())

    def _pieces(self, index: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A row's likelihood is F(upper) (1 − F(lower)) (1 − exp(−width)): the two F, and each class's width term."""
        cuts = self.thresholds(theta)
        with np.errstate(over="ignore"):
            tightness = 1 / np.expm1(np.diff(cuts).clip(1e-9))
        return expit(cuts[1:][self.labels] - index[0]), expit(cuts[self.labels] - index[0]), tightness

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels, values * self.weights, len(self.counts))

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        upper, lower, _ = self._pieces(index, theta)
        return (upper + lower - 1)[None] * self.weights

    def curvatures(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        upper, lower, _ = self._pieces(index, theta)
        return ((upper * (1 - upper) + lower * (1 - lower)) * self.weights)[None, None]

    def threshold_curvatures(self, index: np.ndarray, theta: np.ndarray) -> list[np.ndarray]:
        upper, lower = (each * (each - 1) * self.weights for each in self._pieces(index, theta)[:2])
        return [upper * (self.labels == j) + lower * (self.labels == j + 1) for j in range(len(self.counts) - 1)]

    def _score(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        upper, lower, tightness = self._pieces(index, theta)
        push = self.counts * tightness
        cuts = (self._by_class(1 - upper) + push)[:-1] - (self._by_class(lower) + push)[1:]
        return np.concatenate([cuts, matrix.sums((upper + lower - 1) * self.weights)[self.predictors]])

    def _information(self, matrix: Design, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        upper, lower, tightness = self._pieces(index, theta)
        upper, lower = upper * (1 - upper), lower * (1 - lower)
        spring = self.counts * tightness * (1 + tightness)
        diagonal = (self._by_class(upper) + spring)[:-1] + (self._by_class(lower) + spring)[1:]
        cuts = np.diag(diagonal) - np.diag(spring[1:-1], 1) - np.diag(spring[1:-1], -1)
        upper, lower = upper * self.weights, lower * self.weights
        touching = (upper * (self.labels == j) + lower * (self.labels == j + 1) for j in range(len(cuts)))
        cross = -np.array([matrix.sums(weights)[self.predictors] for weights in touching])
        return np.block([[cuts, cross], [cross.T, matrix.gram(upper + lower, self.predictors)]])
