"""Publishing a sharded table: hashes, counts and totals cover every row, and new rows are judged however few."""

import numpy as np
import pandas as pd
import pytest

from gapfit.publishing.challenger import Challenger
from gapfit.publishing.promotion import publish
from gapfit.publishing.row_hashes import numbered


@pytest.mark.parametrize("key", ["loan_id", None])
def test_hashes_and_counts_are_those_of_the_table_as_one(desk, book, key):
    frame = book.head(2000)
    frame = frame if key else pd.concat([frame, frame.head(300)])
    whole, sharded = (Challenger(desk.ready(frame, key=key, shard_rows=rows)) for rows in (10**6, 700))
    assert sharded.table.is_sharded and sharded.data == whole.data
    pd.testing.assert_frame_equal(sharded.training_rows().rows, whole.training_rows().rows)
    for name, counts in whole.release.census.columns.items():
        found = sharded.release.census.columns[name]
        assert (found.rows, found.holes, sum(found.counts)) == (counts.rows, counts.holes, sum(counts.counts))
    assert sharded.release.outcome == whole.release.outcome
    for name in ("n_rows", "loss", "actual_over_expected", "dispersion"):
        assert getattr(sharded.release.benchmark, name) == pytest.approx(getattr(whole.release.benchmark, name))


def test_a_few_broken_new_rows_are_caught_although_the_sample_has_hardly_any(desk, book):
    old, new = book.head(5800), book.iloc[5800:5900]
    assert desk.train(old, shard_rows=500).action == "published"
    sound = desk.train(pd.concat([old, new]), shard_rows=500)
    assert sound.action == "published" and "further new rows" in sound.reason
    broken = book.iloc[5900:].assign(income=lambda rows: 100 * rows["income"])
    decision = desk.train(pd.concat([old, new, broken]), shard_rows=500)
    assert decision.action == "blocked" and f"of the {broken['income'].count()} new rows" in decision.reason


def test_the_balance_sees_a_wild_row_in_any_shard(desk):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1200)})
    frame["cost"] = np.exp(frame["x"]) * rng.gamma(4, 0.25, 1200)
    frame.loc[7, "x"] = 9.0
    keys = {"formula": "cost ~ x", "family": "gamma", "key": None}
    sharded = desk.ready(frame, shard_rows=300, **keys)
    assert 7 not in sharded["raw"].first.places
    assert (decision := publish(sharded)).action == "held" and "on its own 1,200 training rows" in decision.reason
    assert decision.reason == Challenger(desk.ready(frame, **keys)).doubt


def test_hashes_are_numbered_alike_in_parts(monkeypatch):
    hashes = np.random.default_rng(0).integers(50, size=400).astype(np.uint64)
    at_once = numbered(hashes)
    monkeypatch.setattr("gapfit.publishing.row_hashes._AT_ONCE", 10)
    np.testing.assert_array_equal(numbered(hashes), at_once)
    assert len(set(at_once)) == 400
