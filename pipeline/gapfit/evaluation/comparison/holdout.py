"""One named test set in place of folds."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.core.records import Event
from gapfit.design.formula import spell_out
from gapfit.design.model_frame import Problem, derived_columns, require_columns
from gapfit.design.splitting import Split
from gapfit.errors import DataError, StudyError, listing
from gapfit.expressions import expression
from gapfit.table import Column, Table

PUBLISHED = "The coefficients and the published model are fitted to all the rows, these too."

_FEWEST_ROWS = 4


def holdout_split(frame: pd.DataFrame, problem: Problem) -> tuple[Split, tuple[Event, ...]]:
    """The rows that train and those that `comparison.holdout` names. A row that it leaves open does neither."""
    rule, labelled = str(problem.study.comparison.holdout), problem.has_outcome
    holds = held_out(frame, problem, rule)
    train, test = holds == 0, (holds == 1) & labelled
    if (held := int(test.sum())) < _FEWEST_ROWS or (rest := int((train & labelled).sum())) < _FEWEST_ROWS:
        found = f"holds out {held:,}" if held < _FEWEST_ROWS else f"leaves {rest:,} to train on"
        raise DataError(
            f"Of the {counted(int(labelled.sum()), 'row')} with an outcome, comparison.holdout ({rule}) {found}. "
            f"Each side needs at least {_FEWEST_ROWS}. Change the rule, or remove it to use folds."
        )
    events = []
    if count := int(np.isnan(holds).sum()):
        message = f"A blank leaves {rule} open in {counted(count, 'row')}, which the comparison leaves out."
        events.append(Event("folds", message))
    return Split(np.flatnonzero(train), np.flatnonzero(test)), tuple(events)


def held_out(frame: pd.DataFrame, problem: Problem, rule: str) -> np.ndarray:
    """1 where the rule holds, 0 where it does not, and NaN where a blank leaves it open."""
    study = problem.study
    try:
        parsed = expression(spell_out(expression(rule), derived_columns(study)))
        require_columns(frame, parsed.variables)
        outcomes = {*problem.formula.variables, study.event}.difference(problem.formula.predictors)
        if leaked := outcomes.intersection(parsed.variables):
            raise StudyError(f"It reads the outcome {listing(leaked)}, so it would be no fair test. Use other columns.")
        columns = {name: Column.learn(name, frame[name], study.column(name)) for name in parsed.variables}
        table = Table.encode(frame, columns)
        holds = table.numbers(parsed.column) if parsed.column else parsed.evaluate(table)
        if not np.isin(holds[~np.isnan(holds)], (0, 1)).all():
            raise StudyError("It must be a condition, such as quarter == 4.")
    except (StudyError, DataError) as error:
        raise type(error)(f"In comparison.holdout ({rule}): {error.marked}") from None
    return holds


def as_trained(problem: Problem, frame: pd.DataFrame, train: np.ndarray) -> Problem:
    """The problem with its predictors' levels learned from the training rows alone. Any other level is a new one."""
    table, study = problem.table, problem.study
    columns, values = dict(table.columns), dict(table.values)
    kept = {problem.outcome, *study.roles.values()}
    fresh = Problem.bind(frame.iloc[train], study, problem.modelled).table.columns
    for name in (name for name in problem.modelled if name not in kept and not columns[name].is_numeric):
        if name in fresh and fresh[name].levels and fresh[name].levels != columns[name].levels:
            code = {level: float(code) for code, level in enumerate(fresh[name].levels)}
            recoded = np.array([*(code.get(level, np.inf) for level in columns[name].levels), np.nan])
            unseen = [level for level in columns[name].levels if level not in code]
            values[name] = recoded[np.nan_to_num(values[name], nan=-1).astype(np.intp)]
            columns[name] = replace(fresh[name], absent=(*fresh[name].absent, *unseen))
    return replace(problem, table=Table(columns, values, table.n_rows))
