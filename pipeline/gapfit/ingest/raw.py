"""The `raw` stage's result, and its builder."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.lazy import Held, Lazy, Made
from gapfit.core.progress import counting
from gapfit.core.records import Array, Event, Frame
from gapfit.errors import DataError
from gapfit.ingest.hashing import content_hash
from gapfit.ingest.reading import ColumnReading, Reading, UnreadableColumn
from gapfit.ingest.sentinels import Sentinels, Suspects, check_sentinels, numbers_among, one_message


@dataclass(frozen=True)
class Rows:
    """Some of a table's rows, in their order and with their index.

    Attributes
    ----------
    positions
        Each row's position in the table, from 0. None if these are all its rows.
    periods
        In a study with `periods`, the first day of each row's period, in days since 1970.
    """

    frame: Frame
    positions: Array | None = None
    periods: Array | None = None

    @property
    def places(self) -> np.ndarray:
        """The `positions`, also where these are all the rows."""
        return np.arange(len(self.frame)) if self.positions is None else self.positions

    def take(self, rows: np.ndarray) -> "Rows":
        """The rows at some positions among these."""
        positions = rows if self.positions is None else self.positions[rows]
        return Rows(self.frame.take(rows), positions, None if self.periods is None else self.periods[rows])


def stacked(parts: Sequence[Rows]) -> Rows:
    """Different rows of one table together, in its order."""
    parts = [part for part in parts if len(part.frame)] or parts[:1]
    frame, places = pd.concat([part.frame for part in parts]), np.concatenate([part.places for part in parts])
    frame.attrs = parts[0].frame.attrs
    periods = [part.periods for part in parts if part.periods is not None]
    rows = Rows(frame, places, np.concatenate(periods) if periods else None)
    return rows if (np.diff(places) > 0).all() else rows.take(np.argsort(places))


@dataclass(frozen=True)
class Shard:
    """A handle on some rows, which can be sent to a worker. `size` is None in a store from before shards."""

    size: int | None
    rows: Lazy[Rows]

    @classmethod
    def of(cls, rows: Rows) -> "Shard":
        """Rows that are in memory."""
        return cls(len(rows.frame), Held(rows))

    @classmethod
    def made_by(cls, size: int, make: Callable[[], Rows]) -> "Shard":
        """Rows that are made each time they are asked for."""
        return cls(size, Made(make))

    def __len__(self) -> int:
        return len(self.load().frame) if self.size is None else self.size

    def load(self) -> Rows:
        """The rows, which are read anew each time if they are in the store."""
        return self.rows.load()


@dataclass(frozen=True)
class Raw:
    """A table as it was read.

    Attributes
    ----------
    shards
        One for a small table, else random sets of whole clusters. All have the same dtypes and categories.
    origin
        The file's name, the URL or the query; never a credential.
    tokens
        Columns `column, token, count`: the text that was read as a blank. An empty cell's token is "".
    reading
        What `batches` needs to read new data in the same way.
    unfiltered
        In a study with `where`, a random sample of all the rows, whether they meet it or not.
    content
        The `sha256`. It may be None where `frame` holds just the rows that were read.
    """

    shards: tuple[Shard, ...]
    origin: str
    tokens: Frame
    events: tuple[Event, ...]
    reading: Reading
    unfiltered: Frame = field(default_factory=pd.DataFrame)
    content: str | None = None

    @cached_property
    def sha256(self) -> str:
        """The content hash of the typed table as it was read: of every row, before `where` and before dealing."""
        return self.content or content_hash(self.frame)

    @cached_property
    def first(self) -> Rows:
        """The first shard, which stays in memory once it is read."""
        return self.shards[0].load()

    @property
    def frame(self) -> pd.DataFrame:
        """The first shard's rows: the whole of a small table, and a random sample of a large one."""
        return self.first.frame

    @property
    def periods(self) -> np.ndarray | None:
        """The period of each row of `frame`."""
        return self.first.periods

    @property
    def is_sharded(self) -> bool:
        """Whether `frame` is only a sample."""
        return len(self.shards) > 1

    @property
    def n_rows(self) -> int:
        """The number of rows in all the shards."""
        return sum(map(len, self.shards)) if self.is_sharded else len(self.frame)

    def each(self, doing: str = "reading") -> Iterator[Rows]:
        """Every shard's rows, read one shard at a time. The progress that is told begins with `doing`."""
        for number in counting(range(len(self.shards)), len(self.shards), f"{doing} shard"):
            yield self.shards[number].load() if number else self.first

    def whole(self) -> pd.DataFrame:
        """The whole table in its own order, all in memory."""
        if not self.is_sharded:
            return self.frame
        size = 3 * self.frame.memory_usage().sum() / len(self.frame) * self.n_rows  # read, stacked and sorted
        limits.require_memory(size, f"The whole table of {self.n_rows:,} rows", "Read the study's source instead.")
        return stacked(list(self.each())).frame


@dataclass
class RawBuilder:
    """Collects each column's reading, tokens and fault. Faults are raised at the end, all in one message."""

    only: Collection[str] | None
    events: list[Event] = field(default_factory=list)
    columns: dict[str, ColumnReading] = field(default_factory=dict)
    faults: dict[str, UnreadableColumn] = field(default_factory=dict)
    counts: list[tuple[str, str, int]] = field(default_factory=list)

    def add(self, name: str, how: ColumnReading, tokens: Mapping[str, int]) -> None:
        """Record a column with the number of blanks that each token gave."""
        self.columns[name] = how
        self.counts += [(name, token, count) for token, count in tokens.items()]

    def check_shared_codes(self, suspects: Callable[[str], Suspects]) -> None:
        """Look for each column's negative codes in the others, where a row or two would not give them away."""
        found = [fault.codes for fault in self.faults.values() if isinstance(fault, Sentinels)]
        every = numbers_among(chain(*found, *(how.missing for how in self.columns.values())))
        codes = {value: code for value, code in every.items() if value < 0}
        for name, how in self.columns.items():
            if codes and how.span and how.span[0] <= max(codes):
                try:
                    check_sentinels(name, suspects(name), replace(how, span=None), dict.fromkeys(codes.values(), ""))
                except Sentinels as fault:
                    self.faults[name] = fault

    def result(self, shards: tuple[Shard, ...], origin: str, reading: Reading) -> Raw:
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
        return Raw(shards, origin, pd.DataFrame(table, copy=False), (*self.events, *unused), reading)
