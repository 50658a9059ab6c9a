"""Chained equations: draw each incomplete column from a model of it given the others, sweep after sweep."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.core.workers import SERIAL
from gapfit.errors import listing
from gapfit.imputation.base import Downgrade, Draw, Imputed, Job, Method, MultipleOptions, Options
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.options import ChainedOptions, SweepOptions
from gapfit.imputation.chained.pilot import FEWEST_SWEEPS, MOST_SWEEPS, Pilot
from gapfit.imputation.chained.planning import Plan, make_plan
from gapfit.imputation.chained.sampler import MOST_ROWS, Sampler
from gapfit.imputation.chained.self_check import self_check
from gapfit.imputation.diagnostics import bias_evidence
from gapfit.imputation.predictors import curved, has_outcome_model

_CLEAR = 1.25  # times the evidence that fails the self-check, so that a false alarm seldom changes the sampler


@dataclass(frozen=True)
class _Shared:
    """`start` is the pilot that the chains branch from if it is `settled`; else each has random fills of its own."""

    job: Job
    start: Sampler
    settled: bool
    sweeps: int
    needed: int
    deltas: dict[str, float]


def _swept(shared: _Shared, rng: np.random.Generator) -> tuple[Sampler, np.ndarray]:
    """A chain after its sweeps, and its trace."""
    sampler, moments = shared.start.branch(rng), []
    if not shared.settled:
        sampler.chain.start_at_random(sampler.plan.targets)

    def record(target: Target, block: Matrix, fills: np.ndarray) -> None:
        deviations = fills - (mean := fills.sum() / len(fills))
        moments.append((mean, np.sqrt(deviations @ deviations / len(fills))))

    for sweep in range(shared.sweeps):
        sampler.chain.is_last_sweep = sweep == shared.sweeps - 1
        sampler.sweep(record, late=2 * sweep >= shared.sweeps)
    return sampler, np.reshape(moments, (shared.sweeps, -1, 2)).swapaxes(0, 1)


def _run_chain(shared: _Shared, imputation: int) -> Draw:
    sampler, trace = _swept(shared, shared.job.stream(imputation))
    return Draw(sampler.finish(shared.deltas, FEWEST_SWEEPS), sampler.chain.latents, trace)


def _piloted(job: Job, plan: Plan, options: ChainedOptions, *, with_outcome: bool) -> _Shared:
    """Choose the models, burn in, and settle the chains' length."""
    sampler, fixed = Sampler(job.problem, plan, job.stream()), options.iterations != "auto"
    pilot = Pilot(sampler, int(options.iterations) if fixed else MOST_SWEEPS)
    if options.compatible is not False:
        own = {name for name, column in options.columns.items() if column.method and not options.compatible}
        thin = {target.name for target in plan.targets if target.ridge}
        plain = (own | thin).difference(curved(job.problem)) | plan.in_identities
        names = [t.name for t in plan.targets if t.name not in plain and t.recipe != "constant"]
        pilot.choose_models(names, with_outcome=with_outcome, shortcut=not options.compatible)
    sweeps = needed = pilot.sweeps_needed(measure=not fixed)
    if not pilot.is_direct:
        fewest = FEWEST_SWEEPS * (2 if plan.in_identities else 1)
        sweeps = int(options.iterations) if fixed else min(max(needed, fewest), MOST_SWEEPS)
    return _Shared(job, sampler, True, sweeps, needed, options.delta)


def _checked(job: Job, plan: Plan, options: ChainedOptions) -> tuple[_Shared, pd.DataFrame | None, list[Event]]:
    """The pilot to use, its self-check if one was made, and what was decided.

    Where the self-check clearly fails, no model of the outcome fits well enough to impute from. Each column's own
    regression on the outcome and the other columns needs none, so it takes over if it passes.
    """
    with_outcome = has_outcome_model(job.problem)
    first = _piloted(job, plan, options, with_outcome=with_outcome)
    hurried = options.iterations != "auto" and int(options.iterations) <= FEWEST_SWEEPS  # as in a fold
    may_change = first.start.outcome and options.compatible is None and not hurried
    table = _self_check(first, options) if job.checked or may_change else None
    if may_change and table is not None and (evidence := bias_evidence(table)).max() > _CLEAR:
        second = _piloted(job, plan, options, with_outcome=False)
        if (other := _self_check(second, options)) is not None and bias_evidence(other).max() < 1:
            message = (
                f"Fills drawn from the analysis model biased {table.loc[evidence.idxmax(), 'term']!r} in the "
                "self-check, so each column is drawn from its own regression on the outcome and the others."
            )
            return second, other, [Event("self_check", message)]
    return first, table, []


def impute(default: str | None, job: Job, options: SweepOptions) -> Imputed:
    """Run one chain for each imputation. `default` is the recipe for numbers, or None to model each column."""
    problem, m = job.problem, len(job.imputations)
    if not problem.incomplete:
        return Imputed(m)
    plan, sent, downgrade = make_plan(problem, options, default), replace(job, workers=SERIAL), None
    if isinstance(options, ChainedOptions):
        shared, checked, events = _checked(sent, plan, options)
    else:
        start, events = Sampler(problem, plan, job.stream()), []
        sweeps, needed = (1, 1) if plan.one_pass else (options.iterations, Pilot(start).fewest_sweeps)
        start.warm_up()
        shared = _Shared(sent, start, False, sweeps, needed, options.delta)
        checked = _self_check(shared, options) if job.checked else None
    modelled = plan.in_identities.union(shared.start.nodes) if shared.start.nodes or shared.start.outcome else ()
    if bent := [name for name in curved(problem) if name not in modelled and not events]:
        message = f"The formula is not linear in {listing(bent)}, but these fills are, which flattens such terms."
        downgrade = Downgrade("biased", message + " The default `chained` does not." * bool(default))
        events.append(Event("incompatible", downgrade.reason))

    if problem.table.n_rows > MOST_ROWS:
        events.append(Event("sample", f"The imputer's models are chosen and checked on {MOST_ROWS:,} random rows."))

    fills = {name: np.empty((m, len(plan.whole_targets[name].holes))) for name in problem.incomplete}
    latents = {name: np.empty_like(fills[name]) for name in options.shifted if name in fills}
    latents = {name: latent for name, latent in latents.items() if plan.whole_targets[name].recipe == "logistic"}
    traces = []
    for i, draw in enumerate(job.workers.map(_run_chain, shared, job.imputations, plan.matrix.numbers.size)):
        for kept, drawn in ((fills, draw.fills), (latents, draw.latents)):
            for name in kept:
                kept[name][i] = drawn[name]
        traces.append(draw.trace)
    names = list(plan.whole_targets)
    held = [name in plan.in_identities for name in names]
    diagnostics = {"sweeps": pd.DataFrame({"column": names, "needed": shared.needed, "held": held})}
    if checked is not None:
        diagnostics["self_check"] = checked
    trace_table = _trace_table(np.stack(traces, axis=1), names, job.imputations)
    choices = plan.choices | _choices(shared.start)
    return Imputed(
        m, fills, latents, choices, trace_table, {}, diagnostics, (*plan.events, *events), downgrade=downgrade
    )


def _self_check(shared: _Shared, options: SweepOptions) -> pd.DataFrame | None:
    """From one more chain, which needs no sweeps if it can start where the pilot ended."""
    start, rng = shared.start, shared.start.chain.rng
    ready = shared.settled and not start.plan.in_identities
    sampler = start.sample().branch(rng) if ready else _swept(shared, rng)[0].sample()
    sampler.chain.is_last_sweep = True
    return self_check(sampler, options.keeps_outcomes(start.problem))


def check(default: str | None, job: Job, options: SweepOptions) -> pd.DataFrame | None:
    """The self-check alone, for imputations that were made without it."""
    imputed = impute(default, replace(job, imputations=range(1), checked=True), options)
    return imputed.diagnostics.get("self_check")


def check_normal_model(job: Job, options: Options) -> pd.DataFrame | None:
    """The self-check of a method that takes the columns to be jointly normal, as `regression` does column by column.

    Such a model's estimates rest on its conditional means and variances alone, so they are biased just where the
    fills of `regression` are.
    """
    keep = options.keeps_outcomes(job.problem) if isinstance(options, MultipleOptions) else None
    return check("regression", job, ChainedOptions.parse({"compatible": False, "keep_missing_outcomes": keep}))


def _choices(sampler: Sampler) -> dict[str, str]:
    """How each column that has a model of its own is drawn, in words."""
    nodes, outcome, choices = sampler.nodes, sampler.outcome, {}
    for name, node in (nodes | ({outcome.target.name: outcome} if outcome else {})).items():
        bends = sum(len(feature) > 1 or feature[0].kind == "wave" for feature in node.features)
        choices[name] = node.model.title + f", {bends} curves or products" * bool(bends)
        choices[name] += "; weighed by the analysis model" * bool(outcome and node is not outcome)
    return {name: choice for name, choice in choices.items() if name in sampler.plan.choices}


def _trace_table(traces: np.ndarray, names: list[str], imputations: range) -> pd.DataFrame:
    column, imputation, sweep = np.indices(traces.shape[:3]).reshape(3, -1)
    return pd.DataFrame(
        {
            "column": pd.Categorical.from_codes(column, pd.Index(names)),
            "imputation": imputation + imputations.start,
            "iteration": sweep + 1,
            "mean": traces[..., 0].ravel(),
            "sd": traces[..., 1].ravel(),
        }
    )


def _method(default: str | None, rank: int, summary: str) -> Method:
    options, checker = SweepOptions if default else ChainedOptions, partial(check, default)
    return Method(summary, "valid", options, partial(impute, default), rank=rank, self_check=checker, shifts=True)


CHAINED = _method(
    None, 1, "Multiple imputation with a model chosen for each column. Valid if the holes are missing at random."
)
REGRESSION = _method(
    "regression",
    5,
    "Multiple imputation by normal regression. Valid if the holes are missing at random and residuals are normal.",
)
PMM = _method(
    "pmm",
    6,
    "Multiple imputation by near donors' values. It assumes missing at random, and donors wherever there are holes.",
)
CART = _method(
    "cart",
    7,
    "Multiple imputation from trees. It assumes missing at random, finds interactions, and blunts smooth effects.",
)
