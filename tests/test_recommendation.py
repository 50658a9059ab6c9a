from dataclasses import replace

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from dagster_assets.project import UP_TO_POOLED, executed
from gapfit.evaluation.comparison import Comparison
from gapfit.example import FORMULA, loan_book
from gapfit.recommendation import for_inference, recommend
from outside import data
from small_study import gapfit_command, skip_trimmings, write_study

SHIFTED = {"method": "chained", "m": 2, "delta": {"income": -10}}


def results(frame, formula=FORMULA, family="binomial", **settings):
    analysis = gapfit.analyze(frame, formula, family=family, **settings)
    return analysis.profile(), analysis.pooled, analysis.comparison()


def said(recommendation):
    return " ".join(recommendation.evidence)


@pytest.fixture(scope="module")
def loans():
    return results(loan_book(2_000))


def test_home_equity_loans():
    found = recommend(*results(data("hmeq"), "BAD ~ ."))
    assert (found.prediction.variant, found.inference.variant) == ("informative", "chained")
    assert "missingness of 'DEBTINC' carries the gain" in said(found.prediction)
    assert all(words in said(found.inference) for words in ("No test on the data", "Blanks in 'DEBTINC'", "`delta`"))


def test_the_two_questions_get_their_own_answers(loans):
    found = recommend(*loans)
    assert (found.prediction.variant, found.inference.variant) == ("informative", "chained")
    assert "'debt_to_income' carries the gain" in said(found.prediction)
    assert "'listwise' is out of the running" in said(found.prediction)
    assert "For inference: chained." in repr(found)


def test_a_gain_that_is_next_to_nothing_is_not_named(loans):
    profile, pooled, comparison = loans
    gain = comparison.gain.assign(gain=comparison.material / 2, std_error=comparison.material / 20)
    assert "carries" not in said(recommend(profile, pooled, replace(comparison, gain=gain)).prediction)


@pytest.mark.parametrize("variants", [["informative", "mean"], ["listwise", "em"], {"what_if": SHIFTED}])
def test_nothing_biased_doubtful_or_shifted_is_recommended_for_inference(variants):
    inference = recommend(*results(loan_book(1_000), variants=variants)).inference
    assert inference.variant is None and "Add `chained`" in said(inference)


def test_a_failed_variant_is_never_recommended(loans):
    profile, pooled, comparison = loans
    failures = dict.fromkeys(["chained", "informative"], "It broke.")
    pooled = replace(pooled, fits=pooled.fits[~pooled.fits["variant"].isin(failures)], failures=failures)
    found = recommend(profile, pooled, comparison)
    for answer in (found.prediction, found.inference):
        assert answer.variant is None and "It broke." in said(answer)


def test_listwise_stands_in_only_while_nothing_speaks_against_it():
    frame = loan_book(1_000, holes=False)
    frame.loc[::5, "income"] = np.nan
    alone, beside = (recommend(*results(frame, variants=names)) for names in (["listwise"], ["listwise", "pmm"]))
    assert alone.inference.variant == "listwise" and "does not prove" in said(alone.inference)
    assert alone.prediction.variant is None and "Add `informative`" in said(alone.prediction)
    assert beside.inference.variant == "pmm"


def test_with_no_holes_all_variants_agree():
    found = recommend(*results(loan_book(500, holes=False)))
    assert found.inference.variant == "listwise" and found.changes.empty
    assert "all the variants agree" in said(found.prediction) and "all the variants agree" in said(found.inference)


def test_a_sensitivity_analysis_and_a_yardstick_are_mentioned_and_not_chosen():
    settings = {"variants": {"what_if": SHIFTED, "chained": {"m": 2}}, "comparison": {"yardsticks": "trees"}}
    found = recommend(*results(loan_book(1_000), **settings))
    assert found.inference.variant == found.prediction.variant == "chained"
    assert "read 'what_if' beside it" in said(found.inference) and "yardstick 'trees'" in said(found.prediction)


def test_terms_that_change_are_lined_up_by_their_base_term(loans):
    profile, pooled, _ = loans
    terms = ["Intercept", "steady", "flips", "<b>fades", "both"]
    coefficients = pd.DataFrame(
        {
            "variant": ["one"] * 5 + ["two"] * 6,
            "term": [*terms, *(f"{term} Or Mean if Missing" for term in terms), "alone"],
            "base_term": [*terms, *terms, "alone"],
            "estimate": [1, 1, 1, 1, 1, -1, 2, -1, 1, -1, 1],
            "p_value": [0.01, 0.01, 0.5, 0.01, 0.01, 0.5, 0.02, 0.5, 0.06, 0.5, 0.5],
            "std_error": 1.0,
            "fmi": np.nan,
            "lambda": np.nan,
        }
    )
    found = recommend(profile, replace(pooled, coefficients=coefficients), Comparison(reason="Too few rows."))
    assert found.changes.to_numpy().tolist() == [
        ["flips", "sign", "one", "two", "", "one, two"],
        ["<b>fades", "significance", "one, two", "", "one", "two"],
        ["both", "sign and significance", "one", "two", "one", "two"],
    ]
    assert "&lt;b&gt;fades" in found._repr_html_()
    assert found.prediction.variant is None and "Too few rows." in said(found.prediction)


def curved_neighbours(rows=10_000):
    """z follows the square of x, which `regression` misses and `chained` does not."""
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, rows))
    y = x + (z := z + x * x) + noise
    return pd.DataFrame({"y": y, "x": x, "z": np.where(rng.random(rows) < np.where(y > 1, 0.7, 0.1), np.nan, z)})


def inference(frame, variants, formula="y ~ x + z", **settings):
    analysis = gapfit.analyze(frame, formula, variants=variants, **settings)
    return for_inference(analysis.profile(), analysis.pooled)


def test_a_doubtful_variant_is_not_recommended_and_the_next_step_is_named():
    found = inference(curved_neighbours(), {"listwise": {}, "regression": {"m": 3}})
    assert found.variant is None
    assert all(words in said(found) for words in ("'regression' is doubtful", "The fills of 'z' bias", "Add `chained`"))


def test_a_doubtful_variant_gives_way_to_a_valid_one_of_a_later_rank(loans):
    profile, pooled, _ = loans
    chained = pooled.fits[pooled.fits["variant"] == "chained"]
    fits = [chained.assign(inference="doubtful"), chained.assign(variant="trees", method="cart", inference="valid")]
    found = for_inference(profile, replace(pooled, fits=pd.concat(fits)))
    assert found.variant == "trees" and "'chained' is doubtful" in said(found)


def test_when_chained_is_doubtful_too_it_says_what_to_do_and_when_listwise_is_safer():
    frame = curved_neighbours(500).dropna().reset_index(drop=True)
    frame.loc[8:, "z"] = np.nan
    found = inference(frame, {"listwise": {}, "chained": {"m": 3}})
    assert found.variant is None and "Add `chained`" not in said(found)
    advice = ("observed in 8 rows", "`auxiliary`", "do not depend on the outcome, given the predictors")
    assert all(words in said(found) for words in advice)


@pytest.mark.parametrize("hides_itself", [True, False])
def test_listwise_is_called_safer_when_a_value_that_hides_itself_makes_it_disagree(hides_itself):
    rng = np.random.default_rng(0)
    x, z, noise, other = rng.standard_normal((4, 20_000))
    blank = rng.random(20_000) < expit(2 * (z if hides_itself else other) - 0.5)
    frame = pd.DataFrame({"y": 2 + x + z + noise, "x": x, "z": np.where(blank, np.nan, z)})
    analysis = gapfit.analyze(frame, "y ~ x + z", variants={"listwise": {}, "chained": {"m": 5}})
    fits = analysis.pooled.fits.replace({"inference": {"doubtful": "valid"}})  # no check can be relied on to see it
    found = for_inference(analysis.profile(), replace(analysis.pooled, fits=fits))
    assert "even if they depend on the missing values themselves" in said(found)
    assert ("listwise deletion is the safer answer" in said(found)) == hides_itself


@pytest.fixture
def doubtful_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    curved_neighbours().to_csv("data.csv", index=False)
    return write_study(tmp_path, variants={"regression": {"m": 3}})


def test_the_summary_and_the_report_say_doubtful():
    analysis = gapfit.analyze(curved_neighbours(), "y ~ x + z", variants={"regression": {"m": 3}})
    verdict, html = analysis.glance().iloc[0], analysis.report().html
    assert verdict["inference"] == "doubtful" and "The fills of 'z' bias" in verdict["summary"]
    assert ">doubtful<" in html and "No variant here gives intervals to trust" in html
    assert ">valid under MAR<" not in html


def test_the_terminal_says_doubtful(doubtful_study, monkeypatch, capsys):
    skip_trimmings(monkeypatch)
    ended = gapfit_command(capsys, "run", doubtful_study, "--out", "out")
    shown = " ".join(ended.out.split())
    assert ended.status == 0
    for words in ("no variant can be recommended", "'regression' is doubtful", "Add `chained`"):
        assert words in shown, shown
    assert pd.read_csv("out/fits.csv")["inference"].item() == "doubtful"


def test_dagster_warns_of_the_check_that_failed(doubtful_study, monkeypatch):
    skip_trimmings(monkeypatch)
    with dg.DagsterInstance.ephemeral() as instance:
        result = executed(doubtful_study, instance, *(stage.replace("chained", "regression") for stage in UP_TO_POOLED))
    (check,) = (each for each in result.get_asset_check_evaluations() if each.check_name == "fills_unbiased")
    assert result.success and not check.passed and check.severity == dg.AssetCheckSeverity.WARN
    assert "The fills of 'z' bias" in check.metadata["message"].value
