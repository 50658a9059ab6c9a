"""`cut()`, `ns()` and a declared `reference`."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.design.curves import learn_curves
from gapfit.design.formula import parse_formula
from gapfit.errors import StudyError
from gapfit.expressions import expression
from gapfit.scoring import to_sql
from gapfit.table import Column, Table

CUT = "cut(age, [30, 50])"


@pytest.fixture(scope="module")
def book():
    rng, n = np.random.default_rng(0), 600
    age, body = rng.integers(18, 70, n) * 1.0, rng.choice(["bus", "coupe", "sedan"], n, p=[0.1, 0.3, 0.6])
    y = 1.0 * (age > 30) - 2.0 * (age > 50) + (body == "sedan") + rng.normal(0, 0.5, n)
    years = np.where(body == "coupe", 3.0, 1.0)
    frame = pd.DataFrame({"y": y, "age": age, "body": body, "zone": rng.integers(1, 4, n), "years": years})
    return frame.assign(claims=rng.poisson(years), holed=frame["age"].mask(rng.random(n) < 0.1 + 0.3 * (y > 1)))


def estimates(frame, formula, variant="informative", **keys):
    return gapfit.analyze(frame, formula, variants=[variant], **keys).tidy().set_index("term")["estimate"]


@pytest.mark.parametrize(
    ("call", "right"), [(CUT, True), ("cut(age, c(-Inf, 30, 50, Inf), right=FALSE)", False)], ids=["right", "left"]
)
def test_bands_are_the_levels_of_one_variable(book, call, right):
    banded = book.assign(band=pd.cut(book["age"], [-np.inf, 30, 50, np.inf], right=right, labels=False))
    analysis = gapfit.analyze(book, f"y ~ {call}", variants=["listwise"])
    found = analysis.tidy()
    np.testing.assert_allclose(found["estimate"], estimates(banded, "y ~ C(band)"))
    labels = ["(30,50]", ">50"] if right else ["[30,50)", ">=50"]
    assert found["term"].tolist()[1:] == [f"{call}[{label}]" for label in labels]
    assert analysis.tests()[["variable", "df1"]].to_numpy().tolist() == [[call, 2]]


def test_a_derived_column_names_its_bands(book):
    band = {"derived": "cut(age, [30, 50], labels=['young', 'middle', 'old'])", "reference": "middle"}
    assert estimates(book, "y ~ band", columns={"band": band}).index.tolist()[1:] == ["band[young]", "band[old]"]
    young = estimates(book, "y ~ band", columns={"band": band}, where="band in ['young', 'middle']")
    assert young.index.tolist()[1:] == ["band[young]"]
    completed = gapfit.impute(book[["age", "holed"]], "mean", columns={"band": band}).complete()
    assert (completed["band"] == "old").equals(book["age"] > 50)


def test_the_code_of_a_band_counts_the_breaks_below():
    values = np.array([-np.inf, 1, 1.5, 2, 3, np.nan])
    found = expression("cut(x, [1, 2])").evaluate(Table({"x": Column("x")}, {"x": values}, 6))
    np.testing.assert_array_equal(found, [0, 0, 1, 1, 2, np.nan])


@pytest.mark.parametrize(
    "call", ["cut(age, 4)", "cut(age, [50, 30])", "cut(age, [30], labels=['a'])", "cut(age, [y])", "ns(cut(age, [3]))"]
)
def test_a_cut_that_cannot_be_read_is_refused(call):
    with pytest.raises(StudyError, match="cut"):
        parse_formula(f"y ~ {call}")


@pytest.mark.parametrize("terms", ["cut(holed, [30, 50])", "holed + cut(holed, [30, 50]) * body", "ns(holed, df=3)"])
def test_a_blank_is_compared_with_a_row_at_the_mean_in_python_and_in_sql(book, terms):
    analysis = gapfit.analyze(book, f"y ~ {terms}", variants=["informative"])
    rows = pd.DataFrame({"holed": [np.nan, book["holed"].mean(), 30, 50.5, -40, 200], "body": "bus"})
    scores = analysis.scorer().score(rows)["prediction"]
    indicator = analysis.tidy().set_index("term").loc["holed Is Missing"]
    assert indicator["estimate"] == pytest.approx(scores[0] - scores[1])
    if "body" not in terms:
        assert analysis.tests()["p_value"].iloc[-1] == pytest.approx(indicator["p_value"])
    np.testing.assert_allclose(*duckdb.from_df(rows).project(to_sql(analysis.scorer())).fetchnumpy().values(), scores)


def test_fills_keep_the_steps_between_bands(book):
    """The outcome rises and then falls with age, so fills from a linear model would flatten both steps."""
    found = gapfit.analyze(book, "y ~ cut(holed, [30, 50]) + body", variants={"chained": {"m": 5}}).tidy()
    assert (abs(found["estimate"][1:3] - [1, -1]) < 2.5 * found["std_error"][1:3]).all()


def test_natural_splines_are_those_of_r():
    """predict(ns(c(1, 2, 4, 7, 11, 16, 22, 29), df = 3), c(-3, 5, 40))"""
    curves = learn_curves(parse_formula("~ ns(x, df=3)").factors[0], np.array([1.0, 2, 4, 7, 11, 16, 22, 29]))
    in_r = [
        [0.2069210670, -0.5455191766, 0.3385981096],
        [-0.1345948553, 0.4678279951, -0.2903759969],
        [-1.0585147745, 0.5406298600, 1.5178849145],
    ]
    np.testing.assert_allclose(np.transpose([curve(np.array([-3.0, 5, 40])) for curve in curves]), in_r, atol=1e-9)


@pytest.mark.parametrize(
    ("term", "columns", "keys", "base"),
    [
        ("body", {"body": {"reference": "coupe"}}, {}, "body[coupe]"),
        ("body", {"body": {"reference": "largest"}}, {}, "body[sedan]"),
        ("body", {"body": {"reference": "largest"}}, {"weights": "years"}, "body[coupe]"),
        ("body", {"body": {"reference": "largest"}}, {"exposure": "years"}, "body[coupe]"),
        ("body", {"body": {"reference": "van", "levels": ["van", "sedan", "bus", "coupe"]}}, {}, "body[sedan]"),
        ("C(zone)", {"zone": {"reference": 2.0}}, {}, "zone[2]"),
        ("zone", {"zone": {"reference": 3, "type": "ordered"}}, {}, "zone[3]"),
        (CUT, {"age": {"reference": 40}}, {}, f"{CUT}[(30,50]]"),
        (CUT, {"age": {"reference": ">50"}}, {}, f"{CUT}[>50]"),
    ],
)
def test_the_reference_changes_the_contrasts_and_no_prediction(book, term, columns, keys, base):
    settings = {"family": "poisson", "variants": ["listwise"], **keys}
    analysis = gapfit.analyze(book, f"claims ~ {term}", columns=columns, **settings)
    assert analysis.tidy()["reference"].tolist() == ["", base, base]
    plain = gapfit.analyze(book, f"claims ~ {'C(zone)' if term == 'zone' else term}", **settings)
    np.testing.assert_allclose(*(each.scorer("listwise").score(book)["prediction"] for each in (analysis, plain)), 1e-6)


def test_variants_share_the_largest_level_whichever_rows_they_keep(book):
    frame = book.assign(age=book["age"].mask((book["body"] == "sedan") & (book.index % 5 > 0)))
    columns = {"body": {"reference": "largest"}}
    found = gapfit.analyze(frame, "y ~ body + age", columns=columns, variants=["listwise", "mean"]).tidy()
    assert set(found["reference"]) == {"", "body[sedan]"}


@pytest.mark.parametrize(
    ("name", "level", "message"),
    [("body", "Sedna", "Did you mean 'sedan'"), ("zone", 2, "takes it as a number"), ("y", 1, "outcome")],
)
def test_a_reference_that_cannot_hold_is_refused(book, name, level, message):
    with pytest.raises(StudyError, match=message):
        estimates(book, "y ~ body + zone", columns={name: {"reference": level}})
