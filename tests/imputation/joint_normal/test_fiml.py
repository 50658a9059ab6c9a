import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import gapfit
from gapfit.errors import FitError, StudyError
from gapfit.normal import fit_normal
from outside import data, reference


def sample(seed=0, n=300):
    rng = np.random.default_rng(seed)
    x, helper = rng.normal(size=(2, n))
    z = 0.4 * x + 0.6 * helper + 0.7 * rng.normal(size=n)
    y = 3 + 5 * x + 7 * z + 4 * rng.normal(size=n)
    frame = pd.DataFrame({"x": x, "z": z, "y": y, "helper": helper, "g": rng.choice(["a", "b", "c"], n)})
    holes = rng.logistic(size=n) < -0.5 + (y - 3) / y.std()
    return frame.assign(z=frame.z.mask(holes), x=frame.x.mask(rng.random(n) < 0.15))


def fit(frame, formula="y ~ x + z", **settings):
    return gapfit.analyze(frame, formula, variants="fiml", **settings).fits("fiml").estimates[0]


@pytest.mark.parametrize("method", ["fiml", "em"])
def test_matches_lavaan(method):
    expected = reference("fiml_regression")
    analysis = gapfit.analyze(data("airquality"), "Ozone ~ Solar.R + Wind + Temp", variants=method)
    table, estimate = analysis.tidy().set_index("term"), analysis.fits(method).estimates[0]
    assert table["estimate"].to_dict() == pytest.approx(expected["coef"], rel=1e-5)
    assert table["std_error"].to_dict() == pytest.approx(expected["se"], rel=1e-4)
    assert estimate.n_rows == expected["n"]
    assert estimate.statistics["loglik"] == pytest.approx(expected["loglik"], abs=1e-6)
    assert estimate.statistics["r_squared"] == pytest.approx(expected["r_squared"], rel=1e-5)
    assert estimate.nuisance["dispersion"] == pytest.approx(expected["residual_variance"], rel=1e-5)


@pytest.mark.parametrize("auxiliary", [[], ["helper"]])
def test_the_covariance_inverts_the_numerical_hessian(auxiliary):
    frame = sample()
    values = frame[["x", "z", "y", *auxiliary]].to_numpy()
    p, moments = values.shape[1], fit_normal(values)
    patterns, which = np.unique(~np.isnan(values), axis=0, return_inverse=True)

    def unpack(theta):
        lower = np.zeros((p, p))
        lower[np.tril_indices(p)] = theta[p:]
        return theta[:p], lower + np.tril(lower, -1).T

    def loglik(theta):
        (mean, covariance), total = unpack(theta), 0.0
        for g, seen in enumerate(patterns):
            block, rows = covariance[np.ix_(seen, seen)], (values[which == g] - mean)[:, seen]
            total -= (len(rows) * np.linalg.slogdet(block)[1] + np.vdot(rows @ np.linalg.inv(block), rows)) / 2
        return total

    def coefficients(theta):
        mean, covariance = unpack(theta)
        slopes = np.linalg.solve(covariance[:2, :2], covariance[:2, 2])
        return np.r_[mean[2] - mean[:2] @ slopes, slopes]

    theta = np.r_[moments.mean, moments.covariance[np.tril_indices(p)]]
    jacobian, estimate = approx_fprime(theta, coefficients, centered=True), fit(frame, auxiliary=auxiliary)
    np.testing.assert_allclose(estimate.params, coefficients(theta), rtol=1e-7)
    expected = jacobian @ np.linalg.solve(-approx_hess(theta, loglik, 1e-4), jacobian.T)
    np.testing.assert_allclose(estimate.covariance, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("outcome_holes", [0, 60])
def test_complete_levels_and_transforms_give_least_squares(outcome_holes):
    frame = sample().assign(year=lambda frame: 2000 + 5 * frame.helper)
    frame.loc[: outcome_holes - 1, "y"] = np.nan
    estimate, ols = (
        fit(frame, "y ~ g * year + I(year**2)"),
        smf.ols("y ~ g * year + I(year**2)", frame).fit(method="qr"),
    )
    order = [list(ols.params.index.str.replace("T.", "")).index(term) for term in estimate.terms]
    np.testing.assert_allclose(estimate.params, ols.params.iloc[order], rtol=1e-5)
    errors = ols.bse.iloc[order] * np.sqrt(ols.df_resid / ols.nobs)
    np.testing.assert_allclose(np.sqrt(estimate.covariance.diagonal()), errors, rtol=1e-5)


def test_intervals_cover_the_truth_under_mar():
    fits = [fit(sample(seed), auxiliary="helper") for seed in range(300)]
    covered = np.mean([abs(f.params - [3, 5, 7]) < 1.96 * np.sqrt(f.covariance.diagonal()) for f in fits], axis=0)
    np.testing.assert_allclose(covered, 0.95, atol=0.038)  # 3 Monte Carlo errors


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    frame, units = sample(), np.array([1, 1, unit]) * unit
    plain, scaled = fit(frame), fit(frame.assign(z=frame.z / unit, y=frame.y * unit))
    np.testing.assert_allclose(scaled.params / units, plain.params, rtol=1e-6)
    np.testing.assert_allclose(scaled.covariance / np.outer(units, units), plain.covariance, rtol=1e-6)
    assert not scaled.undetermined


def test_twins_and_constants_have_no_estimate_and_spoil_nothing():
    frame = sample().assign(twin=lambda frame: -frame.z, again=lambda frame: frame.helper, flat=1.0)
    padded, plain = fit(frame, "y ~ x + z + helper + twin + again + flat"), fit(frame, "y ~ x + z + helper")
    assert set(padded.undetermined) == {"twin", "again", "flat"}
    np.testing.assert_allclose(padded.covariance[:4, :4], plain.covariance, rtol=1e-6)


def test_a_level_that_never_has_an_outcome_has_no_estimate():
    frame = sample()
    frame.loc[frame.g == "c", "y"] = np.nan
    assert set(fit(frame, "y ~ x + z + g").undetermined) == {"g[c]"}


def test_predictors_never_observed_together_have_no_estimate():
    frame = sample(n=600)
    frame.loc[frame.z.notna(), "x"] = np.nan
    assert {"x", "z"} <= set(fit(frame).undetermined)


@pytest.mark.parametrize(("formula", "said"), [("y ~ x * z", True), ("y ~ g", True), ("y ~ exp(z) + x", False)])
def test_terms_that_cannot_be_normal_are_named(formula, said):
    frame = sample()
    frame.loc[::9, "g"] = None
    assert any(event.kind == "normal_approximation" for event in fit(frame, formula).events) == said


def test_structural_blanks_get_an_indicator_but_cannot_share_a_column_with_holes():
    frame, rule = sample(), {"helper": {"applies_when": "g != 'a'"}}
    frame.loc[frame.g == "a", "helper"] = np.nan
    assert "helper Is Not Applicable" in fit(frame, "y ~ z + helper", columns=rule).terms
    frame.loc[::9, "helper"] = np.nan
    with pytest.raises(FitError, match="'helper' has both holes and rows where it does not apply"):
        fit(frame, "y ~ z + helper", columns=rule)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"family": "poisson"}, "not of the poisson family"),
        ({"link": "log"}, "gaussian family with the log link"),
        ({"analysis": len}, "your own analysis"),
        ({"weights": "helper"}, "rules out weights"),
        ({"cluster": "g"}, "rules out clusters"),
        ({"errors": "robust"}, "rules out robust errors"),
        ({"formula": "y ~ 0 + x"}, "needs an intercept"),
    ],
)
def test_what_it_cannot_do_is_refused_when_the_study_loads(settings, reason):
    with pytest.raises(StudyError, match=reason):
        gapfit.analyze(sample(), **{"formula": "y ~ x", **settings}, variants="fiml")


def test_an_exact_fit_and_too_few_rows_are_explained():
    with pytest.raises(FitError, match="exact function"):
        fit(sample().assign(y=lambda frame: frame.x + frame.z))
    with pytest.raises(FitError, match="too few are observed"):
        fit(sample(n=7), "y ~ .")


def test_the_fit_scores_new_rows():
    frame = sample()
    analysis, new = gapfit.analyze(frame, "y ~ x + z", variants="fiml"), pd.DataFrame({"x": [1.0], "z": [1.0]})
    expected = analysis.tidy()["estimate"].sum()
    assert analysis.scorer("fiml").score(new)["prediction"].item() == pytest.approx(expected)
