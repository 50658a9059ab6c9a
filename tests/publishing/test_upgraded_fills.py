"""Release 0.1.0 filled a transform with its own mean, so its indicators have other coefficients than today's."""

import numpy as np
import pandas as pd

from gapfit.design import learning


def test_an_indicator_that_changed_its_meaning_does_not_hold_the_model(desk, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1200)
    rows = pd.DataFrame({"y": x**2 + rng.normal(size=1200), "x": np.where(rng.random(1200) < 0.3, np.nan, x)})
    keys = {"formula": "y ~ x + I(x ** 2)", "family": "gaussian", "key": None}
    with_fill = learning.with_fill
    with monkeypatch.context() as patch:
        patch.setattr(learning, "with_fill", lambda part, observed, *_: with_fill(part, observed))
        desk.train(rows[:1000], **keys)
    assert desk.train(rows, **keys).action == "published"
