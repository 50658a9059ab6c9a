import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def whole():
    """300 rows with an outcome for every family, and no hole."""
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame({"g": rng.choice(list("abc"), n), "x": rng.normal(size=n), "z": rng.uniform(1, 3, n)})
    table = table.assign(years=rng.uniform(0.2, 2, n), site=np.repeat(list("ABCDEFGHIJ"), n // 10))
    eta = 0.5 * table["x"] + 0.4 * (table["g"] == "b")
    return table.assign(
        y=eta + rng.normal(size=10).repeat(n // 10) + rng.normal(size=n),
        count=rng.poisson(table["years"] * np.exp(eta)),
        event=(eta + rng.logistic(size=n) > 0) * 1,
        time=rng.gamma(2, np.exp(eta)),
        grade=np.array(list("lmn"))[np.digitize(eta + rng.logistic(size=n), [-0.5, 1])],
    )


@pytest.fixture(scope="session")
def holed(whole):
    rng = np.random.default_rng(1)
    return whole.assign(x=whole["x"].mask(rng.random(300) < 0.2), g=whole["g"].mask(rng.random(300) < 0.1))
