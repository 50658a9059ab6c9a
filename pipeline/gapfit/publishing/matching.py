"""A stored version beside a challenger: which of the challenger's rows it knows, and how it does on them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit.evaluation.comparison.labelled import as_compared
from gapfit.evaluation.predicted import losses_of
from gapfit.publishing.challenger import PREDICTS, Challenger
from gapfit.publishing.release import Release
from gapfit.scoring import Scorer
from gapfit.table import Table

_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Rival:
    """A version's release and the hashes of its training rows. Its arrays are over the challenger's examples."""

    challenger: Challenger
    version: str
    release: Release
    rows: pd.DataFrame

    @cached_property
    def _met(self) -> np.ndarray:
        """For every row of the table: 1 if it had an outcome in training, 0 if it had none, -1 if it was not there."""
        ids = self.challenger.row_ids(self.release.key, self.release.columns)
        met = np.full(self.challenger.table.n_rows, -1, np.int8)
        rows = self.rows if self.rows["id"].is_monotonic_increasing else self.rows.sort_values("id")
        known, labelled = rows["id"].to_numpy(), rows["labelled"].to_numpy(np.int8)
        for start in range(0, 0 if ids is None else len(ids), _AT_ONCE):
            assert ids is not None
            order = start + np.argsort(ids[start : start + _AT_ONCE])  # a search for sorted values stays in the cache
            places = np.searchsorted(known, ids[order]).clip(max=len(known) - 1)
            met[order] = np.where(known[places] == ids[order], labelled[places], -1)
        return met

    @cached_property
    def _labelled(self) -> np.ndarray:
        met, table = self._met, self.challenger.table
        return met[np.searchsorted(table.places, self.challenger.examples.places)] if table.is_sharded else met

    @property
    def new_in_table(self) -> np.ndarray:
        """Mask of all the table's rows that it has never met."""
        return self._met < 0

    @property
    def new(self) -> np.ndarray:
        """Mask of the rows that it has never met."""
        return self._labelled < 0

    @property
    def trained_on(self) -> np.ndarray:
        """Mask of the rows that it met with an outcome."""
        return self._labelled == 1

    def beside(self, challenger: Challenger) -> "Rival":
        """The same version beside the challenger with other examples."""
        if challenger is self.challenger:
            return self
        other = replace(self, challenger=challenger)
        vars(other).update(_met=self._met)
        return other

    @property
    def unmatched(self) -> bool:
        """Whether most of its rows cannot be found, so that they may be here under other keys or values.

        Rows that the window has rolled past are not looked for.
        """
        study, due = self.challenger.run.study, len(self.rows)
        first = study.periods.span(study.partition.period)[0] if study.periods and study.partition.period else None
        if first and "period" in self.rows:
            due = int((self.rows["period"] >= np.datetime64(first).astype(int)).sum())
        return bool(2 * (~self.new_in_table).sum() < due)

    @cached_property
    def _table(self) -> Table:
        return self.release.scorer.encode(self.challenger.examples.frame)

    @cached_property
    def _scorer(self) -> Scorer:
        return as_compared(self.release.scorer, self.release.target.get(PREDICTS))

    @cached_property
    def strangers(self) -> np.ndarray:
        """Mask of the rows in groups that it lacks, if it is judged on known groups. A challenger knows them."""
        groups = self._scorer.groups
        return ~groups.knows(self._table[groups.name]) if groups else np.zeros(self._table.n_rows, bool)

    @cached_property
    def predictions(self) -> np.ndarray:
        """Its prediction for each row."""
        return self._scorer.predict(self._table)

    @cached_property
    def losses(self) -> np.ndarray:
        """Its loss on each row but the `strangers`. The two versions must have the same target."""
        scorer = self.release.scorer
        losses = losses_of(
            scorer.family, self.challenger.examples.problem.response(), self.predictions, scorer.estimate
        )
        return np.where(self.strangers, np.nan, losses)
