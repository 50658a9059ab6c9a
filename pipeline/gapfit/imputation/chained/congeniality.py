"""Which predictors a regression on the other columns would impute wrongly, so that the analysis model must."""

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.expressions import rule_inputs
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.choosing import r_squared
from gapfit.imputation.chained.options import SweepOptions
from gapfit.imputation.chained.planning import Plan

HIDDEN_TAIL = "donors do not reach where its holes are"

_TELLING = {"skewed": 0.15, "count": 0.15, "spiked": 0.4}  # partial R² with the outcome
_SELECTIVE = 0.3  # standard deviations between the outcome's means where a column is blank and where it is not


def has_likelihood(problem: Problem) -> bool:
    """Whether there is an analysis model to impute from."""
    return problem.outcome is not None and problem.family.support.modelled


def analysed(problem: Problem) -> set[str]:
    """The columns that the analysis model's design depends on."""
    predictors = problem.formula.predictors
    return set(predictors).union(*(rule_inputs(problem.table, name) for name in predictors))


def curved(problem: Problem) -> list[str]:
    """The incomplete columns that the analysis model uses in an interaction or a non-linear term.

    The input of an `applies_when` rule is one, since it switches another column's effect on and off.
    """
    bending = problem.formula.nonlinear.union(
        *(rule_inputs(problem.table, name) for name in problem.formula.predictors)
    )
    return [name for name in problem.incomplete if name in bending and has_likelihood(problem)]


def needing_the_model(problem: Problem, plan: Plan, options: SweepOptions, *, forced: bool) -> dict[str, str]:
    """The predictors to draw from the analysis model, each with the reason.

    Under a linear or logistic model, a predictor given the outcome is close to linear in it. That fails with
    interactions and curves; with a log link or a hazard, where it shrinks slopes by a tenth or more; with
    variance weights; and for a skewed predictor whose tail the holes hide from every donor.
    """
    predictors = [t for t in plan.targets if t.name in analysed(problem) and t.recipe != "constant"]
    study, numeric = problem.study, problem.family.support.unbounded
    if forced or curved(problem):
        return {target.name: "as asked" if forced else "the formula is not linear" for target in predictors}
    predictors = [t for t in predictors if not (t.name in options.columns and options.columns[t.name].method)]
    weighted = numeric and study.weights and np.ptp(problem.table[study.weights]) > 0
    if weighted or not problem.family.nearly_linear:
        why = "the rows are weighted" if weighted else f"a {study.family} model"
        return {target.name: why for target in predictors if target.recipe != "discriminant"}
    hidden = [target for target in predictors if numeric and _tail_is_hidden(problem, plan, target)]
    return {target.name: HIDDEN_TAIL for target in hidden}


def outcome_needs_the_model(problem: Problem, options: SweepOptions) -> bool:
    """Whether imputed outcomes stay in the fit, and are not linear in the predictors."""
    return (
        problem.outcome in problem.incomplete and options.keeps_outcomes(problem) and problem.family.link != "identity"
    )


def _tail_is_hidden(problem: Problem, plan: Plan, target: Target) -> bool:
    if target.shape not in _TELLING:
        return False
    place = plan.places[str(problem.outcome)]
    outcome = place.view(plan.matrix)
    if abs(outcome[target.holes].mean() - outcome[target.observed].mean()) < _SELECTIVE:
        return False
    without = r_squared(plan.sample_gram, target, np.setdiff1d(target.predictors, place.slots))
    explained = r_squared(plan.sample_gram, target, target.predictors) - without
    return explained > _TELLING[target.shape] * (1 - without)
