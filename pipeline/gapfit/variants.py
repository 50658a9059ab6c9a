"""Run one variant: impute, then fit. A variant that fails says why, and costs the others nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.records import Check, Event, Failure
from gapfit.core.workers import SERIAL, Workers, one_blas_thread
from gapfit.design import learn_for_rows
from gapfit.design.model_frame import Problem, require_observed
from gapfit.errors import StudyError, listing
from gapfit.expressions import unknown
from gapfit.fitting import Fits, Fitter, Variant
from gapfit.fitting.weights import read_weights
from gapfit.imputation import Imputed, Job, MultipleOptions, verdict
from gapfit.imputation.base import DEFAULT_M
from gapfit.imputation.shifts import shift_events, shifted
from gapfit.models.columns import require_rows
from gapfit.pooling.group_effects import group_effects
from gapfit.pooling.levels import level_rows
from gapfit.pooling.rubin import imputations_needed
from gapfit.pooling.terms import coefficients
from gapfit.pooling.tipping import search
from gapfit.pooling.variable_tests import variable_tests


def imputation_checks(variant: Variant) -> tuple[str, ...]:
    """The names of the checks on `imputed/<variant>`."""
    return verdict.check_names(variant.method)


def fit_checks(variant: Variant) -> tuple[str, ...]:
    """The names of the checks on `fits/<variant>`."""
    is_pooled = variant.method.multiple and variant.fit.maximizes_likelihood
    return ("fitted", "every_term_estimated", *(["enough_imputations"] if is_pooled else []))


def impute(
    problem: Problem,
    variant: Variant,
    workers: Workers = SERIAL,
    *,
    m: int | None = None,
    frame: pd.DataFrame | None = None,
    checked: bool = False,
    precedent: Any = None,
) -> Imputed:
    """Fill a problem's holes, with `m` imputations in place of the variant's own number if it is given.

    `m: auto` makes a pilot of 20, fits it (the user's own analysis needs `frame`), and adds as many as von
    Hippel's (2020) two-stage rule asks for. `checked` says that `diagnosed` will follow. A shard is given the
    `precedent` that its method has set.
    """
    require_imputable(problem, variant)
    options, draw = variant.options, partial(_draw, problem, variant, workers=workers, precedent=precedent)
    if not isinstance(options, MultipleOptions):
        return draw(range(1))
    if m is not None or options.m != "auto":
        return draw(range(m or int(options.m)), checked=checked)
    if not (problem.study.formula or problem.family.reads_frame):
        raise StudyError("m: auto needs a formula, since the m that is needed depends on the model. Give m a number.")
    pilot = draw(range(DEFAULT_M), checked=checked)
    table = coefficients(Fitter(problem, variant, pilot, frame).estimates(workers))
    needed = min(imputations_needed(_worst_share(table), pilot.m), limits.IMPUTATIONS)
    result = _joined(pilot, draw(range(DEFAULT_M, needed))) if needed > pilot.m else pilot
    chosen = Event("m", f"m: auto made {result.m} imputations; a pilot of {pilot.m} asked for {needed}.")
    return replace(result, events=(*result.events, chosen))


def require_imputable(problem: Problem, variant: Variant) -> None:
    """Refuse a table from which a variant could learn no fills, or none that would serve."""
    require_observed(problem)
    if variant.method.inference == "valid" and variant.method.multiple:
        verdict.require_identified(problem)
    if isinstance(variant.options, MultipleOptions):
        _require_enough_rows(problem, variant, variant.options)


def _require_enough_rows(problem: Problem, variant: Variant, options: MultipleOptions) -> None:
    """Refuse at once a model that no completed table could be fitted to, since imputing so wide a table is slow."""
    family, keeps_all = problem.family, variant.method.rows == "all" or options.keeps_outcomes(problem)
    rows = problem.has_outcome | keeps_all
    is_regression = problem.study.formula and family.support.modelled and not family.reads_frame
    if is_regression and variant.fit.maximizes_likelihood and 0 < rows.sum() < limits.TERMS:
        require_rows(len(learn_for_rows(problem, rows, informative=False).terms), int(rows.sum()))


def _draw(
    problem: Problem,
    variant: Variant,
    imputations: range,
    workers: Workers,
    checked: bool = False,
    precedent: Any = None,
) -> Imputed:
    method, options = variant.method, variant.options
    if method.impute is None:
        return Imputed()
    holes = sum(int(unknown(problem.table, name).sum()) for name in problem.incomplete)
    limits.require_memory(
        8 * holes * len(imputations), f"Keeping {len(imputations):,} fills of {holes:,} holes", "Lower m."
    )
    with one_blas_thread():
        job = Job(problem, variant.name, problem.study.seed, imputations, workers, checked, precedent)
        imputed = method.impute(job, options)
    if not isinstance(options, MultipleOptions):
        return imputed
    imputed = imputed if method.shifts else shifted(problem, imputed, options.delta)
    return replace(imputed, events=(*imputed.events, *shift_events(problem, imputed, options.delta)))


def _joined(first: Imputed, second: Imputed) -> Imputed:
    traces = pd.concat([first.traces, second.traces], ignore_index=True)
    return replace(
        first,
        m=first.m + second.m,
        fills={name: np.vstack([fills, second.fills[name]]) for name, fills in first.fills.items()},
        latents={name: np.vstack([latents, second.latents[name]]) for name, latents in first.latents.items()},
        traces=traces,
    )


def _worst_share(table: dict[str, np.ndarray]) -> float:
    """The largest share of any pooled term's variance that is due to the holes."""
    return float(np.nanmax(table["lambda"], initial=0.0))


def imputed_stage(problem: Problem, variant: Variant, frame: pd.DataFrame | None, workers: Workers) -> Imputed:
    """The result of `impute` with its checks and its verdict, or the record of its failure."""
    try:
        if problem.formula.random:
            read_weights(problem)  # it refuses some, which is best known before imputing
        return diagnosed(problem, variant, impute(problem, variant, workers, frame=frame, checked=True))
    except Exception as error:
        return failed_imputation(variant, error)


def failed_imputation(variant: Variant, error: Exception) -> Imputed:
    """The record of why a variant has no imputations."""
    failure = Failure.of(error, f"imputed/{variant.name}")
    return Imputed(0, checks=_all_failed(imputation_checks(variant), failure), failure=failure)


def diagnosed(problem: Problem, variant: Variant, imputed: Imputed) -> Imputed:
    """A variant's imputations with their diagnostics, the self-check among them, and the verdict that these earn."""
    shifts = variant.options.delta if isinstance(variant.options, MultipleOptions) else {}
    return verdict.judged(problem, variant.method, self_checked(problem, variant, imputed), list(shifts))


def self_checked(problem: Problem, variant: Variant, imputed: Imputed) -> Imputed:
    """The imputations with their method's self-check, unless it has none or has made it on the way."""
    method = variant.method
    if method.self_check and problem.incomplete and "self_check" not in imputed.diagnostics:
        with one_blas_thread():
            table = method.self_check(Job(problem, variant.name, problem.study.seed), variant.options)
        imputed = replace(imputed, diagnostics=imputed.diagnostics | ({} if table is None else {"self_check": table}))
    return imputed


def fits_stage(fitter: Fitter, workers: Workers, redraw: Callable[[Variant], Imputed] | None = None) -> Fits:
    """A variant's fits with their tests, checks and tipping points, or the record of its failure.

    If the imputations were not made from the fitter's problem at once, `redraw` makes them again under other options.
    """
    variant, failure = fitter.variant, fitter.imputed.failure
    if failure is None:
        try:
            fits = fitter.fit(workers)
            if fits.coding and variant.fit.is_linear:  # any other fit's terms are not the design's levels
                fits = replace(fits, levels=level_rows(fitter, fits.coding))
            with one_blas_thread():
                tests = variable_tests(fitter, fits) if variant.fit.maximizes_likelihood else fits.tests
                fits = replace(fits, tests=tests, checks=_judge(fits))
            if random := [estimate.random for estimate in fits.estimates if estimate.random]:
                levels = fitter.problem.table.columns[random[0].grouping.name].levels
                fits = replace(fits, group_effects=group_effects(random, levels))
            if isinstance(variant.options, MultipleOptions) and variant.options.tipping:
                points, curve = search(
                    fitter, variant.options.tipping, partial(_shifted_further, fitter, workers, redraw), workers
                )
                fits = replace(fits, tipping=points, tipping_curve=curve)
            return fits
        except Exception as error:
            failure = Failure.of(error, f"fits/{variant.name}")
    return failed_fits(variant, failure)


def failed_fits(variant: Variant, failure: Failure) -> Fits:
    """The record of why a variant has no fits."""
    method, checks = variant.method, _all_failed(fit_checks(variant), failure)
    return Fits(variant.name, variant.method_name, method.inference, method.summary, checks=checks, failure=failure)


def _shifted_further(
    fitter: Fitter, workers: Workers, redraw: Callable[[Variant], Imputed] | None, name: str, shift: float
) -> Imputed:
    """A variant's imputations with more added to a column's delta. Only other columns' holes need drawing again."""
    problem, variant, imputed = fitter.problem, fitter.variant, fitter.imputed
    if not (shift and variant.method.shifts and len(problem.incomplete) > 1):
        return shifted(problem, imputed, {name: shift})
    options = variant.options
    assert isinstance(options, MultipleOptions)
    delta = options.delta | {name: options.delta.get(name, 0.0) + shift}
    variant = replace(variant, options=options.model_copy(update={"delta": delta, "m": imputed.m}))
    return redraw(variant) if redraw else _draw(problem, variant, range(imputed.m), workers)


def _all_failed(names: tuple[str, ...], failure: Failure) -> tuple[Check, ...]:
    return tuple(Check(name, False, failure.message) for name in names)


def _judge(fits: Fits) -> tuple[Check, ...]:
    table, m = coefficients(fits.estimates), len(fits.estimates)
    lost = {term: why for estimate in fits.estimates for term, why in estimate.undetermined.items()}
    found = f"No estimate for {listing(lost)}. {next(iter(lost.values()))}" if lost else "Every term has an estimate."
    checks = [
        Check("fitted", True, f"Fitted to {fits.estimates[0].n_rows:,} rows."),
        Check("every_term_estimated", not lost, found, metrics={"terms_without_estimate": len(lost)}),
    ]
    if m > 1 and fits.has_intervals:
        # The coefficient of variation of a standard error is lambda / sqrt(2 (m - 1)) (von Hippel, 2020).
        share = _worst_share(table)
        wobble, needed = float(share / np.sqrt(2 * (m - 1))), imputations_needed(share, m)
        message = (
            f"With m = {m}, the least certain standard error would move by about {wobble:.0%} under another seed. "
            "The intervals allow for that."
        )
        if needed > m and round(wobble, 2) > 0.05:
            message += f" To hold it to 5%, use m: {needed} or m: auto."
        checks.append(Check("enough_imputations", wobble <= 0.1, message, metrics={"m": m, "m_needed": needed}))
    return tuple(checks)
