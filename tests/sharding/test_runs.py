"""A stored run of a sharded table never holds the table, and goes on where it was stopped."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from dagster_gapfit.io_manager import value_of
from gapfit.core import limits
from gapfit.core.progress import listening
from gapfit.publishing.exports import latest_imputations
from gapfit.publishing.garbage import note_latest
from gapfit.publishing.promotion import publish
from gapfit.sharding import fitting, imputing
from gapfit.sharding.shards import Shards
from sharded_tables import book
from small_study import assert_same_numbers, skip_trimmings, walk, write_study

BOOK = book(1200).reset_index(drop=True)
KEYS = {"formula": "amount ~ value + body", "shard_rows": 400}


@pytest.fixture
def study(tmp_path):
    BOOK.to_csv(tmp_path / "data.csv", index=False)
    return write_study(tmp_path, **KEYS, variants={"informative": {}, "chained": {"m": 2}})


def test_a_run_reads_one_shard_at_a_time_and_hands_out_whole_tables(study, monkeypatch):
    rows, told = Shards.rows, []
    with monkeypatch.context() as patch, listening(told.append):
        patch.setattr(Shards, "rows", lambda self, run: rows(self, run) if len(run) == 1 else pytest.fail("Gathered."))
        run, steps = walk(study, "report")
        assert publish(run).action == "published"
    assert {"imputing: done shard 2 of 3", "fitting, pass 2: done shard 3 of 3"} < set(told)
    assert "It uses a random 400 of the table" in run["report"].html
    assert steps["design"].description.summary.row_count == BOOK["amount"].count()
    in_memory = gapfit.analyze(gapfit.read(study.with_name("data.csv")), **KEYS, variants=run.study.variants)
    pd.testing.assert_frame_equal(run["pooled"].tidy(), in_memory.tidy(), check_dtype=False)

    versions = run.versions()
    note_latest(run.store, versions)
    long = value_of(run.study, "imputed/chained", versions["imputed/chained"], versions)
    np.testing.assert_array_equal(long["value"][1200:], in_memory.imputations().complete(1)["value"])
    latest_imputations(run.study, "chained").export(found := study.with_name("found.csv"))
    in_memory.imputations().export(expected := study.with_name("expected.csv"))
    assert found.read_bytes() == expected.read_bytes()
    pd.testing.assert_frame_equal(
        value_of(run.study, "design", versions["design"], versions), in_memory.design().matrix
    )


def test_a_small_holdout_is_taken_from_every_shard():
    frame = BOOK.assign(month=np.where(BOOK.index % 40 == 9, "June", "May"))
    settings = {"variants": ["informative"], "comparison": {"holdout": "month == 'June'"}}
    comparison = gapfit.analyze(frame, **KEYS, **settings).comparison()
    assert comparison.losses.index.equals(frame.query("month == 'June'")["amount"].dropna().index)
    assert "more of the holdout" in comparison.folds


def test_a_restart_makes_only_the_unfinished_shards(study, monkeypatch):
    skip_trimmings(monkeypatch)
    monkeypatch.setattr("gapfit.store.checkpoints.PATIENCE", 0)
    visits, stops = [], {("imputed", 3), ("fits", 5)}

    def counted(stage, function):
        def visit(*arguments, **keywords):
            visits.append(stage)
            if (stop := (stage, visits.count(stage))) in stops:
                stops.remove(stop)
                raise KeyboardInterrupt
            return function(*arguments, **keywords)

        return visit

    write_study(study.parent, **KEYS, variants={"chained": {"m": 2}})
    monkeypatch.setattr(imputing.variants, "impute", counted("imputed", imputing.variants.impute))
    monkeypatch.setattr(fitting, "_answer", counted("fits", fitting._answer))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            walk(study)
    resumed, made = walk(study)[0], len(visits)
    assert_same_numbers(resumed, walk(study, force=True)[0])
    assert made == len(visits) - made + 2  # each of the two stops cost the one shard that it met
    assert not list(study.parent.glob(".gapfit/studies/small/checkpoints/*/*"))


def test_a_model_that_needs_the_whole_table_fails_alone_if_that_does_not_fit(study, monkeypatch):
    skip_trimmings(monkeypatch)
    walk(write_study(study.parent, **KEYS, variants=["informative", "lasso", "em"]), "design")
    monkeypatch.setattr(limits, "_WORTH_CHECKING", 50_000)
    monkeypatch.setattr(limits, "free_memory", lambda: 80_000)
    run, _ = walk(study)
    assert list(run["pooled"].failures) == ["lasso", "em"]
    assert all(why.startswith("Gathering 1,200 rows") for why in run["pooled"].failures.values())
