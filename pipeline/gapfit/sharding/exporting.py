"""Write a sharded table's completed tables in the source's order, by way of the disk and not of memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core.progress import counting
from gapfit.core.spill import Piles
from gapfit.imputation import Imputed
from gapfit.imputation.completed import completed_frame, export_long
from gapfit.sharding.design import ShardedTable
from gapfit.sharding.imputing import on_run

_PLACE = "\0place"


@dataclass(frozen=True)
class ShardedImputations:
    """A variant's completed tables, which can only be written out."""

    table: ShardedTable
    imputed: Imputed

    @property
    def m(self) -> int:
        """The number of imputations."""
        return self.imputed.m

    def export(self, path: str | PathLike[str], style: str = "r") -> None:
        """See `Imputations.export`."""
        export_long(self._pieces, self.m, path, style)

    def _pieces(self, number: int) -> Iterator[pd.DataFrame]:
        """Each shard's rows are dealt onto piles of neighbouring places, and each pile is then sorted."""
        shards, parts, imputed = self.table.shards, self.imputed.shards, self.imputed
        runs = [part.run for part in parts] or shards.singly
        piles, span = Piles(count := len(shards.handles)), self.table.places[-1] + 1  # the sample reaches near the end
        for k, run in counting(enumerate(runs), len(runs), f"completing table {number}: shard"):
            problem = shards.bind((rows := shards.rows(run)).frame)
            table = (
                on_run(imputed, parts[k], number - 1).complete(problem.table, 0) if number and parts else problem.table
            )
            frame = completed_frame(rows.frame, problem, table, self.table.survey.witnesses)
            frame = frame.assign(**{_PLACE: rows.places})
            piles.add(
                pa.Table.from_pandas(frame, preserve_index=False), np.minimum(rows.places * count // span, count - 1)
            )
        for pile in (pile for pile in map(piles.get, range(count)) if pile is not None):
            yield pile.to_pandas().sort_values(_PLACE).drop(columns=_PLACE)
