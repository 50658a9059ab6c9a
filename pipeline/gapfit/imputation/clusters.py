"""Which rows belong together, and which columns describe a cluster rather than a row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit.design.model_frame import Problem
from gapfit.expressions import unknown

_COINCIDENCE = 1e-3  # the chance that a column of rows is constant within every cluster, below which it is not one


@dataclass(frozen=True)
class Clusters:
    """The column `name` as `codes`, from 0 to `count` - 1. `constant` has the columns that describe a cluster."""

    name: str
    codes: np.ndarray
    count: int
    constant: frozenset[str] = frozenset()

    @classmethod
    def of(cls, problem: Problem) -> "Clusters | None":
        """Those of a random term, else the study's `cluster`. None if it does not part the rows into real groups."""
        if not (name := problem.study.group or problem.study.cluster):
            return None
        codes, distinct = pd.factorize(problem.table[name], use_na_sentinel=False)
        if len(distinct) in (1, len(codes)):
            return None
        found = cls(name, codes, len(distinct))
        return replace(found, constant=frozenset(n for n in problem.modelled if found._is_constant(problem.table[n])))

    def take(self, rows: np.ndarray) -> "Clusters":
        """The same for some of the rows. The codes stay, so a cluster may be empty."""
        return replace(self, codes=self.codes[rows])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The rows in each cluster."""
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def order(self) -> np.ndarray:
        """The rows, cluster by cluster."""
        return self.codes.argsort(kind="stable")

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each cluster's sum: shape (..., n) gives (count, ...)."""
        each = [np.bincount(self.codes, row, self.count) for row in values.reshape(-1, len(self.codes))]
        return np.array(each).T.reshape(self.count, *values.shape[:-1])

    def means(self, values: np.ndarray) -> np.ndarray:
        """The same for means, which are zero in an empty cluster."""
        return (self.sums(values).T / np.maximum(self.sizes, 1)).T

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        """Of a mask of rows, the first in each cluster."""
        first = np.full(self.count, len(rows))
        np.minimum.at(first, self.codes[rows], np.flatnonzero(rows))
        return first[self.codes] == np.arange(len(rows))

    def shared(self, values: np.ndarray) -> np.ndarray:
        """For each row, a value that its cluster has in some row, or NaN."""
        found, seen = np.full(self.count, np.nan), ~np.isnan(values)
        found[self.codes[seen]] = values[seen]
        return found[self.codes]

    def _is_constant(self, values: np.ndarray) -> bool:
        """Whether no cluster has two different values, and that is no coincidence."""
        seen = ~np.isnan(values)
        if not seen.any() or (self.shared(values)[seen] != values[seen]).any():
            return False
        shares = np.unique(values[seen], return_counts=True)[1] / seen.sum()
        return (shares @ shares) ** (seen.sum() - self.firsts(seen).sum()) < _COINCIDENCE


def with_copies(problem: Problem, clusters: Clusters | None) -> Problem:
    """The problem after each hole in a column that describes a cluster has taken the value of another of its rows."""
    table = problem.table
    if clusters is None or not (names := clusters.constant.intersection(problem.incomplete)):
        return problem
    copied = {name: np.where(unknown(table, name), clusters.shared(table[name]), table[name]) for name in names}
    return problem.with_table(table.updated(copied))


def informs_missing_outcomes(problem: Problem) -> bool:
    """Whether some row with no outcome shares its cluster with one that has an outcome."""
    if problem.outcome not in problem.incomplete or (clusters := Clusters.of(problem)) is None:
        return False
    return not np.isnan(clusters.shared(problem.table[str(problem.outcome)])[~problem.has_outcome]).all()
