"""The kinds of rule. Each is one Great Expectations expectation, the same test in NumPy, and a complaint.

Most are expectations on an aggregate, since those that map over rows copy the whole batch.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.formats import counted
from gapfit.design.formula import spell_out
from gapfit.design.model_frame import derived_columns, require_columns
from gapfit.errors import DataError, listing, private, suggestion
from gapfit.expressions import expression
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import label
from gapfit.table import Column, Table, is_number
from gapfit.validation.tally import VALUES_SHOWN, Tally, examples

LEVEL_COUNT = "expect_column_unique_value_count_to_be_between"

_MOST_LABELS = 10 * limits.LEVELS  # that are counted in a column which should have few


@dataclass(frozen=True)
class Rule:
    """An expectation on some rows, and the `complaint` that says from its tally what is wrong if it does not hold.

    Attributes
    ----------
    picked, values, keeps
        A mask of the rows to tally, and their values, of which the tally keeps so many.
    test
        Whether it holds, from the whole table's tally. By default it holds if no row is picked.
    unique
        A column whose repeated values pick the rows, in whichever shards they are.
    views
        The columns that it reads and the source does not have.
    metrics
        What is worth plotting from run to run.
    """

    expectation: str
    arguments: dict[str, Any]
    complaint: Callable[[Tally], str]
    picked: np.ndarray | None = None
    values: Any = None
    keeps: int = VALUES_SHOWN
    test: Callable[[Tally], bool] | None = None
    unique: pd.Series | None = None
    views: dict[str, Any] = field(default_factory=dict)
    metrics: Callable[[Tally], dict[str, float]] = lambda _: {}

    @property
    def picks_none(self) -> bool:
        """Whether none of these rows is picked."""
        return self.picked is None or not self.picked.any()

    def on(self, column: str, view: str, values: Any) -> "Rule":
        """The rule about some values. `view` says how they come from `column`, and is empty if they are its own."""
        name = f"{column} ({view})" if view else column
        return replace(self, arguments={"column": name, **self.arguments}, views={name: values} if view else {})


def in_rows(fault: str, way_out: str) -> Callable[[Tally], str]:
    """The complaint that says in which rows there is a fault."""
    return lambda found: f"{fault} {found}. {way_out}"


def exists(column: str, columns: Collection[str]) -> Rule:
    complaint = "" if column in columns else f"The data has no column {column!r}. {suggestion(column, columns)}"
    return Rule("expect_column_to_exist", {"column": column}, lambda _: complaint, test=lambda _: not complaint)


def enough_rows(least: int) -> Rule:
    def complaint(found: Tally) -> str:
        if not found.rows:
            return "The table has no rows. Check the source."
        return f"The table has {found.rows:,} rows, and min_rows is {least:,}. Check the source, or lower min_rows."

    rule = Rule("expect_table_row_count_to_be_between", {"min_value": least}, complaint)
    return replace(rule, test=lambda found: found.rows >= least, metrics=lambda found: {"rows": float(found.rows)})


def faultless(
    column: str, view: str, faulty: np.ndarray, complaint: Callable[[Tally], str], values: Any = None
) -> Rule:
    """A mask of faulty rows is all False. The complaint may show a few of their `values`."""
    rule = Rule("expect_column_sum_to_be_between", {"max_value": 0}, complaint, faulty, values)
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

    def shown(self, values: Any) -> Any:
        """Values for a complaint to show, unless they are private."""
        return None if self.private else values

    def filled(self, way_out: str, most: float = 0.0) -> Rule:
        """At most a share of the values is missing."""
        name, mostly = self.name, round(1 - most, 12)  # 1 - 0.7 is above 0.3 in binary
        return Rule(
            "expect_column_values_to_not_be_null",
            {"mostly": mostly},
            lambda found: (
                f"Column {name!r} is missing in {found.count:,} of {found.rows:,} rows "
                f"({found.count / max(found.rows, 1):.1%}): {found.which}. {way_out}"
            ),
            self.series.isna().to_numpy(),
            test=(lambda found: not found.rows or (found.rows - found.count) / found.rows >= mostly) if most else None,
            metrics=lambda found: {f"share missing: {name}": found.count / max(found.rows, 1)},
        ).on(name, self.view, self.series)

    def unique(self, way_out: str) -> Rule:
        """No value occurs twice. The values are never shown."""
        fault = f"rows share their value of the key {self.name!r} with another row"
        return Rule(
            "expect_column_values_to_be_unique",
            {},
            lambda found: f"{found.count:,} {fault}: {found.which}. {way_out}",
            test=lambda found: not found.count,
            unique=self.series,
            metrics=lambda found: {"rows with a repeated key": float(found.count)},
        ).on(self.name, self.view, self.series)

    def bounded(self, side: Literal["min", "max"], bound: float, way_out: str, *, strict: bool = False) -> Rule:
        """The numbers, which must not all be NaN, stay on one side of a bound."""
        beyond = self.numbers < bound if side == "min" else self.numbers > bound
        fault = f"Column {self.name!r} is {'at or ' * strict}{'below' if side == 'min' else 'above'} {label(bound)}"
        return Rule(
            f"expect_column_{side}_to_be_between",
            {f"{side}_value": bound, f"strict_{side}": strict},
            in_rows(fault, way_out),
            beyond | (self.numbers == bound) if strict else beyond,
            self.shown(self.numbers),
        ).on(self.name, self.view if self._plain else "as numbers", self.numbers)

    def among(self, levels: tuple[str, ...], way_out: str) -> Rule:
        """Every label is one of `levels`."""
        return Rule(
            "expect_column_distinct_values_to_be_in_set",
            {"value_set": list(levels)},
            in_rows(f"Column {self.name!r} is not one of {listing(levels)}", way_out),
            ~self.labels.isin(levels) & self.labels.notna(),
            self.shown(self.labels),
        ).on(self.name, "as levels", self.labels)

    def level_count(self, most: int, way_out: str) -> Rule:
        """There are at least two labels, and at most `most`."""
        name = self.name

        def complaint(found: Tally) -> str:
            count = "at least " * (len(found.values) == found.keeps) + counted(len(found.values), "different value")
            shown = private(f", such as {examples([*found.values])}") if found.values else ""
            return f"Column {name!r} has {count}{shown}. {way_out}"

        return Rule(
            LEVEL_COUNT,
            {"min_value": 2, "max_value": most},
            complaint,
            self.labels.notna(),
            self.labels,
            max(_MOST_LABELS, most + 1),
            lambda found: 2 <= len(found.values) <= most,
        ).on(name, "as levels", self.labels)

    def no_text(self) -> Rule:
        """Every value can be read as a number."""
        text = np.isnan(self.numbers) & self.series.notna().to_numpy()
        way_out = "Correct the values, or declare them in missing_codes."
        complaint = in_rows(f"Column {self.name!r} must be numeric, but holds text", way_out)
        return faultless(self.name, "is text", text, complaint, self.shown(self.series.array))

    def numeric(self) -> Rule:
        """The model takes the values for numbers, rather than for the codes of levels."""
        rule, declared = self.no_text(), self.declared
        taken = declared.type == "numeric" or (not declared.type and not declared.levels and is_number(self.series))
        if taken or not rule.picks_none:
            return rule
        fault = f"Column {self.name!r} must be numeric, but it is read as categorical."
        complaint = f"{fault} Declare it with type: numeric, and no levels."
        return faultless(self.name, "is a level", self.series.notna().to_numpy(), lambda _: complaint)


def evaluate(source: str, frame: pd.DataFrame, study: Study) -> np.ndarray:
    """An expression's values, or a `GapfitError` if the table cannot give them."""
    spelled = expression(spell_out(expression(source), derived_columns(study)))
    require_columns(frame, spelled.variables)
    columns = {name: Column.learn(name, frame[name], study.column(name)) for name in spelled.variables}
    return spelled.evaluate(Table.encode(frame, columns))
