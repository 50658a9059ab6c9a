import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import FitError, StudyError
from outside import data, reference

both_estimators = pytest.mark.parametrize("estimator", ["two_step", "ml"])


def sample(seed=0, n=800):
    rng = np.random.default_rng(seed)
    x, w, u, e = rng.normal(size=(4, n))
    y = 1 + 2 * x + 3 * (0.7 * u + np.sqrt(0.51) * e)
    return pd.DataFrame({"x": x, "w": w, "y": np.where(0.2 + 0.8 * x + w + u > 0, y, np.nan)})


def analyze(frame, formula="y ~ x", selection="x + w", settings=None, **options):
    return gapfit.analyze(frame, formula, variants={"heckman": {"selection": selection, **options}}, **settings or {})


def fit(*arguments, **options):
    return analyze(*arguments, **options).fits("heckman").estimates[0]


def said(estimate, kind):
    return " ".join(event.message for event in estimate.events if event.kind == kind)


def mroz(model, **options):
    formulas = reference("heckman")[model]
    return analyze(data("mroz87"), formulas["outcome_formula"], formulas["selection_formula"].split("~")[1], **options)


@pytest.mark.parametrize(
    ("model", "key", "options"),
    [
        ("wooldridge", "two_step", {}),
        ("greene", "two_step", {}),
        ("wooldridge", "ml", {"estimator": "ml"}),
        ("greene", "ml", {"estimator": "ml"}),
        ("greene", "ml_higher_maximum", {"estimator": "ml", "maximum": "highest"}),
    ],
)
def test_matches_sampleselection(model, key, options):
    given, analysis = reference("heckman")[model][key], mroz(model, **options)
    expected = {
        prefix + term: (value, given[part]["se"][term])
        for prefix, part in (("selection: ", "selection"), ("", "outcome"))
        for term, value in given[part]["coef"].items()
    }
    extra = {"sigma": "sigma", "rho": "rho"} if options else {"Inverse Mills ratio": "inverse_mills"}
    expected |= {term: (given[name], given[f"{name}_se"]) for term, name in extra.items()}
    table, (values, errors) = analysis.tidy(), np.array(list(expected.values())).T
    statistics = analysis.fits("heckman").estimates[0].statistics
    assert list(table["term"]) == list(expected)
    assert (abs(table["estimate"] - values) < 1e-4 * errors).all()
    np.testing.assert_allclose(table["std_error"], errors, rtol=1e-3 if options else 1e-4)
    assert (statistics["sigma"], statistics["rho"]) == pytest.approx((given["sigma"], given["rho"]), rel=1e-4)
    assert statistics["loglik"] == pytest.approx(given.get("loglik", np.nan), abs=1e-5, nan_ok=True)


def test_a_higher_maximum_is_reported_only_where_there_is_one():
    greene, wooldridge = (
        mroz(model, estimator="ml").fits("heckman").estimates[0] for model in ("greene", "wooldridge")
    )
    assert "log-likelihood -1479.65 at rho = 0.993" in said(greene, "several_maxima")
    assert not wooldridge.events


@pytest.mark.parametrize(("estimator", "extra"), [("two_step", [2.1]), ("ml", [3, 0.7])])
def test_the_whole_covariance_fits_the_errors_made(estimator, extra):
    fits = [fit(sample(seed), estimator=estimator) for seed in range(120)]
    errors = np.array([f.params - [0.2, 0.8, 1, 1, 2, *extra] for f in fits])
    whitened = errors @ np.linalg.inv(np.linalg.cholesky(np.mean([f.covariance for f in fits], axis=0))).T
    np.testing.assert_allclose(whitened.T @ whitened / 120, np.eye(errors.shape[1]), atol=0.39)  # 3 Monte Carlo errors


@both_estimators
def test_units_and_twins_do_not_matter(estimator):
    frame = sample()
    plain = fit(frame, estimator=estimator)
    other = fit(frame.assign(y=frame.y * 1e9, w=frame.w * 1e-9, twin=frame.x), "y ~ x + twin", estimator=estimator)
    assert set(other.undetermined) == {"twin"}
    np.testing.assert_allclose(other.params[:5] / [1, 1, 1e9, 1e9, 1e9], plain.params[:5], rtol=1e-6)


def test_a_missing_exclusion_restriction_is_said():
    frame = sample().assign(twin=lambda frame: 2 * frame.x)
    assert all(said(fit(frame, selection=terms), "no_exclusion") for terms in ("x", "twin", "x + I(x**2)", None))
    assert not said(fit(frame, selection=None, settings={"auxiliary": "w"}), "no_exclusion")


def test_rows_with_a_hole_in_a_predictor_are_dropped_and_counted():
    frame = sample()
    frame.loc[:9, "w"] = frame.loc[5:14, "x"] = np.nan
    estimate = fit(frame)
    assert "15 of 800 rows" in said(estimate, "rows_dropped")
    np.testing.assert_allclose(estimate.params, fit(frame[15:]).params)


def test_a_predictor_recorded_only_with_the_outcome_costs_no_rows():
    frame = sample().assign(tenure=lambda frame: frame.y * 0 + frame.index % 7)
    assert fit(frame, "y ~ x + tenure").n_rows == 800


def test_scores_come_from_the_outcome_equation_alone():
    analysis = analyze(sample())
    expected = analysis.tidy().set_index("term")["estimate"][["Intercept", "x"]].sum()
    assert analysis.scorer("heckman").score(pd.DataFrame({"x": [1.0]}))["prediction"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"settings": {"family": "cox", "event": "w"}}, "not of the cox family"),
        ({"settings": {"weights": "w"}}, "rules out weights"),
        ({"selection": "seen ~ x"}, "such as 'age \\+ kids'"),
        ({"selection": "x + y"}, "its own selection"),
        ({"maximum": "highest"}, "needs estimator: ml"),
    ],
)
def test_what_makes_no_sense_is_refused_when_the_study_loads(options, reason):
    with pytest.raises(StudyError, match=reason):
        analyze(sample(), **options)


def test_data_with_no_answer_is_explained():
    frame = sample()
    with pytest.raises(FitError, match="with and without the outcome"):
        fit(frame.dropna())
    with pytest.raises(FitError, match="for certain"):
        fit(frame.assign(w=frame.y.notna()))
    with pytest.raises(FitError, match="cannot be told apart"):
        fit(frame, selection="1")
    with pytest.raises(FitError, match="climbs to rho = 1"):
        fit(frame[:60].assign(y=frame.w.where(frame.w + frame.x > 0)), "y ~ 1", "x", estimator="ml")
