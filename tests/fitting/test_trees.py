"""What `tree` and `boosted` do with new blanks and directions, and what they say of themselves."""

import numpy as np
import pandas as pd
import pytest

import gapfit

SIZED = {"tree": {"leaves": 4}, "boosted": {"trees": 25, "learning_rate": 0.2}}
X = np.random.default_rng(0).normal(size=600)
ARREARS = np.where(np.arange(600) % 10, 0.0, 1 + np.arange(600) % 29)


def analysis_of(frame, formula, kind, **options):
    return gapfit.analyze(frame, formula, variants={"it": {"fit": {"kind": kind, **options}}})


@pytest.mark.parametrize("kind", SIZED)
def test_a_first_time_hole_goes_with_most_rows_and_is_no_evidence(kind):
    frame, rows = pd.DataFrame({"arrears": ARREARS, "y": 3.0 * (ARREARS > 0) + 0.1 * X}), {"arrears": [0, np.nan]}
    adverse, benign = (
        analysis_of(each, "y ~ arrears", kind, **SIZED[kind]).scorer("it").score(pd.DataFrame(rows), reasons=1)
        for each in (frame, frame.assign(y=-frame["y"]))
    )
    assert adverse["prediction"].nunique() == 1 and adverse["reason_1"].tolist() == ["", ""]
    assert benign["reason_1"].tolist() == ["arrears is 0", "arrears is missing, and was filled in"]


def test_a_columns_direction_passes_to_its_transforms():
    frame = pd.DataFrame({"x": np.sort(X), "y": np.sort(X) ** 2})
    scorer = analysis_of(frame, "y ~ exp(-x)", "tree", leaves=6, monotone={"x": "decreasing"}).scorer("it")
    steps = np.diff(scorer.score(frame)["prediction"])
    assert steps.min() < 0 >= steps.max()


def test_a_tree_at_its_most_leaves_says_so():
    events = analysis_of(pd.DataFrame({"x": X, "y": X**3}), "y ~ x", "tree", max_leaves=2).events()
    assert events["message"].str.contains("raise max_leaves").any()


@pytest.mark.parametrize("kind", SIZED)
def test_the_best_value_is_no_reason_but_for_not_being_blank(kind):
    derog = np.tile([0, 0, 0, 0, 3, np.nan], 100)
    frame = pd.DataFrame({"derog": derog, "y": np.nan_to_num(derog / 3, nan=-5) + 0.1 * X})
    scorer = analysis_of(frame, "y ~ derog", kind, **SIZED[kind], monotone={"derog": "increasing"}).scorer("it")
    reasons = scorer.score(frame[3:6], reasons=1)["reason_1"]
    assert reasons.tolist() == ["derog is 0 rather than blank", "derog is 3", ""]
