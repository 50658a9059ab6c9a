"""Which rows each fold holds out, and which rows train it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.core.records import Event
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence
from gapfit.errors import FitError

_FEWEST_IN_A_FOLD = 4
_STREAM = 0xF01D


@dataclass(frozen=True)
class Folds:
    """Positions in the frame, for each fold. Rows with no outcome are never held out, but they may train."""

    train: tuple[np.ndarray, ...]
    test: tuple[np.ndarray, ...]
    dependence: Dependence
    description: str
    events: tuple[Event, ...]


def make_folds(frame: pd.DataFrame, problem: Problem) -> Folds:
    """The study's folds, or `FitError` if the table is too small for them."""
    study, settings, labelled = problem.study, problem.study.comparison, problem.has_outcome
    group, dependence = settings.group or study.cluster, Dependence.of(frame, problem)
    if labelled.sum() < (fewest := _FEWEST_IN_A_FOLD * settings.folds):
        raise FitError(
            f"Only {labelled.sum():,} rows have an outcome, and {settings.folds} folds need at least {fewest}."
        )
    rng, events = np.random.default_rng([_STREAM, study.seed]), []
    if settings.time:
        how, blank = f"in order of {settings.time!r}, each trained on earlier rows only", "are left out"
    elif group:
        how, blank = f"that keep each {group!r} together", "count as groups of one"
    else:
        how = "drawn at random"
    if (column := settings.time or group) and (count := frame[column].isna().sum()):
        events.append(Event("folds", f"{count:,} rows have no {column!r}, so they {blank} in the comparison.", column))

    if not (splits := dependence.split(problem.family.strata(problem.response()), labelled, settings.folds, rng)):
        raise FitError(f"{column!r} has too few different values to hold any rows out.")
    train, test = zip(*splits, strict=True)
    if max(map(len, train)) > settings.max_rows:
        train = tuple(np.sort(rng.permutation(rows)[: settings.max_rows]) for rows in train)
        message = f"Each fold is trained on a random {settings.max_rows:,} rows at most (comparison.max_rows)."
        events.append(Event("rows_capped", message))
    description = f"{sum(map(len, test)):,} rows were held out in {counted(len(test), 'fold')} {how}."
    return Folds(train, test, dependence, description, tuple(events))
