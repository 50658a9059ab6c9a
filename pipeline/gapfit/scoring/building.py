"""Freeze a fitted variant as a scorer."""

from dataclasses import replace
from math import ceil

import numpy as np

from gapfit import variants
from gapfit.core.workers import one_blas_thread
from gapfit.design import Coding
from gapfit.design.formula import columns_of
from gapfit.design.model_frame import Problem, where_condition, with_inputs
from gapfit.errors import FitError, StudyError, listing
from gapfit.fitting import Fits, Fitter
from gapfit.imputation import Options
from gapfit.models import Estimate, Family, family_for
from gapfit.scoring.conditional import DesignMoments
from gapfit.scoring.groups import GroupEffects
from gapfit.scoring.rows import missing_codes
from gapfit.scoring.scorer import LINEAR, Scorer
from gapfit.scoring.separation import Diverged, refit_with_prior, separated_columns
from gapfit.study import Study
from gapfit.study.columns import reason_column
from gapfit.table import Table

_MOMENT_ROWS = 200_000  # completed rows; past this, a further imputation adds nothing to the moments


def why_unscorable(study: Study) -> str | None:
    """Why the study's model makes no predictions, if it makes none."""
    family = family_for(study)
    return None if family.can_score else f"The study fits {family.title}, which predicts no outcome."


def build_scorer(fitter: Fitter, fits: Fits) -> Scorer:
    """The scorer of a variant, or `StudyError` if its model cannot score and `FitError` if it has no fit."""
    problem, variant, study = fitter.problem, fitter.variant, fitter.problem.study
    if reason := why_unscorable(study):
        raise StudyError(reason)
    if fits.failure:
        raise FitError(f"The variant {variant.name!r} failed: {fits.failure.message}")
    assert fits.coding is not None and problem.outcome is not None
    coding, rule, inputs = replace(fits.coding, events=()), variant.method.scoring, _inputs(problem)
    combine = variant.fit.combine or problem.family.average
    refitted = refit_with_prior(fitter, fits).estimates
    fitted, estimate = combine(fits.estimates), combine(refitted)
    random = [each.random for each in refitted if each.random]
    groups = GroupEffects.of(random) if random else None
    kept = _outcome_equation(estimate, problem) if variant.fit.is_linear else list(range(len(estimate.terms)))
    names = [*inputs, *(name for name in map(reason_column, inputs) if name in problem.table.columns)]
    offsets = problem.formula.offsets
    beside = (*with_inputs(study, columns_of(offsets)), *([groups.name] if groups else []))
    return Scorer(
        variant=variant.name,
        method=variant.method_name,
        rule=rule,
        model=study.model,
        outcome=problem.outcome,
        levels=problem.table.columns[problem.outcome].levels,
        columns={name: problem.table.columns[name] for name in (*names, *beside)},
        coding=coding,
        terms=tuple(estimate.terms[k] for k in kept),
        design_column=tuple(estimate.design_column[k] for k in kept),
        params=estimate.params[kept],
        nuisance=problem.family.for_scoring(estimate.nuisance) if variant.fit.is_linear else estimate.nuisance,
        exposure=study.exposure,
        missing_codes=missing_codes(study, (*inputs, *beside)),
        incomplete=tuple(name for name in inputs if name in fitter.outline.incomplete),
        fills={name: float(fitter.imputed.moments[name][0]) for name in inputs} if rule == "fill" else {},
        moments=_moments(fitter, coding) if rule == "conditional" else None,
        diverged=None if problem.family.support.unbounded else _diverged(coding, fitted, problem.family),
        kind=LINEAR if variant.fit.is_linear else variant.fit_name,
        fences=_fences(fitter.outline, inputs),
        typical=_typical(
            problem.table.take(fitter.rows), (*inputs, *columns_of(offsets), *filter(None, [study.exposure]))
        ),
        groups=groups,
        offset_terms=tuple(factor.source for factor in offsets),
        where=condition.text() if (condition := where_condition(study)) else None,
    )


def _diverged(coding: Coding, fitted: Estimate, family: Family) -> Diverged | None:
    columns = {", ".join(names): tuple(own) for names, own in separated_columns(coding, fitted).items()}
    return Diverged(fitted.params, family.for_scoring(fitted.nuisance), columns) if columns else None


def _fences(problem: Problem, inputs: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    """Each number's training range, widened on both sides by its width, and rounded so as to show no row's value.

    For positive numbers that would mostly reach past zero, so a small part of the usual ones is far outside too.
    """
    fences = {}
    for name in inputs:
        if problem.table.columns[name].is_numeric:
            low, high = np.fmin.reduce(problem.table[name]), np.fmax.reduce(problem.table[name])
            if 0 < (width := high - low) < np.inf:
                step = 10 ** np.floor(np.log10(width))
                least = np.floor((low - width) / step) * step
                if low > 0:
                    small = min(low, np.nanquantile(problem.table[name], 0.01) / 8)
                    digit = 10 ** np.floor(np.log10(small))
                    least = max(least, min(np.floor(small / digit) * digit, small))
                fences[name] = (float(least), float(np.ceil((high + width) / step) * step))
    return fences


def _typical(table: Table, names: tuple[str, ...]) -> dict[str, float]:
    """Each number's mean, and the code of each category's commonest level: of several, the first in the alphabet."""
    typical = {}
    for name in names:
        column, values = table.columns[name], table[name]
        if not len(values := values[~np.isnan(values)]):
            continue
        if column.is_numeric:
            typical[name] = float(values.mean())
        else:
            counts = np.bincount(values.astype(np.intp))
            typical[name] = float(min(np.flatnonzero(counts == counts.max()), key=column.levels.__getitem__))
    return typical


def _inputs(problem: Problem) -> tuple[str, ...]:
    """The predictors, and the columns that their rules read."""
    formula, study = problem.formula, problem.study
    inputs = with_inputs(study, formula.predictors)
    outcomes = {*formula.variables, *filter(None, [study.event])}.difference(formula.predictors, [study.trials])
    if leaked := outcomes.intersection(inputs):
        raise StudyError(
            f"An applies_when rule of a predictor reads the outcome {listing(sorted(leaked))}, which new rows will "
            "not have. Write the rule with other columns."
        )
    return inputs


def _outcome_equation(estimate: Estimate, problem: Problem) -> list[int]:
    """The parameters that predict. A linear model's others belong to the method, such as a selection equation."""
    linear = problem.family.support.unbounded
    return [k for k, column in enumerate(estimate.design_column) if column >= 0 or not linear]


def _moments(fitter: Fitter, coding: Coding) -> DesignMoments:
    problem, imputed, rows = fitter.problem, fitter.imputed, fitter.rows
    if fitter.variant.method.impute is None and set(problem.incomplete).intersection(problem.formula.predictors):
        # The method completes no table, and the coding's means in the holes would weaken every correlation.
        from gapfit.imputation.joint_normal.em import EM

        imputed = variants.impute(problem, replace(fitter.variant, method=EM, options=Options()))
    count = min(imputed.m if imputed.fills else 1, ceil(_MOMENT_ROWS / rows.sum()))
    tables = (imputed.complete(problem.table, i).take(rows) for i in range(count))
    with one_blas_thread():
        return DesignMoments.learn(map(coding.matrix, tables))
