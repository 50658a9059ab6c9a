"""The `raw` stage's result, and its builder."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.records import Array, Event, Frame
from gapfit.errors import DataError
from gapfit.ingest.blanks import Blanks
from gapfit.ingest.reading import ColumnReading, Reading, UnreadableColumn
from gapfit.ingest.sentinels import Sentinels, check_sentinels, numbers_among, one_message


@dataclass(frozen=True)
class Raw:
    """A table as it was read.

    Attributes
    ----------
    origin
        The file's name, the URL or the query; never a credential.
    tokens
        Columns `column, token, count`: the text that was read as a blank. An empty cell's token is "".
    reading
        What `batches` needs to read new data in the same way.
    periods
        In a study with `periods`, the first day of each row's period, in days since 1970.
    """

    frame: Frame
    origin: str
    tokens: Frame
    events: tuple[Event, ...]
    reading: Reading
    periods: Array | None = None


@dataclass
class RawBuilder:
    """Collects each column's reading, tokens and fault. Faults are raised at the end, all in one message."""

    only: Collection[str] | None
    events: list[Event] = field(default_factory=list)
    columns: dict[str, ColumnReading] = field(default_factory=dict)
    faults: dict[str, UnreadableColumn] = field(default_factory=dict)
    counts: list[tuple[str, str, int]] = field(default_factory=list)

    def add(self, name: str, how: ColumnReading, blanks: Blanks, missing: int) -> None:
        """Record a column that has `missing` blanks."""
        self.columns[name] = how
        self.counts += [(name, token, count) for token, count in blanks.counts(missing).items()]

    def check_shared_codes(self, frame: pd.DataFrame) -> None:
        """Look for each column's negative codes in the others, where a row or two would not give them away."""
        found = [fault.codes for fault in self.faults.values() if isinstance(fault, Sentinels)]
        every = numbers_among(chain(*found, *(how.missing for how in self.columns.values())))
        codes = {value: code for value, code in every.items() if value < 0}
        for name, how in self.columns.items():
            if codes and how.span and how.span[0] <= max(codes):
                values = frame[name].to_numpy(np.float64, na_value=np.nan)
                try:
                    check_sentinels(name, values, replace(how, span=None), dict.fromkeys(codes.values(), ""))
                except Sentinels as fault:
                    self.faults[name] = fault

    def result(self, frame: pd.DataFrame, origin: str, reading: Reading) -> Raw:
        """The finished table, unless a column that the study uses has a fault."""
        if used := {name: fault for name, fault in self.faults.items() if self.only is None or name in self.only}:
            raise DataError(one_message(used))
        unused = [
            Event("unused_fault", f"The study does not use {name!r}, so it is left as it is. {fault.recorded}", name)
            for name, fault in self.faults.items()
        ]
        names, tokens, counts = zip(*self.counts, strict=True) if self.counts else ((), (), ())
        table = {
            "column": pd.array(names, TEXT),
            "token": pd.array(tokens, TEXT),
            "count": np.array(counts, np.int64),
        }
        return Raw(frame, origin, pd.DataFrame(table, copy=False), (*self.events, *unused), reading)
