"""What each variable's values, and each of its kinds of blank, contribute over a model's training rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapfit.design.new_rows import holes_in
from gapfit.scoring.scorer import Scorer
from gapfit.study.columns import reason_column, special_code
from gapfit.table import Table

VALUES = "values"

_ROWS = 2_000  # drawn at random; a kind of blank that is rare among them brings some rows of its own
_FEWEST = 20


def importance(scorer: Scorer, table: Table, weights: np.ndarray, code: int | None = None) -> pd.DataFrame:
    """A row for each variable's `values` and for each of its kinds of blank, the largest variables first.

    Everything is on the link's scale, and measured from the mean contribution of the variable's values.

    Returns
    -------
    DataFrame
        `variable, kind`; the `share` of the rows; `effect`, which for values is their mean absolute contribution
        and for blanks their mean one; and `size`, the share times the absolute effect.
    """
    sampled = np.zeros(table.n_rows, bool)
    sampled[_sample(np.arange(table.n_rows), _ROWS)] = True
    groups = {}
    for name in scorer.predictors:
        for kind, mask in _kinds(scorer, table, name):
            if share := weights[mask].sum() / weights.sum():
                mask = mask & (weights > 0)
                rows = np.flatnonzero(mask & sampled)
                groups[name, kind] = share, rows if len(rows) >= _FEWEST else _sample(np.flatnonzero(mask), _FEWEST)
    needed = np.unique(np.concatenate([np.zeros(1, np.intp), *(rows for _, rows in groups.values())]))
    found, lines = scorer.explain(table.take(needed), code), []
    centres: dict[str, float] = {}
    for (name, kind), (share, rows) in groups.items():
        own = found[name][np.searchsorted(needed, rows)]
        own = own - centres.setdefault(name, np.average(own, weights=weights[rows]))
        effect = np.average(np.abs(own) if kind == VALUES else own, weights=weights[rows])
        lines.append((name, kind, share, effect, share * abs(effect)))
    result = pd.DataFrame(lines, columns=["variable", "kind", "share", "effect", "size"])
    totals = result.groupby("variable")["size"].transform("sum").to_numpy(float)
    return result.iloc[np.argsort(-totals, kind="stable")].reset_index(drop=True)


def _sample(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, the same ones every time."""
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def _kinds(scorer: Scorer, table: Table, name: str) -> Iterator[tuple[str, np.ndarray]]:
    blank, holes = np.isnan(table[name]), holes_in(table, name)
    why = reason_column(name)
    reasons = table[why] if why in table.columns else np.full(table.n_rows, np.nan)
    yield VALUES, ~blank
    yield "missing", holes & np.isnan(reasons)
    for code, reason in enumerate(table.columns[why].levels if why in table.columns else ()):
        yield f"missing ({special_code(scorer.missing_codes.get(name, ()), reason)})", holes & (reasons == code)
    yield "not applicable", blank & ~holes
