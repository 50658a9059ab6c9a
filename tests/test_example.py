import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import gapfit
from gapfit.example import FORMULA, TRUE_COEFFICIENTS, loan_book, write_example


def errors_from_truth(loans):
    """Each coefficient's distance from the truth, in standard errors, by statsmodels."""
    x = pd.get_dummies(loans.drop(columns=["loan_id", "default"]), prefix_sep="[", drop_first=True, dtype=float)
    x = x.rename(columns=lambda name: f"{name}]" if "[" in name else name).assign(Intercept=1.0)
    fit = sm.Logit(loans["default"], x).fit(disp=False)
    assert set(fit.params.index) == set(TRUE_COEFFICIENTS)
    return (fit.params - pd.Series(TRUE_COEFFICIENTS)) / fit.bse


def test_the_whole_book_follows_the_true_coefficients():
    assert errors_from_truth(loan_book(50_000, holes=False)).abs().max() < 3.5


def test_dropping_incomplete_rows_flattens_the_slopes():
    errors = errors_from_truth(loan_book(20_000).dropna())
    assert errors["credit_score"] > 4
    assert errors["late_payments"] < -3


def test_holes_only_hide_values():
    whole, holed = loan_book(2_000, 3, holes=False), loan_book(2_000, 3)
    assert not whole.isna().any(axis=None)
    assert set(holed.columns[holed.isna().any()]) == {"income", "debt_to_income", "years_employed", "home"}
    pd.testing.assert_frame_equal(holed, whole.mask(holed.isna()))
    assert not holed.equals(loan_book(2_000, 4))


def test_a_blank_debt_ratio_is_evidence_and_a_blank_tenure_is_not():
    loans = loan_book(50_000)
    informative, random = (
        loans.groupby(loans[name].isna())["default"].mean() for name in ("debt_to_income", "years_employed")
    )
    assert informative[True] > 3 * informative[False]
    assert random[True] == pytest.approx(random[False], abs=0.02)


def test_the_written_study_loads_and_is_never_overwritten(tmp_path):
    path = write_example(tmp_path / "new")
    study = gapfit.load_study(path)
    assert (study.name, study.formula) == ("loans", FORMULA)
    np.testing.assert_array_equal(pd.read_csv(study.source.path)["income"], loan_book()["income"])
    for file in path.parent.iterdir():
        file.write_text("mine")
    assert write_example(path.parent) == path
    assert [file.read_text() for file in path.parent.iterdir()] == ["mine", "mine"]
