"""The study's `where`: the one place that decides which rows are modelled."""

import ast
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, data_rows
from gapfit.core.records import Event
from gapfit.design.model_frame import require_columns, where_condition
from gapfit.errors import DataError, StudyError
from gapfit.ingest.exemplars import exemplars, level_traits
from gapfit.ingest.raw import Raw, Rows, Shard, stacked
from gapfit.study import Study
from gapfit.study.columns import label
from gapfit.table import Column, Table

_SAMPLE = 100_000  # rows that are enough to tell what the whole table is like


def meets_where(frame: pd.DataFrame, study: Study) -> np.ndarray:
    """Mask of the rows in which the study's `where` is true; all, if it has none. These may lack a level that it names.

    Examples
    --------
    >>> meets_where(pd.DataFrame({"cost": [0, 250, None]}), Study.parse({"where": "cost > 0"})).tolist()
    [False, True, False]
    """
    return _truth(frame, study, is_part=True) == 1


def narrowed(raw: Raw, study: Study) -> Raw:
    """A table that is not yet dealt, less the rows that do not meet `where`. Events count them."""
    if (condition := where_condition(study)) is None:
        return raw
    total = raw.n_rows
    sample = np.sort(np.random.default_rng(0).choice(total, min(total, _SAMPLE), replace=False))
    levels = exemplars(raw, level_traits(raw.frame, study, condition.variables)).frame if raw.is_sharded else None
    shards, drawn, blanks, n_blank = [], [], [], 0
    for shard, rows in zip(raw.shards, raw.each("filtering"), strict=True):
        truth, places = _truth(rows.frame, study, levels, is_part=study.is_partitioned), rows.places
        if size := int(np.count_nonzero(meets := truth == 1)):
            shards.append(Shard.made_by(size, partial(_kept, shard, np.packbits(meets))))
        drawn.append(rows.take(sample[(sample >= places[0]) & (sample <= places[-1])] - places[0]) if total else rows)
        blanks.append(places[np.isnan(truth)][:100])  # more than a message names
        n_blank += int(np.isnan(truth).sum())
    if not (kept := sum(map(len, shards))):
        raise DataError(f"None of the {counted(total, 'row')} meets `where: {study.where}`. Change the condition.")
    message = f"{kept:,} of {total:,} rows meet `where: {study.where}`, and the other {total - kept:,} "
    events = [Event("where", message + "are left out of the model.")]
    if n_blank:
        which = "" if study.is_partitioned else f" ({data_rows(np.concatenate(blanks), n_blank)})"
        message = (
            f"A blank leaves `where: {study.where}` open in {counted(n_blank, 'row')}{which}. They are among those "
            "left out, and no method makes up for that."
        )
        events.append(Event("where", message, warns=True))
    unfiltered = stacked(drawn).frame.reset_index(drop=True)
    return replace(raw, shards=tuple(shards), events=(*raw.events, *events), unfiltered=unfiltered, content=raw.sha256)


def _kept(shard: Shard, meets: np.ndarray) -> Rows:
    return shard.load().take(np.flatnonzero(np.unpackbits(meets)))


def _truth(frame: pd.DataFrame, study: Study, levels: pd.DataFrame | None = None, *, is_part: bool) -> np.ndarray:
    """1, 0, or NaN where a blank leaves it open. Only a whole table can show that a level is misspelled.

    `levels` are rows that show those of the whole table, if the frame is a chunk of it.
    """
    if (condition := where_condition(study)) is None:
        return np.ones(len(frame))
    require_columns(frame, condition.variables)
    seen = {name: frame[name] for name in condition.variables}
    if levels is not None and len(levels):
        seen = {name: pd.concat([values, levels[name]]) for name, values in seen.items()}
    columns = {name: Column.learn(name, values, study.column(name)) for name, values in seen.items()}
    if is_part:
        named = [label(node.value) for node in ast.walk(condition.tree) if isinstance(node, ast.Constant)]
        for name, column in columns.items():
            if not column.is_numeric:
                columns[name] = replace(column, absent=(*column.absent, *named))
    truth = condition.evaluate(Table.encode(frame, columns))
    if not np.isin(truth[~np.isnan(truth)], (0, 1)).all():
        raise StudyError(f"`where: {study.where}` is no condition. Write a comparison, such as 'cost > 0'.")
    return truth
