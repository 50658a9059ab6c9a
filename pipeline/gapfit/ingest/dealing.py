"""Which shard each row of a long table goes to.

A row's *lot* is a seeded hash of its cluster or, if it has none, of its position. The lots are cut, in their order,
into runs of equal numbers of rows. So a sorted table gives random shards, rows that repeat each other are spread like
any others, and nothing depends on how the table was read.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.formats import counted
from gapfit.core.progress import counting, tell
from gapfit.core.records import Event
from gapfit.core.spill import Piles, hashed, rows_by_pile
from gapfit.ingest.raw import Raw, Rows, Shard, stacked
from gapfit.ingest.sources.cells import block_of
from gapfit.ingest.typed import packed, unpacked
from gapfit.study import Study

_SEED = np.uint64(0x5EED_0F_5A4D5)  # not the study's, so that another seed reuses the stored table
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BITS = 16
_FEW_CLUSTERS = 30
_CELL_BYTES = 3 * 8  # while a shard is put together and written

Chunks = Callable[[], Iterable[pd.DataFrame]]
"""Gives a table's rows in their order, some at a time, as often as it is called."""


def whole_columns(study: Study) -> list[str]:
    """The columns each of whose values stays within one shard."""
    return [*dict.fromkeys(filter(None, (study.cluster, study.group, study.comparison.group)))]


@dataclass(frozen=True)
class _Clusters:
    """The sets of rows that are linked by a value of any of `columns`.

    With several columns, `nodes` has the sorted hashes of all their values, and `roots` one hash for each set.
    """

    columns: Sequence[str]
    nodes: np.ndarray | None = None
    roots: np.ndarray | None = None

    @classmethod
    def of(cls, chunks: Chunks, columns: Sequence[str]) -> "_Clusters":
        if len(columns) < 2:
            return cls(columns)
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        found = []
        for chunk in chunks():
            first, each = cls(columns)._own(chunk, np.zeros(len(chunk), np.uint64))
            found += [pd.DataFrame({0: first[held], 1: node[held]}).drop_duplicates() for node, held in each]
        nodes, ends = np.unique(links := pd.concat(found).to_numpy(), return_inverse=True)
        graph = coo_array((np.ones(len(links), bool), ends.reshape(-1, 2).T), shape=(len(nodes), len(nodes)))
        sets = connected_components(graph, directed=False)[1] if len(nodes) else np.empty(0, int)
        return cls(columns, nodes, nodes[np.unique(sets, return_index=True)[1]][sets])

    def _own(self, chunk: pd.DataFrame, alone: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """The hash of one value in each row, or else `alone`; and each column's hashes, with where it has a value."""
        each = [
            (hashed(chunk[name]) + np.uint64(at), chunk[name].notna().to_numpy())
            for at, name in enumerate(self.columns)
        ]
        for node, held in each:
            alone = np.where(held, node, alone)
        return alone, each

    def hashes(self, chunk: pd.DataFrame, start: int) -> np.ndarray:
        """A hash of each row's set. `start` is the position of the chunk's first row."""
        own, each = self._own(chunk, np.arange(start, start + len(chunk), dtype=np.uint64))
        if self.nodes is not None and self.roots is not None:
            linked = np.any([held for _, held in each], axis=0)
            own[linked] = self.roots[np.searchsorted(self.nodes, own[linked])]
        return pd.util.hash_array((own + _SEED) * _GOLDEN)


@dataclass(frozen=True)
class Dealer:
    """The shard of each lot, the number of rows in each shard, and what the user is told of them."""

    clusters: _Clusters
    shard_of_lot: np.ndarray
    sizes: np.ndarray
    events: tuple[Event, ...]

    @classmethod
    def of(cls, chunks: Chunks, columns: Sequence[str], shard_rows: int) -> "Dealer":
        """Plan shards of about `shard_rows` rows, which keep each value of `columns` whole."""
        clusters, counts, start = _Clusters.of(chunks, columns), np.zeros(1 << _BITS, np.int64), 0
        for chunk in chunks():
            counts += np.bincount(_lots(clusters, chunk, start), minlength=len(counts))
            start += len(chunk)
        # A very large cluster joins a full share of the others, and the first shard last, since that is the sample.
        large = np.flatnonzero(2 * counts > max(shard_rows, 2))
        others = np.where(2 * counts > max(shard_rows, 2), 0, counts)
        n_shards = max(-(-int(others.sum()) // shard_rows), len(large))
        shard = ((np.cumsum(others) - others / 2) * n_shards // max(others.sum(), 1)).astype(int).clip(0, n_shards - 1)
        shard[large] = np.arange(n_shards - len(large), n_shards)
        sizes = np.bincount(shard, counts, n_shards).astype(np.int64)
        shard = (np.cumsum(sizes > 0) - 1)[shard].clip(0).astype(np.uint16)
        events = _told(sizes[sizes > 0], np.bincount(shard, counts > 0), columns, shard_rows)
        return cls(clusters, shard, sizes[sizes > 0], events)

    def deal(self, chunk: pd.DataFrame, start: int) -> np.ndarray:
        """The shard of each row of a chunk. `start` is the position of its first."""
        return self.shard_of_lot[_lots(self.clusters, chunk, start)]


def _lots(clusters: _Clusters, chunk: pd.DataFrame, start: int) -> np.ndarray:
    return (clusters.hashes(chunk, start) >> np.uint64(64 - _BITS)).astype(np.intp)


def _told(sizes: np.ndarray, lots: np.ndarray, columns: Sequence[str], shard_rows: int) -> tuple[Event, ...]:
    named = " or ".join(map(repr, columns))
    whole = f" Rows that share a value of {named} stay together." * bool(columns)
    dealt = f"The {sizes.sum():,} rows are dealt at random into {counted(len(sizes), 'shard')}"
    events = [Event("shards", f"{dealt} of up to {sizes.max():,} rows.{whole}")] * (len(sizes) > 1)
    if columns and sizes.max() > 2 * shard_rows:
        message = f"One shard has {sizes.max():,} rows, where shard_rows is {shard_rows:,}: {named} links so many."
        events.append(Event("large_shard", message, columns[0]))
    if columns and len(sizes) > 1 and lots.min() < _FEW_CLUSTERS:
        message = (
            f"A shard has only about {counted(int(lots.min()), 'value')} of {named}, so it may be unlike the whole "
            f"table. If memory allows, raise shard_rows to {sizes.sum():,}."
        )
        events.append(Event("few_clusters", message, columns[0], warns=True))
    return tuple(events)


def dealt(raw: Raw, study: Study) -> Raw:
    """A table whose shards are runs of rows in its order, or just one, in the shards that the study asks for."""
    if raw.n_rows <= study.shard_rows:
        return replace(raw, shards=(Shard.of(stacked(list(raw.each())) if raw.is_sharded else raw.first),))
    frame = raw.frame
    columns = [name for name in whole_columns(study) if name in frame]

    def chunks() -> Iterable[pd.DataFrame]:
        if columns:
            return (rows.frame for rows in raw.each("counting the clusters of"))
        return (pd.DataFrame(index=range(len(shard))) for shard in raw.shards)

    dealer = Dealer.of(chunks, columns, study.shard_rows)
    events, sizes = (*raw.events, *dealer.events), dealer.sizes.tolist()
    if len(sizes) == len(raw.shards) == 1:
        return replace(raw, events=events)
    way_out = "Lower shard_rows, or use fewer columns."
    if max(sizes) > 2 * study.shard_rows:
        way_out = f"Rows that share a value of {' or '.join(map(repr, columns))} stay together: name smaller clusters."
    limits.require_memory(_CELL_BYTES * max(sizes) * frame.shape[1], f"A shard of {max(sizes):,} rows", way_out)
    if raw.is_sharded:
        make = _Shuffle(raw.shards, dealer, frame.iloc[:0].copy()).rows
    else:
        make = partial(_taken, raw.first, rows_by_pile(dealer.deal(frame, 0), len(sizes)))
    shards = tuple(Shard.made_by(size, partial(make, number)) for number, size in enumerate(sizes))
    return replace(raw, shards=shards, events=events, content=raw.sha256)


def _taken(whole: Rows, positions: list[np.ndarray], number: int) -> Rows:
    return whole.take(positions[number])


@dataclass
class _Shuffle:
    """Deals the `chunks` of a source on disk, once a shard is asked for. Their frames are `like` an empty one."""

    chunks: Sequence[Shard]
    dealer: Dealer
    like: pd.DataFrame

    @cached_property
    def _piles(self) -> Piles:
        piles, start = Piles(len(self.dealer.sizes)), 0
        for chunk in counting(self.chunks, len(self.chunks), "dealing chunk"):
            rows = chunk.load()
            columns = [packed(values) for _, values in rows.frame.items()]
            marks = [packed(each) for each in (rows.positions, rows.periods) if each is not None]
            piles.add(block_of([*columns, *marks]), self.dealer.deal(rows.frame, start))
            start += len(chunk)
        self.chunks = ()  # frees their space on disk
        return piles

    def rows(self, number: int) -> Rows:
        pile = self._piles.get(number)
        assert pile is not None
        tell(f"putting together shard {number + 1:,} of {len(self.dealer.sizes):,}")
        values = {name: unpacked(pile.column(at), dtype) for at, (name, dtype) in enumerate(self.like.dtypes.items())}
        positions, *periods = (marks.to_numpy() for marks in pile.columns[len(values) :])
        frame = pd.DataFrame(values, pd.Index(positions), copy=False)
        frame.attrs = self.like.attrs
        return Rows(frame, positions, *periods)
