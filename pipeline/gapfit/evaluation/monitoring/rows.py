"""The rows of an evaluation, and the groups that they fall into."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapfit.errors import DataError
from gapfit.evaluation.bands import BLANK, Bands
from gapfit.evaluation.dates import as_dates
from gapfit.evaluation.figures import HeldOut
from gapfit.evaluation.monitoring.result import ALL
from gapfit.evaluation.predicted import Predicted
from gapfit.models import Family
from gapfit.study.columns import label
from gapfit.study.partitions import Periods
from gapfit.table import Column, Table, is_number

_MOST_GROUPS = 500
_MOST_NUMBERS = 100  # with more, a column of numbers is cut into tenths
_FEW = 20
_NAMES = {"complete": "complete rows", "incomplete": "incomplete rows", "new": "new rows", "trained": "training rows"}


class Status(IntEnum):
    """Whether a row is judged, or why not."""

    JUDGED = 0
    NO_OUTCOME = 1
    UNSCORED = 2
    EXCLUDED = 3


@dataclass(frozen=True)
class Standard:
    """What one model did in training.

    Attributes
    ----------
    held_out
        Its held-out `value` and `std_error`, by kind of `rows` and `metric`.
    chance_loss, actual_over_expected
        Its loss with shuffled predictions, and its ratio on the rows that it was fitted to.
    """

    n_rows: float
    held_out: Mapping[tuple[str, str], tuple[float, float]]
    chance_loss: float | None = None
    actual_over_expected: float = 1.0


class Group(NamedTuple):
    """Some of the rows, by position among all and among the judged ones."""

    name: str
    kind: str
    rows: np.ndarray
    judged: np.ndarray


class Division(NamedTuple):
    """A code for each row's value of a column, or -1, with the names of the codes."""

    column: str
    kind: str
    names: Sequence[str]
    codes: np.ndarray


@dataclass(frozen=True)
class Rows:
    """A table's rows as some models saw them.

    Attributes
    ----------
    every
        For each row: its `status`; its `model`, as a position in `standards`, or -1; and whether it is `incomplete`,
        or was `trained` on.
    held, predicted, variance, bands
        For the judged rows alone, in the same order. See `Predicted.variance` and `by_variable`.
    told_apart
        Whether `trained` is known.
    """

    family: Family
    every: pd.DataFrame
    held: HeldOut
    predicted: Predicted
    variance: np.ndarray
    bands: Mapping[str, tuple[Sequence[str], np.ndarray]]
    standards: Sequence[Standard]
    divisions: Sequence[Division] = ()
    told_apart: bool = True

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The part of `every` that is judged."""
        return self.every[self.every["status"] == Status.JUDGED]

    def kind_of(self, judged: np.ndarray | slice) -> str:
        """Which of training's held-out rows some judged rows are to be compared with."""
        incomplete = self.judged["incomplete"].to_numpy()[judged]
        return "complete" if not incomplete.any() else "incomplete" if incomplete.all() else ALL

    def groups(self) -> Iterator[Group]:
        """All the rows; those with holes and without; new and trained ones; then each segment, period or value."""
        every = self.every
        is_judged, modelled = (every["status"] == Status.JUDGED).to_numpy(), (every["model"] >= 0).to_numpy()
        place, taken = is_judged.cumsum() - 1, {ALL, *_NAMES.values()}

        def group(name: str, kind: str, rows: np.ndarray) -> Group:
            return Group(name, kind, rows, place[rows[is_judged[rows]]])

        yield group(ALL, ALL, np.arange(len(every)))
        for column, kinds in {"incomplete": ("complete", "incomplete"), "trained": ("new", "trained")}.items():
            if (mask := every[column].to_numpy()).any():
                for kind, rows in zip(kinds, (~mask & modelled, mask), strict=True):
                    if rows.any():
                        yield group(_NAMES[kind], kind, np.flatnonzero(rows))
        for column, kind, names, codes in self.divisions:
            order = np.argsort(codes, kind="stable")
            parts = np.split(order, np.searchsorted(codes[order], np.arange(len(names))))[1:]
            for name, rows in zip(names, parts, strict=True):
                if len(rows):
                    while name in taken:
                        name = f"{column}: {name}"
                    taken.add(name)
                    yield group(name, kind, rows)


def divide(values: pd.Series, codes: np.ndarray, periods: Periods) -> Division:
    """The groups of a column whose cells are `values[codes]`: periods for dates, tenths for many numbers, else values.

    A code of -1 is a blank, and -2 a row that was not read.
    """
    name, kind, n_rows = periods.column, "value", np.count_nonzero(codes > -2)
    values = as_dates(values)
    distinct = values.nunique()
    is_many = distinct > max(n_rows / 2, _FEW)
    if values.dtype.kind == "M":
        kind, (own, numbers) = "period", pd.factorize(periods.numbers(values.to_numpy("M8[us]")), sort=True)
        names = [periods.name(number) for number in numbers]
    elif is_number(values) and (is_many or distinct > _MOST_NUMBERS):
        table = Table.encode(values.to_frame(name), {name: Column(name)})
        bands = Bands.learn(table.columns[name], table[name][codes[codes >= 0]])
        own, names = np.where(values.isna(), -1, bands.codes(table, name).astype(np.intp)), list(bands.labels)
    else:
        own, found = pd.factorize(values.astype(object), sort=True)
        names = list(map(label, found))
        if is_many:
            raise DataError(f"Most rows have a value of {name!r} to themselves, so it makes no groups. Choose another.")
    if len(names) > _MOST_GROUPS:
        advice = "Choose longer periods with `every`" if kind == "period" else "Choose a column with fewer"
        raise DataError(f"{name!r} would make {len(names):,} groups, and the most is {_MOST_GROUPS}. {advice}.")
    own = np.where((own < 0) | (own >= len(names)), len(names), own)
    return Division(name, kind, [*names, BLANK], np.r_[own, -1, len(names)][codes])
