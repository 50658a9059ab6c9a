"""Shards are imputed apart, and their fills go back to their own rows."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.imputation import METHODS, Imputed, Method, MultipleOptions
from gapfit.imputation.base import ShardFills
from gapfit.imputation.diagnostics import convergence
from gapfit.sharding.merging import merged
from sharded_tables import book, both

BOOK = book()[["amount", "value", "age", "body", "owner"]]


def said(result, kind):
    return " ".join(event.message for event in result.events if event.kind == kind)


@pytest.mark.parametrize("method", ["chained", "pmm", "mcmc"])
def test_completed_tables_are_in_the_order_of_the_source(method):
    rng = np.random.default_rng(0)
    full = pd.DataFrame({"x": np.sort(rng.standard_normal(900))}, rng.permutation(900))
    full["y"] = full["x"] + 0.1 * rng.standard_normal(900)
    holed = full.assign(y=full["y"].mask(rng.random(900) < 0.3))
    imputations = gapfit.impute(holed, method, m=2, shard_rows=300)
    assert "Each of the 3 shards is imputed apart" in said(imputations, "shards")
    for table in imputations:
        pd.testing.assert_frame_equal(table.where(holed.notna()), holed)
        assert np.median((table - full)["y"].abs()[holed["y"].isna()]) < 0.15
    assert all(check.passed for check in imputations.checks)


def test_each_shard_has_draws_of_its_own_whatever_the_threads(monkeypatch):
    def noise(job, options):
        holes = np.isnan(job.problem.table["value"]).sum()
        return Imputed(2, {"value": np.array([job.stream(i).random(holes) for i in job.imputations])})

    monkeypatch.setitem(METHODS, "noise", Method("Noise.", "biased", MultipleOptions, noise))
    monkeypatch.setattr("gapfit.core.workers._WORTH_THREADS", 0)
    fills = []
    for threads in ("1", "3"):
        monkeypatch.setenv("GAPFIT_THREADS", threads)
        fills.append(gapfit.impute(BOOK[["value", "owner"]], "noise", m=2, shard_rows=400).imputed.fills["value"])
    np.testing.assert_array_equal(*fills)
    assert len(np.unique(fills[0])) == fills[0].size


def test_shards_follow_the_curve_that_the_pilot_found():
    rng = np.random.default_rng(0)
    z, noise, error = rng.standard_normal((3, 2400))
    x = z**2 + 0.3 * noise
    frame = pd.DataFrame({"y": rng.random(2400) < 1 / (1 + np.exp(1 - x)), "x": x, "z": z})
    holed = frame.assign(x=frame["x"].mask(error > 0.5))
    analysis = gapfit.analyze(holed, "y ~ x + z", family="binomial", variants={"chained": {"m": 2}}, shard_rows=600)
    imputations = analysis.imputations()
    assert "curves or products" in imputations.choices["x"]
    assert (imputations.complete(1)["x"] - x)[error > 0.5].abs().median() < 0.35  # the noise alone leaves 0.29
    assert analysis.fits("chained").inference == "valid"


def test_thin_shards_are_imputed_together():
    """`rare` is wholly blank in most shards, and `age` has no hole in most."""
    frame = BOOK.assign(rare=BOOK["amount"].where(np.arange(len(BOOK)) % 25 == 3) + BOOK["value"].fillna(0))
    imputations = gapfit.impute(frame.drop(columns="owner"), m=2, shard_rows=100)
    assert "too few observed values" in said(imputations, "shards")
    assert not imputations.complete(1).isna().any(axis=None)


def test_a_column_with_holes_in_one_shard_is_filled_and_described():
    frame = BOOK.assign(age=BOOK["age"].fillna(40).mask(np.arange(len(BOOK)) == 9))
    imputations = both(frame, "amount ~ value + age + body", variants={"chained": {"m": 2}})[0].imputations()
    assert 10 < imputations.complete(0)["age"].iloc[9] < 70
    assert set(imputations.diagnostics["convergence"]["column"]) == {"amount", "value", "age", "body"}


def test_clusters_stay_whole_and_m_is_chosen_once():
    frame = BOOK.assign(region=(BOOK["owner"] * 7 % 11).astype(float).mask(np.arange(len(BOOK)) % 3 == 0))
    sharded, _ = both(frame, "amount ~ region", 750, cluster="owner", variants={"chained": {"m": "auto"}})
    imputations = sharded.imputations()
    np.testing.assert_array_equal(imputations.complete(0)["region"], BOOK["owner"] * 7 % 11)
    assert f"made {imputations.m} imputations" in said(imputations, "m")


def chains(rng, drift=0.0):
    """One shard's record, with five chains of ten sweeps."""
    means = rng.standard_normal((5, 10)) + drift * np.arange(10)
    imputation, step = np.indices(means.shape).reshape(2, -1)
    return Imputed(
        5,
        traces=pd.DataFrame(
            {"column": "x", "imputation": imputation, "iteration": step + 1, "mean": means.ravel(), "sd": 1.0}
        ),
    )


def test_one_verdict_on_all_the_chains_sees_a_drift_that_they_share():
    def is_settled(each):
        whole = merged(each, [ShardFills((k,), {"x": 50}, None) for k in range(len(each))], [200] * len(each), 0)
        return convergence(Imputed(5, {"x": np.zeros((5, 50))}, traces=whole.traces))["settled"].item()

    rng = np.random.default_rng(0)
    assert all(is_settled([chains(rng) for _ in range(30)]) for _ in range(4))
    assert not is_settled([chains(rng, drift=0.5) for _ in range(30)])


def bent(seed, bend, rows=8000):
    """`x` curves in `z` by `bend`, and its holes follow `z`."""
    rng = np.random.default_rng(seed)
    z, noise, error = rng.standard_normal((3, rows))
    x = 0.5 * z + bend * (z**2 - 1) + noise
    holes = rng.random(rows) < 1 / (1 + np.exp(1 - 1.2 * z))
    return pd.DataFrame({"y": x + z + error, "x": np.where(holes, np.nan, x), "z": z})


@pytest.mark.parametrize(("method", "bend"), [("regression", 0.2), ("mcmc", 0.2), ("chained", 0)])
def test_the_self_check_is_as_sharp_as_that_of_the_whole_table(method, bend):
    """Straight fills bias the slope of `z` by some four errors of the table, which is one error of a shard."""
    analyses = both(bent(0, bend), "y ~ x + z", 500, variants={method: {"m": 2}})
    assert [each.fits(method).inference for each in analyses] == ["doubtful" if bend else "valid"] * 2
    found, expected = (each.imputations().diagnostics["self_check"] for each in analyses)
    np.testing.assert_allclose(found["complete_std_error"], expected["complete_std_error"], 0.1)


@pytest.mark.parametrize(("rows", "seen", "verdict"), [(15, 0, "doubtful"), (90, 1, "valid")])
def test_a_level_in_which_a_column_is_never_observed_is_judged_on_every_row(rows, seen, verdict):
    frame = bent(1, 0, 1600).assign(kind=np.where(np.arange(1600) < rows, "rare", "usual"))
    frame.loc[: rows - 1, "x"] = np.where(np.arange(rows) < seen, 0.0, np.nan)
    analyses = both(frame, "y ~ x + z", auxiliary=["kind"], variants={"regression": {"m": 2}})
    found, expected = (each.imputations().checks[-1] for each in analyses)
    assert (found, found.passed) == (expected, verdict == "valid")
