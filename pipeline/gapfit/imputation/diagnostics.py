"""Did the chains settle, and do the fills look like the observed values?"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from gapfit.core.records import Check
from gapfit.design.model_frame import Problem
from gapfit.errors import listing
from gapfit.imputation.base import Imputed
from gapfit.table import Column

CHECKS = ("chains_settled", "fills_plausible")
R_HAT_LIMIT = 1.2
SHIFT_LIMIT = 1.0  # observed standard deviations

_BINS = 30
_SAMPLE = 200_000


def r_hat(chains: np.ndarray) -> tuple[float, float]:
    """Gelman and Rubin's (1992) statistic for chains of shape (m, steps), and the drift that they share.

    The first half of each chain is discarded. The drift is how far the chains' common mean moved over the
    rest, in units of the spread between finished chains; chains that start alike can agree and still be moving.
    """
    tail = chains[:, chains.shape[1] // 2 :]
    m, steps = tail.shape
    if m < 2 or steps < 3:
        return np.nan, np.nan
    within, between = tail.var(axis=1, ddof=1).mean(), tail.mean(axis=1).var(ddof=1)
    if within <= 1e-24 * np.square(tail).mean():
        return 1.0, 0.0
    change = tail[:, -1] - tail[:, 0]
    beyond_chance = max(abs(change.mean()) - 3 * change.std(ddof=1) / np.sqrt(m), 0.0)
    return float(np.sqrt((steps - 1) / steps + between / within)), float(beyond_chance / np.sqrt(within + between))


def _convergence(imputed: Imputed) -> pd.DataFrame:
    """A row for each column, in one of which `settled` is false if its chains disagree or still drift.

    Draws are autocorrelated by about the fraction of missing information, which lifts R-hat over a handful
    of sweeps even at equilibrium. So chains count as unsettled only if they also fail to forget: the finished
    chains still line up as they did halfway.
    """
    rows = []
    for name, trace in imputed.traces.groupby("column", sort=False) if len(imputed.traces) else ():
        chains = trace["mean"].to_numpy().reshape(trace["imputation"].nunique(), -1)
        statistic, drift = r_hat(chains)
        stuck = statistic > R_HAT_LIMIT and _memory(chains) > max(3 / np.sqrt(len(chains)), 0.5)
        rows.append((name, statistic, drift, not (stuck or drift > 0.25)))
    return pd.DataFrame(rows, columns=["column", "r_hat", "drift", "settled"])


def _memory(chains: np.ndarray) -> float:
    halfway, last = chains[:, (chains.shape[1] - 1) // 2], chains[:, -1]
    return float(np.corrcoef(halfway, last)[0, 1]) if halfway.std() and last.std() else 0.0


def _compare(column: Column, observed: np.ndarray, fills: np.ndarray) -> tuple[tuple, list[tuple]]:
    """A summary row, and the shares of observed and imputed values in each bin or level."""
    if column.is_numeric:
        low, high = np.quantile(np.concatenate([observed, fills]), [0.005, 0.995])
        edges = np.histogram_bin_edges([], _BINS, (low, high))
        shares = [np.histogram(values, edges)[0] / len(values) for values in (observed, fills)]
        bins: list[tuple] = [(None, *pair) for pair in pairwise(edges)]
        shift = (fills.mean() - observed.mean()) / observed.std() if np.ptp(observed) else 0.0
        moments = (observed.mean(), fills.mean(), observed.std(), fills.std())
    else:
        shares = [np.bincount(v.astype(np.intp), minlength=len(column.levels)) / len(v) for v in (observed, fills)]
        bins = [(level, np.nan, np.nan) for level in column.levels]
        shift = np.abs(shares[1] - shares[0]).sum()  # for two even levels, the shift in standard deviations
        moments = (np.nan,) * 4
    rows = [(column.name, *where, a, b) for where, a, b in zip(bins, *shares, strict=True)]
    return (column.name, *moments, shift), rows


def _thinned(values: np.ndarray) -> np.ndarray:
    values = values[:: 1 + len(values) // _SAMPLE]
    return values[~np.isnan(values)]


def diagnose(problem: Problem, imputed: Imputed) -> Imputed:
    """Add the tables `convergence`, `distributions` and `histograms`, and the checks that read them."""
    summaries, histograms = [], []
    for name, fills in imputed.fills.items():
        if len(drawn := _thinned(fills.ravel())):
            values = problem.table[name]
            summary, bins = _compare(problem.table.columns[name], _thinned(values[~np.isnan(values)]), drawn)
            summaries.append(summary)
            histograms += bins
    tables = {
        "convergence": (convergence := _convergence(imputed)),
        "distributions": pd.DataFrame(
            summaries, columns=["column", "observed_mean", "imputed_mean", "observed_sd", "imputed_sd", "shift"]
        ),
        "histograms": pd.DataFrame(histograms, columns=["column", "level", "low", "high", "observed", "imputed"]),
    }
    unsettled = [row.column for row in convergence.itertuples() if not row.settled]
    worst = convergence["r_hat"].max()
    moved = [summary[0] for summary in summaries if abs(summary[-1]) > SHIFT_LIMIT]
    settled = "The chains have settled." if np.isfinite(worst) else "There are no chains long enough to judge."
    checks = (
        Check(
            "chains_settled",
            not unsettled,
            f"The chains of {listing(unsettled)} have not settled. Raise `iterations`." if unsettled else settled,
            metrics={"largest_r_hat": float(worst)} if np.isfinite(worst) else {},
        ),
        Check(
            "fills_plausible",
            not moved,
            f"The fills of {listing(moved)} lie over a standard deviation from the observed values. That is right "
            "if the holes are concentrated where other columns predict such values; see that it makes sense."
            if moved
            else "Each column's fills are centred within a standard deviation of its observed values.",
            metrics={"largest_shift": float(max((abs(summary[-1]) for summary in summaries), default=0))},
        ),
    )
    return replace(imputed, diagnostics={**imputed.diagnostics, **tables}, checks=checks)
