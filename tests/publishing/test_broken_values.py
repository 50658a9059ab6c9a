"""Values that are all there, but wrong: other units, other codes, other columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapfit
from benchmarks.false_alarms import BOOKS, month
from gapfit.publishing.model import DriftError
from gapfit.publishing.registry import promote
from outside import data

pytestmark = pytest.mark.filterwarnings("ignore::gapfit.GapfitWarning")

HMEQ = {"formula": "BAD ~ .", "comparison": {"folds": 3}}
STORES = Path(__file__).parents[1] / "store"


@pytest.fixture(scope="module")
def loans():
    return data("hmeq").sample(frac=1, random_state=0, ignore_index=True).rename_axis("loan_id").reset_index()


def scaled(name, factor, every=1):
    return lambda rows: rows.assign(**{name: rows[name].mask(rows.index % every == 0, rows[name] * factor)})


def swapped(a, b):
    return lambda rows: rows.assign(**{a: rows[b], b: rows[a]})


def recoded(name, codes):
    return lambda rows: rows.assign(**{name: rows[name].replace(codes)})


FEEDS = {
    "cents": ("VALUE", scaled("VALUE", 100)),
    "hundreds": ("VALUE", scaled("VALUE", 0.01)),
    "a fraction": ("DEBTINC", scaled("DEBTINC", 0.01)),
    "half as much again": ("DEBTINC", scaled("DEBTINC", 1.5)),
    "a tenth in cents": ("VALUE", scaled("VALUE", 100, every=10)),
    "a quarter in years": ("CLAGE", scaled("CLAGE", 1 / 12, every=4)),
    "a twentieth in hundreds, beside zeros": ("CLNO", scaled("CLNO", 0.01, every=20)),
    "a twentieth as a fraction": ("DEBTINC", scaled("DEBTINC", 0.01, every=20)),
    "the other sign": ("DELINQ", scaled("DELINQ", -1)),
    "stuck at zero": ("DELINQ", scaled("DELINQ", 0)),
    "swapped": ("CLNO", swapped("CLAGE", "CLNO")),
    "swapped counts": ("DELINQ", swapped("DELINQ", "NINQ")),
    "blanks as a usual 0": ("YOJ", lambda rows: rows.fillna({"YOJ": 0})),
    "blanks as -1": ("CLAGE", lambda rows: rows.fillna({"CLAGE": -1})),
    "blanks as a word": ("JOB", lambda rows: rows.fillna({"JOB": "Other"})),
    "swapped levels": ("JOB", recoded("JOB", {"Mgr": "Sales", "Sales": "Mgr"})),
    "a renamed level": ("JOB", recoded("JOB", {"Office": "Clerk"})),
}


@pytest.mark.parametrize("fault", FEEDS)
def test_a_broken_column_is_neither_scored_nor_trained_on(desk, loans, fault):
    (column, broken), old, new = FEEDS[fault], loans[:3000], loans[3000:3400]
    keys = HMEQ | {"columns": {"CLAGE": {"real_codes": [-1]}}}  # else reading stops on it, before any gate
    desk.train(old, **keys)
    with pytest.raises(DriftError, match=rf"{column} (is|has) .*--allow-drift"):
        gapfit.load_model(desk.path).score(broken(new))
    for rows in (pd.concat([old, broken(new)]), broken(loans[:3400])):
        decision = desk.train(rows, **keys)
        assert decision.action == "blocked" and f"{column} is" in decision.reason
        assert f"gapfit promote {decision.version}" in decision.advice


def test_five_rows_in_other_units_are_enough(desk, loans):
    desk.train(loans[:3000], **HMEQ)
    model, new = gapfit.load_model(desk.path), loans[3000:].dropna()[:5]
    assert model.score(new)["prediction"].notna().all()
    for fault in ("cents", "hundreds", "a fraction", "swapped"):
        with pytest.raises(DriftError):
            model.score(FEEDS[fault][1](new))


def test_two_broken_columns_do_not_hide_each_other(desk, loans):
    desk.train(loans[:3000], **HMEQ)
    with pytest.raises(DriftError, match=r"DELINQ is.*DEBTINC is"):
        gapfit.load_model(desk.path).score(loans[3000:].assign(DELINQ=9.0, DEBTINC=70.0))


@pytest.mark.parametrize("key", ["loan_id", None])
def test_shuffled_new_outcomes_are_held(desk, loans, key):
    rows, keys = loans if key else loans.drop(columns="loan_id"), HMEQ | {"key": key}
    desk.train(rows[:3000], **keys)
    new = rows[3000:3150].assign(BAD=np.random.default_rng(0).permutation(rows["BAD"][3000:3150]))
    decision = desk.train(pd.concat([rows[:3000], new]), **keys)
    assert decision.action == "held" and "suddenly fails" in decision.reason and "150 new rows" in decision.reason


def test_a_leak_waits_for_a_person(desk, loans):
    desk.train(loans[:3000], **HMEQ)
    rows = loans[:3300]
    added = desk.train(rows.assign(RECOVERED=rows["BAD"] + np.random.default_rng(0).normal(0, 0.4, 3300)), **HMEQ)
    assert added.action == "held" and "now reads 'RECOVERED'" in added.reason
    edited = desk.train(rows.assign(NINQ=rows["NINQ"] + 2 * rows["BAD"]), **HMEQ)
    assert edited.action == "held" and "coefficient of NINQ" in edited.reason


@pytest.mark.parametrize("key", ["loan_id", None])
def test_a_history_that_is_rewritten_with_the_same_spread_is_held(desk, loans, key):
    rows, keys = loans[:3300] if key else loans[:3300].drop(columns="loan_id"), HMEQ | {"key": key}
    desk.train(rows[:3000], **keys)
    decision = desk.train(rows.assign(DELINQ=np.roll(rows["DELINQ"], 1)), **keys)
    assert decision.action == "held" and "'DELINQ' was recoded, misaligned" in decision.reason


def test_a_leak_that_the_formula_brings_in_is_too_good(desk, loans):
    rows = loans[:3300].assign(CODE=loans.index[:3300] % 2 * 2 - 1.0)
    rows["CODE"] *= 1 + rows["BAD"] + np.random.default_rng(0).normal(0, 0.3, 3300)
    desk.train(rows[:3000], formula="BAD ~ DEBTINC + CODE")
    assert "suspiciously better" in desk.train(rows, formula="BAD ~ DEBTINC + I(CODE * CODE)").reason


def test_blanks_cannot_creep_past_what_a_person_accepted(desk, loans):
    def run(step):
        rows = loans[: 3000 + 100 * step]
        return desk.train(rows.assign(YOJ=rows["YOJ"].mask(rows["loan_id"] % 25 < step)), **HMEQ)

    decisions = [run(step) for step in range(4)]
    assert [each.action for each in decisions] == ["published", "published", "published", "blocked"]
    assert "YOJ is missing" in decisions[-1].reason and "accepted baseline, v1" in decisions[-1].reason
    promote(desk.store, "v4")
    assert run(4).action == "published"


@pytest.mark.parametrize(
    "change", [scaled("DEBTINC", 1.2), lambda rows: rows.assign(YOJ=rows["YOJ"].where(rows.index % 2 == 0))]
)
def test_an_accepted_change_stays_accepted(desk, loans, change):
    desk.train(loans[:3000], **HMEQ)
    rows = pd.concat([loans[:3000], change(loans[3000:])])
    assert desk.train(rows[:3300], **HMEQ).action == "blocked"
    promote(desk.store, "v2")
    for end in (3305, 3600, 4500):
        assert gapfit.load_model(desk.path).score(rows[5000:])["prediction"].notna().all()
        assert desk.train(rows[:end], **HMEQ).action == "published"
    with pytest.raises(DriftError, match="DEBTINC"):
        gapfit.load_model(desk.path).score(scaled("DEBTINC", 100)(rows[5000:]))


def test_only_a_column_that_matters_and_is_not_exempt_blocks(desk, loans):
    rows, keys = loans.assign(LOT=loans.index % 2), {"formula": "BAD ~ DEBTINC + DELINQ + CLAGE + JOB + LOT"}
    desk.train(rows[:4000], **keys)
    gapfit.load_model(desk.path).score(rows[4000:].assign(LOT=1))
    one_job = rows[4000:].assign(JOB="Sales")
    with pytest.raises(DriftError, match=r"JOB is 'Sales'.*drift\.exempt"):
        gapfit.load_model(desk.path).score(one_job)
    desk.write(**keys, drift={"exempt": ["JOB"]})
    assert len(gapfit.load_model(desk.path).score(one_job)) == len(one_job)


def test_with_no_key_the_losses_are_from_the_same_rows(desk):
    desk.train(data("hmeq_q1"), key=None, **HMEQ)
    rows, champion = data("hmeq_q3"), gapfit.load_model(desk.path)
    chance = champion.score(rows)["prediction"]
    loss = -np.where(rows["BAD"] == 1, np.log(chance), np.log1p(-chance)).mean()
    decision = desk.train(rows, key=None, **HMEQ)
    assert decision.action == "published"
    assert loss > champion.release.losses["informative"].value  # so it shows no sign of having seen these rows
    assert decision.figures["Champion's loss"] == pytest.approx(loss)


def simulated(desk, name, **keys):
    """A year's rows, the next month's, and a function that trains on some."""
    rng, keys = np.random.default_rng(0), {"key": "id"} | BOOKS[name].keys | keys
    old, new = pd.concat([month(number, 250, rng) for number in range(-11, 1)]), month(1, 400, rng)
    desk.train(old, **keys)
    return old, new, lambda *rows: desk.train(pd.concat(rows), **keys)


@pytest.mark.parametrize("name", ["claims (poisson)", "costs (gamma)", "spending (gaussian)", "lapses (cox)"])
def test_other_families_are_gated_too(desk, name):
    old, new, train = simulated(desk, name)
    model, outcome = gapfit.load_model(desk.path), BOOKS[name].keys["formula"].split()[0]
    for broken in (scaled("income", 12), scaled("income", 0.5), scaled("income", -1, every=10)):
        with pytest.raises(DriftError, match="income is"):
            model.score(broken(new))
    assert train(old, scaled(outcome, 100)(new)).action == "held"
    shuffled = old.assign(**{outcome: np.roll(old[outcome], 1), "lapsed": np.roll(old["lapsed"], 1)})
    assert train(shuffled, new).action == "held"
    assert train(old, new).action == "published"


@pytest.mark.parametrize("name", ["claims (poisson)", "lapses (cox)"])
def test_only_young_rows_may_lack_events(desk, name):
    old, new, train = simulated(desk, name)
    quiet = new.assign(claims=0, lapsed=0)
    assert "outcome has shifted" in train(old, quiet).reason
    assert train(old, quiet.assign(years=0.02, tenure=0.2)).action == "published"


def test_an_exposure_may_be_short_or_absent_but_not_in_days(desk):
    _, new, _ = simulated(desk, "claims (poisson)")
    model = gapfit.load_model(desk.path)
    for rows in (new.drop(columns="years"), new.assign(years=1.0), new.assign(years=0.01)):
        assert model.score(rows)["prediction"].notna().all()
    with pytest.raises(DriftError, match="years is above"):
        model.score(scaled("years", 365)(new))


def test_time_may_pass_but_dates_may_not_leap(desk):
    rng = np.random.default_rng(0)
    days = np.arange(3300) // 3
    rows = pd.DataFrame(
        {"sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "area": rng.normal(size=3300)}
    )
    rows["price"] = 10 + days / 365 + rows["area"] + rng.normal(size=3300)
    rows.loc[::20, "sold"], keys = pd.NaT, {"formula": "price ~ .", "family": "gaussian", "key": None}
    for end in (3000, 3100):
        assert (decision := desk.train(rows[:end], **keys)).action == "published", decision.reason
        model, new = gapfit.load_model(desk.path), rows[end : end + 200]
        assert model.score(new)["prediction"].notna().all()
        for shift in (-120, 365, 700):
            model.score(new.assign(sold=new["sold"] + pd.Timedelta(days=shift)))
        moved = (new["sold"] + pd.Timedelta(days=shift) for shift in (5 * 365, -1000, 36_500))
        for dates in (*moved, *(new["sold"].fillna(pd.Timestamp(year, 1, 1)) for year in (1900, 1970, 2099))):
            with pytest.raises(DriftError, match="sold is"):
                model.score(new.assign(sold=dates))
    leapt = pd.concat([rows[:3100], new.assign(sold=new["sold"] + pd.Timedelta(days=365))])
    assert desk.train(leapt, **keys).action == "blocked"


@pytest.mark.parametrize(("name", "span"), [("claims (poisson)", "years"), ("lapses (cox)", "tenure")])
def test_short_rows_with_the_usual_events_are_in_other_units(desk, name, span):
    old, new, train = simulated(desk, name)
    decision = train(old, scaled(span, 1 / 12)(new))
    assert decision.action == "held" and f"Check the units of {span}" in decision.reason


def test_one_row_with_a_fraction_for_a_percentage_is_flagged(desk, loans):
    desk.train(loans[:3000], **HMEQ)
    scorer, row = gapfit.load_model(desk.path).scorer(), loans[3000:].dropna()[:1]
    assert scorer.score(row.assign(DEBTINC=0.35))["flags"].item() == "DEBTINC: far outside the training range"
    assert not scorer.score(loans[:3000])["flags"].str.contains("far outside").any()


def test_a_cell_that_the_champion_cannot_read_is_not_stored(desk, book):
    desk.train(book[:1500])
    rows = book[:1600].assign(income=np.where(book.index[:1600] % 2, "secret", "other"))
    decision = desk.train(rows)
    assert decision.action == "held" and not any(check.passed for check in decision.checks)
    assert "secret" not in repr(decision) and "other'" not in repr(decision)


def test_models_of_the_first_release_are_gated():
    model, rows = gapfit.load_model(STORES / "format1/store"), gapfit.example.loan_book(300, seed=5)
    model.score(rows)
    for factor in (100, 0.01, -1):
        with pytest.raises(DriftError, match="credit_score is"):
            model.score(scaled("credit_score", factor)(rows))
    rows = pd.read_csv(STORES / "families1/policies.csv")
    for name in ("gaussian", "binomial", "poisson", "gamma"):
        model = gapfit.load_model(STORES / "families1/store", name=name)
        model.score(rows)
        with pytest.raises(DriftError, match="age is"):
            model.score(scaled("age", 12)(rows))
