"""Cox's proportional hazards model, with Efron's (1977) treatment of tied times."""

from collections.abc import Iterator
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
from gapfit.models.strata import accumulate, rows_by_stratum, time_ranks
from gapfit.models.survival import ROLES, event_flags, require_events, survival_statistics

_LOSS_PIECES = 10

Baseline = tuple[np.ndarray, np.ndarray]
"""Event times, and the cumulative hazard at each."""


class Cox(Regression):
    """hazard(t) = baseline(t) · exp((x − centre) @ beta + offset). It predicts that relative hazard.

    `nuisance` holds the `centre`, which is the mean row of the fit, and the baseline's `cumulative_hazard` at
    the event `times`. Each stratum has both again, with its number after their names; the first
    pair is then of all strata together, and serves any other. `loglik` is the partial log-likelihood.
    """

    outcome = "time"
    twin = "PHReg"
    has_intercept = False
    has_deviance = True
    roles = ROLES | {"offset", "strata"}
    links = ("log",)
    log_link_ratio = "hazard ratio"
    loss_name = "survival_loss"

    def for_scoring(self, nuisance: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The baseline hazard has a step at each training row's time. Its deciles are all that the loss reads."""
        kept = dict(nuisance)
        for suffix in _suffixes(nuisance):
            times, hazard = _baseline(nuisance, suffix)
            steps = np.unique(np.linspace(0, len(times) - 1, _LOSS_PIECES + 1).round().astype(int))[: len(times)]
            kept |= _named(suffix, times[steps], hazard[steps])
        return kept

    def mean_nuisance(self, each: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Baseline hazards are step functions, which must first share their steps."""
        shared = [dict(one) for one in each]
        for suffix in _suffixes(each[0]):
            baselines = [_baseline(one, suffix) for one in each]
            times = np.unique(np.concatenate([own for own, _ in baselines]))
            for one, baseline in zip(shared, baselines, strict=True):
                one |= _named(suffix, times, _hazard_at(times, baseline))
        return super().mean_nuisance(shared)

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        sets, names, x = _RiskSets(response), columns.names, columns.design
        if response.stratum is not None:  # only differences within a stratum count, so a column with none is aliased
            _, firsts, which = np.unique(response.stratum, return_index=True, return_inverse=True)
            columns = Columns(x - x[firsts[which]], names, implied=True)
            columns.aliased = {
                j: why.replace("in the rows fitted", "within strata") for j, why in columns.aliased.items()
            }
        warm = columns.from_design(start.params) if (start := usable_start(start, names)) else None
        cold, times = np.zeros(columns.size), columns.times
        optimum = maximize(lambda params: sets.at(columns, times(params)), columns.rows, cold, warm, times)
        eta = times(optimum.params) if response.stratum is None else x @ (columns.to_design() @ optimum.params)
        statistics, nuisance = sets.describe(response, x, eta, columns.size)
        estimate = self._conclude(optimum, columns, response, statistics, nuisance=nuisance)
        # The information comes from the events, however many rows are censored.
        return replace(estimate, df_residual=min(estimate.df_residual, max(len(sets.failed) - columns.size, 1.0)))

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.duration.hazard_regression import PHReg, PHRegResults

        self._twin_lacks(weights=response.weights)
        model = PHReg(y, x, event_flags(response), strata=response.stratum, offset=response.offset, ties="efron")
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
        eta, expected = eta if response.offset is None else eta + response.offset, np.empty(len(eta))
        for rows, baseline in _by_baseline(response, estimate):
            expected[rows] = _hazard_at(response.y[rows], baseline) * np.exp(np.minimum(eta[rows], 300))
        return response.weigh(event_flags(response) * eta - expected)

    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        x, response, _ = rows_with_weight(x, response)
        return _RiskSets(response).unscaled_loglik(x @ estimate.params)

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        """Minus the log-likelihood of each row's time, which is a proper score.

        A step function gives a new event time no density, so the baseline hazard is made constant on each of a
        few intervals that hold equal numbers of event times. The last of them never ends.
        """
        built_up, rate = np.empty((2, len(predictions)))
        for rows, baseline in _by_baseline(response, estimate):
            usable = baseline if len(baseline[0]) else _baseline(estimate.nuisance, "")  # no event yet is no guarantee
            built_up[rows], rate[rows] = _smoothed(response.y[rows], usable)
        return built_up * predictions - event_flags(response) * (np.log(rate) + np.log(predictions))

    def actual_and_expected(
        self, response: Response, predictions: np.ndarray, estimate: Estimate
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Events, against the hazard that has built up by each row's time.

        A scorer keeps few of the baseline's steps, and a tied event lies anywhere within its own. So a row's hazard is
        known only to be between two steps, and is taken where the totals agree best.
        """
        event, (least, most) = event_flags(response), np.empty((2, len(predictions)))
        for rows, (times, hazard) in _by_baseline(response, estimate):
            step = np.searchsorted(times, response.y[rows])
            least[rows], most[rows] = (
                np.r_[0, hazard][np.array([step, np.minimum(step + 1, len(times))])] * predictions[rows]
            )
        part = response.weigh(event - least).sum() / (response.weigh(most - least).sum() or 1)
        return {"number of events": (event, least + np.clip(part, 0, 1) * (most - least))}


def _suffixes(nuisance: dict[str, np.ndarray]) -> list[str]:
    """What follows the names of each baseline's arrays: nothing, or a stratum's number."""
    return [name.removeprefix("times") for name in nuisance if name.startswith("times")]


def _named(suffix: str, times: np.ndarray, hazard: np.ndarray) -> dict[str, np.ndarray]:
    return {f"times{suffix}": times, f"cumulative_hazard{suffix}": hazard}


def _baseline(nuisance: dict[str, np.ndarray], suffix: str) -> Baseline:
    suffix = suffix if f"times{suffix}" in nuisance else ""
    return nuisance[f"times{suffix}"], nuisance[f"cumulative_hazard{suffix}"]


def _by_baseline(response: Response, estimate: Estimate) -> Iterator[tuple[np.ndarray | slice, Baseline]]:
    """The rows of each stratum, with its baseline."""
    if response.stratum is None:
        yield slice(None), _baseline(estimate.nuisance, "")
    else:
        for number, rows in rows_by_stratum(response.stratum).items():
            yield rows, _baseline(estimate.nuisance, f" {number}")


def _hazard_at(when: np.ndarray, baseline: Baseline) -> np.ndarray:
    return np.append(0, baseline[1])[np.searchsorted(baseline[0], when, side="right")]


def _smoothed(when: np.ndarray, baseline: Baseline) -> tuple[np.ndarray, np.ndarray]:
    """The cumulative hazard and the hazard at some times, if that is constant on each of a few intervals."""
    times, hazard = baseline
    knots = np.unique(np.linspace(0, len(times) - 1, _LOSS_PIECES + 1)[1:].round().astype(int))
    knots = knots[times[knots] > 0] if times[-1] > 0 else knots
    knots = knots[: max(len(knots) - 1, 1)]  # the last steps rest on a handful of rows
    times, hazard = np.r_[0, times[knots]], np.r_[0, hazard[knots]]
    rates = np.maximum(np.diff(hazard) / np.maximum(np.diff(times), 1e-100), 1e-300)
    piece = (np.searchsorted(times, when) - 1).clip(0, len(rates) - 1)
    return hazard[piece] + rates[piece] * (when - times[piece]), rates[piece]


class _RiskSets:
    """Who is at risk at each event time. After one sort, every sum over them takes linear time.

    From 1, the slots are the distinct event times of one stratum after another. A row's `slot` is the last of its
    stratum's that it lasts until, or else 0, and it is at risk in that one and those before. Of d events tied in a
    slot, Efron takes the r-th to find a `share` r/d of their risk already gone.
    """

    def __init__(self, response: Response) -> None:
        self.event = require_events(response)
        self._mean_weight = response.mean_weight
        self.weights = response.relative_weights
        self._offset = 0.0 if response.offset is None else response.offset
        rank, starts = time_ranks(response.y, response.stratum)
        self.failed = np.flatnonzero(self.event)[np.argsort(rank[self.event])]
        ranks, first, ties = np.unique(rank[self.failed], return_index=True, return_counts=True)
        self.times = response.y[self.failed[first]]
        slots = np.searchsorted(ranks, np.arange(rank.max() + 1), side="right")
        before = np.searchsorted(ranks, starts)  # how many slots the earlier strata have
        self.slot = np.where(slots > before.repeat(np.diff(starts, append=len(slots))), slots, 0)[rank]
        self._starts = np.unique(np.r_[0, before + 1])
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
        eta = eta + self._offset
        eta -= eta.max()
        risk = self.weights * np.exp(eta)
        at_risk = accumulate(np.bincount(self.slot, risk), self._starts, backward=True)
        competing = at_risk[self._failed_slot] - self.share * self._by_slot(risk[self.failed])[self._failed_slot]
        return risk, competing, self.weights[self.failed] @ eta[self.failed] - self.tie_weight @ np.log(competing)

    def unscaled_loglik(self, eta: np.ndarray) -> float:
        """The partial log-likelihood under the weights as they were given."""
        return float(self._mean_weight * (self._risks(eta)[2] - self.tie_weight.sum() * np.log(self._mean_weight)))

    def cumulative_hazard(self, eta: np.ndarray) -> np.ndarray:
        """The cumulative hazard at each event time, of a row whose eta and offset are zero."""
        steps = self._by_slot(self.tie_weight / self._risks(eta)[1])
        return accumulate(steps, self._starts)[1:] * np.exp(-np.max(eta + self._offset))

    def baselines(self, response: Response, eta: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays of `Cox`'s nuisance that hold the baseline hazards."""
        hazard = self.cumulative_hazard(eta)
        if response.stratum is None:
            return _named("", self.times, hazard)
        together, strata = replace(response, stratum=None), np.empty(len(self.times), np.int64)
        found, strata[self._failed_slot - 1] = (
            _RiskSets(together).baselines(together, eta),
            response.stratum[self.failed],
        )
        eventless = dict.fromkeys(np.unique(response.stratum).tolist(), np.empty(0, np.intp))
        for number, slots in (eventless | rows_by_stratum(strata)).items():
            found |= _named(f" {number}", self.times[slots], hazard[slots])
        return found

    def describe(
        self, response: Response, x: np.ndarray, eta: np.ndarray, size: float
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """The statistics and the nuisance of a fit that has `size` coefficients. As in R, BIC counts the events."""
        loglik, null = (self.unscaled_loglik(each) for each in (eta, np.zeros(len(eta))))
        statistics = survival_statistics(response, eta + self._offset, loglik, null)
        nuisance = {"centre": x.mean(axis=0), **self.baselines(response, eta - eta.mean())}
        return statistics | information_criteria(loglik, size, len(self.failed)), nuisance

    def expected_events(self, risk: np.ndarray, competing: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each row's expected events, and the sums over each slot's events of share ** j / competing."""
        rate = [self._by_slot(self.tie_weight * self.share**j / competing) for j in range(2)]
        return risk * (accumulate(rate[0].copy(), self._starts)[self.slot] - self.event * rate[1][self.slot]), rate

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
            return accumulate(at_risk, self._starts, backward=True), failing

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
            return accumulate(accrued, self._starts), np.maximum(self._by_slot(self.tie_weight), 1e-300)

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
