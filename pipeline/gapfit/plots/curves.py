"""The plot of each variable's effect, with its blanks beside it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapfit.core import formats
from gapfit.effects import ROWS, Effects
from gapfit.errors import StudyError, suggestion
from gapfit.plots.labels import SIZE, annotate_rows, label_margin, label_rows, left_out, shorten_each, write
from gapfit.plots.layout import (
    AXIS,
    MISSING,
    RULE,
    WIDTH,
    Layout,
    Mark,
    dots,
    dots_height,
    panels_height,
    require_result,
    tick,
    variant_marks,
)
from gapfit.plots.sketches import Sketches, round_numbers, span_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CURVES, _MOST_ROWS = 8, 26

Names = Sequence[str] | str | None


def effects(result: Any, variables: Names = None, variants: Names = None, outcome: str | None = None) -> "Figure":
    """Plot the mean prediction along each variable, with that of its blanks beside it.

    Parameters
    ----------
    result
        From `gapfit.analyze`, or its `effects()`. The numbers are in the latter's `curves`.
    variables
        Which to show; by default those that move the prediction most.
    variants
        Whose; by default the most trustworthy one, and one that codes blanks.
    outcome
        For an ordered or nominal outcome, the level whose probability is shown; by default the last.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.effects(analyze(example.loan_book(500), "default ~ income + purpose", family="binomial"))
    """
    found = require_result(result.effects() if hasattr(result, "effects") else result, Effects, "gapfit.analyze(...)")
    title, table = "Each variable’s effect", found.curves
    if table.empty or table["estimate"].isna().all():
        return Layout(title, "No variant has coefficients that predict.").figure
    outcome = _known(table["outcome"].iloc[-1] if outcome is None else str(outcome), table["outcome"], "level")
    whose = [variants] if isinstance(variants, str) else variants or found.shown
    table = table[table["variant"].isin([_known(name, table["variant"], "variant") for name in whose])]
    table = table[table["outcome"] == outcome]
    asked = [variables] if isinstance(variables, str) else variables
    ranked = by_importance(table) if asked is None else [_known(name, table["variable"], "variable") for name in asked]
    numbers = set(table.loc[table["value"].notna(), "variable"])
    curved = [name for name in ranked if name in numbers][: None if asked else _MOST_CURVES]
    sizes = table.groupby("variable")["term"].nunique()[[name for name in ranked if name not in numbers]]
    levelled = list(sizes.index[(sizes.cumsum() <= _MOST_ROWS) | bool(asked)])
    series = variant_marks(table["variant"])
    # Shares are those of the variant with the most levels, since one that drops rows has no blanks.
    table = table.sort_values("variant", key=lambda names: -names.map(names.value_counts()), kind="stable")
    note = f"The mean {found.measure}{f' = {outcome}' * bool(outcome)} if every row had that value, with "
    note += f"{formats.confidence(found.level)} intervals, over up to {ROWS:,} rows. Blanks are on red, with their "
    note += "share of the exposure. Only a variant that codes them has a point there."
    note += left_out(len(curved) + len(levelled), len(ranked), "variable", "that move the prediction most")
    rows = table[table["variable"].isin(levelled)].drop_duplicates("term")
    rows = rows.sort_values("variable", key=lambda names: names.map(levelled.index), kind="stable")
    rows = pd.concat(
        [own.sort_values("is_blank", kind="stable") for _, own in rows.groupby("variable", sort=False)] or [rows]
    )
    top, height = panels_height(len(curved)), dots_height(len(rows), len(series))
    layout = Layout(title, note, top + (height + AXIS + 0.25) * bool(levelled), series)
    if curved:
        grid = Sketches(layout, len(curved))
        for place, (name, label) in enumerate(zip(curved, shorten_each(curved, 26, ranked), strict=True)):
            _curve(grid, place, label, table[table["variable"] == name], series)
    if levelled:
        terms = rows["term"].tolist()
        left = label_margin(terms)
        ax = layout.axes(left, top + 0.25, WIDTH - left - 0.8, height, f"Mean {found.measure}"[:80])
        own = table[table["variable"].isin(levelled)]
        ends = {"value": own["estimate"], "low": own["conf_low"], "high": own["conf_high"]}
        dots(ax, own.assign(row=own["term"].map(terms.index), **ends), series)
        label_rows(ax, terms)
        for row in np.flatnonzero(rows["is_blank"]):
            ax.axhspan(row - 0.5, row + 0.5, color=MISSING, alpha=0.1, lw=0, zorder=0)
        for row in np.flatnonzero(~rows["variable"].duplicated())[1:]:
            ax.axhline(row - 0.5, color=RULE, lw=0.6)
        annotate_rows(ax, "share", map(formats.percent, table.groupby("term")["share"].first()[terms]))
    return layout.figure


def by_importance(curves: pd.DataFrame) -> list[str]:
    """The variables, by how far the mean prediction varies over their levels in the variant where it does most."""
    own = curves.dropna(subset="estimate")
    keys, share = [own["variable"], own["variant"], own["outcome"]], own["share"]
    mean = (own["estimate"] * share).groupby(keys).transform("sum") / share.groupby(keys).transform("sum")
    spread = ((own["estimate"] - mean) ** 2 * share).groupby(keys).sum().groupby(level=0).max()
    return spread.reindex(curves["variable"].unique()).sort_values(ascending=False, kind="stable").index.tolist()


def _known(name: str, among: pd.Series, noun: str) -> str:
    if name not in (names := list(among.unique())):
        raise StudyError(f"There is no {noun} {name!r} to plot. {suggestion(name, filter(None, names))}")
    return name


def _curve(grid: Sketches, place: int, title: str, table: pd.DataFrame, series: Mapping[str, Mark]) -> None:
    """A number's curve, and to its right a strip for each kind of blank."""
    values, blanks = table[~table["is_blank"]], table[table["is_blank"]]
    low, high, kinds = values["value"].min(), values["value"].max(), list(blanks["level"].unique())
    strip = 0.3 * ((high - low) or 1)
    start = high + 0.2 * strip
    if "-" in values["level"].iloc[0][1:] and "e" not in values["level"].iloc[0]:  # dates
        ends = values.sort_values("value").iloc[[0, -1][: 1 if kinds else 2]]
        ticks = dict(zip(ends["value"], ends["level"].str[:7], strict=True))
    else:
        ticks = {at: tick(at) for at in round_numbers((low, high - 0.4 * strip * bool(kinds)))}
    y = span_of(table[["estimate", "conf_low", "conf_high"]])
    ax, chart = grid.ax, grid.frame(place, title, (low - 0.1 * strip, start + strip * len(kinds)), y, x_ticks=ticks)
    for rank, (name, mark) in enumerate(series.items()):
        own = values[values["variant"] == name]
        style: dict[str, Any] = {"color": mark.color, "transform": chart}
        ax.fill_between(own["value"], own["conf_low"], own["conf_high"], alpha=0.15, lw=0, **style)
        ax.plot(own["value"], own["estimate"], lw=1.3, **style)
        for blank in blanks[blanks["variant"] == name].itertuples():
            x = start + strip * (kinds.index(blank.level) + 0.2 + 0.6 * (rank + 0.5) / len(series))
            ax.plot([x, x], [blank.conf_low, blank.conf_high], lw=1.2, **style)
            ax.plot([x], [blank.estimate], ls="", ms=4.8, mew=0, marker=mark.marker, **style)
    for rank, kind in enumerate(kinds):
        left, share = start + strip * rank, blanks.loc[blanks["level"] == kind, "share"].iloc[0]
        ax.fill_between([left, left + 0.94 * strip], *y, color=MISSING, alpha=0.1, lw=0, zorder=0, transform=chart)
        text = f"{share:.0%}" if share >= 0.005 else "<1%"
        text = f"n/a\n{text}" if kind == "Not Applicable" else text
        below = y[0] - 0.078 * (y[1] - y[0])
        write(
            ax, left + strip / 2, below, text, ha="center", va="top", color=MISSING, fontsize=SIZE - 1, transform=chart
        )
