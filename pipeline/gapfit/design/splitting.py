"""Split rows into folds that respect their groups and their order in time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.design.model_frame import Problem, require_columns
from gapfit.errors import DataError
from gapfit.table import Column


@dataclass(frozen=True)
class Dependence:
    """What ties rows together: a code for each row's group, and its time. Either may be None."""

    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, problem: Problem) -> "Dependence":
        """From the study's `comparison.group` (or else its `cluster`) and `comparison.time`."""
        study = problem.study
        group, time = study.comparison.group or study.cluster, study.comparison.time
        require_columns(frame, filter(None, (group, time)))
        return cls(group_codes(frame[group]) if group else None, _times(frame[time], problem, time) if time else None)

    def take(self, rows: np.ndarray) -> "Dependence":
        """The same for some rows, given by position or by mask."""
        return Dependence(*(None if values is None else values[rows] for values in (self.groups, self.times)))

    def split(
        self, strata: np.ndarray, labelled: np.ndarray, folds: int, rng: np.random.Generator
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The positions that train each fold, and those that it holds out, which are all `labelled`.

        Folds follow time, else groups, else they are random within `strata`. With few times or groups there are
        fewer folds, or none.
        """
        if self.times is not None:
            block = _by_time(self.times, labelled, folds)
        elif self.groups is not None:
            block = _by_group(self.groups, labelled, folds, rng)
        else:
            block = _at_random(strata, labelled, folds, rng)
        held = np.unique(block[labelled & (block >= 0)])
        if self.times is not None:
            masks = [((block >= 0) & (block < k), block == k) for k in held[1:]]
        else:
            masks = [(block != k, block == k) for k in held if len(held) > 1]
        return [(np.flatnonzero(train), np.flatnonzero(labelled & test)) for train, test in masks]


def _at_random(strata: np.ndarray, labelled: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal shuffled rows out class by class, so that every fold has its share of a rare one."""
    order = rng.permutation(len(strata))
    order = order[np.lexsort((strata[order], ~labelled[order]))]
    block = np.empty(len(order), np.intp)
    block[order] = np.arange(len(order)) % folds
    return block


def group_codes(series: pd.Series) -> np.ndarray:
    """A code for each row's value. A blank is a group of its own."""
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
