"""The methods that draw nothing: listwise deletion, informative coding, and one fill for each column."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gapfit.errors import DataError
from gapfit.expressions import unknown
from gapfit.imputation.base import Imputed, Job, Method, Options


def _fill_with(centre: Callable[[np.ndarray], float], word: str, job: Job, options: Options) -> Imputed:
    """One value for each column, from the rows that have an outcome; the commonest level for categories."""
    problem, table = job.problem, job.problem.table
    rows = problem.has_outcome
    fills, choices, centres = {}, {}, {}
    for name in (name for name in problem.modelled if name != problem.outcome):
        observed = table[name][rows & ~np.isnan(table[name])]
        if not len(observed):
            raise DataError(f"Column {name!r} is empty in every row with an outcome. Remove it from the predictors.")
        numeric = table.columns[name].is_numeric
        value = float(centre(observed) if numeric else np.bincount(observed.astype(np.intp)).argmax())
        centres[name] = np.array([value])
        if holes := int(unknown(table, name).sum()):
            fills[name] = np.full((1, holes), value)
            choices[name] = f"{word} ({value:.6g})" if numeric else f"mode ({table.columns[name].levels[int(value)]})"
    return Imputed(fills=fills, choices=choices, moments=centres)


_SINGLE = "Single imputation by the {}: its slopes are biased and its standard errors are too small."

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
MEAN = Method(_SINGLE.format("mean"), "biased", impute=partial(_fill_with, np.mean, "mean"), scoring="fill")
MEDIAN = Method(_SINGLE.format("median"), "biased", impute=partial(_fill_with, np.median, "median"), scoring="fill")
