"""The one way in which anything computed from the coefficients is pooled.

In each completed table a quantity has a value and a gradient, and so by the delta method a variance. Rubin's rules
then apply, on a scale on which any interval is a possible one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.effects.fitted import Fitted
from gapfit.effects.scales import SLOPES
from gapfit.models.links import INVERSE_LINKS
from gapfit.pooling.rubin import rubin, t_inference

FIGURES = ("estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi")

Figures = dict[str, np.ndarray]

_UNDEFINED = "The model has no value here that the outcome could have."


class Quantities(NamedTuple):
    """q quantities in one completed table: their values, and their gradients in the parameters, shape (q, k).

    `variance` is what they have beyond the parameters' share, and `of_holes` the part of it that is due to holes.
    """

    value: np.ndarray
    gradient: np.ndarray
    variance: np.ndarray | float = 0.0
    of_holes: np.ndarray | float = 0.0


def linear(model: Fitted, weights: np.ndarray, constant: np.ndarray | float = 0.0) -> Figures:
    """Pool linear combinations of the parameters, shape (q, k).

    As in `tidy()`, a term keeps its estimate although a later one that is aliased with it has none.
    """
    each = (Quantities(weights @ estimate.params + constant, weights) for estimate in model.estimates)
    return pooled(model, each, as_terms=True)


def pooled(model: Fitted, each: Iterable[Quantities], scale: str = "identity", *, as_terms: bool = False) -> Figures:
    """`FIGURES` and a `note`, from the quantities of each completed table. They are on `scale`, and the figures not.

    A quantity that the data do not determine in some table is NaN, and its note says why.
    """
    estimates, m = model.estimates, len(model.estimates)
    values: list[np.ndarray] = []
    within, of_holes, shared = np.zeros(1), np.zeros(1), np.zeros(estimates[0].covariance.shape)
    for i, (estimate, found) in enumerate(zip(estimates, each, strict=True)):
        if not values:
            first, note = found.gradient, np.full(len(found.value), "", object)
        values.append(found.value)
        within, of_holes = within + found.variance / m, of_holes + found.of_holes / m
        if found.gradient is first:  # one product then serves all the tables
            shared += estimate.covariance / m
        else:
            within = within + _variances(found.gradient, estimate.covariance) / m
        if estimate.undetermined:
            _note_undetermined(model, i, found.gradient, note, as_terms)
    within, differences = within + _variances(first, shared), np.array(values) - values[0]
    mean, level = values[0] + differences.mean(axis=0), model.study.level
    note[~np.isfinite(mean) & (note == "")] = _UNDEFINED
    mean[note != ""] = np.nan
    figures = {"estimate": mean}
    if model.fits.has_intervals and m > 1:
        figures = rubin(mean, within, differences.var(axis=0, ddof=1), m, model.complete_df(first), level)
    elif model.fits.has_intervals:
        df = model.complete_df(first) if estimates[0].t_based else np.full(len(mean), np.inf)
        figures = t_inference(mean, np.sqrt(within), df, level)
    figures = {name: np.where(note == "", figures.get(name, np.nan), np.nan) for name in FIGURES}
    if len(rows := np.flatnonzero((of_holes > 0) & np.isfinite(figures["std_error"]))):
        fmi = np.nan_to_num(figures["fmi"][rows])
        figures["fmi"][rows] = fmi + (1 - fmi) * of_holes[rows] / within[rows]
    if scale != "identity":
        figures["std_error"] *= SLOPES[scale](mean)
        figures["p_value"][:] = np.nan  # zero on that scale is a probability of a half, or a rate of one
        figures |= {name: INVERSE_LINKS[scale](figures[name]) for name in ("estimate", "conf_low", "conf_high")}
    return figures | {"note": note}


def without_errors(values: np.ndarray) -> Figures:
    """The figures of a model that has no covariance."""
    blank = {name: np.full(len(values), np.nan) for name in FIGURES}
    return blank | {"estimate": values, "note": np.full(len(values), "", object)}


def with_ratios(figures: Figures, has_ratio: np.ndarray | bool = True) -> Figures:
    """The figures with `ratio`, `ratio_low` and `ratio_high`, which are exp of the estimate and its interval."""
    pairs = (("ratio", "estimate"), ("ratio_low", "conf_low"), ("ratio_high", "conf_high"))
    with np.errstate(over="ignore"):
        return figures | {name: np.where(has_ratio, np.exp(figures[figure]), np.nan) for name, figure in pairs}


def as_frame(terms: Iterable[str], figures: Figures, index: pd.Index | None = None) -> pd.DataFrame:
    """`term`, the `FIGURES`, any other columns, and last the `note`."""
    names = [*FIGURES, *(name for name in figures if name not in (*FIGURES, "note")), "note"]
    columns = {"term": np.array(terms, object)} | {name: figures[name] for name in names}
    typed = {name: pd.array(each, TEXT) if each.dtype == object else each for name, each in columns.items()}
    return pd.DataFrame(typed, index)


def _variances(gradient: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.maximum(np.einsum("ij,ij->i", gradient @ covariance, gradient), 0)


def _note_undetermined(model: Fitted, i: int, gradient: np.ndarray, note: np.ndarray, as_terms: bool) -> None:
    """Give a reason to each quantity that moves along a direction about which the data say nothing."""
    estimate = model.estimates[i]
    absent = [term for term in estimate.terms if term in estimate.undetermined and term not in estimate.separated]
    directions = model.aliases(i)
    moved = np.abs(gradient @ directions) > 1e-6 * np.abs(gradient) @ np.abs(directions) + 1e-12
    for term, rows in zip(absent, moved.T, strict=True):
        touched = gradient[:, estimate.terms.index(term)] != 0 if as_terms else True
        note[rows & touched] = estimate.undetermined[term]
    if estimate.separated:
        diverging = estimate.diverging if model.fits.has_intervals else None
        if diverging is None:
            lost = (np.abs(gradient[:, np.isin(estimate.terms, estimate.separated)]) > 1e-6).any(axis=1)
        else:
            unbounded = ((gradient[:, : len(diverging)] @ diverging) ** 2).sum(axis=1)
            lost = unbounded > _variances(gradient, estimate.covariance)
        note[lost] = estimate.undetermined[estimate.separated[0]]
