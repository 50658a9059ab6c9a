"""The outcome as scores whose mean can be compared between blank and observed rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapfit.design.formula import Factor
from gapfit.errors import DataError
from gapfit.imputation.predictors import nelson_aalen
from gapfit.models import family_for
from gapfit.profiling.mask import MissingnessMask, evaluate
from gapfit.profiling.moments import Feature
from gapfit.profiling.result import FEWEST_ROWS
from gapfit.study import ColumnSettings
from gapfit.table import Column


@dataclass(frozen=True)
class Measure:
    """A summary of the outcome, `amount.sum() / base.sum()`, and each row's `score`, NaN in rows that do not count.

    Where rows have different bases, their scores have different variances.
    """

    title: str
    score: Feature
    amount: np.ndarray | None = None
    base: np.ndarray | None = None

    def over(self, rows: np.ndarray) -> float:
        """The summary in a mask of rows that count."""
        if self.amount is None or self.base is None:
            return float(self.score.read(rows).mean())
        return float(self.amount[rows].sum() / self.base[rows].sum())


def level_features(column: Column, codes: np.ndarray, most: int) -> list[Feature]:
    """The indicators of a column's `most` commonest levels, or of its last level if it has two."""
    counts = np.bincount(codes[codes == codes].astype(np.intp), minlength=len(column.levels))
    chosen = [1] if len(counts) == 2 else sorted(np.argsort(-counts, kind="stable")[:most])
    return [
        Feature(column.name, codes, column.levels[code], int(code)) for code in chosen if counts[code] >= FEWEST_ROWS
    ]


def outcome_measures(mask: MissingnessMask, outcome: Factor, most_levels: int) -> list[Measure]:
    """One measure, or one for each level of an outcome that has several. Raises `GapfitError` if there is none."""
    study, name = mask.study, outcome.label
    y = evaluate(outcome.source, mask.table)
    y = np.where(np.isfinite(y), y, np.nan)
    column = mask.table.columns.get(outcome.expression.column or "", Column(name))
    if column.is_numeric and family_for(study).support.classes:
        column = Column.learn(name, pd.Series(y), ColumnSettings(type="categorical"))
        y = column.encode(pd.Series(y))
    if not column.is_numeric:
        features = level_features(column, y, most_levels)
        if not features:
            raise DataError(f"No level of it is in {FEWEST_ROWS} rows or more.")
        return [Measure(f"share with {name} = {feature.level}", feature) for feature in features]
    if study.event:
        return [_event_rate(y, _numbers(mask, study.event), name)]
    if study.trials:
        base = _positive(_numbers(mask, study.trials)) + 0 * y
        return [_rate(f"share of {name} among {study.trials}", name, y + 0 * base, base)]
    if not (study.exposure or study.weights):
        return [Measure(f"mean of {name}", Feature(name, y))]
    exposure, weights = (_positive(_numbers(mask, role)) if role else 1.0 for role in (study.exposure, study.weights))
    amount, base = weights * y, weights * exposure + 0 * y
    title = f"rate of {name} per unit of {study.exposure}" if study.exposure else f"weighted mean of {name}"
    return [_rate(title, name, amount, base)]


def _rate(title: str, name: str, amount: np.ndarray, base: np.ndarray) -> Measure:
    rate = np.nansum(amount + 0 * base) / (np.nansum(base) or np.nan)
    return Measure(title, Feature(name, amount - rate * base), amount, base)


def _numbers(mask: MissingnessMask, name: str) -> np.ndarray:
    column = mask.table.columns.get(name)
    if column is None or column.level_numbers is None:
        raise DataError(f"Column {name!r} is not in the data, or is not numeric.")
    return mask.table.numbers(name)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _event_rate(time: np.ndarray, event: np.ndarray, name: str) -> Measure:
    """Events over time at risk, tested by log-rank scores: the event less the Nelson-Aalen hazard up to its time."""
    counted = (time > 0) & ((event == 0) | (event == 1))
    score = np.full(len(time), np.nan)
    if counted.any():
        score[counted] = event[counted] - nelson_aalen(time[counted], event[counted])
    return Measure(f"rate of events per unit of {name}", Feature(name, score), event, time)
