"""A quick version of `benchmarks/validity.py`, and the proof that it can fail."""

import numpy as np
import pytest

from benchmarks.validity import intervals, judge
from gapfit.imputation.chained.chain import Chain
from gapfit.imputation.chained.linear import Regression

QUICK = ["s = 1, MAR", "s = 8, MAR", "tied predictions, MCAR", "66% zeros, MAR", "logistic", "nominal predictor"]
REPETITIONS = 120


def overall_coverage():
    return np.mean([judge(name, intervals(name, REPETITIONS))["coverage"] for name in QUICK])


def test_the_default_covers():
    # 720 intervals at 95% have a Monte Carlo error of 0.8 points.
    assert 92.5 <= overall_coverage() <= 98


def test_it_does_not_cover_without_the_parameter_draw(monkeypatch):
    monkeypatch.setattr(Chain, "counts", property(lambda chain: np.ones(len(chain.matrix))))
    monkeypatch.setattr(Regression, "draw", lambda fit, rng: (fit.beta, np.sqrt(fit.residual_squares / fit.n_rows)))
    monkeypatch.setattr(
        "gapfit.imputation.chained.classifiers.Classifier.draw",
        lambda model, matrix, mode, block, rng: model.probabilities(block, mode.theta),
    )
    assert overall_coverage() < 92.5


@pytest.mark.parametrize("name", ["interaction", "Poisson with exposure"])
def test_compatible_imputation_covers(name):
    # 60 repetitions miss 9 or more times with probability 0.3% if coverage is 95%.
    assert judge(name, intervals(name, 60))["coverage"] > 100 * 51 / 60
