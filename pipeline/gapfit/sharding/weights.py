"""What a sharded table's weights stand for, read from a sample."""

import numpy as np
import pandas as pd

from gapfit.core.workers import Workers
from gapfit.fitting.weights import Weighting, read_weights
from gapfit.sharding.design import ShardedTable
from gapfit.sharding.shards import Shards

_MOST_REPEATS = 20  # rows for each set of predictors; a table of counts has one for each outcome


def weighting_of(table: ShardedTable, workers: Workers) -> Weighting:
    """A table of counts is known by rows that share their predictors, so this sample keeps such rows together."""
    shards, study = table.shards, table.shards.study
    sample = shards.bind(table.sample)
    if study.weights and not study.weights_are:
        keys = _keys(shards, table.sample)
        if len(pd.unique(keys)) * _MOST_REPEATS > len(keys):
            alike = pd.concat(shards.map(_some_groups, shards, shards.singly, workers, "reading the weights"))
            sample = shards.bind(alike) if len(alike) else sample
    return read_weights(sample if sample.has_outcome.any() else table.outline)


def _keys(shards: Shards, frame: pd.DataFrame) -> np.ndarray:
    """A hash of each row's predictors."""
    names = [name for name in (*shards.formula.predictors, shards.study.exposure) if name in frame]
    return pd.util.hash_pandas_object(frame[names].assign(**{"": 0}), index=False).to_numpy()


def _some_groups(shards: Shards, number: int) -> pd.DataFrame:
    """One in so many sets of predictors as there are shards, but no more rows than a few times that share."""
    frame, count = shards.rows((number,)).frame, len(shards.handles)
    return frame[_keys(shards, frame) % np.uint64(count) == 0].head(_MOST_REPEATS + 4 * len(frame) // count)
