"""Linear quantile regression (Koenker and Bassett 1978)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import ndtri

from gapfit.core.linalg import invert
from gapfit.core.records import Event
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.check_loss import check_loss, minimize_check_loss
from gapfit.models.columns import Columns
from gapfit.models.newton import Optimum, Point
from gapfit.models.regression import Regression, require_spare_rows, require_variation
from gapfit.study import ModelSettings

_NOT_UNIQUE = Event(
    "not_unique", "Other coefficients fit this quantile equally well, as happens with ties. These lie among them."
)

_NEAR = 0.1  # as a share of the mean absolute residual


class Quantile(Regression):
    """The `tau` quantile of y is x @ beta. R² is Koenker and Machado's share of the check loss explained.

    Errors always come from Powell's sandwich. The likelihoods are those of an asymmetric Laplace distribution,
    whose `scale` is the mean check loss: a working model, not fit for a test.
    """

    outcome = "numeric"
    twin = "QuantReg"
    has_likelihood = False
    loss_name = "check_loss"

    class Options(Family.Options):
        tau: float = Field(0.5, gt=0, lt=1)

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.tau = self.options.tau
        self.support = replace(self.support, metrics=("share_below",))

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        tau, y = self.tau, response.y
        require_variation(response)
        require_spare_rows(columns)
        weights = response.relative_weights
        level = _weighted_quantile(y, response.weights, tau) * columns.has_intercept
        params, subgradient, unique = minimize_check_loss(columns, y - level, weights, tau)
        residual = y - level - columns.times(params)
        params[: columns.has_intercept] += level
        loss, null_loss = (response.weigh(check_loss(each, tau)).sum() for each in (residual, y - level))

        # Without clusters a row's squared subgradient is replaced by its expectation, which is known.
        score = weights * np.sqrt(tau * (1 - tau)) if response.cluster is None else subgradient
        information = columns.gram(weights * _density_at_zero(residual, tau))
        point = Point(
            -loss,
            lambda: (columns.project(subgradient), information),
            lambda rows: columns.block(rows) * score[rows, None],
        )
        optimum = Optimum(params, point, invert(information), np.empty((columns.size, 0)))
        statistics = {"r_squared": 1 - loss / null_loss, "loglik": np.nan, "check_loss": loss}
        nuisance, events = {"scale": np.array(max(loss / len(y), 1e-150))}, () if unique else (_NOT_UNIQUE,)
        return self._conclude(
            optimum, columns, response, statistics, nuisance=nuisance, events=events, t_based=True, robust=True
        )

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.regression.linear_model import RegressionResultsWrapper
        from statsmodels.regression.quantile_regression import QuantReg, QuantRegResults

        self._twin_lacks(weights=response.weights)
        # QuantReg.fit takes no start and stops short of the minimum, so its result is given the exact one.
        result = QuantRegResults(QuantReg(y, x), estimate.params, estimate.covariance)
        result.q, result.sparsity, result.bandwidth = self.tau, np.nan, np.nan
        result.df_resid_inference = estimate.df_residual
        return RegressionResultsWrapper(result)

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        return -response.weigh(check_loss(response.y - x @ estimate.params, self.tau)) / estimate.nuisance["scale"]

    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        height = np.log(self.tau * (1 - self.tau) / estimate.nuisance["scale"])
        return float(self.row_loglik(x, response, estimate).sum() + len(x) * height)

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        return check_loss(response.y - predictions, self.tau)

    def derivatives(self, response: Response, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The check loss has no curvature. Its expectation has: the residuals' density at 0, here Laplace's."""
        y, tau = response.y, self.tau
        gradient = np.where(y < eta, 1 - tau, -tau) * (y != eta)
        spread = response.weigh(gradient * (eta - y)).sum() / (response.weigh(np.ones(len(y))).sum() or 1)
        return gradient * spread / (tau * (1 - tau)), np.ones_like(eta)

    def actual_and_expected(
        self, response: Response, predictions: np.ndarray, estimate: Estimate
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The rows in the shorter tail. One that is all but at its prediction, as many zeros may be, fits either."""
        share, excess = min(self.tau, 1 - self.tau), (response.y - predictions) * (1 if self.tau > 0.5 else -1)
        tied = np.abs(excess) <= _NEAR * np.abs(excess).mean()
        beyond = (excess > 0) & ~tied
        lacking = response.weigh(share - beyond).sum() / (response.weigh(tied).sum() or 1)
        what = f"number of rows {'above' if self.tau > 0.5 else 'below'} their prediction"
        return {what: (beyond + tied * np.clip(lacking, 0, 1), np.full(len(excess), share))}


def _density_at_zero(residual: np.ndarray, tau: float) -> np.ndarray:
    """A normal kernel at each residual, with Hall and Sheather's bandwidth (Koenker 2005, section 3.4)."""
    z, n = ndtri(tau), len(residual)
    span = (ndtri(0.975) ** 2 * 1.5 * np.exp(-(z**2)) / (2 * np.pi * (2 * z**2 + 1) * n)) ** (1 / 3)
    span = min(span, 0.9 * tau, 0.9 * (1 - tau))
    low, high = np.quantile(residual, [tau - span, tau + span])
    typical = np.abs(residual).mean()
    width = (high - low) / 2
    if width < 1e-6 * typical:  # so many rows lie on the fit that the residuals' own quantiles show no spread
        width = span * typical
    width = max(width, 1e-150)
    return np.exp(-(np.minimum(np.abs(residual) / width, 30) ** 2) / 2) / (width * np.sqrt(2 * np.pi))


def _weighted_quantile(values: np.ndarray, weights: np.ndarray | None, tau: float) -> float:
    """The least value with a share tau of the weight at or below it. NumPy takes weights only from version 2."""
    if weights is None:
        return np.quantile(values, tau, method="inverted_cdf")
    order = np.argsort(values)
    below = weights[order].cumsum()
    return values[order[np.searchsorted(below / below[-1], tau)]]
