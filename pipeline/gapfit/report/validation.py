"""The report's blocks on actual against expected, which the study's report and an evaluation's share."""

import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.evaluation.bands import worst_first
from gapfit.evaluation.comparison.result import Comparison
from gapfit.report.blocks import Block, Cell, counts, names, numbers, picture, table

_CLEAR = 3.0  # standard errors, since there are many bands


def describe_fit_to_outcomes(comparison: Comparison) -> list[Block]:
    """The ROC curves, and the variables in which the best variant is furthest from the held-out outcomes."""
    if comparison.reason:
        return []
    return [*picture(plots.roc, comparison), *picture(plots.actual_against_expected, comparison)]


def describe_every_band(comparison: Comparison) -> list[Block]:
    """Actual against expected in every band of every variable, for the best variant."""
    own = comparison.by_variable
    return (
        bands_table(own[own["variant"] == comparison.best], f"{comparison.best}, on held-out rows") if len(own) else []
    )


def bands_table(bands: pd.DataFrame, whose: str) -> list[Block]:
    """A `by_variable` table, with the variables that are furthest off first."""
    if bands.empty:
        return []
    place = {pair: rank for rank, pair in enumerate(worst_first(bands))}
    ranks = pd.Series([place[pair] for pair in zip(bands["variable"], bands["level"], strict=True)])
    bands = bands.iloc[ranks.argsort(kind="stable")]
    is_off = (bands["actual"] - bands["expected"]).abs() > _CLEAR * bands["std_error"]
    columns = {
        "Variable": names(bands["variable"]),
        "Level": names(bands["level"]),
        "Band": names(bands["band"]),
        "Rows": counts(bands["n_rows"]),
        "Exposure": numbers(bands["exposure"]) if (bands["exposure"] != bands["n_rows"]).any() else (),
        "Actual": [
            Cell(formats.number(value), "strong" if off else "number")
            for value, off in zip(bands["actual"], is_off, strict=True)
        ],
        "Expected": numbers(bands["expected"]),
        "Std. error": numbers(bands["std_error"], lambda value: formats.number(value, 2)),
        "Actual over expected": numbers(bands["actual_over_expected"], formats.fixed),
    }
    note = f"Of {whose}, per unit of weight and exposure. In bold, the two are over {_CLEAR:.0f} standard errors apart."
    return table("Actual against expected, by variable", columns, note, 30)
