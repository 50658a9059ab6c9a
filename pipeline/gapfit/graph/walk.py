"""What a stage is, and a walk over a graph of them that computes each result when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.interrupts import interruptible
from gapfit.core.lazy import Held, Keep
from gapfit.core.workers import LOCAL, Workers
from gapfit.design import Design
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence
from gapfit.fitting import Fitter, Variant
from gapfit.imputation import Imputed
from gapfit.ingest import Raw, dealt
from gapfit.sharding.design import ShardedDesign, ShardedTable
from gapfit.sharding.fitting import ShardedFitter, fits_by_sums
from gapfit.sharding.imputing import gathered
from gapfit.study import Study
from gapfit.validation import require_passed, with_values
from gapfit.validation.where import narrowed


def modelled_rows(raw: Raw, study: Study) -> Raw:
    """A table as it was read, made the `raw` stage's result: the rows that meet `where`, dealt into shards."""
    return dealt(narrowed(raw, study), study)


@dataclass(frozen=True)
class Stage:
    """A pure function of its inputs and its settings.

    Attributes
    ----------
    result
        Where the class of its result is found.
    inputs, after
        The stages whose results it reads, and those that it only waits for.
    keys, options
        The study's keys that the result depends on, and any other settings.
    checks
        The name of each check on the result, and whether it blocks.
    """

    name: str
    description: str
    result: str
    compute: Callable[["Walk"], Any]
    inputs: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)
    after: tuple[str, ...] = ()


class Walk:
    """A study's stages, each computed in memory when it is first asked for."""

    thorough = False
    """Whether validation runs Great Expectations, not just its rules in NumPy."""

    rows: np.ndarray | None = None

    def __init__(self, study: Study, stages: dict[str, Stage], workers: Workers = LOCAL, **results: Any) -> None:
        self.study, self.stages, self.workers = study, stages, workers
        self.results: dict[str, Any] = results
        self._problems: dict[tuple[str, ...], Problem] = {}
        self._known: dict[str, dict[str, Any]] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.results:
            with interruptible():
                result = self.obtain(self.stages[name])
            self.results[name] = result
        return self.results[name]

    def obtain(self, stage: Stage) -> Any:
        """The result of a stage that this walk has not met yet."""
        return stage.compute(self)

    def keeper(self, stage: str) -> Keep:
        """What puts each lazy part of a stage's result away as soon as it is made. It can be sent to a worker."""
        return Held

    def versions(self) -> dict[str, str]:
        """Each stage's version, where results are stored."""
        return {}

    def require_valid(self) -> None:
        """Refuse data that failed validation."""
        require_passed(self["validated"], self.with_values)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every row of the data, if it passed validation. A sharded table is gathered in memory."""
        self.require_valid()
        return table.shards.rows(table.shards.all).frame if (table := self.sharded()) else self["raw"].frame

    def frame_for(self, variant: Variant) -> pd.DataFrame | None:
        """The `frame`, if the model is fitted to that."""
        if not self.outline(variant).family.reads_frame:
            return None
        return self.frame if self["raw"].is_sharded else self["raw"].frame

    def with_values(self, message: str) -> str:
        """A message about failed rules, which names rows by number, with their values instead."""
        return with_values(message, self["raw"], self.study, self.source_rows())

    def source_rows(self) -> np.ndarray | None:
        """The position in the source of each row, if they are a partition of it."""
        return self.rows

    @cached_property
    def design(self) -> Design:
        """The `design` stage's result, ready to bind rows. A sharded table's has no matrix once it is stored."""
        design, raw = self["design"], self["raw"]
        if raw.is_sharded and not isinstance(design, ShardedDesign):
            return ShardedDesign(raw, self.study, LOCAL, design)
        return design

    def sharded(self, variant: Variant | None = None) -> ShardedTable | None:
        """The table with any further columns that a variant asks for, if it has several shards."""
        extra = variant.extra_columns() if variant else ()
        return self.design.table(extra) if isinstance(self.design, ShardedDesign) else None

    def problem(self, variant: Variant | None = None) -> Problem:
        """Every row under the design's levels, with any further columns that a variant asks for."""
        if table := self.sharded(variant):
            return table.whole
        extra = variant.extra_columns() if variant else ()
        if extra not in self._problems:
            self._problems[extra] = self["design"].bind(self["raw"].frame, self.study, extra)
        return self._problems[extra]

    def outline(self, variant: Variant | None = None) -> Problem:
        """The `problem` in enough rows to show its formula, columns and events, which gathers no table."""
        return table.outline if (table := self.sharded(variant)) else self.problem(variant)

    def imputed(self, variant: Variant) -> Imputed:
        """The fills of every row of a variant's `problem`."""
        imputed, table = self[f"imputed/{variant.name}"], self.sharded(variant)
        return gathered(table, imputed) if table else imputed

    def fitter(self, variant: Variant) -> Fitter:
        """A variant's completed tables with every row in memory, ready to be fitted."""
        problem, table = self.problem(variant), self.sharded(variant)
        dependence = None
        if variant.fit_settings:
            ties = self.study.comparison.group, self.study.comparison.time, self.study.cluster
            frame = table.shards.rows(table.shards.all, filter(None, ties)).frame if table else self["raw"].frame
            dependence = Dependence.of(frame, problem)
        design = self["design"] if variant.method.informative and not table else None
        fitter = Fitter(problem, variant, self.imputed(variant), self.frame_for(variant), design, dependence)
        return replace(fitter, curves_from=table.outline.table) if table else fitter

    def lean_fitter(self, variant: Variant) -> Fitter:
        """The `fitter` or, if a sharded table need not be gathered for it, one whose own rows are only a sample."""
        table, imputed = self.sharded(variant), self[f"imputed/{variant.name}"]
        if not table or (not imputed.failure and (imputed.fills or not fits_by_sums(variant, table.outline))):
            return self.fitter(variant)
        if variant.name not in self._known:
            is_designed = variant.method.informative and not imputed.shards
            self._known[variant.name] = {"coding": self.design.coding} if is_designed else {}
        return ShardedFitter.of(table, variant, imputed, self.workers, self._known[variant.name])
