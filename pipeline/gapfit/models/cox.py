"""Cox's proportional hazards model, with Efron's (1977) treatment of tied times."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gapfit.models.base import Estimate, Response, information_criteria
from gapfit.models.columns import Columns, PlainColumns, add_rows, row_blocks
from gapfit.models.deviance import Deviance, Tangent
from gapfit.models.links import linear_predictor
from gapfit.models.newton import Point, maximize
from gapfit.models.regression import Regression, rows_with_weight, usable_start
from gapfit.models.survival import ROLES, event_flags, require_events, survival_statistics

_LOSS_PIECES = 10


class Cox(Regression):
    """hazard(t) = baseline(t) · exp((x − centre) @ beta). It predicts that relative hazard.

    `nuisance` holds the `centre`, which is the mean row of the fit, and the baseline's `cumulative_hazard` at
    the event `times`. `loglik` is the partial log-likelihood.
    """

    outcome = "time"
    twin = "PHReg"
    has_intercept = False
    has_deviance = True
    roles = ROLES
    links = ("log",)
    log_link_ratio = "hazard ratio"
    loss_name = "survival_loss"

    def for_scoring(self, nuisance: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The baseline hazard has a step at each training row's time. Its deciles are all that the loss reads."""
        steps = np.unique(np.linspace(0, len(nuisance["times"]) - 1, _LOSS_PIECES + 1).round().astype(int))
        return nuisance | {name: nuisance[name][steps] for name in ("times", "cumulative_hazard")}

    def mean_nuisance(self, each: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Baseline hazards are step functions, which must first share their steps."""
        times = np.unique(np.concatenate([one["times"] for one in each]))
        shared = [one | {"times": times, "cumulative_hazard": _baseline_at(times, one)} for one in each]
        return super().mean_nuisance(shared)

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        sets, names = _RiskSets(response), columns.names
        warm = columns.from_design(start.params) if (start := usable_start(start, names)) else None
        cold, times = np.zeros(columns.size), columns.times
        optimum = maximize(lambda params: sets.at(columns, times(params)), columns.rows, cold, warm, times)
        statistics, nuisance = sets.describe(response, columns.design, times(optimum.params), columns.size)
        estimate = self._conclude(optimum, columns, response, statistics, nuisance=nuisance)
        # The information comes from the events, however many rows are censored.
        return replace(estimate, df_residual=min(estimate.df_residual, max(len(sets.failed) - columns.size, 1.0)))

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.duration.hazard_regression import PHReg, PHRegResults

        self._twin_lacks(weights=response.weights)
        model = PHReg(y, x, event_flags(response), ties="efron")
        result = model.fit(start_params=estimate.params)
        if "cov_type" in errors:  # its own sandwich ignores Efron's ties, and is NaN if a row is never at risk
            model.groups = response.cluster
            result = PHRegResults(model, result.params, estimate.covariance, covariance_type="robust")
        return result

    def deviance(self, response: Response) -> Deviance:
        return _PartialDeviance(response)

    def shift(self, estimate: Estimate) -> float:
        return -float(linear_predictor(estimate.nuisance["centre"][None], estimate.params)[0])

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        eta = x @ estimate.params + self.shift(estimate)
        expected = _baseline_at(response.y, estimate.nuisance) * np.exp(np.minimum(eta, 300))
        return response.weigh(event_flags(response) * eta - expected)

    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        x, response, _ = rows_with_weight(x, response)
        return _RiskSets(response).unscaled_loglik(x @ estimate.params)

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        """Minus the log-likelihood of each row's time, which is a proper score.

        A step function gives a new event time no density, so the baseline hazard is made constant on each of a
        few intervals that hold equal numbers of event times. The last of them never ends.
        """
        times, hazard = estimate.nuisance["times"], estimate.nuisance["cumulative_hazard"]
        knots = np.unique(np.linspace(0, len(times) - 1, _LOSS_PIECES + 1)[1:].round().astype(int))
        knots = knots[times[knots] > 0] if times[-1] > 0 else knots
        knots = knots[: max(len(knots) - 1, 1)]  # the last steps rest on a handful of rows
        times, hazard = np.r_[0, times[knots]], np.r_[0, hazard[knots]]
        rates = np.maximum(np.diff(hazard) / np.maximum(np.diff(times), 1e-100), 1e-300)
        piece = (np.searchsorted(times, response.y) - 1).clip(0, len(rates) - 1)
        baseline = hazard[piece] + rates[piece] * (response.y - times[piece])
        return baseline * predictions - event_flags(response) * (np.log(rates[piece]) + np.log(predictions))

    def actual_and_expected(
        self, response: Response, predictions: np.ndarray, estimate: Estimate
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Events, against the hazard that has built up by each row's time.

        A scorer keeps few of the baseline's steps, and a tied event lies anywhere within its own. So a row's hazard is
        known only to be between two steps, and is taken where the totals agree best.
        """
        times, hazard = estimate.nuisance["times"], np.append(0, estimate.nuisance["cumulative_hazard"])
        step, event = np.searchsorted(times, response.y), event_flags(response)
        least, most = hazard[step] * predictions, hazard[np.minimum(step + 1, len(times))] * predictions
        part = response.weigh(event - least).sum() / (response.weigh(most - least).sum() or 1)
        return {"number of events": (event, least + np.clip(part, 0, 1) * (most - least))}


def _baseline_at(times: np.ndarray, nuisance: dict[str, np.ndarray]) -> np.ndarray:
    return np.append(0, nuisance["cumulative_hazard"])[np.searchsorted(nuisance["times"], times, side="right")]


class _RiskSets:
    """Who is at risk at each event time. After one sort, every sum over them takes linear time.

    A row's `slot` counts the distinct event times up to its own, so it is at risk in slots 1 to that. Of d events
    tied in a slot, Efron takes the r-th to find a `share` r/d of their risk already gone.
    """

    def __init__(self, response: Response) -> None:
        self.event = require_events(response)
        self._mean_weight = response.mean_weight
        self.weights = response.relative_weights
        order = np.argsort(response.y)
        self.failed = order[self.event[order]]
        self.times, first, ties = np.unique(response.y[self.failed], return_index=True, return_counts=True)
        self.slot = np.empty(len(order), np.intp)
        self.slot[order] = np.searchsorted(self.times, response.y[order], side="right")
        self._failed_slot = self.slot[self.failed]
        self.share = (np.arange(len(self.failed)) - first.repeat(ties)) / ties.repeat(ties)
        self.tie_weight = (self._by_slot(self.weights[self.failed])[1:] / ties).repeat(ties)
        self._tied = np.flatnonzero(ties > 1) + 1
        # Slots without a tie share row 0 of the sums over ties, which is only ever multiplied by zero.
        self._tie_row = np.r_[0, np.cumsum(ties > 1) * (ties > 1)]

    def _by_slot(self, of_events: np.ndarray) -> np.ndarray:
        return np.bincount(self._failed_slot, of_events, len(self.times) + 1)

    def _risks(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Each row's weighted risk, the risk that each event competes with, and the partial log-likelihood."""
        eta = eta - eta.max()
        risk = self.weights * np.exp(eta)
        at_risk = np.bincount(self.slot, risk)[::-1].cumsum()[::-1]
        competing = at_risk[self._failed_slot] - self.share * self._by_slot(risk[self.failed])[self._failed_slot]
        return risk, competing, self.weights[self.failed] @ eta[self.failed] - self.tie_weight @ np.log(competing)

    def unscaled_loglik(self, eta: np.ndarray) -> float:
        """The partial log-likelihood under the weights as they were given."""
        return float(self._mean_weight * (self._risks(eta)[2] - self.tie_weight.sum() * np.log(self._mean_weight)))

    def cumulative_hazard(self, eta: np.ndarray) -> np.ndarray:
        """The cumulative hazard at each event time, of a row whose eta is zero."""
        return self._by_slot(self.tie_weight / self._risks(eta)[1])[1:].cumsum() * np.exp(-eta.max())

    def describe(
        self, response: Response, x: np.ndarray, eta: np.ndarray, size: float
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """The statistics and the nuisance of a fit that has `size` coefficients. As in R, BIC counts the events."""
        loglik, null = (self.unscaled_loglik(each) for each in (eta, np.zeros(len(eta))))
        statistics = survival_statistics(response, eta, loglik, null)
        hazard = self.cumulative_hazard(eta - eta.mean())
        nuisance = {"centre": x.mean(axis=0), "times": self.times, "cumulative_hazard": hazard}
        return statistics | information_criteria(loglik, size, len(self.failed)), nuisance

    def expected_events(self, risk: np.ndarray, competing: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each row's expected events, and the sums over each slot's events of share ** j / competing."""
        rate = [self._by_slot(self.tie_weight * self.share**j / competing) for j in range(2)]
        return risk * (rate[0].cumsum()[self.slot] - self.event * rate[1][self.slot]), rate

    def at(self, columns: Columns | PlainColumns, eta: np.ndarray) -> Point:
        """The partial log-likelihood at a linear predictor, with its derivatives in the coefficients of `columns`."""
        risk, competing, loglik = self._risks(eta)
        expected, rate = self.expected_events(risk, competing)
        square = [self._by_slot(self.tie_weight * self.share**j / competing**2) for j in range(3)]
        martingale = self.weights * self.event - expected
        tied, tie_row = self._tied, self._tie_row

        @cache
        def moments() -> tuple[np.ndarray, np.ndarray]:
            """The sums of risk · z over each slot's rows at risk, and over each tie's events."""
            at_risk, failing = (np.zeros((len(slots) + 1, columns.size)) for slots in (self.times, tied))
            for rows in row_blocks(columns.rows, columns.size):
                block = columns.block(rows) * risk[rows, None]
                add_rows(at_risk, self.slot[rows], block)
                add_rows(failing, tie_row[self.slot[rows]] * self.event[rows], block)
            np.cumsum(at_risk[::-1], axis=0, out=at_risk[::-1])
            return at_risk, failing

        def blend(of_all: np.ndarray, of_failing: np.ndarray, slots: np.ndarray) -> np.ndarray:
            at_risk, failing = moments()
            return of_all[slots, None] * at_risk[slots] - of_failing[slots, None] * failing[tie_row[slots]]

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            at_risk, failing = moments()
            information = columns.gram(np.maximum(expected, 0))
            rounding = 1e-14 * information.diagonal()
            for slots in row_blocks(len(at_risk), columns.size):
                block = at_risk[slots] * np.sqrt(square[0][slots, None])
                information -= block.T @ block
            cross = blend(square[1], square[2] / 2, tied).T @ failing[1:]
            information += cross + cross.T
            real = information.diagonal() > rounding  # what the subtraction leaves of a monotone term is noise
            return columns.project(martingale), information * np.outer(real, real)

        @cache
        def residual_parts() -> tuple[np.ndarray, np.ndarray]:
            """For each slot, the mean z that has accrued with the hazard, and the weight of its events."""
            accrued = square[0][:, None] * moments()[0]
            accrued[tied] = blend(square[0], square[1], tied)
            return accrued.cumsum(axis=0, out=accrued), np.maximum(self._by_slot(self.tie_weight), 1e-300)

        def scores(rows: slice) -> np.ndarray:
            """The score residuals of Therneau and Grambsch (2000)."""
            (accrued, failed_weight), slot, own = residual_parts(), self.slot[rows], risk[rows, None]
            mean = (
                blend(rate[0], rate[1], slot) * (self.weights[rows] * self.event[rows] / failed_weight[slot])[:, None]
            )
            spared = self.event[rows, None] * blend(square[1], square[2], slot)
            return columns.block(rows) * martingale[rows, None] + own * (accrued[slot] - spared) - mean

        return Point(loglik, derivatives, scores)


class _PartialDeviance(Deviance):
    """Twice what the partial log-likelihood lacks of its bound, at which the rows that fail hold all the risk."""

    is_additive = False
    can_separate = True

    def __init__(self, response: Response) -> None:
        super().__init__(response)
        self._sets = sets = _RiskSets(response)
        failing = sets._by_slot(sets.weights[sets.failed])[sets._failed_slot]
        self._weight, self._bound = response.mean_weight, -sets.tie_weight @ np.log(failing * (1 - sets.share))

    def at(self, eta: np.ndarray) -> Tangent:
        sets, weight = self._sets, self._weight
        risk, competing, loglik = sets._risks(eta)
        return Tangent(
            float(2 * weight * (self._bound - loglik)),
            weight * (sets.weights * sets.event - sets.expected_events(risk, competing)[0]),
            lambda x: weight * sets.at(PlainColumns(x), eta).derivatives()[1],
            lambda changes: np.ptp(changes, axis=1),
        )

    def loglik(self, deviance: float) -> float:
        return float(self._weight * (self._bound - self._sets.tie_weight.sum() * np.log(self._weight)) - deviance / 2)

    def describe(
        self, x: np.ndarray, params: np.ndarray, size: float
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        return self._sets.describe(self.response, x, x @ params, size)
