"""Which rows belong together, in what order, and which columns describe a cluster rather than a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit.models.columns import add_rows
from gapfit.table import Table

COINCIDENCE = 1e-3  # the chance of a pattern among independent rows, below which they are not independent
STRAYS = 0.02  # the share of exceptions that a pattern bears


def sums_by(codes: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """The sum for each of `count` codes: shape (..., n) gives (count, ...)."""
    block = np.asarray(values, np.float64).reshape(math.prod(values.shape[:-1]), len(codes)).T
    add_rows(totals := np.zeros((count, block.shape[1])), codes, block)
    return totals.reshape(count, *values.shape[:-1])


@dataclass(frozen=True)
class Clusters:
    """The column `name` as `codes`, from 0 to `count` - 1. `constant` has the columns that describe a cluster.

    In a panel, `waves` has each row's time. It comes from the column `time`, or with none from the order of the rows.
    `echoes` pairs each column that another's last value determines, such as last year's claims, with that other.
    """

    name: str
    codes: np.ndarray
    count: int
    constant: frozenset[str] = frozenset()
    time: str | None = None
    waves: np.ndarray | None = None
    echoes: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def of(cls, table: Table, name: str, modelled: Sequence[str], outcome: str | None) -> "Clusters | None":
        """Those of the column `name`. None if it does not part the rows into real groups."""
        codes, distinct = pd.factorize(table[name], use_na_sentinel=False)
        if len(distinct) in (1, len(codes)):
            return None
        found = cls(name, codes, len(distinct))
        constant = frozenset(
            each
            for each in modelled
            if found._is_constant(
                table[each], numeric=table.columns[each].is_numeric, strays=STRAYS * (each != outcome)
            )
        )
        return replace(found, constant=constant)

    def take(self, rows: np.ndarray) -> "Clusters":
        """The same for some of the rows. The codes stay, so a cluster may be empty."""
        return replace(self, codes=self.codes[rows], waves=None if self.waves is None else self.waves[rows])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The rows in each cluster."""
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def order(self) -> np.ndarray:
        """The rows, cluster by cluster, and in a panel wave by wave."""
        return self.codes.argsort(kind="stable") if self.waves is None else np.lexsort((self.waves, self.codes))

    @cached_property
    def positions(self) -> np.ndarray:
        """How many rows of its cluster come before each row, in that `order`."""
        positions = np.empty(len(self.codes), np.intp)
        positions[self.order] = np.arange(len(positions)) - (self.sizes.cumsum() - self.sizes).repeat(self.sizes)
        return positions

    @cached_property
    def neighbours(self) -> dict[str, np.ndarray]:
        """For each row, the one just `before` it in its cluster and the one just `after` it, or -1."""
        before, after = np.full((2, len(self.codes)), -1)
        later = np.flatnonzero(self.positions[self.order])
        before[self.order[later]], after[self.order[later - 1]] = self.order[later - 1], self.order[later]
        return {"before": before, "after": after}

    def beside(self, side: str, distance: int) -> np.ndarray:
        """The same for the row that many places `before` or `after`."""
        rows = self.neighbours[side]
        return rows if distance == 1 else np.append(rows, -1)[self.beside(side, distance - 1)]

    @cached_property
    def intervals(self) -> np.ndarray:
        """In a panel, the time since each row's wave before, or NaN."""
        assert self.waves is not None
        return self.waves - np.append(self.waves, np.nan)[self.neighbours["before"]]

    def past_last(self, rows: np.ndarray) -> np.ndarray:
        """How many waves each row lies past the last of a mask of `rows` in its cluster; 0 if it does not."""
        last = np.full(self.count, -1)
        np.maximum.at(last, self.codes[rows], self.positions[rows])
        return np.maximum(self.positions - last[self.codes], 0)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each cluster's sum: shape (..., n) gives (count, ...)."""
        return sums_by(self.codes, self.count, values)

    def means(self, values: np.ndarray) -> np.ndarray:
        """The same for means, which are zero in an empty cluster."""
        return (self.sums(values).T / np.maximum(self.sizes, 1)).T

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        """Of a mask of rows, the first in each cluster."""
        first = np.full(self.count, len(rows))
        np.minimum.at(first, self.codes[rows], np.flatnonzero(rows))
        return first[self.codes] == np.arange(len(rows))

    def varies(self, values: np.ndarray) -> np.ndarray:
        """A mask of the clusters that have two different values."""
        return self.sums(np.abs(values - self._any(values)[self.codes]) > 0) > 0

    def shared(self, values: np.ndarray) -> np.ndarray:
        """For each row, its cluster's commonest value, or NaN."""
        found, rows = self._any(values), self.varies(values)[self.codes]
        counts = pd.DataFrame({"code": self.codes[rows], "value": values[rows]}).value_counts()
        commonest = counts.index.to_frame().drop_duplicates("code")
        found[commonest["code"].to_numpy(np.intp)] = commonest["value"]
        return found[self.codes]

    def _any(self, values: np.ndarray) -> np.ndarray:
        found, seen = np.full(self.count, np.nan), ~np.isnan(values)
        found[self.codes[seen]] = values[seen]
        return found

    def share_of_repeats(self, rows: np.ndarray) -> float:
        """Of the rows that repeat a cluster, the share that still do within a mask: these show how its rows differ."""
        return (rows.sum() - self.firsts(rows).sum()) / max(len(rows) - np.count_nonzero(self.sizes), 1)

    def _is_constant(self, values: np.ndarray, *, numeric: bool, strays: float) -> bool:
        """Whether no cluster has two different values, and that is no coincidence.

        Levels may differ in a share, the `strays`, of the clusters in which chance would make them. No logistic model
        is sure enough of the other clusters to stand for such a column.
        """
        seen = ~np.isnan(values)
        if not seen.any():
            return False
        varying, shares = self.varies(values).sum(), np.unique(values[seen], return_counts=True)[1] / seen.sum()
        if not varying:
            return (shares @ shares) ** (seen.sum() - self.firsts(seen).sum()) < COINCIDENCE
        if numeric and len(shares) > 2:
            return False
        sizes, counts = np.unique(self.sums(seen).clip(1), return_counts=True)
        return varying <= strays * (counts @ (1 - np.power.outer(shares, sizes).sum(axis=0)))
