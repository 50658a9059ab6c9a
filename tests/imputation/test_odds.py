"""The self-check's odds of a hole, which a large table learns from a sample."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.imputation.chained import self_check


@pytest.mark.parametrize("level", [-1.5, -4.0])
def test_the_odds_from_cases_and_controls_are_the_true_ones(monkeypatch, level):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 40_000))
    true = np.exp(level + 0.5 * z + 0.2 * z * z)
    table = pd.DataFrame({"x": np.where(rng.random(len(x)) < true / (1 + true), np.nan, x), "z": z})
    found = {}
    for name in ("_odds", "_cases_and_controls"):
        real = getattr(self_check, name)
        monkeypatch.setattr(self_check, name, lambda *given, n=name, f=real: found.setdefault(n, f(*given)))
    assert len(gapfit.impute(table, "regression", m=2).diagnostics["self_check"])
    assert len(found["_cases_and_controls"][0]) <= 12_000
    assert np.sqrt(np.mean(np.square(np.log(found["_odds"] / true)))) < 0.1
