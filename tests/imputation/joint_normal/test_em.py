"""`em`, and what it owes in common with the other imputers that `normal_tables` serves."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.core.workers import Threads
from gapfit.design.model_frame import Problem
from gapfit.fitting import variants_of
from gapfit.normal import fit_normal
from gapfit.study import Study
from gapfit.variants import impute
from outside import data, reference

every_imputer = pytest.mark.parametrize("method", ["em", "mcmc", "propensity"])


def numbers(seed=0, n=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 3)) + rng.normal(size=(n, 1)), columns=["x", "z", "y"])
    return frame.assign(x=frame.x.mask(rng.random(n) < 0.3), z=frame.z.mask(frame.y + rng.normal(size=n) > 1))


def mixed(n=300):
    frame, rng = numbers(n=n), np.random.default_rng(1)
    job = pd.Series(rng.choice(["a", "b", "c"], n)).mask(rng.random(n) < 0.2)
    job[0] = "rare"
    flag = pd.Series(frame.y + rng.normal(size=n) > 0, dtype="boolean").mask(rng.random(n) < 0.2)
    return frame.assign(job=job, flag=flag)


def filled(frame, method, **settings):
    return gapfit.impute(frame, method, **({} if method == "em" else {"m": 2}) | settings)


def kinds(imputations):
    return {event.kind for event in imputations.events}


def test_fills_are_the_conditional_means_of_the_ml_moments():
    frame = numbers()
    fit, expected = fit_normal(frame.to_numpy()), frame.to_numpy().copy()
    for row in expected:
        holes = np.isnan(row)
        weights = np.linalg.solve(fit.covariance[np.ix_(~holes, ~holes)], (row - fit.mean)[~holes])
        row[holes] = fit.mean[holes] + fit.covariance[np.ix_(holes, ~holes)] @ weights
    np.testing.assert_allclose(filled(frame, "em").complete(0), expected, atol=1e-8)


def test_a_monotone_pattern_uses_the_closed_form():
    assert "factored likelihood" in filled(numbers()[["x", "y"]], "em").choices["x"]


def test_the_regression_is_fimls_and_not_that_of_the_filled_table():
    analysis = gapfit.analyze(numbers(), "y ~ x + z", variants=["em", "fiml"])
    em, fiml = (analysis.fits(name).estimates[0] for name in ("em", "fiml"))
    np.testing.assert_array_equal(em.covariance, fiml.covariance)
    assert analysis.fits("em").inference == "valid"


@pytest.mark.parametrize("settings", [{"family": "quantile"}, {"errors": "robust"}])
def test_other_models_are_a_labelled_single_imputation(settings):
    analysis = gapfit.analyze(numbers(), "y ~ x + z", variants="em", **settings)
    assert analysis.fits("em").inference == "biased"
    assert "single_imputation" in set(analysis.events()["kind"])


@pytest.mark.parametrize("case", ["first_four", "all_six"])
def test_components_match_r(case):
    expected = reference("pca")[case]
    formula, p = "~ " + " + ".join(expected["columns"]), len(expected["columns"])
    on = {
        standardize: gapfit.analyze(data("airquality"), formula, family="pca", standardize=standardize, variants="em")
        .tidy()["estimate"]
        .to_numpy()
        for standardize in (True, False)
    }
    np.testing.assert_allclose(on[False][-p:], expected["eigenvalues_em_covariance"], rtol=1e-6)
    np.testing.assert_allclose(on[True][-p:], expected["eigenvalues_em_correlation"], rtol=1e-6)
    np.testing.assert_allclose(on[True][:-p].reshape(p, p), expected["eigenvectors_em_correlation"], rtol=1e-6)


@pytest.mark.parametrize("standardize", [True, False])
def test_component_errors_count_the_missing_information(standardize):
    def first(frame):
        table = gapfit.analyze(frame, "~ x + z + y", family="pca", components=1, standardize=standardize, variants="em")
        return table.fits("em").estimates[0]

    fits = [first(numbers(seed, 400)) for seed in range(200)]
    claimed = np.sqrt(np.mean([fit.covariance.diagonal() for fit in fits], axis=0))
    np.testing.assert_allclose(claimed, np.std([fit.params for fit in fits], axis=0), rtol=0.15)  # 3 Monte Carlo errors


def test_conditional_means_respect_declared_bounds():
    frame = numbers()
    frame["x"] = frame.x.clip(lower=0)
    imputations = filled(frame, "em", columns={"x": {"min": 0}})
    assert imputations.complete(0).x.min() == 0 and "bounds" in kinds(imputations)


@every_imputer
def test_every_hole_of_an_awkward_table_is_filled(method):
    frame = mixed()
    frame = frame.assign(twin=frame.x, same=frame.job, constant=frame.z * 0 + 7, one=frame.job.str[:0] + "only", ones=1)
    done = filled(frame, method).complete(0)
    assert done.notna().all(axis=None) and done.dtypes.equals(frame.dtypes)
    pd.testing.assert_frame_equal(done.mask(frame.isna()), frame)
    assert set(done.constant) == {7} and set(done.one) == {"only"}
    if method != "propensity":
        np.testing.assert_allclose(done.twin, done.x, atol=1e-3)
        assert done.same.equals(done.job)


@every_imputer
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(method, unit):
    frame = mixed()
    plain, scaled = (filled(frame.assign(x=frame.x * k, y=frame.y / k), method).complete(0) for k in (1, unit))
    pd.testing.assert_frame_equal(scaled.assign(x=scaled.x / unit, y=scaled.y * unit), plain, rtol=1e-6, atol=1e-6)


@every_imputer
def test_more_columns_than_rows(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(12, 30))).mask(rng.random((12, 30)) < 0.1)
    imputations = filled(frame, method)
    assert (imputations.complete(0).abs() < 10).all(axis=None)
    assert method == "propensity" or "ridge" in kinds(imputations)


@every_imputer
def test_hundreds_of_levels(method):
    frame, rng = numbers(n=1500), np.random.default_rng(0)
    frame["town"] = pd.Series(rng.zipf(1.3, 1500) % 200).astype(str).mask(rng.random(1500) < 0.05)
    options = {"burn_in": 20} if method == "mcmc" else {}
    done = filled(frame, method, **options).complete(0)
    assert done.notna().all(axis=None) and done.x.abs().max() < 8


@every_imputer
def test_structural_blanks_stay_blank_and_distort_nothing(method):
    rng = np.random.default_rng(0)
    x, owns = rng.normal(size=4000), rng.random(4000) < 0.4
    debt = np.where(owns, 10 + 3 * x + rng.normal(size=4000), np.nan)
    holes = owns & (rng.random(4000) < 0.4)
    frame = pd.DataFrame({"x": x, "owns": owns * 1.0, "debt": np.where(holes, np.nan, debt)})
    done = filled(frame, method, columns={"debt": {"applies_when": "owns == 1"}}).complete(0)
    np.testing.assert_array_equal(done.debt.notna(), owns)
    assert done.debt[holes].mean() == pytest.approx(debt[holes].mean(), abs=0.4)
    if method != "propensity":
        assert np.polyfit(x[holes], done.debt[holes], 1)[0] == pytest.approx(3, abs=0.15)


@every_imputer
def test_a_level_absent_from_a_fold_is_never_a_fill(method):
    study = Study.parse({"variants": {method: {}}})
    problem = Problem.bind(mixed(), study)
    fold = problem.with_table(problem.table.take(problem.table["job"] != 0))
    assert set(impute(fold, variants_of(study)[method], m=2).fills["job"].ravel()) <= {1, 2, 3}


@pytest.mark.parametrize("method", ["mcmc", "propensity"])
def test_an_imputation_depends_on_neither_m_nor_the_workers(method):
    study = Study.parse({"variants": {method: {}}})
    problem, variant = Problem.bind(mixed(30_000), study), variants_of(study)[method]
    few, more = impute(problem, variant, Threads(1), m=2), impute(problem, variant, Threads(2), m=3)
    for name, fills in few.fills.items():
        np.testing.assert_array_equal(more.fills[name][:2], fills)
        assert (fills[0] != fills[1]).any()


@pytest.mark.parametrize("method", ["em", "mcmc"])
def test_exposure_and_the_event_flag_inform_the_fills(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    frame = pd.DataFrame({"x": np.where(rng.random(500) < 0.3, np.nan, x), "y": rng.poisson(3, 500) + 1})
    frame = frame.assign(years=np.exp(x + rng.normal(size=500) / 3), died=(x > 0) * 1)
    for settings in ({"family": "poisson", "exposure": "years"}, {"family": "cox", "event": "died"}):
        done = filled(frame, method, formula="y ~ x", **settings).complete(0)
        assert np.corrcoef(done.x[frame.x.isna()], x[frame.x.isna()])[0, 1] > 0.45


@every_imputer
def test_a_table_with_no_holes_is_left_alone(method):
    frame = numbers().dropna()
    pd.testing.assert_frame_equal(filled(frame, method).complete(0), frame)
