"""Weibull regression for times that may be censored, as an accelerated failure time model."""

import math
from functools import partial

import numpy as np

from gapfit.errors import FitError
from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Columns, Products, WorkingColumns
from gapfit.models.newton import Point, maximize
from gapfit.models.regression import Regression, Reported, require_spare_rows, require_variation, usable_start
from gapfit.models.survival import ROLES, event_flags, require_events, survival_statistics

_LOG_LOG_2 = math.log(math.log(2))


class Weibull(Regression):
    """log(time) = x @ beta + scale · W, where exp(W) is exponential, as in R's `survreg`.

    It predicts the median time. The last parameter is `Log(scale)`; the Weibull shape is 1 / scale. The fit is in
    beta / scale and 1 / scale, in which the log-likelihood is concave (Burridge 1981).
    """

    outcome = "time"
    roles = ROLES
    links = ("log",)
    log_link_ratio = "time ratio"
    loss_name = "survival_loss"

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        event, terms = require_events(response), [*columns.names, "Log(scale)"]
        require_variation(response)
        require_spare_rows(columns)
        require_positive(response.y.min())
        n, log_time = columns.rows, np.log(response.y)
        weights = response.relative_weights
        origin = np.zeros(columns.size)
        origin[: columns.has_intercept] = log_time.mean()
        centred = log_time - columns.times(origin)

        shape = 1 / max(log_time.std(), np.ptp(log_time) / 20)
        guess = np.array([np.log(weights @ np.exp(shape * (centred - centred.max())) / (weights @ event)), shape])
        guess[0] += shape * centred.max()
        null = maximize(partial(loglik_at, Columns(np.ones((n, 1)), ["Intercept"]), centred, event, weights), n, guess)
        level = columns.regress(np.full(n, null.params[0]))
        warm = None
        if start := usable_start(start, terms):
            warm = np.r_[columns.from_design(start.params) - origin, 1] * np.exp(-start.params[-1])
        at = partial(loglik_at, columns, centred, event, weights)
        optimum = maximize(at, n, np.r_[level, null.params[1]], warm, lambda params: columns.times(params[:-1]))

        reported = reported_at(optimum.params, columns, origin, shape)
        loglik, null_loglik = (
            response.mean_weight * (fit.point.loglik - weights @ (event * log_time)) for fit in (optimum, null)
        )
        scale = 1 / optimum.params[-1]
        statistics = survival_statistics(response, -columns.times(optimum.params[:-1] * scale), loglik, null_loglik)
        return self._conclude(optimum, columns, response, statistics | {"scale": scale}, reported)

    def shift(self, estimate: Estimate) -> float:
        return math.exp(estimate.params[-1]) * _LOG_LOG_2

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        return response.weigh(_log_density(response, x @ estimate.params[:-1], estimate.params[-1]))

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        """Minus the log-likelihood of each row's time."""
        return -_log_density(response, np.log(predictions) - self.shift(estimate), estimate.params[-1])

    def actual_and_expected(
        self, response: Response, predictions: np.ndarray, estimate: Estimate
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Events, against the hazard that has built up by each row's time. At the median that is log 2."""
        hazard = math.log(2) * (response.y / predictions) ** math.exp(-estimate.params[-1])
        return {"number of events": (event_flags(response), hazard)}


def require_positive(least: float) -> None:
    """Refuse times whose least is this."""
    if least <= 0:
        raise FitError(f"A Weibull time must be positive, but one is {least:g}. Correct it, or use 'cox'.")


def reported_at(working: np.ndarray, columns: WorkingColumns, origin: np.ndarray, shape: float) -> Reported:
    """The coefficients and the log of the scale, for times less an `origin`, whose own spread is 1 / `shape`."""
    terms = [*columns.names, "Log(scale)"]
    scale = 1 / working[-1]
    if scale * shape < 1e-6:
        raise FitError(
            "The fit did not converge: the terms give every event's time exactly, which leaves no scale to "
            "estimate. Remove any term that gives the time away, or use fewer terms."
        )
    slopes, to_design = working[:-1] * scale, columns.to_design()
    jacobian = np.zeros((len(terms), columns.size + 1))
    jacobian[:-1, :-1], jacobian[:, -1] = to_design * scale, -scale * np.r_[to_design @ slopes, 1]
    params = np.r_[to_design @ (slopes + origin), np.log(scale)]
    return Reported(terms, [*range(len(terms) - 1), -1], params, jacobian)


def _log_density(response: Response, eta: np.ndarray, log_scale: float) -> np.ndarray:
    """The log of the density at an event, and of the survival function at a censored time."""
    log_time = np.log(response.y)
    z = (log_time - eta) / np.exp(log_scale)
    return event_flags(response) * (z - log_scale - log_time) - np.exp(np.minimum(z, 300))


def loglik_at(
    columns: Products, log_time: np.ndarray, event: np.ndarray, weights: np.ndarray, params: np.ndarray
) -> Point:
    shape = params[-1]
    z = shape * log_time - columns.times(params[:-1])
    seen, expected = weights * event, weights * np.exp(z)
    residual = expected - seen
    of_shape = seen / shape - residual * log_time

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        information = np.empty((len(params), len(params)))
        information[:-1, :-1] = columns.gram(expected)
        information[-1, :-1] = information[:-1, -1] = -columns.project(expected * log_time)
        information[-1, -1] = seen.sum() / shape**2 + expected @ log_time**2
        return np.append(columns.project(residual), of_shape.sum()), information

    return Point(
        seen @ (z + np.log(shape)) - expected.sum(),
        derivatives,
        lambda rows: np.column_stack([columns.block(rows) * residual[rows, None], of_shape[rows]]),
    )
