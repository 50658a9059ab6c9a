import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.imputation import METHODS


@pytest.mark.parametrize("holes", [0, 30])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_alone_has_a_report(method, holes):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 4)), columns=["y", "x", "z", "w"])
    frame.loc[: holes - 1, "y" if method == "heckman" else "x"] = np.nan
    options = {"selection": "x + w"} if method == "heckman" else {}
    analysis = gapfit.analyze(frame, "y ~ x + z", variants={method: options}, comparison={"folds": 2})
    assert "</html>" in analysis.report().html
