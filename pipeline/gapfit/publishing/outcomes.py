"""Signs that the feed of outcomes is broken. A model fits such data well enough, so its loss would not tell."""

from collections.abc import Mapping

import numpy as np

from gapfit.core.formats import number, percent
from gapfit.publishing.baseline import Baseline, ColumnBaseline
from gapfit.publishing.drift import FEWEST_CELLS, fisher
from gapfit.table import Column

_GROSS_ODDS = 4.0
"""From 9% to 28%, or from 20% to 6%. A recession that doubles or trebles a rate stays below it."""

_LOST_SHARE = 0.1


def outcome_shift(
    training: Baseline, found: Mapping[str, Baseline], columns: Mapping[str, Column], significance: float
) -> str | None:
    """Say so if, among the rows that have an outcome, the odds of some kind have moved grossly and significantly."""
    tests = [
        (name, rows, kind, before, now)
        for rows, current in found.items()
        for name, column in current.columns.items()
        for kind, before, now in _kinds(columns[name], training.columns[name], column)
    ]
    for name, rows, kind, before, now in reversed(tests):
        odds = [(some + 0.5) / (total - some + 0.5) for some, total in (before, now)]
        share = before[0] / before[1]
        gross = max(odds) >= _GROSS_ODDS * min(odds) and abs(now[0] - share * now[1]) >= FEWEST_CELLS
        if gross and fisher(before, now) < significance / len(tests):
            return (
                f"The outcome has shifted: {name} is {kind} in {percent(now[0] / now[1])} of the {now[1]:,} {rows} "
                f"that have one, against {percent(share)} in training."
            )
    return None


def _kinds(
    column: Column, before: ColumnBaseline, now: ColumnBaseline
) -> list[tuple[str, tuple[int, int], tuple[int, int]]]:
    """Each level or, for numbers, those above the middle decile: its rows and all rows, before and now."""
    if column.is_numeric:
        cut = int(np.abs(np.cumsum(before.counts)[:-1] / sum(before.counts) - 0.5).argmin())
        bins = {f"above {number(before.cuts[cut])}": slice(cut + 1, None)}
    else:
        bins = {level: slice(code, code + 1) for code, level in enumerate(column.levels)}
    return [
        (kind, (sum(before.counts[some]), sum(before.counts)), (sum(now.counts[some]), sum(now.counts)))
        for kind, some in bins.items()
    ]


def lost_outcomes(had: np.ndarray, has: np.ndarray, *, keyed: bool) -> str | None:
    """Say so if many of the champion's rows have lost their outcome. The masks are over the rows that it knows.

    With no key, equal rows may have changed places, so only the net loss counts.
    """
    lost = int((had & ~has).sum() if keyed else had.sum() - has.sum())
    if lost >= max(FEWEST_CELLS, _LOST_SHARE * had.sum()):
        return f"{lost:,} of the {int(had.sum()):,} rows that had an outcome in training now have none."
    return None
