"""Split rows into folds that respect their groups and their order in time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.design.model_frame import Problem, require_columns
from gapfit.errors import DataError
from gapfit.table import Column


class Split(NamedTuple):
    """The positions that train a fold, and those that it holds out.

    A row of counts is on both sides. `held`, shape (n,), is then the share of each row's weight that is held out.
    """

    train: np.ndarray
    test: np.ndarray
    held: np.ndarray | None = None

    def shares(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each of the n rows' weight, the share that trains and the share that is held out."""
        train, test = (np.bincount(rows, minlength=n) * 1.0 for rows in (self.train, self.test))
        return (train, test) if self.held is None else (train * (1 - self.held), test * self.held)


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
        self,
        strata: np.ndarray,
        labelled: np.ndarray,
        folds: int,
        rng: np.random.Generator,
        counts: np.ndarray | None = None,
    ) -> list[Split]:
        """The folds. The rows that they hold out are all `labelled`.

        Folds follow time, else groups, else they are random: within `strata`, or among the observations that each
        row `counts`. With few times or groups there are fewer folds, or none.
        """
        if counts is not None and self.times is None and self.groups is None:
            return _by_observation(counts, labelled, folds, rng)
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
        return [Split(np.flatnonzero(train), np.flatnonzero(labelled & test)) for train, test in masks]


def _by_observation(counts: np.ndarray, labelled: np.ndarray, folds: int, rng: np.random.Generator) -> list[Split]:
    """Divide each row's count among the folds. Whole rows would set a group's events against its non-events."""
    whole = np.ceil(counts).clip(1, 2**53).astype(np.int64)
    shares = rng.multinomial(whole, np.full(folds, 1 / folds)).T / whole * labelled
    splits = (Split(np.flatnonzero(held < 1), np.flatnonzero(held), held) for held in shares)
    return [split for split in splits if len(split.test) and labelled[split.train].any()]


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
