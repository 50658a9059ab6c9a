"""Fit the model to each of a variant's completed tables."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.records import Check, Event, Failure, Frame
from gapfit.core.workers import SERIAL, Workers, one_blas_thread
from gapfit.design import Coding, Design, Part, learn_for_rows
from gapfit.design.grouping import grouping_of
from gapfit.design.learning import refilled
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence, Split
from gapfit.errors import DataError, FitError
from gapfit.fitting.evidence import Evidence
from gapfit.fitting.registry import DEFAULT_FIT, Selected
from gapfit.fitting.variant import Variant
from gapfit.fitting.weights import Weighting, has_dispersion, read_weights
from gapfit.imputation import Imputed, MultipleOptions
from gapfit.imputation.base import Inference
from gapfit.imputation.completed import completed_frame, informative_frame
from gapfit.models import Estimate, Family, Response, family_for
from gapfit.models.mixed.model import fit_mixed
from gapfit.table import Table

_TUNING = 0x70E  # names the random stream of the tuning folds


@dataclass(frozen=True)
class Fits:
    """One variant's estimates and full covariances, one for each completed table.

    Attributes
    ----------
    inference, summary
        How far the slopes and intervals can be trusted, as a code and in words.
    shifted
        Whether the fills were moved by a `delta`, which makes this a sensitivity analysis.
    tests
        Joint tests of the variables that have several columns, and of the indicators of missingness.
    tipping, tipping_curve
        For a tipping-point search: where each term's conclusion changes, and its estimate at each shift.
    group_effects
        For a mixed model: `group, level, term, estimate, std_error, credibility`.
    levels
        For each design column of a level or a blank: its `level_rows`, its `reference` level and `reference_rows`.
    fit, has_intervals
        The fit's name, and whether the covariances support errors, intervals and tests.
    selection
        For a fit that chooses among the terms: `variable, kept, has_indicator`, where `kept` is `value`, `blank`,
        `both` or `neither`.
    path, path_estimates
        For such a fit, a row for each step or penalty, and one for each slope that is not zero there.
    """

    variant: str
    method: str
    inference: Inference
    summary: str
    estimates: tuple[Estimate, ...] = ()
    coding: Coding | None = None
    shifted: bool = False
    tests: Frame = field(default_factory=pd.DataFrame)
    tipping: Frame = field(default_factory=pd.DataFrame)
    tipping_curve: Frame = field(default_factory=pd.DataFrame)
    group_effects: Frame = field(default_factory=pd.DataFrame)
    events: tuple[Event, ...] = ()
    checks: tuple[Check, ...] = ()
    failure: Failure | None = None
    fit: str = DEFAULT_FIT
    has_intervals: bool = True
    selection: Frame = field(default_factory=pd.DataFrame)
    path: Frame = field(default_factory=pd.DataFrame)
    path_estimates: Frame = field(default_factory=pd.DataFrame)
    levels: Frame = field(default_factory=pd.DataFrame)


@dataclass(frozen=True)
class Fitter:
    """A variant's completed tables, ready to be fitted.

    Only the user's own analysis needs the `frame`. Given the `design` stage's result, a variant that codes blanks
    informatively is fitted to its matrix; a fold or a resample has none, and learns its own. `dependence`
    is that of all the problem's rows; without it, only the study's `cluster` ties them together. A fold
    is told the `known_weighting` of the whole table, since its own rows could give another impression. A table that
    was gathered from shards takes its knots from the rows that its other variants do, `curves_from`.
    """

    problem: Problem
    variant: Variant
    imputed: Imputed
    frame: pd.DataFrame | None = None
    design: Design | None = None
    dependence: Dependence | None = None
    known_weighting: Weighting | None = None
    curves_from: Table | None = None

    @property
    def outline(self) -> Problem:
        """Rows that have every level, every kind of blank and every extreme of the table. Here they are all of it."""
        return self.problem

    @property
    def averages(self) -> dict[str, float]:
        """Each column's mean in the rows with an outcome, if the `outline` is too few rows to give it."""
        return {}

    def total(self, function: Callable[..., dict[Any, Any]], *arguments: Any, fills: bool = False) -> dict[Any, Any]:
        """`function(fitter, *arguments)`, which a sharded table adds up key by key over its shards' fitters.

        It must be a module-level function. Unless it asks for `fills`, it may be given only the outcome's.
        """
        return function(self, *arguments)

    @property
    def keeps_outcomes(self) -> bool:
        """Whether rows whose outcome was filled stay in the fit."""
        keep, options = self.variant.method.rows == "all", self.variant.options
        if isinstance(options, MultipleOptions):
            return options.keeps_outcomes(self.problem) or (keep and options.keep_missing_outcomes is None)
        return keep

    @cached_property
    def rows(self) -> np.ndarray:
        """Mask of the rows that enter the fit."""
        problem = self.problem
        if self.variant.method.rows == "complete":
            return problem.is_complete
        if self.keeps_outcomes and problem.outcome in self.imputed.fills:
            return ~np.isnan(self.imputed.complete(problem.table, 0)[problem.outcome])
        return problem.has_outcome

    @cached_property
    def weighting(self) -> Weighting:
        """What the study's weights stand for."""
        return self.known_weighting or read_weights(self.problem)

    @cached_property
    def _tied(self) -> Dependence:
        return (self.dependence or Dependence(self.problem.response().cluster)).take(self.rows)

    @cached_property
    def evidence(self) -> Evidence:
        """How many observations each fitted row is worth."""
        weights = self.problem.response().weigh(np.full(len(self.rows), self.weighting.worth))
        return Evidence(weights[self.rows], self._tied.groups, self.weighting.grouped)

    @cached_property
    def family(self) -> Family:
        """The problem's family, with the errors that the weights call for."""
        study = self.problem.study
        if study.errors == "auto" and self.weighting.errors == "robust":
            return family_for(study.model_copy(update={"errors": "robust"}))
        return self.problem.family

    @cached_property
    def _ready(self) -> Design | None:
        """The design, if it is of these very rows and values."""
        same = not self.imputed.fills and np.array_equal(self.rows, self.problem.has_outcome)
        return self.design if same and self.variant.method.informative else None

    @cached_property
    def coding(self) -> Coding:
        """The design, learned once from the observed cells, so that every imputation has the same terms."""
        if not self.rows.any():
            raise DataError(f"None of the {len(self.rows):,} rows is complete, so there is nothing left to fit.")
        if self._ready:
            return self._ready.coding
        coding = learn_for_rows(
            self.problem, self.rows, informative=self.variant.method.informative, curves_from=self.curves_from
        )
        if not self.variant.method.multiple:
            return coding
        moved = [part for part in coding.parts if self.is_refilled(part, self.imputed.fills)]
        tables = [self.table(i) for i in range(min(self.imputed.m, 5))] if moved else []
        return replace(coding, parts=tuple(refilled(coding, p, tables) if p in moved else p for p in coding.parts))

    def is_refilled(self, part: Part, filled: Collection[str]) -> bool:
        """A structural blank is coded at its column's mean. Holes that are not MCAR move the observed one."""
        columns, is_number = self.problem.table.columns, part.source is not None and part.level is None
        return is_number and any(columns[name].applies_when for name in part.variables if name in filled)

    def table(self, imputation: int) -> Table:
        """One completed table, in the rows that enter the fit."""
        return self.imputed.complete(self.problem.table, imputation).take(self.rows)

    def data(self, imputation: int) -> tuple[np.ndarray, Response]:
        """One completed table's design matrix and response."""
        table = self.table(imputation)
        x = np.asfortranarray(self._ready.matrix, np.float64) if self._ready else self.coding.matrix(table)
        return x, self.response(table)

    def spanning_rows(self, imputation: int) -> np.ndarray:
        """Enough rows of a completed table's design to show which of its columns follow from others."""
        x, response = self.data(imputation)
        return x if response.weights is None else x[response.weights > 0]

    def response(self, table: Table) -> Response:
        """The response of a table's fitted rows, with its weights as the fit counts them."""
        response = self.problem.response(table)
        # A criterion or a variance between groups depends on how many rows there seem to be.
        counts_rows = not has_dispersion(self.problem.family)
        if self.variant.fit.maximizes_likelihood:
            rescaled = self.weighting.sampled or (counts_rows and not self.weighting.counts)
            counts_rows = bool(self.problem.formula.random) and rescaled
        if response.weights is not None and counts_rows:
            response = replace(response, weights=self.evidence.weights)
        if self.weighting.counts and self.weighting.grouped and self.variant.fit.maximizes_likelihood:
            response = replace(response, copies=response.weights)
        return response

    def tuning_folds(self, count: int) -> list[Split]:
        """Up to `count` folds of the fitted rows, for a fit that tunes itself.

        They follow time and groups as the comparison's folds do. Rows that share one time are split by group, and
        those that share one group too at random.
        """
        response, labelled = self.problem.response(self.table(0)), self.problem.has_outcome[self.rows]
        tied, counts = self._tied, self.weighting.observations(response)
        strata, rng = self.problem.family.strata(response), np.random.default_rng([_TUNING, self.problem.study.seed])
        for dependence in (tied, Dependence(tied.groups), Dependence()):
            if folds := dependence.split(strata, labelled, count, rng, counts):
                return folds
        raise FitError("Only one row has an outcome, so none can be held out to tune the fit.")

    def _frame(self, imputation: int) -> pd.DataFrame:
        assert self.frame is not None
        table = self.imputed.complete(self.problem.table, imputation)
        frame = completed_frame(self.frame, self.problem, table)[self.rows]
        return (
            informative_frame(frame, table.take(self.rows), self.coding) if self.variant.method.informative else frame
        )

    def fit_design(self, x: np.ndarray, response: Response, start: Estimate | None = None) -> Estimate:
        """The family's fit to a design matrix of this coding, with the formula's random term if it has one."""
        problem, names = self.problem, self.coding.names
        if random := problem.formula.random:
            return fit_mixed(self.family, x, names, response, grouping_of(random, self.coding, problem.table))
        return self.family.fit(x, names, response, start)

    def fit_one(self, imputation: int, start: Estimate | None = None) -> Estimate:
        """The family's own fit to one completed table."""
        try:
            if self.problem.family.reads_frame:
                return self.problem.family.fit_frame(self._frame(imputation))
            return self.fit_design(*self.data(imputation), start)
        except FitError as error:
            if self.imputed.m == 1:
                raise
            raise FitError(f"In imputation {imputation + 1} of {self.imputed.m}: {error.marked}") from None

    def estimates(self, workers: Workers = SERIAL) -> tuple[Estimate, ...]:
        """What the variant's fit learns from each completed table."""
        return self._learn(workers).estimates

    def _learn(self, workers: Workers) -> Selected:
        learned = self.variant.fit.learn(self, self.variant.fit_options, workers)
        return learned if isinstance(learned, Selected) else Selected(learned)

    def fit(self, workers: Workers = SERIAL) -> Fits:
        """The variant's fits, without tests or checks."""
        problem, variant, method = self.problem, self.variant, self.variant.method
        inference, summary = method.inference, method.summary
        with one_blas_thread():
            own = method.estimate(problem, variant.options, self.imputed) if method.estimate else None
        learned = Selected((own[0],)) if own else self._learn(workers)
        coding, events = (own[1], ()) if own else (self.coding, self._dropped() + self.weighting.events)
        if downgrade := self.imputed.downgrade:
            inference, summary = downgrade.inference, downgrade.reason
        if not variant.fit.maximizes_likelihood and inference != "doubtful":  # a doubt still holds it from publishing
            inference, summary = "biased", variant.fit.summary
        events += coding.events + tuple(event for estimate in learned.estimates for event in estimate.events)
        shifted = isinstance(variant.options, MultipleOptions) and any(variant.options.delta.values())
        events = tuple(dict.fromkeys(events))
        return Fits(
            variant.name,
            variant.method_name,
            inference,
            summary,
            coding=coding,
            shifted=shifted,
            events=events,
            fit=variant.fit_name,
            has_intervals=variant.fit.maximizes_likelihood,
            **vars(learned),
        )

    def _dropped(self) -> tuple[Event, ...]:
        counts = self.total(_count_rows)
        total, kept = counts.pop("all"), counts.pop("kept")
        events = [
            Event("rows_dropped", f"{count:,} of {total:,} rows have {what} and are left out of the fit.")
            for what, count in counts.items()
            if count
        ]
        if kept:
            events.append(Event("rows_kept", f"{kept:,} rows stay in the fit with an imputed outcome."))
        return tuple(events)


def _count_rows(fitter: Fitter) -> dict[str, int]:
    rows, has_outcome = fitter.rows, fitter.problem.has_outcome
    masks = {"no outcome": ~rows & ~has_outcome, "a hole": ~rows & has_outcome, "kept": rows & ~has_outcome}
    return {"all": len(rows)} | {what: int(mask.sum()) for what, mask in masks.items()}
