"""What a coefficient of a level or a blank is compared with, and how many rows each side has."""

import numpy as np
import pandas as pd

from gapfit.design import Coding, Part
from gapfit.expressions import expression
from gapfit.fitting.fits import Fitter

LEVEL_COLUMNS = ("level_rows", "reference", "reference_rows")
FEWEST_ROWS = 5
"""A level or a kind of blank with fewer rows is not called significant: its test would rest on one row's luck."""


def too_few_rows(coefficients: pd.DataFrame) -> pd.Series:
    """Which coefficients compare two sets of rows, either of which has fewer than `FEWEST_ROWS`."""
    return (coefficients.reindex(columns=["level_rows", "reference_rows"]) < FEWEST_ROWS).any(axis=1)


def as_tested(coefficients: pd.DataFrame) -> pd.DataFrame:
    """Pooled coefficients without the p-values and intervals of those that have too few rows."""
    few = too_few_rows(coefficients)
    untested = ("p_value", "conf_low", "conf_high", "ratio_low", "ratio_high")
    return coefficients.assign(**{name: coefficients[name].mask(few) for name in untested})


def level_rows(fitter: Fitter, coding: Coding) -> pd.DataFrame:
    """`LEVEL_COLUMNS` for each design column. A product takes the rarest of its levels, and of its references."""
    counts = fitter.total(_part_rows, coding)
    references: dict[str | None, int] = {}
    for index, part in enumerate(coding.parts):
        if part.level is not None:
            references.setdefault(part.source, index)
    columns, rows = {frozenset(term.parts) for term in coding.terms}, []
    for term in coding.terms:
        against = {
            reference: None
            for index in term.parts
            for source in (coding.parts[index].source, *_blank_levels(coding.parts[index]))
            if (reference := references.get(source)) is not None
            and frozenset({*term.parts} - {index} | {reference}) not in columns
        }
        own, theirs = (min((counts[k] for k in ks if k in counts), default=np.nan) for ks in (term.parts, against))
        rows.append((own, ":".join(coding.parts[index].label for index in against), theirs))
    return pd.DataFrame(rows, columns=list(LEVEL_COLUMNS))


def _blank_levels(indicator: Part) -> list[str]:
    """The factors of which an indicator is one more level. A cut's blank is set against the mean, like a number's."""
    return [each.source for each in indicator.blanks if not expression(each.source).bands]


def _part_rows(fitter: Fitter, coding: Coding) -> dict[int, float]:
    """How many fitted rows are seen to have each level and each kind of blank. A count, or trials, are so many."""
    table = fitter.problem.table.take(fitter.rows)
    weights = fitter.problem.response(table).weights if fitter.weighting.counts or fitter.problem.study.trials else None
    by_level: dict[str, pd.Series] = {}

    def count(part: Part) -> float:
        if part.source is None:
            mask = part.blanks[0].mask(table)
            return mask.sum() if weights is None else weights[mask].sum()
        if part.source not in by_level:
            each = pd.Series(1.0 if weights is None else weights, range(table.n_rows))
            by_level[part.source] = each.groupby(expression(part.source).evaluate(table)).sum()
        return by_level[part.source].get(part.level, 0)

    return {k: float(count(part)) for k, part in enumerate(coding.parts) if part.blanks or part.level is not None}
