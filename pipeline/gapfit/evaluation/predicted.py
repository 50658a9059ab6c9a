"""Predictions for rows whose outcome is known, with what is needed to judge them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gapfit.evaluation.figures import HeldOut
from gapfit.models import Estimate, Family, Response
from gapfit.models.survival import event_flags


@dataclass(frozen=True)
class Predicted:
    """One model's predictions. A row that it refuses has NaN for all but `actual`.

    Attributes
    ----------
    values, losses
        The predictions, and the family's loss before any weight.
    actual, expected
        Shape (n, k): what happened and what the model expects, whose totals agree if it is right. That is the outcome,
        the event of a survival time, or being in the tail of a quantile. Of more than two classes, each has a column.
    """

    values: np.ndarray
    losses: np.ndarray
    actual: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, family: Family, response: Response, values: np.ndarray, estimate: Estimate) -> "Predicted":
        """From the predictions of a fit."""
        if not len(values):
            return cls(values, np.empty(0), *np.empty((2, 0, values.shape[1] if values.ndim > 1 else 1)))
        if family.support.censored:
            pairs = [_events_and_hazards(family, response, values, estimate)]
        else:
            pairs = list(family.actual_and_expected(response, values, estimate).values())
        actual, expected = (
            np.array([p[side] for p in pairs], float).reshape(len(pairs), len(values)).T for side in (0, 1)
        )
        return cls(values, losses_of(family, response, values, estimate), actual, expected)

    @classmethod
    def joined(cls, parts: Sequence["Predicted"]) -> "Predicted":
        """The rows of several, one after another."""
        parts = [part for part in parts if len(part.values)] or parts
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def take(self, rows: np.ndarray) -> "Predicted":
        """The same for some rows, given by position or by mask."""
        return Predicted(*(values[rows] for values in vars(self).values()))

    def variance(self, family: Family, held: HeldOut, dispersion: float | None = None) -> np.ndarray:
        """Shape (n, k): the variance of each row's weighted `actual` if the model is right."""
        scale = self.dispersion(family, held) if dispersion is None else dispersion
        return scale * held.weights[:, None] * self._unit_variance(family, held)

    def dispersion(self, family: Family, held: HeldOut) -> float:
        """Pearson's, for a count or an amount. The variance of anything else follows from its mean."""
        if family.support.censored or is_share(family):
            return 1.0
        squares = (self.actual - self.expected) ** 2 / np.maximum(self._unit_variance(family, held), 1e-300)
        return float(held.weights @ squares[:, 0] / max(held.size, 1))

    def _unit_variance(self, family: Family, held: HeldOut) -> np.ndarray:
        expected, support = self.expected, family.support
        if support.censored:
            return expected
        if is_share(family):
            return expected * (1 - expected)
        power = 1 if support.whole else getattr(family, "power", 0)
        return np.abs(expected) ** power / np.reshape(family.per_exposure(held.response), (-1, 1))


def _events_and_hazards(
    family: Family, response: Response, values: np.ndarray, estimate: Estimate
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's event, and the hazard that has built up by its time, which is its loss if it is censored.

    Where the baseline hazard has steps, tied events are spread since the time before, as Efron does.
    """
    event, y = event_flags(response) * 1.0, response.y
    if "times" in estimate.nuisance:
        times, place = np.unique(y, return_inverse=True)
        early = np.diff(times, prepend=0) * (1 - 1 / np.maximum(np.bincount(place, event), 1)) / 2
        y = y - event * early[place]
    return event, losses_of(family, replace(response, y=y, event=np.zeros(len(y))), values, estimate)


def is_share(family: Family) -> bool:
    """Whether what is expected of a row is a probability."""
    return family.support.is_probability or not (family.predicts_mean or family.support.censored)


def is_scored(predictions: np.ndarray) -> np.ndarray:
    """Mask of the rows that have a prediction."""
    return np.isfinite(predictions if predictions.ndim == 1 else predictions[:, 0])


def losses_of(family: Family, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
    """The family's loss before any weight, shape (n,): NaN for a row with no outcome or no prediction."""
    known = is_scored(predictions) & ~np.isnan(response.y)
    losses = np.full(len(known), np.nan)
    if known.any():
        losses[known] = family.loss(response.take(known), predictions[known], estimate)
    return losses
