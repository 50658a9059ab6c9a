"""A quick sample of `benchmarks/coverage.py`, and the proof that it can fail."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import intervals
from benchmarks.coverage import beside, difference, summary
from benchmarks.problems import random_problem
from gapfit.imputation.chained import linear, regressions
from gapfit.imputation.chained.chain import Chain
from gapfit.imputation.chained.scales import NormalScores

MOST_UNDERSTATED = 1.75


def sample(seeds):
    """Each slope beside the full data's. No problem may crash."""
    results = pd.concat(intervals.ours(seed, rows=500, m=5) for seed in seeds)
    assert set(results["reason"]) == {""}
    return beside(results, "gapfit")


def covers_like_the_full_data(pairs):
    found, chance = difference(pairs)
    return found > -3 * chance


def understatement(pairs):
    """How far the holes move the estimates, over the variance that is added for them. It should be about 1.

    This is what coverage rests on, without the noise that the full data's fit shares, so a small sample shows it.
    """
    moved = np.square((pairs["estimate"] - pairs["estimate_other"]) / pairs["std_error"])
    return moved.sum() / (1 - np.square(pairs["std_error_other"] / pairs["std_error"])).sum()


def test_random_problems_are_covered_as_with_the_full_data():
    pairs = sample(range(30))
    assert covers_like_the_full_data(pairs) and understatement(pairs) < MOST_UNDERSTATED
    assert (pairs["error"] - pairs["error_other"])[pairs["verdict"] == "valid"].abs().max() < 4.5
    assert (pairs["width"] / pairs["width_other"]).median() < 1.4
    assert pairs["seed"][pairs["verdict"] == "doubtful"].nunique() <= 5  # at a rate of 5%, more has a chance of 0.3%


@pytest.fixture
def mostly_holes(monkeypatch):
    """Problems in which 80% of one predictor is missing, so that its parameters' uncertainty matters."""

    def problem(seed, rows):
        drawn = random_problem(seed, rows)
        x1 = drawn.full["x1"].mask(np.random.default_rng(seed).random(len(drawn.full)) < 0.8)
        return replace(drawn, holed=drawn.full.assign(x1=x1))

    monkeypatch.setattr(intervals, "random_problem", problem)


def test_a_predictor_that_is_mostly_holes_is_covered(mostly_holes):
    pairs = sample(range(40))
    assert covers_like_the_full_data(pairs) and understatement(pairs) < MOST_UNDERSTATED


def test_the_intervals_are_too_narrow_without_the_parameter_draw(mostly_holes, monkeypatch):
    fitted = NormalScores.of
    monkeypatch.setattr(
        NormalScores, "of", lambda sample, segments, rng=None, *a, **k: fitted(sample, segments, None, *a, **k)
    )
    monkeypatch.setattr(Chain, "counts", property(lambda chain: np.ones(len(chain.matrix))))
    monkeypatch.setattr(linear.Regression, "draw", lambda f, rng: (f.beta, np.sqrt(f.residual_squares / f.n_rows)))
    monkeypatch.setattr(regressions.Regression, "draw", lambda regression, matrix, mode, *rest: mode.theta)
    assert understatement(sample(range(40))) > MOST_UNDERSTATED


@pytest.mark.parametrize(
    ("fault", "missed"),
    [
        ({}, None),
        ({"covered": False}, "coverage within"),
        ({"verdict": "failed"}, "no crash"),
        ({"error": -4.6}, "none called valid"),
        ({"verdict": "doubtful", "error": 9.0}, "5% doubtful"),
    ],
)
def test_the_benchmark_holds_each_target(fault, missed):
    sound = {"term": "x", "covered": True, "error": 1.0, "width": 1.0, "verdict": "valid", "reason": ""}
    sound |= random_problem(0).traits
    rows = [sound | {"seed": seed, "method": "full data"} for seed in range(10)]
    rows += [sound | {"seed": seed, "method": "gapfit"} | (fault if seed == 3 else {}) for seed in range(10)]
    _, targets = summary(pd.DataFrame(rows))
    assert [missed in target for target in targets] == [True] * bool(missed)
