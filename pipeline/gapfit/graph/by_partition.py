"""A partitioned study on a DataFrame, in memory."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd

from gapfit.errors import FitError, GapfitError, GapfitWarning, StudyError
from gapfit.graph.choosing import ALL, choose
from gapfit.graph.stages import in_memory, used_columns
from gapfit.graph.walk import Walk, modelled_rows
from gapfit.ingest import apply_rules
from gapfit.ingest.names import respelled
from gapfit.ingest.partitions import Partitioned
from gapfit.ingest.sources.cells import frame_cells
from gapfit.ingest.sources.sheet import Sheet
from gapfit.study import Partition, Study


def divided(data: pd.DataFrame, study: Study) -> Partitioned:
    """The segment and the period of each row, with a warning of the rows that have none."""
    names = respelled(list(data.columns), study.partition_columns)
    wanted = [name in study.partition_columns for name in names]
    cells = frame_cells(data.loc[:, wanted] if any(wanted) else data)
    rows = Partitioned(cells, Sheet(cells.blocks), "The DataFrame", study)
    for event in rows.left_out():
        warnings.warn(event.message, GapfitWarning, stacklevel=3)
    return rows


def walk_of(data: pd.DataFrame, rows: Partitioned, partition: Partition) -> Walk:
    """A walk over the stages for one partition's rows, which keep their index."""
    study, positions = rows.study.of(partition), rows.rows(partition)
    raw = apply_rules(data.iloc[positions], study.columns, key=study.key, only=used_columns(study))
    walk = in_memory(study, raw=modelled_rows(rows.marked(raw, partition, positions), study))
    walk.rows = positions
    return walk


class Analyses(Mapping[Any, Any]):
    """An `Analysis` for each partition, from `analyze`. Each is made on first use, and kept.

    A key is a segment, a period's first day or, in a study with both, a pair of them.

    Examples
    --------
    >>> import gapfit
    >>> book = gapfit.example.loan_book(1500).assign(branch=["east", "west"] * 750)
    >>> analyses = gapfit.analyze(book, "income ~ age", segments="branch", variants=["listwise"])
    >>> list(analyses), analyses["west"].profile().n_rows, list(analyses.tidy())[:3]
    (['east', 'west'], 750, ['segment', 'variant', 'term'])
    """

    def __init__(self, data: pd.DataFrame, rows: Partitioned, analysis: Callable[[Walk], Any]) -> None:
        self._data, self._rows, self._analysis = data, rows, analysis
        self._partitions, _ = choose(rows, period=rows.study.partition.period or (ALL if rows.study.periods else None))
        self._made: dict[Partition, Any] = {}

    def __getitem__(self, key: Any) -> Any:
        study, parts = self._rows.study, [*key] if isinstance(key, tuple) else [key]
        if len(parts) != len(study.partition_columns):
            raise KeyError(f"{key!r} names no partition. A key is like {next(iter(self))!r}.")
        try:
            chosen, _ = choose(self._rows, parts[:1] * bool(study.segments), str(parts[-1]) if study.periods else None)
        except GapfitError as error:
            raise KeyError(str(error)) from None
        if len(chosen) > 1:
            raise StudyError(f"{key!r} names several periods. Ask for one at a time.")
        return self._one(chosen[0])

    def _one(self, partition: Partition) -> Any:
        if partition not in self._made:
            self._made[partition] = self._analysis(walk_of(self._data, self._rows, partition))
        return self._made[partition]

    def __iter__(self) -> Iterator[Any]:
        keys = (tuple(each.model_dump(exclude_none=True).values()) for each in self._partitions)
        return (key if len(key) > 1 else key[0] for key in keys)

    def __len__(self) -> int:
        return len(self._partitions)

    def __repr__(self) -> str:
        return f"Analyses({list(self)})"

    def tidy(self) -> pd.DataFrame:
        """Every partition's `tidy()`, after the columns `segment` and `period`. One that fails is a warning."""
        return self._stacked(lambda analysis: analysis.tidy())

    def glance(self) -> pd.DataFrame:
        """Every partition's `glance()`, as for `tidy`."""
        return self._stacked(lambda analysis: analysis.glance())

    def relativities(self, variant: str | None = None) -> pd.DataFrame:
        """Every partition's `relativities(variant)`, as for `tidy`."""
        return self._stacked(lambda analysis: analysis.relativities(variant))

    def _stacked(self, table_of: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
        tables, failures = [], []
        for partition in self._partitions:
            try:
                table, keys = table_of(self._one(partition)), partition.model_dump(exclude_none=True)
                tables.append(table.assign(**keys)[[*keys, *table]])
            except GapfitError as error:
                failures.append(f"The partition {str(partition)!r} failed: {error}")
        if not tables:
            raise FitError("\n".join(failures))
        if failures:
            warnings.warn("\n".join(failures), GapfitWarning, stacklevel=3)
        return pd.concat(tables, ignore_index=True)
