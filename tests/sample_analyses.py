"""Fixtures that the tests of the plots and of the report share."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.example import loan_book


@pytest.fixture(scope="session")
def loans():
    """A small study with every kind of stage: a tipping search, a shifted variant and a simulation."""
    variants = {
        "listwise": {},
        "informative": {},
        "mean": {},
        "chained": {"m": 3, "tipping": {"column": "income", "terms": ["income"]}},
        "poorer": {"method": "chained", "m": 3, "delta": {"income": -10}},
        "lasso": {},
        "tree": {"fit": {"leaves": 5}},
    }
    return gapfit.analyze(
        loan_book(1_200),
        "default ~ income + debt_to_income + home + age",
        family="binomial",
        key="loan_id",
        variants=variants,
        simulation={"repetitions": 3, "m": 2},
    )


@pytest.fixture(scope="session")
def odd_names():
    return ["<script>alert(1)</script>", "a|b", "*x*", "![](http://example.invalid/a.png)", r"$\nope$", "_u", "收入"]


@pytest.fixture(scope="session")
def odd(odd_names):
    """A study whose columns and levels are spelled like markup."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, len(odd_names))), columns=odd_names)
    outcome = frame.sum(axis=1) + rng.normal(size=300)
    frame["kind"] = rng.choice(["<img src=x>", "$a$ & b"], 300)
    frame = frame.mask(rng.random(frame.shape) < 0.08).assign(y=outcome)
    return gapfit.analyze(frame, "y ~ .", variants={"informative": {}, "chained": {"m": 2}})
