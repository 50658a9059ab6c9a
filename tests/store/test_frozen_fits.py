"""A model of every fit, a mixed one and one with partitions, as format 3 stored them. `fits3` is never written again.

No library that fitted one is needed to score it, so no upgrade of XGBoost or scikit-learn can move these scores.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.fitting import FITS

FROZEN = Path(__file__).with_name("fits3")
SCORES = pd.read_csv(FROZEN / "scores.csv", keep_default_na=False).groupby(["study", "variant"])


@pytest.mark.filterwarnings("ignore::gapfit.GapfitWarning")
@pytest.mark.parametrize(("name", "variant"), list(SCORES.groups))
def test_a_frozen_model_gives_the_scores_and_flags_that_it_gave(name, variant):
    model, expected = gapfit.load_model(FROZEN / "store", name=name), SCORES.get_group((name, variant))
    scores = model.score(pd.read_csv(FROZEN / "new_loans.csv"), variant, allow_drift=True)
    np.testing.assert_allclose(scores["prediction"], expected["prediction"], rtol=1e-12)
    assert list(scores["flags"]) == list(expected["flags"]) and scores["prediction"].nunique() > 1


def test_every_fit_is_frozen():
    assert {variant for name, variant in SCORES.groups if name == "fits"} == set(FITS) - {"ml"} | {"informative"}
