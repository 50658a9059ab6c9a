"""Held-out figures, each with every row's influence on it.

A figure's error is, to first order, the sum of the rows' influences. So one formula gives every standard error,
also for the difference between two variants and for rows that come in groups. For the AUC it is DeLong's (1988).
The errors cover the sampling of the held-out rows, not of the rows that trained the models.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import logit

from gapfit.errors import FitError
from gapfit.models import Family, Response
from gapfit.models.binomial import Binomial
from gapfit.models.columns import Columns
from gapfit.models.gaussian import Gaussian
from gapfit.models.links import LEAST_PROBABILITY
from gapfit.models.poisson import Poisson
from gapfit.models.survival import concordant_pairs
from gapfit.study import ModelSettings

_CANONICAL: dict[str, type[Gaussian | Binomial | Poisson]] = {"identity": Gaussian, "logit": Binomial, "log": Poisson}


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
        return np.ones(len(self.fold)) if response.offset is None or response.levels else np.exp(response.offset)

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


def measure(family: Family, held: HeldOut, predictions: np.ndarray, losses: np.ndarray) -> dict[str, Figure]:
    """The metrics that suit a family, its loss first. One that these rows leave undefined is NaN."""
    y, support = held.response.y, family.support

    @cache
    def area() -> Figure:
        return gini(held, predictions / held.exposure, y, 1 - y if support.classes else held.exposure)

    def rmse() -> Figure:
        square = held.mean((y - predictions) ** 2)
        return Figure(square.value**0.5, square.influence / (2 * square.value**0.5 or 1))

    metrics: dict[str, Callable[[], Figure]] = {
        "auc": lambda: Figure((1 + area().value) / 2, area().influence / 2),
        "gini": area,
        "rmse": rmse,
        "accuracy": lambda: held.mean(predictions.argmax(axis=1) == y),
        "concordance": lambda: concordance(held, family.risk(predictions)),
        "share_below": lambda: held.mean(y < predictions),
        "calibration_slope": lambda: calibration_slope(held, predictions, support.scale),
    }
    with np.errstate(all="ignore"):
        return {family.loss_name: held.mean(losses)} | {name: metrics[name]() for name in support.metrics}


def gini(held: HeldOut, score: np.ndarray, amount: np.ndarray, base: np.ndarray) -> Figure:
    """Twice the area between the diagonal and the curve of `amount` against `base`, with rows ordered by `score`.

    Claims against exposure give the ordered Lorenz curve. Ones against zeros give the ROC curve, and 2·AUC − 1.
    """
    amount, base = held.weights * amount, held.weights * base

    def sums(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rank, a, b = np.unique(score[rows], return_inverse=True)[1], amount[rows], base[rows]
        return a * _lead(rank, b) - b * _lead(rank, a), a * b.sum() + b * a.sum()

    return held.over_pairs(sums)


def _lead(rank: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """For each row, the mass that ranks below it less the mass that ranks above it."""
    at_rank = np.bincount(rank, mass)
    return (2 * at_rank.cumsum() - at_rank - at_rank.sum())[rank]


def concordance(held: HeldOut, risk: np.ndarray) -> Figure:
    """Harrell's C."""
    return held.over_pairs(lambda rows: concordant_pairs(held.response.take(rows), risk[rows]))


def calibration_slope(held: HeldOut, predictions: np.ndarray, scale: str) -> Figure:
    """The slope of the outcome on the prediction: 1 is right, and less means predictions that are too extreme.

    The regression is logistic on the log-odds for a binary outcome, linear for a signed one, and otherwise
    log-linear on the log of the predicted rate. It is taken within folds: a fold with high outcomes was predicted
    from rows with low ones, which would pull a weak model's slope down.
    """
    y, weights = held.response.y, held.weights
    if scale == "logit":
        start = score = logit(predictions.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
    elif scale == "identity":
        start = score = predictions
    else:
        start = np.log(predictions)
        score = start - np.log(held.exposure)
    sizes = np.ones(len(y)) if held.counts is None else held.counts
    centred = score - (np.bincount(held.fold, sizes * score) / np.bincount(held.fold, sizes))[held.fold]
    spread, undefined = centred.std(), Figure(np.nan, np.full(len(y), np.nan))
    if not (spread > 1e-10 * np.abs(score).max() and np.ptp(y) > 0):
        return undefined
    # With the predictions as an offset, the coefficient is the slope's distance from 1.
    columns = Columns(np.column_stack([np.ones(len(y)), centred / spread]), ["Intercept", "slope"])
    response = Response(y - start, weights=weights) if scale == "identity" else Response(y, (), start, weights)
    try:
        optimum = _CANONICAL[scale](ModelSettings()).solve(columns, response, np.zeros(2)).optimum
    except FitError:
        return undefined
    if optimum.diverging.size or optimum.point.scores is None:
        return undefined
    influence = optimum.point.scores(slice(None)) @ optimum.inverse[1]
    return Figure(float(1 + optimum.params[1] / spread), influence / spread)


def deciles(held: HeldOut, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """Tenths of the weight and exposure, highest prediction first. Equal predictions stay together."""
    base, rate = held.weights * held.exposure, predictions / held.exposure
    rank = np.unique(-rate, return_inverse=True)[1]
    tenth = np.minimum(5 * (1 + _lead(rank, base) / base.sum()), 9).astype(np.intp)
    size, predicted, observed = (
        np.bincount(tenth, values) for values in (base, held.weights * predictions, held.weights * held.response.y)
    )
    used = np.flatnonzero(size)
    size, predicted, observed = size[used], predicted[used], observed[used]
    with np.errstate(all="ignore"):
        captured = observed.cumsum() / observed.sum()
        return {
            "decile": used + 1,
            "n_rows": np.bincount(tenth, held.counts)[used].round().astype(np.int64),
            "predicted": predicted / size,
            "observed": observed / size,
            "lift": observed / size / (observed.sum() / size.sum()),
            "cumulative_lift": captured / (size.cumsum() / size.sum()),
            "captured": captured,
        }
