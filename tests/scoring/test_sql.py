import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import StudyError
from gapfit.graph.runs import Run
from gapfit.publishing.promotion import publish
from gapfit.scoring import to_sql
from gapfit.scoring.sql_values import joined
from gapfit.study import Study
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
    scorer = gapfit.analyze(frame, formula, **{"variants": [variant]} | settings).scorer(variant)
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
    return scorer


@pytest.mark.parametrize("variant", ["informative", "listwise"])
def test_every_kind_of_column_and_blank(database, train, new, rules, variant):
    formula = 'y ~ x * z + job * grade + flag + home:x + mortgage + income + since + `a "b"` + twin + ratio'
    check(database, train, new, formula, variant, columns=rules)


def test_a_scorecard_and_its_points(database, risky, new, rules):
    formula = "risky ~ x + z + job + grade + flag + mortgage + income + since + twin + ratio + step + I(z / count)"
    rules = rules | {"step": {"derived": "floor(x)", "type": "categorical"}}
    scorer = check(database, risky, new, formula, "scorecard", family="binomial", columns=rules)
    found = database[0].execute(f"SELECT {to_sql(scorer, points=True)} FROM t ORDER BY position").fetchall()
    assert [points for (points,) in found] == scorer.score(new)["points"].tolist()


@pytest.mark.parametrize("method", ["informative", "mean"])
def test_a_tree(database, risky, new, rules, method):
    formula = "risky ~ z + job + grade + flag + income + since + ratio + step + I(z / count)"
    formula += " + mortgage" * (method == "informative")
    rules = rules | {"step": {"derived": "floor(x)", "type": "categorical"}}
    variants = {"tree": {"method": method, "fit": {"leaves": 60, "max_depth": 9}}}
    check(database, risky, new, formula, "tree", family="binomial", columns=rules, variants=variants)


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
        "cut(x, [-1, 0]) + x + cut(amount, [1], right=False):z + ns(income, df=3) + offset(log(amount))",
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
            z=frame["z"].round(3).astype(TEXT).mask(third == 0, "N/A").mask(third == 1, "-7"),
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


class InMemory(Run):
    thorough = False

    def obtain(self, stage):
        return stage.compute(self)


def published(tmp_path, monkeypatch, source, formula, **settings):
    monkeypatch.chdir(tmp_path)
    study = {"name": "sql", "source": source, "formula": formula, "variants": ["informative"], **settings}
    study = Study.parse(study | {"store": str(tmp_path / "store")})
    run = InMemory(study)
    run.pin("0" * 16)
    run.finish()
    publish(run)
    return gapfit.load_model(study)


def agree(database, model, frame, types=(), scored=None):
    """Load a frame of text, cast to `types`, and compare the SQL with the published model's own scores."""
    connection, mark = database
    columns = ", ".join(f'"{name}" {dict(types).get(name, "TEXT")}' for name in frame)
    connection.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (position INTEGER, {columns})")
    rows = frame.astype(object).where(frame.notna(), None).to_records().tolist()
    marks = ", ".join([f"({', '.join([mark] * len(rows[0]))})"] * len(rows))
    connection.execute(f"INSERT INTO t VALUES {marks}", [cell for row in rows for cell in row])
    found = connection.execute(f"SELECT {to_sql(model.scorer())} FROM t ORDER BY position").fetchall()
    scores = model.score(frame if scored is None else scored, allow_drift=True)
    assert scores["prediction"].nunique() > 1
    np.testing.assert_allclose(np.array(found, float)[:, 0], scores["prediction"], rtol=1e-9, atol=1e-12)


def drawn(**choices):
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(np.array(values, object), 400) for name, values in choices.items()}
    return pd.DataFrame(columns, dtype=TEXT).assign(y=rng.normal(size=400).round(5).astype(str))


@pytest.mark.parametrize(
    ("values", "options", "column"),
    [
        (["Office", "OFFICE", " office\u00a0", "Self emp.", "selfemp", "N/A", "", ".A", "None", None], {}, {}),
        (
            ["Café", "CAFÉ", "Cafe\u0301", "\uff22ar", "Bar", "1 2", "12", "Re fused"],
            {},
            {"missing_codes": ["refused"]},
        ),
        (["NA", "EMEA", "APAC", "N/A"], {}, {}),
        (["NA", "a", "b", "?"], {"missing_tokens": ["?"]}, {}),
        (["a", "A", " A", "b", "B"], {}, {"levels": ["a", "A", "b"]}),
        (["1", "1.0", "2", "2.00", "2.5", "NULL"], {}, {"type": "categorical"}),
        (["true", "FALSE", "True", "NA"], {}, {}),
        (["1.5", " 2 ", "N/A", ".", "1,234,567.5", "12,34,567", "(300)", "300-", "\u22124", "1e-3"], {}, {}),
        (["1.234,5 €", "7,25 €", "-1", "n/a", "1 234 567,5 €"], {}, {"missing_codes": {-1: "refused", "n/a": "no"}}),
        (["$1,234.50", "($30.00)", "-$2.00", "$5"], {}, {}),
        (["5%", "12.5 %", "0.3"], {"percent": "fraction"}, {}),
        (["31/01/2024", "03/04/2024", "1/2/99", "05.06.21", "NA", "2024-01-31 10:00:00+02:00"], {}, {}),
        (["01/31/2024", "03/04/2024 10:30:00", "9999-12-31 23:59:59"], {}, {"missing_codes": ["9999-12-31"]}),
    ],
)
def test_text_is_read_as_the_model_read_its_file(database, tmp_path, monkeypatch, values, options, column):
    frame = drawn(x=values)
    frame.to_csv(tmp_path / "t.csv", index=False)
    agree(
        database, published(tmp_path, monkeypatch, {"path": "t.csv", **options}, "y ~ x", columns={"x": column}), frame
    )


def test_a_code_that_was_declared_by_its_label_keeps_its_reason(database, tmp_path, monkeypatch):
    import pyreadstat

    frame = drawn(age=["20", "35", "50", "99", None])
    pyreadstat.write_sav(frame.astype(float), tmp_path / "t.sav", variable_value_labels={"age": {99: "Refused"}})
    columns = {"age": {"missing_codes": {"Refused": "refused"}}}
    model = published(tmp_path, monkeypatch, {"path": "t.sav"}, "y ~ age", columns=columns)
    assert "age Is Missing (refused)" in model.scorer().terms
    agree(database, model, frame)


def test_a_word_among_numbers_is_an_error_and_not_a_blank(database, train):
    sql = to_sql(gapfit.analyze(train, "y ~ x", variants=["informative"]).scorer())
    with pytest.raises(Exception, match="tbd"):
        database[0].execute(f"SELECT {sql} FROM (SELECT CAST('tbd' AS TEXT) AS x) AS t").fetchall()


def test_zones_intervals_and_money(database, tmp_path, monkeypatch, postgres_url):  # noqa: F811
    import psycopg

    frame = drawn(
        at=["2024-01-31 23:00:00+00", "2024-07-01 01:00:00+05", "2023-03-01 12:00:00-08", None],
        span=["1 year 2 months 3 days", "36 hours 1.5 seconds", "-3 days", None],
        fee=["1234.50", "-3.25", "20", None],
    )
    types = {"at": "TIMESTAMPTZ", "span": "INTERVAL", "fee": "MONEY"}
    rows = ", ".join(f"({', '.join('NULL' if pd.isna(v) else repr(v) for v in row)})" for row in frame.to_numpy())
    query = f"select a::timestamptz as at, b::interval as span, c::money as fee, y from (values {rows}) t (a, b, c, y)"
    monkeypatch.setenv("URL", postgres_url)
    source = {"query": query, "connection_env": "URL"}
    model = published(tmp_path, monkeypatch, source, "y ~ at + span + fee")
    assert model.scorer().terms[1:3] == ("at Or Mean if Missing", "at Is Missing")
    if not isinstance(database[0], psycopg.Connection):
        types["fee"] = "DECIMAL(8, 2)"
    database[0].execute("SET TIME ZONE 'Asia/Tokyo'")
    agree(database, model, frame, types, gapfit.read(source))


def test_a_derived_column_of_levels(database, train, new, rules):
    columns = rules | {"step": {"derived": "floor(z / 2) * ceil(abs(x) / 9)", "type": "categorical"}}
    check(database, train, new, "y ~ step * job + amount", columns=columns)


def test_duckdb_keeps_the_order_of_the_rows(train, rules):
    import duckdb

    scorer = gapfit.analyze(train, "y ~ x + job + income + since", variants=["informative"], columns=rules).scorer()
    rows = train.sample(5_000, replace=True, random_state=0)
    found = duckdb.from_df(rows).select(to_sql(scorer)).fetchall()
    np.testing.assert_allclose(np.array(found)[:, 0], scorer.score(rows)["prediction"], rtol=1e-9)
