"""The plot of a selection's or a penalty's path."""

from typing import TYPE_CHECKING

import numpy as np

from gapfit.core import formats
from gapfit.fitting import Fits
from gapfit.plots.labels import INK, MUTED, left_out, shorten_each
from gapfit.plots.layout import AXIS, RULE, WIDTH, Layout, Mark, require_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLORS = ("#e08a00", "#13866b", "#9a5fb5", "#8c5a2b", "#d667a6", "#2aa9c2", "#8a9a1b", "#4b3f9e")
_HEIGHT = 2.8
_JUDGES = {"cv_deviance": "Held-out deviance", "bic": "BIC", "aic": "AIC", "deviance": "Deviance"}


def path(fits: Fits) -> "Figure":
    """Plot the slopes, and what they are judged by, at each step of a selection or at each penalty.

    Parameters
    ----------
    fits
        From `analysis.fits(variant)`. The numbers are in its `path` and `path_estimates`.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> figure = plots.path(analyze(example.loan_book(500), "age ~ income", variants=["lasso"]).fits("lasso"))
    """
    steps = require_result(fits, Fits, 'analysis.fits("lasso")').path.dropna(axis=1, how="all")
    title = f"Path of {fits.variant}"
    if len(steps) < 2 or fits.path_estimates.empty:
        return Layout(title, "No term enters along a path in this variant.").figure
    slopes = fits.path_estimates.pivot(index="step", columns="term", values="standardized")
    slopes, chosen = slopes.reindex(steps["step"]).fillna(0.0), int(steps["chosen"].to_numpy().argmax())
    order = np.lexsort((-slopes.abs().max().to_numpy(), -slopes.iloc[chosen].abs().to_numpy()))
    named = {term: Mark(color, "s") for term, color in zip(slopes.columns[order], _COLORS, strict=False)}
    note = "Each slope is per standard deviation of its column. The dashed line marks the model that was chosen."
    note += left_out(len(named), slopes.shape[1], "term", "with the largest slopes, in colour").replace(
        "left out", "in grey"
    )
    legend = dict(zip(shorten_each(named, among=slopes.columns), named.values(), strict=True))
    layout, across = Layout(title, note, _HEIGHT + AXIS, legend), WIDTH / 2 - 1.1

    by, judge = "penalty" if "penalty" in steps else "step", next(name for name in _JUDGES if name in steps)
    x = steps[by].to_numpy(float)
    left = layout.axes(0.8, 0, across, _HEIGHT, by.capitalize(), "Standardized slope")
    right = layout.axes(WIDTH / 2 + 0.8, 0, across, _HEIGHT, by.capitalize(), _JUDGES[judge])
    x = np.log10(x) if by == "penalty" else x
    others = slopes.drop(columns=list(named)).to_numpy().T
    breaks = np.full((len(others), 1), np.nan)  # one line broken by NaN draws faster than many lines
    left.plot(np.tile(np.append(x, np.nan), len(others)), np.hstack([others, breaks]).ravel(), color=RULE, lw=0.8)
    for term, mark in named.items():
        left.plot(x, slopes[term].to_numpy(), color=mark.color, lw=1.4)
    values = steps[judge].where(np.isfinite(steps[judge])).to_numpy(float)
    if "cv_std_error" in steps:
        errors = steps["cv_std_error"].to_numpy(float)
        right.fill_between(x, values - errors, values + errors, color=MUTED, alpha=0.2, lw=0)
    right.plot(x, values, color=INK, lw=1.4, marker="o" if by == "step" else "", ms=3.5)
    for ax in (left, right):
        ax.axvline(x[chosen], color=MUTED, lw=0.8, ls="--")
        ax.locator_params(axis="x", integer=True)
        if by == "penalty":
            ax.invert_xaxis()
            ax.xaxis.set_major_formatter(lambda power, _: formats.short(10**power, 3))
    return layout.figure
