"""Published models with `where` or `trials`. One of the policies with a claim goes on to score the whole book."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.publishing.model import DriftError

SEVERITY = {"key": None, "formula": "cost ~ value", "family": "gamma", "where": "cost > 0", "comparison": {"folds": 2}}


def policies(seed, n=2_000):
    """Costly cars claim far more often, and the value of a car that never claimed is often blank."""
    rng = np.random.default_rng(seed)
    value = rng.normal(size=n)
    claimed = rng.random(n) < np.where(value > 0.8, 0.9, 0.03)
    blank = rng.random(n) < np.where(claimed, 0.02, 0.4)
    return pd.DataFrame({"cost": claimed * rng.gamma(4, np.exp(value) / 4), "value": np.where(blank, np.nan, value)})


def test_new_rows_may_be_like_all_the_rows_or_like_those_modelled_but_not_like_neither(desk):
    desk.train(policies(0), **SEVERITY)
    model, new = gapfit.load_model(desk.path), policies(1)
    assert model.release.census.n_rows == (policies(0)["cost"] > 0).sum()
    for rows in (new, new[new["cost"] > 0]):
        assert model.score(rows[["value"]])["prediction"].notna().all()
    with pytest.raises(DriftError, match="value"):
        model.score(new[["value"]] * 100)


def test_a_model_of_trials_is_judged_by_the_trial_and_a_row_with_none_has_no_outcome(desk):
    rng = np.random.default_rng(0)
    x, size = rng.normal(size=300), rng.poisson(3, 300)
    herds = pd.DataFrame({"x": x, "size": size, "sick": rng.binomial(size, 1 / (1 + np.exp(1 - x)))})
    desk.train(herds[:200], key=None, formula="sick ~ x", trials="size", comparison={"folds": 2})
    model, new = gapfit.load_model(desk.path), herds[200:]
    found = model.evaluate(new).tidy().query("group == 'all'").set_index("metric")["value"]
    expected = model.score(new[["x"]])["prediction"] @ new["size"]
    assert (new["size"] == 0).any() and found["actual_over_expected"] == pytest.approx(new["sick"].sum() / expected)
