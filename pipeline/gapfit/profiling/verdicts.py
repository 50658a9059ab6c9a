"""The profile in plain words. Tests can reject MCAR, but nothing in the data can tell MAR from NMAR."""

from typing import Any

import pandas as pd

from gapfit.core.formats import counted
from gapfit.errors import listing
from gapfit.profiling.result import FEWEST_ROWS, LEVEL

_PREDICTORS_NAMED = 3
_UNKNOWABLE = "No test can show whether a hole depends on the value that it hides."


def column_verdict(column: Any, predictors: list[Any], outcome: Any | None, n_rows: int) -> tuple[str, str]:
    """A column's finding and verdict, from its rows in the profile's `columns`, `predictors` and `outcomes`."""
    aside = [f"It does not apply in {column.not_applicable:,} rows."] if column.not_applicable else []
    if not column.missing:
        return "complete", " ".join(["No holes.", *aside])
    said = [f"Missing in {column.missing:,} of {n_rows:,} rows ({_percent(column.share)}).", *aside]
    if column.blank_with:
        said.append(f"It tends to be blank together with {column.blank_with!r}.")
    if not predictors and outcome is None:
        if min(column.missing, n_rows - column.missing - column.not_applicable) < FEWEST_ROWS:
            return "untested", " ".join([*said, f"A test needs {FEWEST_ROWS} holes and {FEWEST_ROWS} observed values."])
        return "untested", " ".join([*said, "Nothing else could be compared between its blank and observed rows."])

    related: dict[str, str] = {}
    for row in predictors:
        if row.p_adjusted < LEVEL:
            related.setdefault(row.predictor, _direction(row))
    telling = outcome is not None and outcome.p_adjusted < LEVEL
    if outcome is not None and telling:
        said.append(
            f"A blank predicts the outcome: the {outcome.measure} is {outcome.when_blank:,.4g} when it is blank "
            f"and {outcome.when_observed:,.4g} when it is observed."
        )
    if related:
        said.append(f"Blanks are likelier where {', or '.join(list(related.values())[:_PREDICTORS_NAMED])}.")
    unrelated = ["the other columns' values"] * (bool(predictors) and not related)
    unrelated += ["the outcome"] * (outcome is not None and not telling)
    if unrelated:
        said.append(f"There is no evidence that the blanks are related to {' or '.join(unrelated)}.")
    return "predicts outcome" if telling else "depends on others" if related else "no evidence", " ".join(said)


def table_verdict(columns: pd.DataFrame, n_rows: int, n_complete: int) -> str:
    """What the columns' findings come to."""
    if not n_rows:
        return "The table has no rows."
    if columns.empty:
        return "The table has no column to profile."
    found = {finding: list(names) for finding, names in columns.groupby("finding")["column"]}
    gapped = len(columns) - len(found.get("complete", ()))
    if not gapped:
        return f"There are no holes in the {n_rows:,} rows of the {counted(len(columns), 'column')}."
    said = [
        f"{gapped:,} of {len(columns):,} columns {'has' if gapped == 1 else 'have'} holes. "
        f"Listwise deletion would keep {n_complete:,} of {n_rows:,} rows ({_percent(n_complete / n_rows)})."
    ]
    telling, dependent = found.get("predicts outcome"), found.get("depends on others")
    if telling or dependent:
        said.append("The holes are not completely at random, so dropping incomplete rows can bias the results.")
    if telling:
        said.append(f"A blank in {listing(telling)} predicts the outcome, which informative coding can use.")
    if dependent:
        said.append(f"A blank in {listing(dependent)} depends on other columns, which imputation should include.")
    if not (telling or dependent):
        said.append(
            "There is no evidence against holes that are completely at random, which does not prove that they are."
            if "no evidence" in found
            else "There is too little data to test whether they are completely at random."
        )
    return " ".join([*said, _UNKNOWABLE])


def _direction(row: Any) -> str:
    if row.level:
        return f"{row.predictor!r} is {'' if row.effect > 0 else 'not '}{row.level!r}"
    return f"{row.predictor!r} is {'higher' if row.effect > 0 else 'lower'}"


def _percent(share: float) -> str:
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}"
