"""What a rule found, in a form that adds up over shards."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, data_rows
from gapfit.errors import private
from gapfit.study.columns import label

VALUES_SHOWN = 5

_FIRST_ROWS = 100  # more than a message names
_LONGEST_VALUE = 40


def examples(values: Any) -> str:
    """A few distinct values, for a message."""
    distinct = pd.unique(np.asarray(values, object))[:VALUES_SHOWN]
    return ", ".join(repr(v[:_LONGEST_VALUE]) if isinstance(v, str) else label(v)[:_LONGEST_VALUE] for v in distinct)


@dataclass(frozen=True)
class Tally:
    """Of so many `rows`, the `count` that a rule picks out, and the positions in the source of the `first` few.

    `values` has the first different values in those rows, at most `keeps`, each with the position where it first is.
    """

    rows: int = 0
    count: int = 0
    first: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    values: dict[Any, int] = field(default_factory=dict)
    keeps: int = 0

    @classmethod
    def of(cls, positions: np.ndarray, picked: np.ndarray, values: Any = None, keeps: int = 0) -> "Tally":
        """The tally of the rows at ascending `positions`, of which those at the places `picked` are picked out."""
        found = {}
        if values is not None and len(picked):
            firsts = picked[~pd.Series(values[picked]).duplicated().to_numpy()][:keeps]
            found = dict(zip(np.asarray(values[firsts], object), positions[firsts].tolist(), strict=True))
        return cls(len(positions), len(picked), positions[picked[:_FIRST_ROWS]], found, keeps)

    def __add__(self, other: "Tally") -> "Tally":
        values: dict[Any, int] = {}
        for value, position in sorted([*self.values.items(), *other.values.items()], key=lambda pair: pair[1]):
            values.setdefault(value, position)
        first, keeps = np.sort(np.append(self.first, other.first))[:_FIRST_ROWS], max(self.keeps, other.keeps)
        return Tally(self.rows + other.rows, self.count + other.count, first, dict([*values.items()][:keeps]), keeps)

    @property
    def which(self) -> str:
        """The first rows' numbers."""
        return data_rows(self.first, self.count)

    def __str__(self) -> str:
        """How many rows there are, the first ones' numbers and, but for what is stored, a few of their values."""
        shown = private(f", such as {examples([*self.values])}") if self.values else ""
        return f"in {counted(self.count, 'row')}{shown} ({self.which})"
