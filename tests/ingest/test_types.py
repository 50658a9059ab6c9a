"""Sources whose cells have types of their own."""

import subprocess
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError
from gapfit.ingest import Reading, batches, ingest, read
from gapfit.ingest.reading import ColumnReading
from gapfit.store import codec
from gapfit.study import Source
from outside import program, shared_file
from postgres import postgres_url  # noqa: F401

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def formatted(folder, ending, display, values, **options):
    path = folder / f"t.{ending}"
    WRITERS[ending](pd.DataFrame({"x": values}), path, variable_format={"x": display}, **options)
    return path


def replayed(path, how):
    return next(batches(Source(path=str(path)), Reading({"x": how}), ["x"]))["x"]


def slope(frame, formula, **settings):
    return gapfit.analyze(frame, formula, variants=["listwise"], **settings).tidy().set_index("term")["estimate"]


@pytest.mark.parametrize("ending", ["dta", "sav"])
@pytest.mark.parametrize("words", [("Low", "Medium", "High"), ("Mild", "Moderate", "Severe")])
def test_labels_keep_the_order_of_their_codes(tmp_path, ending, words):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    codes = pd.DataFrame({"x": x, "y": np.array([-1, 2, 10])[np.digitize(x + rng.normal(size=300), [-0.5, 0.5])]})
    labels = {10: words[2], -1: words[0], 2: words[1]}
    WRITERS[ending](codes, tmp_path / f"t.{ending}", variable_value_labels={"y": labels})
    frame = read(tmp_path / f"t.{ending}")
    assert tuple(frame["y"].cat.categories) == words
    assert not frame["y"].cat.ordered  # or regions would be imputed as a scale
    assert slope(frame, "y ~ x", family="ordinal")["x"] == slope(codes, "y ~ x", family="ordinal")["x"]
    files = codec.encode(raw := ingest(Source(path=str(tmp_path / f"t.{ending}"))))
    assert codec.decode(type(raw), lambda name: bytes(files[name])).frame.attrs == frame.attrs != {}


@pytest.mark.parametrize(
    ("ending", "display", "count", "expected"),
    [
        *(
            ("xpt", f, 22_000, "2020-03-26")
            for f in ("DATE9.", "MONYY7.", "YYQ6.", "YEAR4.", "WORDDATE18.", "JULIAN7.")
        ),
        ("xpt", "DATETIME20.", 86_400.5, "1960-01-02 00:00:00.5"),
        ("xpt", "DTDATE9.", 86_400, "1960-01-02"),
        ("dta", "%tdDD/NN/CCYY", -1, "1959-12-31"),
        ("dta", "%tcDDmonCCYY_HH:MM", 60_000, "1960-01-01 00:01"),
        ("dta", "%tw", 53, "1961-01-08"),
        ("dta", "%tm", -1, "1959-12-01"),
        ("dta", "%tq", 241, "2020-04-01"),
        ("dta", "%th", 121, "2020-07-01"),
        ("dta", "%ty", 2020, "2020-01-01"),
        *(("sav", f, 141_428 * 86_400, "1970-01-01") for f in ("ADATE10", "MOYR8", "QYR8", "DATETIME20")),
    ],
)
def test_every_date_format_gives_dates(tmp_path, ending, display, count, expected):
    dates = read(formatted(tmp_path, ending, display, [count, np.nan]))["x"]
    pd.testing.assert_series_equal(dates, pd.Series([expected, None], dtype="M8[us]", name="x"))


@pytest.mark.parametrize(
    ("ending", "display", "count", "expected"),
    [
        ("xpt", "TIME8.", 129_600, 1.5),
        ("sav", "DTIME11", 129_600, 1.5),
        ("dta", "%tcHH:MM", 43_200_000, 0.5),
        ("xpt", "DOLLAR8.", 7, 7),
        ("xpt", "YEARGRP.", 7, 7),
        ("dta", "%tg", 7, 7),
    ],
)
def test_times_are_days_and_other_formats_numbers(tmp_path, ending, display, count, expected):
    path = formatted(tmp_path, ending, display, [float(count)])
    raw = ingest(Source(path=str(path)))
    assert raw.frame["x"][0] == replayed(path, raw.reading.columns["x"])[0] == expected


def test_a_date_keeps_its_special_missing_values(tmp_path):
    path = formatted(tmp_path, "dta", "%tm", [1.0, "a", np.nan], missing_user_values={"x": ["a"]})
    frame = read(path, {"x": {"missing_codes": {".a": "refused"}}})
    assert frame["x"].dropna().tolist() == [pd.Timestamp("1960-02-01")]
    assert frame["x (why missing)"].dropna().to_dict() == {1: "refused"}


@pytest.mark.parametrize("count", [6e12, 1e300])
def test_a_date_beyond_the_calendar_is_a_sentinel(tmp_path, count):
    with pytest.raises(DataError, match="far from the present"):
        read(formatted(tmp_path, "sav", "DATETIME20", [1.3e10, count]))


def test_a_model_trained_on_counts_or_clock_times_still_gets_them(tmp_path):
    path = formatted(tmp_path, "xpt", "MONYY7.", [22_000.0])
    assert read(path, {"x": {"type": "numeric"}})["x"][0] == 22_000
    assert replayed(path, ColumnReading("number"))[0] == 22_000
    assert replayed(path, ColumnReading("level", ("22000",)))[0] == "22000"
    path = formatted(tmp_path, "xpt", "TIME8.", [3_600.0])
    for level in ("01:00:00", "1:00:00"):
        assert replayed(path, ColumnReading("level", (level,)))[0] == level


def test_a_file_that_sas_wrote():
    script = 'cat(system.file("examples", "iris.sas7bdat", package = "haven", mustWork = TRUE), colSums(iris[1:4]))'
    found = subprocess.run([program("Rscript"), "-e", script], check=True, capture_output=True, text=True)
    path, *sums = found.stdout.split()
    frame = read(path)
    np.testing.assert_allclose(frame.iloc[:, :4].sum(), np.array(sums, float))
    assert frame["Species"].value_counts().tolist() == [50, 50, 50]


def test_int96_times_do_not_wrap_round(tmp_path):
    table = pa.table({"x": [datetime(2020, 1, 2, 3), datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    with pytest.raises(DataError, match="9999-12-31"):
        read(tmp_path / "t.parquet")
    dates = read(tmp_path / "t.parquet", {"x": {"missing_codes": ["9999-12-31"]}})["x"]
    assert dates.dropna().tolist() == [datetime(2020, 1, 2, 3)]


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 140_005, 2, name="id"), pd.Index([7, 3, 9], name="id")])
def test_a_parquet_index_holds_the_key(tmp_path, index):
    pd.DataFrame({"x": 1.5}, index).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(ingest(Source(path=str(tmp_path / "t.parquet")), key="id").frame["id"], index)


def test_durations_in_a_workbook_are_days(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [timedelta(hours=36), timedelta(hours=3)], [timedelta(hours=6), "N/A"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(read(tmp_path / "t.xlsx"), [[1.5, 0.125], [0.25, np.nan]])


def test_intervals_in_postgresql_are_days(postgres_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("URL", postgres_url)
    query = "select x::interval from (values ('36 hours'), (null), ('-1 mon')) as t (x)"
    np.testing.assert_array_equal(read({"query": query, "connection_env": "URL"})["x"], [1.5, np.nan, -30])


def _arrow(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


@pytest.mark.parametrize("kind", ["decimal", "view", "date32", "date", "timedelta"])
def test_a_frame_of_arrow_or_python_values_fits_and_scores_as_a_plain_one(tmp_path, kind):
    rng = np.random.default_rng(0)
    counts = [None, *rng.integers(1, 9, 59).tolist()]
    make, arrow, dtype = {
        "decimal": (lambda n: Decimal(n) / 10, pa.decimal128(5, 2), float),
        "view": (lambda n: "abc"[n % 3], pa.string_view(), TEXT),
        "date32": (lambda n: date(2020, n, 1), pa.date32(), "M8[us]"),
        "date": (lambda n: date(2020, n, 1), None, "M8[us]"),
        "timedelta": (timedelta, None, "m8[us]"),
    }[kind]
    values = pd.Series([n and make(n) for n in counts], dtype=object)
    plain = pd.DataFrame({"y": rng.normal(size=60), "x": values.astype(dtype)})
    odd = plain.assign(x=_arrow(values, arrow) if arrow else values)
    scorers = [gapfit.analyze(frame, "y ~ x", variants=["informative"]).scorer() for frame in (odd, plain)]
    assert scorers[0].terms == scorers[1].terms
    pd.testing.assert_frame_equal(scorers[0].score(odd), scorers[1].score(plain))
    pd.testing.assert_frame_equal(ingest(odd).frame, ingest(plain).frame)


def test_markers_are_skipped_and_a_hudi_table_is_refused(tmp_path):
    (tmp_path / "year=2024").mkdir()
    (tmp_path / "year=2024_$folder$").touch()
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "year=2024" / "part-0.parquet")
    assert read(tmp_path).to_dict("list") == {"x": [1], "year": [2024]}
    (tmp_path / ".hoodie").mkdir()
    with pytest.raises(DataError, match="Hudi"):
        read(tmp_path)


def test_files_after_public_reports():
    def case(name):
        return read(shared_file("cases", "files", name))

    assert slope(case("labelled_outcome.dta"), "status ~ dti", family="binomial")["dti"] == pytest.approx(
        1.10, abs=0.005
    )
    assert case("monyy.xpt")["opened"][0] == pd.Timestamp("2020-03-26")
    with pytest.raises(DataError, match="far from the present"):
        case("far_date.sav")
    with pytest.raises(DataError, match="9999-12-31"):
        case("spark_dates.parquet")
