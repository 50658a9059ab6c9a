"""Gamma regression for positive amounts."""

import numpy as np
from scipy.special import digamma, gammaln

from gapfit.models.base import Response
from gapfit.models.glm import GeneralisedLinear


def gamma_deviance(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    ratio = y / mu
    return 2 * (ratio - 1 - np.log(ratio))


class Gamma(GeneralisedLinear):
    """y ~ Gamma with mean mu and shape weight / dispersion."""

    outcome = "positive"
    twin = "GLM"
    links = ("log", "inverse", "identity")
    log_link_ratio = "mean ratio"
    has_dispersion = True
    power = 2

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return gamma_deviance(y, mu)

    def _nuisance(self, response: Response, deviance: float, dispersion: float) -> dict[str, np.ndarray]:
        # The ML dispersion solves 2 Σ w (log(shape) − digamma(shape)) = deviance. The left side is nearly
        # proportional to the dispersion, so each rescaling gains a digit or so.
        weights, counts = _distinct_weights(response)
        likeliest = max(deviance / len(response.y), 1e-30)
        for _ in range(12 if likeliest > 1e-8 * response.mean_weight else 0):
            shape = weights / likeliest
            likeliest *= deviance / (2 * (counts * weights) @ (np.log(shape) - digamma(shape)))
        return {"dispersion": np.array(max(dispersion, 1e-30)), "ml_dispersion": np.array(likeliest)}

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        weights, counts = _distinct_weights(response)
        shape = weights / nuisance["ml_dispersion"]
        saturated = counts @ (shape * (np.log(shape) - 1) - gammaln(shape)) - np.log(response.y).sum()
        return saturated - deviance / (2 * nuisance["ml_dispersion"])


def _distinct_weights(response: Response) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(np.ones(len(response.y)) if response.weights is None else response.weights, return_counts=True)
