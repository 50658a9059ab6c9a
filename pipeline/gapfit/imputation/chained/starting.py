"""Where the chains start: the pilot that chooses their models, and the self-check that may overrule it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.imputation.base import Job
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.options import ChainedOptions, SweepOptions
from gapfit.imputation.chained.pilot import FEWEST_SWEEPS, MOST_SWEEPS, Pilot
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.precedent import Follower
from gapfit.imputation.chained.sampler import Sampler
from gapfit.imputation.chained.self_check import self_check
from gapfit.imputation.diagnostics import bias_evidence
from gapfit.imputation.predictors import curved, has_outcome_model

_CLEAR = 1.25  # times the evidence that fails the self-check, so that a false alarm seldom changes the sampler
_LATER_STATES = 2


@dataclass(frozen=True)
class Setup:
    """What all chains share. They branch from `start` if it is `settled`; else each begins with random fills.

    `on_outcome` says that each column is regressed on the outcome, since the self-check failed the analysis model.
    """

    job: Job
    start: Sampler
    settled: bool
    sweeps: int
    needed: int
    deltas: dict[str, float]
    on_outcome: bool = False


def swept(setup: Setup, rng: np.random.Generator) -> tuple[Sampler, np.ndarray]:
    """A chain after its sweeps, and its trace."""
    sampler, moments = setup.start.branch(rng), []
    if not setup.settled:
        sampler.chain.start_at_random(sampler.plan.targets)

    def record(target: Target, block: Matrix, fills: np.ndarray) -> None:
        deviations = fills - (mean := fills.sum() / len(fills))
        moments.append((mean, np.sqrt(deviations @ deviations / len(fills))))

    for sweep in range(setup.sweeps):
        sampler.chain.is_last_sweep = sweep == setup.sweeps - 1
        sampler.sweep(record, late=2 * sweep >= setup.sweeps)
    return sampler, np.reshape(moments, (setup.sweeps, -1, 2)).swapaxes(0, 1)


def _modelled(job: Job, plan: Plan, options: ChainedOptions) -> list[str]:
    """The columns that may get models of their own."""
    own = {name for name, column in options.columns.items() if column.method and not options.compatible}
    thin = {target.name for target in plan.targets if target.ridge}
    plain = (own | thin).difference(curved(job.problem)) | plan.in_identities
    return [t.name for t in plan.targets if t.name not in plain and t.recipe != "constant"]


def _following(job: Job, plan: Plan, options: ChainedOptions) -> Setup:
    """One shard's start, with the models and the chains' length that the pilot of another chose."""
    precedent, fixed = job.precedent, options.iterations != "auto"
    pilot = Follower(Sampler(job.problem, plan, job.stream()), int(options.iterations) if fixed else MOST_SWEEPS)
    pilot.follow(precedent, _modelled(job, plan, options))
    needed = 1 if pilot.is_direct else max(pilot.sweeps_needed(measure=False), precedent.needed)
    sweeps = int(options.iterations) if fixed else min(max(needed, precedent.sweeps, FEWEST_SWEEPS), MOST_SWEEPS)
    return Setup(
        job, pilot.sampler, True, 1 if pilot.is_direct else sweeps, needed, options.delta, precedent.on_outcome
    )


def _piloted(job: Job, plan: Plan, options: ChainedOptions, *, with_outcome: bool) -> Setup:
    """Choose the models, burn in, and settle the chains' length."""
    sampler, fixed = Sampler(job.problem, plan, job.stream()), options.iterations != "auto"
    pilot = Pilot(sampler, int(options.iterations) if fixed else MOST_SWEEPS)
    if options.compatible is not False:
        pilot.choose_models(_modelled(job, plan, options), with_outcome=with_outcome, shortcut=not options.compatible)
    sweeps = needed = pilot.sweeps_needed(measure=not fixed)
    if not pilot.is_direct:
        fewest = FEWEST_SWEEPS * (2 if plan.in_identities or sampler.draws_effects_in_turn else 1)
        sweeps = int(options.iterations) if fixed else min(max(needed, fewest), MOST_SWEEPS)
    return Setup(job, sampler, True, sweeps, needed, options.delta)


def checked_pilot(job: Job, plan: Plan, options: ChainedOptions) -> tuple[Setup, pd.DataFrame | None, list[Event]]:
    """The pilot to use, its self-check if one was made, and what was decided.

    Where the self-check clearly fails, no model of the outcome fits well enough to impute from. Each column's own
    regression on the outcome and the other columns needs none, so it takes over if it passes.
    """
    if job.precedent and job.precedent.suits(plan.clusters):
        setup, is_checked = _following(job, plan, options), job.checked or job.precedent.checked
        return setup, check_setup(setup, options) if is_checked else None, list(job.precedent.events)
    # An outcome that describes a cluster is not seen anew in each row, so it is a predictor like any other.
    with_outcome = has_outcome_model(job.problem) and not (
        plan.clusters and job.problem.outcome in plan.clusters.constant
    )
    first = _piloted(job, plan, options, with_outcome=with_outcome)
    hurried = options.iterations != "auto" and int(options.iterations) <= FEWEST_SWEEPS  # as in a fold
    may_change = first.start.outcome and options.compatible is None and not hurried
    table = check_setup(first, options) if job.checked or may_change else None
    if may_change and table is not None and (evidence := bias_evidence(table)).max() > _CLEAR:
        second = _piloted(job, plan, options, with_outcome=False)
        if (other := check_setup(second, options)) is not None and bias_evidence(other).max() < 1:
            message = (
                f"Fills drawn from the analysis model biased {table.loc[evidence.idxmax(), 'term']!r} in the "
                "self-check, so each column is drawn from its own regression on the outcome and the others."
            )
            return replace(second, on_outcome=True), other, [Event("self_check", message)]
    return first, table, []


def check_setup(setup: Setup, options: SweepOptions) -> pd.DataFrame | None:
    """From one more chain, which needs no sweeps if it can start where the pilot ended.

    With clusters a check rests on one draw of the models' parameters, which makes up most of its chance error. So a
    bias that it finds is averaged with those of later states of the chain.
    """
    start, rng = setup.start, setup.start.chain.rng
    ready = setup.settled and not start.plan.in_identities
    sampler = start.sample().branch(rng) if ready else swept(setup, rng)[0].sample()
    sampler.chain.is_last_sweep = True
    first = self_check(sampler, keeps := options.keeps_outcomes(start.problem))
    if first is None or not start.plan.clusters or not (bias_evidence(first) > 1).any():
        return first
    later = [self_check(swept(setup, rng)[0].sample(), keeps) for _ in range(_LATER_STATES)]
    means = pd.concat([first, *later]).groupby("term")[["bias", "std_error"]].mean()
    return first.assign(**{name: first["term"].map(means[name]) for name in means})
