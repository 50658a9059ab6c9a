"""A column's values as the model would read them, for checks that must not assume that they are readable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.design.formula import spell_out
from gapfit.design.model_frame import derived_columns, require_columns
from gapfit.errors import DataError
from gapfit.expressions import expression
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import label
from gapfit.table import Column, Table, is_number
from gapfit.validation.rules import Faultless, examples


@dataclass
class CheckedColumn:
    """A column of the source, or an expression of some. `view` is empty for the former."""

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

    @property
    def numbers_view(self) -> str:
        """The `view` of a rule on `numbers`."""
        return self.view if self._plain else "as numbers"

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
        """Whether any value is a number."""
        return not np.isnan(self.numbers).all()

    @property
    def is_boolean(self) -> bool:
        """Whether the levels are False and True, in that order."""
        if self._plain or self.declared.levels not in (None, ("False", "True")):
            return False
        return {"False", "True"}.issuperset(map(label, self.series.dropna().unique()))

    def such_as(self, rows: np.ndarray) -> str:
        """The count and a few values of the rows in a mask."""
        shown = "" if self.private else f", such as {examples(self.series[rows])}"
        return f"in {counted(rows.sum(), 'row')}{shown}"

    def no_text(self) -> Faultless:
        """The rule that every value can be read as a number."""
        text = np.zeros(len(self.series), bool)
        if not self._plain:
            text = np.isnan(self.numbers) & self.series.notna().to_numpy()
        return Faultless(
            self.name,
            text,
            "is text",
            "Correct the values, or declare them in missing_codes.",
            lambda: f"Column {self.name!r} must be numeric, but holds text {self.such_as(text)}.",
        )

    def numeric(self) -> Faultless:
        """The rule that the model takes the values for numbers, rather than for the codes of levels."""
        rule, declared = self.no_text(), self.declared
        taken = declared.type == "numeric" or (not declared.type and not declared.levels and is_number(self.series))
        if taken or not rule.holds():
            return rule
        return Faultless(
            self.name,
            self.series.notna().to_numpy(),
            "is a level",
            "Declare it with type: numeric, and no levels.",
            lambda: f"Column {self.name!r} must be numeric, but it is read as categorical.",
        )


def evaluate(source: str, frame: pd.DataFrame, study: Study) -> np.ndarray:
    """An expression's values, or a `GapfitError` if the table cannot give them."""
    spelled = expression(spell_out(expression(source), derived_columns(study)))
    require_columns(frame, spelled.variables)
    columns = {name: Column.learn(name, frame[name], study.column(name)) for name in spelled.variables}
    return spelled.evaluate(Table.encode(frame, columns))
