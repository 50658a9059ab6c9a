"""The columns that raise a row's prediction most, in words: `DEBTINC is missing`, `DELINQ is 3`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core import limits
from gapfit.design.new_rows import NewRows, holes_in
from gapfit.errors import StudyError
from gapfit.expressions import expression
from gapfit.scoring.shapley import INTERCEPT
from gapfit.study.columns import reason_column, special_code
from gapfit.table import Column, Table

if TYPE_CHECKING:
    from gapfit.scoring.scorer import Scorer

_ROUNDING = 1e-9  # of a row's contributions together; one that is smaller is zero but for rounding
_DIGITS = 6


def require_count(count: int) -> None:
    """Refuse what is no number of reasons."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 0 <= count <= limits.REASONS:
        raise StudyError(f"reasons is {count!r}. Give a whole number from 0 to {limits.REASONS}.")


def top_reasons(
    scorer: "Scorer",
    table: Table,
    new: NewRows,
    contributions: Mapping[str, np.ndarray],
    presence: Mapping[str, np.ndarray],
    count: int,
) -> list[pa.Array]:
    """`count` arrays of text, the strongest reason first. A row with fewer reasons has empty text for the rest.

    `presence` has the parts of the contributions that any value would have. Where that is all of a rise, the value is
    not to blame, and the reason says so.
    """
    family, n = scorer.family, table.n_rows
    names = [name for name in contributions if name != INTERCEPT]
    sign = -1.0 if family.link == "inverse" else family.risk(np.ones(1))[0] if family.support.censored else 1.0
    rises = np.column_stack([np.zeros(n), *(sign * contributions[name] for name in names)])
    # Rounded, so that equal contributions keep the formula's order whatever their last bits are.
    scale = _ROUNDING * sum(map(np.abs, rises.T), np.abs(contributions[INTERCEPT]))
    with np.errstate(invalid="ignore"):
        rises = np.nan_to_num(np.round(rises / scale[:, None]), copy=False)
    chosen = np.empty((count, n), np.int16)
    for best in chosen:
        best[:] = rises.argmax(axis=1)  # the column of zeros comes first, and stands for no reason
        rises[np.arange(n), best] = 0

    texts, places, total = [pa.array([""])], np.zeros(count * n, np.intp), 1
    ends = np.cumsum(np.bincount(chosen.ravel(), minlength=len(names) + 1))
    for name, cells in zip(names, np.split(np.argsort(chosen.ravel(), kind="stable"), ends[:-1])[1:], strict=True):
        if len(cells):
            rows = cells % n
            own = contributions[name][rows] - (presence[name][rows] if name in presence else 0.0)
            which, sentences = _described(scorer, table, new, name, rows, sign * own <= scale[rows] / 2)
            texts.append(sentences)
            places[cells], total = total + which, total + len(sentences)
    every = pa.concat_arrays([text.cast(pa.large_string()) for text in texts])
    return [every.take(each) for each in places.reshape(count, n)]


def _described(
    scorer: "Scorer", table: Table, new: NewRows, name: str, rows: np.ndarray, any_value: np.ndarray
) -> tuple[np.ndarray, pa.Array]:
    """What some rows hold in a column: each one's place among the sentences, and those."""
    column, values = table.columns[name], table[name][rows]
    phrases = ["is infinite" if column.is_numeric else "is a new level", "does not apply", "is missing"]
    which = np.where(np.isinf(values), 0, 1 + holes_in(table, name)[rows])
    if (why := reason_column(name)) in table.columns:
        has_code = np.isfinite(reasons := table[why][rows]) & (which == 2)
        which[has_code] = len(phrases) + reasons[has_code]
        codes = scorer.missing_codes.get(name, ())
        phrases += [f"is missing ({special_code(codes, each)})" for each in table.columns[why].levels]
    holes = phrases[2:]
    phrases += [f"{phrase}, and was filled in" for phrase in holes]
    which[(which >= 2) & (scorer.rule != "coding" or _first_time(new, name)[rows])] += len(holes)
    known = np.isfinite(values)
    codes, distinct = pd.factorize(values[known])
    which[known] = len(phrases) + codes
    if column.is_numeric:
        written = _written(column, distinct)
    else:
        levels = (column.levels[int(code)] for code in distinct)
        written = pa.array([f'"{level}"' if level.lower() == "missing" else level for level in levels], pa.string())
    blanks = pa.array([f"{name} {phrase}" for phrase in phrases])
    said = [blanks, pc.binary_join_element_wise(f"{name} is", written, " ")]
    if (any_value := any_value & known).any():
        which[any_value] += len(distinct)
        said.append(pc.binary_join_element_wise(said[1], "rather than blank", " "))
    return which, pa.concat_arrays(said)


def _first_time(new: NewRows, name: str) -> np.ndarray:
    """Mask of the rows with a hole that the model has no indicator for, and so cannot read as evidence."""
    mask = np.zeros(new.table.n_rows, bool)
    for source, unresolved in new.unresolved.items():
        mask[unresolved.holes] |= name in expression(source).variables
    return mask & ~new.indicated(name)


def _written(column: Column, values: np.ndarray) -> pa.Array:
    """Dates, or numbers to six digits. No digit before the decimal point is rounded away."""
    if column.time == "date":
        return pa.array(np.floor(values).astype(np.int32), pa.date32()).cast(pa.string())
    digits = np.floor(np.log10(np.abs(values), out=np.zeros(len(values)), where=values != 0)) + 1
    power = 10.0 ** np.clip(_DIGITS - digits, 0, 300)
    text = pa.array(np.round(values * power) / power + 0.0).cast(pa.string())
    return pc.binary_join_element_wise(text, "days", " ") if column.time else text
