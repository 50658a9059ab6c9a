"""The kinds of rule. Each is one Great Expectations expectation, the same test in NumPy, and a complaint.

Most are expectations on an aggregate, since those that map over rows copy the whole batch.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.formats import counted, data_rows
from gapfit.design.formula import spell_out
from gapfit.design.model_frame import derived_columns, require_columns
from gapfit.errors import DataError, listing, private, suggestion
from gapfit.expressions import expression
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import label
from gapfit.table import Column, Table, is_number

_VALUES_SHOWN = 5
_LONGEST_VALUE = 40


@dataclass(frozen=True)
class Rule:
    """An expectation, whether it `holds`, and the `complaint` that says what is wrong if it does not.

    `views` are the columns that it reads and the source does not have. `metrics` are worth plotting from run to run.
    """

    expectation: str
    arguments: dict[str, Any]
    holds: bool
    complaint: str
    views: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)

    def on(self, column: str, view: str, values: Any) -> "Rule":
        """The rule about some values. `view` says how they come from `column`, and is empty if they are its own."""
        name = f"{column} ({view})" if view else column
        return replace(self, arguments={"column": name, **self.arguments}, views={name: values} if view else {})


def examples(values: Any) -> str:
    """A few distinct values, for a message."""
    distinct = pd.unique(np.asarray(values, object))[:_VALUES_SHOWN]
    return ", ".join(repr(v[:_LONGEST_VALUE]) if isinstance(v, str) else label(v)[:_LONGEST_VALUE] for v in distinct)


def in_rows(wrong: np.ndarray, shown: str = "") -> str:
    """How many rows a mask has, and which are the first."""
    rows = np.flatnonzero(wrong)
    return f"in {counted(len(rows), 'row')}{shown} ({data_rows(rows)})"


def exists(column: str, columns: Collection[str]) -> Rule:
    complaint = "" if column in columns else f"The data has no column {column!r}. {suggestion(column, columns)}"
    return Rule("expect_column_to_exist", {"column": column}, not complaint, complaint)


def enough_rows(rows: int, least: int) -> Rule:
    complaint = f"The table has {rows:,} rows, and min_rows is {least:,}. Check the source, or lower min_rows."
    if not rows:
        complaint = "The table has no rows. Check the source."
    rule = Rule("expect_table_row_count_to_be_between", {"min_value": least}, rows >= least, complaint)
    return replace(rule, metrics={"rows": float(rows)})


def faultless(column: str, view: str, faulty: np.ndarray, complaint: str) -> Rule:
    """A mask of faulty rows is all False."""
    rule = Rule("expect_column_sum_to_be_between", {"max_value": 0}, not faulty.any(), complaint)
    return rule.on(column, view, faulty.view(np.int8))


@dataclass
class CheckedColumn:
    """A column of the source, or an expression of some. `view` is empty for the former.

    Nothing here assumes that its values are readable. A `private` column's values are never shown.
    """

    name: str
    series: pd.Series
    declared: ColumnSettings
    view: str = ""
    private: bool = False

    @classmethod
    def of(cls, name: str, frame: pd.DataFrame, study: Study) -> "CheckedColumn":
        """A source or derived column, or a `GapfitError` if the table cannot give it."""
        declared = study.column(name)
        if declared.derived:
            return cls(name, pd.Series(evaluate(declared.derived, frame, study)), declared, "computed")
        require_columns(frame, [name])
        return cls(name, frame[name], declared, private=name == study.key)

    @cached_property
    def _plain(self) -> bool:
        return self.series.dtype in (np.float64, np.int64)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The values as numbers, with NaN for text."""
        if self._plain:
            return self.series.to_numpy()
        try:
            return Column(self.name).encode(self.series)
        except DataError:
            return pd.to_numeric(self.series.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)

    @property
    def has_numbers(self) -> bool:
        return not np.isnan(self.numbers).all()

    @property
    def is_boolean(self) -> bool:
        """Whether the levels are False and True, in that order."""
        if self._plain or self.declared.levels not in (None, ("False", "True")):
            return False
        return {"False", "True"}.issuperset(map(label, self.series.dropna().unique()))

    @cached_property
    def labels(self) -> pd.Categorical:
        """Each row's label, with no category that does not occur."""
        codes, distinct = pd.factorize(self.series)
        merged, texts = pd.factorize(np.array([label(value) for value in distinct], object))
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(texts, dtype=TEXT))

    def such_as(self, values: Any, wrong: np.ndarray) -> str:
        """How many rows a mask has, the first ones' numbers and, but for what is stored, a few of their values."""
        rows = np.flatnonzero(wrong)
        shown = "" if self.private else private(f", such as {examples(np.asarray(values[rows]))}")
        return in_rows(wrong, shown)

    def filled(self, way_out: str, most: float = 0.0) -> Rule:
        """At most a share of the values is missing."""
        rows, missing = len(self.series), len(blank := np.flatnonzero(self.series.isna()))
        share, mostly = missing / max(rows, 1), round(1 - most, 12)  # 1 - 0.7 is above 0.3 in binary
        return Rule(
            "expect_column_values_to_not_be_null",
            {"mostly": mostly},
            not rows or (rows - missing) / rows >= mostly,
            f"Column {self.name!r} is missing in {missing:,} of {rows:,} rows ({share:.1%}): {data_rows(blank)}. "
            f"{way_out}",
            metrics={f"share missing: {self.name}": share},
        ).on(self.name, self.view, self.series)

    def unique(self, way_out: str) -> Rule:
        """No value occurs twice. The values are never shown."""
        rows = np.flatnonzero([] if self.series.is_unique else self.series.duplicated(keep=False) & self.series.notna())
        repeated, which = len(rows), data_rows(rows)
        complaint = f"{repeated:,} rows share their value of the key {self.name!r} with another row: {which}. {way_out}"
        rule = Rule("expect_column_values_to_be_unique", {}, not repeated, complaint)
        return replace(rule, metrics={"rows with a repeated key": float(repeated)}).on(
            self.name, self.view, self.series
        )

    def bounded(self, side: Literal["min", "max"], bound: float, way_out: str, *, strict: bool = False) -> Rule:
        """The numbers, which must not all be NaN, stay on one side of a bound."""
        beyond = self.numbers < bound if side == "min" else self.numbers > bound
        wrong = beyond | (self.numbers == bound) if strict else beyond
        where = f"{'at or ' * strict}{'below' if side == 'min' else 'above'} {label(bound)}"
        return Rule(
            f"expect_column_{side}_to_be_between",
            {f"{side}_value": bound, f"strict_{side}": strict},
            not wrong.any(),
            f"Column {self.name!r} is {where} {self.such_as(self.numbers, wrong)}. {way_out}",
        ).on(self.name, self.view if self._plain else "as numbers", self.numbers)

    def among(self, levels: tuple[str, ...], way_out: str) -> Rule:
        """Every label is one of `levels`."""
        wrong = ~self.labels.isin(levels) & self.labels.notna()
        complaint = (
            f"Column {self.name!r} is not one of {listing(levels)} {self.such_as(self.labels, wrong)}. {way_out}"
        )
        rule = Rule(
            "expect_column_distinct_values_to_be_in_set", {"value_set": list(levels)}, not wrong.any(), complaint
        )
        return rule.on(self.name, "as levels", self.labels)

    def level_count(self, most: int, way_out: str) -> Rule:
        """There are at least two labels, and at most `most`."""
        seen = self.labels.categories
        shown = private(f", such as {examples(seen)}") if len(seen) else ""
        return Rule(
            "expect_column_unique_value_count_to_be_between",
            {"min_value": 2, "max_value": most},
            2 <= len(seen) <= most,
            f"Column {self.name!r} has {counted(len(seen), 'different value')}{shown}. {way_out}",
        ).on(self.name, "as levels", self.labels)

    def no_text(self) -> Rule:
        """Every value can be read as a number."""
        text = np.isnan(self.numbers) & self.series.notna().to_numpy()
        fault = f"Column {self.name!r} must be numeric, but holds text {self.such_as(self.series.array, text)}."
        return faultless(self.name, "is text", text, f"{fault} Correct the values, or declare them in missing_codes.")

    def numeric(self) -> Rule:
        """The model takes the values for numbers, rather than for the codes of levels."""
        rule, declared = self.no_text(), self.declared
        taken = declared.type == "numeric" or (not declared.type and not declared.levels and is_number(self.series))
        if taken or not rule.holds:
            return rule
        fault = f"Column {self.name!r} must be numeric, but it is read as categorical."
        levels = self.series.notna().to_numpy()
        return faultless(self.name, "is a level", levels, f"{fault} Declare it with type: numeric, and no levels.")


def evaluate(source: str, frame: pd.DataFrame, study: Study) -> np.ndarray:
    """An expression's values, or a `GapfitError` if the table cannot give them."""
    spelled = expression(spell_out(expression(source), derived_columns(study)))
    require_columns(frame, spelled.variables)
    columns = {name: Column.learn(name, frame[name], study.column(name)) for name in spelled.variables}
    return spelled.evaluate(Table.encode(frame, columns))
