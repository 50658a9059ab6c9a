"""An exposure means the same in every table, however the study states it."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import StudyError

POISSON = {"family": "poisson", "variants": ["listwise"], "columns": {"g": {"reference": "largest"}}}


@pytest.fixture
def book(whole):
    """The level with the fewest rows has the most years."""
    years = whole["years"] * np.where(whole["g"] == whole["g"].value_counts().idxmin(), 3, 1)
    return whole.assign(years=years, log_years=np.log(years))


@pytest.mark.parametrize("offset", ["log(years)", "log_years"])
def test_an_offset_alone_gives_the_tables_of_an_exposure(book, offset):
    stated = gapfit.analyze(book, "count ~ g + x", exposure="years", **POISSON)
    implied = gapfit.analyze(book, f"count ~ g + x + offset({offset})", **POISSON)
    pd.testing.assert_frame_equal(implied.relativities(), stated.relativities())
    pd.testing.assert_frame_equal(implied.effects().curves, stated.effects().curves)
    assert implied.effects().measure == "predicted count per unit of exposure"


@pytest.mark.parametrize("sizes", [{"exposure": "years"}, {"weights": "years", "weights_are": "variance"}])
def test_beside_an_exposure_or_weights_an_offset_is_a_known_effect(book, sizes):
    found = gapfit.analyze(book, "count ~ g + offset(log(z))", **sizes, **POISSON).relativities()
    assert found["exposure"][0] == pytest.approx(book["years"].sum())


def test_the_largest_level_has_the_most_exposure_in_the_table(book):
    counted = book.assign(n=np.where(book["g"] == book["g"].value_counts().idxmax(), 9, 1))
    found = gapfit.analyze(counted, "count ~ g", exposure="years", weights="n", weights_are="counts", **POISSON)
    levels = found.relativities().query("variable == 'g'")
    assert levels["is_base"][levels["exposure"].idxmax()]


@pytest.mark.parametrize("offset", ["log( `years` )", "log(years / 12)", "log(years) + log(z)"])
def test_an_exposure_is_not_counted_twice(book, offset):
    with pytest.raises(StudyError, match="count it twice"):
        gapfit.analyze(book, f"count ~ g + offset({offset})", exposure="years", **POISSON)


@pytest.mark.parametrize("offset", ["log(years)", "log_years"])
def test_under_tweedie_an_offset_cannot_stand_for_the_exposure(book, offset):
    formula, keys = f"count ~ g + offset({offset})", POISSON | {"family": "tweedie"}
    with pytest.raises(StudyError, match="cannot stand for the exposure"):
        gapfit.analyze(book, formula, **keys)
    known = gapfit.analyze(book.assign(one=1.0), formula, exposure="one", **keys)
    assert known.relativities()["exposure"][0] == len(book)


def test_a_mean_beyond_the_data_says_so(book):
    analysis = gapfit.analyze(book, "count ~ g + x", exposure="years", **POISSON)
    at, remark = {"x": [0, 50], "years": 100}, "x = 50 is outside the range of the data."
    assert analysis.means(at=at)["note"].tolist() == ["", remark]
    assert analysis.means(at=at, differences=True)["note"].tolist() == [remark]


def test_fills_hand_on_the_family_however_the_outcome_is_spelled_and_the_kind_of_weights(holed):
    keys = {"family": "gamma", "weights": "years", "weights_are": "sampling"}
    imputations = gapfit.impute(holed, "pmm", formula="I(time / z) ~ x + y", m=2, **keys)
    assert gapfit.analyze(imputations, "I(time/z) ~ x").study.family == "gamma"
    assert gapfit.analyze(imputations, "y ~ x").study.weights_are == "sampling"
    assert gapfit.analyze(imputations, "I(time / z) ~ x", weights=None).study.weights_are is None
