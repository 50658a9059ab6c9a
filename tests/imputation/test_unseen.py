"""Holes that are like no observed row cast doubt on a term only if their fills can move it."""

import numpy as np
import pandas as pd
import pytest

import gapfit


@pytest.mark.parametrize(("slope", "inference"), [(0.0, "valid"), (1.0, "doubtful")])
def test_a_rare_levels_events_with_holes_matter_as_far_as_their_column_does(slope, inference):
    rng, n = np.random.default_rng(0), 2_000
    x, w = rng.normal(size=(2, n))
    rare = np.arange(n) < 25
    frame = pd.DataFrame({"y": rng.poisson(np.exp(slope * x - 2)) * ~rare, "x": x, "w": w, "rare": rare * 1})
    frame.loc[:2, ["y", "w"]] = [3, 3.5]  # all the rare level's events, where holes are likeliest
    frame["x"] = frame["x"].mask(rng.random(n) < 1 / (1 + np.exp(2 - w - frame["y"] / 4)))
    frame.loc[:2, "x"] = np.nan
    analysis = gapfit.analyze(frame, "y ~ x + w + rare", family="poisson", variants={"chained": {"m": 2}})
    check = analysis.imputations("chained").diagnostics["self_check"].set_index("term")
    assert check["unseen_share"]["rare"] > 0.5
    assert analysis.glance()["inference"].item() == inference
