"""A rating table: the base, and a ratio for each level of each variable and for each cell of an interaction.

A row's prediction is the product of the entries that it falls under. A variable's entries hold the others at their
bases, and an interaction's are what is left over. So the table is the same however the formula codes the model.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.design.response import row_sizes
from gapfit.effects.axes import Axis, Level
from gapfit.effects.fitted import Fitted
from gapfit.effects.means import MOST_CELLS
from gapfit.effects.quantities import as_frame, linear, with_ratios
from gapfit.errors import StudyError, listing
from gapfit.expressions import backquote, expression
from gapfit.fitting import Fitter
from gapfit.table import Column, Table

BASE = "Intercept"
"""The variable of the row that has the prediction at every base, for one unit of exposure."""


def relativities(model: Fitted) -> pd.DataFrame:
    """The table, with the logarithms of the ratios as its `estimate`."""
    model.require_coefficients("relativities")
    model.require_predictions()
    if not model.family.ratio:
        raise StudyError(
            f"Under {model.family.title} effects do not multiply, so there are no relativities. Use means() or "
            "contrast(), or a log or logit link."
        )
    sets = [()] * model.family.has_intercept + _sets(model)
    blocks = {own: _gradients(model, [model.axes[k] for k in own]) for own in sets}
    blocks = {own: block for own, block in blocks.items() if len(own) < 2 or block.any()}
    labels = pd.DataFrame([row for own in blocks for row in _labels([model.axes[k] for k in own])], columns=_LABELS)
    design, positions = (
        np.vstack([np.empty((0, len(model.coding.terms))), *blocks.values()]),
        model.predictors[0].positions,
    )
    stacked = np.zeros((len(positions), len(design), len(model.estimates[0].params)))
    for equation, own in zip(stacked, positions, strict=True):
        equation[:, own] = design
    weights = np.concatenate(stacked)
    figures = linear(model, weights)
    for name in ("df", "p_value", "fmi"):
        figures[name][~weights.any(axis=1)] = np.nan
    for name in ("conf_low", "conf_high"):
        figures[name][~weights.any(axis=1) & model.fits.has_intervals] = 0
    totals = model.fitter.total(_exposures, model.axes, list(blocks), fills=True)
    labels[["rows", "exposure"]] = np.vstack([np.empty((0, 2)), *(totals[own] for own in blocks)])
    each = {name: np.tile(labels[name].to_numpy(object if name in _TEXTS else None), len(positions)) for name in labels}
    terms, remarks = each.pop("term"), each.pop("note")
    figures = with_ratios(figures | each)
    # Rows that other entries account for, such as those to which a column does not apply, still need one here.
    separations = {estimate.undetermined[term] for estimate in model.estimates for term in estimate.separated}
    absorbed = np.array([bool(why) and why not in separations for why in figures["note"]], bool) & (each["rows"] > 0)
    figures["ratio"][absorbed] = np.exp(weights[absorbed] @ np.mean([e.params for e in model.estimates], axis=0))
    figures["note"][absorbed & np.isfinite(figures["ratio"])] += " The ratio is the one that predictions use."
    figures["note"] = np.where(figures["note"] == "", remarks, figures["note"])
    if model.family.outcome == "nominal":
        figures["outcome"] = np.array(model.outcomes[1:], object).repeat(len(design))
        terms = figures["outcome"] + ": " + terms
    return as_frame(terms, figures)


_TEXTS = ("term", "variable", "level", "note")
_LABELS = [*_TEXTS, "is_base"]


def _labels(axes: Sequence[Axis]) -> list[tuple[str, str, str, str, bool]]:
    rows = []
    for cell in product(*(axis.levels for axis in axes)):
        pairs = list(zip(axes, cell, strict=True))
        shared = [name for level in cell for name, value in level.along.items() if np.isnan(value)]
        note = f"It is always blank together with {listing(shared)}: the data give only the product of their ratios."
        rows.append((
            ":".join(axis.term(level) for axis, level in pairs) or BASE,
            ":".join(axis.name for axis in axes) or BASE,
            ":".join(level.label for level in cell),
            note if shared and len(axes) == 1 else "",
            any(level is axis.levels[axis.base] for axis, level in pairs),
        ))  # fmt: skip
    return rows


def _sets(model: Fitted) -> list[tuple[int, ...]]:
    """Each variable, and then each set of them that some design column joins."""
    axis_of = {name: k for k, axis in enumerate(model.axes) for name in axis.inputs}
    found: set[tuple[int, ...]] = {(k,) for k in range(len(model.axes))}
    parts = model.coding.parts
    # An indicator that several variables share is the sum of one for each.
    sources = [[part.source] if part.source else [each.source for each in part.blanks] for part in parts]
    for choice in {choice for term in model.coding.terms for choice in product(*(sources[k] for k in term.parts))}:
        own = sorted({axis_of[name] for source in choice for name in expression(source).variables})
        limits.require_at_most(
            prod(len(model.axes[k].levels) for k in own) if len(own) > 1 else 1,
            MOST_CELLS,
            f"cells in the relativities of {listing(model.axes[k].name for k in own)}",
            "Band them with cut(), or use means().",
        )
        found.update(subset for size in range(2, len(own) + 1) for subset in combinations(own, size))
    return sorted(found, key=lambda own: (len(own), own))


def _gradients(model: Fitted, axes: Sequence[Axis]) -> np.ndarray:
    """The design row of each cell, less that at the base of each of its variables in turn. Shape (cells, p)."""
    shape = [len(axis.levels) for axis in axes]
    design = _design(model, axes, list(product(*(axis.levels for axis in axes)))).reshape(*shape, -1)
    size = np.abs(np.nan_to_num(design)).max(axis=tuple(range(len(axes))))
    for dimension, axis in enumerate(axes):
        design = design - design.take([axis.base], dimension)
    return np.where(np.abs(design) <= 1e-12 * size, 0.0, design).reshape(prod(shape), len(size))


def _design(model: Fitted, axes: Sequence[Axis], cells: list[tuple[Level, ...]]) -> np.ndarray:
    """The design with these variables at each cell and the others at their bases.

    Here a column applies unless its own level says not, whatever its rule reads, so that each variable moves alone.
    """
    columns = dict(model.problem.table.columns)
    values = {name: np.full(len(cells), np.nan) for name in columns}
    for axis in model.axes:
        values |= {name: np.full(len(cells), value, float) for name, value in axis.levels[axis.base].setting.items()}
    for name in [name for name, column in columns.items() if column.applies_when]:
        flag = f"{name} (applies)"
        columns |= {flag: Column(flag), name: replace(columns[name], applies_when=f"{backquote(flag)} == 1")}
        values[flag] = np.ones(len(cells))
    for row, cell in enumerate(cells):
        for level in cell:
            for name, value in level.setting.items():
                values[name][row] = value
                if level.blank and level.blank.kind == "not_applicable" and columns[name].applies_when:
                    values[f"{name} (applies)"][row] = 0
    return model.coding.matrix(Table(columns, values, len(cells)), strict=False)


def _exposures(fitter: Fitter, axes: Sequence[Axis], sets: Sequence[tuple[int, ...]]) -> dict[Any, np.ndarray]:
    """The fitted rows and their exposure in each cell, shape (cells, 2): with fills, the mean over the tables."""
    imputed, totals = fitter.imputed, dict[Any, np.ndarray]()
    moving = [own for own in sets if any(imputed.fills.keys() & axes[k].inputs for k in own)]
    for i in range(imputed.m if moving else 1):
        table, todo = fitter.table(i), moving if i else sets
        exposure = row_sizes(fitter.problem.study, fitter.problem.formula, table)
        codes = {k: axes[k].codes(table) for k in {k for own in todo for k in own}}
        for own in todo:
            found = cell_totals([axes[k] for k in own], [codes[k] for k in own], exposure)
            found = found[(slice(-1),) * len(own)].reshape(-1, 2)
            totals[own] = found / imputed.m + totals.get(own, 0) if own in moving else found
    return totals


def cell_totals(axes: Sequence[Axis], codes: Sequence[np.ndarray], exposure: np.ndarray) -> np.ndarray:
    """Rows and exposure by the `codes` of some variables. Each dimension ends with the rows that have no level."""
    shape = [len(axis.levels) + 1 for axis in axes]
    cells = np.ravel_multi_index(tuple(codes), shape) if axes else np.zeros(len(exposure), np.intp)
    return np.stack([np.bincount(cells, each, prod(shape)) for each in (None, exposure)], axis=1).reshape(*shape, 2)
