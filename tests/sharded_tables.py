"""A motor book that is sorted, has rare levels, and is dealt into small shards."""

import numpy as np
import pandas as pd

import gapfit


def book(rows=1500, seed=0):
    """Outcomes for every family. `body` has a level of six rows, and only five rows lack `age`."""
    rng = np.random.default_rng(seed)
    value, age, noise = rng.standard_normal((3, rows))
    body = rng.choice(["hatch", "sedan", "van"], rows)
    body[:6] = "bus"
    years, owner = rng.uniform(0.2, 1, rows), np.arange(rows) // 3
    index = 0.4 * value + 0.3 * age + 0.3 * (body == "van") + 0.3 * rng.standard_normal(rows)[owner]
    claims = rng.poisson(years * np.exp(index) * rng.gamma(2, 0.5, rows))
    claims[:6] = [0, 1, 2, 0, 1, 0]
    frame = pd.DataFrame(
        {
            "amount": index + noise,
            "claims": claims,
            "claimed": (claims > 0) * 1,
            "cost": np.exp(index) * rng.gamma(2, 0.5, rows),
            "grade": np.digitize(index + noise, [-0.7, 0.7]),
            "value": np.exp(0.3 * value),
            "age": 40 + 10 * age,
            "body": body,
            "years": years,
            "weight": rng.uniform(0.5, 3, rows),
            "owner": owner,
        }
    )
    frame["premium"] = frame["cost"] * frame["claimed"]
    frame.loc[rng.random(rows) < 0.2 + 0.1 * np.sign(age), "value"] = np.nan
    frame.loc[(rng.random(rows) < 0.1) & (body != "bus"), "body"] = None
    frame.loc[:5, "value"] = [0.8, 1.1, 1.3, 0.9, 1.0, 1.2]
    frame.loc[[20, 21, 22, 23, 24], "age"] = np.nan
    frame.loc[rng.random(rows) < 0.02, ["amount", "cost"]] = np.nan
    return frame.set_axis(pd.Index(np.arange(rows)[::-1] * 2, name="policy"))


def both(frame, formula, shard_rows=400, **settings):
    """The analysis in shards, and that of the table as one."""
    sharded = gapfit.analyze(frame, formula, shard_rows=shard_rows, **settings)
    assert sharded._walk["raw"].is_sharded
    return sharded, gapfit.analyze(frame, formula, **settings)


def assert_same_fit(found, expected, rtol=1e-6):
    """Two `Estimate`s agree in all but the terms that have no estimate."""
    for name in ("terms", "n_rows", "df_residual", "t_based", "undetermined", "separated", "events"):
        assert getattr(found, name) == getattr(expected, name), name
    known = ~np.isin(expected.terms, list(expected.undetermined))
    errors = np.sqrt(expected.covariance.diagonal()[known])
    np.testing.assert_allclose(found.params[known] / errors, expected.params[known] / errors, rtol, rtol)
    covariances = (each.covariance[np.ix_(known, known)] / np.outer(errors, errors) for each in (found, expected))
    np.testing.assert_allclose(*covariances, 0, 10 * rtol)
    assert found.statistics.keys() == expected.statistics.keys()
    for name, value in expected.statistics.items():  # a concordance counts only the pairs within shards
        np.testing.assert_allclose(found.statistics[name], value, 0.02 if name == "concordance" else rtol, err_msg=name)
    assert found.nuisance.keys() == expected.nuisance.keys()
