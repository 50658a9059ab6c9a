"""The user's own Great Expectations suite, judged on every row of a table, however many shards it has."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.errors import listing
from gapfit.ingest.raw import Raw, Rows, stacked
from gapfit.validation.gx import Finding, Suite, is_about_each_row, run_suite

_OF_THE_HEADER = ("expect_column_to_exist", "expect_table_column")
_COPIES = 4  # of a column, that Great Expectations may hold at once


def suite_findings(raw: Raw, suite: Suite, source_rows: np.ndarray | None) -> list[Finding]:
    """A finding for each expectation, which numbers rows as the source does.

    One that holds if it holds for each row is run on each shard. Any other, such as a mean, a quantile or a share
    under `mostly`, is run on the whole of the columns that it names, if those fit in memory.
    """
    items = suite["expectations"]
    groups: dict[tuple[str, ...] | None, list[int]] = {}
    for at, item in enumerate(items):
        by_shard = not raw.is_sharded or item["type"].startswith(_OF_THE_HEADER) or is_about_each_row(item)
        groups.setdefault(None if by_shard else _named(item, raw.frame), []).append(at)
    found: dict[int, Finding] = {}
    for names, members in groups.items():
        own = suite | {"expectations": [items[at] for at in members]}
        for rows in raw.each("running the suite on") if names is None else [_whole(raw, names, own)]:
            places = rows.places if source_rows is None else source_rows[rows.places]
            for at, finding in zip(members, run_suite(_as_objects(rows.frame), own, "SUMMARY", places), strict=True):
                found[at] = found[at] + finding if at in found else finding
    return [found[at] for at in range(len(items))]


def _named(item: dict[str, Any], frame: pd.DataFrame) -> tuple[str, ...]:
    """The columns that an expectation may read, also in its row condition."""
    arguments = item.get("kwargs", {})
    if "$PARAMETER" in json.dumps([value for key, value in arguments.items() if key.startswith(("column", "row_"))]):
        return tuple(frame)
    named = [arguments.get(key) for key in ("column", "column_A", "column_B")] + [*(arguments.get("column_list") or ())]
    condition = json.dumps(arguments.get("row_condition") or "", ensure_ascii=False)
    return tuple(n for n in frame if n in named or json.dumps(n, ensure_ascii=False)[1:-1] in condition)


def _whole(raw: Raw, names: tuple[str, ...], suite: Suite) -> Rows:
    """Some columns, with every row."""
    sample = _as_objects(raw.frame[list(names)].head(1_000))
    row_bytes = 8 + sample.memory_usage(deep=True, index=False).sum() / len(sample)
    limits.require_memory(
        _COPIES * row_bytes * raw.n_rows,
        f"Judging all {raw.n_rows:,} rows at once for the suite's {listing(i['type'] for i in suite['expectations'])}",
        "Remove that from the suite, or use an expectation on each value, without `mostly`, which runs shard by shard.",
    )
    parts = [replace(rows, frame=rows.frame[list(names)].copy()) for rows in raw.each("gathering the columns of")]
    return stacked(parts)


def _as_objects(frame: pd.DataFrame) -> pd.DataFrame:
    """To Great Expectations, only a column of objects holds values of the type `str`."""
    text = {name: object for name, kind in frame.dtypes.items() if kind in ("category", TEXT)}
    return frame.astype(text).reset_index(drop=True)
