"""Ordinal and multinomial regression from sums over shards."""

from functools import partial

import numpy as np

from gapfit.models.base import Estimate
from gapfit.models.levels import LevelFamily, LevelsPresent, level_totals
from gapfit.models.summed.sums import (
    Block,
    SummedColumns,
    SummedTable,
    Sums,
    maximize_sums,
    newton_sums,
    starting_params,
)


def _totals(family: LevelFamily, block: Block) -> Sums:
    return {"totals": level_totals(block.response)}


def _step(
    family: LevelFamily, block: Block, kept: np.ndarray, totals: np.ndarray, unit: float, params: np.ndarray
) -> Sums:
    response = block.response
    codes, weights = LevelsPresent(response.levels, totals).codes(response), response.weigh(np.ones(len(response.y)))
    return newton_sums(family._at(block.products.only(kept), codes, weights / unit, params), family, response)


def fit_levels(family: LevelFamily, table: SummedTable, columns: SummedColumns, start: Estimate | None) -> Estimate:
    """The steps of `LevelFamily._fit`, each of which is one pass."""
    totals = table.of_outcomes(_totals)["totals"]
    table.require_variation()
    levels = LevelsPresent(table.levels, totals)
    cold, warm = family._starts(columns, levels, starting_params(start, family._terms(columns.names, table.levels)))
    at = partial(table.total, _step, columns.kept, totals, table.mean_weight)
    optimum, last = maximize_sums(at, columns.rows, cold, warm, partial(family._predictors, columns.guide))
    return family._summarise(optimum, columns, levels, table.extent(last))
