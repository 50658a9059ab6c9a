"""The report's plot of what each variable and its blanks contribute."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapfit.plots.labels import label_margin, label_rows, left_out, shorten_each
from gapfit.plots.layout import AXIS, MISSING, OBSERVED, ROW, WIDTH, Layout, Mark
from gapfit.scoring.importance import VALUES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST = 20


def contribution_bars(table: pd.DataFrame) -> "Figure":
    """Plot a table from `scoring.importance`: a bar for each variable, split between its values and its blanks."""
    every = list(table["variable"].unique())
    names, is_value = every[:_MOST], table["kind"] == VALUES
    values, blanks = (
        table[rows].groupby("variable")["size"].sum().reindex(names, fill_value=0) for rows in (is_value, ~is_value)
    )
    note = "How far each variable moves the average row’s prediction, up or down. "
    note += left_out(len(names), len(every), "variable", "that move it most")
    legend = {"Its values": Mark(OBSERVED, "s"), "Its blanks": Mark(MISSING, "s")}
    names = shorten_each(names, among=every)
    height, left = ROW * len(names), label_margin(names)
    layout = Layout("What each variable contributes", note, height + AXIS, legend)
    ax = layout.axes(left, 0, WIDTH - left - 0.35, height, "Mean absolute contribution")
    ax.barh(np.arange(len(names)), values, 0.7, color=OBSERVED)
    ax.barh(np.arange(len(names)), blanks, 0.7, values, color=MISSING)
    ax.set_xlim(0, 1.03 * (values + blanks).max() or 1)
    label_rows(ax, names)
    return layout.figure
