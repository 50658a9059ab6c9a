"""The comparison and the simulation of a sharded table, which take a sample of it and say so."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.core.workers import Workers
from gapfit.design import Design
from gapfit.errors import DataError, StudyError
from gapfit.evaluation.comparison import Comparison, compare
from gapfit.evaluation.comparison.holdout import held_out
from gapfit.ingest.raw import Rows, stacked
from gapfit.sharding.design import ShardedTable
from gapfit.sharding.shards import Shards

if TYPE_CHECKING:
    from gapfit.evaluation.simulation import Simulation


def _told(table: ShardedTable) -> str:
    return f"It uses a random {len(table.sample):,} of the table's {table.shards.size(table.shards.all):,} rows"


def compare_sample(table: ShardedTable, design: Design, workers: Workers) -> Comparison:
    """The comparison, whose `losses` are indexed by position in the table."""
    rows = stacked([Rows(table.sample, table.places), *_holdout(table, workers)])
    more = len(rows.frame) - len(table.sample)
    result = compare(rows.frame, table.shards.study, workers, design)
    if len(result.losses):
        places = rows.places[result.losses.index.to_numpy(np.intp)]
        result = replace(result, losses=result.losses.set_axis(pd.Index(places, name="row")))
    told = _told(table) + f", and {more:,} more of the holdout" * bool(more) + "."
    folds, reason = (text and f"{text} {told}" for text in (result.folds, result.reason))
    return replace(result, folds=folds or "", reason=reason, events=(*result.events, Event("sample", told)))


def _holdout(table: ShardedTable, workers: Workers) -> list[Rows]:
    """The holdout's rows in the shards after the sample, until they are as many as a shard has."""
    shards, found = table.shards, list[Rows]()
    if shards.study.comparison.holdout and (runs := shards.singly[table.survey.sample :]):
        for rows in shards.map(_held_out, (shards, runs[0][0]), runs, workers, "finding the holdout"):
            found.append(Rows(rows.frame, rows.places))
            if sum(len(each.frame) for each in found) >= shards.study.shard_rows:
                break
    return found


def _held_out(shared: tuple[Shards, int], item: int) -> Rows:
    shards, first = shared
    rows = shards.rows((first + item,))
    try:
        holds = held_out(rows.frame, shards.bind(rows.frame), str(shards.study.comparison.holdout))
    except (StudyError, DataError):  # it names a level that this shard lacks; the comparison tells of any other fault
        holds = np.zeros(len(rows.frame))
    return rows.take(np.flatnonzero(holds == 1))


def simulate_sample(table: ShardedTable, design: Design, workers: Workers) -> "Simulation":
    """The simulation, whose truth is the fit to the sample's complete rows."""
    from gapfit.evaluation.simulation import simulate

    result, told = simulate(table.sample, table.shards.study, workers, design), f"{_told(table)}."
    return replace(result, design=f"{result.design} {told}", events=(*result.events, Event("sample", told)))
