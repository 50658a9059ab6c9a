"""What is unusual in a row that is scored: a first-time hole, a new level, a value far from all training rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gapfit.design.new_rows import NewRows, holes_in
from gapfit.errors import StudyError
from gapfit.expressions import expression
from gapfit.scoring.offsets import offset_label, offset_values
from gapfit.table import Table

if TYPE_CHECKING:
    from gapfit.scoring.scorer import Scorer


def flag_texts(scorer: "Scorer", table: Table, rows: NewRows, *, groups: bool = True) -> np.ndarray:
    """Each row's remarks as one text, shape (n,). `groups` says whether to remark on a mixed model's groups."""
    flags = np.full(table.n_rows, "", object)
    for message, where in row_flags(scorer, table, rows, groups):
        flags[where] += np.where(flags[where] == "", message, f"; {message}").astype(object)
    return flags


def row_flags(scorer: "Scorer", table: Table, rows: NewRows, with_groups: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each remark with the rows that it is about, as positions or as a mask."""
    for name in scorer.predictors:
        if scorer.rule == "refuse":
            yield f"{name}: blank, so {scorer.variant} gives no score", holes_in(table, name)
        elif scorer.rule != "coding" and name not in scorer.incomplete:
            yield f"{name}: first-time hole", holes_in(table, name)
    for source, unresolved in rows.unresolved.items():
        parsed, holes = expression(source), unresolved.holes
        name = parsed.text(str)
        if scorer.rule != "coding":  # then only structural blanks are left to remark on
            holes = holes[~np.any([holes_in(table, each)[holes] for each in parsed.variables], axis=0)]
        if len(holes):
            unmarked = [np.isnan(table[each]) & ~rows.indicated(each) for each in parsed.variables]
            holes = holes[np.any(unmarked, axis=0)[holes]]
        yield f"{name}: first-time hole", holes
        if parsed.column is None:
            fault = "unseen level" if scorer.coding.derived_levels(source) else "undefined"
            yield f"{name}: {fault}", unresolved.strange
        else:
            yield f"{name}: {'infinite' if table.columns[name].is_numeric else 'unseen level'}", unresolved.strange
    for name in scorer.predictors:
        if name in scorer.fences:
            (low, high), values = scorer.fences[name], table[name]
            yield (
                f"{name}: far outside the training range",
                np.isfinite(values) & ((values < low) | (values > high)),
            )
    if scorer.diverged:
        for name, mask in scorer.diverged.rows(scorer.family, scorer.design(rows), scorer.estimate).items():
            yield f"{name}: no estimate, so its effect is shrunk", mask
    for part in scorer.coding.parts:
        if len(part.blanks) > 1 and not scorer.scorecard:  # which gives each column its own bin of blanks
            yield f"{part.label}: only some of them are", rows.indicator(part) % 1 > 0
    if with_groups and (groups := scorer.groups):
        blank = np.isnan(table[groups.name])
        yield f"{groups.name}: blank, so it has no group effect", blank
        yield f"{groups.name}: new group, so its effect is zero", ~blank & ~groups.knows(table[groups.name])
    for source in scorer.offset_terms:
        yield (
            f"{offset_label(source)}: blank or not finite, so there is no score",
            np.isnan(offset_values(source, rows.table)),
        )
    if scorer.where and scorer.columns.keys() >= set((condition := expression(scorer.where)).variables):
        with suppress(StudyError):  # it names a level that no training row had, and an unseen level has its own flag
            yield f"not among the rows where {condition.text(str)}", condition.evaluate(table) == 0
    if scorer.exposure:
        yield f"{scorer.exposure}: no exposure, so the score is for one unit", ~is_exposure(table[scorer.exposure])


def is_exposure(values: np.ndarray) -> np.ndarray:
    """Mask of the values that an exposure can have."""
    return np.isfinite(values) & (values >= 0)
