"""Plots of imputations: trace plots of the chains, and imputed against observed values."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapfit.imputation import Imputed
from gapfit.imputation.completed import Imputations
from gapfit.plots.labels import MUTED, SIZE, as_percent, left_out, shorten_each, write
from gapfit.plots.layout import MISSING, OBSERVED, Layout, Mark, panels_height, require_result, tick
from gapfit.plots.sketches import Sketches, round_numbers, span_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TRACED = 6
_MOST_CHAINS = 20
_MOST_DENSITIES = 12
_MOST_LEVELS = 4


def _imputed(result: Imputations | Imputed) -> Imputed:
    if isinstance(result, Imputations):
        return result.imputed
    return require_result(result, Imputed, "gapfit.impute(data) or analysis.imputations()")


def traces(result: Imputations | Imputed) -> "Figure":
    """Plot the mean and standard deviation of each column's fills by iteration, with a line for each chain.

    Parameters
    ----------
    result
        From `gapfit.impute` or `analysis.imputations()`. The numbers are in its `traces`.

    Examples
    --------
    >>> from gapfit import example, impute, plots
    >>> figure = plots.traces(impute(example.loan_book(500), m=3))
    """
    title, imputed = "Did the chains settle?", _imputed(result)
    table = imputed.traces
    if table.empty or table["iteration"].nunique() < 2:
        return Layout(title, "These fills were drawn in one pass, so there are no chains to follow.").figure
    ranked = result.diagnostics["convergence"].sort_values(["settled", "r_hat"], ascending=[True, False], kind="stable")
    names, chains = list(ranked["column"][:_MOST_TRACED]), table["imputation"].unique()
    note = "The mean and standard deviation of the fills at each iteration, with a line for each chain. "
    note += "Settled chains mingle and show no trend. A category’s levels count as 0, 1, 2 and so on."
    note += left_out(len(names), len(ranked), "column", "whose chains agree least")
    note += left_out(_MOST_CHAINS, len(chains), "chain", "that come first")
    layout = Layout(title, note, panels_height(2 * len(names)))
    grid = Sketches(layout, 2 * len(names))
    table = table[table["imputation"].isin(chains[:_MOST_CHAINS])]
    for place, (name, label) in enumerate(zip(names, shorten_each(names, 21, ranked["column"]), strict=True)):
        own = table[table["column"] == name]
        steps = np.sort(own["iteration"].unique())
        ends = {step: tick(step) for step in steps[[0, -1]]}
        for side, (figure, word) in enumerate({"mean": "mean", "sd": "SD"}.items()):
            lines = own[figure].to_numpy().reshape(-1, len(steps))
            broken = np.c_[lines, np.full(len(lines), np.nan)].ravel()  # one broken line draws faster than many
            chart = grid.frame(2 * place + side, f"{label}: {word}", span_of(steps), span_of(lines), x_ticks=ends)
            along = np.tile(np.r_[steps, np.nan], len(lines))
            grid.ax.plot(along, broken, color=MISSING, lw=0.5, alpha=0.6, transform=chart)
    return layout.figure


def densities(result: Imputations | Imputed) -> "Figure":
    """Plot each column's observed values against its fills, over all imputations.

    Parameters
    ----------
    result
        From `gapfit.impute` or `analysis.imputations()`. The numbers are in its `diagnostics["histograms"]`.

    Examples
    --------
    >>> from gapfit import example, impute, plots
    >>> figure = plots.densities(impute(example.loan_book(500), m=3))
    """
    title = "Observed and imputed values"
    holes = _imputed(result).holes
    tables = result.diagnostics if holes else {}
    if not len(tables.get("distributions", ())):
        return Layout(title, "There are no fills to compare.").figure
    shifts = tables["distributions"].set_index("column")["shift"].abs()
    # Rank by shift over its standard error, since the mean of a few fills strays by chance.
    shifts = shifts * np.sqrt([holes[name] for name in shifts.index])
    shifts = shifts.sort_values(ascending=False, kind="stable")
    names, bins = list(shifts.index[:_MOST_DENSITIES]), tables["histograms"]
    note = "They need not match: if holes depend on other columns, good fills differ from the observed values."
    note += " A category shows its commonest levels." if bins["level"].notna().any() else ""
    note += left_out(len(names), len(shifts), "column", "whose fills differ most clearly")
    legend = {"observed": Mark(OBSERVED, "s"), "imputed": Mark(MISSING, "s")}
    layout = Layout(title, note, panels_height(len(names)), legend)
    grid = Sketches(layout, len(names))
    for place, (name, label) in enumerate(zip(names, shorten_each(names, 26, shifts.index), strict=True)):
        own = bins[bins["column"] == name]
        (_histograms if own["level"].isna().all() else _levels)(grid, place, label, own)
    return layout.figure


def _histograms(grid: Sketches, place: int, title: str, bins: pd.DataFrame) -> None:
    edges, shares = np.c_[bins["low"], bins["high"]].ravel(), bins[["observed", "imputed"]].to_numpy(float)
    chart = grid.frame(place, title, span_of(edges), (0, span_of(shares)[1]), has_y_axis=False)
    observed, imputed = np.repeat(shares, 2, axis=0).T
    grid.ax.fill_between(edges, observed, color=OBSERVED, alpha=0.45, lw=0, transform=chart)
    grid.ax.plot(edges, imputed, color=MISSING, lw=1.1, transform=chart)


def _levels(grid: Sketches, place: int, title: str, bins: pd.DataFrame) -> None:
    shown = bins.loc[(bins["observed"] + bins["imputed"]).nlargest(_MOST_LEVELS).index]
    rows, most = np.arange(len(shown)), 1.05 * shown[["observed", "imputed"]].max(axis=None)
    ticks = {share: as_percent(share, None) for share in round_numbers((0, most))}
    chart = grid.frame(place, title, (0, most), (len(shown) - 0.45, -0.55), has_y_axis=False, x_ticks=ticks)
    grid.ax.hlines(rows + 0.13, 0, shown["observed"], color=OBSERVED, lw=2.5, alpha=0.6, transform=chart)
    grid.ax.hlines(rows + 0.32, 0, shown["imputed"], color=MISSING, lw=2.5, transform=chart)
    for row, level in enumerate(shorten_each(shown["level"], 24, bins["level"].dropna())):
        write(grid.ax, 0, row - 0.26, level, color=MUTED, fontsize=SIZE - 1, transform=chart)
