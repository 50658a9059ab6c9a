"""The `design` stage: frozen levels, and the informative-missing matrix with its coding."""

from dataclasses import dataclass

import pandas as pd

from gapfit.core.records import Event, Frame
from gapfit.design.coding import Coding, Gap, Part, Term
from gapfit.design.learning import learn_coding
from gapfit.design.model_frame import Problem, require_observed
from gapfit.table import Column

__all__ = ["Coding", "Design", "Gap", "Part", "Term", "build_design", "learn_coding"]


@dataclass(frozen=True)
class Design:
    """The informative-missing design. `matrix` is indexed by position in `raw`, over the rows with an outcome."""

    columns: dict[str, Column]
    coding: Coding
    matrix: Frame
    events: tuple[Event, ...] = ()

    def tidy(self) -> pd.DataFrame:
        """Each design column with its source columns, and the value that stands in for a blank."""
        coding = self.coding
        filled = {part.label: part.fill for part in coding.parts if part.source and part.level is None}
        rows = [(term.name, ", ".join(coding.variables(term)), filled.get(term.name)) for term in coding.terms]
        return pd.DataFrame(rows, columns=["term", "source_columns", "fill"])


def build_design(problem: Problem) -> Design:
    """Learn the informative coding on the rows that have an outcome, and apply it to them."""
    require_observed(problem)
    rows = problem.has_outcome
    table = problem.table.take(rows)
    coding = learn_coding(
        problem.formula, table, informative=True, intercept=problem.family.has_intercept, curves_from=problem.table
    )
    index = pd.RangeIndex(len(rows), name="row")[rows]
    matrix = pd.DataFrame(coding.matrix(table), index=index, columns=list(coding.names), copy=False)
    return Design(problem.table.columns, coding, matrix, problem.events + coding.events)
