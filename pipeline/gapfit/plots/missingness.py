"""Plots of a `Profile`: how much is missing, where, in which patterns, and whether it predicts the outcome."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapfit.core import formats
from gapfit.plots.labels import (
    INK,
    MUTED,
    SIZE,
    annotate_rows,
    as_percent,
    label_margin,
    label_rows,
    left_out,
    shorten,
    shorten_each,
    width,
    write,
)
from gapfit.plots.layout import AXIS, MISSING, OBSERVED, ROW, RULE, WIDTH, Layout, Mark, require_result, tick
from gapfit.plots.shortening import MOST_LETTERS
from gapfit.profiling import Profile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS = 25
_MOST_IN_GRID = 16
_PALE = "#cfe0f2"  # a paler OBSERVED, for large areas
_NO_HOLES = "No column has a hole."


def _checked(profile: Profile) -> Profile:
    return require_result(profile, Profile, "gapfit.profile(data) or analysis.profile()")


def _most_incomplete(profile: Profile) -> tuple[pd.DataFrame, str]:
    """The rows of `profile.columns` to show, and a sentence on the others."""
    columns = _checked(profile).columns
    incomplete = columns[columns["missing"] > 0].sort_values("missing", ascending=False, kind="stable")
    complete = len(columns) - len(incomplete)
    rest = f" {formats.counted(complete, 'other column')} {'has' if complete == 1 else 'have'} no holes."
    note = left_out(_MOST_COLUMNS, len(incomplete), "column", "with the most holes") + rest * bool(complete)
    return incomplete.head(_MOST_COLUMNS), note


def _labels(profile: Profile, names: Iterable[str], most: int = MOST_LETTERS) -> list[str]:
    return shorten_each(names, most, profile.columns["column"])


def _blend(start: str, end: str, shares: np.ndarray) -> np.ndarray:
    """Colours between two, as RGB on a new last axis."""
    first, last = (np.frombuffer(bytes.fromhex(color[1:]), np.uint8) / 255 for color in (start, end))
    return np.clip(first + shares[..., None] * (last - first), 0, 1)


def missing_share(profile: Profile) -> "Figure":
    """Plot the share of rows in which each column has a hole.

    Parameters
    ----------
    profile
        From `gapfit.profile` or `analysis.profile()`. The numbers are in its `columns`.

    Examples
    --------
    >>> from gapfit import example, plots, profile
    >>> figure = plots.missing_share(profile(example.loan_book()))
    """
    title, (shown, rest) = "Share missing per column", _most_incomplete(profile)
    if shown.empty:
        return Layout(title, _NO_HOLES).figure
    names, shares, height = _labels(profile, shown["column"]), shown["share"].to_numpy(), ROW * len(shown)
    left = label_margin(names)
    layout = Layout(title, f"Of {formats.counted(profile.n_rows, 'row')}.{rest}", height + 0.3)
    ax = layout.axes(left, 0, WIDTH - left - 1.3, height)
    ax.barh(range(len(names)), shares, 0.66, color=MISSING)
    label_rows(ax, names)
    for row, (share, count) in enumerate(zip(shares, shown["missing"], strict=True)):
        write(ax, share, row, f"  {formats.percent(share)} ({count:,})", color=MUTED)
    ax.xaxis.set_major_formatter(as_percent)
    return layout.figure


def gap_map(profile: Profile) -> "Figure":
    """Plot where the holes are along the table, by blocks of consecutive rows.

    Parameters
    ----------
    profile
        From `gapfit.profile` or `analysis.profile()`. The numbers are in its `gap_map`.

    Examples
    --------
    >>> from gapfit import example, plots, profile
    >>> figure = plots.gap_map(profile(example.loan_book()))
    """
    title, (shown, rest) = "Where the holes are", _most_incomplete(profile)
    if shown.empty or len(profile.gap_map) < 2:
        return Layout(title, _NO_HOLES if shown.empty else "There are too few rows for a map.").figure
    names, shares, height = _labels(profile, shown["column"]), profile.gap_map[:, shown.index].T, ROW * len(shown)
    note = (
        f"Each stripe is about {profile.n_rows / shares.shape[1]:,.0f} consecutive rows. "
        f"A run of red points to a batch or period that lacks the column.{rest}"
    )
    legend = {"all observed": Mark(_PALE, "s"), f"{formats.percent(shares.max())} missing": Mark(MISSING, "s")}
    layout, left = Layout(title, note, height + AXIS, legend), label_margin(names)
    ax = layout.axes(left, 0, WIDTH - left - 0.3, height, "Row of the table")
    extent = (0, profile.n_rows, len(names) - 0.5, -0.5)
    ax.imshow(_blend(_PALE, MISSING, shares / shares.max()), aspect="auto", extent=extent, interpolation="nearest")
    ax.hlines(np.arange(len(names) - 1) + 0.5, 0, profile.n_rows, color="white", lw=1.5)
    label_rows(ax, names)
    return layout.figure


def patterns(profile: Profile) -> "Figure":
    """Plot the commonest missingness patterns, with their counts.

    Parameters
    ----------
    profile
        From `gapfit.profile` or `analysis.profile()`. The numbers are in its `patterns` and `pattern_counts`.

    Examples
    --------
    >>> from gapfit import example, plots, profile
    >>> figure = plots.patterns(profile(example.loan_book()))
    """
    title = "Patterns of holes"
    if not _checked(profile).incomplete:
        return Layout(title, _NO_HOLES).figure
    grid, counts = profile.patterns[:_MOST_IN_GRID].T[::-1], profile.pattern_counts[:_MOST_IN_GRID]
    order = np.argsort(-(grid @ counts), kind="stable") if len(grid) > _MOST_IN_GRID else np.arange(len(grid))
    shown, others = order[:_MOST_IN_GRID], order[_MOST_IN_GRID:]
    names, cells = _labels(profile, (profile.incomplete[::-1][row] for row in shown)), grid[shown]
    if len(others):
        names.append(f"(any of {formats.counted(len(others), 'other')})")
        cells = np.vstack([cells, grid[others].any(axis=0)])
    note = "Each column of squares is a pattern, under the number of rows that have it."
    note += left_out(
        len(counts), profile.n_patterns, "pattern", f"that are commonest ({counts.sum() / profile.n_rows:.0%} of rows)"
    )
    height, left = ROW * len(names), label_margin(names)
    layout = Layout(title, note, height + 1.05, {"observed": Mark(_PALE, "s"), "missing": Mark(MISSING, "s")})
    across = min(WIDTH - left - 0.3, 0.8 * len(counts))
    bars, ax = layout.axes(left, 0.15, across, 0.75), layout.axes(left, 0.95, across, height)
    bars.bar(range(len(counts)), counts, 0.8, color=np.where(grid.any(axis=0), MISSING, OBSERVED))
    for place, count in enumerate(counts):
        said = f"{count:,}" if width(f"{count:,}") * len(counts) < across else tick(float(f"{count:.2e}"))
        write(bars, place, count, said, ha="center", va="bottom", fontsize=SIZE - 1)
    edges = [np.arange(size + 1) - 0.5 for size in cells.shape[::-1]]
    ax.pcolormesh(*edges, _blend(_PALE, MISSING, cells), edgecolor="white", lw=1.5)
    label_rows(ax, names)
    for each in (bars, ax):
        each.set_xlim(-0.5, len(counts) - 0.5)
        each.set_axis_off()
    return layout.figure


def co_missingness(profile: Profile) -> "Figure":
    """Plot the correlation between each pair of columns' missingness.

    Parameters
    ----------
    profile
        From `gapfit.profile` or `analysis.profile()`. The numbers are in its `correlation`.

    Examples
    --------
    >>> from gapfit import example, plots, profile
    >>> figure = plots.co_missingness(profile(example.loan_book()))
    """
    title, total = "What goes missing together", len(_checked(profile).incomplete)
    if total < 2:
        return Layout(title, "Fewer than two columns have holes.").figure
    between = np.nan_to_num(profile.correlation) * (1 - np.eye(total))
    shown = np.sort(np.argsort(-np.abs(between).max(axis=1), kind="stable")[:_MOST_IN_GRID])[::-1]
    names, size = [profile.incomplete[place] for place in shown], len(shown) - 1
    values = np.tril(between[np.ix_(shown, shown)])[1:, :-1]
    note = "The correlation of being missing: red if two columns tend to be blank in the same rows, blue if in "
    least = 0.1 if size > 6 else 0  # a large grid has too many figures to read
    note += "different rows." + " Figures under 0.1 are not written." * bool(least)
    note += left_out(len(shown), total, "column", "most tied to another")
    slanted, names = _labels(profile, names[:-1], 24), _labels(profile, names)
    height, below = (ROW + 0.03) * size, 0.6 * label_margin(slanted)
    layout, left = Layout(title, note, height + below + 0.1), max(label_margin(names[1:]), label_margin(slanted[:1]))
    ax = layout.axes(left, 0, min(WIDTH - left - 0.3, 0.7 * size), height)
    colors = np.where(values[..., None] > 0, _blend("#eceff3", MISSING, values), _blend("#eceff3", OBSERVED, -values))
    colors[np.triu_indices(size, 1)] = 1
    edges = np.arange(size + 1) - 0.5
    ax.pcolormesh(edges, edges, colors, edgecolor="white", lw=1.5)
    for row, column in np.argwhere(np.tril(np.abs(values) >= least)):
        color = "white" if abs(values[row, column]) > 0.65 else INK
        write(ax, column, row, formats.fixed(values[row, column]), ha="center", color=color, fontsize=SIZE - 1)
    for column, name in enumerate(slanted):
        write(ax, column, size - 0.3, name, ha="right", va="top", rotation=35, rotation_mode="anchor")
    label_rows(ax, names[1:])
    ax.set_axis_off()
    return layout.figure


def outcome_by_missingness(profile: Profile) -> "Figure":
    """Plot the outcome where each column is blank, against where it is observed.

    Parameters
    ----------
    profile
        From `gapfit.profile` with a formula, or `analysis.profile()`. The numbers are in its `outcomes`.

    Examples
    --------
    >>> from gapfit import example, plots, profile
    >>> figure = plots.outcome_by_missingness(profile(example.loan_book(), "default ~ .", family="binomial"))
    """
    title, table = "The outcome where a column is blank", _checked(profile).outcomes
    if table.empty:
        return Layout(title, "This needs an outcome, and a column with enough holes to compare.").figure
    shown = table.sort_values("p_value", kind="stable").head(_MOST_COLUMNS)
    names, measures = list(shown["column"]), shown["measure"].unique()
    if len(measures) > 1:  # an outcome of several levels: each column has the level that differs most
        names = [f"{row.column} ({row.measure.rpartition(' = ')[2]})" for row in shown.itertuples()]
    names = _labels(profile, names)
    measure = measures[0] if len(measures) == 1 else "share with the level in brackets"
    note = "A wide difference with a small p-value means that a blank is itself evidence about the outcome."
    note += left_out(len(shown), len(table), "column", "with the strongest evidence")
    height, left = ROW * len(shown), label_margin(names)
    layout = Layout(title, note, height + AXIS + 0.1, {"observed": Mark(OBSERVED), "blank": Mark(MISSING, "D")})
    ax = layout.axes(left, 0.1, WIDTH - left - 0.9, height, shorten(measure[0].upper() + measure[1:], 80))
    rows = np.arange(len(shown))
    ax.hlines(rows, shown["when_observed"], shown["when_blank"], color=RULE, lw=2)
    ax.plot(shown["when_observed"], rows, "o", color=OBSERVED, ms=6, mew=0)
    ax.plot(shown["when_blank"], rows, "D", color=MISSING, ms=5.5, mew=0)
    label_rows(ax, names, banded=True)
    annotate_rows(ax, "adjusted p", map(formats.p_value, shown["p_adjusted"]))
    return layout.figure
