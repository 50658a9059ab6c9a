"""Column lineage as Dagster's metadata, and as a table, since the open-source UI does not draw it."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.specs import Layout
from gapfit.graph.runs import Run
from gapfit.publishing.lineage import design_lineage, readable, term_lineage
from gapfit.report.summaries import markdown_table

Origins = Mapping[str, Iterable[tuple[str, str]]]
"""For each column of an asset, the stages and columns that it is made from."""


def stage_lineage(layout: Layout, run: Run, stage: str) -> dict[str, Any]:
    """The lineage of `design`, whose summary has the table, and of `fits/<variant>`. Other stages have none."""
    if stage == "design":
        sources = design_lineage(run)
        return _lineage(layout, {name: [("raw", column) for column in sources[name]] for name in sources})
    if not stage.startswith("fits/") or (terms := term_lineage(run[stage])).empty:
        return {}
    # Only the informative coding's columns are those of `design`. Other variants code the columns that they fill.
    informative = run.stages[stage.replace("fits/", "imputed/", 1)].options["method"] == "informative"
    origins = {
        row.term: [("design", row.design_column)]
        if informative and row.design_column
        else [("raw", name) for name in row.source_columns]
        for row in terms.itertuples()
    }
    return _lineage(layout, origins, terms)


def model_lineage(layout: Layout, variant: str, terms: pd.DataFrame) -> dict[str, Any]:
    """The lineage of a published variant's terms. A variant that the study has since dropped has no asset."""
    fits = layout.specs.keys() & {f"fits/{variant}"}
    origins = {
        row.term: [*((stage, row.term) for stage in fits), *(("raw", name) for name in row.source_columns)]
        for row in terms.itertuples()
    }
    return _lineage(layout, origins, terms)


def _lineage(layout: Layout, origins: Origins, terms: pd.DataFrame | None = None) -> dict[str, Any]:
    deps = {
        name: [dg.TableColumnDep(layout.key(stage), column) for stage, column in made_from]
        for name, made_from in origins.items()
    }
    table = {} if terms is None else {"Column lineage": dg.MetadataValue.md(markdown_table(readable(terms)))}
    return {"dagster/column_lineage": dg.TableColumnLineage(deps), **table}
