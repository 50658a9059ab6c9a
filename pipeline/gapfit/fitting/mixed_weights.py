"""Which weights a mixed model can take: counts and variance weights, but no unequal sampling weights.

A pseudo-likelihood needs one weight for drawing each group and another for each row within it, and is biased in small
groups even then (Pfeffermann and others 1998). One column cannot be split into the two.
"""

from dataclasses import replace

import numpy as np

from gapfit.design import learn_for_rows
from gapfit.design.grouping import grouping_of
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError, FitError
from gapfit.models.mixed.model import fit_mixed

_CLEARLY = np.log(20)  # a likelihood ratio


def variances_ignore_weights(problem: Problem) -> bool:
    """Whether, in a linear mixed model, equal residual variances are clearly likelier than those of variance weights.

    Residuals that hold a group's effect or the error of a fill do not shrink as the weight grows. So the random term
    is fitted, and to the complete rows if they are most of the rows.
    """
    assert problem.formula.random
    complete, labelled = problem.is_complete, problem.has_outcome
    rows = complete if 2 * complete.sum() > labelled.sum() else labelled
    try:
        coding, response = learn_for_rows(problem, rows, informative=True), problem.response().take(rows)
        x, grouping = (
            coding.matrix(problem.table.take(rows)),
            grouping_of(problem.formula.random, coding, problem.table),
        )
        weighted, equal = (
            fit_mixed(problem.family, x, coding.names, each, grouping).statistics["loglik"]
            for each in (response, replace(response, weights=None))
        )
    except (DataError, FitError):  # the fit itself will say what is wrong
        return False
    return bool(equal - weighted > _CLEARLY)


def require_suitable_weights(problem: Problem, kind: str) -> None:
    """Where there is a random term, refuse sampling weights that differ, and counts of a gaussian outcome's rows."""
    name, group = problem.study.weights, problem.study.group
    if not (name and group):
        return
    if kind == "sampling" and np.ptp(problem.table.numbers(name)) > 0:
        raise DataError(
            f"{name!r} is read as sampling weights, which would bias a mixed model's variances. Keep them, and put "
            f"`cluster: {group}` in place of the random term. Or remove `weights`, and add the columns that decided "
            f"the sampling as terms. If {name!r} holds no sampling weights, set `weights_are` to `counts` or "
            "`variance`."
        )
    if kind == "counts" and problem.family.support.unbounded:
        raise DataError(f"A linear mixed model takes no counts of rows. Repeat each row as often as {name!r} says.")
