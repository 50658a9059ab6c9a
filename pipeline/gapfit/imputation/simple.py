"""The methods that draw nothing: listwise deletion, informative coding, and one fill for each column."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gapfit.core.formats import short
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError
from gapfit.expressions import unknown
from gapfit.imputation.base import Imputed, Job, Method, Options


def _centres(centre: Callable[[np.ndarray], float], problem: Problem, known: dict[str, float]) -> dict[str, float]:
    """One value for each column, from the rows that have an outcome; the commonest level for categories."""
    table, rows, centres = problem.table, problem.has_outcome, {}
    for name in (name for name in problem.modelled if name != problem.outcome):
        observed = table[name][rows & ~np.isnan(table[name])]
        if name in known:
            centres[name] = known[name]
        elif not len(observed):
            raise DataError(f"Column {name!r} is empty in every row with an outcome. Remove it from the predictors.")
        else:
            numeric = table.columns[name].is_numeric
            centres[name] = float(centre(observed) if numeric else np.bincount(observed.astype(np.intp)).argmax())
    return centres


def _precedent(
    centre: Callable[[np.ndarray], float], job: Job, options: Options, averages: dict[str, float]
) -> dict[str, float]:
    """Means and modes are those of every row. A median is that of the job's."""
    columns = job.problem.table.columns
    known = {name: value for name, value in averages.items() if centre is np.mean or not columns[name].is_numeric}
    return _centres(centre, job.problem, known)


def _fill_with(centre: Callable[[np.ndarray], float], word: str, job: Job, options: Options) -> Imputed:
    table, centres = job.problem.table, job.precedent or _centres(centre, job.problem, {})
    fills, choices = {}, {}
    for name, value in centres.items():
        if holes := int(unknown(table, name).sum()):
            fills[name], column = np.full((1, holes), value), table.columns[name]
            choices[name] = f"{word} ({short(value)})" if column.is_numeric else f"mode ({column.levels[int(value)]})"
    return Imputed(fills=fills, choices=choices, moments={name: np.array([value]) for name, value in centres.items()})


def _single(centre: Callable[[np.ndarray], float], word: str) -> Method:
    summary = f"Single imputation by the {word}: its slopes are biased and its standard errors are too small."
    impute, precedent = partial(_fill_with, centre, word), partial(_precedent, centre)
    return Method(summary, "biased", impute=impute, scoring="fill", precedent=precedent)


LISTWISE = Method(
    "Drops every row with a hole. Valid only if being complete does not depend on the outcome.",
    "complete_cases",
    rows="complete",
    scoring="refuse",
)
INFORMATIVE = Method(
    "Treats a blank as evidence, with the mean and an indicator. Made for prediction: its slopes are biased.",
    "biased",
    informative=True,
    scoring="coding",
)
MEAN = _single(np.mean, "mean")
MEDIAN = _single(np.median, "median")
