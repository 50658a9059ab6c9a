"""Which rows each fold holds out, and which rows train it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.formats import counted
from gapfit.core.records import Event
from gapfit.design.model_frame import Problem, require_columns
from gapfit.errors import DataError, FitError
from gapfit.table import Column

_FEWEST_IN_A_FOLD = 4
_STREAM = 0xF01D


@dataclass(frozen=True)
class Folds:
    """Positions in the frame, for each fold. Rows with no outcome are never held out, but they may train.

    `groups` has a code for each of the frame's rows, where rows are not independent.
    """

    train: tuple[np.ndarray, ...]
    test: tuple[np.ndarray, ...]
    groups: np.ndarray | None
    description: str
    events: tuple[Event, ...]


def make_folds(frame: pd.DataFrame, problem: Problem) -> Folds:
    """The study's folds, or `FitError` if the table is too small for them."""
    study, settings, labelled = problem.study, problem.study.comparison, problem.has_outcome
    group = settings.group or study.cluster
    require_columns(frame, filter(None, (group, settings.time)))
    if labelled.sum() < (fewest := _FEWEST_IN_A_FOLD * settings.folds):
        raise FitError(
            f"Only {labelled.sum():,} rows have an outcome, and {settings.folds} folds need at least {fewest}."
        )
    rng, events = np.random.default_rng([_STREAM, study.seed]), []
    groups = _group_codes(frame[group]) if group else None
    if settings.time:
        block = _by_time(_times(frame[settings.time], problem, settings.time), labelled, settings.folds)
        how, blank = f"in order of {settings.time!r}, each trained on earlier rows only", "are left out"
    elif groups is not None:
        block = _by_group(groups, labelled, settings.folds, rng)
        how, blank = f"that keep each {group!r} together", "count as groups of one"
    else:
        block, how = _at_random(problem, settings.folds, rng), "drawn at random"
    if (column := settings.time or group) and (count := frame[column].isna().sum()):
        events.append(Event("folds", f"{count:,} rows have no {column!r}, so they {blank} in the comparison.", column))

    held = np.unique(block[labelled & (block >= 0)])
    if len(held) < 2:
        raise FitError(f"{column!r} has too few different values to hold any rows out.")
    held = held[1:] if settings.time else held
    train = [np.flatnonzero((block >= 0) & (block < k) if settings.time else block != k) for k in held]
    if max(map(len, train)) > settings.max_rows:
        train = [np.sort(rng.permutation(rows)[: settings.max_rows]) for rows in train]
        message = f"Each fold is trained on a random {settings.max_rows:,} rows at most (comparison.max_rows)."
        events.append(Event("rows_capped", message))
    test = tuple(np.flatnonzero(labelled & (block == k)) for k in held)
    description = f"{sum(map(len, test)):,} rows were held out in {counted(len(test), 'fold')} {how}."
    return Folds(tuple(train), test, groups, description, tuple(events))


def _at_random(problem: Problem, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal shuffled rows out class by class, so that every fold has its share of a rare one."""
    strata = problem.family.strata(problem.response())
    order = rng.permutation(len(strata))
    order = order[np.lexsort((strata[order], ~problem.has_outcome[order]))]
    block = np.empty(len(order), np.intp)
    block[order] = np.arange(len(order)) % folds
    return block


def _group_codes(series: pd.Series) -> np.ndarray:
    codes = pd.factorize(series)[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _by_group(groups: np.ndarray, labelled: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal the groups out back and forth, largest first, which keeps the folds near one size."""
    sizes = np.bincount(groups, labelled)
    turn = np.argsort(np.lexsort((rng.random(len(sizes)), -sizes))) % (2 * folds)
    return np.minimum(turn, 2 * folds - 1 - turn)[groups]


def _times(series: pd.Series, problem: Problem, name: str) -> np.ndarray:
    column = Column.learn(name, series, problem.study.column(name))
    if column.kind != "categorical":
        return column.encode(series)
    try:
        return Column(name).encode(pd.to_datetime(series.astype(TEXT), format="ISO8601", utc=True))
    except ValueError:
        raise DataError(
            f"Folds cannot follow {name!r}, since values such as {column.levels[0]!r} have no order in time. "
            "Use numbers or dates, or declare it as ordered with its levels."
        ) from None


def _by_time(times: np.ndarray, labelled: np.ndarray, folds: int) -> np.ndarray:
    """Cut time into one block more than there are folds, never between equal times. No time is block -1."""
    distinct, counts = np.unique(times[labelled & ~np.isnan(times)], return_counts=True)
    middle = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    starts = distinct[1:][np.diff((middle * (folds + 1)).astype(int)) > 0]
    return np.where(np.isnan(times), -1, np.searchsorted(starts, times, side="right"))
