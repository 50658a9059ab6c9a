"""Blanks that follow time."""

import numpy as np
import pandas as pd
import pytest

import gapfit


@pytest.fixture(scope="module")
def rows():
    rng, t = np.random.default_rng(0), np.arange(300)
    x, late, noise = rng.normal(size=(3, 300))
    frame = pd.DataFrame({"t": t, "y": x + late + noise, "x": x, "late": late, "kind": rng.choice([*"ab"], 300)})
    frame.loc[t < 197, ["late", "kind"]] = np.nan
    return frame.assign(
        x=frame["x"].mask(rng.random(300) < 0.1), day=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(t, "D")
    )


def test_a_column_that_starts_midway_is_left_out_of_the_folds_before_it(rows):
    variants = {name: {} for name in ("listwise", "informative", "mean", "em")}
    variants |= {"chained": {"delta": {"late": 1}}, "stepwise": {"fit": {"keep": ["late"]}}}
    variants |= {"tree": {"fit": {"monotone": {"late": "increasing"}}}}
    settings = {"time": "t", "folds": 2, "iterations": 1}
    found = gapfit.analyze(rows, "y ~ x * late + kind", variants=variants, comparison=settings).comparison()
    assert not found.failures and "'late' has too few values to learn from in 2 folds" in found.folds
    before = gapfit.analyze(rows, "y ~ x", variants=["informative"], comparison=settings).comparison()
    np.testing.assert_allclose(found.losses["informative"], before.losses["informative"])


def test_later_folds_use_it(rows):
    each = [
        gapfit.analyze(rows, formula, variants=["informative"], comparison={"time": "t"}).comparison().losses
        for formula in ("y ~ x + late", "y ~ x")
    ]
    assert each[0].loc[250:].mean().item() < 0.75 * each[1].loc[250:].mean().item()


def test_random_folds_say_when_holes_follow_time(rows):
    def said(frame, formula="y ~ x + late", variants=("informative",)):
        return gapfit.analyze(frame, formula, variants=list(variants)).comparison().folds

    shuffled = rows.sample(frac=1, random_state=0)
    undated = shuffled.drop(columns="day")
    assert "holes in 'late' follow the order of the rows, so random folds flatter" in said(rows.drop(columns="day"))
    assert "holes in 'late' follow 'day'" in said(shuffled)
    assert "follow 'opened'" in said(undated.assign(opened=shuffled["day"].dt.strftime("%Y%m%d").astype(int)))
    assert "follow 'policy_year'" in said(undated.assign(policy_year=shuffled["t"] // 50))
    assert "flatter" not in said(undated) + said(rows, "y ~ x") + said(rows, variants=["mean"])
