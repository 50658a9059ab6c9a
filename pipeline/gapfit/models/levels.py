"""What the ordinal and multinomial families share: an outcome that is one of several levels."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.errors import listing
from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Columns, Products, WorkingColumns
from gapfit.models.links import LEAST_PROBABILITY
from gapfit.models.newton import Optimum, Point, maximize
from gapfit.models.regression import Extent, Regression, require_variation, usable_start


class LevelsPresent:
    """The outcome's levels that occur in the rows. A fit sees only those.

    `present` and `totals` are their positions among the `declared` levels, and their total weights.
    """

    def __init__(self, declared: tuple[str, ...], totals: np.ndarray) -> None:
        self.declared, self.present = declared, np.flatnonzero(totals)
        self.totals = totals[self.present]
        absent = [level for level, total in zip(declared, totals, strict=True) if not total]
        self.absence = f"The outcome is never {listing(absent)} in the rows fitted, so that is never predicted."
        self.events: tuple[Event, ...] = (Event("absent_level", self.absence),) if absent else ()

    def codes(self, response: Response) -> np.ndarray:
        """Each row's level, as a position in `present`."""
        return np.searchsorted(self.present, response.y)

    def statistics(self, loglik: float) -> dict[str, float]:
        """The log-likelihood, that of the levels' shares alone, and McFadden's R²."""
        null = self.totals @ np.log(self.totals / self.totals.sum())
        return {"r_squared": 1 - loglik / null, "loglik": loglik, "null_loglik": null, "deviance": -2 * loglik}


def level_totals(response: Response) -> np.ndarray:
    """The weight of the rows in each declared level."""
    return np.bincount(response.y.astype(np.intp), response.weights, len(response.levels))


def labelled_levels(y: pd.Series, response: Response) -> pd.Series:
    """The outcome's codes as an ordered categorical of the levels that occur."""
    levels = pd.Categorical.from_codes(y.astype(int), response.levels, ordered=True)
    return pd.Series(levels.remove_unused_categories(), y.index, name=y.name)


class LevelFamily(Regression):
    """A family whose prediction is a probability for each level."""

    loss_name = "log_loss"

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        require_variation(response)
        levels = LevelsPresent(response.levels, level_totals(response))
        start = usable_start(start, self._terms(columns.names, response.levels))
        cold, warm = self._starts(columns, levels, start.params if start else None)
        at = partial(self._at, columns, levels.codes(response), response.relative_weights)
        optimum = maximize(at, columns.rows, cold, warm, partial(self._predictors, columns))
        return self._summarise(optimum, columns, levels, Extent.of(response, optimum))

    @abstractmethod
    def _terms(self, names: Sequence[str], levels: tuple[str, ...]) -> list[str]:
        """The parameters' names, for a design's columns and the outcome's levels."""

    @abstractmethod
    def _starts(
        self, columns: WorkingColumns, levels: LevelsPresent, params: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The working parameters of a model with no slopes, and those for the reported `params` if any are given."""

    @abstractmethod
    def _at(self, columns: Products, codes: np.ndarray, weights: np.ndarray, params: np.ndarray) -> Point:
        """The log-likelihood at some working parameters."""

    @abstractmethod
    def _predictors(self, columns: Products, params: np.ndarray) -> np.ndarray:
        """The rows' linear predictors."""

    @abstractmethod
    def _summarise(self, optimum: Optimum, columns: WorkingColumns, levels: LevelsPresent, extent: Extent) -> Estimate:
        """The estimate at a maximum."""

    @abstractmethod
    def _own_log_probability(self, x: np.ndarray, codes: np.ndarray, estimate: Estimate) -> np.ndarray:
        """The log of the probability of each row's own level."""

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        own = self._own_log_probability(x, response.y.astype(np.intp), estimate)
        return response.weigh(np.maximum(own, -1e100))  # a level that the fit never saw is impossible

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        own = predictions[np.arange(len(predictions)), response.y.astype(np.intp)]
        return -np.log(np.maximum(own, LEAST_PROBABILITY))
