"""The study's `where`: the one place that decides which rows are modelled."""

import ast
from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, data_rows
from gapfit.core.records import Event
from gapfit.design.model_frame import require_columns, where_condition
from gapfit.errors import DataError, StudyError
from gapfit.ingest.raw import Raw, Shard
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
    """A table that is still one shard, less the rows that do not meet `where`. Events count them."""
    if study.where is None:
        return raw
    rows, total = raw.first, len(raw.frame)
    truth = _truth(rows.frame, study, is_part=study.is_partitioned)
    kept, blank = np.flatnonzero(truth == 1), np.flatnonzero(np.isnan(truth))
    if not len(kept):
        raise DataError(f"None of the {counted(total, 'row')} meets `where: {study.where}`. Change the condition.")
    message = f"{len(kept):,} of {total:,} rows meet `where: {study.where}`, and the other {total - len(kept):,} "
    events = [Event("where", message + "are left out of the model.")]
    if len(blank):
        which = "" if study.is_partitioned else f" ({data_rows(blank)})"
        message = (
            f"A blank leaves `where: {study.where}` open in {counted(len(blank), 'row')}{which}. They are among those "
            "left out, and no method makes up for that."
        )
        events.append(Event("where", message, warns=True))
    sample = np.sort(np.random.default_rng(0).choice(total, min(total, _SAMPLE), replace=False))
    shards, unfiltered = (Shard.of(rows.take(kept)),), rows.frame.take(sample).reset_index(drop=True)
    return replace(raw, shards=shards, events=(*raw.events, *events), unfiltered=unfiltered)


def _truth(frame: pd.DataFrame, study: Study, *, is_part: bool) -> np.ndarray:
    """1, 0, or NaN where a blank leaves it open. Only a whole table can show that a level is misspelled."""
    if (condition := where_condition(study)) is None:
        return np.ones(len(frame))
    require_columns(frame, condition.variables)
    columns = {name: Column.learn(name, frame[name], study.column(name)) for name in condition.variables}
    if is_part:
        named = [label(node.value) for node in ast.walk(condition.tree) if isinstance(node, ast.Constant)]
        for name, column in columns.items():
            if not column.is_numeric:
                columns[name] = replace(column, absent=(*column.absent, *named))
    truth = condition.evaluate(Table.encode(frame, columns))
    if not np.isin(truth[~np.isnan(truth)], (0, 1)).all():
        raise StudyError(f"`where: {study.where}` is no condition. Write a comparison, such as 'cost > 0'.")
    return truth
