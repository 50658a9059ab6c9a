"""Blanks that follow time: a column that an early fold has never seen, and random folds that hide a change."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from gapfit.design.formula import Formula
from gapfit.design.model_frame import Problem
from gapfit.errors import listing
from gapfit.evaluation.dates import as_dates
from gapfit.expressions import unknown
from gapfit.fitting import Variant

_FEWEST_VALUES = 10  # to learn a column's effect from, in a period in which it has only just begun
_PERIOD = re.compile(r"(?<![a-z])(date|week|month|quarter|year|period|vintage)$", re.IGNORECASE)
_BLOCKS = 10
_LEVEL = 0.001
_MATERIAL = 0.05  # the share of the variance of being blank that lies between the blocks


def not_begun(problem: Problem, train: np.ndarray) -> tuple[str, ...]:
    """The columns that have values, but none in a fold's training rows or, if folds follow time, hardly any."""
    fewest, labelled = _FEWEST_VALUES if problem.study.comparison.time else 1, train[problem.has_outcome[train]]
    seen = {name: ~np.isnan(problem.table[name]) for name in problem.modelled if name != problem.outcome}
    return tuple(
        name for name, mask in seen.items() if mask.any() and mask[labelled].sum() < min(fewest, len(labelled) / 2)
    )


def without(problem: Problem, names: tuple[str, ...]) -> Problem:
    """The model as it would have been before these columns existed."""
    if not names:
        return problem

    def kept(terms: tuple) -> tuple:
        return tuple(term for term in terms if all({*names}.isdisjoint(each.expression.variables) for each in term))

    formula = replace(problem.formula, terms=kept(problem.formula.terms))
    if random := formula.random:
        slopes = kept(random.slopes)
        formula = replace(formula, random=replace(random, slopes=slopes, intercept=random.intercept or not slopes))
    return replace(problem, formula=formula, modelled=tuple(name for name in problem.modelled if name not in names))


def narrowed(variant: Variant, whole: Formula, part: Formula) -> Variant:
    """The variant for a `part` of its formula: a list or mapping among its fit's options loses what is not in that."""

    def names(formula: Formula) -> set[str]:
        labels = (name for each in formula.factors for name in (each.label, each.expression.text(str)))
        return {*formula.predictors, *labels}

    gone, changes = names(whole) - names(part), dict[str, object]()
    for key, value in variant.fit_options if gone else ():
        if isinstance(value, tuple | dict):
            kept = [name for name in value if gone.isdisjoint([name, *map(str.strip, str(name).split(":"))])]
            changes[key] = {name: value[name] for name in kept} if isinstance(value, dict) else tuple(kept)
    return replace(variant, fit_options=variant.fit_options.model_copy(update=changes))


def flattery(frame: pd.DataFrame, problem: Problem) -> str | None:
    """A sentence on the predictors whose holes follow a column of times or the order of the rows, if any do."""
    holes = {name: unknown(problem.table, name) for name in problem.incomplete if name in problem.formula.predictors}
    orders = {repr(name): times for name in frame if _is_time(name, times := as_dates(frame[name]))} if holes else {}
    for what, order in (orders | {"the order of the rows": pd.Series(range(len(frame)))}).items():
        block = np.ceil(_BLOCKS * order.rank(pct=True).fillna(0).to_numpy(float)).astype(np.intp)
        level = _LEVEL / max(len(holes), 1)
        if found := [name for name, mask in holes.items() if name != what[1:-1] and _follows(mask, block, level)]:
            return (
                f"The holes in {listing(found, 3)} follow {what}, so random folds flatter `informative`: a blank may "
                "stand for a period, which new rows will not be in. To test that, set `comparison.time`."
            )
    return None


def _is_time(name: str, values: pd.Series) -> bool:
    """Dates are, and numbers that are named for a period. Holes may follow any other column without harm."""
    return values.dtype.kind == "M" or (values.dtype.kind in "iuf" and bool(_PERIOD.search(name)))


def _follows(mask: np.ndarray, block: np.ndarray, level: float) -> bool:
    """Pearson's test that every block has the same share of holes, and that the differences are large."""
    sizes, share = np.bincount(block), mask.mean()
    shares, sizes = np.bincount(block, mask)[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]
    statistic = sizes @ (shares - share) ** 2 / max(share * (1 - share), 1e-300)
    return bool(statistic > _MATERIAL * len(mask) and chdtrc(len(sizes) - 1, statistic) < level)
