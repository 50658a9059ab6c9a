"""Logistic regression and its probit and complementary log-log cousins."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import betaln, chdtrc, entr, log_ndtr

from gapfit.core.records import Event
from gapfit.models.base import Estimate, Response
from gapfit.models.glm import GeneralisedLinear, RowDeviance, statsmodels_link
from gapfit.models.links import LEAST_PROBABILITY, bounded_exp
from gapfit.models.support import SHARES
from gapfit.study import ModelSettings


class Binomial(GeneralisedLinear):
    """P(y = 1) = inverse link(x @ beta). R² is the deviance's, which for 0/1 data is McFadden's.

    With `trials`, y is the share of them that are events, and a row is its trials taken together.
    """

    outcome = "binary"
    twin = "GLM"
    links = ("logit", "probit", "cloglog")
    loss_name = "log_loss"
    power = 0
    roles = GeneralisedLinear.roles | {"trials"}

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        if settings.trials:
            self.support = SHARES

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return 2 * (_log_loss(y, mu) - _entropy(y))

    def _rows_in_range(self, y: np.ndarray, eta: np.ndarray) -> RowDeviance:
        if not _has_shares(y):
            return self._one_trial(y, eta)
        yes, no = (self._one_trial(np.full(len(y), outcome), eta) for outcome in (1.0, 0.0))
        mixed = (None if a is None or b is None else y * a + (1 - y) * b for a, b in zip(yes, no, strict=True))
        rows = RowDeviance._make(mixed)
        return rows._replace(deviance=rows.deviance - 2 * _entropy(y))

    def _one_trial(self, y: np.ndarray, eta: np.ndarray) -> RowDeviance:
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
        eta = x @ estimate.params if response.offset is None else x @ estimate.params + response.offset

        def surprise(y: np.ndarray) -> np.ndarray:
            if self.link == "cloglog":
                rate = bounded_exp(eta)
                return np.where(y > 0, -np.log(-np.expm1(-rate)), rate)
            signed = eta * (2.0 * y - 1)
            if self.link == "probit":
                return -log_ndtr(signed)
            return np.log1p(np.exp(-np.abs(signed))) - np.minimum(signed, 0)

        return response.weigh(2 * (_over_trials(response.y, surprise) - _entropy(response.y)))

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        return saturated_loglik(response) - deviance / 2

    def _remarked(self, estimate: Estimate, df: int, *, is_grouped: bool) -> Estimate:
        if not self.settings.trials or is_grouped or self.settings.errors == "robust" or df < 1:
            return estimate
        if (pearson := estimate.statistics["pearson_chi2"]) < 1.2 * df or chdtrc(df, pearson) > 0.001:
            return estimate
        message = (
            "The rows' shares vary more than independent trials would, so the errors are too small. Set "
            "`errors: robust`, name a `cluster`, or add a random term."
        )
        return replace(estimate, events=(*estimate.events, Event("overdispersion", message, warns=True)))

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        """For each trial."""
        return _log_loss(response.y, predictions)


def log_orderings(response: Response) -> float:
    """The log of the number of orders in which the rows' events can fall among their trials."""
    if response.trials is None:
        return 0.0
    n = np.maximum(response.trials, 1)
    return float(response.weigh(-(np.log1p(n) + betaln(n * response.y + 1, n * (1 - response.y) + 1)) / n).sum())


def saturated_loglik(response: Response) -> float:
    """The log-likelihood where each row's chance is its own share."""
    return 0.0 if response.trials is None else log_orderings(response) - np.sum(response.weigh(_entropy(response.y)))


def _has_shares(y: np.ndarray) -> bool:
    return bool(((y > 0) & (y < 1)).any())


def _over_trials(y: np.ndarray, of_one: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The mean over each row's trials of a function of 0 or 1."""
    return y * of_one(np.ones(1)) + (1 - y) * of_one(np.zeros(1)) if _has_shares(y) else of_one(y)


def _log_loss(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    return _over_trials(y, lambda one: -np.log(np.maximum(np.where(one > 0, mu, 1 - mu), LEAST_PROBABILITY)))


def _entropy(y: np.ndarray) -> np.ndarray:
    """The least loss that a share allows, which for 0 or 1 is none."""
    return entr(y) + entr(1 - y) if _has_shares(y) else np.zeros(len(y))
