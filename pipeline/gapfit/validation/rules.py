"""The kinds of rule. Each is one Great Expectations expectation, the same test in NumPy, and a complaint.

Most are expectations on an aggregate, since those that map over rows copy the whole batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.errors import listing, suggestion
from gapfit.study.columns import label

_VALUES_SHOWN = 5
_LONGEST_VALUE = 40


class Rule(ABC):
    """A rule about `column`. Its `values` are the source's own, or else are named for what they are."""

    @abstractmethod
    def expectation(self) -> tuple[str, dict[str, Any]]:
        """The expectation's type and arguments."""

    @abstractmethod
    def holds(self) -> bool:
        """Whether the expectation would succeed."""

    @abstractmethod
    def complaint(self) -> str:
        """What is wrong, and the way out."""

    def batch(self) -> dict[str, Any]:
        """The columns that the expectation reads and the source does not have."""
        return {}

    def metrics(self) -> dict[str, float]:
        """Figures worth plotting from run to run."""
        return {}


def examples(values: Any) -> str:
    """A few distinct values, for a message."""
    distinct = pd.unique(np.asarray(values, object))[:_VALUES_SHOWN]
    return ", ".join(repr(v[:_LONGEST_VALUE]) if isinstance(v, str) else label(v)[:_LONGEST_VALUE] for v in distinct)


@dataclass
class Exists(Rule):
    """The table has a column."""

    column: str
    columns: Collection[str]

    def expectation(self) -> tuple[str, dict[str, Any]]:
        return "expect_column_to_exist", {"column": self.column}

    def holds(self) -> bool:
        return self.column in self.columns

    def complaint(self) -> str:
        return f"The data has no column {self.column!r}. {suggestion(self.column, self.columns)}"


@dataclass
class EnoughRows(Rule):
    """The table has at least `least` rows."""

    rows: int
    least: int

    def expectation(self) -> tuple[str, dict[str, Any]]:
        return "expect_table_row_count_to_be_between", {"min_value": self.least}

    def holds(self) -> bool:
        return self.rows >= self.least

    def complaint(self) -> str:
        if not self.rows:
            return "The table has no rows. Check the source."
        return f"The table has {self.rows:,} rows, and min_rows is {self.least:,}. Check the source, or lower min_rows."

    def metrics(self) -> dict[str, float]:
        return {"rows": float(self.rows)}


@dataclass
class ColumnRule(Rule):
    """A rule on values. `view` says how they were computed from `column`, and is empty if they are its own."""

    column: str
    values: Any
    view: str
    way_out: str

    @property
    def name(self) -> str:
        """The values' name in the batch."""
        return f"{self.column} ({self.view})" if self.view else self.column

    def batch(self) -> dict[str, Any]:
        return {self.name: self.values} if self.view else {}


@dataclass
class Filled(ColumnRule):
    """At most a share of the values is missing."""

    most: float = 0.0

    @cached_property
    def _missing(self) -> int:
        return int(np.count_nonzero(pd.isna(self.values)))

    @property
    def _mostly(self) -> float:
        return round(1 - self.most, 12)  # 1 - 0.7 is above 0.3 in binary

    def expectation(self) -> tuple[str, dict[str, Any]]:
        return "expect_column_values_to_not_be_null", {"column": self.name, "mostly": self._mostly}

    def holds(self) -> bool:
        rows = len(self.values)
        return not rows or (rows - self._missing) / rows >= self._mostly

    def complaint(self) -> str:
        rows = len(self.values)
        share = self._missing / rows
        return f"Column {self.column!r} is missing in {self._missing:,} of {rows:,} rows ({share:.1%}). {self.way_out}"

    def metrics(self) -> dict[str, float]:
        return {f"share missing: {self.column}": self._missing / max(len(self.values), 1)}


@dataclass
class Unique(ColumnRule):
    """No value occurs twice. The values are never shown."""

    @cached_property
    def _repeated(self) -> int:
        return 0 if self.values.is_unique else int(self.values.dropna().duplicated(keep=False).sum())

    def expectation(self) -> tuple[str, dict[str, Any]]:
        return "expect_column_values_to_be_unique", {"column": self.name}

    def holds(self) -> bool:
        return not self._repeated

    def complaint(self) -> str:
        return f"{self._repeated:,} rows share their value of the key {self.column!r} with another row. {self.way_out}"

    def metrics(self) -> dict[str, float]:
        return {"rows with a repeated key": float(self._repeated)}


@dataclass
class Bounded(ColumnRule):
    """An array of numbers, not all NaN, stays on one side of a bound."""

    side: Literal["min", "max"]
    bound: float
    strict: bool = False
    private: bool = False

    def _beyond(self, values: Any) -> Any:
        beyond = values < self.bound if self.side == "min" else values > self.bound
        return beyond | (values == self.bound) if self.strict else beyond

    def expectation(self) -> tuple[str, dict[str, Any]]:
        arguments = {"column": self.name, f"{self.side}_value": self.bound, f"strict_{self.side}": self.strict}
        return f"expect_column_{self.side}_to_be_between", arguments

    def holds(self) -> bool:
        return not self._beyond((np.fmin if self.side == "min" else np.fmax).reduce(self.values))

    def complaint(self) -> str:
        wrong = self.values[self._beyond(self.values)]
        where = f"{'at or ' * self.strict}{'below' if self.side == 'min' else 'above'} {label(self.bound)}"
        shown = "" if self.private else f", such as {examples(wrong)}"
        return f"Column {self.column!r} is {where} in {counted(len(wrong), 'row')}{shown}. {self.way_out}"


@dataclass
class LevelRule(ColumnRule):
    """A rule on the labels of a series."""

    @cached_property
    def labels(self) -> pd.Categorical:
        """Each row's label, with no category that does not occur."""
        codes, distinct = pd.factorize(self.values)
        merged, texts = pd.factorize(np.array([label(value) for value in distinct], object))
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(texts, dtype="str"))

    @cached_property
    def seen(self) -> set[str]:
        """The labels that occur."""
        distinct = self.values.unique()
        return {label(value) for value in distinct[~pd.isna(distinct)]}

    def batch(self) -> dict[str, Any]:
        return {self.name: self.labels}


@dataclass
class Among(LevelRule):
    """Every label is one of `levels`."""

    levels: tuple[str, ...]
    private: bool = False

    def expectation(self) -> tuple[str, dict[str, Any]]:
        return "expect_column_distinct_values_to_be_in_set", {"column": self.name, "value_set": list(self.levels)}

    def holds(self) -> bool:
        return self.seen.issubset(self.levels)

    def complaint(self) -> str:
        wrong = self.labels[~self.labels.isin(self.levels) & self.labels.notna()]
        shown = "" if self.private else f", such as {examples(wrong)}"
        return (
            f"Column {self.column!r} is not one of {listing(self.levels)} in {counted(len(wrong), 'row')}{shown}. "
            f"{self.way_out}"
        )


@dataclass
class LevelCount(LevelRule):
    """There are at least two labels, and at most `most`."""

    most: int

    def expectation(self) -> tuple[str, dict[str, Any]]:
        arguments = {"column": self.name, "min_value": 2, "max_value": self.most}
        return "expect_column_unique_value_count_to_be_between", arguments

    def holds(self) -> bool:
        return 2 <= len(self.seen) <= self.most

    def complaint(self) -> str:
        shown = f", such as {examples(self.labels.categories)}" if self.seen else ""
        return f"Column {self.column!r} has {counted(len(self.seen), 'different value')}{shown}. {self.way_out}"


@dataclass
class Faultless(ColumnRule):
    """A mask of faulty rows is all False. `fault` describes them, and is called only if there are some."""

    fault: Callable[[], str]

    def expectation(self) -> tuple[str, dict[str, Any]]:
        return "expect_column_sum_to_be_between", {"column": self.name, "max_value": 0}

    def holds(self) -> bool:
        return not self.values.any()

    def complaint(self) -> str:
        return f"{self.fault()} {self.way_out}".strip()

    def batch(self) -> dict[str, Any]:
        return {self.name: self.values.view(np.int8)}
