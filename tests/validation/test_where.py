"""`where`: only some rows are modelled, and any row can be scored."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import CheckError, DataError, GapfitWarning, StudyError
from gapfit.scoring import to_sql
from gapfit.study import Study
from gapfit.validation.where import meets_where


def policies(n=400, seed=0):
    """Costly cars claim far more often, so those with a claim are unlike the book."""
    rng = np.random.default_rng(seed)
    value, body = rng.normal(size=n), rng.choice(["coupe", "sedan"], n)
    claimed = rng.random(n) < np.where(value > 0.8, 0.9, 0.05)
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n), "D")
    cost = claimed * rng.gamma(4, np.exp(value) / 4)
    return pd.DataFrame({"cost": cost, "value": value, "body": body, "opened": opened})


def severity(frame, **keys):
    return gapfit.analyze(frame, "cost ~ value", **{"family": "gamma", "variants": ["informative"]} | keys)


def test_the_model_is_that_of_the_rows_kept_and_the_others_are_counted():
    book = policies()
    analysis, kept = severity(book, where="cost > 0"), book[book["cost"] > 0]
    pd.testing.assert_frame_equal(analysis.tidy(), severity(kept).tidy())
    assert f"{len(kept)} of 400 rows meet `where: cost > 0`" in analysis.events()["message"][0]
    assert analysis.scorer().score(book.drop(columns="cost"))["prediction"].notna().all()
    assert gapfit.impute(book, "mean", where="cost > 0").complete().index.equals(kept.index)


def test_a_row_whose_condition_is_open_is_left_out_with_a_warning():
    book = policies().assign(cost=1.0 + np.arange(400) % 7)
    book.loc[[3, 5], "body"], book.loc[5, "value"] = None, 9.0
    with pytest.warns(GapfitWarning, match=r"open in 1 row \(data row 4\)"):
        analysis = severity(book, where="body == 'sedan' or value > 8")
    assert analysis.glance()["n_rows"][0] == (book["body"] == "sedan").sum() + 1


def test_a_fault_is_numbered_as_in_the_source():
    book = policies()
    book.loc[250, "cost"] = -1.0
    with pytest.raises(CheckError, match=r"data row 251\)"):
        severity(book, where="cost != 0").tidy()


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("cost < 0", DataError, "None of the 400 rows"),
        ("cots > 0", DataError, "Did you mean 'cost'"),
        ("body == 'sedna'", StudyError, "Did you mean 'sedan'"),
        ("cost", StudyError, "no condition"),
        ("opened > 2024-10-15", StudyError, "date in quotes"),
        ("opened > 'May'", StudyError, "holds dates"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(where, error, message):
    with pytest.raises(error, match=message):
        severity(policies(), where=where)


def test_a_batch_may_lack_the_level_that_is_named():
    assert meets_where(pd.DataFrame({"body": ["coupe"]}), Study.parse({"where": "body != 'sedan'"})).all()


def test_dates_are_compared_with_text_in_python_and_in_sql():
    book = policies()
    assert meets_where(book, Study.parse({"where": "opened < '2024-02-01'"})).sum() == 31
    scorer = gapfit.analyze(book, "cost ~ I(opened >= '2024-06-01')", variants=["informative"]).scorer()
    in_sql = duckdb.from_df(book).project(to_sql(scorer)).fetchnumpy()
    np.testing.assert_allclose(*in_sql.values(), scorer.score(book)["prediction"])
