"""Look through every shard once for the levels, and once for all else that the later stages must know of the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.records import Event
from gapfit.core.workers import Workers
from gapfit.design.model_frame import Problem, needed_columns, require_columns, with_inputs
from gapfit.design.references import level_sizes
from gapfit.design.survey import Survey
from gapfit.imputation.predictors import ROWS_PER_PREDICTOR
from gapfit.models.summed import Sums, added
from gapfit.sharding.shards import Run, Shards, merged_events
from gapfit.sharding.witnesses import firsts, frozen, witnesses
from gapfit.study.columns import reason_column
from gapfit.table import Column, is_number

_FEWEST_ROWS = 10
_FEWEST_CLUSTERS = 100  # in the shards that are imputed together
_SAMPLED, _MOST_SAMPLED = 200, 4  # the events and the clusters that a sample should have, and the shards that it may


def source_columns(shards: Shards, frame: pd.DataFrame) -> list[str]:
    """Those of a frame's columns that binding it reads."""
    study = shards.study
    modelled = needed_columns(study, shards.formula, shards.extra)
    roles = [name for role, name in study.roles.items() if role != "key"]
    roles += with_inputs(study, shards.formula.given)
    wanted = {*modelled, *map(reason_column, modelled), *roles, *shards.formula.removed, *study.columns}
    return [name for name in frame.columns if name in wanted]


def survey(shards: Shards, first: pd.DataFrame, workers: Workers) -> Survey:
    """The survey of shards that have no frozen columns yet. `first` has the rows of the first of them."""
    shards = replace(shards, columns=_levels(shards, first, workers))
    each = list(shards.map(_look, shards, shards.singly, workers, "surveying"))
    shown = pd.concat([look.witnesses for look in each], ignore_index=True)
    shown = shown.iloc[witnesses(problem := shards.bind(shown))].reset_index(drop=True)
    sums = reduce(added, (look.sums for look in each))
    batches = _batches(each, problem)
    filled = [len(set().union(*(each[number].incomplete for number in batch))) for batch in batches]
    sizes = {
        label: pd.concat([look.sizes.get(label) for look in each]).groupby(level=0).sum()
        for label in {label: None for look in each for label in look.sizes}
    }
    return Survey(
        sample=min(len(_runs(np.array([[look.events, look.clusters] for look in each]), _SAMPLED)[0]), _MOST_SAMPLED),
        witnesses=shown,
        batches=batches,
        fullest=int(np.argmax(filled)),
        with_outcome=sum(look.with_outcome for look in each),
        averages={
            name: float(total[0] / total[1] if problem.table.columns[name].is_numeric else total.argmax())
            for name, total in sums.items()
            if total.any()
        },
        level_sizes={label: np.array([own.index, own], np.float64) for label, own in sizes.items()},
        events=merged_events([look.notes for look in each]),
    )


def _levels(shards: Shards, first: pd.DataFrame, workers: Workers) -> dict[str, Column]:
    """The source columns' types and levels. Any column with few values in the first shard may be one of levels."""
    study, formula = shards.study, shards.formula
    require_columns(
        first, modelled := (*needed_columns(study, formula, shards.extra), *with_inputs(study, formula.given))
    )
    glimpse = first.iloc[:: 1 + len(first) // (10 * limits.LEVELS)]
    few = [name for name in modelled if not is_number(first[name]) or glimpse[name].nunique() <= limits.LEVELS]
    names = source_columns(shards, first)
    rest = shards.singly[1:] if few else ()
    found = shards.map(_distinct, (shards, few, names), rest, workers, "finding the levels") if rest else ()
    problem = shards.bind(pd.concat([first[names], *found], ignore_index=True))
    return {name: column for name, column in frozen(problem).items() if name in modelled}


def _distinct(shared: tuple[Shards, list[str], list[str]], item: int) -> pd.DataFrame:
    """Rows with each value of some columns; of one that has too many, with enough of them to be refused."""
    shards, few, names = shared
    frame = shards.rows((item + 1,)).frame
    return frame[names].iloc[np.unique(np.concatenate([firsts(frame[name])[: limits.LEVELS + 2] for name in few]))]


@dataclass(frozen=True)
class _Look:
    """What one shard shows.

    `together` counts the rows in which each two modelled columns are both observed. `sums` has, in the rows with an
    outcome, the sum and the count of each number, and the rows in each level.
    """

    witnesses: pd.DataFrame
    incomplete: tuple[str, ...]
    together: np.ndarray
    events: int
    clusters: int
    with_outcome: int
    sums: Sums
    sizes: dict[str, pd.Series]
    notes: tuple[Event, ...]


def _look(shards: Shards, number: int) -> _Look:
    problem = shards.bind(frame := shards.rows((number,)).frame)
    table, study, rows = problem.table, problem.study, problem.has_outcome
    sums, observed = {}, [~np.isnan(table[name]) for name in problem.modelled]
    for name, seen in zip(problem.modelled, observed, strict=True):
        if name != problem.outcome:
            values, column = table[name][seen & rows], table.columns[name]
            sums[name] = (
                np.array([values.sum(), len(values)])
                if column.is_numeric
                else np.bincount(values.astype(np.intp), minlength=len(column.levels))
            )
    grouping = study.group or study.cluster
    return _Look(
        frame[source_columns(shards, frame)].iloc[witnesses(problem)],
        problem.incomplete,
        _together(observed),
        _events(problem),
        len(pd.unique(table[grouping])) if grouping else 0,
        int(rows.sum()),
        sums,
        level_sizes(problem.formula, study, table, rows),
        problem.events,
    )


def _together(observed: list[np.ndarray]) -> np.ndarray:
    """Shape (columns, columns). Those with no blank need no product."""
    counts = np.array([np.count_nonzero(seen) for seen in observed], np.int64)
    together, partial = np.minimum.outer(counts, counts), np.flatnonzero(counts < len(observed[0]))
    masks = np.array([observed[k] for k in partial], np.float32).reshape(len(partial), len(observed[0]))
    together[np.ix_(partial, partial)] = masks @ masks.T
    return together.astype(np.int32)


def _events(problem: Problem) -> int:
    """The rows whose outcome is of a kind that can be rare: an event, a claim, or any class but the commonest."""
    if not (problem.outcome and (rows := problem.has_outcome).any()):
        return 0
    response = problem.response().take(rows)
    strata = problem.family.strata(response).astype(np.intp)
    return int(len(strata) - np.bincount(strata).max() if response.levels else np.count_nonzero(strata))


def _batches(each: Sequence[_Look], problem: Problem) -> tuple[Run, ...]:
    """Runs of shards with enough to impute from: rows that have each two incomplete columns, events and clusters."""
    table, incomplete = problem.table, set().union(*(look.incomplete for look in each))
    holed = np.array([name in incomplete for name in problem.modelled])
    free = holed & [not table.columns[name].applies_when for name in problem.modelled]
    pairs = np.triu(np.outer(free, free)) | np.diag(holed)
    width = sum(max(len(table.columns[name].levels) - 1, 1) for name in problem.modelled)
    needed = _FEWEST_ROWS + ROWS_PER_PREDICTOR * width
    least = np.r_[np.where(np.eye(len(holed), dtype=bool), needed, _FEWEST_ROWS)[pairs], needed, _FEWEST_CLUSTERS]
    return _runs(np.array([[*look.together[pairs], look.events, look.clusters] for look in each]), least)


def _runs(counts: np.ndarray, least: np.ndarray | int) -> tuple[Run, ...]:
    """The shortest runs of shards that have the `least` of each of their `counts`, unless the whole table has none."""
    needed = least * counts.any(axis=0)
    runs: list[Run] = []
    start, total = 0, np.zeros(counts.shape[1])
    for number, own in enumerate(counts):
        if ((total := total + own) >= needed).all():
            runs.append(tuple(range(start, number + 1)))
            start, total = number + 1, np.zeros(counts.shape[1])
    return (*runs[:-1], tuple(range(runs[-1][0] if runs else 0, len(counts))))
