"""Scoring, `explain`, `diff`, `export` and `gc`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.core.formats import percent
from gapfit.errors import CheckError, GapfitWarning, StoreError
from gapfit.graph.runs import Run
from gapfit.report.summaries import Summary
from gapfit.store import Manifest


@pytest.fixture
def published(desk, book):
    desk.train(book[:2000], variants=["informative", "listwise"])
    book[5000:].drop(columns="default").to_csv(desk.folder / "new.csv", index=False)
    return desk


def test_file_python_and_analysis_give_the_same_scores(published, book, command, monkeypatch):
    monkeypatch.setattr("gapfit.ingest.replay._BATCH_CELLS", 1)
    new = book[2500:].sample(frac=1, random_state=0)
    new.assign(default="unreadable").to_csv("new.csv", index=False)
    assert command("score", "new.csv", "study.yaml", "--out", "scores.parquet").status == 0
    written, scores = pd.read_parquet("scores.parquet"), gapfit.load_model(published.path).score(new)
    assert list(written) == list(scores) == ["loan_id", "prediction", "model_version", "flags"]
    assert scores.index.equals(new.index) and written["loan_id"].tolist() == new["loan_id"].tolist()
    assert written["prediction"].tolist() == scores["prediction"].tolist()
    study = gapfit.load_study(published.path)
    direct = gapfit.analyze(book[:2000], study.formula, family="binomial").scorer().score(new)
    np.testing.assert_allclose(scores["prediction"], direct["prediction"], rtol=1e-9)


def test_another_variant_can_score(published, book, command):
    assert command("score", "new.csv", "--out", "scores.csv", "--variant", "listwise").status == 0
    incomplete = book[5000:][["debt_to_income", "income", "home"]].isna().any(axis=1)
    assert pd.read_csv("scores.csv")["prediction"].isna().tolist() == incomplete.tolist()


def test_the_gate_judges_the_whole_file_before_any_of_it_appears(published, book, command, monkeypatch):
    monkeypatch.setattr("gapfit.ingest.replay._BATCH_CELLS", 1)
    broken = book.assign(debt_to_income=book["debt_to_income"][:4000])
    broken.to_csv("new.csv", index=False)
    said = command("score", "new.csv", "--out", "out/scores.csv")
    assert said.status == 1 and "debt_to_income" in said.err and not list(Path("out").iterdir())
    said = command("score", "new.csv", "--out", "out/scores.csv", "--allow-drift")
    assert said.status == 0 and "debt_to_income" in said.out and len(pd.read_csv("out/scores.csv")) == len(book)
    champion = gapfit.load_model(published.path)
    with pytest.raises(CheckError, match="debt_to_income"):
        champion.score(broken)
    with pytest.warns(GapfitWarning):
        champion.score(broken, allow_drift=True)


def test_no_rows_and_one_row_are_scored(published, book):
    champion = gapfit.load_model(published.folder / ".gapfit")
    assert champion.score(book[:0]).empty
    row = pd.DataFrame({"credit_score": [None], "debt_to_income": [30], "income": [50], "home": ["boat"]})
    assert champion.score(row)["flags"].item() == "credit_score: first-time hole; home: unseen level"


def test_a_store_of_several_studies_needs_a_name(published, book):
    published.train(book[:500], name="other")
    with pytest.raises(StoreError, match="'loans', 'other'"):
        gapfit.load_model(published.folder / ".gapfit")
    assert gapfit.load_model(published.folder / ".gapfit", name="other").release.census.n_rows == 500


def test_none_of_this_imports_dagster(published):
    script = """
import sys, gapfit
from dagster_gapfit.cli import app
gapfit.load_model("study.yaml").score(gapfit.read("new.csv"))
for words in ("score new.csv --out s.csv", "history", "promote v1", "explain", "diff v1 v1", "export --sql", "gc"):
    app(words.split(), standalone_mode=False)
assert "dagster" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=published.folder, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("score new.csv --out new.csv", "would replace the data"),
        ("score new.csv --out loans.csv", "would replace the data"),
        ("score new.csv --out s.txt", "End the name in .csv"),
        ("score absent.csv --out s.csv", "absent.csv"),
        ("score new.csv --out s.csv --variant listwize", "Did you mean 'listwise'"),
        ("score study.yaml --out s.csv", "NEW_DATA"),
        ("promote v7", "Choose from 'v1'"),
        ("promote v1 --store elsewhere", "No model has been published"),
        ("explain incom", "Did you mean 'income'"),
        ("diff", "name two versions"),
        ("export", "Choose one"),
        ("export --sql --out study.yaml", "--out"),
        ("export --imputations informative", "--out"),
    ],
)
def test_mistakes_exit_with_2_and_a_way_out(published, command, words, advice):
    said = command(*words.split())
    assert said.status == 2 and advice in said.err
    assert not Path("elsewhere").exists()


def test_explain_and_diff(published, book, command):
    published.train(book[:3000], formula="default ~ credit_score + debt_to_income + age")
    manifest = gapfit.load_model(published.path, "v1").manifest
    text = command("explain", "debt_to_income Is Missing", "--version", "v1").text
    for fact in (manifest.inputs["raw"], manifest.inputs["fits/informative"], manifest.code, manifest.run, "loans.csv"):
        assert fact in text
    assert "Or Mean if Missing" not in text and "Or Mean if Missing" in command("explain", "debt_to_income").text
    assert "Model v1" in command("explain", "v1").text
    text = command("diff").text
    shares = [percent(book["debt_to_income"][:rows].isna().mean()) for rows in (2000, 3000)]
    for fact in (
        "From v1 to v2",
        "rows 2,000 3,000",
        f"debt_to_income {shares[0]} {shares[1]}",
        "formula",
        "home[own]",
    ):
        assert fact in text
    assert command("diff", "v2", "v2").text.count("No change.") == 6


def test_a_model_that_cannot_score_publishes_nothing(desk, book, command):
    desk.write(book[:200], formula="~ income + age", family="pca", variants=["mean"])
    assert "No model is published" in command("run", "study.yaml").text
    assert "predicts no outcome" in command("score", "loans.csv", "--out", "s.csv").err


def test_gc_keeps_what_is_needed_and_export_reads_it(desk, book, command):
    keys = {"formula": "age ~ income", "family": "gaussian", "variants": {"regression": {"m": 2}}}
    home = desk.folder / ".gapfit/studies/loans"

    def read(rows):
        run = Run(desk.write(book[:rows], **keys))
        run.read_source()
        return run

    def stored():
        return {path.name for path in (home / "raw").iterdir()}

    desk.write(book[:200], **keys)
    assert command("run", "study.yaml").status == 0
    assert command("promote", "v1").status == 0  # its variant is doubtful
    champion = gapfit.load_model(desk.path).manifest.inputs
    finished, running, dead = read(210), read(220), read(230)
    finished.finish()
    (home / f"leases/{dead.name}.json").write_text(json.dumps({"time": 0, "versions": dead.versions()}))
    desk.write(book[:240], **keys, min_rows=1000)
    assert command("run", "study.yaml").status == 1
    latest = json.loads((home / "latest.json").read_text())["raw"]
    finished.store.save(Summary(), Manifest("checkpoints/0123456789abcdef", "0"))
    litter = [home / "checkpoints/0123456789abcdef", home / f".{'a' * 32}.writing", home / "notes.txt"]
    for path in litter[1:]:
        path.write_text("")

    assert f"raw/{finished.versions()['raw']}" in command("gc", "--dry-run").out and len(stored()) == 5
    assert command("gc").status == 0
    assert stored() == {champion["raw"], running.versions()["raw"], latest}
    assert len(list((home / "sources").iterdir())) == len(list((home / "descriptions/raw").iterdir())) == 3
    assert [path.exists() for path in litter] == [False, True, True]
    for lease in (home / "leases").iterdir():
        lease.unlink()
    command("gc")
    assert stored() == {champion["raw"], latest} and [path.exists() for path in litter] == [False, False, True]

    desk.write(book[:200], **keys)
    assert command("run", "study.yaml", "--out", "out").status == 0
    assert all(stage["reused"] for stage in json.loads(Path("out/run.json").read_text())["stages"])
    desk.path.rename("other.yml")
    assert command("export", "other.yml", "--imputations", "regression", "--style", "sas", "--out", "m.csv").status == 0
    stacked = pd.read_csv("m.csv")
    assert stacked["_Imputation_"].tolist() == [1] * 200 + [2] * 200 and stacked["income"].notna().all()
    Path("other.yml").rename("study.yaml")
    desk.write(**keys, seed=1)
    assert "Run the study again" in command("export", "--imputations", "regression", "--out", "m.csv").err
