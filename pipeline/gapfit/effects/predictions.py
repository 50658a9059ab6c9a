"""Predictions for new rows, with intervals that allow for all that is not known about a row."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapfit.design.new_rows import NewRows
from gapfit.effects.fitted import Fitted
from gapfit.effects.holes import Holes
from gapfit.effects.quantities import Figures, Quantities, as_frame, pooled, without_errors
from gapfit.effects.scales import pooling_scale, rescaled
from gapfit.scoring.flags import flag_texts
from gapfit.table import Table


def predictions(model: Fitted, frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each of `frame`'s, under its index; or, where levels have probabilities, one for each of those."""
    model.require_predictions()
    scorer, group = model.scorer, model.study.group
    is_typical = isinstance(frame, pd.DataFrame) and group is not None and group not in map(str, frame.columns)
    table = scorer.encode(frame.assign(**{str(group): np.nan}) if is_typical else frame)
    holes = Holes(model)
    found = [_figures(model, block, holes, is_typical) for _, block in scorer.blocks(table)]
    figures = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    terms = np.array([f"{scorer.outcome}[{level}]" for level in model.outcomes] or [scorer.outcome], object)
    if model.outcomes:
        figures["outcome"] = np.tile(np.array(model.outcomes, object), len(frame))
    return as_frame(np.tile(terms, len(frame)), figures, frame.index.repeat(len(terms)))


def _figures(model: Fitted, table: Table, holes: Holes, is_typical: bool) -> Figures:
    scorer, times = model.scorer, len(model.outcomes) or 1
    rows = scorer.rows(table)
    if model.is_linear:
        figures = pooled(model, _each_table(model, table, rows, holes, is_typical), pooling_scale(model.family))
    else:
        figures = without_errors(scorer.predict(table).ravel())
    figures["p_value"][:] = np.nan
    if (refused := scorer.refuses(table).repeat(times)).any():
        figures = {name: np.where(refused, "" if name == "note" else np.nan, each) for name, each in figures.items()}
    flags = flag_texts(scorer, table, rows, groups=not is_typical).repeat(times)
    return figures | {"note": np.where(figures["note"] == "", flags, figures["note"])}


def _each_table(model: Fitted, table: Table, rows: NewRows, holes: Holes, is_typical: bool) -> Iterator[Quantities]:
    """The predictions on their pooling scale. Where that is the link, they are the linear predictors themselves."""
    scorer, scale = model.scorer, pooling_scale(model.family)
    x, is_own = scorer.design(rows), model.family.inverse_link == scale
    offsets = scorer.offsets(table, rows)
    offset = sum((each for name, each in offsets.items() if name != model.study.group), np.zeros(table.n_rows))
    holed, spread = holes.spread(table, x)
    shared = None
    for i, predictor in enumerate(model.predictors):
        eta, design, variance = x @ predictor.slopes + offset[:, None], x, np.zeros(1)
        if model.estimates[i].random and not is_typical:
            effect, design, variance = _group_part(model, i, table, x)
            eta = eta + effect[:, None]
        value, by_eta, by_other = predictor.at(eta, "identity" if is_own else None)
        if not is_own:
            value, slope = rescaled(value, scale)
            by_eta, by_other = by_eta * slope[..., None], by_other * slope[..., None]
        if shared is None or not is_own or design is not x or len(predictor.others):
            by_slope = (by_eta[..., None] * design[:, None, None]).reshape(value.size, *predictor.positions.shape)
            shared = predictor.gradient(by_slope, by_other.reshape(value.size, by_other.shape[-1]))
        of_holes = np.zeros(value.shape)
        of_holes[holed] = ((by_eta[holed] @ spread) * by_eta[holed]).sum(axis=2)
        of_groups = by_eta[..., 0] ** 2 * variance[:, None]
        yield Quantities(value.ravel(), shared, (of_holes + of_groups).ravel(), of_holes.ravel())


def _group_part(model: Fitted, i: int, table: Table, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group effect, its gradient in the coefficients with that effect, and the variance of the effect.

    A group that the fit never met has an effect of zero, and all the variance between groups.
    """
    sums, groups = model.sums(i), model.scorer.groups
    assert groups is not None
    random, known = sums.random, groups.knows(table[groups.name])
    z, codes = random.grouping.z(x), np.where(known, table[groups.name], 0).astype(np.intp)
    own = z * known[:, None]
    covariance = np.where(known[:, None, None], sums.conditional[codes], random.covariance)
    design = x - np.einsum("nq,nqp->np", own, sums.pull[codes])
    return (own * random.effects[codes]).sum(axis=1), design, np.einsum("na,nab,nb->n", z, covariance, z)
