"""A derived column that is declared categorical."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import FitError, StudyError

BAND = {"derived": "floor(age / 20) - 2", "type": "categorical"}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age, x = rng.uniform(20, 80, 600), rng.normal(size=600)
    y = 2 * (age // 20 == 2) + x + rng.normal(size=600)
    return pd.DataFrame({"y": y, "x": x, "age": np.where(rng.random(600) < 0.15, np.nan, age)})


@pytest.mark.parametrize("variant", ["listwise", "informative"])
@pytest.mark.parametrize(
    ("term", "declared"), [("band", {"type": "categorical"}), ("band", {"levels": [1, 0, -1]}), ("C(band)", {})]
)
def test_it_fits_and_scores_as_a_column_of_levels_would(people, variant, term, declared):
    given, formula = people.assign(band=people["age"] // 20 - 2), f"y ~ {term} * x"
    derived = gapfit.analyze(
        people, formula, variants=[variant], columns={"band": {"derived": BAND["derived"], **declared}}
    )
    plain = gapfit.analyze(given, formula, variants=[variant], columns={"band": declared})
    np.testing.assert_allclose(derived.tidy()["estimate"], plain.tidy()["estimate"], rtol=1e-9)
    assert list(derived.tidy()["term"]) == list(plain.tidy()["term"])
    new = pd.DataFrame({"x": 1.0, "age": [25, 45, 95, np.nan], "band": [-1, 0, 2, np.nan]})
    scores = derived.scorer(variant).score(new)
    np.testing.assert_allclose(scores["prediction"], plain.scorer(variant).score(new)["prediction"], rtol=1e-9)
    assert "unseen level" in scores["flags"][2]


def test_its_levels_follow_the_imputed_input(people):
    tidy = gapfit.analyze(people, "y ~ band + x", variants={"chained": {"m": 5}}, columns={"band": BAND}).tidy()
    found = tidy.set_index("term").loc[["band[0]", "band[1]"]]
    assert (abs(found["estimate"] - [2, 0]) < 3 * found["std_error"]).all()


def test_an_outcome_takes_its_declared_order(people):
    def slope(levels):
        settings = {"family": "binomial", "columns": {"high": {"derived": "y > 1", "levels": levels}}}
        return gapfit.analyze(people, "high ~ x", variants=["listwise"], **settings).tidy()["estimate"][1]

    assert slope([1, 0]) == pytest.approx(-slope([0, 1]))


def test_what_cannot_be_levels_is_refused(people):
    with pytest.raises(FitError, match="whole numbers"):
        gapfit.analyze(people, "y ~ band", columns={"band": BAND | {"derived": "age / 20"}}).tidy()
    with pytest.raises(StudyError, match="needs a numeric column"):
        gapfit.analyze(people, "y ~ scale(band)", columns={"band": BAND})
