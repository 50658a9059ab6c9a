import duckdb
import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.scoring import to_sql

SHRUNK = "job: no estimate, so its effect is shrunk"


def people(level, count, outcome):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    frame = pd.DataFrame({"x": x, "job": rng.choice(["clerk", "smith"], 1500), "t": rng.exponential(size=1500)})
    frame["y"] = (rng.random(1500) < 1 / (1 + np.exp(1.5 - x))).astype(int)
    frame["band"] = frame["y"] * rng.integers(1, 3, 1500)
    frame.loc[: count - 1, ["job", "y", "band"]] = [level, outcome, outcome]
    return frame


def scored(frame, level, formula="y ~ x + job", **settings):
    scorer = gapfit.analyze(frame, formula, variants=["informative"], **settings).scorer("informative")
    new = pd.DataFrame({"x": 0.0, "job": [level, "clerk", "smith"]})
    return scorer, new, scorer.score(new)


@pytest.mark.parametrize("level", ["actor", "pilot"])  # the first is the reference
@pytest.mark.parametrize(
    ("count", "outcome", "low", "high"), [(1, 0, 0.1, 0.2), (1, 1, 0.2, 0.45), (100, 1, 0.93, 0.99)]
)
def test_one_row_says_little_and_a_hundred_say_a_lot(level, count, outcome, low, high):
    frame = people(level, count, outcome)
    scorer, new, scores = scored(frame, level, family="binomial")
    assert low < scores["prediction"][0] < high
    assert scores["flags"].tolist() == [SHRUNK, "", ""]
    without = scored(frame[count:], level, family="binomial")[2]
    np.testing.assert_allclose(scores["prediction"][1:], without["prediction"][1:], atol=0.005)
    in_sql = duckdb.from_df(new).project(to_sql(scorer)).fetchall()
    np.testing.assert_allclose(np.ravel(in_sql), scores["prediction"], atol=1e-9)


@pytest.mark.parametrize(
    ("outcome", "family"),
    [("y", "poisson"), ("band", "ordinal"), ("band", "multinomial"), ("t", "cox"), ("t", "weibull")],
)
def test_every_family_gives_a_rare_level_a_modest_effect(outcome, family):
    event = {"event": "y"} if outcome == "t" else {}
    scores = scored(people("pilot", 1, 0), "pilot", f"{outcome} ~ x + job", family=family, **event)[2]
    values = scores.get("probability[2]", scores["prediction"])
    assert 0.4 < values[0] / values[1] < 2.5
    assert scores["flags"].tolist() == [SHRUNK, "", ""]


def test_levels_match_by_value_if_that_is_plain_and_wild_numbers_are_flagged():
    frame = people("01", 300, 1).replace({"clerk": "02", "smith": "002"})
    scorer = gapfit.analyze(frame, "y ~ x + job", variants=["informative"]).scorer("informative")
    scores = scorer.score(pd.DataFrame({"x": [0, 0, 0, 5, 50], "job": ["01", "1", "2", "01", "01"]}))
    assert scores["prediction"][0] == scores["prediction"][1]
    assert scores["flags"].tolist() == ["", "", "job: unseen level", "", "x: far outside the training range"]
