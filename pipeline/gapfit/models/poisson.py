"""Poisson regression for counts."""

import numpy as np
from scipy.special import gammaln, xlogy

from gapfit.models.base import Response
from gapfit.models.glm import GeneralisedLinear


def y_log_ratio(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """y · log(y / mu), which is zero where y is."""
    return y * np.log(np.where(y > 0, y / mu, 1.0))


def poisson_deviance(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    return 2 * (y_log_ratio(y, mu) - (y - mu))


class Poisson(GeneralisedLinear):
    """y ~ Poisson(mu). Under the log link, mu is a rate times the exposure."""

    outcome = "count"
    twin = "GLM"
    links = ("log", "identity", "sqrt")
    log_link_ratio = "rate ratio"
    power = 1

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return poisson_deviance(y, mu)

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        counted = response.take(np.flatnonzero(response.y))
        y = counted.y
        return counted.weigh(xlogy(y, y) - y - gammaln(y + 1.0)).sum() - deviance / 2
