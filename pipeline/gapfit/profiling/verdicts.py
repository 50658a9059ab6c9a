"""The profile in plain words. Tests can reject MCAR, but nothing in the data can tell MAR from NMAR."""

from typing import Any

import pandas as pd

from gapfit.core.formats import counted, number, percent
from gapfit.errors import listing
from gapfit.profiling.result import FEWEST_ROWS, LEVEL

_PREDICTORS_NAMED = 3
_UNKNOWABLE = "No test can show whether a hole depends on the value that it hides."


def column_verdict(
    column: Any, predictors: list[Any], outcome: Any | None, n_rows: int, too_few: bool
) -> tuple[str, str]:
    """A column's finding and verdict, from its rows in the profile's `columns`, `predictors` and `outcomes`.

    `too_few` says whether the rows that were tested have too few of its holes, or of its values.
    """
    structural = [f"It does not apply in {column.not_applicable:,} rows."] if column.not_applicable else []
    if not column.missing:
        return "complete", " ".join(["No holes.", *structural])
    sentences = [f"Missing in {column.missing:,} of {n_rows:,} rows ({_percent(column.share)}).", *structural]
    if column.blank_with:
        sentences.append(f"It tends to be blank together with {column.blank_with!r}.")
    if not predictors and outcome is None:
        if too_few:
            in_all = min(column.missing, n_rows - column.missing - column.not_applicable)
            where = " in the sample" * (in_all >= FEWEST_ROWS)
            why = f"A test needs {FEWEST_ROWS} holes and {FEWEST_ROWS} observed values{where}."
        else:
            why = "Nothing else could be compared between its blank and observed rows."
        return "untested", " ".join([*sentences, why])

    related: dict[str, str] = {}
    for row in predictors:
        if row.p_adjusted < LEVEL:
            related.setdefault(row.predictor, _direction(row))
    informative = outcome is not None and outcome.p_adjusted < LEVEL
    if outcome is not None and informative:
        sentences.append(
            f"A blank predicts the outcome: the {outcome.measure} is {number(outcome.when_blank)} when it is blank "
            f"and {number(outcome.when_observed)} when it is observed."
        )
    if related:
        sentences.append(f"Blanks are likelier where {', or '.join(list(related.values())[:_PREDICTORS_NAMED])}.")
    unrelated = ["the other columns' values"] * (bool(predictors) and not related)
    unrelated += ["the outcome"] * (outcome is not None and not informative)
    if unrelated:
        sentences.append(f"There is no evidence that the blanks are related to {' or '.join(unrelated)}.")
    return "predicts outcome" if informative else "depends on others" if related else "no evidence", " ".join(sentences)


def table_verdict(columns: pd.DataFrame, n_rows: int, n_complete: int) -> str:
    """A summary of the columns' findings, for the whole table."""
    if not n_rows:
        return "The table has no rows."
    if columns.empty:
        return "The table has no column to profile."
    found = {finding: list(names) for finding, names in columns.groupby("finding")["column"]}
    n_incomplete = len(columns) - len(found.get("complete", ()))
    if not n_incomplete:
        return f"There are no holes in the {n_rows:,} rows of the {counted(len(columns), 'column')}."
    sentences = [
        f"{n_incomplete:,} of {len(columns):,} columns {'has' if n_incomplete == 1 else 'have'} holes. "
        f"Listwise deletion would keep {n_complete:,} of {n_rows:,} rows ({_percent(n_complete / n_rows)})."
    ]
    informative, dependent = found.get("predicts outcome"), found.get("depends on others")
    if informative or dependent:
        sentences.append("The holes are not completely at random, so dropping incomplete rows can bias the results.")
    if informative:
        sentences.append(f"A blank in {listing(informative)} predicts the outcome, which informative coding can use.")
    if dependent:
        sentences.append(f"A blank in {listing(dependent)} depends on other columns, which imputation should include.")
    if not (informative or dependent):
        sentences.append(
            "There is no evidence against holes that are completely at random, which does not prove that they are."
            if "no evidence" in found
            else "There is too little data to test whether they are completely at random."
        )
    return " ".join([*sentences, _UNKNOWABLE])


def _direction(row: Any) -> str:
    if row.level:
        return f"{row.predictor!r} is {'' if row.effect > 0 else 'not '}{row.level!r}"
    return f"{row.predictor!r} is {'higher' if row.effect > 0 else 'lower'}"


def _percent(share: float) -> str:
    return percent(share).replace("<", "under ").replace(">", "over ")
