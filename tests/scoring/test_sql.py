import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gapfit
from gapfit.errors import StudyError
from gapfit.scoring import to_sql
from gapfit.scoring.sql_values import joined
from postgres import postgres_url  # noqa: F401

TYPES = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL", "O": "TEXT"}


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def database(request):
    if request.param == "duckdb":
        import duckdb

        connection, mark = duckdb.connect(), "?"
    else:
        import psycopg

        url = request.getfixturevalue("postgres_url").replace("+psycopg", "")
        connection, mark = psycopg.connect(url, autocommit=True), "%s"
    yield connection, mark
    connection.close()


def check(database, frame, new, formula, variant="informative", types=(), **settings):
    """Load the new rows, with NaN for every other blank number and NULL for the rest, and score them both ways."""
    connection, mark = database
    scorer = gapfit.analyze(frame, formula, variants=[variant], **settings).scorer(variant)
    new = new[list(scorer.inputs)]
    types = {name: TYPES[new[name].dtype.kind] for name in new} | dict(types)
    columns = ", ".join('"{}" {}'.format(name.replace('"', '""'), kind) for name, kind in types.items())
    connection.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (position INTEGER, {columns})")
    cells = []
    for position, row in enumerate(pa.Table.from_pandas(new, preserve_index=False).to_pylist()):
        as_nan = [name for name in row if row[name] is None and position % 2 and types[name] == TYPES["f"]]
        cells += [position, *(row | dict.fromkeys(as_nan, np.nan)).values()]
    marks = ", ".join([f"({', '.join([mark] * (1 + new.shape[1]))})"] * len(new))
    connection.execute(f"INSERT INTO t VALUES {marks}", cells)
    found = connection.execute(f"SELECT {to_sql(scorer)} FROM t ORDER BY position").fetchall()
    expected = scorer.score(new)["prediction"]
    assert expected.nunique() > 1
    np.testing.assert_allclose(np.array(found, float)[:, 0], expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("variant", ["informative", "listwise"])
def test_every_kind_of_column_and_blank(database, train, new, rules, variant):
    formula = 'y ~ x * z + job * grade + flag + home:x + mortgage + income + since + `a "b"` + twin + ratio'
    check(database, train, new, formula, variant, columns=rules)


@pytest.mark.parametrize("variant", ["mean", "median"])
def test_constant_fills(database, train, new, rules, variant):
    formula = "y ~ x * z + job + grade + flag + income + since + log(amount)"
    check(database, train, new, formula, variant, columns=rules)


@pytest.mark.parametrize(
    "terms",
    [
        "log(amount) + log2(amount + 1) + floor(log10(count * 10)) + log1p(count) + sqrt(amount) + exp(-abs(x))",
        "I(1 / count) + I(count / 2) + minimum(amount / count, 2) + maximum(z, 0) + ceil(z) + I(x**2)",
        "I(amount**0.5) + I(amount**-1) + I(2**minimum(x, 3)) + I(amount**z > 1) + exp(z * x / 8 - 1) - x",
        "I(job == 'smith' or z > 0) + I(grade in [10, 30] and not flag) + I(0 < z < 1) + I(flag * x) + I(grade > 10)",
        "bs(amount, df=5) + poly(z, 3) + scale(x) + center(income)",
        "0 + job + log(mortgage) + I(mortgage * z)",
    ],
)
def test_expressions_and_curves(database, train, new, rules, terms):
    check(database, train, new, f"y ~ {terms}", columns=rules)


@pytest.mark.parametrize(
    "step", ["log1p({})", "sqrt({} + 1)", "maximum({}, z)", "1 / (1 + {})", "(1 + {})**0.9", "amount * (0 < {} < 9)"]
)
def test_nesting_adds_to_the_length_and_does_not_multiply_it(database, train, new, rules, step):
    term = "amount"
    for _ in range(10):
        term = step.format(term)
    check(database, train, new, f"y ~ I({term})", columns=rules)
    assert len(to_sql(gapfit.analyze(train, f"y ~ I({term})", columns=rules).scorer())) < 50_000


@pytest.mark.parametrize(
    ("outcome", "settings"),
    [
        ("bad", {"family": "binomial"}),
        ("bad", {"family": "binomial", "link": "probit"}),
        ("bad", {"family": "binomial", "link": "cloglog", "exposure": "years"}),
        ("claims", {"family": "poisson", "exposure": "years"}),
        ("claims", {"family": "poisson", "link": "sqrt"}),
        ("cost", {"family": "gamma", "link": "inverse"}),
        ("cost", {"family": "cox", "event": "event"}),
        ("cost", {"family": "weibull", "event": "event"}),
        ("y", {"family": "quantile", "tau": 0.9}),
    ],
)
def test_every_link_also_far_out_in_its_tails(database, train, new, outcome, settings):
    check(database, train, new.assign(x=new["x"] * np.resize([1, 10, 100], len(new))), f"{outcome} ~ x + z", **settings)


@pytest.mark.parametrize("kind", ["INTEGER", "NUMERIC(6, 2)", "REAL"])
def test_coded_levels_in_any_numeric_type(database, train, new, rules, kind):
    check(database, train, new, "y ~ grade", types={"grade": kind}, columns=rules)


def test_codes_in_single_precision_in_text_and_in_dates(database, train, new, rules):
    def coded(frame):
        third = np.arange(len(frame)) % 7
        return frame.assign(
            income=frame["income"].astype("float32"),
            z=frame["z"].round(3).astype("str").mask(third == 0, "N/A").mask(third == 1, "-7"),
            job=frame["job"].mask(third == 2, "Declined"),
            since=frame["since"].dt.floor("D").mask(third == 3, pd.Timestamp("1900-01-01")),
            span=frame["since"] - pd.Timestamp("2019-01-01"),
        )

    columns = rules | {
        "z": {"missing_codes": {"n/a": "not asked", -7: "refused"}},
        "job": {"missing_codes": {"declined": "refused"}},
        "since": {"missing_codes": ["1900-01-01"]},
    }
    types = {"income": "REAL", "since": "DATE"}
    check(database, coded(train), coded(new), "y ~ income + z + job + since + span", types=types, columns=columns)


def test_two_hundred_levels(database):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1_000, 2)), columns=["x", "y"])
    frame["place"] = [f"p{code}" for code in rng.integers(200, size=1_000)]
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    check(database, frame, frame.head(50), "y ~ x + place")


def test_a_long_sum_stays_within_the_depth_limit(database):
    assert database[0].execute(f"SELECT {joined('+', ['1'] * 5_000)}").fetchall() == [(5_000,)]


def test_what_has_no_sql_form_says_so(train):
    with pytest.raises(StudyError, match="Export the informative variant"):
        to_sql(gapfit.analyze(train, "y ~ x + z", variants={"chained": {"m": 2}}).scorer("chained"))
    with pytest.raises(StudyError, match="a probability for each level"):
        to_sql(gapfit.analyze(train, "band ~ x", family="ordinal").scorer())
