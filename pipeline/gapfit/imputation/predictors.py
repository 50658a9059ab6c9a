"""What every imputation model must see besides the modelled columns, to be congenial with the analysis."""

from dataclasses import replace

import numpy as np

from gapfit.design import learn_coding
from gapfit.design.formula import Formula
from gapfit.design.model_frame import Problem

EVENT, HAZARD = "(event)", "(cumulative hazard)"


def fixed_predictors(problem: Problem) -> dict[str, np.ndarray]:
    """Complete float columns, shape (n,), under names of their own.

    They are the interactions and transforms of complete columns, exposure and its log, the weights, and for
    survival the event flag and the Nelson-Aalen cumulative hazard (White and Royston, 2009). The hazard takes the
    place of the time itself as a predictor.
    """
    study, table, found = problem.study, problem.table, {}
    if study.exposure:
        found["(log exposure)"] = np.log(table.numbers(study.exposure))
        found["(exposure)"] = table.numbers(study.exposure)
    if study.weights:
        found["(weights)"] = table.numbers(study.weights)
    if study.event and problem.outcome:
        response = problem.response()
        assert response.event is not None
        found[EVENT] = response.event
        found[HAZARD] = nelson_aalen(response.y, response.event)
    return found | _complete_terms(problem)


def _complete_terms(problem: Problem) -> dict[str, np.ndarray]:
    """The design columns that need no fill, other than the table's own columns."""
    formula = problem.formula
    groups = (
        {
            ":".join(factor.label for factor in term)
            for term in formula.terms
            if (variables := Formula(None, (term,)).nonlinear) and variables.isdisjoint(problem.incomplete)
        }
        if formula.nonlinear
        else set()
    )
    if not groups:
        return {}
    coding = learn_coding(formula, problem.table)
    coding = replace(coding, terms=tuple(term for term in coding.terms if term.group in groups))
    return {f"(term {name})": values for name, values in zip(coding.names, coding.matrix(problem.table).T, strict=True)}


def nelson_aalen(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """The cumulative hazard at each row's own time; their mean where the time is blank."""
    known = ~np.isnan(time)
    _, position, count = np.unique(time[known], return_inverse=True, return_counts=True)
    at_risk = count[::-1].cumsum()[::-1]
    observed = (np.bincount(position, event[known]) / at_risk).cumsum()[position]
    hazard = np.full(len(time), observed.mean())
    hazard[known] = observed
    return hazard
