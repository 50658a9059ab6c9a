"""What each stage's result comes to, as plain values that Dagster shows as an asset's metadata.

The tables and plots are the report's own, set in markdown. None of them holds a row of the data.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapfit.core import formats
from gapfit.fitting import variants_of
from gapfit.models import family_for
from gapfit.pooling.pooled import pool_variants
from gapfit.recommendation import recommend
from gapfit.report import contributions, estimates, evaluation, missingness
from gapfit.report.blocks import (
    Block,
    Cell,
    Picture,
    TableBlock,
    Text,
    checks_table,
    counts,
    events_table,
    names,
    numbers,
    table,
)
from gapfit.report.effects import describe_stage
from gapfit.report.learned import describe_learner
from gapfit.report.selection import describe_selection
from gapfit.report.validation import describe_fit_to_outcomes
from gapfit.report.verdict import describe_changes

if TYPE_CHECKING:
    from gapfit.graph.walk import Walk

_MOST_ROWS = 60
_MARKUP = re.compile(r"[\\`*_{}\[\]<>#!|~&$@:]")


@dataclass(frozen=True)
class Summary:
    """Metadata by title. `markdown` holds tables and plots, and `schema` the column types of a table."""

    numbers: dict[str, float | int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    markdown: dict[str, str] = field(default_factory=dict)
    row_count: int | None = None
    schema: dict[str, str] = field(default_factory=dict)


def markdown_table(frame: pd.DataFrame) -> str:
    """A table's first rows as markdown, in which every cell shows as text."""
    headings = [
        Cell(str(name), "number" if pd.api.types.is_numeric_dtype(kind) else "text")
        for name, kind in frame.dtypes.items()
    ]
    rows = [
        [
            Cell(formats.NONE if pd.isna(value) else formats.number(value) if isinstance(value, float) else str(value))
            for value in row
        ]
        for row in frame.head(_MOST_ROWS).itertuples(index=False)
    ]
    return _grid(headings, rows, len(frame))


def summarize(stage: str, results: "Walk") -> Summary:
    """The summary of one stage, from its result and those of its ancestors."""
    result = results[stage]
    if failure := getattr(result, "failure", None):
        return Summary(texts={"Failed": failure.message})
    return _STAGES[stage.partition("/")[0]](result, results)


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _grid(headings: Sequence[Cell], rows: Sequence[Sequence[Cell]], total: int) -> str:
    def line(cells: Iterable[Cell]) -> str:
        shown = []
        for cell in cells:
            text = f"**{escaped(cell.text)}**" if cell.style == "strong" else escaped(cell.text)
            detail = cell.detail if not cell.detail or cell.detail.startswith("(") else f"({cell.detail})"
            shown.append(f"{text} {escaped(detail)}".strip())
        return f"| {' | '.join(shown)} |"

    rule = "".join("| ---: " if heading.style == "number" else "| --- " for heading in headings) + "|"
    rest = ["", f"And {formats.counted(total - _MOST_ROWS, 'more row')}."] if total > _MOST_ROWS else []
    return "\n".join([line(headings), rule, *map(line, rows[:_MOST_ROWS]), *rest])


def _summary(
    result: Any,
    figures: Mapping[str, Any],
    blocks: Iterable[Block],
    frame: pd.DataFrame | None = None,
    *,
    schema: bool = False,
) -> Summary:
    """The blocks, then the result's events. `frame` is the table that the stage stands for, if any.

    Dagster puts a `schema` above all else, so only a table whose columns come from the data has one.
    """
    texts, markdown = {}, {}
    for block in (*blocks, *events_table({"": getattr(result, "events", ())})):
        if isinstance(block, Text):
            texts[block.title] = block.text
        elif isinstance(block, Picture):
            markdown[f"Plot: {block.title}"] = f"![{escaped(block.title)}]({block.uri})\n\n{escaped(block.note)}"
        elif isinstance(block, TableBlock):
            markdown[block.title] = (
                f"{escaped(block.note)}\n\n{_grid(block.headings, block.rows, len(block.rows))}".strip()
            )
    known = {title: value for title, value in figures.items() if value is not None and math.isfinite(value)}
    return Summary(
        {title: float(value) if isinstance(value, float) else int(value) for title, value in known.items()},
        texts,
        markdown,
        None if frame is None else len(frame),
        {} if frame is None or not schema else {str(name): str(kind) for name, kind in frame.dtypes.items()},
    )


def _raw(raw: Any, _: "Walk") -> Summary:
    each = ([int(values.isna().sum()) for _name, values in rows.frame.items()] for rows in raw.each("describing"))
    blank = list(map(sum, zip(*each, strict=True)))
    columns = {"Column": names(raw.frame), "Type": names(map(str, raw.frame.dtypes)), "Blank cells": counts(blank)}
    blocks = [
        *table("Blank cells by column", columns),
        *missingness.describe_tokens(raw.tokens),
    ]
    figures = {"Columns": len(blank), "Blank cells": sum(blank), "Shards": len(raw.shards) if raw.is_sharded else None}
    return replace(_summary(raw, figures, blocks, raw.frame, schema=True), row_count=raw.n_rows)


def _profile(profile: Any, _: "Walk") -> Summary:
    figures = {
        "Rows": profile.n_rows,
        "Complete rows": profile.n_complete,
        "Columns with holes": len(profile.incomplete),
        "Holes": profile.columns["missing"].sum(),
        "Distinct patterns": profile.n_patterns,
        "Little’s test, p": profile.little.p_value,
    }
    return _summary(profile, figures, missingness.describe_profile(profile))


def _validated(verdict: Any, results: "Walk") -> Summary:
    figures = {"Expectations": len(verdict.results), "Failed expectations": sum(not r.passed for r in verdict.results)}
    each = verdict.tidy().sort_values("passed", kind="stable")
    columns = {
        "Result": ["passed" if passed else "failed" for passed in each["passed"]],
        "Expectation": each["expectation"],
        "Column": each["column"],
        "Finding": each["message"],
    }
    blocks = [*checks_table({"": verdict.checks}), *table("Every expectation", columns)]
    return replace(_summary(verdict, figures, blocks), row_count=results["raw"].n_rows)


def _design(design: Any, _: "Walk") -> Summary:
    terms = design.tidy()
    lineage = {
        "Term": terms["term"],
        "Made from": terms["source_columns"],
        "A blank becomes": numbers(terms["fill"].astype(float)),
    }
    blocks = table("Terms and their source columns", lineage)
    summary = _summary(design, {"Terms": len(terms)}, blocks, design.matrix, schema=True)
    if design.survey is None:
        return summary
    return replace(summary, row_count=design.survey.with_outcome, schema=dict.fromkeys(design.coding.names, "float64"))


def _imputed(imputed: Any, _: "Walk") -> Summary:
    holes = sum(imputed.holes.values())
    figures = {"Imputations": imputed.m if holes else 0, "Columns filled": len(imputed.holes), "Holes filled": holes}
    nothing = [Text("Fills", "This variant fills no cell.")]
    return _summary(imputed, figures, estimates.describe_imputed(imputed) or nothing)


def _fits(fits: Any, results: "Walk") -> Summary:
    pooled = pool_variants([fits], family_for(results.study).ratio)
    fit, terms = pooled.fits.iloc[0], pooled.coefficients
    figures = {"Rows fitted": fit["n_rows"], "Fits": fit["m"], "Terms": len(terms), "Largest fmi": terms["fmi"].max()}
    figures |= {formats.in_words(name): fit[name] for name in fits.estimates[0].statistics}
    blocks = [
        *_estimates(terms),
        Text("Method", fits.summary),
        *estimates.describe_coefficients(pooled, fits.variant),
        *describe_learner(results, variants_of(results.study)[fits.variant]),
        *estimates.describe_lost_terms(terms),
        *describe_selection(fits),
        *estimates.describe_tests(fits.tests),
        *estimates.describe_tipping(fits),
    ]
    if scorecard := contributions.scorecard_of(results, fits.variant):
        blocks += contributions.describe_points(*scorecard, _MOST_ROWS)
    return _summary(fits, figures, blocks)


def _estimates(terms: pd.DataFrame) -> list[Block]:
    """The coefficients in two columns, which is all that fits on an asset's page."""
    cells = [
        Cell(formats.number(value), "number", "" if pd.isna(error) else f"({formats.number(error, 3)})")
        for value, error in zip(terms["estimate"], terms["std_error"], strict=True)
    ]
    return table("Estimates", {"Term": names(terms["term"]), "Estimate (std. error)": cells})


def estimates_table(terms: pd.DataFrame) -> str:
    """Terms with their estimates and standard errors, as narrow markdown."""
    return "".join(_grid(b.headings, b.rows, len(b.rows)) for b in _estimates(terms) if isinstance(b, TableBlock))


def _pooled(pooled: Any, _: "Walk") -> Summary:
    figures = {"Variants": len(pooled.fits), "Failed variants": len(pooled.failures)}
    failures = table("Failures", {"Variant": pooled.failures.keys(), "Why": pooled.failures.values()})
    return _summary(
        pooled,
        figures,
        [*failures, *sorted(estimates.describe_pooled(pooled), key=_is_not_estimates)],
        pooled.coefficients,
    )


def _is_not_estimates(block: Block) -> bool:
    return not block.title.startswith("Estimates")


def _effects(effects: Any, _: "Walk") -> Summary:
    figures = {"Variables": effects.curves["variable"].nunique() if len(effects.curves) else 0}
    return _summary(
        effects, figures, describe_stage(effects), effects.relativities if len(effects.relativities) else None
    )


def _comparison(comparison: Any, _: "Walk") -> Summary:
    overall = comparison.metrics[comparison.metrics["rows"] == "all"]
    figures = {"Variants compared": overall["variant"].nunique()}
    figures |= {f"{formats.in_words(row.metric)} of {row.variant}": row.value for row in overall.itertuples()}
    best = [Text("Best for prediction", comparison.best)] if comparison.best else []
    blocks = [*best, *evaluation.describe_comparison(comparison), *describe_fit_to_outcomes(comparison)]
    return _summary(comparison, figures, blocks, comparison.metrics)


def _simulation(simulation: Any, _: "Walk") -> Summary:
    figures = {"Repetitions": simulation.repetitions}
    figures |= {f"Mean coverage of {row.variant}": row.mean_coverage for row in simulation.glance().itertuples()}
    return _summary(simulation, figures, evaluation.describe_simulation(simulation), simulation.terms)


def _report(report: Any, results: "Walk") -> Summary:
    advice = recommend(results["profile"], results["pooled"], results["comparison"])
    answers = {"prediction": advice.prediction, "inference": advice.inference}
    blocks: list[Block] = [Text(f"For {use}", answer.variant or "none") for use, answer in answers.items()]
    blocks += [Text(f"Why, for {use}", " ".join(answer.evidence)) for use, answer in answers.items()]
    figures = {"Terms that depend on the variant": len(advice.changes), "Size in kB": len(report.html.encode()) // 1000}
    return _summary(report, figures, [*blocks, *describe_changes(advice.changes)])


_STAGES: dict[str, Callable[[Any, "Walk"], Summary]] = {
    "raw": _raw,
    "profile": _profile,
    "validated": _validated,
    "design": _design,
    "imputed": _imputed,
    "fits": _fits,
    "pooled": _pooled,
    "effects": _effects,
    "comparison": _comparison,
    "simulation": _simulation,
    "report": _report,
}
