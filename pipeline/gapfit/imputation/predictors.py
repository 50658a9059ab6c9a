"""What every imputation model must see besides the modelled columns, to be congenial with the analysis."""

from dataclasses import replace

import numpy as np

from gapfit.design import learn_coding
from gapfit.design.formula import Formula
from gapfit.design.model_frame import Problem
from gapfit.design.response import formula_offset
from gapfit.expressions import rule_inputs
from gapfit.models.strata import accumulate, time_ranks

EVENT, HAZARD, WEIGHTS = "(event)", "(cumulative hazard)", "(weights)"
EXPOSURE, LOG_EXPOSURE = "(exposure)", "(log exposure)"
OFFSET, TRIALS = "(offset)", "(trials)"
ROWS_PER_PREDICTOR = 3
"""With fewer observed rows than this, a column's model cannot be learned well."""


def has_outcome_model(problem: Problem) -> bool:
    """Whether the analysis is a model of an outcome given the predictors."""
    return problem.outcome is not None and problem.family.support.modelled


def curved(problem: Problem) -> list[str]:
    """The incomplete columns that the analysis model uses in an interaction or a non-linear term.

    The input of an `applies_when` rule is one, since it switches another column's effect on and off.
    """
    formula = problem.formula
    bending = formula.nonlinear.union(*(rule_inputs(problem.table, name) for name in formula.predictors))
    return [name for name in problem.incomplete if name in bending and has_outcome_model(problem)]


def misread_outcome(problem: Problem) -> str | None:
    """Why fills that take the outcome for one more predictor bias the slopes, if the model's terms make them."""
    formula = problem.formula
    uneven = {
        "trials": problem.study.trials,
        "stratum": formula.strata,
        "offset": formula.offsets and problem.family.link != "identity",
    }
    if not any(uneven.values()) or set(problem.incomplete).isdisjoint(formula.predictors):
        return None
    return (
        f"What a row's outcome says of its holes depends on its {next(filter(uneven.get, uneven))}, but these fills "
        "read every row's outcome alike, which biases the slopes. The default `chained` follows the model."
    )


def fixed_predictors(problem: Problem) -> dict[str, np.ndarray]:
    """Complete float columns, shape (n,), under names of their own.

    They are the interactions and transforms of complete columns, exposure and its log, the offset, the weights or
    trials, and for survival the event flag and its stratum's Nelson-Aalen cumulative hazard (White and Royston, 2009).
    The hazard takes the place of the time itself as a predictor.
    """
    study, table, found = problem.study, problem.table, {}
    if study.exposure:
        found[LOG_EXPOSURE] = np.log(table.numbers(study.exposure))
        found[EXPOSURE] = table.numbers(study.exposure)
    if study.weights:
        found[WEIGHTS] = table.numbers(study.weights)
    if study.trials:
        found[TRIALS] = np.log1p(table.numbers(study.trials))
    if (offset := formula_offset(problem.formula, table)) is not None:
        found[OFFSET] = offset
    if study.event and problem.outcome:
        response = problem.response()
        assert response.event is not None
        found[EVENT] = response.event
        found[HAZARD] = nelson_aalen(response.y, response.event, response.stratum)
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


class RiskSets:
    """Who in its stratum is still at risk at each row's time. A row whose time is blank must be given no weight."""

    def __init__(self, time: np.ndarray, event: np.ndarray, stratum: np.ndarray | None = None) -> None:
        self.event, self._stratum = event, stratum
        self.position, self._starts = time_ranks(time, stratum)

    def take(self, rows: np.ndarray) -> "RiskSets":
        """Those of some of the rows."""
        return RiskSets(self.position[rows], self.event[rows], None if self._stratum is None else self._stratum[rows])

    def at_risk(self, weights: np.ndarray) -> np.ndarray:
        """For each distinct time, the sum over the rows that last as long."""
        return accumulate(np.bincount(self.position, weights), self._starts, backward=True)

    def hazard(self, risk: np.ndarray | float, weights: np.ndarray) -> np.ndarray:
        """Breslow's cumulative hazard at each row's own time, which for equal risks is Nelson and Aalen's."""
        events = np.bincount(self.position, self.event * weights)
        return accumulate(events / np.maximum(self.at_risk(risk * weights), 1e-300), self._starts)[self.position]


def nelson_aalen(time: np.ndarray, event: np.ndarray, stratum: np.ndarray | None = None) -> np.ndarray:
    """The cumulative hazard at each row's own time; their mean where the time is blank."""
    known = ~np.isnan(time)
    hazard = RiskSets(time, event, stratum).hazard(1.0, 1.0 * known)
    return np.where(known, hazard, hazard[known].mean())
