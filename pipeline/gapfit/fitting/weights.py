"""What a study's weights stand for, which decides the model's own errors, and how much evidence a row is.

The errors are right for counts of rows and for variance weights. For sampling weights they are too small, by a factor
of a hundred if a row stands for ten thousand, and the sandwich is right. But the sandwich is far too wide for counts.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtr

from gapfit.core.records import Event
from gapfit.design import learn_for_rows
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError, FitError
from gapfit.fitting.mixed_weights import require_suitable_weights, variances_ignore_weights
from gapfit.models import Family, Response
from gapfit.models.glm import GeneralisedLinear

_KINDS = {"sampling": "sampling weights", "counts": "counts of rows", "variance": "variance weights or exposures"}
_SAY = "set `weights_are` to `sampling`, `counts` or `variance`"
_PERIODS = (1, 12, 52, 365, 365.25)  # how many of an exposure's units may make the year of its rate
_SMALL = 5  # a count of rows that is no more than this is a small one
_SHARED = 0.25  # of a table's weight, the least that is in rows whose predictors some other row has too
_MATERIAL = 1.1  # a ratio of variances
_OVERDISPERSED = 10  # times Poisson's variance, which under sampling weights is about their mean


@dataclass(frozen=True)
class Weighting:
    """The `errors` that suit the weights, their `kind` as in the study's `weights_are`, and what to tell the user.

    A unit of weight is `worth` so many observations. In a `grouped` table they are separate ones, which folds divide.
    """

    errors: str
    kind: str = "variance"
    events: tuple[Event, ...] = ()
    worth: float = 1.0
    grouped: bool = False

    @property
    def sampled(self) -> bool:
        """Whether a weight says how many members of a population its one observation stands for."""
        return self.kind == "sampling"

    @property
    def counts(self) -> bool:
        """Whether a weight of 2 counts its row twice."""
        return self.kind == "counts"

    def observations(self, response: Response) -> np.ndarray | None:
        """How many observations each row of a grouped table counts. None for any other table."""
        return response.weigh(np.full(len(response.y), self.worth)) if self.grouped else None


def has_dispersion(family: Family) -> bool:
    """Whether the outcome's variance has a free scale, so that the weights' own unit says nothing."""
    return family.has_dispersion if isinstance(family, GeneralisedLinear) else family.support.unbounded


def read_weights(problem: Problem) -> Weighting:
    """What the study's weights stand for: what it says they do, or else what its rows and its `errors` tell."""
    study, family = problem.study, problem.family
    if not study.weights or not family.has_robust_errors:
        return Weighting("robust" if study.errors == "robust" else "model")
    response = problem.response().take(problem.has_outcome)
    weights = response.weigh(np.ones(len(response.y)))
    grouped = study.weights_are == "counts" if study.weights_are else _is_grouped(problem, response)
    kind = study.weights_are or _kind(problem, response, grouped)
    require_suitable_weights(problem, kind)
    # Days, say, where the rate is by the year. The model's own errors would count each day as a year.
    unit = (_exposure_unit(problem, response) if kind == "variance" and _is_rate(family, response) else None) or 1.0
    if grouped:
        worth = max(1 / response.mean_weight, 1.0)  # shares of a total are at least a row each
    elif kind == "variance":
        worth = 1 / response.mean_weight if has_dispersion(family) else unit
    elif study.errors == "model" and kind == "counts":
        worth = 1.0
    else:  # Kish's effective size; also for small counts, so that a fit does not turn on whether one is 5 or 6
        worth = weights.sum() / (weights @ weights)
    robust = kind == "sampling" or unit != 1 or _has_no_variance(family)
    errors = ("robust" if robust else "model") if study.errors == "auto" else study.errors
    said = f"{study.weights!r} is read as {_KINDS[kind]}{', so the errors are robust' * (kind == 'sampling')}. "
    guessed = study.errors == "auto" and not study.weights_are
    unsure = kind == "counts" and not grouped  # small whole numbers could as well be sampling weights
    events = (Event("weights", f"{said}If that is wrong, {_SAY}.", study.weights, warns=unsure),) if guessed else ()
    return Weighting(errors, kind, events, float(worth), grouped)


def _is_rate(family: Family, response: Response) -> bool:
    return family.support.whole and bool((response.y % 1).any())


def _has_no_variance(family: Family) -> bool:
    """Whether the outcome has no variance of its own to be weighted, as a quantile has not."""
    return family.support.unbounded and not isinstance(family, GeneralisedLinear)


def _kind(problem: Problem, response: Response, grouped: bool) -> str:
    """The kind of weights that a study does not declare. Its `errors` say whether they are sampling weights."""
    study, family, mixed = problem.study, problem.family, problem.formula.random
    weights = response.weigh(np.ones(len(response.y)))
    if _is_rate(family, response):
        return "variance" if study.errors == "model" or _exposure_unit(problem, response) else "sampling"
    if not has_dispersion(family):
        if study.errors == "model":
            return "counts" if _are_whole(weights) else "variance"
        return "counts" if _are_counts(response, grouped) and (mixed or study.errors == "auto") else "sampling"
    if study.errors == "model":
        return "variance"
    if mixed:
        return "sampling" if variances_ignore_weights(problem) else "variance"
    if grouped and study.errors == "auto" and _are_whole(weights):
        return "counts"
    if not isinstance(family, GeneralisedLinear):
        return "variance"
    return "sampling" if _residuals_ignore_weights(problem, family, response) else "variance"


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.allclose(values, values.round(), rtol=0, atol=0.01))


def _rounding(values: np.ndarray) -> float:
    """Half a unit of the last decimal that any of the values has."""
    exact = (places for places in range(7) if np.allclose(values, values.round(places), rtol=2e-7, atol=0))
    return 0.5 / 10 ** next(exact, 7)


def _exposure_unit(problem: Problem, response: Response) -> float | None:
    """The factor that makes each rate times its weight a count of events, as nearly as their decimals allow.

    Under large weights any product is that near to a whole number, so they must also vary about as counts do.
    """
    weights, events = response.weigh(np.ones(len(response.y))), response.weigh(response.y)
    slack = weights * _rounding(response.y) + response.y * _rounding(weights)
    for period in reversed(_PERIODS):
        counts, rough = events / period, slack / period
        near = (np.abs(counts - counts.round()) <= rough + 0.01).all() and (period == 1 or counts.max() > 0.5)
        if near and (_are_whole(counts) or np.median(rough) < 0.1):
            return 1 / period
    if not near or (means := _fitted(problem, response)) is None:
        return None
    return 1.0 if weights @ (response.y - means) ** 2 <= _OVERDISPERSED * means.sum() else None


def _outcomes(response: Response) -> np.ndarray:
    """A code for each row's outcome, with its event."""
    codes = pd.factorize(response.y)[0]
    return codes if response.event is None else pd.factorize(2 * codes + response.event)[0]


def _are_counts(response: Response, grouped: bool) -> bool:
    """Counts are whole, and are either all small or those of a grouped table."""
    weights = response.weigh(np.ones(len(response.y)))
    return not (weights % 1).any() and (grouped or bool(weights.max() <= _SMALL and not _follow_outcome(response)))


def _follow_outcome(response: Response) -> bool:
    """Whether the outcome alone decides the weights, as when cases and controls are sampled at different rates."""
    weights = pd.Series(response.relative_weights)
    by_outcome = weights.groupby(_outcomes(response)).nunique()
    return bool(weights.nunique() > 1 and by_outcome.max() == 1 and len(by_outcome) < len(weights))


def _is_grouped(problem: Problem, response: Response) -> bool:
    """Whether the table has a row for each outcome of a group, and leaves it to the weights to say how common it is.

    Rows with the same predictors then have each outcome equally often, also if the formula omits a grouping column.
    Separate observations are never much more even than chance, by Pearson's statistic, unless controls were matched to
    cases.
    """
    if _follow_outcome(response):
        return False
    names = [*problem.formula.predictors, *filter(None, [problem.study.group, problem.study.exposure])]
    rows = pd.DataFrame({"": np.zeros(len(response.y))} | {n: problem.table[n][problem.has_outcome] for n in names})
    group = rows.groupby(list(rows), dropna=False, sort=False).ngroup().to_numpy()
    shared = np.bincount(group)[group] > 1
    if not shared.any() or response.relative_weights @ shared < _SHARED * len(shared):
        return False
    cells = pd.DataFrame({"group": group, "outcome": _outcomes(response)})[shared].value_counts(sort=False)
    sizes, outcomes = cells.groupby("group").sum(), cells.index.get_level_values("outcome").nunique()
    if not 1 < outcomes <= max(shared.sum() / 2, _SMALL):  # values that all differ are no categories
        return False
    pearson = (outcomes * (cells**2).groupby("group").sum() / sizes - sizes).sum()
    df = len(sizes) * (outcomes - 1)
    if pearson < 1e-9 or chdtr(df, pearson) < 1e-4:
        return True
    if pearson <= df / 10 and problem.study.errors == "auto" and _are_whole(response.weigh(np.ones(len(group)))):
        raise DataError(
            f"{problem.study.weights!r} could hold the counts of a table with a few rows absent, or the sampling "
            f"weights of an even split, and the errors depend on which. To say, {_SAY}."
        )
    return False


def _residuals_ignore_weights(problem: Problem, family: GeneralisedLinear, response: Response) -> bool:
    """Whether the weighted squared residuals grow with the weights, as they do not under variance weights.

    `ratio` is the sandwich variance of a mean over the model's. It is about 1 for variance weights, and about Kish's
    design effect for sampling weights, so the nearer of the two decides.
    """
    if (means := _fitted(problem, response)) is None:  # the sandwich is right for both
        return True
    weights = response.relative_weights
    squares = weights * family.per_exposure(response) * (response.y - means) ** 2 / means**family.power
    return bool(weights @ squares > max(_MATERIAL, np.sqrt(np.mean(weights**2))) * squares.sum())


def _fitted(problem: Problem, response: Response) -> np.ndarray | None:
    """The means of the rows that have an outcome, under the informative coding. None if that cannot be fitted."""
    family = problem.family
    try:
        coding = learn_for_rows(problem, problem.has_outcome, informative=True)
        x = coding.matrix(problem.table.take(problem.has_outcome))
        return family.predict(x, family.fit(x, coding.names, replace(response, cluster=None)), response.offset)
    except (DataError, FitError):
        return None
