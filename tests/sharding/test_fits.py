"""A sharded table gives the fits of the whole one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.fitting import variants_of
from gapfit.sharding.design import ShardedTable
from sharded_tables import assert_same_fit, book, both

BOOK = book().assign(tries=lambda rows: rows["claims"] + rows["owner"] % 3)
PLAIN = ["listwise", "informative"]


@pytest.fixture
def never_gathered(monkeypatch):
    monkeypatch.setattr(ShardedTable, "whole", property(lambda _: pytest.fail("The table was gathered.")))


def assert_same(sharded, whole, variants=PLAIN):
    for name in variants:
        found, expected = sharded.fits(name), whole.fits(name)
        assert_same_fit(found.estimates[0], expected.estimates[0])
        assert found.events == expected.events
        pd.testing.assert_frame_equal(found.levels, expected.levels)
        pd.testing.assert_frame_equal(found.tests, expected.tests, rtol=1e-4)


@pytest.mark.parametrize(
    ("outcome", "settings"),
    [
        ("amount", {}),
        ("amount", {"weights": "weight", "cluster": "owner"}),
        ("claimed", {"family": "binomial", "weights": "weight"}),
        ("claimed", {"family": "binomial", "link": "cloglog", "exposure": "years", "errors": "robust"}),
        ("claims", {"family": "poisson", "exposure": "years", "cluster": "owner"}),
        ("claims", {"family": "negative_binomial", "exposure": "years"}),
        ("claimed", {"family": "negative_binomial"}),
        ("cost", {"family": "gamma", "weights": "weight", "weights_are": "variance"}),
        ("premium", {"family": "tweedie", "exposure": "years"}),
        ("claims", {"family": "binomial", "trials": "tries"}),
        ("grade", {"family": "ordinal", "weights": "weight"}),
        ("grade", {"family": "multinomial", "cluster": "owner"}),
        ("cost", {"family": "weibull", "event": "claimed", "weights": "weight"}),
    ],
)
def test_a_summed_fit_is_exact(outcome, settings, never_gathered, monkeypatch):
    monkeypatch.setattr("gapfit.sharding.fitting._PIECE", 0)
    monkeypatch.setattr("gapfit.sharding.fitting._PIECE_ROWS", 250)
    assert_same(*both(BOOK, f"{outcome} ~ log(value) * age + body", variants=PLAIN, **settings))


def test_separation_and_aliases_are_those_of_the_whole_table(never_gathered):
    frame = BOOK.assign(claimed=BOOK["claimed"].mask(BOOK["body"] == "bus", 0), twice=2 * BOOK["years"])
    columns = {"body": {"reference": "largest"}}
    sharded, whole = both(
        frame,
        "claimed ~ value + body + years + twice + offset(sqrt(weight))",
        family="binomial",
        variants=PLAIN,
        columns=columns,
    )
    assert_same(sharded, whole)
    estimate = sharded.fits("informative").estimates[0]
    assert (estimate.separated, set(estimate.undetermined)) == (("body[bus]",), {"body[bus]", "twice"})
    scores = [each.scorer().score(frame.head(6))["prediction"] for each in (sharded, whole)]
    assert scores[1].between(0.02, 0.6).all()
    np.testing.assert_allclose(*scores, rtol=0.25)  # the prior's rows are others


def test_complete_separation_is_refused():
    sharded, _ = both(
        BOOK.assign(claimed=BOOK["years"] > 0.5), "claimed ~ years", family="binomial", variants=["listwise"]
    )
    with pytest.raises(gapfit.errors.FitError, match="Complete separation"):
        sharded.fits("listwise")


def test_the_coding_covers_every_row(never_gathered):
    """Two columns are blank together but for one row, two always are, and a level and a reason have one row."""
    frame = BOOK.assign(twin=BOOK["value"] * BOOK["years"], nearly=BOOK["value"] + BOOK["age"].fillna(40) ** 2)
    frame.iloc[700, frame.columns.get_indexer(["nearly", "body", "years"])] = np.nan, "kit", -1
    frame.iloc[700, frame.columns.get_indexer(["value", "twin"])] = 1.0
    formula = "amount ~ value + sqrt(twin) + nearly + body + years + cut(age, [30, 50])"
    settings = {"columns": {"years": {"missing_codes": {-1: "refused"}}}, "variants": ["informative", "mean"]}
    sharded, whole = both(frame, formula, **settings)
    found, expected = sharded.design().coding, whole.design().coding
    assert {"value, twin Is Missing", "nearly Is Missing", "body[kit]", "years Is Missing (refused)"} < {*found.names}
    assert replace(found, parts=()) == replace(expected, parts=())
    figures = [[(p.fill, p.share, p.mean or 0) for p in coding.parts] for coding in (found, expected)]
    np.testing.assert_allclose(*figures, 1e-12)
    assert_same(sharded, whole, settings["variants"])
    fences = [{name: high for name, (_, high) in each.scorer().fences.items()} for each in (sharded, whole)]
    assert fences[0] == fences[1]
    assert sharded.scorer().incomplete == whole.scorer().incomplete


def test_a_table_of_counts_is_known_although_its_rows_are_dealt_apart(never_gathered):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.repeat(np.arange(600) / 600, 2), "y": [0, 1] * 600, "n": rng.integers(1, 90, 1200)})
    sharded, whole = both(frame, "y ~ x", 150, family="binomial", weights="n", variants=["listwise"])
    assert any("counts of rows" in event.message for event in sharded.fits("listwise").events)
    assert_same(sharded, whole, ["listwise"])


def test_every_imputation_is_fitted_as_if_it_were_gathered():
    columns = {"value": {"applies_when": "years > 0.3"}}
    frame = BOOK.assign(value=BOOK["value"].where(BOOK["years"] > 0.3))
    variants = {"chained": {"m": 3, "keep_missing_outcomes": True}}
    sharded, _ = both(frame, "cost ~ value + body", family="gamma", columns=columns, variants=variants)
    gathered = sharded._walk.fitter(variants_of(sharded.study)["chained"]).fit()
    assert len(gathered.estimates) == 3
    assert gathered.events == sharded.fits("chained").events
    for pair in zip(sharded.fits("chained").estimates, gathered.estimates, strict=True):
        assert_same_fit(*pair)


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("cost ~ value + body", {"family": "cox", "event": "claimed", "variants": ["informative"]}),
        ("amount ~ value + (1 | owner)", {"variants": ["listwise"]}),
        ("amount ~ value + age", {"variants": ["fiml", "tree"], "comparison": {"group": "owner"}}),
        (None, {"analysis": lambda table: ([table["age"].iloc[:20].mean()], [1.0]), "variants": ["mean"]}),
    ],
)
def test_any_other_model_is_given_the_whole_table(formula, settings):
    sharded, whole = both(BOOK, formula, **settings)
    for name in settings["variants"]:
        found, expected = (each.fits(name).estimates[0] for each in (sharded, whole))
        assert found.n_rows == expected.n_rows
        for a, b in zip(*([e.params, e.covariance, *e.nuisance.values()] for e in (found, expected)), strict=True):
            np.testing.assert_allclose(a, b, 1e-9, 1e-12)


def test_the_stored_relativities_are_those_of_every_row(never_gathered):
    """One row, outside the sample, has nine `doors`. Another has a `model` of its own, within a `make`."""
    frame = BOOK.assign(doors=2 + BOOK["owner"] % 3, model=np.array(["a1", "a2", "b1", "b2"])[BOOK["owner"] % 4])
    settings = {"family": "gamma", "variants": ["informative"]}
    sampled = both(frame, "cost ~ doors", **settings)[0]._walk["raw"].frame.index
    first, second, third = frame.drop(sampled).dropna().index[[50, 150, 250]]
    frame.loc[[first, third], "doors"], frame.loc[second, "model"] = [9, 6], "b0"
    frame["make"] = frame["model"].str[0]
    analyses = both(frame, "cost ~ value + doors + model + make", **settings)
    found, expected = (each.effects().relativities.query("variable != 'value' or is_base") for each in analyses)
    pd.testing.assert_frame_equal(
        *(each.drop(columns=["rows", "exposure"]).reset_index(drop=True) for each in (found, expected)), rtol=1e-5
    )


def test_an_alias_in_rows_outside_the_sample_leaves_the_same_means_unknown(never_gathered):
    settings = {"variants": ["informative"]}
    sampled = both(BOOK, "amount ~ age", **settings)[0]._walk["raw"].frame.index
    is_kit = BOOK.index.isin(BOOK.drop(sampled).dropna().index[50:53])
    frame = BOOK.assign(body=BOOK["body"].mask(is_kit, "kit"), maker=np.where(is_kit, "owner", "factory"))
    for analysis in both(frame, "amount ~ body + maker", **settings):
        assert analysis.effects().curves.set_index("term")["estimate"][["body[kit]", "maker[owner]"]].isna().all()
