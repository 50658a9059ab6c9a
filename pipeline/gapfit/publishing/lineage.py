"""From source column to design column to term."""

import pandas as pd

from gapfit.design import Coding
from gapfit.design.new_rows import blanks_by_source
from gapfit.expressions import expression
from gapfit.fitting import Fits
from gapfit.graph.runs import Run

COLUMNS = ["term", "design_column", "source_columns"]


def design_lineage(run: Run) -> dict[str, tuple[str, ...]]:
    """The source columns of each column of the run's informative-missing design."""
    coding = run.store.field("design", run.versions()["design"], "coding", Coding)
    return {term.name: coding.variables(term) for term in coding.terms}


def term_lineage(fits: Fits) -> pd.DataFrame:
    """A row for each term: the design column that it multiplies, if any, and a list of that one's source columns.

    In a model with no coefficients, such as a tree, the terms are the formula's variables.
    """
    rows = []
    if (coding := fits.coding) and fits.estimates:
        if not fits.estimates[0].terms:
            rows = [(each.text(str), "", list(each.variables)) for each in map(expression, blanks_by_source(coding))]
        for name, position in zip(fits.estimates[0].terms, fits.estimates[0].design_column, strict=True):
            term = coding.terms[position] if position >= 0 else None
            rows.append((name, term.name, list(coding.variables(term))) if term else (name, "", []))
    return pd.DataFrame(rows, columns=COLUMNS)


def readable(lineage: pd.DataFrame) -> pd.DataFrame:
    """A table with the columns of `term_lineage`, as a reader follows it."""
    sources = lineage["source_columns"].map(", ".join)
    return pd.DataFrame({"Source column": sources, "Design column": lineage["design_column"], "Term": lineage["term"]})
