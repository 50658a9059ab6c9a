"""A stored version beside a challenger: which of the challenger's rows it knows, and how it does on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit.evaluation.comparison.labelled import as_compared
from gapfit.evaluation.predicted import losses_of
from gapfit.publishing.challenger import PREDICTS, Challenger
from gapfit.publishing.release import Release
from gapfit.scoring import Scorer
from gapfit.table import Table


@dataclass(frozen=True)
class Rival:
    """A version's release and the hashes of its training rows. Each array has an entry for each row of the run."""

    challenger: Challenger
    version: str
    release: Release
    rows: pd.DataFrame

    @cached_property
    def _labelled(self) -> np.ndarray:
        """Whether a row had an outcome in training, or NaN if it was not there."""
        labelled = self.rows.set_index("id")["labelled"].astype(float)
        ids = self.challenger.row_ids(self.release.key, self.release.columns)
        return np.full(len(self.challenger.run.frame), np.nan) if ids is None else labelled.reindex(ids).to_numpy()

    @property
    def new(self) -> np.ndarray:
        """Mask of the rows that it has never met."""
        return np.isnan(self._labelled)

    @property
    def trained_on(self) -> np.ndarray:
        """Mask of the rows that it met with an outcome."""
        return self._labelled == 1

    @property
    def unmatched(self) -> bool:
        """Whether most of its rows cannot be found, so that they may be here under other keys or values.

        Rows that the window has rolled past are not looked for.
        """
        study, due = self.challenger.run.study, len(self.rows)
        first = study.periods.span(study.partition.period)[0] if study.periods and study.partition.period else None
        if first and "period" in self.rows:
            due = int((self.rows["period"] >= np.datetime64(first).astype(int)).sum())
        return bool(2 * (~self.new).sum() < due)

    @cached_property
    def _table(self) -> Table:
        return self.release.scorer.encode(self.challenger.run.frame)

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
        losses = losses_of(scorer.family, self.challenger.run.problem().response(), self.predictions, scorer.estimate)
        return np.where(self.strangers, np.nan, losses)
