"""Tables that describe a run's imputations: did the chains settle, and how do the fills compare with the observed?"""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import fdtri, ndtri, stdtrit

from gapfit.design.model_frame import Problem
from gapfit.imputation.base import Imputed
from gapfit.table import Column

MOST_UNSEEN = 0.5
"""The share of a term's information that may lie in rows whose fills the self-check cannot test."""

_BINS = 30
_SAMPLE = 200_000
_FALSE_ALARM = 0.005  # for each column's chains
_SETTLED_RATIO = 2.0  # between to within variance, in the second half of chains that just forget their start
_DRIFT_LIMIT = 0.5  # standard deviations between finished chains
_FEWEST_HOLES = 10  # with fewer, the mean fill of a level or a count can stand still by chance
_FALSE_BIAS = 0.03  # the chance of a false alarm in the self-check, over all the terms
_MATERIAL = 0.5  # standard errors; a smaller bias costs an interval under 3 points of coverage
_FAR = 20  # times the observed range, outside it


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
    if within + between <= (rounding := 1e-16 * np.square(tail).mean()):
        return 1.0, 0.0
    change = tail[:, -1] - tail[:, 0]
    chance = stdtrit(m - 1, 1 - _FALSE_ALARM / 2) * change.std(ddof=1) / np.sqrt(m)
    drift = max(abs(change.mean()) - chance, 0.0) / np.sqrt(within + between)
    return float(np.sqrt((steps - 1) / steps + between / max(within, rounding))), float(drift)


def r_hat_limit(m: int, sweeps: int) -> float:
    """The R-hat that m chains which have settled pass only by rare chance.

    Over a few correlated sweeps R-hat lies well above 1 even at equilibrium, and with few chains it is noisy.
    """
    steps = sweeps - sweeps // 2
    return float(np.sqrt(1 + _SETTLED_RATIO * fdtri(m - 1, m * (steps - 1), 1 - _FALSE_ALARM)))


def convergence(imputed: Imputed) -> pd.DataFrame:
    """A row for each column. `settled` is false if its chains disagree, still drift, or are shorter than `needed`.

    `r_hat` is NaN where the chains are too few or too short to tell, or are held still on purpose.
    """
    sweeps = imputed.diagnostics.get("sweeps", pd.DataFrame(columns=["column", "needed", "held"])).set_index("column")
    rows = []
    for name, trace in imputed.traces.groupby("column", sort=False, observed=True) if len(imputed.traces) else ():
        chains = trace["mean"].to_numpy().reshape(trace["imputation"].nunique(), -1)
        statistic, drift = (np.nan, np.nan) if sweeps["held"].get(name) else r_hat(chains)
        needed, few = sweeps["needed"].get(name, np.nan), imputed.fills[str(name)].shape[1] < _FEWEST_HOLES
        stuck = statistic > r_hat_limit(*chains.shape) or drift > _DRIFT_LIMIT
        rows.append(
            (name, statistic, drift, not ((stuck and not few) or needed > chains.shape[1]), chains.shape[1], needed)
        )
    return pd.DataFrame(rows, columns=["column", "r_hat", "drift", "settled", "sweeps", "needed"])


def bias_evidence(self_check: pd.DataFrame) -> pd.Series:
    """For each term of a self-check, its bias as a multiple of the least that fails; 0 if it is too small to matter."""
    size = self_check["bias"].abs()
    limit = -ndtri(_FALSE_BIAS / 2 / max(len(self_check), 1)) * self_check["std_error"]
    return (size / limit).where(size > _MATERIAL * self_check["complete_std_error"], 0.0).astype(float)


def rests_on_unseen(self_check: pd.DataFrame) -> pd.Series:
    """For each term of a self-check, whether most of its information is in rows whose untested fills could move it."""
    return (self_check["unseen_share"] > MOST_UNSEEN) & ~(self_check["unseen_shift"] <= _MATERIAL)


def _impossible(column: Column, observed: np.ndarray, fills: np.ndarray) -> float:
    """The share of fills that break a declared bound or the column's one sign, or lie absurdly far out."""
    low, high = observed.min(), observed.max()
    reach = _FAR * (high - low) + 1e-9 * abs(high)
    least = max(low - reach, 0.0 if low >= 0 and column.minimum is None else -np.inf)
    most = min(high + reach, 0.0 if high <= 0 and column.maximum is None else np.inf)
    return float(np.mean(fills != np.clip(fills.clip(least, most), *column.bounds)))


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
    return (column.name, *moments, shift, _impossible(column, observed, fills) if column.is_numeric else 0.0), rows


def _thinned(values: np.ndarray) -> np.ndarray:
    values = values[:: 1 + len(values) // _SAMPLE]
    return values[~np.isnan(values)]


def describe(problem: Problem, imputed: Imputed) -> dict[str, pd.DataFrame]:
    """The tables `convergence`, `distributions` and `histograms`."""
    summaries, histograms = [], []
    for name, fills in imputed.fills.items():
        if len(drawn := _thinned(fills.ravel())):
            values = problem.table[name]
            summary, bins = _compare(problem.table.columns[name], _thinned(values[~np.isnan(values)]), drawn)
            summaries.append(summary)
            histograms += bins
    moments = ["observed_mean", "imputed_mean", "observed_sd", "imputed_sd"]
    return {
        "convergence": convergence(imputed),
        "distributions": pd.DataFrame(summaries, columns=["column", *moments, "shift", "impossible"]),
        "histograms": pd.DataFrame(histograms, columns=["column", "level", "low", "high", "observed", "imputed"]),
    }
