"""What goes with the outcome besides the design: its trials, its offset, its exposure and its stratum."""

from dataclasses import replace
from hashlib import blake2b

import numpy as np
import pandas as pd

from gapfit.design.formula import Factor, Formula
from gapfit.expressions import backquote
from gapfit.models import family_for
from gapfit.models.base import Response
from gapfit.study import Study
from gapfit.table import Column, Table


def as_share(formula: Formula, trials: str | None) -> Formula:
    """The model of a count of events as one of their share of the `trials`, unless it is so already."""
    if not (trials and (events := formula.outcome)) or ("trials", trials) in events.arguments:
        return formula
    label = events.label if events.expression.column else f"({events.label})"
    share = Factor(f"{label} / {trials}", f"({events.source}) / {backquote(trials)}", arguments=(("trials", trials),))
    return replace(formula, outcome=share)


def with_shares(table: Table, share: Factor) -> Table:
    """The table with the outcome that `as_share` gave, which is blank where there is no trial."""
    columns = {**table.columns, share.label: Column(share.label, minimum=0.0, maximum=1.0)}
    return Table(columns, {**table.values, share.label: np.array(share.expression.evaluate(table))}, table.n_rows)


def response_of(study: Study, formula: Formula, table: Table, outcome: str | None) -> Response:
    """The `outcome` column with all that the study and the formula put beside it."""

    def numbers(name: str | None) -> np.ndarray | None:
        return table.numbers(name) if name else None

    exposure, offset = numbers(study.exposure), formula_offset(formula, table)
    if exposure is not None:
        offset = np.log(exposure) if offset is None else offset + np.log(exposure)
    return Response(
        y=table[outcome] if outcome else np.zeros(table.n_rows),
        levels=table.columns[outcome].levels if outcome else (),
        offset=offset,
        weights=numbers(study.weights or study.trials),
        event=numbers(study.event),
        cluster=pd.factorize(table[study.cluster])[0] if study.cluster else None,
        group=table[formula.random.group].astype(np.intp) if formula.random else None,
        exposure=exposure,
        trials=numbers(study.trials),
        stratum=_stratum_ids(formula.strata, table) if formula.strata else None,
        implied_exposure=exposures(study, formula, table) if offset_is_exposure(study, formula) else None,
    )


def formula_offset(formula: Formula, table: Table) -> np.ndarray | None:
    """The sum of the formula's `offset()` terms, shape (n,), if it has any."""
    terms = [factor.expression.numbers(table) for factor in formula.offsets]
    return np.sum(terms, axis=0) if terms else None


def offset_is_exposure(study: Study, formula: Formula) -> bool:
    """Whether rates are per unit of exp(offset), as with `offset(log(years))`.

    They are if the family could take an `exposure`, and nothing else says how large a row is. Beside an exposure,
    weights or trials, an offset is taken for a known effect, such as a fixed discount.
    """
    is_sized = study.exposure or study.weights or study.trials
    return bool(formula.offsets) and not is_sized and "exposure" in family_for(study).roles


def exposures(study: Study, formula: Formula, table: Table) -> np.ndarray:
    """Each row's exposure, shape (n,), which is 1 if the study has none."""
    if offset_is_exposure(study, formula) and (offset := formula_offset(formula, table)) is not None:
        return np.exp(offset)
    return table.numbers(study.exposure) if study.exposure else np.ones(table.n_rows)


def row_sizes(study: Study, formula: Formula, table: Table) -> np.ndarray:
    """Each row's part of the book, shape (n,): its exposure times its weight or trials."""
    weights = study.weights or study.trials
    return exposures(study, formula, table) * (table.numbers(weights) if weights else 1.0)


def _stratum_ids(strata: tuple[Factor, ...], table: Table) -> np.ndarray:
    """A hash of each row's levels. Unlike their codes, it is the same in a table that has other levels."""
    total = np.zeros(table.n_rows, np.int64)
    for factor in strata:
        ids = {
            code: int.from_bytes(blake2b(f"{factor.source}={level}".encode(), digest_size=6).digest())
            for code, level in factor.levels(table).items()
        }
        total += pd.Series(factor.expression.evaluate(table)).map(ids).fillna(0).to_numpy(np.int64)
    return total
