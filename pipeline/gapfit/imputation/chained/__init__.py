"""Chained equations: draw each incomplete column from a model of it given the others, sweep after sweep."""

import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.core.records import Event
from gapfit.core.workers import SERIAL
from gapfit.design.clusters import Clusters
from gapfit.design.model_frame import Problem
from gapfit.errors import listing
from gapfit.expressions import unknown
from gapfit.imputation.base import Downgrade, Draw, Imputed, Job, Method, MultipleOptions, Options
from gapfit.imputation.chained.finishing import finish
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.options import ChainedOptions, SweepOptions
from gapfit.imputation.chained.pilot import FEWEST_SWEEPS, Pilot
from gapfit.imputation.chained.planning import make_plan
from gapfit.imputation.chained.precedent import Precedent
from gapfit.imputation.chained.sampler import MOST_ROWS, Sampler
from gapfit.imputation.chained.self_check import COLUMNS
from gapfit.imputation.chained.starting import Setup, check_setup, checked_pilot, swept
from gapfit.imputation.clusters import disagreements, with_copies
from gapfit.imputation.lags import Lags
from gapfit.imputation.panels import in_order
from gapfit.imputation.predictors import curved, misread_outcome
from gapfit.imputation.shifts import is_two_level

_NORMAL_CHECKS: dict[int, dict[tuple[int, bool], pd.DataFrame | None]] = {}
"""By the identity of a problem, for as long as it lives."""


def _run_chain(setup: Setup, imputation: int) -> Draw:
    sampler, trace = swept(setup, setup.job.stream(imputation))
    return Draw(finish(sampler, setup.deltas, FEWEST_SWEEPS), sampler.chain.latents, trace)


def impute(default: str | None, job: Job, options: SweepOptions) -> Imputed:
    """Run one chain for each imputation. `default` is the recipe for numbers, or None to model each column."""
    problem, m = job.problem, len(job.imputations)
    if not problem.incomplete:
        return Imputed(m)
    if default or (clusters := in_order(problem)) is None:
        return _by_chains(default, job, options, None)
    lags = Lags.of(problem, clusters, options.shifted)
    copied = lags.with_copies(with_copies(problem))
    if copied.incomplete:
        held, clusters = lags.held_at_first(copied)
        imputed = lags.filled(_by_chains(None, replace(job, problem=held), options, clusters), copied, held)
    else:
        imputed = Imputed(m, diagnostics={"self_check": pd.DataFrame(columns=COLUMNS), "clusters": _levels(None)})
    return _with_copied_holes(imputed, problem, copied, options)


def _with_copied_holes(imputed: Imputed, problem: Problem, copied: Problem, options: SweepOptions) -> Imputed:
    """Fills for all of a problem's holes, from those of the holes that are left in `copied`."""
    fills, latents, choices = dict(imputed.fills), dict(imputed.latents), dict(imputed.choices)
    for name in problem.incomplete:
        holes = unknown(problem.table, name)
        if (left := unknown(copied.table, name)[holes]).all():
            continue
        # A hole stays blank if a copied value shows that its column does not apply.
        fills[name] = np.tile(values := copied.table[name][holes], (imputed.m, 1))
        fills[name][:, left] = imputed.fills.get(name, 0.0)
        if name in options.shifted and is_two_level(problem, name):
            latents[name] = np.where(fills[name] > 0, np.inf, -np.inf)
            latents[name][:, left] = imputed.latents.get(name, 0.0)
        if not np.isnan(values).all():
            choices[name] = "copied from its cluster's other rows" + f", or else {choices.get(name)}" * bool(left.any())
    fills = {name: fills[name] for name in problem.incomplete}
    return replace(
        imputed, fills=fills, latents=latents, choices=choices, events=(*imputed.events, *disagreements(problem))
    )


def _by_chains(default: str | None, job: Job, options: SweepOptions, clusters: Clusters | None) -> Imputed:
    problem, m = job.problem, len(job.imputations)
    plan, sent, downgrade = make_plan(problem, options, default, clusters), replace(job, workers=SERIAL), None
    if isinstance(options, ChainedOptions):
        setup, checked, events = checked_pilot(sent, plan, options)
    else:
        start, events = Sampler(problem, plan, job.stream()), []
        sweeps, needed = (1, 1) if plan.one_pass else (options.iterations, Pilot(start).fewest_sweeps)
        start.warm_up()
        setup = Setup(sent, start, False, sweeps, needed, options.delta)
        checked = check_setup(setup, options) if job.checked else None
    modelled = plan.in_identities.union(setup.start.nodes) if setup.start.nodes or setup.start.outcome else ()
    if bent := [name for name in curved(problem) if name not in modelled and not setup.on_outcome]:
        message = f"The formula is not linear in {listing(bent)}, but these fills are, which flattens such terms."
        downgrade = Downgrade("biased", message + " The default `chained` does not." * bool(default))
    elif getattr(options, "compatible", False) is False and (why := misread_outcome(problem)):
        downgrade = Downgrade("biased", why)
    if downgrade:
        events.append(Event("incompatible", downgrade.reason))

    if problem.table.n_rows > MOST_ROWS:
        events.append(Event("sample", f"The imputer's models are chosen and checked on {MOST_ROWS:,} random rows."))

    fills = {name: np.empty((m, len(plan.whole_targets[name].holes))) for name in problem.incomplete}
    latents = {name: np.empty_like(fills[name]) for name in options.shifted if name in fills}
    latents = {name: latent for name, latent in latents.items() if plan.whole_targets[name].recipe == "logistic"}
    traces = []
    for i, draw in enumerate(job.workers.map(_run_chain, setup, job.imputations, plan.matrix.numbers.size)):
        for kept, drawn in ((fills, draw.fills), (latents, draw.latents)):
            for name in kept:
                kept[name][i] = drawn[name]
        traces.append(draw.trace)
    names = list(plan.whole_targets)
    held = [name in plan.in_identities for name in names]
    diagnostics = {"sweeps": pd.DataFrame({"column": names, "needed": setup.needed, "held": held})}
    if clusters:
        diagnostics["clusters"] = _levels(setup.start)
    if checked is not None:
        diagnostics["self_check"] = checked
    trace_table = _trace_table(np.stack(traces, axis=1), names, job.imputations)
    choices = plan.choices | _choices(setup.start)
    return Imputed(
        m, fills, latents, choices, trace_table, {}, diagnostics, (*plan.events, *events), downgrade=downgrade
    )


def _precedent(job: Job, options: ChainedOptions, averages: dict[str, float]) -> Precedent | None:
    """The models that a pilot chooses on one shard, for all the others. None if it has no holes to draw."""
    problem, clusters = with_copies(job.problem), in_order(job.problem)
    if clusters:
        lags = Lags.of(job.problem, clusters, options.shifted)
        problem, clusters = lags.held_at_first(lags.with_copies(problem))
    if not problem.incomplete:
        return None
    plan = make_plan(problem, options, None, clusters)
    setup, checked, events = checked_pilot(replace(job, problem=problem), plan, options)
    return Precedent.of(setup.start, setup.sweeps, setup.needed, setup.on_outcome, checked is not None, events)


def check(default: str | None, job: Job, options: SweepOptions) -> pd.DataFrame | None:
    """The self-check alone, for imputations that were made without it."""
    imputed = impute(default, replace(job, imputations=range(1), checked=True), options)
    return imputed.diagnostics.get("self_check")


def check_normal_model(job: Job, options: Options) -> pd.DataFrame | None:
    """The self-check of a method that takes the columns to be jointly normal, as `regression` does column by column.

    Such a model's estimates rest on its conditional means and variances alone, so they are biased just where the
    fills of `regression` are. So it is the same for all such variants of a problem, and is made once.
    """
    problem, plain = job.problem, ChainedOptions.parse({"compatible": False})
    keep = (options if isinstance(options, MultipleOptions) else plain).keeps_outcomes(problem)
    if id(problem) not in _NORMAL_CHECKS:
        weakref.finalize(problem, _NORMAL_CHECKS.pop, id(problem), None)
    if (key := (job.seed, keep)) not in (made := _NORMAL_CHECKS.setdefault(id(problem), {})):
        settings = plain.model_copy(update={"keep_missing_outcomes": keep})
        made[key] = check("regression", replace(job, variant="normal model"), settings)
    return made[key]


def _choices(sampler: Sampler) -> dict[str, str]:
    """How each column that has a model of its own is drawn, in words."""
    nodes, outcome, choices = sampler.nodes, sampler.outcome, {}
    for name, node in (nodes | ({outcome.target.name: outcome} if outcome else {})).items():
        shapes = (feature[1:] if feature[0].kind in ("before", "after") else feature for feature in node.features)
        bends = sum(len(shape) > 1 or shape[0].kind == "wave" for shape in shapes)
        choices[name] = node.model.title + f", {bends} curves or products" * bool(bends)
        choices[name] += _neighbours(node)
        if node.effects:
            slopes = len(node.effects[0].slopes)
            choices[name] += ", a random intercept" + f" and {counted(slopes, 'random slope')}" * bool(slopes)
        choices[name] += ", once for each cluster" * (node.target.firsts is not None)
        if outcome and node is not outcome:
            choices[name] += "; weighed by the analysis model" + _neighbours(outcome).replace(",", " with", 1)
    return {name: choice for name, choice in choices.items() if name in sampler.plan.choices}


def _neighbours(node: Node) -> str:
    """What a model reads in a panel's neighbouring waves, as further items of a list."""
    read: dict[str, set[str]] = {}
    for side in ("before", "after"):
        for name, _, k in sorted(feature[0] for feature in node.features if feature[0].kind == side):
            read.setdefault(f"in the wave {side}" if k == 1 else f"{k} waves {side}", set()).add(name)
    return "".join(f", {listing(sorted(names))} {where}" for where, names in read.items())


def _levels(sampler: Sampler | None) -> pd.DataFrame:
    """For each column that is drawn, whether it describes a `row` or a `cluster`, and whether its model knows that."""
    rows = []
    for target in sampler.plan.targets if sampler else ():
        node, of_cluster = sampler and sampler.node_of(target.name), target.firsts is not None
        is_unused = sampler and target.name == sampler.problem.outcome and sampler.problem.family.support.censored
        respected = target.recipe == "constant" or is_unused or (node and (of_cluster or node.effects))
        rows.append((target.name, "cluster" if of_cluster else "row", bool(respected)))
    return pd.DataFrame(rows, columns=["column", "level", "two_level"])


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
    method = Method(summary, "valid", options, partial(impute, default), rank=rank, self_check=checker, shifts=True)
    return method if default else replace(method, precedent=_precedent)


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
