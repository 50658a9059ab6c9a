"""The `design` stage: the levels that every later stage uses, and the matrix that `informative` is fitted to."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from gapfit.core.records import Event, Frame
from gapfit.design.coding import BlankKind, Coding, Part, Term
from gapfit.design.learning import learn_coding, learn_for_rows
from gapfit.design.model_frame import Problem, require_observed
from gapfit.design.survey import Survey
from gapfit.study import Study
from gapfit.table import Column

__all__ = ["BlankKind", "Coding", "Design", "LazyDesign", "Part", "Term", "learn_coding", "learn_for_rows"]


@dataclass(frozen=True)
class Design:
    """The informative-missing design. `matrix` is indexed by position in `raw`, over the rows with an outcome.

    A sharded table has a `survey`, and its matrix is not stored.
    """

    columns: dict[str, Column]
    coding: Coding
    matrix: Frame
    events: tuple[Event, ...] = ()
    survey: Survey | None = None

    def tidy(self) -> pd.DataFrame:
        """Each design column with its source columns, and the value that stands in for a blank."""
        coding = self.coding
        filled = {part.label: part.fill for part in coding.parts if part.source and part.level is None}
        rows = [(term.name, ", ".join(coding.variables(term)), filled.get(term.name)) for term in coding.terms]
        return pd.DataFrame(rows, columns=["term", "source_columns", "fill"])

    def bind(self, frame: pd.DataFrame, study: Study, extra: tuple[str, ...] = ()) -> Problem:
        """The data under these levels, with any `extra` columns that a method asks for."""
        return Problem.bind(frame, study, extra, self.columns)


class LazyDesign(Design):
    """A problem's design, whose coding and matrix are made only if they are read."""

    def __init__(self, problem: Problem) -> None:
        require_observed(problem)
        self.problem = problem

    def computed(self) -> Design:
        """The whole design, which can be stored."""
        return Design(self.columns, self.coding, self.matrix, self.events)

    def bind(self, frame: pd.DataFrame, study: Study, extra: tuple[str, ...] = ()) -> Problem:
        return super().bind(frame, study, extra) if extra else self.problem

    @cached_property
    def columns(self) -> dict[str, Column]:
        return self.problem.table.columns

    @cached_property
    def coding(self) -> Coding:
        return learn_for_rows(self.problem, self.problem.has_outcome, informative=True)

    @cached_property
    def matrix(self) -> pd.DataFrame:
        rows = self.problem.has_outcome
        values, index = self.coding.matrix(self.problem.table.take(rows)), pd.RangeIndex(len(rows), name="row")[rows]
        return pd.DataFrame(values, index, list(self.coding.names), copy=False)

    @cached_property
    def events(self) -> tuple[Event, ...]:
        return self.problem.events + self.coding.events
