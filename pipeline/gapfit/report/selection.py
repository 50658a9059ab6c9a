"""The report's section on the fits that choose among the terms: what each kept, and by which path."""

import re

import numpy as np
import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.fitting import Fits
from gapfit.report.blocks import Block, Cell, Columns, counts, names, numbers, picture, table

_KEPT = {"both": "value and blank", "value": "value", "blank": "blank only", "neither": "dropped"}
_MOST_CHANGES = 4


def kept_by_variant(selection: pd.DataFrame) -> pd.DataFrame:
    """`Pooled.selection` in words, with a row for each variable and a column for each variant."""
    words = selection["kept"].map(_KEPT).mask(selection["has_indicator"] & (selection["kept"] == "value"), "value only")
    wide = selection.assign(kept=words).pivot(index="variable", columns="variant", values="kept")
    return wide.loc[selection["variable"].unique(), selection["variant"].unique()].rename_axis(columns=None).fillna("")


def describe_selection(*variants: Fits) -> list[Block]:
    """What the variants kept of each variable, side by side, and then each one's path."""
    selecting = [fits for fits in variants if len(fits.selection)]
    if not selecting:
        return []
    kept = kept_by_variant(pd.concat([fits.selection.assign(variant=fits.variant) for fits in selecting]))
    note = "Whether the model reads a variable’s value, the fact that it is blank, or both."
    columns: Columns = {"Variable": names(kept.index), **{Cell(name): kept[name] for name in kept}}
    return [*table("What was kept", columns, note), *(block for fits in selecting for block in _path(fits))]


def _path(fits: Fits) -> list[Block]:
    steps = fits.path[(fits.path["change"] != "") | fits.path["chosen"] | (fits.path["step"] == 0)]
    figures = steps.reindex(columns=["penalty", "cv_deviance", "cv_std_error", "aic", "bic"], fill_value=np.nan)
    columns: Columns = {
        "Step": counts(steps["step"]),
        "Change": names(map(_shortened, steps["change"])),
        "Slopes": counts(steps["n_terms"]),
        "Penalty": numbers(figures["penalty"], lambda value: formats.number(value, 3)),
        "Deviance": numbers(steps["deviance"], lambda value: formats.number(value, 5)),
        "Held-out deviance": numbers(figures["cv_deviance"]),
        "Std. error": numbers(figures["cv_std_error"], lambda value: formats.number(value, 2)),
        "AIC": numbers(figures["aic"], lambda value: formats.fixed(value, 1)),
        "BIC": numbers(figures["bic"], lambda value: formats.fixed(value, 1)),
        "Model": [Cell("chosen", "good") if chosen else "" for chosen in steps["chosen"]],
    }
    best = steps[steps["chosen"]].iloc[0]
    note = f"The steps at which a term is added or dropped. Step {best['step']} was chosen, with "
    note += f"{formats.counted(best['n_terms'], 'slope')}."
    if figures["cv_deviance"].notna().any():
        note += " The held-out deviance is a mean per row. It chose the penalty, so judge by the comparison instead."
    return [*picture(plots.path, fits), *table(f"Steps of {fits.variant}", columns, note, 12)]


def _shortened(change: str) -> str:
    each = re.split(", (?=add |drop )", change)
    return change if len(each) <= _MOST_CHANGES else f"{', '.join(each[:2])} and {len(each) - 2:,} more"
