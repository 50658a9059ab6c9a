"""Plots of predictions against outcomes: on held-out rows, or on those that came in after publishing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gapfit.core import formats
from gapfit.evaluation.bands import BLANK, NOT_APPLICABLE, worst_first
from gapfit.evaluation.comparison.result import Comparison
from gapfit.evaluation.monitoring.result import Performance
from gapfit.plots.labels import MUTED, as_percent, label_margin, label_rows, left_out, shorten_each, width, write
from gapfit.plots.layout import AXIS, MISSING, OBSERVED, ROW, WIDTH, Layout, Mark, require_result, variant_marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ACTUAL, _BLANK, _EXPECTED = Mark(OBSERVED), Mark(MISSING), Mark("#1c2733", "d")
_MOST_PANELS, _MOST_GROUPS, _MOST_LETTERS = 4, 40, 22
_BAND_ROW, _ROC_HEIGHT = 0.75 * ROW, 2.4


def _checked(result: Comparison | Performance) -> Comparison | Performance:
    if isinstance(result, Performance):
        return result
    return require_result(result, Comparison, "analysis.comparison() or model.evaluate(rows)")


def roc(result: Comparison | Performance) -> "Figure":
    """Plot the share of events caught against the share of false alarms, as the cut-off falls.

    Parameters
    ----------
    result
        From `analysis.comparison()` or `model.evaluate(rows)`. The numbers are in its `roc`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.roc(analyze(example.loan_book(500), "default ~ income", family="binomial").comparison())
    """
    title, table = "ROC curve", _checked(result).roc
    if table.empty:
        return Layout(title, "It takes a binary outcome, with rows of both kinds.").figure
    table = table.assign(variant=result.variant) if isinstance(result, Performance) else table
    series = variant_marks(table["variant"])
    note = "The area under a curve is its AUC, and its greatest height above the dashed line of guessing is its KS."
    layout = Layout(title, note, _ROC_HEIGHT + AXIS, series)
    ax = layout.axes(0.8, 0, WIDTH / 2, _ROC_HEIGHT, "Non-events above the cut-off", "Events above it")
    ax.plot([0, 1], [0, 1], color=MUTED, lw=0.8, ls="--")
    for name, mark in series.items():
        own = table[table["variant"] == name]
        curve = own["false_positive_rate"], own["true_positive_rate"]
        ax.plot(*curve, lw=1.2, ms=4, mew=0, markevery=0.15, **mark._asdict())
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(as_percent)
    return layout.figure


def actual_against_expected(result: Comparison | Performance, variables: Sequence[str] = ()) -> "Figure":
    """Plot the actual and the expected outcome in bands of some variables, with their blanks as a band.

    Parameters
    ----------
    result
        From `analysis.comparison()`, for its best variant, or `model.evaluate(rows)`. The numbers are in its
        `by_variable`.
    variables
        By default, the four in which the two are furthest apart.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> comparison = analyze(example.loan_book(500), "default ~ income", family="binomial").comparison()
    >>> figure = plots.actual_against_expected(comparison)
    """
    title, table = "Actual against expected", _checked(result).by_variable
    if isinstance(result, Comparison):
        table, title = table[table["variant"] == result.best], f"{title}: {result.best}" if result.best else title
    every = worst_first(table)
    shown = [pair for pair in every if pair[0] in variables] if variables else every[:_MOST_PANELS]
    if not shown:
        return Layout(title, "There is no such predictor, or no prediction to judge.").figure
    parts = [table[(table["variable"] == name) & (table["level"] == level)] for name, level in shown]
    heights = [_BAND_ROW * max(map(len, parts[k : k + 2])) + AXIS + ROW / 2 for k in range(0, len(parts), 2)]
    note = (
        f"Each band's rate, with a {formats.confidence(result.level)} interval that should hold what the model expects."
    )
    note += "" if variables else left_out(len(shown), len(every), "variable", "in which they are furthest apart")
    layout = Layout(title, note, sum(heights), {"Actual": _ACTUAL, "Actual, if blank": _BLANK, "Expected": _EXPECTED})
    z = ndtri((1 + result.level) / 2)
    named = {pair: f"{pair[0]}: {pair[1]}" if pair[1] else pair[0] for pair in every}
    titles = shorten_each([named[pair] for pair in shown], among=named.values())
    for place, own in enumerate(parts):
        labels, (row, column) = shorten_each(own["band"], _MOST_LETTERS), divmod(place, 2)
        left = label_margin(labels)
        ax = layout.axes(
            column * WIDTH / 2 + left, sum(heights[:row]) + ROW, WIDTH / 2 - left - 0.25, _BAND_ROW * len(own)
        )
        x, side = (0, "left") if 1.2 * width(titles[place]) < WIDTH / 2 - left else (1, "right")
        write(ax, x, 1, titles[place], ha=side, va="bottom", fontweight="bold", transform=ax.transAxes)
        _rates(ax, own["actual"], z * own["std_error"], own["expected"], own["band"].isin([BLANK, NOT_APPLICABLE]))
        label_rows(ax, labels, banded=True)
    return layout.figure


def by_group(result: Performance) -> "Figure":
    """Plot a published model's actual and expected outcome, and how well it ranks, in each period or segment.

    Parameters
    ----------
    result
        From `model.evaluate(rows)`. The numbers are in its `tidy()`.

    Examples
    --------
    >>> import subprocess, sys, tempfile
    >>> from gapfit import example, load_model, plots
    >>> study = example.write_example(tempfile.mkdtemp())
    >>> _ = subprocess.check_output([sys.executable, "-m", "dagster_gapfit.cli", "run", study])  # gapfit run
    >>> figure = plots.by_group(load_model(study).evaluate(example.loan_book(500, seed=1), by="purpose"))
    """
    title, values = "Each group", require_result(result, Performance, "model.evaluate(rows)").side_by_side()
    judged = values[values["n_rows"] > 0]
    if judged.empty:
        return Layout(title, "No outcome has come in.").figure
    kinds = judged.index.map(result.kinds)
    weight = np.where(kinds == "period", np.arange(len(judged)), judged["n_rows"])
    weight = np.where(kinds.isin(["period", "segment", "value"]), weight, np.inf)
    values = judged.iloc[np.sort(np.argsort(-weight, kind="stable")[:_MOST_GROUPS])]
    errors, names, skill = result.side_by_side("std_error").loc[values.index], list(values.index), result.skill
    note = f"With {formats.confidence(result.level)} intervals."
    before = result.held_out["value"][result.held_out["metric"] == skill].tolist()
    note += " The dashed line is the held-out figure in training." * bool(before)
    note += left_out(len(values), len(judged), "group", "that are latest or largest")
    has_rates, left, height = "actual" in values, label_margin(names), ROW * len(names)
    layout = Layout(title, note, height + AXIS, {"Actual": _ACTUAL, "Expected": _EXPECTED} if has_rates else None)
    across, is_blank = (WIDTH - left) / (1 + has_rates), values.index.map(result.kinds) == "incomplete"
    z = ndtri((1 + result.level) / 2)
    if has_rates:
        ax = layout.axes(left, 0, across - 0.35, height, "Actual and expected")
        _rates(ax, values["actual"], z * errors["actual"], values["expected"], is_blank)
        label_rows(ax, names, banded=True)
    ax = layout.axes(left + has_rates * across, 0, across - 0.35, height, formats.in_words(skill))
    _rates(ax, values[skill], z * errors[skill], None, is_blank)
    for value in before:
        (low, high), room = ax.get_xlim(), 0.05 * np.ptp(ax.get_xlim())
        ax.axvline(value, color=MUTED, lw=0.8, ls="--")
        ax.set_xlim(min(low, value - room), max(high, value + room))
    label_rows(ax, [""] * len(names) if has_rates else names, banded=True)
    return layout.figure


def _rates(
    ax: "Axes", actual: pd.Series, reach: pd.Series, expected: pd.Series | None, is_blank: pd.Series | np.ndarray
) -> None:
    """A row for each figure, with its interval. A wide one may run off the Axes, so as not to squeeze the others."""
    y, x, margin = np.arange(len(actual)), actual.to_numpy(float), reach.to_numpy(float)
    for mark, own in ((_ACTUAL, ~np.asarray(is_blank)), (_BLANK, np.asarray(is_blank))):
        ends = np.c_[x - margin, x + margin, np.full(len(x), np.nan)][own]
        ax.plot(ends.ravel(), np.repeat(y[own], 3), color=mark.color, lw=1.2)
        ax.plot(x[own], y[own], ls="", ms=4.8, mew=0, **mark._asdict())
    points = x if expected is None else np.r_[x, expected]
    if expected is not None:
        ax.plot(expected.to_numpy(float), y, ls="", ms=4.2, mew=0, **_EXPECTED._asdict())
    if (points := points[np.isfinite(points)]).size and np.isfinite(margin).any():
        room = 1.3 * np.median(margin[np.isfinite(margin)]) + 0.05 * np.ptp(points) or 1.0
        ax.set_xlim(max(points.min() - room, -room / 10 if points.min() >= 0 else -np.inf), points.max() + room)
