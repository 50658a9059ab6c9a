"""Choose each factor's reference level, once for a whole table, so that all its variants and folds share it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.design.formula import Factor, Formula
from gapfit.design.response import offset_is_exposure, row_sizes
from gapfit.errors import StudyError, suggestion
from gapfit.study import Study
from gapfit.table import Table

LARGEST = "largest"
"""The `reference` that stands for the level with the largest total of `row_sizes`."""


def with_references(
    formula: Formula, study: Study, table: Table, rows: np.ndarray, sizes: Mapping[str, pd.Series] | None = None
) -> tuple[Formula, tuple[Event, ...]]:
    """The formula with the `reference` that the study declares for each factor. Only a mask of `rows` counts.

    If they stand for a larger table, `sizes` are its `level_sizes`.
    """
    sizes = level_sizes(formula, study, table, rows) if sizes is None else sizes
    chosen, events, used = dict[Factor, Factor](), [], set[str]()
    for factor in formula.factors:
        name = _declaring_column(factor, study)
        if name is None or not (levels := factor.levels(table)):
            continue
        used.add(name)
        wanted = str(study.column(name).reference)
        code = _named(wanted, factor, levels)
        if code is None and wanted == LARGEST:
            own, measure = sizes[factor.label], _measure(study, formula)
            code = int(own.idxmax()) if len(own) else -1  # of equal ones, the first
            message = f"The reference level of {factor.label!r} is {levels.get(code)!r}, which has the most {measure}."
            events += [Event("reference", message, name)] * (code in levels)
        elif code is None:
            if wanted not in (study.column(name).levels or ()):
                raise StudyError(
                    f"The reference of {name!r} is {wanted!r}, which is no level of {factor.label}. "
                    f"{suggestion(wanted, [*levels.values(), LARGEST])} If these rows merely lack it, list it among "
                    "the column's `levels`."
                )
            message = f"{name!r} is never {wanted!r}, so its reference level is {next(iter(levels.values()))!r}."
            events.append(Event("reference", message, name, warns=True))
        chosen[factor] = replace(factor, reference=code)
    _require_used(study, formula, used)

    def rebased(terms: Iterable[tuple[Factor, ...]]) -> tuple[tuple[Factor, ...], ...]:
        return tuple(tuple(chosen.get(factor, factor) for factor in term) for term in terms)

    random = formula.random and replace(formula.random, slopes=rebased(formula.random.slopes))
    return replace(formula, terms=rebased(formula.terms), random=random), tuple(events)


def _declaring_column(factor: Factor, study: Study) -> str | None:
    """The column whose `reference` is a factor's: its own, derived or not, or else the one that it cuts."""
    inputs = factor.expression.variables
    names = (factor.label, *(inputs if factor.expression.bands and len(inputs) == 1 else ()))
    return next((name for name in names if study.column(name).reference is not None), None)


def _named(wanted: str, factor: Factor, levels: dict[int, str]) -> int | None:
    """The code of the level with this label. A number also names a level of equal value, or the band that holds it."""
    codes = {level: code for code, level in levels.items()}
    if wanted in codes:
        return codes[wanted]
    if np.isnan(number := _number(wanted)):
        return None
    if bands := factor.expression.bands:
        return int(bands.codes(np.array(number)))
    return next((code for level, code in codes.items() if _number(level) == number), None)


def _number(text: str) -> float:
    with suppress(ValueError):
        return float({"False": "0", "True": "1"}.get(text, text))
    return np.nan


def level_sizes(formula: Formula, study: Study, table: Table, rows: np.ndarray) -> dict[str, pd.Series]:
    """For each factor whose `reference` is the largest level, each level's size in a mask of rows, by its code."""
    sizes = {}
    for factor in formula.factors:
        name = _declaring_column(factor, study)
        if name is not None and study.column(name).reference == LARGEST and factor.levels(table):
            values = factor.expression.evaluate(table)
            own = rows & np.isfinite(values)
            codes, which = np.unique(values[own], return_inverse=True)
            sizes[factor.label] = pd.Series(np.bincount(which, row_sizes(study, formula, table)[own]), codes)
    return sizes


def _measure(study: Study, formula: Formula) -> str:
    """What `row_sizes` counts, in words."""
    names = filter(None, (study.exposure, study.weights, study.trials))
    return " times ".join(map(repr, names)) or ("exposure" if offset_is_exposure(study, formula) else "rows")


def _require_used(study: Study, formula: Formula, used: set[str]) -> None:
    """Refuse a `reference` that a column of the model would go without. Other columns may serve other models."""
    outcome = formula.outcome and formula.outcome.label
    modelled = {*formula.predictors, *(factor.label for factor in formula.factors)}
    for name in (name for name, column in study.columns.items() if column.reference is not None and name not in used):
        if name == outcome:
            raise StudyError(f"The outcome {name!r} takes no `reference`. Declare its `levels`: the first is the base.")
        if name in modelled:
            raise StudyError(
                f"{name!r} has a `reference`, but the formula takes it as a number, which has no levels. Declare its "
                f"type as categorical, or band it with cut({name}, [...])."
            )
