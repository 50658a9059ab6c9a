"""Mixed models against lme4, against closed forms, and at their boundaries."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gapfit
from gapfit.errors import FitError, GapfitError, StudyError
from gapfit.models import Response
from gapfit.models.columns import Columns
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.mixed.kernels import LINKS
from gapfit.models.mixed.laplace import Likelihood
from gapfit.models.mixed.sums import GroupedRows, unit_matrices
from gapfit.pooling.terms import coefficients
from outside import data, data_path, reference


def fit(frame, formula, **settings):
    return gapfit.analyze(frame, formula, variants=["listwise"], **settings)


def terms(frame, formula, **settings):
    return fit(frame, formula, **settings).tidy().set_index("term")


def balanced(seed=0, groups=30, size=6, spread=0.7):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "c": rng.normal(size=groups)[g]})
    slopes = 1 + spread / 2 * rng.normal(size=groups)
    return frame.assign(y=slopes[g] * frame["x"] + spread * rng.normal(size=groups)[g] + rng.normal(size=len(g)))


def herds():
    """A row for the cases of each herd and period, and one for the others."""
    frame = data("cbpp")
    both = [frame.assign(y=1, n=frame["incidence"]), frame.assign(y=0, n=frame["size"] - frame["incidence"])]
    return pd.concat(both, ignore_index=True).query("n > 0")


REFERENCES = {
    "random_intercept": ("exam", "normexam ~ standLRT + sex + schavg + (1 | school)", {}),
    "random_slope": ("exam", "normexam ~ standLRT + sex + schavg + (1 + standLRT | school)", {}),
    "grouped_binomial": (None, "y ~ C(period) + (1 | herd)", {"family": "binomial", "weights": "n"}),
    "repeated_counts": ("epil", "y ~ lbase + trt + V4 + (1 | subject)", {"family": "poisson"}),
    "variance_at_zero": (
        "car_complete",
        "numclaims ~ veh_value + agecat + (1 | veh_body)",
        {"family": "poisson", "exposure": "exposure"},
    ),
}


@pytest.mark.parametrize("case", REFERENCES)
def test_it_matches_lme4(case):
    (name, formula, settings), expected = REFERENCES[case], reference("mixed")[case]
    analysis = fit(data(name) if name else herds(), formula, **settings)
    table, errors = analysis.tidy().set_index("term"), pd.Series(expected["se"])
    assert list(table.index) == [*expected["coef"], *expected["variance_terms"]]
    assert ((table["estimate"] - pd.Series(expected["coef"])).abs() / errors).max() < 1e-3
    assert table["std_error"][errors.index].to_dict() == pytest.approx(expected["se"], rel=1e-3)
    assert table["estimate"][len(errors) :].to_dict() == pytest.approx(expected["variance_terms"], rel=1e-4, abs=1e-9)
    # Rows of 0 and 1 lack the binomial coefficients of grouped counts.
    choices = 0 if name else np.log(stats.binom.pmf(*data("cbpp")[["incidence", "size"]].T.to_numpy(), 0.5)).sum()
    choices += 0 if name else data("cbpp")["size"].sum() * np.log(2)
    assert analysis.glance()["loglik"][0] + choices == pytest.approx(expected["loglik"], abs=1e-5)
    effects = analysis.group_effects().query("term == 'Intercept'").set_index("level")["estimate"]
    first = expected["first_group_intercepts"]
    assert effects[list(first)].to_dict() == pytest.approx(first, abs=1e-5)


def test_equal_groups_give_the_analysis_of_variance_and_buhlmanns_credibility():
    frame = balanced()
    analysis, means = fit(frame, "y ~ c + (1 | g)"), frame.groupby("g").mean()
    table, by_means = analysis.tidy().set_index("term"), terms(means, "y ~ c")
    for figure in ("estimate", "std_error", "df", "conf_low"):  # df is 28: the groups less the terms
        assert table[figure][:2].to_numpy() == pytest.approx(by_means[figure].to_numpy(), rel=1e-5)
    within = frame.groupby("g")["y"].var().mean()
    low, high = np.sqrt(within * 150 / stats.chi2.ppf([0.975, 0.025], 150))
    assert table.loc["sd(Residual)", ["conf_low", "conf_high"]].tolist() == pytest.approx([low, high], rel=1e-5)
    weight, effects = 6 / (6 + within / table["estimate"]["sd(Intercept | g)"] ** 2), analysis.group_effects()
    own = means["y"] - table["estimate"]["Intercept"] - table["estimate"]["c"] * means["c"]
    assert effects["credibility"].to_numpy() == pytest.approx(weight, rel=1e-5)
    assert effects["estimate"].to_numpy() == pytest.approx(weight * own.to_numpy(), abs=1e-5)


@pytest.mark.parametrize("link", LINKS)
def test_the_laplace_derivatives_are_those_of_its_likelihood(link):
    rng, frame = np.random.default_rng(1), balanced(groups=12)
    x, mean = np.column_stack([np.ones(72), frame[["x", "c"]]]), INVERSE_LINKS[link](frame["y"].to_numpy() / 3)
    response = Response(rng.poisson(mean) if link == "log" else rng.binomial(1, mean), weights=rng.uniform(1, 3, 72))
    model = Likelihood(GroupedRows(Columns(x, "abc"), x[:, :2].copy(), frame["g"].to_numpy(), 12), response, link)

    def at(values):
        return model.at(values[:3], np.tensordot(values[3:], unit_matrices(2), 1))

    values = np.array([0.1, 0.3, -0.2, 0.6, 0.1, 0.3])
    pairs = [(at(values + step), at(values - step)) for step in 1e-5 * np.eye(6)]
    assert at(values).gradient == pytest.approx([(a.loglik - b.loglik) / 2e-5 for a, b in pairs], abs=1e-5)
    curvature = np.array([(b.gradient - a.gradient)[:3] / 2e-5 for a, b in pairs[:3]])
    assert at(values).coefficient_information() == pytest.approx(curvature, abs=1e-4)


@given(st.integers(0, 1000), st.sampled_from([1e-4, -3.0, 1e5]), st.sampled_from([0.0, 2020.0]))
def test_units_origins_and_the_order_of_rows_change_nothing(seed, unit, origin):
    frame, formula = balanced(seed, groups=15), "y ~ x + (1 + x | g)"
    moved = frame.assign(x=(frame["x"] + origin) * unit, y=frame["y"] * 50).sample(frac=1, random_state=seed)
    before, after = terms(frame, formula), terms(moved, formula)
    for term, factor in {"x": 50 / unit, "sd(x | g)": 50 / abs(unit), "sd(Residual)": 50}.items():
        assert after["estimate"][term] / factor == pytest.approx(before["estimate"][term], abs=1e-4)
    assert after["df"]["x"] == pytest.approx(before["df"]["x"], rel=1e-3)


def test_a_variance_at_zero_is_said_so_in_one_fit_and_in_some_of_several():
    frame = balanced(spread=0)
    flat = frame.assign(y=frame["y"] - frame.groupby("g")["y"].transform("mean"))
    analysis = fit(flat, "y ~ 1 + (1 | g)")
    row = analysis.tidy().iloc[1]
    assert row["estimate"] == row["conf_low"] == 0 < row["conf_high"] and "estimated at zero:" in row["note"]
    assert not analysis.group_effects()[["estimate", "credibility"]].any(axis=None)
    assert all(check.passed for check in analysis.fits("listwise").checks)
    other = fit(balanced(), "y ~ 1 + (1 | g)").fits("listwise").estimates[0]
    pooled = pd.DataFrame(coefficients([*analysis.fits("listwise").estimates, other, other])).iloc[1]
    assert "at zero in 1 of 3 imputations" in pooled["note"]
    assert 0 <= pooled["conf_low"] < pooled["estimate"] < other.params[1] < pooled["conf_high"] < np.inf


def test_identical_imputations_give_back_the_one_fit():
    estimates = fit(balanced(), "y ~ x + (1 + x | g)").fits("listwise").estimates
    one, pooled = (pd.DataFrame(coefficients(estimates * m))[2:] for m in (1, 3))
    figures = ["estimate", "std_error", "conf_low", "conf_high"]
    assert pooled[figures].to_numpy() == pytest.approx(one[figures].to_numpy())


def test_robust_errors_of_equal_groups_are_those_of_their_means():
    frame = balanced().assign(district=lambda rows: rows["g"] // 3)
    means = frame.groupby("g").mean()
    for settings, clusters in (({"errors": "robust"}, "g"), ({"cluster": "district"}, "district")):
        expected = terms(means.reset_index(), "y ~ c", cluster=clusters)["std_error"] * np.sqrt(28 / 29)
        assert terms(frame, "y ~ c + (1 | g)", **settings)["std_error"][:2].tolist() == pytest.approx(expected.tolist())


def test_aliased_and_separated_terms_leave_the_others_as_they_are():
    frame = balanced().assign(y=lambda rows: np.floor(np.exp(rows["y"] / 2)), rare=np.arange(180) % 20 == 0)
    frame.loc[frame["rare"], "y"] = 0
    analysis = fit(frame, "y ~ x + I(2 * x) + rare + (1 | g)", family="poisson")
    table, without = (
        analysis.tidy().set_index("term"),
        terms(frame[~frame["rare"]], "y ~ x + (1 | g)", family="poisson"),
    )
    assert table["estimate"].isna().sum() == 2
    for figure in ("estimate", "std_error"):
        assert table[figure][without.index].tolist() == pytest.approx(without[figure].tolist(), rel=1e-4)
    assert analysis.scorer("listwise").score(frame)["prediction"].min() > 1e-3


@pytest.mark.parametrize(
    ("formula", "settings", "error", "said"),
    [
        ("y ~ x + (1 | g) + (1 | c)", {}, StudyError, "not crossed or nested"),
        ("y ~ x + (1 | g/c)", {}, StudyError, "not crossed or nested"),
        ("y ~ x + (1 | g:c)", {}, StudyError, "joins their values"),
        ("y ~ x + (1 + x || g)", {}, StudyError, "one term with one bar"),
        ("y ~ x * (1 | g)", {}, StudyError, "random term of its own"),
        ("y ~ c + (x | g)", {}, StudyError, "Add '+ x'"),
        ("y ~ g + (1 | g)", {}, StudyError, "cannot also be"),
        ("y ~ x + (1 | g)", {"family": "gamma"}, StudyError, "with the gamma family"),
        ("y ~ x + (1 | g)", {"variants": ["lasso"]}, StudyError, "cannot take the formula's random term"),
        ("y ~ x + (1 | g)", {"variants": ["boosted"]}, StudyError, "cannot take the formula's random term"),
        ("y ~ x + (1 | g)", {"variants": ["fiml"]}, StudyError, "rules out clusters"),
        ("y ~ x", {"comparison": {"predicts": "new"}}, StudyError, "the formula has none"),
        ("y ~ x + (1 | row)", {}, FitError, "no more rows than effects"),
        ("y ~ C(twin) + (1 | g)", {}, FitError, "tell all the groups apart"),
        ("c ~ x + (1 | g)", {}, FitError, "vary within groups"),
        ("y ~ x + (1 | holed)", {}, GapfitError, "Every row needs its"),
    ],
)
def test_what_cannot_be_fitted_is_refused(formula, settings, error, said):
    frame = balanced().assign(row=range(180), wave=np.arange(180) % 6, twin=lambda rows: rows["g"])
    frame["holed"] = frame["g"].where(frame["wave"] > 0)
    with pytest.raises(error, match=re.escape(said)):
        gapfit.analyze(frame, formula, **{"variants": ["listwise"], **settings}).fits("listwise")


def test_any_spelling_of_the_term_is_the_same_model():
    frame = balanced().rename(columns={"g": "a | b"})
    spellings = ["y ~ x + c + (1 + x | `a | b`)", "y ~ (x|`a | b`) + x + c", "y ~ . + (x | `a | b`)"]
    first, *others = (terms(frame, formula)["estimate"] for formula in spellings)
    assert all(other.equals(first) for other in others) and "cor(Intercept, x | a | b)" in first
    assert list(terms(frame, "y ~ 0 + x + (0 + x | `a | b`)").index) == ["x", "sd(x | a | b)", "sd(Residual)"]


def test_the_tutorial_recovers_the_fit_to_the_whole_table(monkeypatch):
    monkeypatch.chdir(data_path("exam").parent)
    page, names = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text(), {}
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    expected = reference("mixed")["random_slope"]
    whole, table = pd.Series(expected["coef"] | expected["variance_terms"]), names["analysis"].tidy().set_index("term")
    pooled, listwise = (table[table["variant"] == name] for name in ("chained", "listwise"))
    assert whole.between(pooled["conf_low"], pooled["conf_high"]).all()
    assert whole["Intercept"] < listwise["conf_low"]["Intercept"]


def test_large_counts_get_the_interval_of_a_regression_on_the_groups_log_means():
    frame = balanced(size=2)
    frame["y"] = np.random.default_rng(0).poisson(np.exp(10 + frame.groupby("g")["y"].transform("mean") / 2))
    mixed, exact = terms(frame, "y ~ c + (1 | g)", family="poisson"), terms(frame.groupby("g").mean(), "log(y) ~ c")
    assert mixed["std_error"]["c"] == pytest.approx(exact["std_error"]["c"] * np.sqrt(28 / 30), rel=1e-3)
    ends = ["conf_low", "conf_high"]
    assert mixed.loc["c", ends].tolist() == pytest.approx(exact.loc["c", ends].tolist(), abs=1e-3)
