"""Completed tables as DataFrames, in the user's own dtypes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd

from gapfit.core.bands import Bands
from gapfit.core.dtypes import TEXT
from gapfit.core.formats import counted
from gapfit.core.records import Check, Event
from gapfit.design import Coding
from gapfit.design.formula import spell_out
from gapfit.design.model_frame import Problem, derived_columns, study_formula
from gapfit.errors import DataError, StudyError
from gapfit.expressions import expression, unknown
from gapfit.imputation.base import Imputed
from gapfit.table import Column, Table


def completed_frame(
    frame: pd.DataFrame, problem: Problem, table: Table, like: pd.DataFrame | None = None
) -> pd.DataFrame:
    """`frame` with its blanks taken from `table`, and its derived columns computed where they are blank.

    If it may lack some levels, `like` has rows with them all.
    """
    values = {name: table[name] for name in problem.modelled if name in frame}
    definitions, bands = derived_columns(problem.study), dict[str, Bands | None]()
    for name, definition in definitions.items():
        source = expression(spell_out(expression(definition), definitions))
        if table.columns.keys() >= set(source.variables):
            values[name] = source.evaluate(table)
            bands[name] = source.bands
    if problem.study.trials and (events := study_formula(problem.study).outcome) and events.expression.column:
        values[events.expression.column] = (table[str(problem.outcome)] * table.numbers(problem.study.trials)).round()
    result = frame.copy(deep=False)
    for name, column in values.items():
        if name not in frame:
            result[name] = _banded(column, cut) if (cut := bands.get(name)) else column
        elif len(rows := np.flatnonzero(frame[name].isna().to_numpy() & ~np.isnan(column))):
            cells = frame[name].array.copy()
            examples = like[name] if like is not None and name in like else frame[name]
            cells[rows] = table.columns.get(name, Column(name)).decode(column[rows], examples).array
            result[name] = pd.Series(cells, frame.index, frame[name].dtype)
    return result


def fills_in_rows(imputed: Imputed, table: Table, rows: np.ndarray) -> Imputed:
    """The same imputations for `table.take(rows)`, where `rows` are rising positions."""
    if len(rows) == table.n_rows:
        return imputed
    holes = {name: unknown(table, name) for name in imputed.fills}
    places = {name: (np.cumsum(mask) - 1)[rows[mask[rows]]] for name, mask in holes.items()}
    return replace(imputed, fills={name: fills[:, places[name]] for name, fills in imputed.fills.items()}, latents={})


def _banded(codes: np.ndarray, bands: Bands) -> pd.Categorical:
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(np.intp), list(bands.labels), ordered=True)


def informative_frame(frame: pd.DataFrame, table: Table, coding: Coding) -> pd.DataFrame:
    """Blanks as the informative coding reads them: a level, or the mean beside an indicator column."""
    frame = frame.copy(deep=False)
    for part in coding.parts:
        if part.source is None and not part.label.endswith("]"):
            frame[part.label] = part.blanks[0].mask(table).astype(np.float64)
    for name in (name for name in table.columns if name in frame and np.isnan(table[name]).any()):
        if table.columns[name].is_numeric:
            frame[name] = np.where(np.isnan(table[name]), np.nanmean(table[name]), table[name])
        else:
            frame[name] = frame[name].astype(TEXT).replace("Missing", '"Missing"').fillna("Missing")
    return frame


@dataclass(frozen=True, repr=False)
class Imputations:
    """The data once, and the cells that each of m imputations fills. `gapfit.analyze` takes it in place of data."""

    frame: pd.DataFrame
    problem: Problem
    imputed: Imputed
    labels: pd.Index | None = None
    diagnose: Callable[[Imputed], Imputed] | None = None
    variant: str = "chained"

    @property
    def m(self) -> int:
        """The number of imputations."""
        return self.imputed.m

    @property
    def choices(self) -> dict[str, str]:
        """How each column was imputed."""
        return self.imputed.choices

    @property
    def events(self) -> tuple[Event, ...]:
        """What was left out, merged or decided on the way."""
        return self.problem.events + self.imputed.events

    @property
    def traces(self) -> pd.DataFrame:
        """The mean and spread of each column's fills along each chain."""
        return self.imputed.traces

    @cached_property
    def diagnosed(self) -> Imputed:
        """The fills with their diagnostics and verdict."""
        return self.diagnose(self.imputed) if self.diagnose else self.imputed

    @property
    def diagnostics(self) -> dict[str, pd.DataFrame]:
        """The tables `self_check`, `convergence`, `distributions` and `histograms`, made on first use."""
        return self.diagnosed.diagnostics

    @property
    def checks(self) -> tuple[Check, ...]:
        """What those tables show, such as `fills_unbiased`."""
        return self.diagnosed.checks

    def complete(self, imputation: int = 0) -> pd.DataFrame:
        """One completed table: the same index, columns, dtypes and observed cells."""
        if imputation not in range(self.m):
            raise StudyError(
                f"There is no imputation {imputation!r}: choose from 0 to {self.m - 1}, or call long() for all."
            )
        return self._labelled(
            completed_frame(self.frame, self.problem, self.imputed.complete(self.problem.table, imputation))
        )

    def __len__(self) -> int:
        return self.m

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return map(self.complete, range(self.m))

    def __repr__(self) -> str:
        lines = [f"  {name}: {choice}" for name, choice in self.choices.items()]
        return "\n".join([f"{counted(self.m, 'imputation')} of {len(self.frame):,} rows", *lines])

    def long(self, style: str = "r") -> pd.DataFrame:
        """Every completed table, stacked.

        The style `r` has `.imp` and `.id`, and starts with the original data as imputation 0, as mice's
        `as.mids` wants. The style `sas` has `_Imputation_` from 1, as PROC MI writes it.
        """
        return pd.concat(_stack(self._tables, self.m, style), ignore_index=True)

    def export(self, path: str | PathLike[str], style: str = "r") -> None:
        """Write `long(style)` to a CSV or Parquet file, one table at a time.

        In CSV the style `r` writes a blank as NA, since R reads an empty cell of text as the level "".
        """
        export_long(self._tables, self.m, path, style)

    def _labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give back column labels that were not text."""
        if self.labels is None:
            return frame
        added = frame.columns[len(self.labels) :]
        return frame.set_axis(self.labels.append(added) if len(added) else self.labels, axis=1)

    def _tables(self, number: int) -> list[pd.DataFrame]:
        table = self.imputed.complete(self.problem.table, number - 1) if number else self.problem.table
        return [self._labelled(completed_frame(self.frame, self.problem, table))]


Tables = Callable[[int], Iterable[pd.DataFrame]]
"""Gives a completed table in pieces, by its number from 1. Number 0 is the data as it is."""


def _stack(tables: Tables, m: int, style: str) -> Iterator[pd.DataFrame]:
    if style not in ("r", "sas"):
        raise StudyError(f"There is no style {style!r}. Choose 'r' or 'sas'.")
    for number in range(style == "sas", m + 1):
        done = 0
        for frame in tables(number):
            ids, done = range(done + 1, done + len(frame) + 1), done + len(frame)
            front = {"_Imputation_": number} if style == "sas" else {".imp": number, ".id": ids}
            for position, (name, values) in enumerate(front.items()):
                if name in frame:
                    raise DataError(f"The data already has a column {name!r}. Rename it before exporting.")
                frame.insert(position, name, values)
            yield frame


def export_long(tables: Tables, m: int, path: str | PathLike[str], style: str) -> None:
    """Write m completed tables as `Imputations.export` does."""
    from gapfit.ingest import write_table

    write_table(_stack(tables, m, style), path, blank="NA" if style == "r" else "")
