from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DamagedError, FitError, StoreError, StudyError
from gapfit.publishing import challenger, identity, promotion
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import promote
from gapfit.publishing.row_hashes import row_ids

WEAK = "default ~ income + home + I(credit_score > 800) + I(debt_to_income > 55)"


def outcome(decision):
    return decision.action, decision.version, decision.champion


def upgrade(monkeypatch):
    for module in (identity, promotion):
        monkeypatch.setattr(module, "code_version", lambda: "later")


def test_the_same_model_is_never_a_new_version(desk, book, monkeypatch):
    rows = book[:1500]
    assert outcome(desk.train(rows)) == ("published", "v1", "v1")
    unchanged = ("unchanged", "v1", "v1")
    assert outcome(desk.train(rows)) == unchanged
    assert outcome(desk.train(rows[::-1])) == unchanged
    assert outcome(desk.train(rows.assign(exported="today"))) == unchanged
    assert outcome(desk.train(rows, seed=5)) == unchanged  # the informative coding draws nothing
    upgrade(monkeypatch)
    assert outcome(desk.train(rows)) == unchanged
    assert len(desk.registry.history) == 1


def test_data_that_goes_back_brings_its_model_back(desk, book):
    desk.train(book[:1500])
    desk.train(book[:2000])
    assert outcome(desk.train(book[:1500])) == ("published", "v1", "v1")
    assert list(desk.registry.versions) == ["v1", "v2"]


def test_a_rollback_survives_even_an_upgrade_that_moves_the_numbers(desk, book, monkeypatch):
    desk.train(book[:1500])
    desk.train(book[:2000])
    promote(desk.store, 1)
    assert outcome(desk.train(book[:2000])) == ("unchanged", "v2", "v1")
    upgrade(monkeypatch)
    monkeypatch.setattr(challenger, "_coefficients", lambda fits, f=challenger._coefficients: f(fits).round(3))
    assert outcome(desk.train(book[:2000])) == ("held", "v3", "v1")
    assert outcome(desk.train(book[:2500])) == ("published", "v4", "v4")


@pytest.mark.parametrize("key", ["loan_id", None])
def test_the_champion_is_judged_on_rows_that_it_never_saw(desk, book, key):
    desk.train(book[:1500], key=key)
    new = book[1500:2200]
    chance = gapfit.load_model(desk.path).score(new)["prediction"]
    expected = -np.where(new["default"] == 1, np.log(chance), np.log1p(-chance)).mean()
    decision = desk.train(book[:2200].sample(frac=1, random_state=0), key=key)
    assert outcome(decision) == ("published", "v2", "v2")
    assert decision.figures["New rows"] == 700
    assert decision.figures["Champion's loss"] == pytest.approx(expected, rel=1e-9)


def test_rows_whose_outcome_has_come_in_are_new(desk, book):
    desk.train(book[:2000].assign(default=book["default"][:1700]))
    assert desk.train(book[:2000]).figures["New rows"] == 300


@pytest.mark.parametrize("key", ["loan_id", None])
def test_scrambled_outcomes_are_held(desk, book, key):
    rows = book[:2000]
    desk.train(rows, key=key)
    decision = desk.train(rows.assign(default=np.random.default_rng(0).permutation(rows["default"])), key=key)
    assert outcome(decision) == ("held", "v2", "v1")
    assert "against a held-out" in decision.reason


def test_honest_retraining_is_not_held(desk, book):
    actions = [desk.train(book[:rows]).action for rows in (*range(1000, 1100, 20), *range(1200, 4000, 300))]
    assert set(actions) == {"published"}


def test_a_hold_lasts_until_a_person_accepts_it(desk, book):
    desk.train(book[:2000])
    assert outcome(desk.train(book[:2000], formula=WEAK)) == ("held", "v2", "v1")
    again = desk.train(book[:2000], formula=WEAK)
    assert outcome(again) == ("unchanged", "v2", "v1") and not again.checks[-1].passed
    assert promote(desk.store, "v2").reason == "Accepted in place of v1."
    assert promote(desk.store, "v2") is None
    assert outcome(desk.train(book[:2000], formula=WEAK)) == ("unchanged", "v2", "v2")


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"family": "gaussian"}, "changed"),
        ({"formula": "late_payments ~ income", "family": "poisson"}, "outcome changed from default to late_payments"),
    ],
)
def test_another_target_waits_for_a_person(desk, book, keys, why):
    desk.train(book[:1000])
    decision = desk.train(book[:1500], **keys)
    assert decision.action == "held" and why in decision.reason


def test_data_that_the_champion_cannot_read_waits_for_a_person(desk, book):
    desk.train(book[:1000])
    decision = desk.train(book[:1500].drop(columns="credit_score"), formula="default ~ income + home")
    assert decision.action == "held" and "'credit_score'" in decision.reason


def test_a_rare_level_is_published_with_a_modest_effect_and_a_flag(desk, book):
    desk.train(book[:1500])
    rows = book[:2000].astype({"home": TEXT})
    rows.loc[rows.index[rows["default"] == 0][-1], "home"] = "yacht"
    assert desk.train(rows).action == "published"
    scores = gapfit.load_model(desk.path).score(book[3000:3005].assign(home="yacht"))
    assert (scores["prediction"] > 1e-3).all() and scores["flags"].str.contains("home: no estimate").all()


def test_a_real_change_in_missingness_has_a_way_through(desk, book):
    desk.train(book[:1500])
    filled = book[:2000].fillna({"debt_to_income": 30})
    assert outcome(desk.train(filled)) == ("blocked", "v2", "v1")
    assert outcome(desk.train(filled)) == ("blocked", "v2", "v1")
    promote(desk.store, "v2")
    assert all(check.passed for check in desk.train(filled).checks)
    assert [record.action for record in desk.registry.history] == ["published", "blocked", "promoted"]


def test_the_gate_can_be_made_a_warning(desk, book):
    desk.train(book[:1500])
    rows = book[:2000].assign(income=book["income"].where(book.index % 2 == 0))
    shares = desk.train(rows, drift={"block": False}).drift[0]
    assert not shares.passed and not shares.blocking
    assert desk.registry.history[-1].action != "blocked"


def test_the_published_variant_is_the_recommended_or_the_named_one(desk, book):
    variants = ["listwise", "mean", "informative"]
    desk.train(book[:2000], variants=variants)
    release = gapfit.load_model(desk.path).release
    assert release.default == "informative" and list(release.scorers) == variants
    desk.train(book[:2000], variants=variants, publish={"variant": "mean"})
    assert gapfit.load_model(desk.path, "v2").release.default == "mean"
    with pytest.raises(StudyError, match="Did you mean 'mean'"):
        desk.write(variants=variants, publish={"variant": "meen"})


def test_a_failed_variant_is_not_published(desk, book):
    rows = book[:600].assign(income=book["income"].where(book["debt_to_income"].isna()))
    with pytest.raises(FitError, match="Nothing was published"):
        desk.train(rows, variants=["listwise", "informative"], publish={"variant": "listwise"})
    assert desk.registry.champion is None


def test_runs_at_once_lose_no_version(desk, book):
    runs = [desk.ready(book[:rows]) for rows in (1500, 1500, 1700, 1900)]
    with ThreadPoolExecutor(4) as pool:
        versions = [decision.version for decision in pool.map(publish, runs)]
    assert versions[0] == versions[1] and sorted(desk.registry.versions) == ["v1", "v2", "v3"]
    assert desk.registry.champion == desk.registry.history[-1].champion


def test_a_switch_that_fails_leaves_the_champion(desk, book, monkeypatch):
    desk.train(book[:1500])
    run = desk.ready(book[:2000])
    write = run.store.files.write

    def full_disk(path, content):
        if path.endswith("registry.json"):
            raise StoreError("No space left on device")
        write(path, content)

    monkeypatch.setattr(run.store.files, "write", full_disk)
    with pytest.raises(StoreError):
        publish(run)
    assert gapfit.load_model(desk.path).version == "v1"
    assert outcome(desk.train(book[:2000])) == ("published", "v3", "v3")  # a name is never used twice


def test_a_damaged_version_cannot_be_promoted(desk, book):
    desk.train(book[:1500])
    desk.train(book[:2000])
    next(desk.folder.glob(".gapfit/studies/loans/models/v1/result-*.json")).write_text("{}")
    with pytest.raises(DamagedError):
        promote(desk.store, "v1")
    assert desk.registry.champion == "v2"


def test_a_version_is_json_and_parquet_and_holds_no_key(desk, book):
    desk.train(book[:500].assign(loan_id=lambda rows: "secret-" + rows["loan_id"].astype(str)))
    files = [path for path in desk.folder.glob(".gapfit/studies/loans/models/**/*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".parquet"}
    for path in files:
        assert "secret-" not in (path.read_text() if path.suffix == ".json" else pd.read_parquet(path).to_csv())


def test_row_hashes_outlast_changes_of_type_and_never_change():
    before = pd.DataFrame({"k": [1, 2, 3], "x": [5, 5, 6], "c": pd.Categorical(["b", "b", "c"])})
    after = pd.DataFrame({"k": ["1", "2", "3", "A4", "A5"], "x": [5, 5, 6, 5, None], "c": ["b", "b", "c", "b", "a"]})
    for key in ("k", None):
        known = np.isin(row_ids(after, key, ["x", "c"]), row_ids(before, key, ["x", "c"]))
        assert known.tolist() == [True, True, True, False, False]
    assert [row_ids(before, key, ["x", "c"])[0] for key in ("k", None)] == [2046168160127404790, 3533004073578168940]
