"""Parts of a result that are written and read one at a time."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from gapfit.core.dtypes import TEXT
from gapfit.core.lazy import Held, Lazy
from gapfit.core.records import Array, Frame
from gapfit.errors import DamagedError
from gapfit.store import Manifest, Store
from gapfit.store.codec import decode, encode


@dataclass(frozen=True)
class Piece:
    frame: Frame
    fills: dict[str, Array]


@dataclass(frozen=True)
class Pieces:
    pieces: tuple[Lazy[Piece], ...]
    total: Array


def piece(number):
    levels = pd.Index([f"level {n:07}" for n in range(90_000, 0, -1)], dtype=TEXT)  # more than a page of Parquet holds
    frame = pd.DataFrame({"some": pd.Categorical.from_codes([number, -1], levels)}, index=[7, 3])
    frame["none"] = pd.Categorical.from_codes([-1, -1], levels[:3])
    return Piece(frame, {"table": np.arange(2000.0) + number, "few": np.array([number])})


def assert_whole(result):
    assert result.total.tolist() == [1.0] * 1500
    for number, part in enumerate(result.pieces):
        found, made = pickle.loads(pickle.dumps(part)).load(), piece(number)
        pd.testing.assert_frame_equal(found.frame.astype(TEXT), made.frame.astype(TEXT))
        assert all(list(found.frame[n].cat.categories) == list(made.frame[n].cat.categories) for n in made.frame)
        np.testing.assert_equal(found.fills, made.fills)


def test_parts_come_back_wherever_they_were_kept(tmp_path):
    store = Store(str(tmp_path), "study")
    keepers = (Held, store.shelf("fills", "own").keep, store.shelf("fills", "other").keep)
    result = Pieces(tuple(keep(piece(number)) for number, keep in enumerate(keepers)), np.ones(1500))
    manifest = store.save(result, Manifest("fills", "own"))
    store.files.remove(store.folder("fills", "other"))
    store.verify(manifest)
    assert len(store.written("fills", "own")) == len(store.files.find(store.home)) == 9
    assert_whole(stored := store.load("fills", "own", Pieces))
    assert len(pickle.dumps(stored.pieces[0])) < 2000
    files = encode(stored)
    assert_whole(decode(Pieces, lambda name: bytes(files[name])))


def test_a_part_is_read_and_checked_only_when_it_is_loaded(tmp_path):
    store = Store(str(tmp_path), "study")
    store.save(Pieces((Held(piece(0)),), np.ones(1)), Manifest("fills", "own"))
    next(tmp_path.rglob("table-*.parquet")).write_bytes(b"other")
    (part,) = store.load("fills", "own", Pieces).pieces
    with pytest.raises(DamagedError, match=r"table-\w+\.parquet is damaged"):
        part.load()
