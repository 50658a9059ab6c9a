"""What a study's weights stand for, which decides the model's own errors, and how much evidence a row is.

The errors are right for counts of rows and for variance weights. For sampling weights they are too small, by a factor
of a hundred if a row stands for ten thousand, and the sandwich is right. But the sandwich is far too wide for counts.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtr

from gapfit.core.records import Event
from gapfit.design import learn_for_rows
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError, FitError
from gapfit.fitting.mixed_weights import require_equal_sampling_weights, variances_ignore_weights
from gapfit.models import Family, Response
from gapfit.models.glm import GeneralisedLinear

_COUNTS = "counts of rows"
_SMALL = 5  # a count of rows that is no more than this is a small one
_SHARED = 0.25  # of a table's weight, the least that is in rows whose predictors some other row has too
_MATERIAL = 1.1  # a ratio of variances
_OVERDISPERSED = 10  # times Poisson's variance, which under sampling weights is about their mean


@dataclass(frozen=True)
class Weighting:
    """The `errors` that suit the weights, whether these are `sampled` ones or `counts`, and what to tell the user.

    A unit of weight is `worth` so many observations. In a `grouped` table they are separate ones, which folds divide.
    """

    errors: str
    sampled: bool = False
    counts: bool = False
    events: tuple[Event, ...] = ()
    worth: float = 1.0
    grouped: bool = False

    def observations(self, response: Response) -> np.ndarray | None:
        """How many observations each row of a grouped table counts. None for any other table."""
        return response.weigh(np.full(len(response.y), self.worth)) if self.grouped else None


def has_dispersion(family: Family) -> bool:
    """Whether the outcome's variance has a free scale, so that the weights' own unit says nothing."""
    return family.has_dispersion if isinstance(family, GeneralisedLinear) else family.support.unbounded


def read_weights(problem: Problem) -> Weighting:
    """What the study's weights stand for, as far as its rows and its `errors` tell."""
    study, family = problem.study, problem.family
    if not study.weights or not family.has_robust_errors:
        return Weighting("robust" if study.errors == "robust" else "model")
    response = problem.response().take(problem.has_outcome)
    weights, grouped = response.weigh(np.ones(len(response.y))), _is_grouped(problem, response)
    declared = study.errors == "model"
    found = Weighting("model", counts=_are_whole(weights)) if declared else _for_errors(problem, response, grouped)
    if grouped:
        worth = max(1 / response.mean_weight, 1.0)  # shares of a total are at least a row each
    elif not found.sampled and has_dispersion(family):
        worth = 1 / response.mean_weight
    elif not found.sampled and (declared or _is_rate(family, response)):
        worth = 1.0
    else:  # Kish's effective size; also for small counts, so that a fit does not turn on whether one is 5 or 6
        worth = weights.sum() / (weights @ weights)
    return replace(found, worth=float(worth), grouped=grouped)


def _is_rate(family: Family, response: Response) -> bool:
    return family.support.whole and bool((response.y % 1).any())


def _for_errors(problem: Problem, response: Response, grouped: bool) -> Weighting:
    """Tell sampling weights from the others, and refuse those that a random term cannot take."""
    study, family, mixed = problem.study, problem.family, problem.formula.random
    if mixed and has_dispersion(family):
        sampled, other = variances_ignore_weights(problem), "variance weights"
    elif isinstance(family, GeneralisedLinear) and family.has_dispersion:
        sampled, other = _residuals_ignore_weights(problem, family, response), "variance weights"
    elif family.support.unbounded:  # it has no variance of its own to be weighted, as a quantile has not
        return Weighting("robust")
    elif _is_rate(family, response):
        sampled, other = not _are_exposures(problem, response), "the exposures of a rate"
    else:
        sampled, other = not _are_counts(response, grouped), _COUNTS
    if mixed and sampled:
        require_equal_sampling_weights(problem, other)
    counts = other == _COUNTS and not sampled
    if study.errors == "robust":
        return Weighting("robust", sampled, counts)
    event = partial(Event, "weights", column=study.weights)
    if sampled:
        said = f"{study.weights!r} is read as sampling weights, so the errors are robust. If it holds {other}, set "
        return Weighting("robust", True, False, (event(said + "`errors: model`."),))
    advice = "put a `cluster` in place of the random term" if mixed else "set `errors: robust`"
    said = f"{study.weights!r} is read as {other}. If it holds sampling weights, {advice}."
    return Weighting("model", False, counts, (event(said),))


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.allclose(values, values.round(), rtol=0, atol=0.01))


def _rounding(values: np.ndarray) -> float:
    """Half a unit of the last decimal that any of the values has."""
    exact = (places for places in range(7) if np.allclose(values, values.round(places), rtol=2e-7, atol=0))
    return 0.5 / 10 ** next(exact, 7)


def _are_exposures(problem: Problem, response: Response) -> bool:
    """Whether each rate times its weight is a count of events, as nearly as the decimals of the two allow.

    Under large weights any product is that near to a whole number, so they must also vary about as counts do.
    """
    weights, events = response.weigh(np.ones(len(response.y))), response.weigh(response.y)
    if _are_whole(events):
        return True
    slack = weights * _rounding(response.y) + response.y * _rounding(weights)
    if (np.abs(events - events.round()) > slack + 0.01).any() or (means := _fitted(problem, response)) is None:
        return False
    return bool(weights @ (response.y - means) ** 2 <= _OVERDISPERSED * means.sum())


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
    df = (len(sizes) - 1) * (outcomes - 1)
    return bool(pearson <= df / 10 or chdtr(df, pearson) < 1e-4)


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
