"""The traps that chained equations fall into elsewhere."""

import gc
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from benchmarks import scenarios
from gapfit.errors import DataError, FitError, StudyError
from gapfit.imputation.chained.sampler import Sampler
from outside import data, reference


def rng(seed=0):
    return np.random.default_rng(seed)


def slopes(frame, formula="y ~ x + z", options=None, **settings):
    variants = {"v": {"method": "chained", "m": 10, **(options or {})}}
    return gapfit.analyze(frame, formula, variants=variants, **settings).tidy().set_index("term")


def assert_near(table, truth):
    for term, value in truth.items():
        assert abs(table.loc[term, "estimate"] - value) < 3.5 * table.loc[term, "std_error"], term


def fills_of(imputations, name):
    return imputations.imputed.fills[name]


def test_hmeq_lies_among_mices_variants_that_use_the_outcome():
    """`pmm` is the method like mice's default. `chained` finds curves in this table, which mice's variants lack."""
    theirs = reference("hmeq_mice")
    variants = [theirs["default"], *(theirs["variants"][name] for name in ("norm", "cart", "rf"))]
    ours = slopes(data("hmeq"), "BAD ~ .", {"method": "pmm", "m": 200}, family="binomial")
    for term, default in theirs["default"]["terms"].items():
        span = [variant["terms"][term]["estimate"] for variant in variants]
        slack = (
            4 * np.sqrt(default["b"] / 50 + default["b"] / 200) + default["se"] / 2
        )  # the file's rule for another PMM
        assert min(span) - slack <= ours.loc[term, "estimate"] <= max(span) + slack, term
        assert ours.loc[term, "std_error"] == pytest.approx(default["se"], rel=theirs["tolerance"]["se_rtol"]), term


def test_single_fills_are_biased_where_listwise_and_chained_are_not():
    frame = scenarios.linear(rng(), s=1, mar=False, n=100_000).holed
    found = gapfit.analyze(frame, "y ~ x + z").pooled.side_by_side().loc[["x", "z"]]
    for variant in ("mean", "informative"):
        np.testing.assert_allclose(found[variant], [150 / 23, 147 / 23], atol=0.07)
    for variant in ("listwise", "chained"):
        np.testing.assert_allclose(found[variant], [5, 7], atol=0.02)


@pytest.mark.parametrize(
    ("shape", "model"),
    [
        ("normal", "normal regression"),
        ("skewed", "log|normal scores"),
        ("zeros", "spikes? at 0"),
        ("count", "negative binomial|proportional-odds"),
        ("binary", "logistic"),
    ],
)
def test_the_model_suits_the_column_and_is_recorded(shape, model):
    frame = scenarios.linear(rng(), s=8, mar=False, shape=shape).holed
    assert re.search(model, gapfit.impute(frame, m=1).choices["z"])


@pytest.mark.parametrize("shape", ["skewed", "zeros", "count", "binary"])
@pytest.mark.parametrize("formula", [None, "y ~ x + z", "y ~ x * z"])
def test_a_fill_is_a_possible_value(shape, formula):
    frame = scenarios.linear(rng(), s=1, mar=True, shape=shape).holed
    fills = fills_of(gapfit.impute(frame, formula=formula, m=5), "z")
    assert fills.min() >= 0
    if shape in ("count", "binary"):
        assert (fills == fills.round()).all()
    if shape == "zeros":
        assert 0.3 < (fills == 0).mean() < 0.7


def test_large_whole_numbers_stay_whole():
    frame = scenarios.linear(rng(), s=8, mar=False).holed.assign(z=lambda f: (1000 * f["z"]).round())
    fills = fills_of(gapfit.impute(frame, m=2), "z")
    assert (fills == fills.round()).all()


@pytest.mark.parametrize("method", ["chained", "pmm"])
def test_tied_predictions_share_out_all_the_donors(method):
    generator = rng()
    frame = pd.DataFrame({"x": np.arange(2000) % 2, "z": generator.standard_normal(2000)})
    frame.loc[1000:, "z"] = np.nan
    fills = fills_of(gapfit.impute(frame, method, m=20), "z")
    assert min(len(np.unique(row)) for row in fills) > 250  # a bootstrap of one tied group has 316
    assert fills.mean(axis=1).std() < 2 * np.sqrt(2 / 1000)


@pytest.mark.parametrize("ordered", [False, True])
def test_categorical_models_draw_their_parameters(ordered):
    """With 100 rows observed and 10,000 blank, a level's share must vary as a share of 100 does."""
    codes = np.r_[np.arange(100) % 4, np.full(10_000, -1)]
    frame = pd.DataFrame({"g": pd.Categorical.from_codes(codes, list("abcd"), ordered), "x": 1.0})
    shares = (fills_of(gapfit.impute(frame, m=200), "g") == 1).mean(axis=1)
    assert shares.std() == pytest.approx(np.sqrt(0.25 * 0.75 / 100), rel=0.2)


def test_separation_does_not_scramble_the_fills():
    x = rng().standard_normal(400)
    frame = pd.DataFrame({"x": x, "g": pd.Series(np.where(x > 0, "up", "down")).mask(np.arange(400) % 2 == 0)})
    right = fills_of(gapfit.impute(frame, m=100), "g") == (x[::2] > 0)
    assert right.mean(axis=1).min() > 0.85


def test_many_levels_keep_their_link_to_the_outcome():
    generator = rng()
    codes, effects = generator.integers(60, size=6000), generator.normal(0, 2, 60)
    frame = pd.DataFrame({"y": effects[codes] + generator.standard_normal(6000), "g": [f"g{c:02}" for c in codes]})
    frame.loc[::2, "g"] = None
    imputations = gapfit.impute(frame, m=3)
    assert "discriminant" in imputations.choices["g"]
    residuals = frame["y"].to_numpy()[::2] - effects[fills_of(imputations, "g").astype(int)]
    assert residuals.std() == pytest.approx(1, abs=0.1)


def test_the_outcome_is_a_predictor_even_if_the_user_leaves_it_out():
    frame = scenarios.linear(rng(), s=1, mar=False).holed
    analysis = gapfit.analyze(frame, "y ~ x + z", variants={"chained": {"columns": {"z": {"predictors": ["x"]}}}})
    assert_near(analysis.tidy().set_index("term"), {"z": 7})
    assert analysis.events()["message"].str.contains("outcome is added").any()


def test_a_column_can_have_its_own_method_and_predictors():
    frame = scenarios.linear(rng(), s=1, mar=False).holed
    imputations = gapfit.impute(frame, m=5, columns={"z": {"method": "pmm", "predictors": ["x"]}})
    assert "matching" in imputations.choices["z"]
    blank = frame["z"].isna()
    assert np.corrcoef(imputations.complete(0)["z"][blank], frame["y"][blank])[0, 1] < 0.5
    with pytest.raises(StudyError, match="'z' cannot be imputed by logistic"):
        gapfit.impute(frame, columns={"z": {"method": "logistic"}})


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("interaction", {"x:z": 1, "x": 1, "z": 1}),
        ("square", {"I(z ** 2)": 1, "x": 1, "z": 1}),
        ("Poisson with exposure", {"z": 0.5, "x": 0.3}),
        ("Cox", {"z": 0.7, "x": 0.5}),
    ],
)
def test_compatible_imputation_recovers_what_plain_equations_shrink(name, truth):
    _, frame, settings = scenarios.SCENARIOS[name](rng(), 10_000)
    assert_near(slopes(frame, options={"m": 5}, **settings), truth)
    term, plain = next(iter(truth)), slopes(frame, options={"m": 5, "compatible": False}, **settings)
    assert plain.loc[term, "estimate"] < 0.95 * truth[term]


@pytest.mark.parametrize("family", ["binomial", "ordinal", "multinomial", "quantile", "weibull", "negative_binomial"])
def test_every_family_imputes_compatibly_with_holes_in_its_outcome(family):
    generator = rng()
    x, z = generator.standard_normal((2, 1500))
    g = generator.integers(3, size=1500)
    index = 0.5 * x + 0.5 * z + 0.7 * x * z
    outcome, settings, term = {
        "binomial": (1.0 * (generator.random(1500) < expit(index)), {}, "x:z"),
        "ordinal": (1.0 * np.digitize(index + generator.logistic(size=1500), [-1, 1]), {}, "x:z"),
        "multinomial": (1.0 * (np.outer(index, [0, 1, -1]) + generator.gumbel(size=(1500, 3))).argmax(1), {}, "1: x:z"),
        "quantile": (index + generator.standard_normal(1500), {}, "x:z"),
        "weibull": (np.exp(index) * generator.weibull(2, 1500), {"event": "event"}, "x:z"),
        "negative_binomial": (1.0 * generator.poisson(np.exp(index) * generator.gamma(3, 1 / 3, 1500)), {}, "x:z"),
    }[family]
    frame = pd.DataFrame({"y": outcome, "x": x, "z": z, "g": np.array(list("abc"))[g], "event": 1})
    for name, share in (("y", 0.1), ("z", 0.4), ("g", 0.2)):
        frame[name] = frame[name].mask(generator.random(1500) < share)
    assert_near(slopes(frame, "y ~ x * z + g", {"m": 5}, family=family, **settings), {term: 0.7})


def test_a_classical_method_says_that_it_flattens_an_interaction():
    analysis = gapfit.analyze(scenarios.curved(rng(), "interaction").holed, "y ~ x * z", variants={"pmm": {"m": 2}})
    assert "incompatible" in set(analysis.events()["kind"])


def test_rows_with_no_outcome_leave_the_fit_unless_something_else_informs_them():
    frame = scenarios.auxiliary(rng()).holed
    observed = int(frame["y"].count())

    def rows(options=None, **settings):
        variants = {"chained": {"m": 2, **(options or {})}}
        return gapfit.analyze(frame, "y ~ x + z", variants=variants, **settings).glance()["n_rows"].item()

    assert rows() == observed
    assert rows(auxiliary=["proxy"]) == rows({"delta": {"y": 1}}) == rows({"keep_missing_outcomes": True}) == 1000
    assert rows({"keep_missing_outcomes": False}, auxiliary=["proxy"]) == observed


@pytest.mark.parametrize("method", ["chained", "pmm", "regression"])
def test_sign_does_not_matter(method):
    frame = scenarios.several(rng(), s=2).holed
    expected = gapfit.impute(frame, method, m=1).complete(0)
    found = gapfit.impute(frame.assign(x=-frame["x"], w=-frame["w"]), method, m=1).complete(0)
    pd.testing.assert_frame_equal(found.assign(x=-found["x"], w=-found["w"]), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_nearly_perfect_predictor_is_kept(sign):
    generator = rng()
    x = generator.standard_normal(500)
    z = sign * x + 0.05 * generator.standard_normal(500)
    frame = pd.DataFrame({"x": x, "z": np.where(np.arange(500) % 2, z, np.nan)})
    assert (gapfit.impute(frame, m=1).complete(0)["z"] - z).std() < 0.08


@pytest.mark.parametrize("same_holes", [True, False])
def test_a_copy_is_imputed_but_does_not_freeze_its_original(same_holes):
    frame = scenarios.linear(rng(), s=1, mar=False).holed
    frame["copy"] = (2 * frame["z"]).mask(np.arange(1000) % 10 == (10 if same_holes else 0))
    analysis = gapfit.analyze(frame, "y ~ x + z", auxiliary=["copy"], variants={"chained": {"m": 10}})
    assert_near(analysis.tidy().set_index("term"), {"z": 7, "x": 5})
    assert analysis.tidy()["std_error"].max() < 0.1
    completed = analysis.imputations().complete(0)
    np.testing.assert_allclose(completed["copy"], 2 * completed["z"], atol=1e-5)


def test_regression_makes_one_pass_over_a_monotone_pattern():
    frame = scenarios.several(rng(), s=2).holed.dropna().reset_index(drop=True)
    frame.loc[:80, "z"], frame.loc[:40, "x"] = np.nan, np.nan
    assert gapfit.impute(frame, "regression", m=2).traces["iteration"].max() == 1
    frame.loc[200, "x"] = np.nan
    assert gapfit.impute(frame, "regression", m=2).traces["iteration"].max() == 10


def test_an_identifier_is_named_and_never_coded():
    frame = scenarios.linear(rng(), s=1, mar=False).holed.assign(ref=[f"P{i}" for i in range(1000)])
    assert "'ref' looks like an identifier" in gapfit.impute(frame, m=1).events[0].message
    assert list(slopes(frame, "y ~ .").index) == ["Intercept", "x", "z"]
    with pytest.raises(DataError, match="'ref' looks like an identifier"):
        slopes(frame, "y ~ x + ref")


def test_a_derived_column_follows_its_inputs():
    generator = rng()
    loan, value = np.exp(0.3 * generator.standard_normal((2, 2000)))
    frame = pd.DataFrame({"y": 2 * loan / value + generator.normal(0, 0.5, 2000), "loan": loan, "value": value})
    frame.loc[::2, "value"] = np.nan
    analysis = gapfit.analyze(frame, "y ~ ltv", columns={"ltv": {"derived": "loan / value"}}, variants=["chained"])
    completed = analysis.imputations().complete(3)
    np.testing.assert_allclose(completed["ltv"], completed["loan"] / completed["value"])
    assert_near(analysis.tidy().set_index("term"), {"ltv": 2})


def test_not_applicable_is_modelled_and_follows_an_imputed_rule():
    generator = rng()
    owns, debt = generator.random(3000) < 0.6, generator.standard_normal(3000)
    frame = pd.DataFrame({"y": np.where(owns, 2 * debt, 3) + generator.standard_normal(3000)})
    frame["owns"] = pd.Series(np.where(owns, "yes", "no")).mask(generator.random(3000) < 0.1)
    frame["debt"] = np.where(owns & (generator.random(3000) > 0.3), debt, np.nan)
    analysis = gapfit.analyze(frame, "y ~ debt", columns={"debt": {"applies_when": "owns == 'yes'"}})
    completed = analysis.imputations().complete(0)
    assert (completed["debt"].isna() <= (completed["owns"] == "no")).all()
    assert (completed["debt"].notna() != (completed["owns"] == "yes")).mean() < 0.005
    table = analysis.tidy().query("variant == 'chained'").set_index("term")
    assert_near(table, {"debt": 2, "debt Is Not Applicable": 3})


def test_one_failed_fit_fails_the_variant():
    calls = iter(range(100))

    def flaky(frame):
        return {"a": 1 / (next(calls) - 2)}, [1.0]

    frame = scenarios.linear(rng(), s=1, mar=False).holed
    with pytest.raises(FitError, match="In imputation 3 of 5"):
        gapfit.analyze(frame, analysis=flaky, variants={"chained": {"m": 5}}).tidy()


def test_an_identity_between_columns_recovers_the_cells_that_it_determines():
    generator = rng()
    a, b = generator.standard_normal((2, 3000))
    frame = pd.DataFrame({"y": a + 3 * b + generator.standard_normal(3000), "a": a, "b": b, "total": a + b})
    frame = frame.assign(**{name: frame[name].mask(generator.random(3000) < 0.3) for name in "ab"})
    analysis = gapfit.analyze(frame, "y ~ a + b", auxiliary=["total"], variants=["chained"])
    assert_near(analysis.tidy().set_index("term"), {"a": 1, "b": 3})
    assert (analysis.imputations().complete(0)["a"] - a)[frame["b"].notna()].std() < 0.02


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("transform of a complete column", {"z": 1, "log(x)": 2}),
        ("overdispersed Poisson", {"z": 0.3, "x": 0.3}),
        ("variance weights", {"z": 1, "x": 1}),
        ("sampling weights, interaction", {"x:z": 0.5, "x": 0.5, "z": 0.5}),
        ("unequal variances, interaction", {"x:z": 0.5, "x": 1, "z": 1}),
    ],
)
def test_slopes_survive_what_the_likelihood_does_not_say(name, truth):
    _, frame, settings = scenarios.SCENARIOS[name](rng(), 10_000)
    assert_near(slopes(frame, options={"m": 5}, **settings), truth)


def test_imputed_outcomes_that_stay_in_the_fit_follow_the_model():
    generator = rng()
    x, z, noise, exposure = *generator.standard_normal((3, 10_000)), generator.uniform(0.1, 3, 10_000)
    frame, blank = pd.DataFrame({"x": x, "z": z, "noise": noise, "e": exposure}), generator.random(10_000) < 0.4

    def fitted(y, formula, **settings):
        return slopes(frame.assign(y=np.where(blank, np.nan, y)), formula, {"m": 5}, auxiliary=["noise"], **settings)

    assert_near(fitted(x * z + generator.standard_normal(10_000), "y ~ x * z"), {"x:z": 1})
    counts = generator.poisson(exposure * np.exp(0.8 * x))
    assert_near(fitted(counts, "y ~ x", family="poisson", exposure="e"), {"x": 0.8})
    frame["event"] = 1
    assert_near(fitted(generator.exponential(np.exp(-0.7 * x)), "y ~ x", family="cox", event="event"), {"x": 0.7})


@pytest.mark.parametrize("method", ["pmm", "mcmc"])
def test_fills_that_flatten_the_model_are_labelled_biased(method):
    analysis = gapfit.analyze(scenarios.curved(rng(), "interaction").holed, "y ~ x * z", variants={method: {"m": 2}})
    assert analysis.glance()["inference"].item() == "biased"


@pytest.mark.parametrize("name", ["Cox", "four incomplete, s = 2", "sampling weights, interaction"])
def test_a_long_table_has_its_models_chosen_and_checked_on_a_sample(name, monkeypatch):
    for module in ("gapfit.imputation.chained", "gapfit.imputation.chained.sampler"):
        monkeypatch.setattr(f"{module}.MOST_ROWS", 2000)
    full, holed, settings = scenarios.SCENARIOS[name](rng(), 5000)
    expected = gapfit.analyze(full, variants=["listwise"], **settings).tidy().set_index("term")["estimate"]
    analysis = gapfit.analyze(holed, variants={"chained": {"m": 5}}, **settings)
    assert_near(analysis.tidy().set_index("term"), expected)
    assert "2,000 random rows" in " ".join(analysis.events()["message"])
    assert analysis.imputations().diagnostics["self_check"]["term"].tolist() == list(expected.index)


def test_finished_chains_are_freed_without_the_garbage_collector():
    loans = gapfit.example.loan_book(500)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is Sampler for each in gc.get_objects())
        slopes(loans, "default ~ log(income) + debt_to_income", {"m": 3}, family="binomial")
        assert sum(type(each) is Sampler for each in gc.get_objects()) == before
    finally:
        gc.enable()
