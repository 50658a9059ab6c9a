"""`em`: maximum-likelihood moments under the multivariate normal, and a table of conditional means."""

import numpy as np

from gapfit.core.records import Event
from gapfit.design import Coding
from gapfit.design.model_frame import Problem
from gapfit.imputation.base import Downgrade, Imputed, Job, Method, Options
from gapfit.imputation.chained import check_normal_model
from gapfit.imputation.joint_normal import moments
from gapfit.imputation.joint_normal.normal_tables import (
    NormalTable,
    bounds,
    empty_fills,
    normal_tables,
    solution_events,
)
from gapfit.models.base import Estimate
from gapfit.normal.estimation import Solution, maximise
from gapfit.normal.model import Prior

_SINGLE = Downgrade(
    "biased", "Single imputation by conditional means: with this model its standard errors are too small."
)


def _impute(job: Job, options: Options) -> Imputed:
    problem = job.problem
    fills, choices, events = empty_fills(problem, 1), {}, list[Event]()
    for table in normal_tables(problem):
        # A complete column that is adrift does no harm, but one with holes can make the likelihood unbounded.
        anchor = Prior.anchor(table.data, table.adrift[table.adrift >= table.data.fixed])
        solution = maximise(table.data.condensed(), anchor)
        events += solution_events(table, solution)
        _fill(table, solution, fills)
        how = f"EM, {solution.iterations} steps" if solution.iterations else "factored likelihood"
        for variable in table.variables:
            what = "conditional mean" if variable.codes is None else "likeliest level"
            choices[variable.name] = f"{what} under the multivariate normal ({how})"
    for name in (name for name in fills if problem.table.columns[name].is_numeric):
        means, fills[name] = fills[name], fills[name].clip(*bounds(problem, name))
        if stopped := np.count_nonzero(means != fills[name]):
            events.append(Event("bounds", f"{stopped:,} conditional means of {name!r} stop at its bound.", name))
    if (why := _obstacle(problem)) and problem.study.formula:
        events.append(Event("single_imputation", f"The model is fitted to the filled table, since {why}."))
    return Imputed(
        fills=fills, choices=choices, events=tuple(dict.fromkeys(events)), downgrade=_SINGLE if why else None
    )


def _fill(table: NormalTable, solution: Solution, fills: dict[str, np.ndarray]) -> None:
    """Write one table's conditional means into `fills`. This overwrites the table's rows."""
    data = table.data
    y = solution.fill(data.rows, data.starts)[:, data.fixed :]
    for variable in table.variables:
        target, span = fills[variable.name][0], variable.span
        if not span:
            target[variable.cells] = table.only_value(variable)
            continue
        rows = np.flatnonzero(np.repeat(data.missing[:, span[0]], data.counts))[variable.draws]
        means = table.values(variable, y[rows, span.start : span.stop])
        if variable.codes is None:
            target[variable.cells] = means[:, 0]
        else:
            shares = np.column_stack([means, 1 - means.sum(axis=1)])
            target[variable.cells] = variable.codes[shares.round(6).argmax(axis=1)]  # rounding must not break a tie


def _obstacle(problem: Problem) -> str | None:
    """Why the model cannot be read off the moments, if it cannot."""
    components = problem.family.from_normal_moments == "components"
    return (None if components else moments.study_obstacle(problem.study)) or moments.data_obstacle(problem)


def _estimate(problem: Problem, options: Options, imputed: Imputed) -> tuple[Estimate, Coding] | None:
    if _obstacle(problem):
        return None
    return (moments.components if problem.family.from_normal_moments == "components" else moments.regression)(problem)


EM = Method(
    "Maximum likelihood under the multivariate normal, by EM. Valid if the holes are missing at random.",
    "valid",
    impute=_impute,
    estimate=_estimate,
    rank=3,
    self_check=check_normal_model,
)
