"""Multinomial logistic regression for an outcome whose levels have no order."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.limits import TERMS, require_at_most
from gapfit.core.records import Event
from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Products, WorkingColumns
from gapfit.models.levels import LevelFamily, LevelsPresent, labelled_levels
from gapfit.models.links import linear_predictor
from gapfit.models.newton import Optimum, Point
from gapfit.models.regression import Extent, Reported


class Multinomial(LevelFamily):
    """log(P(y = j) / P(y = reference)) = x @ beta_j. The reference is the first level that has rows.

    The parameters run level by level, from the second declared one. `nuisance["present"]` is 0 for a level
    with no rows, whose probability is zero, and 1 for the others.
    """

    outcome = "nominal"
    twin = "MNLogit"
    links = ("logit",)

    def _terms(self, names: Sequence[str], levels: tuple[str, ...]) -> list[str]:
        require_at_most((len(levels) - 1) * len(names), TERMS, "multinomial terms", "Merge levels of the outcome.")
        return [f"{level}: {name}" for level in levels[1:] for name in names]

    def _starts(
        self, columns: WorkingColumns, levels: LevelsPresent, params: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        fitted = levels.present[1:] - 1
        cold = np.zeros((len(fitted), columns.size))
        if columns.has_intercept:
            cold[:, 0] = np.log(levels.totals[1:] / levels.totals[0])
        if params is None:
            return cold.ravel(), None
        return cold.ravel(), columns.from_design(params.reshape(len(levels.declared) - 1, -1)[fitted].T).T.ravel()

    def _at(self, columns: Products, codes: np.ndarray, weights: np.ndarray, params: np.ndarray) -> Point:
        return _at(columns, codes, weights, params)

    def _predictors(self, columns: Products, params: np.ndarray) -> np.ndarray:
        return _log_odds(columns, params)

    def _summarise(self, optimum: Optimum, columns: WorkingColumns, levels: LevelsPresent, extent: Extent) -> Estimate:
        declared, names, width, fitted = levels.declared, columns.names, len(columns.names), levels.present[1:] - 1
        others, terms = declared[1:], self._terms(names, declared)
        reason, events = levels.absence, levels.events
        if levels.present[0]:
            reference = f"The reference level is {declared[levels.present[0]]!r}, the first that has rows."
            reason, events = f"{reason} {reference}", (Event("reference_level", reference), *events)
        absent = {f"{others[j]}: {name}": reason for j in set(range(len(others))) - set(fitted) for name in names}
        jacobian = np.kron(np.eye(len(others))[:, fitted], columns.to_design())
        reported = Reported(terms, [*range(width)] * len(others), jacobian @ optimum.params, jacobian, absent)
        statistics = levels.statistics(optimum.point.loglik * extent.mean_weight)
        nuisance = {"present": np.isin(np.arange(len(declared)), levels.present).astype(float)}
        return self._conclude(optimum, columns, extent, statistics, reported, nuisance=nuisance, events=events)

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.api import MNLogit

        self._twin_lacks(weights=response.weights)
        return MNLogit(labelled_levels(y, response), x).fit(estimate.params, disp=False, **errors)

    def _own_log_probability(self, x: np.ndarray, codes: np.ndarray, estimate: Estimate) -> np.ndarray:
        return _log_probabilities(x, estimate)[codes, np.arange(len(x))]

    def predict(self, x: np.ndarray, estimate: Estimate, offset: np.ndarray | None = None) -> np.ndarray:
        return np.exp(_log_probabilities(x, estimate)).T


def _log_probabilities(x: np.ndarray, estimate: Estimate) -> np.ndarray:
    present = estimate.nuisance["present"]
    slopes = estimate.params.reshape(len(present) - 1, x.shape[1])
    eta = np.array([np.zeros(len(x)), *(linear_predictor(x, own) for own in slopes)])
    eta[present == 0] = -np.inf
    return _log_softmax(eta)


def _log_softmax(eta: np.ndarray) -> np.ndarray:
    """Log-probabilities from log-odds, shape (levels, n). Python's `sum` adds in one order for any n."""
    eta = eta - eta.max(axis=0)
    return eta - np.log(sum(np.exp(eta)))


def _log_odds(columns: Products, params: np.ndarray) -> np.ndarray:
    """Shape (levels, n), with zeros for the reference."""
    others = len(params) // max(columns.size, 1)
    eta = np.zeros((others + 1, columns.rows))
    eta[1:] = columns.times(params.reshape(others, columns.size).T).T
    return eta


def _at(columns: Products, codes: np.ndarray, weights: np.ndarray, params: np.ndarray) -> Point:
    logs = _log_softmax(_log_odds(columns, params))
    count, size = len(logs), columns.size
    probability = np.exp(logs)
    residual = ((codes == np.arange(1, count)[:, None]) - probability[1:]) * weights

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        # Built from pairs of levels, the information needs no 1 − p, which loses its digits under separation.
        information = np.zeros((count, size, count, size))
        for j, k in combinations(range(count), 2):
            gram = columns.gram(probability[j] * probability[k] * weights)
            information[j, :, k] = information[k, :, j] = -gram
            information[j, :, j] += gram
            information[k, :, k] += gram
        return columns.project(residual.T).T.ravel(), information[1:, :, 1:].reshape(len(params), len(params))

    def scores(rows: slice) -> np.ndarray:
        block = columns.block(rows)
        return np.hstack([block * own[rows, None] for own in residual])

    return Point(weights @ logs[codes, np.arange(columns.rows)], derivatives, scores)
