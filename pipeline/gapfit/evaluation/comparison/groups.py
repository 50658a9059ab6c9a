"""Folds for a mixed model, which may be asked about more rows of the groups that it knows, or about new groups."""

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence, Split
from gapfit.models.grouping import determines

Splits = list[Split]

_FEWEST_GROUPS = 100  # in a sample of a large table; with fewer, the variance between them is poorly known


def mixed_splits(
    problem: Problem, dependence: Dependence, rng: np.random.Generator, counts: np.ndarray | None
) -> tuple[Splits, str | None]:
    """Each fold's training and held-out rows, and the column whose values they keep together, if any.

    For known groups, each group's rows are dealt out over the folds, unless the study ties some of them together.
    """
    study, settings, groups = problem.study, problem.study.comparison, problem.response().group
    assert groups is not None and dependence.groups is not None
    kept: str | None = settings.group or study.cluster
    holds_whole_groups = determines(groups, dependence.groups)
    if settings.predicts == "new" and not holds_whole_groups:
        dependence, kept = Dependence(groups, dependence.times), study.group
    elif settings.predicts != "new" and holds_whole_groups and not settings.group:
        dependence, kept = Dependence(None, dependence.times), None
    return dependence.split(groups, problem.has_outcome, settings.folds, rng, counts), kept


def whole_groups(splits: Splits, groups: np.ndarray, most: int, rng: np.random.Generator) -> Splits:
    """The folds within a random sample of groups, so that each trains on about `most` rows.

    A sample of rows would leave each group only a few, and so understate what its effect is worth.
    """
    sizes, share = np.bincount(groups), most / max(len(train) for train, _, _ in splits)
    order = rng.permutation(np.flatnonzero(sizes))
    count = max(int(np.searchsorted(sizes[order].cumsum(), share * len(groups))), _FEWEST_GROUPS)
    chosen = np.isin(groups, order[:count])
    sampled = [Split(train[chosen[train]], test[chosen[test]], held) for train, test, held in splits]
    return sampled if all(len(train) and len(test) for train, test, _ in sampled) else splits


def known_share(splits: Splits, groups: np.ndarray) -> float:
    """The share of the held-out rows whose group has rows in their fold's training."""
    return float(np.concatenate([np.isin(groups[test], groups[train]) for train, test, _ in splits]).mean())
