"""The counts of blanks, holes and patterns in every row of a table, added up a shard at a time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.ingest import Raw
from gapfit.profiling import patterns
from gapfit.profiling.mask import MissingnessMask
from gapfit.study.columns import reason_column


@dataclass(frozen=True)
class Counts:
    """As `Profile` describes them. `order` has the positions of the incomplete columns, fewest holes first."""

    n_complete: int
    missing: np.ndarray
    not_applicable: np.ndarray
    by_row: np.ndarray
    order: np.ndarray
    both: np.ndarray
    commonest: tuple[np.ndarray, np.ndarray, int]
    gap_map: np.ndarray
    block_starts: np.ndarray
    reasons: pd.DataFrame


def count_holes(raw: Raw, mask: MissingnessMask, modelled: set[str]) -> Counts:
    """Count in every shard. `mask` is the first's, and a row is complete if no `modelled` column has a hole."""
    names, blanked = mask.names, set(raw.tokens["column"])
    some = np.flatnonzero([name in blanked for name in names])  # the columns that may have a hole
    in_model = [name in modelled for name in names]
    starts = _block_starts(raw, mask)
    missing, blanks, by_row = (
        np.zeros(len(names), np.int64),
        np.zeros(len(names), np.int64),
        np.zeros(len(names) + 1, np.int64),
    )
    both, found = np.zeros((len(some), len(some)), np.int64), patterns.Patterns(len(raw.shards))
    in_blocks, block_rows = np.zeros((len(starts), len(names)), np.int64), np.zeros(len(starts), np.int64)
    n_complete, reasons = raw.n_rows, Counter[tuple[str, str]]()
    for number, rows in enumerate(raw.each("counting the holes of")):
        blank, holes = mask.among(rows.frame) if number else (mask.blank, mask.holes)
        missing += np.count_nonzero(holes, axis=1)
        blanks += np.count_nonzero(blank, axis=1)
        n_complete -= int(holes[in_model].any(axis=0).sum())
        by_row += np.bincount(holes.sum(axis=0, dtype=np.int32), minlength=len(by_row))
        both += patterns.count_both_missing(own := holes[some])
        found.add(own, rows.places)
        edges = np.append(np.searchsorted(rows.places, starts), len(rows.frame))
        block_rows += np.diff(edges)
        for block in range(len(starts)):
            in_blocks[block] += holes[:, edges[block] : edges[block + 1]].sum(axis=1)
        for name in names:
            for reason in mask.study.column(name).reasons if reason_column(name) in rows.frame else ():
                reasons[name, reason] += int((rows.frame[reason_column(name)] == reason).sum())
    order = np.argsort(missing, kind="stable")[np.count_nonzero(missing == 0) :]
    within, (top, top_counts, n_patterns) = np.searchsorted(some, order), found.commonest()
    types = {"column": TEXT, "reason": TEXT, "count": "int64"}
    return Counts(
        n_complete,
        missing,
        blanks - missing,
        by_row,
        order,
        both[np.ix_(within, within)],
        (np.ascontiguousarray(top[:, within]), top_counts, n_patterns),
        in_blocks / block_rows[:, None],
        np.cumsum(block_rows) - block_rows,
        pd.DataFrame([(*key, count) for key, count in reasons.items()], columns=list(types)).astype(types),
    )


def _block_starts(raw: Raw, mask: MissingnessMask) -> np.ndarray:
    """The position of the first row of each block of the map of holes."""
    if mask.study.where is None:
        return patterns.block_starts(raw.n_rows)
    starts = raw.first.places[patterns.block_starts(len(raw.frame))]  # the positions have gaps, which these rows show
    starts[:1] = 0
    return starts
