"""Run the repetitions, and measure them against the truth."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from gapfit.core.formats import confidence
from gapfit.core.records import Event
from gapfit.core.workers import SERIAL, Workers
from gapfit.design import Design, LazyDesign
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError
from gapfit.evaluation.simulation.holes import independent_units, plan_holes
from gapfit.evaluation.simulation.repetition import Repetition, SimulationPlan, run_repetition
from gapfit.evaluation.simulation.result import CONTROL, Simulation
from gapfit.fitting import Fitter, Variant, variants_of
from gapfit.fitting.weights import read_weights
from gapfit.imputation import Imputed, Options
from gapfit.imputation.simple import LISTWISE
from gapfit.models import family_for
from gapfit.pooling.terms import coefficients
from gapfit.study import Study
from gapfit.study.evaluation import SimulationSettings

_FEWEST_ROWS = 20
_FEWEST_CLUSTERS = 30  # in a resample, however large they are: fewer would show the faults of a smaller study
_MANY_TWINS = 0.1
_FALSE_ALARM = 0.01


def simulate(frame: pd.DataFrame, study: Study, workers: Workers = SERIAL, design: Design | None = None) -> Simulation:
    """Measure each variant against the fit to the complete rows.

    Each repetition draws those rows with replacement, so they are the population and their fit is its true
    parameter. Blanking the same rows again and again would leave out the sampling error that an interval is
    meant to cover, and every method would seem to cover.
    """
    settings = study.simulation or SimulationSettings.parse({})
    control = Variant(CONTROL, "listwise", LISTWISE, Options())
    each = {CONTROL: control} | {name: variant.with_m(settings.m) for name, variant in variants_of(study).items()}
    extras = dict.fromkeys(variant.extra_columns() for variant in each.values())
    design = design or LazyDesign(Problem.bind(frame, study))
    bound = {extra: design.bind(frame, study, extra) for extra in extras}
    weighting = read_weights(bound[()])  # now, since a resample's repeats would mislead
    study = study.model_copy(update={"errors": weighting.errors, "weights_are": study.weights and weighting.kind})
    bound = {extra: replace(problem, study=study) for extra, problem in bound.items()}
    complete = bound[()].is_complete
    if (n := int(complete.sum())) < _FEWEST_ROWS:
        raise DataError(
            f"A simulation needs at least {_FEWEST_ROWS} complete rows, and there are {n}. "
            "Leave out the columns with the most holes."
        )
    mechanism, holes, how = plan_holes(bound[()], complete, settings)
    problems = {extra: problem.with_table(problem.table.take(complete)) for extra, problem in bound.items()}
    rows = frame[complete] if bound[()].family.reads_frame else None
    fitter = Fitter(problems[()], control, Imputed(), rows)
    fitted = coefficients(fitter.estimates())
    truth = pd.Series(fitted["estimate"], fitted["term"]).dropna()

    units, size = _clusters(problems[()]), min(n, settings.max_rows)
    draws = size if units is None else max(round(len(units) * size / n), min(len(units), _FEWEST_CLUSTERS))
    plan = SimulationPlan(problems, rows, each, holes, truth, fitter.coding, units, draws)
    cells = size * len(bound[()].modelled) * settings.m
    repetitions = list(workers.map(run_repetition, plan, range(settings.repetitions), cells))

    drawn = sum(repetition.n_rows for repetition in repetitions)
    blanked = pd.DataFrame([repetition.blanked for repetition in repetitions]).sum()
    n_rows = round(drawn / len(repetitions))
    result = Simulation(
        terms=pd.concat([_against(truth, name, repetitions) for name in each], ignore_index=True),
        failures=_failures(list(each), repetitions),
        transient=any(why.transient for repetition in repetitions for why in repetition.failures.values()),
        mechanism=mechanism,
        blanked={str(name): float(count / drawn) for name, count in blanked.items()},
        repetitions=len(repetitions),
        n_complete=n,
        n_rows=n_rows,
        twin_share=float(sum(repetition.twinned for repetition in repetitions) / max(blanked.sum(), 1)),
        design=f"{len(repetitions):,} resamples of {n_rows:,} of the {n:,} complete rows, with holes made by {how}.",
        level=study.level,
    )
    imputes = any(variant.method.multiple for variant in each.values())
    return replace(result, events=_remarks(result, study, settings, imputes))


def _clusters(problem: Problem) -> list[np.ndarray] | None:
    codes = independent_units(problem)
    return None if codes is None else np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def _against(truth: pd.Series, variant: str, repetitions: Sequence[Repetition]) -> pd.DataFrame:
    """One variant's rows of `Simulation.terms`, with the Monte Carlo errors of Morris, White and Crowther (2019)."""
    true, absent = truth.to_numpy(), np.full((3, len(truth)), np.nan)
    estimate, low, high = np.stack([repetition.figures.get(variant, absent) for repetition in repetitions], axis=1)
    count = np.isfinite(estimate).sum(axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a term may never have been estimated
        bias, spread = np.nanmean(estimate, axis=0) - true, np.nanstd(estimate, axis=0, ddof=1)
        coverage = ((low <= true) & (true <= high)).sum(axis=0) / (~np.isnan(low)).sum(axis=0)
        figures = {
            "truth": true,
            "estimate": true + bias,
            "bias": bias,
            "bias_mc_error": spread / np.sqrt(count),
            "bias_in_sd": bias / spread,
            "rmse": np.sqrt(np.nanmean((estimate - true) ** 2, axis=0)),
            "width": np.nanmean(high - low, axis=0),
            "width_mc_error": np.nanstd(high - low, axis=0, ddof=1) / np.sqrt(count),
            "coverage": coverage,
            "coverage_mc_error": np.sqrt(coverage * (1 - coverage) / count),
        }
    return pd.DataFrame({"variant": variant, "term": truth.index, **figures, "repetitions": count})


def _failures(names: Sequence[str], repetitions: Sequence[Repetition]) -> pd.DataFrame:
    causes = {name: [each.failures[name] for each in repetitions if name in each.failures] for name in names}
    rows = [(name, len(why), why[0].message) for name, why in causes.items() if why]
    return pd.DataFrame(rows, columns=["variant", "failed", "reason"])


def _remarks(result: Simulation, study: Study, settings: SimulationSettings, imputes: bool) -> tuple[Event, ...]:
    """What a reader must know before trusting the figures."""
    events = [
        Event("failed", f"{name!r} failed in {failed:,} of {result.repetitions:,} repetitions: {reason}")
        for name, failed, reason in result.failures.itertuples(index=False)
    ]
    control = result.terms[result.terms["variant"] == CONTROL]
    covered, count = (control["coverage"] * control["repetitions"]).round(), control["repetitions"]
    low = control[bdtr(covered, count, study.level) < _FALSE_ALARM / len(control)]
    if len(low):
        worst = low.loc[low["coverage"].idxmin()]
        remedy = (
            " `errors: robust` may help." if study.errors == "model" and family_for(study).has_robust_errors else ""
        )
        message = (
            f"Even with no holes, the interval of {worst['term']!r} covers only {worst['coverage']:.0%}, so the model "
            f"itself does not suit these rows. Judge the variants against {CONTROL}, "
            f"not against {confidence(study.level)}.{remedy}"
        )
        events.append(Event("control", message))
    if imputes and result.twin_share > _MANY_TWINS:
        message = (
            f"{result.twin_share:.0%} of the blanked cells survive in a copy of their row, which may flatter "
            "methods that draw from donors. A lower simulation.max_rows makes fewer copies."
        )
        events.append(Event("twins", message))
    if settings.max_rows < result.n_complete:
        message = (
            f"Resamples are capped at {settings.max_rows:,} rows (simulation.max_rows). With more rows the intervals "
            "narrow and a bias does not, so a biased variant covers less than it does here."
        )
        events.append(Event("rows_capped", message))
    return tuple(events)
