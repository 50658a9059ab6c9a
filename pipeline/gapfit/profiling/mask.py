"""The missingness mask of the profiled columns. The data is not yet validated, so problems become events."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.design.formula import has_dot
from gapfit.design.model_frame import is_identifier, require_columns, study_formula
from gapfit.design.splitting import group_codes
from gapfit.errors import DataError, GapfitError, listing
from gapfit.expressions import expression
from gapfit.ingest import Raw
from gapfit.ingest.exemplars import exemplars, level_traits
from gapfit.study import Study
from gapfit.study.columns import reason_column
from gapfit.table import Column, Table
from gapfit.validation import required_columns


@dataclass(frozen=True)
class MissingnessMask:
    """Where a table's blanks and holes are, beside its encoded values.

    Attributes
    ----------
    table
        Every column but the identifiers, whose values are never looked at.
    blank, holes
        Masks of shape (columns, rows): all the blanks, and those that are not structural.
    applies
        For each `applies_when` rule, a mask of the rows where it is not false.
    clusters
        Each row's code among the study's clusters or groups, whichever are fewer. None if it names neither.
    """

    study: Study
    names: tuple[str, ...]
    table: Table
    blank: np.ndarray
    holes: np.ndarray
    applies: dict[str, np.ndarray]
    clusters: np.ndarray | None
    events: tuple[Event, ...]

    @classmethod
    def of(cls, raw: Raw, study: Study) -> "MissingnessMask":
        """The mask of the columns that the study uses, in a table's first shard."""
        events: list[Event] = []
        frame, others = raw.frame, _other_levels(raw, study)
        names = _names(frame, study, events)
        columns = {}
        blank = np.empty((len(names), len(frame)), bool)
        for position, name in enumerate(names):
            series = frame[name]
            blank[position] = series.isna()
            if name != study.key and not is_identifier(study, name, series):
                seen = pd.concat([series, others[name]]) if name in others else series
                columns[name] = Column.learn(name, seen, study.column(name))
        table = Table.encode(frame, columns)

        applies: dict[str, np.ndarray] = {}
        rules = {position: rule for position, name in enumerate(names) if (rule := study.column(name).applies_when)}
        holes = blank.copy() if rules else blank
        for position, rule in rules.items():
            try:
                applies[rule] = evaluate(rule, table) != 0
                holes[position] &= applies[rule]
            except GapfitError as error:
                message = f"All the blanks of {names[position]!r} count as holes, as its applies_when rule fails."
                events.append(Event("not_computed", f"{message} {error.recorded}", names[position]))
        units = [
            group_codes(frame[name])
            for name in dict.fromkeys([study.cluster, study.group])
            if name in frame and len(frame)
        ]
        return cls(study, names, table, blank, holes, applies, min(units, key=np.max, default=None), tuple(events))

    def among(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The masks `blank` and `holes` for other rows of the table."""
        blank = np.array([frame[name].isna() for name in self.names], bool).reshape(len(self.names), len(frame))
        read = {name for rule in self.applies for name in expression(rule).variables}
        table = Table.encode(frame, {name: self.table.columns[name] for name in read})
        holes = blank.copy() if self.applies else blank
        for position, name in enumerate(self.names):
            if (rule := self.study.column(name).applies_when) in self.applies:
                holes[position] &= evaluate(str(rule), table) != 0
        return blank, holes

    def kind(self, name: str) -> str:
        """A column's type, or "identifier"."""
        return self.table.columns[name].kind if name in self.table.columns else "identifier"


def evaluate(source: str, table: Table) -> np.ndarray:
    """An expression's values, or a `GapfitError` if the table cannot give them."""
    if lacking := [name for name in expression(source).variables if name not in table.columns]:
        raise DataError(f"Column {listing(lacking)} is not in the data, or is an identifier.")
    return expression(source).evaluate(table)


def _other_levels(raw: Raw, study: Study) -> pd.DataFrame:
    """The columns that a rule or the outcome may compare with a level, in rows that show all their levels."""
    if not raw.is_sharded:
        return pd.DataFrame()
    sources = [text for column in study.columns.values() for text in (column.applies_when, column.derived) if text]
    sources += [outcome.source] if (outcome := study_formula(study).outcome) else []
    traits = level_traits(raw.frame, study, tuple(name for text in sources for name in expression(text).variables))
    return exemplars(raw, traits).frame[list(traits)]


def _names(frame: pd.DataFrame, study: Study, events: list[Event]) -> tuple[str, ...]:
    required = required_columns(study)
    for name in required:
        try:
            require_columns(frame, [name])
        except DataError as error:
            events.append(Event("not_computed", error.recorded, name))
    used = set(frame.columns if has_dot(study.formula or ".") else required)
    used -= set(map(reason_column, study.columns))
    return tuple(name for name in frame.columns if name in used)
