"""What a study's weights stand for, which decides whether the model's own errors are right.

They are right for counts of rows and for variance weights. For sampling weights they are too small, by a factor of a
hundred if a row stands for ten thousand, and the sandwich is right. But the sandwich is far too wide for counts.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.design import learn_for_rows
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError, FitError
from gapfit.models import Response
from gapfit.models.glm import GeneralisedLinear

_COUNTS = "counts of rows"
_SMALL = 5  # a count of rows that is no more than this is a small one
_SOME = 0.1  # the share of small counts that no large survey's weights have
_MATERIAL = 1.1  # a ratio of variances


@dataclass(frozen=True)
class Weighting:
    """The `errors` that suit the weights, whether these are `sampled` ones or `counts`, and what to tell the user."""

    errors: str
    sampled: bool = False
    counts: bool = False
    events: tuple[Event, ...] = ()


def read_weights(problem: Problem) -> Weighting:
    """Tell sampling weights from the others. Under `errors: model` the user has said that they are none."""
    study, family = problem.study, problem.family
    if not (study.weights and family.has_robust_errors):
        return Weighting("robust" if study.errors == "robust" else "model")
    response = problem.response().take(problem.has_outcome)
    if study.errors == "model":
        return Weighting("model", counts=_are_whole(problem.table.numbers(study.weights)))
    if isinstance(family, GeneralisedLinear) and family.has_dispersion:
        sampled, other = _residuals_ignore_weights(problem, family, response), "variance weights"
    elif family.support.unbounded:  # it has no variance of its own to be weighted, as a quantile has not
        return Weighting("robust")
    elif family.support.whole and (response.y % 1).any():
        sampled, other = not _are_whole(response.weigh(response.y)), "the exposures of a rate"
    else:
        sampled, other = not _are_counts(problem, response), _COUNTS
    counts = other == _COUNTS and not sampled
    if study.errors == "robust":
        return Weighting("robust", sampled, counts)
    event = partial(Event, "weights", column=study.weights)
    if sampled:
        said = f"{study.weights!r} is read as sampling weights, so the errors are robust. If it holds {other}, set "
        return Weighting("robust", True, False, (event(said + "`errors: model`."),))
    said = f"{study.weights!r} is read as {other}. If it holds sampling weights, set `errors: robust`."
    return Weighting("model", False, counts, (event(said),))


def effective(weights: np.ndarray) -> np.ndarray:
    """Sampling weights scaled to add up to Kish's effective number of rows, for a likelihood that counts them."""
    return weights * (weights.sum() / (weights @ weights))


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.allclose(values, values.round(), rtol=0, atol=0.01))


def _are_counts(problem: Problem, response: Response) -> bool:
    """Counts are whole, and are either all small or those of a table, which has a row for each outcome of a group.

    Weights that the outcome alone decides come from sampling on it.
    """
    weights = pd.Series(response.weigh(np.ones(len(response.y))))
    if (weights % 1).any():
        return False
    names = [*problem.formula.predictors, *filter(None, [problem.study.group, problem.study.exposure])]
    rows = pd.DataFrame({"": 0} | {name: problem.table[name][problem.has_outcome] for name in names}, weights.index)
    group = rows.groupby(list(rows), dropna=False).ngroup()
    outcome = weights.groupby([response.y, np.zeros(len(rows)) if response.event is None else response.event]).ngroup()
    in_cell = weights.groupby([group, outcome]).transform("size")
    is_table = weights[outcome.groupby(group).transform("nunique") > 1].sum() > weights.sum() / 2
    is_table &= outcome.nunique() <= max(len(rows) / 2, _SMALL)  # times that all differ are no categories
    if is_table and in_cell.max() == 1:
        return True
    if weights.nunique() > 1 and weights.groupby(outcome).nunique().max() == 1:
        return False
    if weights.max() <= _SMALL:
        return True
    # The formula may leave out some of a table's columns. Its groups are then several, but their counts still vary.
    varies = weights.groupby([group, outcome]).nunique().sum() > len(rows) / _SMALL
    is_even = in_cell.groupby(group).nunique().max() == 1
    return bool(is_table and varies and (is_even or (weights <= _SMALL).mean() > _SOME))


def _residuals_ignore_weights(problem: Problem, family: GeneralisedLinear, response: Response) -> bool:
    """Whether the weighted squared residuals grow with the weights, as they do not under variance weights.

    `ratio` is the sandwich variance of a mean over the model's. It is about 1 for variance weights, and about Kish's
    design effect for sampling weights, so the nearer of the two decides.
    """
    try:
        coding = learn_for_rows(problem, problem.has_outcome, informative=True)
        x = coding.matrix(problem.table.take(problem.has_outcome))
        means = family.predict(x, family.fit(x, coding.names, replace(response, cluster=None)), response.offset)
    except (DataError, FitError):  # the sandwich is right for both
        return True
    weights = response.relative_weights
    squares = weights * family.per_exposure(response) * (response.y - means) ** 2 / means**family.power
    return bool(weights @ squares > max(_MATERIAL, np.sqrt(np.mean(weights**2))) * squares.sum())
