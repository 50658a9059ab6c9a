"""Figures on held-out rows, each with every row's influence on it.

A figure's error is, to first order, the sum of the rows' influences. So one formula gives every standard error,
also for the difference between two variants and for rows that come in groups. For the AUC it is DeLong's (1988).
The errors cover the sampling of the held-out rows, not of the rows that trained the models.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gapfit.models import Response


@dataclass(frozen=True)
class Figure:
    """A value, and each row's influence on it, shape (n,)."""

    value: float
    influence: np.ndarray

    @classmethod
    def ratio(cls, above: np.ndarray, below: np.ndarray, rows_in_a_term: int = 1) -> "Figure":
        """One sum over another. If they run over pairs, each row brings the sum over the pairs that it is in."""
        value = above.sum() / below.sum()
        return cls(float(value), rows_in_a_term * (above - value * below) / below.sum())

    def __sub__(self, other: "Figure") -> "Figure":
        return Figure(self.value - other.value, self.influence - other.influence)

    def std_error(self, groups: np.ndarray | None = None, counts: np.ndarray | None = None) -> float:
        """The standard error, where rows that share a code in `groups` are not independent.

        Without groups, a row may stand for `counts` observations, which share its influence.
        """
        totals = self.influence if groups is None else np.bincount(groups, self.influence)[np.bincount(groups) > 0]
        sizes = counts if groups is None and counts is not None else np.ones(len(totals))
        n = sizes.sum()
        return float(np.sqrt(totals @ (totals / sizes) * n / (n - 1))) if n > 1 else np.nan


@dataclass(frozen=True)
class HeldOut:
    """Held-out rows' outcomes, with each one's fold, its group's code and, in a grouped table, its observations."""

    response: Response
    fold: np.ndarray
    groups: np.ndarray | None
    counts: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "HeldOut":
        groups, counts = (None if each is None else each[rows] for each in (self.groups, self.counts))
        return HeldOut(self.response.take(rows), self.fold[rows], groups, counts)

    @property
    def size(self) -> int:
        """How many observations the rows are."""
        return len(self.fold) if self.counts is None else round(self.counts.sum())

    @property
    def independent(self) -> int:
        """How many of the rows, observations or groups are independent."""
        return self.size if self.groups is None else len(np.flatnonzero(np.bincount(self.groups)))

    def std_error(self, figure: Figure) -> float:
        """Of a figure on these rows."""
        return figure.std_error(self.groups, self.counts)

    @property
    def weights(self) -> np.ndarray:
        """The rows' weights, which are 1 if the study has none."""
        return self.response.weigh(np.ones(len(self.fold)))

    @property
    def exposure(self) -> np.ndarray:
        """The rows' exposures, likewise. A probability is not per unit of anything."""
        response = self.response
        is_probability = response.levels or response.trials is not None
        exposure = response.implied_exposure if response.exposure is None else response.exposure
        return np.ones(len(self.fold)) if exposure is None or is_probability else exposure

    @property
    def base(self) -> np.ndarray:
        """What a rate is a rate of: each row's weight times its exposure."""
        return self.weights * self.exposure

    def mean(self, values: np.ndarray) -> Figure:
        """The weighted mean."""
        return Figure.ratio(self.weights * values, self.weights)

    def over_pairs(self, sums: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> Figure:
        """A ratio of sums over pairs of rows from one fold: across folds it would compare different models."""
        above, below = np.empty((2, len(self.fold)))
        for fold in np.flatnonzero(np.bincount(self.fold)):
            rows = np.flatnonzero(self.fold == fold)
            above[rows], below[rows] = sums(rows)
        return Figure.ratio(above, below, 2)
