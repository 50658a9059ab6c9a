"""Small tables for the tests of selection and penalties."""

import numpy as np
import pandas as pd

import gapfit

FAMILIES = {
    "gaussian": {},
    "gaussian-log": {"link": "log"},
    "binomial": {},
    "binomial-probit": {"link": "probit"},
    "binomial-cloglog": {"link": "cloglog", "exposure": "years"},
    "poisson": {"exposure": "years"},
    "poisson-sqrt": {"link": "sqrt"},
    "negative_binomial": {"exposure": "years"},
    "gamma": {},
    "gamma-inverse": {"link": "inverse"},
    "tweedie": {"exposure": "years"},
    "cox": {"event": "event"},
}
FORMULA = "y ~ a + b + c + g + noise"


def table(kind="binomial", seed=0, n=300):
    """`a`, `b`, `g` and the blanks of `c` bear on the outcome. `a` and `b` are correlated; `b` and `c` have blanks."""
    rng, family = np.random.default_rng(seed), kind.partition("-")[0]
    a, c, noise = rng.normal(size=(3, n))
    b, g, blank = 0.6 * a + rng.normal(size=n), rng.choice(list("pqr"), n), rng.random(n) < 0.25
    eta = 0.5 * a - 0.4 * b + 0.6 * (g == "q") + 0.9 * blank
    mu = np.exp(eta)
    y = {
        "gaussian": mu + rng.normal(size=n),
        "binomial": 2 * eta - 1 > rng.logistic(size=n),
        "poisson": rng.poisson(2 + mu),
        "negative_binomial": rng.poisson(rng.gamma(2, mu)),
        "gamma": rng.gamma(3, 2 + mu),
        "tweedie": rng.gamma(rng.poisson(mu), 2),
        "cox": np.ceil(20 * rng.exponential(1 / mu)),
    }[family]
    predictors = {"a": a, "b": np.where(rng.random(n) < 0.1, np.nan, b), "c": np.where(blank, np.nan, c), "g": g}
    roles = {"years": rng.uniform(0.7, 1.3, n), "w": rng.uniform(0.5, 2, n), "event": 1 * (rng.random(n) < 0.8)}
    return pd.DataFrame({"y": 1.0 * y, **predictors, "noise": noise, **roles})


def analysis(data, fit, kind="binomial", formula=FORMULA, variant=None, **settings):
    """An analysis whose one variant, `it`, has this fit."""
    model = {"family": kind.partition("-")[0], **FAMILIES[kind], **settings}
    return gapfit.analyze(data, formula, **model, variants={"it": {"fit": fit, **(variant or {})}})


def slopes(fits):
    return pd.Series(fits.estimates[0].params, fits.estimates[0].terms)
