"""How well predictions agree with outcomes. The comparison and the evaluation of a published model both use these."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import logit

from gapfit.errors import FitError
from gapfit.evaluation.figures import Figure, HeldOut
from gapfit.evaluation.predicted import Predicted
from gapfit.models import Family, Response
from gapfit.models.binomial import Binomial
from gapfit.models.columns import Columns
from gapfit.models.gaussian import Gaussian
from gapfit.models.links import LEAST_PROBABILITY
from gapfit.models.poisson import Poisson
from gapfit.models.survival import concordant_pairs
from gapfit.study import ModelSettings

_CANONICAL: dict[str, type[Gaussian | Binomial | Poisson]] = {"identity": Gaussian, "logit": Binomial, "log": Poisson}
_TOP = 0.1
_POINTS = 201


def measure(family: Family, held: HeldOut, predicted: Predicted) -> dict[str, Figure]:
    """The metrics that suit a family, its loss first. One that these rows leave undefined is NaN."""
    y, support, predictions = held.response.y, family.support, predicted.values

    @cache
    def area() -> Figure:
        return gini_of(family, held, predictions, y)

    def rmse() -> Figure:
        square = held.mean((y - predictions) ** 2)
        return Figure(square.value**0.5, square.influence / (2 * square.value**0.5 or 1))

    metrics: dict[str, Callable[[], Figure]] = {
        "auc": lambda: Figure((1 + area().value) / 2, area().influence / 2),
        "gini": area,
        "ks": lambda: ks(held, predictions),
        "brier": lambda: held.mean(y * (1 - predictions) ** 2 + (1 - y) * predictions**2),  # y may be a share of trials
        "lift": lambda: lift(held, predictions / held.exposure),
        "rmse": rmse,
        "accuracy": lambda: held.mean(predictions.argmax(axis=1) == y),
        "concordance": lambda: concordance(held, family.risk(predictions)),
        "share_below": lambda: held.mean(y < predictions),
        "calibration_slope": lambda: calibration_slope(held, predictions, support.scale),
        "actual_over_expected": lambda: Figure.ratio(
            held.weights * predicted.actual[:, 0], held.weights * predicted.expected[:, 0]
        ),
    }
    with np.errstate(all="ignore"):
        return {family.loss_name: held.mean(predicted.losses)} | {name: metrics[name]() for name in support.metrics}


def gini_of(family: Family, held: HeldOut, predictions: np.ndarray, y: np.ndarray) -> Figure:
    """The Gini of some outcomes. With the predictions as `y`, it is the Gini to expect if they are right."""
    return gini(held, predictions / held.exposure, y, 1 - y if family.support.is_probability else held.exposure)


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


def roc_curve(held: HeldOut, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's step on the ROC curve, and the shares of the non-events and of the events up to each step."""
    step, events = _steps(held, predictions), held.weights * held.response.y
    false, true = (np.bincount(step, mass).cumsum() / mass.sum() for mass in (held.weights - events, events))
    return step, false, true


def roc_points(held: HeldOut, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """Enough points of the ROC curve to draw it, or none if there is only one class."""
    with np.errstate(all="ignore"):
        false, true = (np.r_[0, shares] for shares in roc_curve(held, predictions)[1:])
    along = (false + true) / 2
    shown = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _POINTS))) if along[-1] > 0 else np.arange(0)
    return {"false_positive_rate": false[shown], "true_positive_rate": true[shown]}


def _steps(held: HeldOut, score: np.ndarray) -> np.ndarray:
    """Ranks from the highest score down. Each fold has a model of its own, so a row counts by its place in its fold."""
    if len(folds := np.flatnonzero(np.bincount(held.fold))) > 1:
        score, base = score.copy(), held.base
        for rows in (np.flatnonzero(held.fold == fold) for fold in folds):
            score[rows] = _lead(np.unique(score[rows], return_inverse=True)[1], base[rows]) / base[rows].sum()
    return np.unique(-score, return_inverse=True)[1]


def ks(held: HeldOut, predictions: np.ndarray) -> Figure:
    """Kolmogorov and Smirnov's distance between the predictions for the events and for the non-events.

    Its error is that of the two shares at the cut-off where they differ most.
    """
    step, false, true = roc_curve(held, predictions)
    widest, events = np.abs(true - false).argmax(), held.weights * held.response.y
    above = step <= widest
    high, low = (Figure.ratio(mass * above, mass) for mass in (events, held.weights - events))
    return high - low if high.value >= low.value else low - high


def lift(held: HeldOut, rate: np.ndarray) -> Figure:
    """The outcome's rate in the tenth of the exposure that is predicted highest, over its rate in all."""
    step, base, amount = _steps(held, rate), held.base, held.weights * held.response.y
    size = np.bincount(step, base) / base.sum()
    before = size.cumsum() - size

    def within(share: float) -> np.ndarray:
        return np.clip((share - before) / size, 0, 1)[step]  # rows that tie at the edge are shared out

    top, near = within(_TOP), within(1.5 * _TOP) - within(0.5 * _TOP)
    captured = Figure.ratio(top * amount, amount)
    # A row also moves the edge of that tenth, which lets in or pushes out rows at the rate near the edge.
    edge = (near @ amount) / (near @ base) * (top - _TOP) * base / amount.sum()
    return Figure(captured.value / _TOP, (captured.influence - edge) / _TOP)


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
    base, rate = held.base, predictions / held.exposure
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
