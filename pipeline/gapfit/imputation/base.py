"""What a missing-data method is: its options, what it is given, and what it returns."""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, field_validator

from gapfit.core import limits
from gapfit.core.lazy import Lazy
from gapfit.core.records import Array, Check, Event, Failure, Frame
from gapfit.core.workers import SERIAL, Resumable, Workers
from gapfit.design import Coding
from gapfit.design.model_frame import Problem
from gapfit.expressions import not_applicable, unknown
from gapfit.models.base import Estimate
from gapfit.study import Settings, Study
from gapfit.table import Table

DEFAULT_M = 20


class Options(Settings):
    """A variant's options. Each method subclasses this with its own."""

    def extra_columns(self) -> tuple[str, ...]:
        """Columns that the options name, which the variant needs even if the formula does not."""
        return ()

    def check(self, study: Study) -> None:
        """Raise `StudyError`, with the reason, if the method makes no sense for this study."""


class Tipping(Settings):
    """A search for the shift in one column's fills at which a conclusion changes."""

    column: str
    terms: tuple[str, ...] | None = None
    reach: float | None = Field(None, gt=0, description="The largest shift to try; 3 standard deviations by default")


class MultipleOptions(Options):
    """The options of every multiple-imputation method. gapfit applies all but `m` around the method."""

    m: Annotated[int, Field(ge=1, le=limits.IMPUTATIONS)] | Literal["auto"] = DEFAULT_M
    delta: dict[str, float] = Field(default_factory=dict)
    tipping: Tipping | None = None
    keep_missing_outcomes: bool | None = None
    joint_test: Literal["D1", "D2", "D3"] = "D1"

    @field_validator("m", mode="wrap")
    @classmethod
    def _one_message(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(
                f"give a whole number from 1 to {limits.IMPUTATIONS:,}, or auto, not {given!r:.80}"
            ) from None

    @property
    def shifted(self) -> tuple[str, ...]:
        """The columns that `delta` or `tipping` act on."""
        return tuple(dict.fromkeys((*self.delta, *([self.tipping.column] if self.tipping else []))))

    def keeps_outcomes(self, problem: Problem) -> bool:
        """Whether rows stay in the fit with an imputed outcome.

        Those add only noise (von Hippel, 2007), unless something outside the model informs them. A survival
        time has no sound imputation model, so auxiliary columns do not keep it.
        """
        if self.keep_missing_outcomes is not None:
            return self.keep_missing_outcomes
        return problem.outcome in self.shifted or bool(problem.study.auxiliary and not problem.study.event)

    def extra_columns(self) -> tuple[str, ...]:
        """See `Options.extra_columns`."""
        return self.shifted


@dataclass(frozen=True)
class Job:
    """One call of an imputer: the imputations to make, their random streams, and where to run them."""

    problem: Problem
    variant: str
    seed: int
    imputations: range = range(1)
    workers: Workers = SERIAL
    checked: bool = False
    """Whether the self-check will be asked for. A method that can make it on the way adds it to its diagnostics."""
    precedent: Any = None
    """For one shard of a large table: what `Method.precedent` decided for them all."""

    def stream(self, imputation: int | None = None) -> np.random.Generator:
        """The generator of one imputation or, given none, of the work that they all share."""
        key = (zlib.crc32(self.variant.encode()), 0 if imputation is None else imputation + 1)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))


@dataclass(frozen=True)
class Draw(Resumable):
    """One imputation, as a task returns it. A stored run keeps the slow ones, so that a restart can skip them.

    `fills` and `latents` are one row of `Imputed`'s. `trace` has shape (columns, steps, 2): the mean and the
    standard deviation of each column's fills along the chain.
    """

    fills: dict[str, Array]
    latents: dict[str, Array] = field(default_factory=dict)
    trace: Array = field(default_factory=lambda: np.empty((0, 0, 2)))


Inference = Literal["valid", "doubtful", "complete_cases", "selection", "biased"]
"""When a method's slopes and intervals hold: under MAR; in theory, but a check of this run failed; if being complete
does not depend on the outcome; under a selection model; or not even under MCAR."""


@dataclass(frozen=True)
class Downgrade:
    """A method's usual `inference` does not hold on this run: what holds in its place, and why, in a sentence."""

    inference: Inference
    reason: str


@dataclass(frozen=True)
class Fills:
    """One imputation of some shards: a row of the `fills` and `latents` that `Imputed` has for a table."""

    fills: dict[str, Array]
    latents: dict[str, Array]


@dataclass(frozen=True)
class ShardFills:
    """The numbers of a `run` of shards that were imputed together, how many holes they have, and each set of fills."""

    run: tuple[int, ...]
    holes: dict[str, int]
    fills: tuple[Lazy[Fills], ...]


@dataclass(frozen=True)
class Imputed:
    """The filled cells of one variant; never m copies of the table.

    Attributes
    ----------
    fills
        For each filled column, shape (m, holes): values or codes for the cells of `unknown(table, column)`, in
        row order. A fill may be NaN where a method leaves the cell open on purpose.
    latents
        For a two-level column that is to be shifted, the same shape: log-odds of the second level less logistic
        noise, so that the fill is the second level where this is positive.
    choices
        How each column was imputed, in words.
    traces
        Columns `column, imputation, iteration, mean, sd`: the fills' moments along each chain.
    moments
        Anything else that the method learned and that its own `estimate` needs.
    diagnostics
        Tables by name, such as `convergence` and `distributions`.
    downgrade
        Set if the method's inference does not hold on this run. The fits then report it in place of the method's.
    failure
        Why the variant has no result, if so.
    shards
        For a table that was imputed in shards, which has its fills and latents there and none of its own.
    """

    m: int = 1
    fills: dict[str, Array] = field(default_factory=dict)
    latents: dict[str, Array] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    traces: Frame = field(default_factory=pd.DataFrame)
    moments: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Frame] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    checks: tuple[Check, ...] = ()
    failure: Failure | None = None
    downgrade: Downgrade | None = None
    shards: tuple[ShardFills, ...] = ()

    @property
    def holes(self) -> dict[str, int]:
        """How many cells of each column are filled."""
        holes = Counter({name: fills.shape[1] for name, fills in self.fills.items()})
        for part in self.shards:
            holes.update(part.holes)
        return dict(holes)

    def complete(self, table: Table, imputation: int) -> Table:
        """The table with one imputation's fills. Structural blanks stay blank, also where a fill made them so."""
        assert not self.shards, "The fills of a sharded table must be read first."
        filled = {}
        for name, fills in self.fills.items():
            filled[name] = table[name].copy()
            filled[name][np.flatnonzero(unknown(table, name))] = fills[imputation]
        completed = table.updated(filled)
        for name in (name for name in filled if table.columns[name].applies_when):
            filled[name][not_applicable(completed.updated({name: table[name]}), name)] = np.nan
        return completed


@dataclass(frozen=True)
class Method:
    """One way of handling holes. A new method is a module with one of these, and an entry in `METHODS`.

    Attributes
    ----------
    summary
        A sentence for users, which says what the method assumes or gets wrong.
    impute
        Fills the holes, making the imputations `job.imputations`. None for a method that fills nothing.
    estimate
        For a method that fits the model by its own likelihood, not on completed tables. It returns the fit
        and the coding of its outcome equation, or None to have the completed table fitted.
    rows
        Which rows enter the fit: those that are `complete`, those `with_outcome`, or `all`.
    informative
        Whether the design gets indicators of missingness.
    scoring
        How a new row's holes are handled: `refuse`; by the `coding`'s fills and indicators; by the method's own
        constant `fill`; or by their `conditional` mean given the row's other predictors.
    rank
        Of several valid methods the lowest rank is recommended, which should be the one that assumes least.
    self_check
        Makes the table of that name, from which a run's verdict is earned; see `chained.self_check`.
    shifts
        Whether `impute` applies `delta` itself, and feeds it into other columns. Else it is added to finished fills.
    precedent
        For a table that is imputed in shards: decides what they all share, such as models or constants. It is given a
        job on one of them, the options, and each column's mean or commonest level in all the rows with an outcome.
    """

    summary: str
    inference: Inference
    options: type[Options] = Options
    impute: Callable[[Job, Any], Imputed] | None = None
    estimate: Callable[[Problem, Any, Imputed], tuple[Estimate, Coding] | None] | None = None
    rows: Literal["complete", "with_outcome", "all"] = "with_outcome"
    informative: bool = False
    scoring: Literal["refuse", "coding", "fill", "conditional"] = "conditional"
    rank: int = 100
    self_check: Callable[[Job, Any], pd.DataFrame | None] | None = None
    shifts: bool = False
    precedent: Callable[[Job, Any, dict[str, float]], Any] | None = None

    @property
    def multiple(self) -> bool:
        """Whether it makes several imputations, which are pooled."""
        return issubclass(self.options, MultipleOptions)
