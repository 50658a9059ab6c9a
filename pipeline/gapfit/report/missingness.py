"""The report's section on missingness, from a `Profile`."""

import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.profiling import Profile
from gapfit.report.blocks import Block, Cell, Text, counts, names, numbers, picture, table

_ALONE = (
    "Each finding compares a column’s blank rows with its other rows, and is not adjusted for a model’s other terms. "
    "Findings allow for the number of tests made."
)
_FINDINGS = {
    "predicts outcome": Cell("predicts outcome", "bad"),
    "depends on others": Cell("depends on others", "warn"),
}


def describe_profile(profile: Profile) -> list[Block]:
    """How much is missing, in which patterns, and what it is related to."""
    columns = profile.columns.sort_values("missing", ascending=False, kind="stable")
    with_blanks = columns[columns["missing"] + columns["not_applicable"] > 0]
    rank = {finding: place for place, finding in enumerate(_FINDINGS)}
    with_blanks = with_blanks.sort_values("finding", key=lambda findings: findings.map(rank), kind="stable")
    findings = {
        "Column": names(with_blanks["column"]),
        "Finding": [_FINDINGS.get(finding, Cell(finding, "plain")) for finding in with_blanks["finding"]],
        "Evidence": with_blanks["verdict"],
    }
    return [
        Text("Verdict", profile.verdict),
        *picture(plots.missing_share, profile),
        *picture(plots.outcome_by_missingness, profile),
        *table("What each column’s holes mean", findings, _ALONE, 12),
        *picture(plots.patterns, profile),
        *_patterns(profile),
        *picture(plots.gap_map, profile),
        *picture(plots.co_missingness, profile),
        *_detail_tables(profile, columns),
        *describe_tokens(profile.tokens),
        *table("Reasons for holes", _count_columns(profile.reasons, "Reason", "reason")),
    ]


def describe_tokens(tokens: pd.DataFrame) -> list[Block]:
    """The text that was read as missing. Empty cells need no explaining."""
    tokens = tokens[tokens["token"] != ""]
    return table("Text that was read as missing", _count_columns(tokens, "Text", "token"), visible=12)


def _count_columns(frame: pd.DataFrame, heading: str, column: str) -> dict[str, list[Cell]]:
    quoted = names(f"“{text}”" for text in frame[column])
    return {"Column": names(frame["column"]), heading: quoted, "Cells": counts(frame["count"])}


def _patterns(profile: Profile) -> list[Block]:
    if not profile.incomplete:
        return []
    order = "monotone: a hole in one column implies holes in all emptier ones" if profile.monotone else "not monotone"
    text = f"The rows fall into {formats.counted(profile.n_patterns, 'pattern')}."
    text += f" The holes are {order}." if len(profile.incomplete) > 1 else ""
    little, result = profile.little, "has no result"
    if little.p_value is not None:
        verb = "rejects" if little.p_value < 0.05 else "does not reject"
        p = formats.p_value(little.p_value)
        figures = f"χ² = {little.statistic:,.1f} on {little.df:,} df, p {'<' if '<' in p else '='} {p.lstrip('<')}"
        result = f"({figures}) {verb} the hypothesis that the numeric columns’ holes are completely at random"
    return [Text("Patterns", f"{text} Little’s test {result}. {little.note}".strip())]


def _detail_tables(profile: Profile, columns: pd.DataFrame) -> list[Block]:
    outcomes, predictors = profile.outcomes, profile.predictors
    each_column = {
        "Column": names(columns["column"]),
        "Kind": columns["kind"],
        "Missing": counts(columns["missing"]),
        "Share": numbers(columns["share"], formats.percent),
        "Not applicable": counts(columns["not_applicable"]) if columns["not_applicable"].any() else (),
        "Influx": numbers(columns["influx"], formats.fixed),
        "Outflux": numbers(columns["outflux"], formats.fixed),
        "R² of missingness": numbers(columns["r_squared"], lambda value: formats.fixed(value, 3)),
        "Adjusted p": numbers(columns["p_adjusted"], formats.p_value),
    }
    flux = (
        "Influx is high where the rest of the row can inform a column’s holes; outflux, where the column can inform "
        "the others’. R² and p relate its missingness to the other columns’ values."
    )
    by_outcome = {
        "Column": names(outcomes["column"]),
        "Outcome": outcomes["measure"],
        **_blank_against_observed(outcomes),
    }
    labels = (f"{row.predictor}[{row.level}]" if row.level else row.predictor for row in predictors.itertuples())
    by_predictor = {
        "Column": names(predictors["column"]),
        "Related to": names(labels),
        **_blank_against_observed(predictors),
    }
    by_row = {"Holes in the row": counts(profile.rows["missing"]), "Rows": counts(profile.rows["rows"])}
    effect = "The effect is the difference, in standard deviations."
    return [
        *table("Every column", each_column, flux, 0),
        *table("The outcome by missingness, in figures", by_outcome, effect, 0),
        *table("What predicts each column’s holes", by_predictor, effect, 0),
        *table("Holes per row", by_row if profile.incomplete else {}, visible=0),
    ]


def _blank_against_observed(frame: pd.DataFrame) -> dict[str, list[Cell]]:
    return {
        "When blank": numbers(frame["when_blank"]),
        "When observed": numbers(frame["when_observed"]),
        "Effect": numbers(frame["effect"], formats.fixed),
        "Adjusted p": numbers(frame["p_adjusted"], formats.p_value),
    }
