"""Intervals for a mixed model's standard deviations and correlations, from one fit or pooled over several.

With groups of one size, the estimate of a variance v plus the noise c of a group's own mean is a multiple of a χ².
So the scale for pooling is log(v + c). It is the usual log where v is large, and stays finite at v = 0. Likewise a
correlation is taken to Fisher's z once it is weakened by that noise, and so stays finite at ±1.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from gapfit.models.grouping import RandomFit
from gapfit.models.mixed.variances import VarianceTerm, variance_terms
from gapfit.pooling.rubin import pool

Figures = dict[str, float]


def variance_rows(fits: Sequence[RandomFit], level: float) -> list[tuple[Figures, str]]:
    """Each variance term's figures, with a note if it lies on a boundary. None has a p-value."""
    terms = variance_terms(fits[0].grouping, fits[0].residual_variance is not None)
    components, noise = np.array([fit.components for fit in fits]), np.mean([fit.noise for fit in fits], axis=0)
    uncertainty = np.array([fit.uncertainty for fit in fits])
    return [(_correlation if term.pair else _spread)(term, components, uncertainty, noise, level) for term in terms]


def _combined(values: np.ndarray, variances: np.ndarray, level: float) -> Figures:
    """Rubin's rules, or one fit's own figures. `reach` is the interval's half-width in standard errors."""
    if len(values) == 1:
        figures = {"estimate": values[0], "std_error": np.sqrt(variances[0]), "df": np.inf}
    else:
        pooled = pool(values, variances)
        names = ("estimate", "std_error", "df", "fmi", "riv", "lambda_", "mc_error")
        figures = {name.rstrip("_"): getattr(pooled, name)[0] for name in names}
    return figures | {"reach": stdtrit(figures["df"], (1 + level) / 2)}


def _spread(
    term: VarianceTerm, components: np.ndarray, uncertainty: np.ndarray, noises: np.ndarray, level: float
) -> tuple[Figures, str]:
    variances, noise = components[:, term.own], 0.0 if term.effect is None else noises[term.effect]
    figures = _combined(np.log(variances + noise), uncertainty[:, term.own, term.own] / (variances + noise) ** 2, level)
    total, tail = np.exp(figures["estimate"]), ndtr(-figures.pop("reach"))
    freedom = max(2 / figures["std_error"] ** 2, 1.0)  # two groups give 1; far below it, a χ² is nearly always 0
    with np.errstate(divide="ignore"):
        low, high = np.sqrt(np.maximum(total * freedom / chdtri(freedom, [tail, 1 - tail]) - noise, 0))
    spread = np.sqrt(max(total - noise, 0)) if variances.any() else 0.0
    slope = total / (2 * spread) if spread else np.nan
    figures |= {name: figures[name] * slope for name in ("std_error", "mc_error") if name in figures}
    zeros = int((variances == 0).sum())
    note = (
        f"The variance is estimated at zero{_share(zeros, len(variances))}: the groups differ no more than by chance."
    )
    return figures | {"estimate": spread, "conf_low": low, "conf_high": high}, note if zeros else ""


def _correlation(
    term: VarianceTerm, components: np.ndarray, uncertainty: np.ndarray, noises: np.ndarray, level: float
) -> tuple[Figures, str]:
    """The correlation in the mean covariance, which exists even if some fits have a variance of zero."""
    mean = components.mean(axis=0)
    correlation, gradient = term.value(mean)
    if not gradient.any():
        return {}, "A variance is estimated at zero, so there is no correlation."
    figures = _combined(correlation + (components - mean) @ gradient, uncertainty @ gradient @ gradient, level)
    weakening = np.sqrt(np.prod([mean[each.own] / (mean[each.own] + noises[each.effect]) for each in term.pair]))
    margin = figures.pop("reach") * figures["std_error"] * weakening / (1 - (weakening * correlation) ** 2)
    low, high = (np.tanh(np.arctanh(weakening * correlation) + np.array([-margin, margin])) / weakening).clip(-1, 1)
    extremes = sum(abs(term.value(each)[0]) == 1 for each in components)
    note = (
        f"The correlation is estimated at its limit{_share(extremes, len(components))}: the rows may not support "
        "so many random effects."
    )
    return figures | {"estimate": correlation, "conf_low": low, "conf_high": high}, note if extremes else ""


def _share(count: int, m: int) -> str:
    return f" in {count} of {m} imputations" if count < m else ""
