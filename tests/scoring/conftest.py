import numpy as np
import pandas as pd
import pytest


def policies(n, seed):
    """A table with every kind of column and of blank."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    owner = rng.random(n) < 0.6
    frame = pd.DataFrame(
        {
            "x": x,
            "z": 0.6 * x + 0.8 * noise,
            "amount": rng.lognormal(size=n),
            "count": rng.integers(1, 9, n),
            "job": rng.choice(["clerk", "Missing", "o'brien; --", "smith"], n),
            "grade": rng.integers(1, 4, n) * 10.0,
            "flag": pd.array(rng.random(n) < 0.5, "boolean"),
            "home": np.where(owner, "own", "rent"),
            "mortgage": np.where(owner, rng.normal(5, 1, n), np.nan),
            "income": rng.normal(50, 5, n).round(),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20_000, n), "h"),
            'a "b"': rng.normal(size=n),
            "twin": rng.normal(size=n),
            "years": rng.uniform(0.2, 1, n),
        }
    )
    eta = 0.5 * x - 0.4 * frame["z"] + 0.5 * (frame["job"] == "smith") + 0.1 * frame["amount"].clip(upper=4)
    frame["y"] = eta + rng.normal(size=n)
    frame["bad"] = (frame["y"] > 0).astype(int)
    frame["claims"] = rng.poisson(np.exp(eta) * frame["years"])
    frame["cost"] = rng.gamma(4, np.exp(eta / 4) / 4)
    frame["band"] = pd.cut(frame["y"], [-np.inf, -0.5, 0.5, np.inf], labels=["low", "mid", "high"])
    frame["event"] = (rng.random(n) < 0.7).astype(int)
    for name in ("z", "job", "grade", "flag", "mortgage", "income", "since"):
        frame[name] = frame[name].mask(rng.random(n) < 0.15)
    frame.loc[rng.random(n) < 0.2, ['a "b"', "twin"]] = np.nan
    frame["income"] = frame["income"].mask(rng.random(n) < 0.1, -1).mask(rng.random(n) < 0.1, -99.9)
    return frame


@pytest.fixture(scope="session")
def rules():
    return {
        "grade": {"type": "categorical"},
        "mortgage": {"applies_when": "home == 'own'"},
        "income": {"missing_codes": {-1: "refused", -99.9: "unknown"}},
        "ratio": {"derived": "amount / count"},
    }


@pytest.fixture(scope="session")
def train():
    return policies(600, 0)


@pytest.fixture(scope="session")
def risky():
    """Training rows with an outcome that every kind of column and of blank bears on."""
    frame = policies(2_000, 3)
    signs = [
        frame["x"],
        frame["z"].isna(),
        frame["job"].isin(["smith", "Missing"]),
        frame["grade"] == 20,
        frame["home"] == "rent",
        2 * (frame["income"] == -1),
        frame["since"] > "2021-01-01",
        frame["amount"] / frame["count"] > 0.3,
    ]
    noise = np.random.default_rng(4).logistic(size=len(frame))
    return frame.assign(risky=(sum(sign.astype(float) for sign in signs) + noise > 3).astype(int))


@pytest.fixture(scope="session")
def new():
    """New rows, with all that training never met."""
    frame, rng = policies(200, 1), np.random.default_rng(2)
    surprises = {
        "x": [np.nan, np.inf, 1e4, -1e4],
        "amount": [0.0, -2.0, np.nan],
        "count": [0],
        "job": ["astronaut", ""],
        "grade": [70.0, 1.0],
        "home": ["boat", None],
        "twin": [np.nan],
        "years": [np.nan, 0.0, -1.0],
    }
    for name, values in surprises.items():
        for value in values:
            frame.loc[rng.choice(len(frame), 10), name] = value
    return frame
