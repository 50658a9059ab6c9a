from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.evaluation.comparison import Comparison
from gapfit.example import FORMULA, loan_book
from gapfit.recommendation import recommend
from outside import data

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
