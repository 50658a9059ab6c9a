import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import gapfit
from outside import data, reference


def table(seed=0, rows=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.uniform(1, 3, rows), "b": rng.normal(size=rows), "g": rng.choice(list("pqr"), rows)})
    frame["y"] = frame["a"] * frame["b"] + 2 * (frame["g"] == "q") + rng.normal(size=rows)
    return frame.assign(**{name: frame[name].mask(rng.random(rows) < 0.25) for name in "abg"})


def analysis(frame, formula, **settings):
    return gapfit.analyze(frame, formula, variants=["informative"], **settings)


def test_the_coding_by_hand():
    frame = pd.DataFrame({"y": [1, 2, 3, 4, None], "x": [1, None, 5, 6, 100], "g": ["b", "a", None, "b", "a"]})
    expected = {
        "Intercept": [1, 1, 1, 1],
        "x Or Mean if Missing": [1, 4, 5, 6],
        "x Is Missing": [0, 1, 0, 0],
        "g[b]": [1, 0, 0, 1],
        "g[Missing]": [0, 0, 1, 0],
    }
    assert analysis(frame, "y ~ x + g").design().matrix.to_dict("list") == expected


def test_the_simulated_file_matches_its_reference():
    theirs = reference("simulation_xz")["fits_on_file"]
    ours = gapfit.analyze(data("simulated_xz"), "Y ~ X + Z").tidy()
    for variant, name in (("listwise", "listwise"), ("mean", "mean_imputation"), ("informative", "informative")):
        rows = ours[ours["variant"] == variant]
        np.testing.assert_allclose(rows["estimate"], list(theirs[name]["coef"].values()), rtol=1e-8)
        np.testing.assert_allclose(rows["std_error"], list(theirs[name]["se"].values()), rtol=1e-8)


@given(st.integers(0, 1000), st.floats(1, 50))
def test_fitted_values_do_not_depend_on_the_fill(seed, fill):
    frame = table(seed)
    filled = frame.assign(ma=frame["a"].isna(), mb=frame["b"].isna()).fillna({"a": fill, "b": -fill, "g": "z"})
    theirs = smf.ols("y ~ (np.log(a) + ma) * (b + mb) + (b + mb) * g", filled).fit()
    ours = analysis(frame, "y ~ log(a) * b + b * g")
    np.testing.assert_allclose(
        ours.design().matrix @ ours.fits("informative").estimates[0].params, theirs.fittedvalues, atol=1e-7
    )


def test_transforms_of_one_column_share_its_indicator():
    names = list(analysis(table(), "y ~ a + log(a)").design().matrix)
    assert names == ["Intercept", "a Or Mean if Missing", "a Is Missing", "log(a) Or Mean if Missing"]


def test_identical_indicators_are_merged_and_named():
    frame = table().assign(c=lambda f: f["a"] ** 3)
    found = analysis(frame, "y ~ a + c")
    assert list(found.tidy()["term"]) == [
        "Intercept",
        "a Or Mean if Missing",
        "a, c Is Missing",
        "c Or Mean if Missing",
    ]
    assert "merged" in set(found.events()["kind"])


def test_a_real_level_spelled_missing_stays_distinct():
    frame = table().replace({"g": {"r": "Missing", "p": "A"}})
    matrix = analysis(frame, "y ~ g").design().matrix
    np.testing.assert_array_equal(matrix['g["Missing"]'], frame["g"] == "Missing")
    np.testing.assert_array_equal(matrix["g[Missing]"], frame["g"].isna())


def test_each_reason_has_its_own_indicator():
    frame = table()
    frame.loc[:19, "a"], frame.loc[20:49, "a"] = -1, -2
    matrix = analysis(frame, "y ~ a", columns={"a": {"missing_codes": {-1: "no file", -2: "refused"}}}).design().matrix
    counts = matrix.filter(like="Is Missing").sum().to_dict()
    assert counts == {
        "a Is Missing": frame["a"].isna().sum(),
        "a Is Missing (no file)": 20,
        "a Is Missing (refused)": 30,
    }


def test_the_fit_says_whether_each_blank_matters():
    frame = table(rows=4000)
    frame["y"] += frame["b"].isna()
    tests = analysis(frame, "y ~ a + b + g").tests().query("hypothesis != 'no effect'")
    verdicts = dict(zip(tests["variable"], tests["verdict"].str.contains("matters"), strict=True))
    assert verdicts == {"a": False, "b": True, "g": False}  # g[Missing] differs from the reference, not from the mean


def test_the_joint_test_of_a_variable_is_the_f_test():
    frame = table()
    filled = frame.assign(m=frame["b"].isna()).fillna({"b": 0, "g": "z"})
    theirs = smf.ols("y ~ b + m + g", filled).fit().compare_f_test(smf.ols("y ~ g", filled).fit())
    ours = analysis(frame, "y ~ b + g").test("b", variant="informative")
    assert (ours.statistic, ours.p_value) == pytest.approx(theirs[:2])


def test_a_reference_level_that_listwise_loses_is_replaced_and_named():
    frame = table()
    frame.loc[frame["g"] == "p", "a"] = np.nan
    found = gapfit.analyze(frame, "y ~ a + g", variants=["listwise"])
    theirs = smf.ols("y ~ a + g", frame.dropna(subset=["a", "g"])).fit()
    assert found.tidy().set_index("term")["estimate"]["g[r]"] == pytest.approx(theirs.params["g[T.r]"])
    assert found.events()["message"].str.contains("its reference level is 'q'").any()
    assert "g[r] against q" in found.pooled.side_by_side().index
