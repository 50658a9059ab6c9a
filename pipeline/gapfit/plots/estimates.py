"""Plots of pooled coefficients: by variant, their missing information, and their tipping points."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapfit.core import formats
from gapfit.fitting import Fits
from gapfit.plots.labels import (
    INK,
    MUTED,
    annotate_rows,
    as_percent,
    label_margin,
    label_rows,
    left_out,
    shorten_each,
)
from gapfit.plots.layout import MISSING, WIDTH, Layout, dots, dots_height, panels_height, require_result, variant_marks
from gapfit.plots.sketches import Sketches, span_of
from gapfit.pooling.levels import as_tested
from gapfit.pooling.pooled import Pooled
from gapfit.study.base import LEVEL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TERMS = 20
_MOST_TIPPED = 8


def _pooled(result: Any) -> Pooled:
    return require_result(getattr(result, "pooled", result), Pooled, "gapfit.analyze(data, formula)")


def _in_rows(table: pd.DataFrame, terms: list[str]) -> pd.DataFrame:
    rows = table["base_term"].map({term: row for row, term in enumerate(terms)})
    return table.assign(row=rows).dropna(subset="row")


def coefficients(result: Any) -> "Figure":
    """Plot each term's estimate and interval under every variant.

    Terms have their own units, so each row has its own scale, and only zero is shared.

    Parameters
    ----------
    result
        From `gapfit.analyze`, or its `pooled`. The numbers are in its `tidy()`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.coefficients(analyze(example.loan_book(500), "default ~ income", family="binomial"))
    """
    title, table = "Coefficients by variant", as_tested(_pooled(result).coefficients).dropna(subset="estimate")
    if table.empty:
        return Layout(title, "No term has an estimate.").figure
    by_term = table.groupby("base_term", sort=False)
    spread = (by_term["estimate"].max() - by_term["estimate"].min()) / by_term["std_error"].median()
    strength = (by_term["estimate"].median() / by_term["std_error"].median()).abs()
    ranked = pd.DataFrame({"spread": spread.round(6), "shared": by_term.size(), "strength": strength})
    kept = ranked.sort_values(list(ranked), ascending=False, kind="stable").index[:_MOST_TERMS]
    terms = [term for term in ranked.index if term in kept]
    note = f"Estimates with {formats.confidence(_pooled(result).level)} intervals. "
    note += "Each row has its own scale, and the line marks zero."
    note += " A fit that is for prediction only has no intervals." * (not _pooled(result).fits["has_intervals"].all())
    note += left_out(len(terms), len(ranked), "term", "on which the variants differ most")

    table, series = _in_rows(table, terms), variant_marks(table["variant"])
    reach = table[["estimate", "conf_low", "conf_high"]].abs().max(axis=1).groupby(table["row"]).max()
    scale = table["row"].map(reach.where(reach > 0, 1))
    table = table.assign(
        value=table["estimate"] / scale, low=table["conf_low"] / scale, high=table["conf_high"] / scale
    )
    labels = shorten_each(terms, among=ranked.index)
    height, left = dots_height(len(terms), len(series)), label_margin(labels)
    layout = Layout(title, note, height + 0.4, series)
    ax = layout.axes(left, 0.1, WIDTH - left - 1, height)
    ax.axvline(0, color=MUTED, lw=0.8)
    dots(ax, table, series)
    ax.set_xlim(-1.03, 1.03)
    ax.set_xticks([-0.5, 0, 0.5], ["negative", "0", "positive"])
    ax.tick_params(length=0)
    label_rows(ax, labels, banded=True)
    annotate_rows(ax, "row spans", (f"±{formats.number(end, 2)}" for end in reach))
    return layout.figure


def missing_information(result: Any) -> "Figure":
    """Plot each term's fraction of missing information under multiple imputation.

    Parameters
    ----------
    result
        From `gapfit.analyze`, or its `pooled`. The numbers are `fmi` in its `tidy()`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.missing_information(analyze(example.loan_book(500), "default ~ income", family="binomial"))
    """
    title, table = "Missing information per term", _pooled(result).coefficients
    table = table.dropna(subset="fmi")
    if not (table["lambda"] > 0).any():
        return Layout(title, "No estimate varies between imputations.").figure
    worst = table.groupby("base_term", sort=False)["fmi"].max().sort_values(ascending=False, kind="stable")
    terms, series = list(worst.index[:_MOST_TERMS]), variant_marks(table["variant"])
    note = "The share of the information about a term that the holes take away (fmi). "
    note += "The higher it is, the more the estimate rests on the imputation model."
    note += left_out(len(terms), len(worst), "term", "that lose most")
    labels = shorten_each(terms, among=worst.index)
    height, left = dots_height(len(terms), len(series)), label_margin(labels)
    layout = Layout(title, note, height + 0.3, series)
    ax = layout.axes(left, 0, WIDTH - left - 0.3, height)
    dots(ax, _in_rows(table.assign(value=table["fmi"], low=0.0, high=table["fmi"]), terms), series)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(as_percent)
    label_rows(ax, labels, banded=True)
    return layout.figure


def tipping(fits: Fits) -> "Figure":
    """Plot each term's estimate as one column's fills are shifted.

    Parameters
    ----------
    fits
        From `analysis.fits(variant)`, for a variant with `tipping`. The numbers are in its `tipping_curve`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> variants = {"chained": {"m": 3, "tipping": {"column": "income"}}}
    >>> figure = plots.tipping(analyze(example.loan_book(500), "age ~ income", variants=variants).fits("chained"))
    """
    title, points = "Tipping points", require_result(fits, Fits, 'analysis.fits("chained")').tipping
    if points.empty:
        return Layout(title, "This variant has no `tipping` search.").figure
    shown = points.sort_values("tipping_point", key=np.abs, kind="stable").head(_MOST_TIPPED)
    level = formats.confidence(fits.tipping_curve.get("level", pd.Series([LEVEL])).iloc[0])
    note = f"Estimates with {level} intervals, as the fills of {points['column'].iloc[0]} are shifted by the "
    note += "amount on the horizontal axis. A dashed line marks the shift at which the conclusion changes."
    note += left_out(len(shown), len(points), "term", "that tip first")
    layout, color = Layout(title, note, panels_height(len(shown))), variant_marks([fits.variant])[fits.variant].color
    labels = shorten_each(shown["term"], 26, points["term"])
    grid = Sketches(layout, len(shown))
    for place, (point, label) in enumerate(zip(shown.itertuples(), labels, strict=True)):
        curve = fits.tipping_curve[fits.tipping_curve["term"] == point.term]
        x, y = span_of(curve["shift"]), span_of(np.append(curve[["estimate", "conf_low", "conf_high"]], 0))
        chart, shifts = grid.frame(place, label, x, y), curve["shift"]
        grid.ax.fill_between(
            shifts, curve["conf_low"], curve["conf_high"], color=color, alpha=0.2, lw=0, transform=chart
        )
        grid.ax.plot(shifts, curve["estimate"], color=color, lw=1.4, transform=chart)
        grid.ax.plot(x, [0, 0], color=INK, lw=0.6, transform=chart)
        grid.ax.plot([point.tipping_point] * 2, y, color=MISSING, lw=1, ls="--", transform=chart)
    return layout.figure
