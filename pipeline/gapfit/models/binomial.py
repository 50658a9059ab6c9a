"""Logistic regression and its probit and complementary log-log cousins."""

import numpy as np
from scipy.special import log_ndtr

from gapfit.models.base import Estimate, Response
from gapfit.models.glm import GeneralisedLinear, RowDeviance, statsmodels_link
from gapfit.models.links import LEAST_PROBABILITY, bounded_exp


class Binomial(GeneralisedLinear):
    """P(y = 1) = inverse link(x @ beta). R² is McFadden's, which for 0/1 data is the deviance's."""

    outcome = "binary"
    twin = "GLM"
    links = ("logit", "probit", "cloglog")
    loss_name = "log_loss"
    power = 0

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return -2 * np.log(np.maximum(np.where(y > 0, mu, 1 - mu), LEAST_PROBABILITY))

    def _rows_in_range(self, y: np.ndarray, eta: np.ndarray) -> RowDeviance:
        # Each tail is computed by itself, since 1 − mu is rounding noise just where separation is decided.
        link, sign = statsmodels_link(self.link), 2.0 * y - 1
        if self.link == "cloglog":
            rate = np.exp(eta)
            yes, no = -np.expm1(-rate), np.exp(-rate)
            seen, unseen = np.where(y > 0, yes, no), np.where(y > 0, no, yes)
        else:
            eta = eta * sign
            seen, unseen = link.inverse(eta), link.inverse(-eta)
        if self.link == "logit":
            return RowDeviance(-2 * np.log(seen), sign * unseen, seen * unseen)
        density = link.inverse_deriv(eta)
        hazard = density / seen
        bend = sign * (1 - rate) if self.link == "cloglog" else -eta
        observed = np.maximum(hazard * (hazard - bend), 0)
        return RowDeviance(-2 * np.log(seen), sign * hazard, hazard * density / unseen, observed)

    def _row_deviance(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        eta = x @ estimate.params
        if self.link == "cloglog":
            rate = bounded_exp(eta if response.offset is None else eta + response.offset)
            return response.weigh(-2 * np.where(response.y > 0, np.log(-np.expm1(-rate)), -rate))
        eta *= 2.0 * response.y - 1
        if self.link == "probit":
            return response.weigh(-2 * log_ndtr(eta))
        return response.weigh(2 * (np.log1p(np.exp(-np.abs(eta))) - np.minimum(eta, 0)))

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        return -deviance / 2

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        return self._deviance(response.y, predictions) / 2
