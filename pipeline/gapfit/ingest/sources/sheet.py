"""A source's cells, to be gone through more than once: in memory if they are few, else in chunks on disk."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from gapfit.core.progress import tell
from gapfit.core.spill import Spill
from gapfit.ingest.sources.cells import as_text, block_of, concat_blocks, rebatched


class Sheet:
    """Rows in chunks of `chunk_rows`, or in one if that is None. A column has the same type in every chunk.

    Iterating gives the chunks.
    """

    def __init__(self, blocks: Iterable[pa.Table], chunk_rows: int | None = None) -> None:
        self.chunk_rows = chunk_rows
        self.sizes: list[int] = []
        self._spill: Spill | None = None
        self._columns: list[list[pa.ChunkedArray | int]] = []
        types: list[set[pa.DataType]] = []
        blocks = (block for block in blocks if len(block))
        if (first := next(blocks, None)) is None:
            return
        blocks, first = chain([first], blocks), None
        for chunk in rebatched(blocks, chunk_rows) if chunk_rows else [concat_blocks(list(blocks))]:
            if not self.sizes:
                self._columns, types = [[] for _ in chunk.columns], [set() for _ in chunk.columns]
            elif not self._spill:
                self._spill = Spill()
                self._columns = [[self._kept(cells)] for (cells,) in self._columns]
            for kept, seen, cells in zip(self._columns, types, chunk.columns, strict=True):
                kept.append(self._kept(cells))
                seen.add(cells.type)
            self.sizes.append(len(chunk))
            if self._spill:
                tell(f"read {len(self):,} rows")
        for at, seen in enumerate(types):
            if len(seen) > 1:
                self._columns[at] = self._alike(at, seen)

    def _kept(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | int:
        return self._spill.put(block_of([cells])) if self._spill else cells

    def _alike(self, at: int, types: set[pa.DataType]) -> list[pa.ChunkedArray | int]:
        """A column in the type that holds all of `types`, or else as text, as `concat_blocks` would give it."""
        try:
            schemas = [pa.schema({"cells": kind}) for kind in sorted(types, key=str)]
            common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            return [self._kept(cells.cast(common)) for cells in self.column(at)]
        except pa.ArrowException:
            return [self._kept(as_text(cells.to_pylist())) for cells in self.column(at)]

    def __len__(self) -> int:
        return sum(self.sizes)

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.chunk, range(len(self.sizes)))

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self._columns)

    @property
    def is_long(self) -> bool:
        """Whether it has several chunks."""
        return len(self.sizes) > 1

    @property
    def starts(self) -> list[int]:
        """The position of each chunk's first row."""
        return np.cumsum([0, *self.sizes[:-1]]).tolist()

    def _cells(self, kept: pa.ChunkedArray | int) -> pa.ChunkedArray:
        return self._spill.get(kept).column(0) if self._spill else kept

    def chunk(self, number: int) -> pa.Table:
        """One chunk, with all the columns."""
        return block_of([self._cells(kept[number]) for kept in self._columns])

    def column(self, at: int) -> Iterator[pa.ChunkedArray]:
        """One column, a chunk at a time."""
        return map(self._cells, self._columns[at])

    def whole_column(self, at: int) -> pa.ChunkedArray:
        """One column, all in memory."""
        return pa.concat_tables(block_of([cells]) for cells in self.column(at)).column(0)

    def release(self, at: int) -> None:
        """Free the memory of a column that will not be read again."""
        self._columns[at] = []

    def rows(self, positions: np.ndarray) -> Iterator[pa.Table]:
        """The rows at some ascending positions, a chunk's at a time."""
        starts = self.starts
        for number, own in enumerate(np.split(positions, np.searchsorted(positions, starts[1:]))):
            if len(own):
                yield self.chunk(number).take(own - starts[number])

    def head(self, count: int, columns: Iterable[int] | None = None) -> pa.Table:
        """The first rows of some columns, or of all."""
        chunks = sum(start < count for start in self.starts)
        kept = self._columns if columns is None else [self._columns[at] for at in columns]
        return pa.concat_tables(block_of([self._cells(each[n]) for each in kept]) for n in range(chunks)).slice(
            0, count
        )
