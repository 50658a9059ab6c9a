"""A few rows that show every level of a table's columns, whichever shard it is in."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.ingest.raw import Raw, Rows, stacked
from gapfit.study import Study
from gapfit.table import is_number

_MOST = limits.LEVELS + 1

Trait = Callable[[pd.Series], pd.Series]
"""Gives what matters about each value of a column."""


def level_traits(frame: pd.DataFrame, study: Study, names: tuple[str, ...]) -> dict[str, Trait]:
    """For those of some columns that hold levels, the value itself."""
    declared = {name: study.column(name) for name in names if name in frame and name != study.key}
    return {
        name: pd.Series
        for name, column in declared.items()
        if column.type in ("categorical", "ordered") or column.levels or not is_number(frame[name])
    }


def exemplars(raw: Raw, traits: Mapping[str, Trait]) -> Rows:
    """A row with each trait of some columns, up to one more trait than a column may have levels.

    `Column.learn` finds in these rows what it would find in the whole table.
    """
    found, shards = raw.first.take(np.empty(0, np.intp)), raw.each("finding the levels of")
    while not all(_has_all(trait(found.frame[name])) for name, trait in traits.items()) and (
        rows := next(shards, None)
    ):
        found = _firsts(stacked([found, _firsts(rows, traits)]), traits)
    return found


def has_value(values: pd.Series) -> pd.Series:
    """The trait of not being blank."""
    return pd.Series(pd.Categorical.from_codes(values.notna().to_numpy(np.int8) - 1, ["value"]))


def _has_all(traits: pd.Series) -> bool:
    """Whether no other shard can add to them."""
    known = len(traits.cat.categories) if isinstance(traits.dtype, pd.CategoricalDtype) else np.inf
    return traits.nunique() >= min(known, 2 if traits.dtype.kind == "b" else _MOST)


def _firsts(rows: Rows, traits: Mapping[str, Trait]) -> Rows:
    each = (np.flatnonzero(~trait(rows.frame[name]).duplicated())[: _MOST + 1] for name, trait in traits.items())
    return rows.take(np.unique(np.concatenate(list(each))))
