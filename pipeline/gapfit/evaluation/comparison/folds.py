"""Which rows each fold holds out, and which rows train it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, percent
from gapfit.core.records import Event
from gapfit.design.formula import has_dot
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence, Split
from gapfit.errors import FitError, listing
from gapfit.evaluation.comparison.groups import known_share, mixed_splits, whole_groups
from gapfit.evaluation.comparison.holdout import PUBLISHED, holdout_split
from gapfit.evaluation.comparison.order import flattery, not_begun
from gapfit.fitting import variants_of
from gapfit.fitting.weights import Weighting, read_weights
from gapfit.study import Study

_FEWEST_IN_A_FOLD = 4
_STREAM = 0xF01D


@dataclass(frozen=True)
class Folds:
    """Positions in the frame, for each fold. Rows with no outcome are never held out, but they may train.

    `held` has each fold's `Split.held`, and `weighting` is read from the whole table, less any holdout.
    """

    train: tuple[np.ndarray, ...]
    test: tuple[np.ndarray, ...]
    held: tuple[np.ndarray | None, ...]
    dependence: Dependence
    weighting: Weighting
    description: str
    events: tuple[Event, ...]
    predicts: Literal["known", "new"] | None = None

    def shares(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The share of its weight with which each of a fold's training rows, and each held-out one, takes part."""
        train, test, held = self.train[fold], self.test[fold], self.held[fold]
        return (np.ones(len(train)), np.ones(len(test))) if held is None else (1 - held[train], held[test])


def make_folds(frame: pd.DataFrame, problem: Problem) -> Folds:
    """The study's folds, or `FitError` if the table is too small for them."""
    study, settings, labelled = problem.study, problem.study.comparison, problem.has_outcome
    group, dependence = settings.group or study.cluster, Dependence.of(frame, problem)
    if settings.holdout:
        return _holdout(frame, problem, dependence)
    response, weighting = problem.response(), read_weights(problem)
    counts = weighting.observations(response)
    if (labelled.sum() if counts is None else counts @ labelled) < (fewest := _FEWEST_IN_A_FOLD * settings.folds):
        raise FitError(
            f"Only {labelled.sum():,} rows have an outcome, and {settings.folds} folds need at least {fewest}."
        )
    rng, events = np.random.default_rng([_STREAM, study.seed]), []
    if response.group is None:
        splits = dependence.split(problem.family.strata(response), labelled, settings.folds, rng, counts)
    else:
        splits, group = mixed_splits(problem, dependence, rng, counts)
    if settings.time:
        how, blank = f"in order of {settings.time!r}, each trained on earlier rows only", "are left out"
    elif group:
        how, blank = f"that keep each {group!r} together", "count as groups of one"
    else:
        how = "drawn at random"
    if (column := settings.time or group) and (count := frame[column].isna().sum()):
        events.append(Event("folds", f"{count:,} rows have no {column!r}, so they {blank} in the comparison.", column))

    if not splits:
        raise FitError(f"{column!r} has too few different values to hold any rows out.")
    how = f"in {counted(len(splits), 'fold')} {how}."
    informative = any(variant.method.informative for variant in variants_of(study).values())
    if informative and not settings.time and (caution := flattery(frame, problem)):
        events.append(Event("holes_follow_time", caution))
        how += f" {caution}"
    return _described(problem, splits, dependence, weighting, how, events, rng)


def _holdout(frame: pd.DataFrame, problem: Problem, dependence: Dependence) -> Folds:
    study, (split, events) = problem.study, holdout_split(frame, problem)
    trained = min(len(split.train), study.comparison.max_rows)
    how = f"by {study.comparison.holdout}, and predicted from {counted(trained, 'other')} alone. {PUBLISHED}"
    unused = [name for name in study.comparison.columns if name not in problem.formula.variables]
    if has_dot(study.formula or ""):
        how += f" The formula's `.` leaves out {listing(unused)}." * bool(unused)
    groups, name = dependence.groups, study.comparison.group or study.cluster
    if (
        groups is not None
        and not study.group
        and (shared := np.intersect1d(groups[split.train], groups[split.test]).size)
    ):
        how += f" Both sides have rows of {counted(shared, 'level')} of {name!r}."
    weighting = read_weights(problem.with_table(problem.table.take(split.train)))
    rng = np.random.default_rng([_STREAM, study.seed])
    return _described(problem, [split], dependence, weighting, how, list(events), rng)


def _described(
    problem: Problem,
    splits: list[Split],
    dependence: Dependence,
    weighting: Weighting,
    how: str,
    events: list[Event],
    rng: np.random.Generator,
) -> Folds:
    """The folds within `max_rows`, with a sentence that says `how` their rows were held out."""
    study, settings, response = problem.study, problem.study.comparison, problem.response()
    groups, counts = response.group, weighting.observations(response)
    if groups is not None and max(len(rows) for rows, _, _ in splits) > settings.max_rows:
        splits = whole_groups(splits, groups, settings.max_rows, rng)
        count = len(np.unique(groups[np.concatenate(splits[-1][:2])]))
        events.append(
            Event("rows_capped", f"The folds have {count:,} levels of {study.group!r} (comparison.max_rows).")
        )
    train, test, held = zip(*splits, strict=True)
    if max(map(len, train)) > settings.max_rows:
        train = tuple(np.sort(rng.permutation(rows)[: settings.max_rows]) for rows in train)
        message = f"Each fold is trained on a random {settings.max_rows:,} rows at most (comparison.max_rows)."
        events.append(Event("rows_capped", message))
    tested = np.unique(np.concatenate(test))
    what = f"{len(tested):,} rows"
    if counts is not None:
        what = f"The {counts[tested].sum():,.0f} observations in {what}"
    description = f"{what} were held out {how}"
    for name, count in Counter(name for rows in train for name in not_begun(problem, rows)).items():
        message = f"{name!r} has too few values to learn from in {counted(count, 'fold')}, whose models leave it out."
        events.append(Event("not_begun", message, name))
        description += f" {message}"
    folds = Folds(train, test, held, dependence, weighting, description, tuple(events))
    return folds if groups is None else _for_groups(folds, known_share([*map(Split, train, test)], groups), study)


def _for_groups(folds: Folds, known: float, study: Study) -> Folds:
    """A mixed model's folds, which say what they predict. A share `known` of the held-out rows is in known groups."""
    asked, group = study.comparison.predicts, study.group
    if asked == "known" and not known:
        raise FitError(
            f"comparison.predicts is known, but no held-out row's {group!r} has any training row. Remove it, or "
            "remove comparison.group, comparison.time or comparison.holdout."
        )
    if asked == "new" or not known:
        said = f"It predicts new groups: no {group!r} is given its own effect."
        return replace(folds, description=f"{folds.description} {said}", predicts="new")
    said = (
        f"It predicts known groups: {percent(known)} of those rows get the effect that their {group!r} has in "
        "training. For new groups, set `comparison: {predicts: new}`."
    )
    return replace(folds, description=f"{folds.description} {said}", predicts="known")
