"""The `imputed/<variant>` stage of a sharded table: each shard is imputed apart, with draws of its own.

Shards are random, so each is a valid imputation of its own rows, and their draws average out to the spread of the whole
table's posterior. What does not average out is a small sample's bias, which is why thin shards are joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapfit import variants
from gapfit.core import limits
from gapfit.core.formats import counted
from gapfit.core.lazy import Held, Keep, Lazy
from gapfit.core.records import Event
from gapfit.core.workers import SERIAL, Workers, one_blas_thread, threads_of
from gapfit.expressions import unknown
from gapfit.fitting import Variant
from gapfit.imputation import Imputed, Job, MultipleOptions
from gapfit.imputation.base import Fills, ShardFills
from gapfit.imputation.clusters import with_copies
from gapfit.imputation.verdict import unobserved_levels
from gapfit.sharding.design import ShardedTable
from gapfit.sharding.merging import merged
from gapfit.sharding.shards import Run, Shards
from gapfit.sharding.weights import weighting_of


@dataclass(frozen=True)
class Made:
    """One run's imputations: where its fills are, and all the `rest`."""

    fills: ShardFills
    rest: Imputed


@dataclass(frozen=True)
class _Plan:
    """What the shards' tasks share. The run at the position `leading` is the one that is piloted and described.

    On one machine the shards take turns, and each runs its chains on the threads `within`. So only one is in memory.
    """

    shards: Shards
    runs: tuple[Run, ...]
    leading: int
    variant: Variant
    averages: dict[str, float]
    holed: tuple[str, ...]
    checked: bool
    keep: Keep
    within: Workers
    precedent: Any = None
    m: int | None = None
    events: tuple[Event, ...] = ()


def imputes_apart(variant: Variant) -> bool:
    """Whether a variant's method can be trusted to a shard at a time. Any other is given the whole table."""
    method = variant.method
    return method.impute is not None and method.estimate is None and (method.multiple or method.precedent is not None)


def impute(table: ShardedTable, variant: Variant, workers: Workers, keep: Keep, *, checked: bool = False) -> Imputed:
    """A variant's imputations, whose fills are in `Imputed.shards`. `checked` says that `diagnosed` will follow."""
    shards, survey, method = table.shards, table.survey, variant.method
    runs, leading = (survey.batches, survey.fullest) if method.multiple else (shards.singly, 0)
    within = threads_of(workers) or SERIAL
    plan = _Plan(shards, runs, leading, variant, survey.averages, table.outline.incomplete, checked, keep, within)
    decided: tuple[Any, int | None, tuple[Event, ...]]
    if not method.multiple:  # constants, which any shard may lack the rows for
        assert method.precedent is not None
        job = Job(table.outline, variant.name, shards.study.seed)
        decided = method.precedent(job, variant.options, survey.averages), None, _sampled(table, variant)
    else:
        (decided,) = shards.map(_decide, plan, [runs[leading]], workers, "choosing the models", in_turn=True)
    plan = replace(plan, precedent=decided[0], m=decided[1])
    each = [made.load() for made in shards.map(_impute_run, plan, runs, workers, "imputing", in_turn=True)]
    imputed = merged([made.rest for made in each], [made.fills for made in each], list(map(shards.size, runs)), leading)
    return replace(imputed, events=(*imputed.events, *decided[2], *_told(plan)))


def _decide(plan: _Plan, _: int) -> tuple[Any, int | None, tuple[Event, ...]]:
    """What the leading run decides for all: the method's precedent, and m, which no table's length bears on."""
    variant, method, options = plan.variant, plan.variant.method, plan.variant.options
    assert isinstance(options, MultipleOptions)
    if method.precedent is None and options.m != "auto":
        return None, None, ()
    problem = plan.shards.bind(frame := plan.shards.rows(plan.runs[plan.leading]).frame)
    variants.require_imputable(problem, variant)
    with one_blas_thread():
        job = Job(problem, variant.name, problem.study.seed)
        precedent = method.precedent(job, options, plan.averages) if method.precedent else None
    if options.m != "auto":
        return precedent, None, ()
    trial = variants.impute(problem, variant, plan.within, frame=frame, precedent=precedent)
    return precedent, trial.m, tuple(event for event in trial.events if event.kind == "m")


def _impute_run(plan: _Plan, item: int) -> Lazy[Made]:
    problem, variant = plan.shards.problem(plan.runs[item]), plan.variant
    own = replace(variant, name=f"{variant.name}/{item}")  # the name seeds the draws
    if variant.method.multiple:
        imputed = variants.impute(problem, own, plan.within, m=plan.m, checked=plan.checked, precedent=plan.precedent)
        if plan.checked:
            imputed = variants.self_checked(problem, own, imputed)
            unseen = unobserved_levels(
                with_copies(problem) if "clusters" in imputed.diagnostics else problem, plan.holed
            )
            imputed = replace(imputed, diagnostics=imputed.diagnostics | {"unobserved_levels": unseen})
    else:
        assert variant.method.impute is not None
        imputed = variant.method.impute(
            Job(problem, own.name, problem.study.seed, precedent=plan.precedent), own.options
        )
    rows = (
        Fills(*({name: each[i] for name, each in kind.items()} for kind in (imputed.fills, imputed.latents)))
        for i in range(imputed.m)
    )
    fills = ShardFills(plan.runs[item], imputed.holes, tuple(map(plan.keep, rows)))
    return plan.keep(Made(fills, replace(imputed, fills={}, latents={})))


def _sampled(table: ShardedTable, variant: Variant) -> tuple[Event, ...]:
    message = (
        f"Means and commonest levels are those of all the rows; a median is that of a random {len(table.sample):,}."
    )
    return (Event("sample", message),)


def _told(plan: _Plan) -> tuple[Event, ...]:
    if not plan.variant.method.multiple:
        return ()
    count, rows = len(plan.shards.handles), plan.shards.size(plan.runs[plan.leading])
    if len(plan.runs) == 1:
        message = (
            f"The {count:,} shards are imputed together: alone they have too few observed values, events or clusters."
        )
        return (Event("shards", message),)
    apart = f"Each of the {count:,} shards is imputed apart"
    if len(plan.runs) < count:
        apart = (
            f"Some of the {count:,} shards have too few observed values, events or clusters, so they are imputed in "
            f"{counted(len(plan.runs), 'run')}"
        )
    chosen = "The models are chosen, and the fills" if plan.precedent else "The fills are"
    message = f"{apart}. {chosen} described, on one with {rows:,} rows. Bias and the chains are judged on all."
    return (Event("shards", message),)


def imputed_stage(table: ShardedTable, variant: Variant, workers: Workers, keep: Keep) -> Imputed:
    """The result of `impute` with its checks and its verdict, or the record of its failure."""
    try:
        if table.outline.formula.random:
            weighting_of(table, workers)  # it refuses some, which is best known before imputing
        return diagnosed(table, variant, impute(table, variant, workers, keep, checked=True))
    except Exception as error:
        return variants.failed_imputation(variant, error)


def on_run(imputed: Imputed, part: ShardFills, only: int | None = None) -> Imputed:
    """The imputations of one run of shards with their fills at hand, or `only` one of them."""
    chosen, found = part.fills if only is None else [part.fills[only]], tuple[dict[str, np.ndarray], ...](({}, {}))
    for i, own in enumerate(handle.load() for handle in chosen):
        for kept, arrays in zip(found, (own.fills, own.latents), strict=True):
            for name, values in arrays.items():
                kept.setdefault(name, np.empty((len(chosen), len(values))))[i] = values
    return replace(imputed, m=len(chosen), fills=found[0], latents=found[1], shards=())


def diagnosed(table: ShardedTable, variant: Variant, imputed: Imputed) -> Imputed:
    """The imputations with one verdict: from all the shards' chains and self-checks, and the leading one's rows."""
    if not variant.method.multiple:
        return imputed
    own = on_run(imputed, part := imputed.shards[table.survey.fullest])
    own = replace(own, fills={name: own.fills.get(name, np.empty((imputed.m, 0))) for name in imputed.holes})
    judged = variants.diagnosed(table.shards.problem(part.run), variant, own)
    return replace(judged, fills={}, latents={}, shards=imputed.shards)


def gathered(table: ShardedTable, imputed: Imputed) -> Imputed:
    """The imputations of `table.whole`, with every fill in memory."""
    if not imputed.shards:
        return imputed
    whole, holes = table.whole, imputed.holes
    size = 8 * imputed.m * sum(holes.values())
    limits.require_memory(size, f"Gathering {imputed.m:,} fills of {sum(holes.values()):,} holes", "Lower m.")
    owners = _owners(table.shards, [part.run for part in imputed.shards])
    owner_of_hole = {name: owners[unknown(whole.table, name)] for name in holes}
    found: tuple[dict[str, np.ndarray], ...] = ({}, {})
    for k, part in enumerate(imputed.shards):
        own = on_run(imputed, part)
        for kept, arrays in zip(found, (own.fills, own.latents), strict=True):
            for name, values in arrays.items():
                if name not in kept:
                    kept[name] = np.full((imputed.m, holes[name]), np.nan)
                kept[name][:, owner_of_hole[name] == k] = values
    fills, latents = ({name: kept[name] for name in whole.modelled if name in kept} for kept in found)
    return replace(imputed, fills=fills, latents=latents, shards=())


def in_memory(table: ShardedTable, variant: Variant, workers: Workers) -> Imputed:
    """A variant's imputations of `table.whole`, made shard by shard."""
    return gathered(table, impute(table, variant, workers, Held))


def _owners(shards: Shards, runs: Sequence[Run]) -> np.ndarray:
    """For each of the table's rows, the position of its run."""
    places = np.concatenate([shards.handles[number].load().places for run in runs for number in run])
    return np.repeat(np.arange(len(runs)), list(map(shards.size, runs)))[np.argsort(places)]
