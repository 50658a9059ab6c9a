"""Every kind of source gives the same frame, and fails in words."""

import traceback
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import sqlalchemy

from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, LimitError, StudyError
from gapfit.ingest import batches, content_hash, fingerprint, ingest, read, sources
from gapfit.study import Source
from postgres import postgres_url  # noqa: F401

TABLE = pd.DataFrame(
    {
        "n": [1, 2, 3, 4],
        "amount": [1.234, np.nan, -20000.25, 0.1],
        "job": ["Office", "Self", None, "Office"],
        "zip": ["00701", "00802", "10903", "00701"],
        "opened": np.array(["2024-03-15", "NaT", "2024-12-25", "2023-01-05"], "M8[us]"),
    }
)
EXPECTED = TABLE.astype({"job": TEXT, "zip": TEXT}).astype({"job": "category", "zip": "category"})


def zstd(path):
    with pa.output_stream(path, compression="zstd") as file:
        file.write(TABLE.to_csv(index=False).encode())


def folder(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    TABLE[:2].to_parquet(path / "part-2.parquet")
    TABLE[2:].astype({"n": float}).to_parquet(path / "part-10.parquet")


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Draft"]}).to_excel(book, sheet_name="Notes", index=False)
        TABLE.to_excel(book, sheet_name="Loans", index=False, startrow=2, startcol=1, na_rep="n/a")
        book.sheets["Loans"]["A1"] = "Loans in March"


WRITERS = {
    **{f"t.csv{ending}": partial(TABLE.to_csv, index=False) for ending in ("", ".gz", ".bz2", ".xz", ".zip")},
    "t.csv.zst": zstd,
    "t.TSV": partial(TABLE.to_csv, sep="\t"),
    "t.parquet": TABLE.set_axis([9, 5, 7, 1]).to_parquet,
    "folder": folder,
    "t.xlsx": workbook,
    "t.dta": partial(TABLE.astype({"job": "category"}).to_stata, write_index=False, version=118),
    "t.sav": partial(pyreadstat.write_sav, TABLE),
    "t.xpt": partial(pyreadstat.write_xport, TABLE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_frame(tmp_path, name):
    WRITERS[name](tmp_path / name)
    raw = ingest(Source(path=str(tmp_path / name)))
    pd.testing.assert_frame_equal(raw.frame, EXPECTED, check_exact=True)
    assert content_hash(raw.frame) == content_hash(ingest(TABLE).frame)
    assert raw.origin == name
    [again] = batches(Source(path=str(tmp_path / name)), raw.reading, list(TABLE))
    pd.testing.assert_frame_equal(again, EXPECTED.astype({"n": float}), check_exact=True)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.zip", "t.parquet", "t.xlsx", "t.dta", "t.sav"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=name):
        read(path)


def test_a_file_that_is_not_sas_is_named(save):
    with pytest.raises(DataError, match="cannot be read as a sas file"):
        read(save("a,b\n1,2\n", "t.sas7bdat"))


def test_a_frame_of_other_types_is_made_plain():
    odd = TABLE.astype({"n": "UInt8", "amount": object, "job": "string", "opened": "M8[s]"}).set_index("n")
    odd["opened"] = odd["opened"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    pd.testing.assert_frame_equal(ingest(odd).frame, EXPECTED)
    assert list(ingest(pd.DataFrame({"band": pd.Categorical([2, 1])})).frame["band"]) == ["2", "1"]


def test_a_frame_takes_the_reader_options_of_its_asset():
    raw = ingest(pd.DataFrame({"x": ["1,234"]}), options=Source(asset="loans", decimal=","))
    assert raw.frame["x"][0] == 1.234


def test_subfolders_give_columns(tmp_path):
    TABLE.to_parquet(tmp_path / "t", partition_cols=["job"])
    frame = read(tmp_path / "t").sort_values("n", ignore_index=True)
    pd.testing.assert_frame_equal(frame[list(TABLE)], EXPECTED)


def test_a_column_absent_from_one_part_is_not_taken_for_holes(tmp_path):
    folder(tmp_path / "t")
    TABLE.drop(columns="amount").to_parquet(tmp_path / "t" / "part-11.parquet")
    with pytest.raises(DataError, match="only one has 'amount'"):
        read(tmp_path / "t")


def test_two_tables_in_a_workbook_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="2023", index=False)
        TABLE[1:].to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(DataError, match="'sheet: 2023'"):
        read(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx", sheet=2024)) == 3


def test_stata_special_missing_values_take_reasons(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1.234, "a", "b", np.nan]}), tmp_path / "t.dta", missing_user_values={"x": ["a", "b"]}
    )
    frame = read(tmp_path / "t.dta", {"x": {"missing_codes": {".A": "refused"}}})
    np.testing.assert_array_equal(frame["x"], [1.234, np.nan, np.nan, np.nan])
    assert frame["x (why missing)"].dropna().to_dict() == {1: "refused"}


def test_spss_missing_ranges_and_value_labels(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"age": [30, 998, 999, 41], "sex": [1, 2, 9, 1]}),
        tmp_path / "t.sav",
        missing_ranges={"age": [{"lo": 990, "hi": 999}], "sex": [9]},
        variable_value_labels={"age": {999: "Refused"}, "sex": {1: "Male", 2: "Female"}},
    )
    raw = ingest(Source(path=str(tmp_path / "t.sav")))
    np.testing.assert_array_equal(raw.frame["age"], [30, np.nan, np.nan, 41])
    assert list(raw.frame["sex"].dropna()) == ["Male", "Female", "Male"]
    assert list(raw.tokens["token"]) == ["998", "999", "9"]
    assert read(tmp_path / "t.sav", {"sex": {"type": "numeric"}})["sex"].sum() == 4


@pytest.mark.parametrize("name", ["t.csv.gz", "folder"])
def test_a_url_reads_and_hashes_as_the_local_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    url = f"memory://{tmp_path.name}/{name}"
    fsspec.filesystem("memory").put(str(tmp_path / name), url, recursive=True)
    pd.testing.assert_frame_equal(read(url), EXPECTED)
    assert fingerprint(Source(path=url)) == fingerprint(Source(path=str(tmp_path / name)))


def test_a_file_on_the_web(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            pd.testing.assert_frame_equal(read(f"{url}/t.parquet?version=2"), EXPECTED)
            with pytest.raises(DataError, match="Nothing was found"):
                read(f"{url}/other.csv")
        finally:
            server.shutdown()


def test_a_mistyped_path_suggests_its_neighbour(save):
    with pytest.raises(DataError, match=r"Did you mean 'data\.csv'"):
        read(save("a\n1\n").replace("data.csv", "dta.csv"))


def test_the_fingerprint_follows_the_bytes(save):
    first, same, other = (
        fingerprint(Source(path=save(text, name))) for text, name in [("a\n1", "p"), ("a\n1", "q"), ("a\n2", "p")]
    )
    assert first == same != other
    assert fingerprint(Source(query="select 1", connection="sqlite://")) is None


@pytest.mark.parametrize("change", ["a,b\n1,2\n3,4\n", "a,b\n1,2\n3", None])
def test_a_file_that_changes_while_it_is_read_is_refused(save, monkeypatch, change):
    path, plain_reader = Path(save("a,b\n1,2\n")), sources.read_delimited

    def interrupted(*arguments):
        cells = plain_reader(*arguments)
        path.write_text(change) if change else path.unlink()
        return cells

    monkeypatch.setattr(sources, "read_delimited", interrupted)
    with pytest.raises(DataError, match="changed while it was being read"):
        read(path)


@pytest.mark.parametrize(
    "source",
    [
        {"query": "select 1", "connection": "postgresql://me:hunter2@db/loans"},
        {"query": "select 1", "connection": "DRIVER=any;SERVER=db;PWD=hunter2"},
        {"query": "select 1", "connection_env": "postgresql://me:hunter2@db/loans"},
        {"path": "sftp://me:hunter2@host/t.csv"},
    ],
)
def test_a_secret_in_the_study_is_refused_without_repeating_it(source):
    with pytest.raises(StudyError, match="environment") as error:
        Source.parse(source)
    assert "hunter2" not in str(error.value)


@pytest.fixture
def query(postgres_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LOANS_URL", postgres_url)
    return lambda text: Source(query=text, connection_env="LOANS_URL")


def test_a_query_gives_the_same_frame(query, postgres_url):  # noqa: F811
    engine = sqlalchemy.create_engine(postgres_url, poolclass=sqlalchemy.NullPool)
    TABLE.to_sql("ingested", engine, index=False)
    text = "select n, amount::numeric, job, zip, opened::date from ingested where zip not like '%:x%' order by n"
    raw = ingest(query(text))
    pd.testing.assert_frame_equal(raw.frame, EXPECTED, check_exact=True)
    assert raw.origin == text


def test_a_query_cannot_write(query, postgres_url):  # noqa: F811
    with sqlalchemy.create_engine(postgres_url, poolclass=sqlalchemy.NullPool).begin() as connection:
        connection.exec_driver_sql("create sequence untouched")
    with pytest.raises(DataError, match=r"The query failed.*read-only"):
        ingest(query("select nextval('untouched')"))


def test_a_cell_that_a_query_fails_on_is_not_recorded(query):
    with pytest.raises(DataError, match="Annabel") as error:
        ingest(query("select ('Anna' || 'bel')::integer"))
    assert "Annabel" not in error.value.recorded


def test_a_column_that_starts_empty_keeps_its_later_type(query):
    frame = ingest(
        query("select case when n > 66000 then n / 8.0::float end as x from generate_series(1, 66002) n")
    ).frame
    assert list(frame["x"].dropna()) == [8250.125, 8250.25]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://gapfit:hunter2@127.0.0.1:{}/postgres",
        "gapfit:hunter2",
        "nosuch://a:hunter2@127.0.0.1:{}",
        "postgresql://gapfit@127.0.0.1:hunter2",
    ],
)
def test_a_failed_connection_shows_no_password(query, postgres_url, monkeypatch, form):  # noqa: F811
    monkeypatch.setenv("LOANS_URL", form.format(sqlalchemy.make_url(postgres_url).port))
    with pytest.raises(DataError, match="Cannot connect") as error:
        ingest(query("select 1"))
    assert "hunter2" not in "".join(traceback.format_exception(error.value))
    assert error.value.__context__ is None


def test_a_query_cannot_change_a_sqlite_file(tmp_path):
    url = f"sqlite:///{tmp_path}/loans.db"
    TABLE.to_sql("loans", sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), index=False)
    with pytest.raises(DataError, match="readonly"):
        read({"query": "drop table loans", "connection": url})
    assert len(read({"query": "select * from loans", "connection": url})) == len(TABLE)


@pytest.mark.parametrize("name", ["t.csv.zst", "t.xlsx"])
def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("gapfit.core.limits.UNPACKED_BYTES", 1 << 20)
    path, rows = tmp_path / name, b"a,b\n" + b"1,2\n" * 2_000_000
    if name == "t.xlsx":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/worksheets/sheet1.xml", rows)
    else:
        with pa.output_stream(path, compression="zstd") as file:
            file.write(rows)
    with pytest.raises(LimitError, match="unpacks to more than"):
        read(path)


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("LOANS_URL", raising=False)
    with pytest.raises(StudyError, match="LOANS_URL is not set"):
        read({"query": "select 1", "connection_env": "LOANS_URL"})
