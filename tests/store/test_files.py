"""Results as files, and back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gapfit.core.records import Array, Frame
from gapfit.errors import DamagedError, StoreError
from gapfit.store import Manifest, Store, leases
from gapfit.store.codec import decode, encode


@dataclass(frozen=True)
class Sample:
    values: Array
    number: float = 0.0
    text: str = ""
    frames: tuple[Frame, ...] = ()


def round_trip(sample):
    files = encode(sample)
    return decode(Sample, lambda name: bytes(files[name]))


@given(
    arrays(st.sampled_from(["f8", "f4", "i4", "?"]), array_shapes(min_side=0, max_side=14)),
    st.floats(),
    st.text(),
)
def test_any_result_comes_back_exactly(values, number, text):
    back = round_trip(Sample(values, number, text))
    np.testing.assert_array_equal(back.values, values, strict=True)
    np.testing.assert_equal(back.number, number)
    assert back.text == text


def test_tables_keep_their_types_and_index():
    frame = pd.DataFrame(
        {
            "level": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
            "flag": pd.array([True, None, False], "boolean"),
            "day": pd.to_datetime(["2020-01-01", None, "2021-02-03"]),
            "text": ["NA", None, ""],
        },
        index=[5, 3, 9],
    )
    frames = (frame, frame.head(1), pd.DataFrame())
    for back, sent in zip(round_trip(Sample(np.zeros(1), frames=frames)).frames, frames, strict=True):
        pd.testing.assert_frame_equal(back, sent)


def test_a_reader_keeps_the_result_that_it_met(tmp_path):
    store = Store(str(tmp_path), "study")
    first = store.save(Sample(np.zeros(1), text="first"), Manifest("stage", "1"))
    store.save(Sample(np.zeros(1), text="second"), Manifest("stage", "1"))
    assert store.result(first, Sample).text == "first"
    assert store.load("stage", "1", Sample).text == "second"


def test_a_result_copied_to_another_version_is_refused(tmp_path):
    store = Store(str(tmp_path), "study")
    store.save(Sample(np.zeros(1)), Manifest("stage", "1"))
    (tmp_path / store.folder("stage", "1")).rename(tmp_path / store.folder("stage", "2"))
    with pytest.raises(DamagedError, match="changed after it was written"):
        store.load("stage", "2", Sample)


@pytest.mark.parametrize("name", ["a::b", "[old] *", "données"])
def test_any_folder_can_be_a_store(tmp_path, name):
    Store(str(tmp_path / name), "study").save(Sample(np.zeros(1)), Manifest("stage", "1"))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_lease_lasts_until_it_is_released_or_old(tmp_path, monkeypatch):
    store = Store(str(tmp_path), "study")
    leases.take(store, "one", {"raw": "1"})
    leases.take(store, "two", {"raw": "2"})
    leases.release(store, "one")
    assert list(leases.live(store).values()) == [{"raw": "2"}]
    monkeypatch.setattr(leases, "LIFE", -1)
    assert leases.live(store) == {}


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_lock_keeps_others_out_until_it_is_let_go(tmp_path, monkeypatch, scheme):
    monkeypatch.setattr("gapfit.store.files._LOCK_WAIT", 0)
    one, other = (Store(f"{scheme}{tmp_path}", "study") for _ in range(2))
    with leases.guard(one), pytest.raises(StoreError, match="Another process"):
        leases.take(other, "run", {})
    leases.take(other, "run", {})
    assert len(leases.live(one)) == 1
