"""A run's training rows, as publishing reads them: some at hand to judge by, and all of them a shard at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapfit.design.model_frame import Problem
from gapfit.evaluation.figures import HeldOut
from gapfit.fitting.weights import Weighting, read_weights
from gapfit.graph.walk import Walk
from gapfit.publishing.release import Loss
from gapfit.sharding.shards import Shards
from gapfit.sharding.weights import weighting_of


@dataclass(frozen=True)
class Examples:
    """Some training rows, with their `places` in the table and any `periods`, and what the weights stand for."""

    frame: pd.DataFrame
    problem: Problem
    places: np.ndarray
    periods: np.ndarray | None
    weighting: Weighting

    def mean(self, values: np.ndarray) -> Loss:
        """The weighted mean of the finite ones among a value for each row, with an error that respects groups."""
        study, rows = self.problem.study, np.flatnonzero(np.isfinite(values))
        group = study.comparison.group or study.cluster
        groups = pd.factorize(self.frame[group].iloc[rows], use_na_sentinel=False)[0] if group else None
        response = self.problem.response().take(rows)
        held = HeldOut(response, np.zeros(len(rows), int), groups, self.weighting.observations(response))
        figure = held.mean(values[rows])
        return Loss(float(figure.value), float(np.nan_to_num(held.std_error(figure))))


def _apply(shared: tuple[Shards, Weighting, Callable[..., Any], tuple[Any, ...]], number: int) -> Any:
    shards, weighting, function, arguments = shared
    rows = shards.rows((number,))
    return function(Examples(rows.frame, shards.bind(rows.frame), rows.places, rows.periods, weighting), *arguments)


def _placed(examples: Examples, function: Callable[..., Any], *arguments: Any) -> tuple[np.ndarray, Any]:
    return examples.places, function(examples, *arguments)


def _among(examples: Examples, places: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    wanted = np.isin(examples.places, places)
    return examples.places[wanted], examples.frame[wanted]


class TrainingTable:
    """Every row of a walk's table. A `function` of `Examples` must be at the top of a module."""

    def __init__(self, walk: Walk) -> None:
        self._walk, self._sharded = walk, walk.sharded()
        self.n_rows: int = walk["raw"].n_rows
        self.places = np.empty(0, np.int64)
        """Those of all the rows in order, once `by_row` has been called."""

    @property
    def is_sharded(self) -> bool:
        """Whether `sample` is only some of the rows."""
        return self._sharded is not None

    @property
    def with_outcome(self) -> int:
        """How many rows have an outcome."""
        return self._sharded.survey.with_outcome if self._sharded else int(self.sample.problem.has_outcome.sum())

    @cached_property
    def sample(self) -> Examples:
        """The rows that the comparison used: all of a table of one shard."""
        walk, table = self._walk, self._sharded
        if table is None:
            periods, problem = walk["raw"].periods, walk.problem()
            return Examples(walk.frame, problem, np.arange(self.n_rows), periods, read_weights(problem))
        return Examples(table.sample, table.bind(table.sample), table.places, None, weighting_of(table, walk.workers))

    def each(self, doing: str, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """`function(examples, *arguments)` for each shard."""
        if self._sharded is None:
            return iter([function(self.sample, *arguments)])
        shards = self._sharded.shards
        shared = shards, self.sample.weighting, function, arguments
        return shards.map(_apply, shared, shards.singly, self._walk.workers, doing)

    def by_row(
        self, doing: str, function: Callable[..., dict[str, np.ndarray]], *arguments: Any
    ) -> dict[str, np.ndarray]:
        """Arrays with an entry for each row of the table, in its order."""
        found: dict[str, np.ndarray] = {}
        places, start = np.empty(self.n_rows, np.int64), 0
        for own, arrays in self.each(doing, _placed, function, *arguments):
            places[start : start + len(own)] = own
            for name, values in arrays.items():
                found.setdefault(name, np.empty(self.n_rows, values.dtype))[start : start + len(own)] = values
            start += len(own)
        order = np.argsort(places, kind="stable")
        self.places = places[order]
        return {name: found.pop(name)[order] for name in list(found)}

    def some(self, mask: np.ndarray) -> np.ndarray:
        """The places of a mask's rows: at most as many as a shard has, evenly spaced."""
        places = self.places[mask]
        return places[:: 1 + len(places) // (self._walk.study.shard_rows + 1)]

    def adding(self, examples: Examples, places: np.ndarray) -> Examples:
        """Some examples, and after them the other rows at some places."""
        if self._sharded is None or not len(wanted := np.setdiff1d(places, examples.places)):
            return examples
        own, frames = zip((examples.places, examples.frame), *self.each("finding rows", _among, wanted), strict=True)
        frame = pd.concat([frame for frame in frames if len(frame)])
        frame.attrs = examples.frame.attrs
        return Examples(frame, self._sharded.bind(frame), np.concatenate(own), None, examples.weighting)
