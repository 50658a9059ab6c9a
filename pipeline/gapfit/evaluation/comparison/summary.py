"""Run the folds, and turn their predictions into tables and a choice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gapfit.core.records import Event
from gapfit.core.workers import SERIAL, Workers, one_blas_thread
from gapfit.design import Design, LazyDesign
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError, StudyError, listing
from gapfit.evaluation.bands import Bands, by_variable
from gapfit.evaluation.comparison.folds import make_folds
from gapfit.evaluation.comparison.holdout import as_trained
from gapfit.evaluation.comparison.result import CALIBRATION, GAIN, LIFT, METRICS, SELECTED, Comparison
from gapfit.evaluation.comparison.trial import ComparisonPlan, Trial, run_fold
from gapfit.evaluation.figures import Figure, HeldOut
from gapfit.evaluation.metrics import deciles, measure, roc_points
from gapfit.evaluation.predicted import Predicted, is_scored
from gapfit.fitting import Variant, fit_named, variants_of
from gapfit.imputation import Options
from gapfit.imputation.simple import INFORMATIVE
from gapfit.models import Family
from gapfit.scoring.building import why_unscorable
from gapfit.study import Study
from gapfit.study.evaluation import ComparisonSettings

_SIMPLEST_FIRST = ("fill", "coding", "conditional", "refuse")
"""A refusing scorer comes last: however well it does here, it has no answer for the first hole to come."""

_YARDSTICKS = {"trees": "boosted", "neural": "neural"}
_MATERIAL = 0.01  # of what the best variant gains on a constant, or of its loss if that is less
_ROUNDING = 1e-7  # relative; fits of one model to the same numbers agree to about this


def compare(frame: pd.DataFrame, study: Study, workers: Workers = SERIAL, design: Design | None = None) -> Comparison:
    """Cross-validate the study's variants and yardsticks on the same rows, learning everything inside each fold."""
    if reason := why_unscorable(study):
        return Comparison(reason=reason)
    settings = study.comparison
    if twice := set(settings.yardsticks).intersection(study.variants):
        raise StudyError(f"{listing(twice)} is the name of a yardstick. Give the variant another name.")
    each = {name: _for_folds(variant, settings) for name, variant in variants_of(study).items()}
    yardsticks: dict[str, Variant] = {name: _yardstick(name) for name in settings.yardsticks}
    extras = dict.fromkeys([(), *(variant.extra_columns() for variant in each.values())])
    design = design or LazyDesign(Problem.bind(frame, study))
    bound = {extra: design.bind(frame, study, extra) for extra in extras}
    try:
        folds = make_folds(frame, bound[()])
    except FitError as error:
        return Comparison(reason=error.recorded)
    # Robust errors change no prediction, and the gain needs the model's own covariance.
    plain = study.model_copy(update={"errors": "model"})
    problems = {extra: replace(problem, study=plain) for extra, problem in bound.items()}
    if settings.holdout:
        problems = {extra: as_trained(problem, frame, folds.train[0]) for extra, problem in problems.items()}
    plan = ComparisonPlan(problems, each, yardsticks, folds)
    cells = len(folds.train[-1]) * len(problems[()].modelled)
    trials = list(workers.map(run_fold, plan, range(len(folds.test)), cells))
    with one_blas_thread():
        return _summarise(plan, trials)


def _yardstick(name: str) -> Variant:
    """A variant that is only compared: `boosted` or `neural` with its defaults."""
    fit = fit_named(kind := _YARDSTICKS[name])
    return Variant(name, "informative", INFORMATIVE, Options(), kind, fit, fit.options())


def _for_folds(variant: Variant, settings: ComparisonSettings) -> Variant:
    """The variant with fewer imputations and sweeps: a prediction needs only the mean of a few fits."""
    sweeps = getattr(variant.options, "iterations", None)
    most = settings.iterations if sweeps in (None, "auto") else min(sweeps, settings.iterations)
    return variant.with_m(settings.m, **({"iterations": most} if sweeps else {}))


def _summarise(plan: ComparisonPlan, trials: Sequence[Trial]) -> Comparison:
    problem, folds = plan.problems[()], plan.folds
    family, names = problem.family, (*plan.variants, *plan.yardsticks)
    causes = {name: [trial.failures[name] for trial in trials if name in trial.failures] for name in names}
    failures = {name: why[0].message for name, why in causes.items() if why}
    selecting = [name for name, variant in plan.variants.items() if variant.method.inference == "selection"]
    events = (*folds.events, *(Event("selection", SELECTED.format(name)) for name in selecting))
    result = Comparison(loss_name=family.loss_name, folds=folds.description, failures=failures, events=events)
    transient = any(failure.transient for why in causes.values() for failure in why)
    result = replace(result, predicts=folds.predicts, transient=transient)
    if not (scored := [name for name in names if name not in failures]):
        return replace(result, reason="No variant could be fitted in every fold.")

    rows = np.concatenate(folds.test)
    fold = np.repeat(range(len(trials)), list(map(len, folds.test)))
    shares, response = np.concatenate([folds.shares(k)[1] for k in range(len(trials))]), problem.response().take(rows)
    response = response if response.weights is None else replace(response, weights=response.weigh(shares))
    held = HeldOut(response, fold, folds.dependence.take(rows).groups, folds.weighting.observations(response))
    predicted = {name: Predicted.joined([trial.predicted[name] for trial in trials]) for name in scored}
    losses = {name: each.losses for name, each in predicted.items()}
    whole = [name for name in scored if np.isfinite(losses[name]).all()]
    rivals = {name: plan.variants[name] for name in whole if name in plan.variants}
    material = 0.0
    if lowest := min(rivals, key=lambda name: held.mean(losses[name]).value, default=None):
        loss, flat = held.mean(losses[lowest]), held.mean(np.concatenate([trial.flat[lowest] for trial in trials]))
        material = _MATERIAL * float(np.clip(np.nan_to_num(flat.value - loss.value), 0, abs(loss.value)))
    ranked = _ranked(rivals, held, losses, material)
    best = ranked[0] if ranked else None

    complete = problem.is_complete[rows]
    metrics = [
        (name, kind, *figures)
        for kind, mask in {"all": complete | True, "complete": complete, "incomplete": ~complete}.items()
        if mask.any()
        for name, *figures in _metric_rows(
            family, held.take(mask), {name: predicted[name].take(mask) for name in scored}, best
        )
    ]
    result = replace(
        result,
        metrics=pd.DataFrame(metrics, columns=list(METRICS)),
        losses=pd.DataFrame(losses).mul(shares, axis=0).groupby(pd.Index(rows, name="row")).sum(min_count=1),
        best=best,
        tied=tuple(ranked[1:]),
        material=material,
        yardsticks=tuple(name for name in plan.yardsticks if name in scored),
    )
    if whole:
        result = _with_curves(result, problem, rows, held, {name: predicted[name] for name in whole})
    if plan.gain_variant in scored:
        gains = pd.concat([trial.gains for trial in trials]).fillna(0.0)
        gain = _gain_table(gains, held.take(gains.index.to_numpy()))
        result = replace(result, gain=gain, gain_variant=plan.gain_variant)
    return result


def _with_curves(
    result: Comparison, problem: Problem, rows: np.ndarray, held: HeldOut, predicted: Mapping[str, Predicted]
) -> Comparison:
    """The tables by decile, by cut-off and by variable, of the variants that score every row."""
    family, table = problem.family, problem.table.take(rows)

    def stacked(each: Callable[[Predicted], pd.DataFrame]) -> pd.DataFrame:
        tables = pd.concat({name: each(own) for name, own in predicted.items()}, names=["variant", None])
        return tables.reset_index("variant").reset_index(drop=True)

    bands = {name: Bands.learn(table.columns[name], problem.table[name]) for name in problem.formula.predictors}
    coded = {name: (each.names, each.codes(table, name)) for name, each in bands.items()}
    result = replace(result, by_variable=stacked(lambda own: by_variable(family, held, own, coded)))
    if family.predicts_mean:
        tenths = stacked(lambda own: pd.DataFrame(deciles(held, own.values)))
        result = replace(result, calibration=tenths[list(CALIBRATION)])
        if held.response.y.min() >= 0:
            result = replace(result, lift=tenths[list(LIFT)])
    if "auc" in family.support.metrics:
        result = replace(result, roc=stacked(lambda own: pd.DataFrame(roc_points(held, own.values))))
    return result


def _ranked(
    variants: Mapping[str, Variant], held: HeldOut, losses: Mapping[str, np.ndarray], material: float
) -> list[str]:
    """The variants whose loss is within chance of the lowest, or above it by less than is `material`; simplest first.

    Within chance, the paired difference is not significant at 5%. It must also be within one standard error of the
    lowest loss itself (Breiman's rule), since a single wild prediction makes any difference insignificant.

    A shifted variant asks "what if", so it is in the running only if all are.
    """
    names = [name for name, variant in variants.items() if not getattr(variant.options, "delta", None)] or variants
    figures = {name: held.mean(losses[name]) for name in names}
    if not figures:
        return []
    lowest = min(figures.values(), key=lambda figure: figure.value)

    def is_close(figure: Figure) -> bool:
        excess = figure - lowest
        paired = stdtrit(held.independent - 1, 0.975) * held.std_error(excess)
        margin = max(np.nan_to_num(min(paired, held.std_error(lowest))), material)
        return bool(excess.value <= margin + _ROUNDING * abs(lowest.value))

    close = [name for name, figure in figures.items() if is_close(figure)]
    return sorted(close, key=lambda name: _complexity(variants[name]))


def _complexity(variant: Variant) -> tuple[bool, bool, bool, int]:
    """The family's own fit is simpler than other coefficients, and those than a model that has none."""
    fit, rule = variant.fit, variant.method.scoring
    return rule == "refuse", not fit.is_linear, not fit.maximizes_likelihood, _SIMPLEST_FIRST.index(rule)


def _metric_rows(
    family: Family, held: HeldOut, results: Mapping[str, Predicted], best: str | None
) -> Iterator[tuple[object, ...]]:
    """The rows of `Comparison.metrics` for some held-out rows, without the column `rows`."""
    n, undefined = held.size, Figure(np.nan, np.full(len(held.fold), np.nan))
    reference = measure(family, held, results[best]) if best else {}
    for name, predicted in results.items():
        refused = held.take(~is_scored(predicted.values)).size
        if refused:
            note = f"It cannot score {refused:,} of these {n:,} rows."
            figures = dict.fromkeys(reference or measure(family, held, predicted), undefined)
        else:
            note = "These rows' outcomes or predictions vary too little for this figure."
            figures = reference if name == best else measure(family, held, predicted)
        for metric, figure in figures.items():
            difference = figure - reference.get(metric, undefined)
            numbers = (figure.value, held.std_error(figure), difference.value, held.std_error(difference))
            yield name, metric, *numbers, n, note if np.isnan(figure.value) else ""


def _gain_table(gains: pd.DataFrame, held: HeldOut) -> pd.DataFrame:
    figures = {name: held.mean(gains[name].to_numpy()) for name in gains}
    total = sum(max(figure.value, 0) for figure in figures.values()) or 1
    rows = [(name, f.value, held.std_error(f), max(f.value, 0) / total) for name, f in figures.items()]
    return pd.DataFrame(sorted(rows, key=lambda row: -row[1]), columns=list(GAIN))
