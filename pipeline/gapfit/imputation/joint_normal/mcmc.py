"""`mcmc`: multiple imputation by data augmentation under the multivariate normal, one chain for each imputation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from gapfit.core import limits
from gapfit.core.records import Event
from gapfit.core.workers import SERIAL, Resumable
from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError, listing
from gapfit.expressions import unknown
from gapfit.imputation.base import Downgrade, Imputed, Job, Method, MultipleOptions
from gapfit.imputation.chained import check_normal_model
from gapfit.imputation.joint_normal.normal_tables import (
    NormalTable,
    bounds,
    empty_fills,
    normal_tables,
    solution_events,
)
from gapfit.imputation.predictors import misread_outcome
from gapfit.normal.estimation import maximise
from gapfit.normal.model import Prior
from gapfit.normal.sampling import ChainDraws, Sampler, convergence_rate
from gapfit.study import Study

_MEMORY = 0.01  # how much of its start a chain may remember
_LEAST_BURN_IN = 10
_START_TOLERANCE = 1e-6
_LAGS = 20


class McmcOptions(MultipleOptions):
    """The prior, the length of each chain, and whether to stop at a monotone pattern."""

    prior: Literal["jeffreys", "ridge", "informative"] = "jeffreys"
    prior_rows: float | None = Field(None, gt=0, description="The prior's weight, in rows; 1 for a ridge by default")
    prior_mean: dict[str, float] = Field(default_factory=dict)
    prior_covariance: dict[str, dict[str, float]] = Field(default_factory=dict)
    burn_in: int | None = Field(None, ge=1, le=limits.ITERATIONS, description="From EM's rate by default")
    monotone: bool = False

    @model_validator(mode="after")
    def _one_prior(self) -> Self:
        stated = bool(self.prior_mean or self.prior_covariance)
        if self.prior == "informative" and not (stated and self.prior_rows):
            raise ValueError("an informative prior needs prior_rows, and prior_mean or prior_covariance.")
        if self.prior != "informative" and stated:
            raise ValueError("prior_mean and prior_covariance need prior: informative.")
        if self.prior == "jeffreys" and self.prior_rows:
            raise ValueError("prior_rows needs prior: ridge or prior: informative.")
        return self

    @property
    def prior_columns(self) -> tuple[str, ...]:
        """The columns that an informative prior names."""
        inner = (name for row in self.prior_covariance.values() for name in row)
        return tuple(dict.fromkeys((*self.prior_mean, *self.prior_covariance, *inner)))

    def check(self, study: Study) -> None:
        """See `Options.check`."""
        if self.monotone:
            raise StudyError("monotone: true leaves holes, so no model can be fitted. It is for gapfit.impute alone.")


def _impute(job: Job, options: McmcOptions) -> Imputed:
    problem, m = job.problem, len(job.imputations)
    fills, events, models = empty_fills(problem, m), list(_caveats(problem, options)), []
    if downgrade := _downgrade(problem):
        events.append(Event("incompatible", downgrade.reason))
    for table in normal_tables(problem):
        sampler = _sampler(problem, table, options)
        events += solution_events(table, sampler.solution)
        for variable in (variable for variable in table.variables if not variable.span):
            fills[variable.name][:, variable.cells] = table.only_value(variable)
        if len(sampler.sizes):
            models.append((table, sampler))
    steps = options.burn_in or _burn_in([sampler for _, sampler in models], job.stream(), events)

    traces = {
        variable.name: np.zeros((3, m, steps)) for table, _ in models for variable in table.variables if variable.span
    }
    cells = sum(table.data.rows.size for table, _ in models)
    shared = replace(job, workers=SERIAL), [sampler for _, sampler in models], steps
    for i, chains in enumerate(job.workers.map(_run, shared, job.imputations, cells)):
        for (table, _), chain in zip(models, chains.each, strict=True):
            _collect(table, chain, i, fills, traces)
    for name in (name for name in fills if problem.table.columns[name].is_numeric):
        np.clip(fills[name], *bounds(problem, name), out=fills[name])  # only against rounding
        if name == problem.outcome and problem.family.support.whole:
            fills[name] = fills[name].round()
    if options.monotone:
        _keep_monotone(problem, fills)

    choices = dict.fromkeys(fills, "its one observed value")
    for variable in (variable for table, _ in models for variable in table.variables if variable.span):
        truncated = "truncated " if np.isfinite(bounds(problem, variable.name)).any() else ""
        what = f"{truncated}normal draw" if variable.codes is None else "level drawn by discriminant analysis"
        choices[variable.name] = f"{what}, after {steps} steps of data augmentation ({options.prior} prior)"
    return Imputed(
        m,
        fills,
        choices=choices,
        traces=_trace_table(traces, job.imputations, steps),
        diagnostics={"autocorrelation": _autocorrelation(traces, steps)},
        events=tuple(dict.fromkeys(events)),
        downgrade=downgrade,
    )


@dataclass(frozen=True)
class _Chains(Resumable):
    each: list[ChainDraws]


def _run(shared: tuple[Job, list[Sampler], int], imputation: int) -> _Chains:
    job, samplers, steps = shared
    rng = job.stream(imputation)
    return _Chains([sampler.run(steps, rng) for sampler in samplers])


def _caveats(problem: Problem, options: McmcOptions) -> Iterator[Event]:
    """Refuse a prior on columns that cannot have one, and say where the model may mislead."""
    numeric = [name for name in problem.modelled if problem.table.columns[name].is_numeric]
    if wrong := [name for name in options.prior_columns if name not in numeric]:
        raise StudyError(f"The prior names {listing(wrong)}, but the model's numeric columns are {listing(numeric)}.")
    if options.prior == "informative":
        message = "What the prior does not state is taken as the observed mean and variance, and no correlation."
        yield Event("prior", message)


def _downgrade(problem: Problem) -> Downgrade | None:
    if not (curved := [name for name in problem.incomplete if name in problem.formula.nonlinear]):
        return Downgrade("biased", why) if (why := misread_outcome(problem)) else None
    return Downgrade(
        "biased",
        f"The formula has interactions or transforms of {listing(curved)}, whose fills are linear in the other "
        "columns. That biases those terms; chained imputes compatibly with them.",
    )


def _sampler(problem: Problem, table: NormalTable, options: McmcOptions) -> Sampler:
    data, q = table.data, table.data.missing.shape[1]
    sizes, low, high = np.zeros(q, np.int64), np.full(q, -np.inf), np.full(q, np.inf)
    for variable in (variable for variable in table.variables if variable.span):
        ends = bounds(problem, variable.name) if variable.codes is None else (0, 1)
        centre, scale = data.centre[variable.inputs], data.scale[variable.inputs]
        low[variable.span], high[variable.span] = ((end - centre) / scale for end in ends)
        sizes[variable.span[-1]] = 0 if variable.codes is None else len(variable.span)
    # Levels are drawn row by row, so the patterns that lack one cannot be condensed.
    condensed = data.condensed(~(data.missing @ (sizes > 0)))
    solution = maximise(
        condensed, _prior(table, options) + Prior.anchor(data, table.adrift), tolerance=_START_TOLERANCE
    )
    return Sampler(data, solution, sizes, low, high)


def _prior(table: NormalTable, options: McmcOptions) -> Prior:
    data = table.data
    rows = 0.0 if options.prior == "jeffreys" else options.prior_rows or 1.0
    if options.prior != "informative":
        return Prior.ridge(data, rows)
    inputs = {name: where.start for name, where in table.inputs.items() if data.scale[where.start]}
    mean, covariance = np.eye(len(data.gram))[0], Prior.ridge(data, 1.0).gram
    for name, value in options.prior_mean.items():
        if (j := inputs.get(name)) is not None:
            mean[data.place[j]] = (value - data.centre[j]) / data.scale[j]
    for name, row in options.prior_covariance.items():
        for other, value in row.items():
            if options.prior_covariance.get(other, {}).get(name, value) != value:
                raise StudyError(f"prior_covariance gives two values for {name!r} with {other!r}. Give one.")
            if name in inputs and other in inputs:
                pair = [inputs[name], inputs[other]]
                covariance[data.place[pair], data.place[pair[::-1]]] = value / data.scale[pair].prod()
    if np.linalg.eigvalsh(covariance)[0] < -1e-10:
        raise StudyError(
            f"prior_covariance is not a possible covariance of {listing(options.prior_columns)}: some combination "
            "would have a negative variance. State each variance, and check the covariances against them."
        )
    return Prior(rows * (covariance + np.outer(mean, mean)), rows)


def _burn_in(samplers: list[Sampler], rng: np.random.Generator, events: list[Event]) -> int:
    """The steps after which the slowest function of the parameters has all but forgotten its start."""
    rate = max((convergence_rate(sampler.solution, rng) for sampler in samplers), default=_MEMORY)
    if rate**limits.ITERATIONS < _MEMORY:
        return max(math.ceil(math.log(_MEMORY, rate)), _LEAST_BURN_IN)
    message = (
        f"Some parameter is hardly observed, so {limits.ITERATIONS:,} steps may not be enough for the chains to "
        "forget their start. Remove nearly empty columns, merge rare levels, or use prior: ridge."
    )
    events.append(Event("slow_chain", message))
    return limits.ITERATIONS


def _collect(
    table: NormalTable, chain: ChainDraws, i: int, fills: dict[str, np.ndarray], traces: dict[str, np.ndarray]
) -> None:
    """Store one chain's fills, and merge its draws into each column's running count, mean and variance."""
    for variable in (variable for variable in table.variables if variable.span):
        span, codes = variable.span, variable.codes
        drawn, count = chain.fills[span[-1]][variable.draws], table.data.holes[span[0]]
        standard = chain.sums[:, span.start : span.stop] / count
        if codes is None:
            fills[variable.name][i, variable.cells] = table.values(variable, drawn)
            mean = table.values(variable, standard)[:, 0]
            variance = (chain.squares[:, span[0]] / count - standard[:, 0] ** 2) * table.data.scale[
                variable.inputs
            ] ** 2
        else:
            fills[variable.name][i, variable.cells] = codes[drawn.astype(np.intp)]
            shares, distance = table.values(variable, standard), codes[:-1] - codes[-1]
            mean, variance = codes[-1] + shares @ distance, shares @ distance**2 - (shares @ distance) ** 2
        total, centre, spread = traces[variable.name][:, i]
        total += count
        weight = count / total
        spread += weight * (variance - spread + (1 - weight) * (mean - centre) ** 2)
        centre += weight * (mean - centre)


def _keep_monotone(problem: Problem, fills: dict[str, np.ndarray]) -> None:
    """With the columns in order of their holes, blank each fill that no observed value comes after."""
    later = np.zeros(problem.table.n_rows, bool)
    for name in sorted(fills, key=lambda name: fills[name].shape[1])[::-1]:
        fills[name][:, ~later[unknown(problem.table, name)]] = np.nan
        later |= ~np.isnan(problem.table[name])


def _trace_table(traces: dict[str, np.ndarray], imputations: range, steps: int) -> pd.DataFrame:
    _, means, variances = np.reshape(list(traces.values()), (len(traces), 3, len(imputations) * steps)).swapaxes(0, 1)
    return pd.DataFrame(
        {
            "column": np.repeat(np.array(list(traces), object), len(imputations) * steps),
            "imputation": np.tile(np.repeat(imputations, steps), len(traces)),
            "iteration": np.tile(np.arange(1, steps + 1), len(traces) * len(imputations)),
            "mean": means.ravel(),
            "sd": np.sqrt(variances.ravel().clip(0)),
        }
    )


def _autocorrelation(traces: dict[str, np.ndarray], steps: int) -> pd.DataFrame:
    """Of the mean of each column's draws, over all the chains."""
    lags, rows = range(1, min(steps // 2, _LAGS) + 1), []
    for name, (_, means, _) in traces.items():
        centred = means - means.mean()
        power = np.square(centred).mean() or np.nan
        for lag in lags:
            rows.append((name, lag, np.vdot(centred[:, lag:], centred[:, :-lag]) / centred[:, lag:].size / power))
    return pd.DataFrame(rows, columns=["column", "lag", "autocorrelation"])


MCMC = Method(
    "Multiple imputation from the multivariate normal. Valid under MAR, if the columns are related linearly.",
    "valid",
    McmcOptions,
    impute=_impute,
    rank=4,
    self_check=check_normal_model,
)
