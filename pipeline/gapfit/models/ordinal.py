"""Cumulative-link regression for an ordered outcome: proportional odds, or ordered probit."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, logit, ndtri

from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Products, WorkingColumns
from gapfit.models.levels import LevelFamily, LevelsPresent, labelled_levels
from gapfit.models.links import linear_predictor
from gapfit.models.newton import Optimum, Point
from gapfit.models.regression import Extent, Reported

_NEVER = 40.0  # how far out a threshold is put if no row lies beyond it
_FAR = 1e100  # stands for infinity, but can be squared and multiplied by zero


class Ordinal(LevelFamily):
    """P(y ≤ j) = inverse link(threshold_j − x @ beta) (McCullagh 1980), with observed-information errors.

    The parameters are the coefficients, then the thresholds. A level with no rows has zero width.
    """

    outcome = "ordered"
    twin = "OrderedModel"
    has_intercept = False
    links = ("logit", "probit")

    def _terms(self, names: Sequence[str], levels: tuple[str, ...]) -> list[str]:
        return [*names, *(f"{low}|{high}" for low, high in pairwise(levels))]

    def _starts(
        self, columns: WorkingColumns, levels: LevelsPresent, params: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        shares = np.cumsum(levels.totals)[:-1] / levels.totals.sum()
        cold = np.r_[np.zeros(columns.size), (logit if self.link == "logit" else ndtri)(shares)]
        if params is None:
            return cold, None
        slopes = columns.from_design(params)
        return cold, np.r_[slopes, params[len(columns.names) + levels.present[:-1]] - columns.centre @ slopes]

    def _predictors(self, columns: Products, params: np.ndarray) -> np.ndarray:
        return columns.times(params[: columns.size])

    def _summarise(self, optimum: Optimum, columns: WorkingColumns, levels: LevelsPresent, extent: Extent) -> Estimate:
        terms = self._terms(columns.names, levels.declared)
        reported = _reported(optimum.params, terms, columns, levels, len(columns.names))
        statistics = levels.statistics(optimum.point.loglik * extent.mean_weight)
        return self._conclude(optimum, columns, extent, statistics, reported, events=levels.events)

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.miscmodels.ordinal_model import OrderedModel
        from statsmodels.tools.numdiff import approx_fprime, approx_hess

        self._twin_lacks(weights=response.weights)
        model = OrderedModel(labelled_levels(y, response), x, distr=self.link)
        slopes, thresholds = np.split(estimate.params, [x.shape[1]])
        cuts = model.transform_reverse_threshold_params(np.r_[np.unique(thresholds), np.inf])
        # Its own finite differences ignore the columns' units, which puts an income's standard error 10% out.
        steps = 3e-4 / np.r_[x.abs().max(), np.ones(len(cuts))]
        model.hessian = partial(approx_hess, f=model.loglike, epsilon=steps)
        model.score = partial(approx_fprime, f=model.loglike, epsilon=steps, centered=True)
        model.score_obs = partial(approx_fprime, f=model.loglikeobs, epsilon=steps, centered=True)
        return model.fit(np.r_[slopes, cuts], "newton", disp=False, **errors)

    def _log_between(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """The log of the probability between two bounds, from the nearer tail so that it keeps its digits."""
        log_cdf = log_ndtr if self.link == "probit" else _log_expit
        near, far = log_cdf(np.minimum(upper, -lower)), log_cdf(np.minimum(lower, -upper))
        with np.errstate(divide="ignore"):
            return near + np.log(np.where(lower < upper, -np.expm1(far - near), 0))

    def _log_density(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the density, and its slope."""
        if self.link == "probit":
            return -(z**2 + np.log(2 * np.pi)) / 2, -z
        return 2 * _log_expit(np.abs(z)) - np.abs(z), -np.tanh(z / 2)

    def _at(self, columns: Products, codes: np.ndarray, weights: np.ndarray, params: np.ndarray) -> Point:
        cuts = len(params) - columns.size
        lower, upper = _bounds(params[columns.size :], codes, columns.times(params[: columns.size]))
        loglik = self._log_between(lower, upper)
        (below, below_bend), (above, above_bend) = self._log_density(lower), self._log_density(upper)
        below, above = np.exp(below - loglik), np.exp(above - loglik)

        def by_threshold(of_lower: np.ndarray, of_upper: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
            """Put each row's two weighted values under its two thresholds: shape (rows, thresholds)."""
            own = codes[rows]
            table, each = np.zeros((len(own), cuts + 2)), np.arange(len(own))
            table[each, own], table[each, own + 1] = of_lower * weights[rows], of_upper * weights[rows]
            return table[:, 1:-1]

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(codes, values * weights, cuts + 1)

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            low, high, both = below * (below + below_bend), above * (above - above_bend), -below * above
            slopes = columns.gram(np.maximum(low + high + 2 * both, 0) * weights)
            cross = -columns.project(by_threshold(low + both, high + both))
            beside = np.diag(total(both)[1:-1], 1)
            thresholds = np.diag(total(low)[1:] + total(high)[:-1]) + beside + beside.T
            gradient = np.r_[columns.project((below - above) * weights), total(above)[:-1] - total(below)[1:]]
            return gradient, np.block([[slopes, cross], [cross.T, thresholds]])

        def scores(rows: slice) -> np.ndarray:
            slopes = columns.block(rows) * ((below[rows] - above[rows]) * weights[rows])[:, None]
            return np.hstack([slopes, by_threshold(-below[rows], above[rows], rows)])

        return Point(weights @ loglik, derivatives, scores)

    def _own_log_probability(self, x: np.ndarray, codes: np.ndarray, estimate: Estimate) -> np.ndarray:
        slopes, thresholds = np.split(estimate.params, [x.shape[1]])
        return self._log_between(*_bounds(np.sort(thresholds), codes, x @ slopes))

    def predict(self, x: np.ndarray, estimate: Estimate, offset: np.ndarray | None = None) -> np.ndarray:
        slopes, thresholds = np.split(estimate.params, [x.shape[1]])
        every = np.arange(len(thresholds) + 1)
        eta = linear_predictor(x, slopes)[:, None]
        return np.exp(self._log_between(*_bounds(np.sort(thresholds), every, eta)))


def _log_expit(z: np.ndarray) -> np.ndarray:
    return np.minimum(z, 0) - np.log1p(np.exp(-np.minimum(np.abs(z), 700)))


def _bounds(thresholds: np.ndarray, codes: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range of the latent error that puts each row in its level."""
    edges = np.concatenate([[-_FAR], thresholds, [_FAR]])
    return edges[codes] - eta, edges[codes + 1] - eta


def _reported(
    params: np.ndarray, terms: list[str], columns: WorkingColumns, levels: LevelsPresent, width: int
) -> Reported:
    """The coefficients and a threshold for each pair of declared levels, present or not."""
    each = np.arange(len(terms) - width)
    fitted = np.searchsorted(levels.present, each, side="right") - 1
    within = fitted.clip(0, len(levels.present) - 2)
    jacobian = np.zeros((len(terms), len(params)))
    jacobian[:width, : columns.size] = columns.to_design()
    jacobian[width:, : columns.size] = columns.centre
    jacobian[width + each, columns.size + within] = 1
    values = jacobian @ params
    values[width:] += _NEVER * (fitted - within)
    absent = {terms[width + j]: levels.absence for j in each[fitted != within]}
    return Reported(terms, [*range(width), *[-1] * len(each)], values, jacobian, absent)
