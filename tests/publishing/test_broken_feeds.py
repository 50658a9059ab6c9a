"""Data that a model fits well enough, but that no one should publish or score unseen."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import CheckError, GapfitWarning
from gapfit.publishing.garbage import collect
from gapfit.store import Manifest

WEAK = "default ~ income + home + I(credit_score > 800) + I(debt_to_income > 55)"


def with_outcome(rows, where, value):
    return rows.assign(default=rows["default"].mask(where, value))


BROKEN = {
    "flipped": (lambda b: b[:2000].assign(default=1 - b["default"]), "outcome has shifted"),
    "new rows all 1": (lambda b: with_outcome(b[:2300], b.index[:2300] >= 2000, 1), "300 new rows"),
    "new rows all 0": (lambda b: with_outcome(b[:2600], b.index[:2600] >= 2000, 0), "600 new rows"),
    "events lost": (lambda b: b[:2000].query("default == 0 or index % 10 == 0"), "outcome has shifted"),
    "outcomes blank": (lambda b: with_outcome(b[:2000], b.index[:2000] >= 1400, np.nan), "600 of the 2,000"),
    "truncated": (lambda b: b[:150], "less than half"),
    "misaligned": (lambda b: b[:2000].assign(default=b["default"][1:2001].to_numpy()), "suddenly fails"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_outcomes_are_held(desk, book, fault):
    desk.train(book[:2000])
    broken, why = BROKEN[fault]
    decision = desk.train(broken(book))
    assert decision.action == "held" and why in decision.reason


def test_a_numeric_outcome_in_other_units_is_held(desk, book):
    keys = {"formula": "age ~ income", "family": "gaussian"}
    desk.train(book[:1000], **keys)
    assert "age is below" in desk.train(book[:1000].assign(age=book["age"] / 10), **keys).reason


def test_fresh_rows_with_no_outcome_and_a_doubled_rate_are_published(desk, book):
    desk.train(book[:2000])
    assert desk.train(with_outcome(book[:2400], book.index[:2400] >= 2000, np.nan)).action == "published"
    recession = book[:4000].query("index < 2400 or default == 1 or index % 2 == 0")
    assert desk.train(recession).action == "published"


@pytest.mark.parametrize(("key", "moved"), [(None, "credit_score"), ("loan_id", "loan_id")])
def test_old_rows_that_look_new_do_not_favour_the_champion(desk, book, key, moved):
    noise = {f"n{k}": values for k, values in enumerate(np.random.default_rng(0).normal(size=(25, 800)))}
    rows = book[:800].assign(**noise, loan_id=range(800))
    keys = {"key": key, "formula": f"default ~ credit_score + {' + '.join(noise)}"}
    desk.train(rows, **keys)
    decision = desk.train(rows.assign(**{moved: rows[moved] + (10_000 if key else 0.5)}), **keys)
    assert decision.action == "published" and "on 800 rows" in decision.reason


@pytest.mark.parametrize("key", ["loan_id", None])
def test_a_wholly_new_table_is_published_unless_the_champion_predicts_it_better(desk, book, key):
    desk.train(book[:2000], key=key)
    assert desk.train(book[2000:4000], key=key, formula=WEAK).action == "held"
    assert desk.train(book[2000:4000], key=key).action == "published"


def test_a_column_that_is_no_longer_used_does_not_block(desk, book):
    desk.train(book[:1500])
    broken = book[:2000].assign(income=book["income"][:1500])
    assert desk.train(broken).action == "blocked"
    assert desk.train(broken, formula="default ~ credit_score + debt_to_income + home").action != "blocked"


def test_a_run_of_holds_does_not_hide_a_broken_month(desk, book):
    desk.train(book[:1500])
    assert desk.train(book[:4000], formula=WEAK).action == "held"
    for _ in range(2):
        decision = desk.train(book[:4150].assign(income=book["income"][:4000]))
        assert decision.action == "blocked" and "150 rows that are new since v2" in decision.reason


def test_gc_keeps_the_runs_of_champions_and_of_the_newest_challenger(desk, book):
    desk.train(book[:2000])
    assert [desk.train(book[:rows]).action for rows in (300, 400)] == ["held", "held"]
    raws = [gapfit.load_model(desk.path, version).manifest.inputs["raw"] for version in (1, 2, 3)]
    for raw in raws:
        desk.store.save(gapfit.publishing.release.Loss(0.0, 0.0), Manifest("raw", raw))
    assert list(collect(desk.store).garbage) == [f"raw/{raws[1]}"]
    assert gapfit.load_model(desk.path, 2).score(book[:1])["prediction"].notna().all()


def test_many_unseen_levels_block_and_a_small_blank_batch_warns(desk, book):
    desk.train(book[:2000])
    model, new = gapfit.load_model(desk.path), book[3000:3300]
    with pytest.raises(CheckError, match="home has a level that training never saw"):
        model.score(new.assign(home="H" + new["home"].astype(TEXT)))
    with pytest.warns(GapfitWarning, match="All 6 rows are blank in 'debt_to_income'"):
        model.score(new[:6].assign(debt_to_income=np.nan))
    with warnings.catch_warnings(action="error"):
        model.score(new[:2].assign(debt_to_income=np.nan))


def test_a_file_to_score_is_read_like_the_source_and_needs_no_key(desk, book, command):
    rows = book[:1000].assign(home=book["home"].map({"own": "своё"}).fillna("аренда"), income=book["income"] / 1000)
    saved = {"sep": ";", "decimal": ",", "float_format": "%.3f", "index": False}
    rows.to_csv("loans.csv", encoding="cp1251", **saved)
    desk.train(None, source={"path": "loans.csv", "encoding": "cp1251", "decimal": ","})
    expected = gapfit.load_model(desk.path).score(rows[:20].round(3))["prediction"]
    for encoding in ("cp1251", "utf-8"):
        rows[:20].round(3).drop(columns="loan_id").to_csv("new.csv", encoding=encoding, **saved)
        assert command("score", "new.csv", "--out", "scores.csv").status == 0
        np.testing.assert_allclose(gapfit.read("scores.csv")["prediction"], expected)


@pytest.mark.parametrize(
    "words",
    [
        "run study.yaml --out .",
        "simulate study.yaml --out tests.csv",
        "simulate study.yaml --out study.yaml",
        "profile study.yaml --out tests.csv",
    ],
)
def test_no_command_writes_over_its_inputs(desk, book, command, words):
    book[:200].to_csv("tests.csv", index=False)
    desk.write(source="tests.csv")
    before = {path: path.read_bytes() for path in desk.folder.iterdir()}
    said = command(*words.split())
    assert said.status == 2 and "--out" in said.err
    assert {path: path.read_bytes() for path in desk.folder.iterdir()} == before


def test_a_study_that_fails_to_load_clears_only_the_earlier_output(desk, book, command):
    desk.write(book[:300])
    assert command("run", "study.yaml", "--out", "out").status == 0
    Path("out/fits.csv").write_text("my own")
    desk.path.write_text(json.dumps({"fromula": "y ~ x"}))
    assert command("run", "study.yaml", "--out", "out").status == 2
    assert [path.name for path in Path("out").iterdir()] == ["fits.csv"]


def test_an_empty_history_names_the_store(desk, command):
    desk.write()
    assert "typo" in "".join(command("history", "--store", "typo").text.split())
