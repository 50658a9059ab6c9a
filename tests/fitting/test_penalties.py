"""The lasso, ridge and elastic net: glmnet's numbers, the conditions for a minimum, and how the penalty is tuned."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gapfit
import outside
from gapfit.fitting import Fitter
from gapfit.fitting.selection.quadratic import penalized_step
from selection_tables import FAMILIES, FORMULA, analysis, slopes, table


@pytest.mark.parametrize("kind", ["lasso", "ridge", "elastic_net"])
def test_hmeq_has_the_coefficients_of_glmnet(kind):
    reference = outside.reference("selection")
    fit = {"kind": kind, "penalty": reference[kind]["penalty"], "l1_ratio": reference[kind]["l1_ratio"]}
    result = analysis(outside.data("hmeq"), fit, formula="BAD ~ .")
    found, expected = slopes(result.fits("it")), pd.Series(reference[kind]["coef"])
    scale = result.design().matrix.std(ddof=0).replace(0, 1)
    assert ((found - expected).abs() * scale).max(skipna=False) < reference["tolerance"]["coef_atol_on_scaled_columns"]
    assert (found == 0).equals(expected == 0)
    if kind == "lasso":
        kept = result.fits("it").selection.set_index("variable")["kept"]
        assert kept[["LOAN", "VALUE", "DELINQ", "DEBTINC"]].tolist() == ["neither", "blank", "value", "both"]


def assert_is_minimum(result, penalty, l1_ratio, free=()):
    """The objective's slope, by differences of the family's own likelihood, is what the penalty calls for."""
    fitter, estimates = result._walk.fitter(result._variant("it")), result.fits("it").estimates
    family, params, tables = fitter.problem.family, estimates[0].params, list(map(fitter.data, range(len(estimates))))
    weights = tables[0][1].weigh(np.ones(len(tables[0][0])))
    stacked = np.vstack([x for x, _ in tables])
    scale = np.sqrt(np.cov(stacked.T, aweights=np.tile(weights, len(tables)), ddof=0).diagonal())
    unit = estimates[0].nuisance | {"dispersion": np.array(1.0), "ml_dispersion": np.array(1.0)}

    def loglik(at):
        moved = replace(estimates[0], params=at, nuisance=unit)
        return np.mean([family.loglik(x, response, moved) for x, response in tables]) / weights.sum()

    pull = np.array([loglik(params + h) - loglik(params - h) for h in 1e-6 * np.eye(len(params))]) / 2e-6
    scale[[term in ("Intercept", *free) for term in estimates[0].terms]] = 0
    pull -= penalty * (1 - l1_ratio) * scale**2 * params
    bound, active = penalty * l1_ratio * scale, params != 0
    np.testing.assert_allclose(pull[active], (bound * np.sign(params))[active], atol=2e-6)
    assert (np.abs(pull[~active]) <= bound[~active] + 2e-6).all()
    return active


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_reaches_the_minimum(kind):
    fit = {"kind": "elastic_net", "l1_ratio": 0.8, "keep": "noise"}
    fit["penalty"] = analysis(table(kind), fit | {"penalty": 1e-3}, kind, weights="w").path()["penalty"][12]
    active = assert_is_minimum(analysis(table(kind), fit, kind, weights="w"), fit["penalty"], 0.8, ["noise"])
    assert 2 < active.sum() < len(active)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "cox"])
def test_one_fit_serves_all_imputations(kind):
    result = analysis(table(kind), "lasso", kind, variant={"method": "pmm", "m": 3}, weights="w")
    first, *others = result.fits("it").estimates
    assert [each.params.tolist() for each in others] == [first.params.tolist()] * 2
    assert_is_minimum(result, first.statistics["penalty"], 1)


@pytest.mark.parametrize("kind", ["gaussian", "binomial"])
def test_more_columns_than_rows(kind):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(100, 250))).add_prefix("x")
    data = table(kind, n=100).join(noise)
    result = analysis(data, {"kind": "lasso", "penalty": 0.02}, kind, "y ~ .")
    assert 20 < assert_is_minimum(result, 0.02, 1).sum() <= 100


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_the_held_out_deviance_is_that_of_fits_to_the_folds(kind):
    data = table(kind).dropna().reset_index(drop=True)
    result = analysis(data, "lasso", kind, weights="w")
    path, fitter, total = result.fits("it").path, result._walk.fitter(result._variant("it")), 0.0
    chosen = path[path["chosen"]].iloc[0]
    for train, test, _ in fitter.tuning_folds(5):
        scorer = analysis(data.iloc[train], {"kind": "lasso", "penalty": chosen["penalty"]}, kind, weights="w").scorer(
            "it"
        )
        held, predictions = fitter.problem.response().take(test), scorer.score(data.iloc[test])["prediction"]
        total += held.weights @ scorer.family.loss(held, predictions.to_numpy(), scorer.estimate)
    # Fits along the path stop within a hundredth of one row's deviance.
    assert total / data["w"].sum() == pytest.approx(chosen["cv_deviance"], rel=2e-3)
    assert chosen["cv_deviance"] == path["cv_deviance"].min()


@pytest.mark.parametrize("fit", ["lasso", "ridge", "elastic_net"])
@pytest.mark.parametrize("kind", ["gaussian", "tweedie"])
def test_units_and_origins_change_no_prediction(fit, kind):
    data, formula = table(kind), "y ~ a * c + bs(b, df=4) + g"
    moved = data.assign(
        y=1e4 * data["y"], a=1e-4 - 1e-5 * data["a"], b=1e6 * data["b"], c=9 + data["c"], w=50 * data["w"]
    )
    before, after = (analysis(d, fit, kind, formula, weights="w").scorer("it").score(d) for d in (data, moved))
    np.testing.assert_allclose(after["prediction"] / 1e4, before["prediction"], rtol=1e-5, atol=1e-5)


def test_a_tuned_elastic_net_reports_the_settings_that_repeat_it():
    data = table("gaussian").eval("y = 30 * y")
    tuned = analysis(data, "elastic_net", "gaussian").fits("it")
    settings = {name: tuned.estimates[0].statistics[name] for name in ("penalty", "l1_ratio")}
    again = analysis(data, {"kind": "elastic_net", **settings}, "gaussian").fits("it")
    np.testing.assert_allclose(slopes(again), slopes(tuned), atol=1e-5)


def test_an_interaction_brings_its_main_effects():
    data = table("gaussian").eval("y = y / 10 + a * noise")
    found = slopes(analysis(data, {"kind": "lasso", "penalty": 0.5}, "gaussian", "y ~ a * noise + g").fits("it"))
    assert found.index[found != 0].tolist() == ["Intercept", "a", "noise", "a:noise"]


def test_a_small_effect_is_found_beside_a_huge_one():
    data = table("gaussian").eval("y = 1e5 * a + noise + y / 100")
    assert slopes(analysis(data, "lasso", "gaussian").fits("it"))["noise"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("fit", ["lasso", "ridge"])
def test_an_exact_fit_far_from_zero_converges(fit):
    data = table("gaussian").eval("y = 1e9 + 2 * a")
    assert slopes(analysis(data, fit, "gaussian").fits("it"))["a"] == pytest.approx(2, abs=1e-4)


def test_copies_and_constants_are_named_and_left_out():
    data = table().eval("twin = 1 - 3 * a").assign(same=5.0)
    fits, plain = (
        analysis(data, "lasso", formula=FORMULA + " + twin + same").fits("it"),
        analysis(data, "lasso").fits("it"),
    )
    np.testing.assert_allclose(slopes(fits), [*slopes(plain), 0, 0], atol=1e-6)
    assert [event.message for event in fits.events if event.kind == "aliased"] == [
        "'twin' says the same as 'a', so it is left out.",
        "'same' adds nothing in the rows fitted, so it is left out.",
    ]


def test_a_kept_level_with_no_events_is_still_shrunk():
    data = table()
    data.loc[data.index[data["y"] == 0][:12], "g"] = "z"
    fits = analysis(data, {"kind": "ridge", "penalty": 0.01, "keep": "g"}).fits("it")
    assert -5 < slopes(fits)["g[z]"] < -1
    assert "the penalty applies to 'g[z]'" in fits.events[-1].message


def test_the_folds_that_tune_keep_a_cluster_together(monkeypatch):
    """Each row has five copies. Folds that split them would reward a model that learns the noise by heart."""
    rng = np.random.default_rng(0)
    units = pd.DataFrame(rng.normal(size=(50, 31))).add_prefix("x").rename(columns={"x0": "y"}).rename_axis("unit")
    data, sizes = units.loc[units.index.repeat(6)].reset_index(), []
    original = Fitter.fit
    monkeypatch.setattr(Fitter, "fit", lambda *given: sizes.append(fits := original(*given)) or fits)
    for settings in ({"cluster": "unit"}, {"comparison": {"group": "unit"}}, {}):
        result = gapfit.analyze(data, "y ~ . - unit", variants=["lasso"], **settings)
        result.fits("lasso"), result.comparison()
    kept = np.reshape([np.count_nonzero(slopes(fits)) for fits in sizes], (3, 6))
    assert np.median(kept[:2], axis=1).max() < 10 < 25 < kept[2].min()


@pytest.mark.parametrize("seed", range(20))
def test_the_inner_step_is_a_minimum_even_for_nearly_equal_columns(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(5, 40)
    x = rng.normal(size=(rows, 1)) + 10 ** rng.uniform(-2, 0) * rng.normal(size=(rows, 12))
    hessian, start, l1 = x.T @ x, rng.normal(size=12) * rng.integers(2, size=12), rng.exponential(0.1, 12)
    gradient, l2 = x.T @ rng.normal(size=len(x)), np.full(12, 0.1 * (seed % 2))
    b, gain = penalized_step(hessian, gradient, start, l1, l2, 1e-20)
    pull, d = gradient - hessian @ (b - start) - l2 * b, b - start
    np.testing.assert_allclose(pull[b != 0], (l1 * np.sign(b))[b != 0], atol=1e-6)
    assert (np.abs(pull[b == 0]) <= l1[b == 0] + 1e-6).all()
    expected = gradient @ d - d @ hessian @ d / 2 - l1 @ (np.abs(b) - np.abs(start)) - l2 @ (b**2 - start**2) / 2
    assert gain == pytest.approx(expected)


def test_ridge_counts_its_terms_by_the_hat_matrix():
    result = analysis(table("gaussian"), {"kind": "ridge", "penalty": 0.5}, "gaussian")
    values = np.linalg.eigvalsh(result.design().matrix.drop(columns="Intercept").corr())
    assert result.glance()["effective_terms"][0] == pytest.approx(1 + (values / (values + 0.5)).sum())
