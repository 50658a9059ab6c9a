"""The model of an outcome that counts events out of some trials, which the table holds as their share."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from gapfit.imputation.chained.classifiers import Classifier
from gapfit.imputation.chained.conditionals import Discrete, Equation, Rng
from gapfit.imputation.chained.features import Predictors
from gapfit.imputation.chained.regressions import NOTHING, Regression

_LEAST_CORRELATION, _MOST_CORRELATION = 1e-7, 0.99
_TINY = 1e-12


class _BothOutcomes(Regression):
    """A binary regression in which each row counts as an event for its share of its weight, and else as none."""

    def __init__(self, kind: type[Classifier], shares: np.ndarray, predictors: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(predictors, weights)
        parts = enumerate((weights * (1 - shares), weights * shares))
        self._no, self._yes = (kind(np.full(len(shares), label), 2, predictors, own) for label, own in parts)

    def start(self) -> np.ndarray:
        return (self.predictors == 0) * np.log((self._yes.weights.sum() + 0.5) / (self._no.weights.sum() + 0.5)) / 2

    def loglik(self, index: np.ndarray, theta: np.ndarray) -> float:
        return self._no.loglik(index, theta) + self._yes.loglik(index, theta)

    def row_logliks(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self._no.row_logliks(index, theta) + self._yes.row_logliks(index, theta)

    def residuals(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self._no.residuals(index, theta) + self._yes.residuals(index, theta)

    def curvature(self, index: np.ndarray) -> np.ndarray:
        return (self._no.curvatures(index, NOTHING) + self._yes.curvatures(index, NOTHING))[0, 0]


@dataclass
class Shares(Discrete):
    """Beta-binomial, which is binomial unless a row's trials have a `correlation`.

    Without one, the fills of a row with many trials would be bent to explain all of its share. The regression is
    Williams's (1982): a row weighs as much as the independent trials that it is worth.
    """

    kind: type[Classifier]
    equations: list[Equation]
    trials: np.ndarray
    correlation: float = _LEAST_CORRELATION

    @property
    def title(self) -> str:
        return "beta-binomial regression"

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        equation, shares, trials = self.equations[0], np.nan_to_num(values), np.maximum(self.trials, 1)
        design, slots = equation.design(given)
        for _ in range(1 if rng else 3):
            worth = self.trials / (1 + (trials - 1) * self.correlation)
            equation.fit(_BothOutcomes(self.kind, shares, slots, weights * worth), design, weights * worth, rng)
            chance = self._chance(design.dot(equation.coefficients))
            variance, steadied = chance * (1 - chance), weights * np.square(worth)
            excess = np.dot(steadied, np.square(shares - chance) - variance / trials)
            most = np.dot(steadied, variance * (1 - 1 / trials))
            self.correlation = float(np.clip(excess / most if most else 0, _LEAST_CORRELATION, _MOST_CORRELATION))

    def _chance(self, index: np.ndarray) -> np.ndarray:
        return np.exp(self.kind.log_probability(index, NOTHING, np.ones(index.shape[-1], np.intp))).clip(
            _TINY, 1 - _TINY
        )

    def _beta(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters of the distribution of a row's own chance."""
        chance, size = self._chance(index), 1 / self.correlation - 1
        return size * chance, size * (1 - chance)

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        (a, b), trials = self._beta(index), self.trials[rows]
        return betaln(a + values * trials, b + (1 - values) * trials) - betaln(a, b)

    def probabilities(self, given: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Those of a single trial."""
        return np.array([0.0, 1.0]), self.kind.probabilities(self.index(given), NOTHING)

    def sample(self, given: Predictors, rng: np.random.Generator) -> np.ndarray:
        """A share of each row's own trials."""
        trials = np.maximum(self.trials if given.rows is None else self.trials[given.rows], 1)
        return rng.binomial(trials.astype(np.int64), rng.beta(*self._beta(self.index(given)))) / trials
