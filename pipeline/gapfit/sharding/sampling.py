"""The stages that judge the variants on a sample of a sharded table, and say so."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.core.workers import Workers
from gapfit.design import Design
from gapfit.sharding.design import ShardedTable


def _told(table: ShardedTable) -> str:
    return f"It uses a random {len(table.sample):,} of the table's {table.shards.size(table.shards.all):,} rows."


def compared(compare: Callable[..., Any], table: ShardedTable, design: Design, workers: Workers) -> Any:
    """The comparison, whose `losses` are indexed by position in the table."""
    result, told = compare(table.sample, table.shards.study, workers, design), _told(table)
    if len(result.losses):
        rows = table.places[result.losses.index.to_numpy(np.intp)]
        result = replace(result, losses=result.losses.set_axis(pd.Index(rows, name="row")))
    folds, reason = (text and f"{text} {told}" for text in (result.folds, result.reason))
    return replace(result, folds=folds, reason=reason, events=(*result.events, Event("sample", told)))


def simulated(simulate: Callable[..., Any], table: ShardedTable, design: Design, workers: Workers) -> Any:
    """The simulation, whose truth is the fit to the sample's complete rows."""
    result, told = simulate(table.sample, table.shards.study, workers, design), _told(table)
    return replace(result, design=f"{result.design} {told}", events=(*result.events, Event("sample", told)))
