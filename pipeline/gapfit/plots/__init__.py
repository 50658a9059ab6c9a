"""Plots of results. Each function returns a matplotlib `Figure` without using pyplot.

Observed values are blue, and missing or imputed ones red. A plot with too much to show keeps what matters most,
and says how much it left out. With nothing to show, it is a sentence that says why.
"""

from gapfit.plots.curves import effects
from gapfit.plots.estimates import coefficients, missing_information, tipping
from gapfit.plots.evaluation import calibration, comparison, lift, simulation
from gapfit.plots.fills import densities, traces
from gapfit.plots.missingness import co_missingness, gap_map, missing_share, outcome_by_missingness, patterns
from gapfit.plots.selection import path
from gapfit.plots.trees import tree
from gapfit.plots.validation import actual_against_expected, by_group, roc

__all__ = [
    "actual_against_expected", "by_group", "calibration", "co_missingness", "coefficients", "comparison", "densities",
    "effects", "gap_map", "lift", "missing_information", "missing_share", "outcome_by_missingness", "path", "patterns",
    "roc", "simulation", "tipping", "traces", "tree",
]  # fmt: skip
