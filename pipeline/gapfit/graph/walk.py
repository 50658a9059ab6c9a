"""What a stage is, and a walk over a graph of them that computes each result when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.interrupts import interruptible
from gapfit.core.lazy import Held, Keep
from gapfit.core.workers import LOCAL, Workers
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence
from gapfit.fitting import Fitter, Variant
from gapfit.ingest import Raw, dealt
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

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The data, if it passed validation."""
        require_passed(self["validated"], self.with_values)
        return self["raw"].frame

    def with_values(self, message: str) -> str:
        """A message about failed rules, which names rows by number, with their values instead."""
        return with_values(message, self["raw"], self.study, self.source_rows())

    def source_rows(self) -> np.ndarray | None:
        """The position in the source of each row, if they are a partition of it."""
        return self.rows

    def problem(self, variant: Variant | None = None) -> Problem:
        """The validated data under the design's levels, with any further columns that a variant asks for."""
        extra = variant.extra_columns() if variant else ()
        if extra not in self._problems:
            self._problems[extra] = self["design"].bind(self["raw"].frame, self.study, extra)
        return self._problems[extra]

    def fitter(self, variant: Variant) -> Fitter:
        """A variant's completed tables, ready to be fitted."""
        problem = self.problem(variant)
        frame = self["raw"].frame if problem.family.reads_frame else None
        design = self["design"] if variant.method.informative else None
        dependence = Dependence.of(self["raw"].frame, problem) if variant.fit_settings else None
        return Fitter(problem, variant, self[f"imputed/{variant.name}"], frame, design, dependence)
