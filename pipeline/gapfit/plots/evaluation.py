"""Plots of how the variants perform: on held-out rows, and on simulated holes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gapfit.core import formats
from gapfit.evaluation.comparison.result import Comparison
from gapfit.evaluation.simulation.result import CONTROL, Simulation
from gapfit.plots.labels import MUTED, as_percent, label_margin, label_rows, left_out, shorten_each, write
from gapfit.plots.layout import AXIS, ROW, WIDTH, Layout, Mark, dots, dots_height, require_result, variant_marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_TERMS = 15
_CURVE_HEIGHT = 2.3


def _checked(result: Comparison) -> Comparison:
    return require_result(result, Comparison, "analysis.comparison()")


def comparison(result: Comparison) -> "Figure":
    """Plot each variant's held-out loss on all, complete and incomplete rows.

    Parameters
    ----------
    result
        From `analysis.comparison()`. The numbers are in its `tidy()`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.comparison(analyze(example.loan_book(500), "default ~ income", family="binomial").comparison())
    """
    table = _checked(result).metrics
    table, loss = table[table["metric"] == result.loss_name], formats.in_words(result.loss_name)
    if table["value"].isna().all():
        return Layout("Held-out loss", result.reason or "No variant scored a row.").figure
    series = variant_marks(result.metrics["variant"])
    names, kinds = list(series), list(table["rows"].unique())
    kinds = kinds if len(kinds) > 2 else kinds[:1]  # a second kind alone would be the same rows as the first
    margin = ndtri((1 + result.level) / 2) * table["std_error"].astype(float)
    table = table.assign(
        row=table["variant"].map(names.index), low=table["value"] - margin, high=table["value"] + margin
    )
    note = f"{loss} with {formats.confidence(result.level)} intervals; lower is better. Variants are scored on the "
    note += "same rows, so the difference between two is known more closely than these intervals suggest."
    height, left = (ROW + 0.04) * len(names), label_margin(names)
    layout, across = Layout("Held-out loss", note, height + AXIS), (WIDTH - left) / len(kinds)
    for place, kind in enumerate(kinds):
        own = table[table["rows"] == kind]
        ax = layout.axes(left + place * across, 0, across - 0.35, height, f"{kind.capitalize()} rows")
        for name, mark in series.items():
            dots(ax, own, {name: mark})
        for row in own["row"][own["value"].isna()]:
            write(ax, 0.5, row, "not scored", ha="center", color=MUTED, transform=ax.get_yaxis_transform())
        label_rows(ax, [""] * len(names) if place else names, banded=True)
    return layout.figure


def _curves(result: Comparison, table: pd.DataFrame) -> dict[str, Mark]:
    marks = variant_marks(result.metrics["variant"])
    return {name: mark for name, mark in marks.items() if name in set(table["variant"])}


def _lines(ax: "Axes", table: pd.DataFrame, x: str, y: str, series: dict[str, Mark]) -> None:
    for name, mark in series.items():
        own = table[table["variant"] == name]
        ax.plot(own[x], own[y], lw=1.2, ms=4, mew=0, **mark._asdict())


def calibration(result: Comparison) -> "Figure":
    """Plot observed against predicted means, by decile of the prediction.

    Parameters
    ----------
    result
        From `analysis.comparison()`. The numbers are in its `calibration`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.calibration(analyze(example.loan_book(500), "default ~ income", family="binomial").comparison())
    """
    title, table = "Calibration", _checked(result).calibration
    if table.empty:
        return Layout(title, result.reason or "This model's predictions have no calibration curve.").figure
    series = _curves(result, table)
    note = "Held-out rows in ten groups by prediction. On the dashed line, predictions are right on average."
    layout = Layout(title, note, _CURVE_HEIGHT + AXIS, series)
    ax = layout.axes(0.8, 0, WIDTH - 1.1, _CURVE_HEIGHT, "Predicted", "Observed")
    ends = table["predicted"].min(), table["predicted"].max()
    ax.plot(ends, ends, color=MUTED, lw=0.8, ls="--")
    _lines(ax, table, "predicted", "observed", series)
    return layout.figure


def lift(result: Comparison) -> "Figure":
    """Plot lift and cumulative gains, by decile of the prediction.

    Parameters
    ----------
    result
        From `analysis.comparison()`. The numbers are in its `lift`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.lift(analyze(example.loan_book(500), "default ~ income", family="binomial").comparison())
    """
    title, table = "Lift", _checked(result).lift
    if table.empty:
        return Layout(title, result.reason or "This model's predictions have no lift curve.").figure
    series = _curves(result, table)
    note = "Held-out rows from the highest prediction down. The dashed lines are what guessing would give."
    layout, across = Layout(title, note, _CURVE_HEIGHT + AXIS, series), WIDTH / 2 - 1.1
    each = layout.axes(0.8, 0, across, _CURVE_HEIGHT, "Decile", "Outcome, as a multiple of its mean")
    each.axhline(1, color=MUTED, lw=0.8, ls="--")
    _lines(each, table, "decile", "lift", series)
    total = layout.axes(WIDTH / 2 + 0.8, 0, across, _CURVE_HEIGHT, "Deciles taken", "Share of the outcome captured")
    last = table["decile"].max()
    total.plot([1, last], [1 / last, 1], color=MUTED, lw=0.8, ls="--")
    _lines(total, table, "decile", "captured", series)
    total.yaxis.set_major_formatter(as_percent)
    for ax in (each, total):
        ax.set_xticks(np.arange(1, last + 1))
    return layout.figure


def simulation(result: Simulation) -> "Figure":
    """Plot each variant's bias and coverage for each term, under simulated holes.

    Parameters
    ----------
    result
        From `analysis.simulate()`. The numbers are in its `tidy()`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.simulation(analyze(example.loan_book(500), "age ~ income").simulate(repetitions=3))
    """
    title = "Bias and coverage under simulated holes"
    table = require_result(result, Simulation, "analysis.simulate()").terms.dropna(subset="coverage")
    if table.empty:
        return Layout(title, "No repetition gave an estimate.").figure
    worst = table.groupby("term", sort=False)["coverage"].min()
    terms = [term for term in worst.index if term in worst.nsmallest(_MOST_TERMS).index]
    table = table[table["term"].isin(terms)]
    table = table.assign(row=table["term"].map(terms.index))
    series = {CONTROL: Mark("#b4bdc7", "X")} | variant_marks(name for name in table["variant"] if name != CONTROL)
    level = formats.confidence(result.level)
    note = (
        f"A valid method sits on both lines: no bias, and {level} intervals that hold the truth {level} of the time. "
    )
    note += f"Chance moves each point, as the fits with no holes show: there are {result.repetitions:,} repetitions."
    note += left_out(len(terms), len(worst), "term", "with the worst coverage")
    labels = shorten_each(terms, among=worst.index)
    height, left = dots_height(len(terms), len(series)), label_margin(labels)
    layout, across = Layout(title, note, height + AXIS, series), (WIDTH - left) / 2
    bias = layout.axes(left, 0, across - 0.3, height, "Bias, in SDs of the estimate")
    coverage = layout.axes(left + across, 0, across - 0.3, height, "Coverage")
    for ax, column, target in ((bias, "bias_in_sd", 0), (coverage, "coverage", result.level)):
        ax.axvline(target, color=MUTED, lw=0.8)
        dots(ax, table.assign(value=table[column]), series)
        label_rows(ax, labels if ax is bias else [""] * len(terms), banded=True)
    coverage.xaxis.set_major_formatter(as_percent)
    return layout.figure
