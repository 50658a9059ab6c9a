"""Tables set aside on disk while a larger one is worked through.

They lie in temporary files that have no name, so the system frees them however the process ends.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core.dtypes import TEXT
from gapfit.errors import LimitError

_IN_MEMORY = 8 << 20  # bytes that are not worth a file


class Spill:
    """Arrow tables in one temporary file, which goes when this object does."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115  (closed with this object)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, table: pa.Table) -> int:
        """Set a table aside, and return its place."""
        try:
            with self._lock:
                place = self._file.seek(0, os.SEEK_END)
                if table.get_total_buffer_size() > _IN_MEMORY:
                    self._file.rollover()
                self._file.write(bytes(8))
                with pa.ipc.new_stream(self._file, table.schema) as writer:
                    writer.write_table(table)
                size = self._file.tell() - place - 8
                self._file.seek(place)
                self._file.write(size.to_bytes(8))
                self._file.flush()
        except OSError as error:
            raise LimitError(
                f"Cannot set rows aside in {tempfile.gettempdir()}: {error.strerror or error}. A long table needs "
                "about 20 bytes there for each cell. Free some space, or set TMPDIR to a larger folder."
            ) from None
        return place

    def get(self, place: int) -> pa.Table:
        """The table at a place."""
        with self._lock:
            self._file.seek(place)
            self._file.readinto(data := pa.allocate_buffer(int.from_bytes(self._file.read(8))))
        return pa.ipc.open_stream(data).read_all()


class Piles:
    """Rows sorted into `count` piles, each of which keeps the order in which they came."""

    def __init__(self, count: int) -> None:
        self._count, self._spill = count, Spill()
        self._places: list[np.ndarray] = []

    def add(self, table: pa.Table, piles: np.ndarray) -> None:
        """Put each row on the pile of that number."""
        each = rows_by_pile(piles, self._count)
        table, starts = table.take(np.concatenate(each)), np.cumsum([0, *map(len, each)])
        parts = (table.slice(start, len(rows)) for start, rows in zip(starts, each, strict=False))
        self._places.append(np.array([self._spill.put(part) if len(part) else -1 for part in parts]))

    def get(self, pile: int) -> pa.Table | None:
        """A pile's rows, if it has any."""
        parts = [self._spill.get(int(places[pile])) for places in self._places if places[pile] >= 0]
        return pa.concat_tables(parts) if parts else None


def rows_by_pile(piles: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number below `count`, the positions at which it stands, in order."""
    order = np.argsort(piles.astype(np.min_scalar_type(count)), kind="stable")  # of small integers, a radix sort
    return np.split(order, np.cumsum(np.bincount(piles, minlength=count))[:-1])


def hashed(values: pd.Series) -> np.ndarray:
    """A 64-bit hash of each value, the same on every machine, which no other row bears on."""
    values = values + 0.0 if values.dtype.kind == "f" else values  # zero has two signs
    return pd.util.hash_pandas_object(values, index=False, categorize=False).to_numpy()


class Repeats:
    """Finds the values that occur more than once in a column that comes in `count` parts. A blank is no value."""

    def __init__(self, count: int) -> None:
        self._count, self._piles = count, Piles(count)
        self._only: list[np.ndarray] = []

    def add(self, values: pd.Series, positions: np.ndarray) -> None:
        """Take a part, with the positions of its rows."""
        if self._count == 1:
            self._only = [_repeated(values, positions)]
            return
        known = values[held := values.notna().to_numpy()]
        known = known.map(lambda v: f"'{v}" if isinstance(v, str) else v) if known.dtype == object else known  # 1, "1"
        known = known if known.dtype.kind in "iufMm" else known.astype(TEXT)
        table = pa.table({"value": pa.array(known), "position": positions[held]})
        self._piles.add(table, (hashed(known) % np.uint64(self._count)).astype(np.intp))

    def found(self) -> Iterator[np.ndarray]:
        """The positions of the rows that share their value, about a part's at a time."""
        yield from self._only
        for number in range(self._count):
            if (pile := self._piles.get(number)) is not None:
                yield _repeated(pile["value"].to_pandas(), pile["position"].to_numpy())


def _repeated(values: pd.Series, positions: np.ndarray) -> np.ndarray:
    return positions[:0] if values.is_unique else positions[(values.duplicated(keep=False) & values.notna()).to_numpy()]
