"""Chained equations: draw each incomplete column from a model of it given the others, sweep after sweep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.core.workers import SERIAL
from gapfit.errors import listing
from gapfit.imputation.base import Downgrade, Draw, Imputed, Job, Method
from gapfit.imputation.chained import categorical, linear, trees
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.compatible import Compatible, equations
from gapfit.imputation.chained.congeniality import (
    HIDDEN_TAIL,
    curved,
    has_likelihood,
    needing_the_model,
    outcome_needs_the_model,
)
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.options import ChainedOptions, SweepOptions
from gapfit.imputation.chained.planning import Plan, make_plan

RECIPES: dict[str, Callable[[Chain, Target, Matrix], np.ndarray]] = {
    "constant": lambda chain, target, block: chain.fills[target.name],
    "local_residuals": linear.local_residuals,
    "pmm": linear.predictive_mean_matching,
    "regression": linear.normal,
    "cart": trees.leaf_donors,
    "logistic": categorical.by_regression,
    "multinomial": categorical.by_regression,
    "ordinal": categorical.by_regression,
    "discriminant": categorical.by_discriminant,
}

_WARM_UP = 3  # plain sweeps that bring a compatible chain near its target
_TAIL_ROUNDS = 3  # a hidden tail is rebuilt a little in each sweep, so it gets this many times the sweeps


@dataclass(frozen=True)
class _Shared:
    job: Job
    plan: Plan
    memory: dict[str, Any]
    sweeps: int
    compatible: Compatible | None
    compatible_sweeps: int


def _run_chain(shared: _Shared, imputation: int) -> Draw:
    plan, compatible = shared.plan, shared.compatible
    chain = Chain(plan.matrix, plan.targets, shared.job.stream(imputation))
    chain.memory.update(shared.memory)
    trace = np.empty((len(plan.targets), shared.sweeps + shared.compatible_sweeps, 2))
    fit = None
    for sweep in range(trace.shape[1]):
        targets, chain.is_last_sweep = plan.targets, sweep == trace.shape[1] - 1
        if 2 * sweep >= trace.shape[1]:  # with one sample throughout, R-hat would see chains that never meet
            chain.resample_anew()
            targets = plan.late_targets
        if compatible and sweep >= shared.sweeps:
            fit, targets = compatible.fit(chain, fit), compatible.targets
        for position, target in enumerate(targets):
            block = chain.matrix.take(target.holes)
            if compatible and fit and target.name in compatible.names:
                fills = compatible.draw(chain, target, block, fit)
            else:
                fills = RECIPES[target.recipe](chain, target, block)
            chain.fill(target, block, fills)
            del block  # else it would live until the next one is made
            mean = fills.sum() / len(fills)
            deviations = fills - mean
            trace[position, sweep] = mean, np.sqrt(deviations @ deviations / len(fills))
    return Draw(
        {target.name: target.finished(chain.fills[target.name]) for target in plan.targets}, chain.latents, trace
    )


def impute(default: str | None, job: Job, options: SweepOptions) -> Imputed:
    """Run one chain for each imputation. `default` is the recipe for numbers, or None to choose per column."""
    problem, m = job.problem, len(job.imputations)
    if not problem.incomplete:
        return Imputed(m)
    asked, events = options.compatible if isinstance(options, ChainedOptions) else False, []
    may_use_model = asked is not False and has_likelihood(problem)
    downgrade = None
    if not may_use_model and (bent := curved(problem)):
        message = f"The formula is not linear in {listing(bent)}, but these fills are, which flattens such terms."
        downgrade = Downgrade("biased", f"{message} The default `chained` does not.")
        events.append(Event("incompatible", downgrade.reason))
    spare = equations(problem) if may_use_model and problem.outcome in problem.incomplete else 0
    plan = make_plan(problem, options, default, spare)
    reasons = needing_the_model(problem, plan, options, forced=bool(asked)) if may_use_model else {}
    needed = reasons or (may_use_model and outcome_needs_the_model(problem, options))
    compatible = Compatible(problem, plan, set(reasons)) if needed else None
    rounds = _TAIL_ROUNDS if HIDDEN_TAIL in reasons.values() else int(bool(needed))
    sweeps = 1 if plan.one_pass else min(options.iterations, _WARM_UP) if compatible else options.iterations
    memory, sent = _warm_starts(job, plan), replace(job, workers=SERIAL)
    shared = _Shared(sent, plan, memory, sweeps, compatible, options.iterations * rounds)

    targets = {target.name: target for target in plan.targets}
    fills = {name: np.empty((m, len(targets[name].holes))) for name in problem.incomplete}
    latents = {name: np.empty_like(fills[name]) for name in options.shifted if name in fills}
    latents = {name: latent for name, latent in latents.items() if targets[name].recipe == "logistic"}
    traces = []
    for i, draw in enumerate(job.workers.map(_run_chain, shared, job.imputations, plan.matrix.numbers.size)):
        for kept, drawn in ((fills, draw.fills), (latents, draw.latents)):
            for name in kept:
                kept[name][i] = drawn[name]
        traces.append(draw.trace)
    choices = plan.choices | {name: f"from the analysis model ({why})" for name, why in reasons.items()}
    trace_table = _trace_table(np.stack(traces, axis=1), list(targets), job.imputations)
    return Imputed(m, fills, latents, choices, trace_table, events=(*plan.events, *events), downgrade=downgrade)


def _warm_starts(job: Job, plan: Plan) -> dict[str, Any]:
    """The categorical models, fitted once from scratch for all the chains."""
    slow = [target for target in plan.targets if RECIPES[target.recipe] is categorical.by_regression]
    if not slow:
        return {}
    pilot = Chain(plan.matrix, plan.targets, job.stream())
    return {target.name: categorical.first_fit(pilot, target) for target in slow}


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


CHAINED = Method(
    "Multiple imputation with a model chosen for each column. Valid if the holes are missing at random.",
    "valid",
    ChainedOptions,
    partial(impute, None),
    rank=1,
)
REGRESSION = Method(
    "Multiple imputation by normal regression. Valid if the holes are missing at random and residuals are normal.",
    "valid",
    SweepOptions,
    partial(impute, "regression"),
    rank=5,
)
PMM = Method(
    "Multiple imputation by near donors' values. It assumes missing at random, and donors wherever there are holes.",
    "valid",
    SweepOptions,
    partial(impute, "pmm"),
    rank=6,
)
CART = Method(
    "Multiple imputation from trees. It assumes missing at random, finds interactions, and blunts smooth effects.",
    "valid",
    SweepOptions,
    partial(impute, "cart"),
    rank=7,
)
