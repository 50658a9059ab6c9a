"""What the ordinal and multinomial families share: an outcome that is one of several levels."""

from abc import abstractmethod

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.errors import listing
from gapfit.models.base import Estimate, Response
from gapfit.models.links import LEAST_PROBABILITY
from gapfit.models.regression import Regression, require_variation


class LevelsPresent:
    """The outcome's levels that occur in the rows. A fit sees only those.

    Attributes
    ----------
    present, totals
        Their positions among the declared levels, and their total weights.
    codes
        Each row's level, as a position in `present`.
    """

    def __init__(self, response: Response) -> None:
        require_variation(response)
        declared = response.y.astype(np.intp)
        totals = np.bincount(declared, response.weights, len(response.levels))
        self.present = np.flatnonzero(totals)
        self.totals = totals[self.present]
        self.codes = (np.cumsum(totals > 0) - 1)[declared]
        absent = [level for level, total in zip(response.levels, totals, strict=True) if not total]
        self.absence = f"The outcome is never {listing(absent)} in the rows fitted, so that is never predicted."
        self.events: tuple[Event, ...] = (Event("absent_level", self.absence),) if absent else ()

    def statistics(self, loglik: float) -> dict[str, float]:
        """The log-likelihood, that of the levels' shares alone, and McFadden's R²."""
        null = self.totals @ np.log(self.totals / self.totals.sum())
        return {"r_squared": 1 - loglik / null, "loglik": loglik, "null_loglik": null, "deviance": -2 * loglik}


def labelled_levels(y: pd.Series, response: Response) -> pd.Series:
    """The outcome's codes as an ordered categorical of the levels that occur."""
    levels = pd.Categorical.from_codes(y.astype(int), response.levels, ordered=True)
    return pd.Series(levels.remove_unused_categories(), y.index, name=y.name)


class LevelFamily(Regression):
    """A family whose prediction is a probability for each level."""

    loss_name = "log_loss"

    @abstractmethod
    def _own_log_probability(self, x: np.ndarray, codes: np.ndarray, estimate: Estimate) -> np.ndarray:
        """The log of the probability of each row's own level."""

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        own = self._own_log_probability(x, response.y.astype(np.intp), estimate)
        return response.weigh(np.maximum(own, -1e100))  # a level that the fit never saw is impossible

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        own = predictions[np.arange(len(predictions)), response.y.astype(np.intp)]
        return -np.log(np.maximum(own, LEAST_PROBABILITY))
