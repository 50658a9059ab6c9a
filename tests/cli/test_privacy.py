"""No part of a URL that may be a credential, and no cell that the model does not use, is kept."""

import sqlite3
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapfit as library
from gapfit.core.addresses import cause_of, public
from gapfit.errors import DataError
from gapfit.table import looks_like_identifier
from small_study import table, write_study


def holding(text):
    """The files that gapfit wrote and that have this text in them, but for the stored table itself."""
    files = (path for folder in (".gapfit", "out") for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if text in path.read_bytes().lower() and not path.match("raw/*/*")]


class Guarded(SimpleHTTPRequestHandler):
    def send_head(self):
        if not self.path.endswith("hunter2") or "closed" in self.path:
            return self.send_error(403, f"Cannot use {self.path}")
        self.path = "/data.csv"
        return super().send_head()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("ending", ["?a=1&anything=hunter2", ";PWD=hunter2"])
def test_a_query_is_used_and_never_stored_or_printed(gapfit, ending):
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url, closed = (f"http://127.0.0.1:{server.server_port}/{name}.csv{ending}" for name in ("data", "closed"))
        try:
            study = write_study(Path(), source=url, score=url, variants=["informative"])
            good = [
                gapfit("run", study, "--out", "out"),
                gapfit("explain"),
                gapfit("score", url, "--out", "out/scores.csv"),
                gapfit("run", url, "--formula", "y ~ x", "--variant", "mean"),
                gapfit("profile", url, "--out", "out"),
                gapfit("init", url, "--out", "out/study.yaml"),
            ]
            bad = [
                gapfit("run", url.replace(".csv", ".yaml") + ".yaml"),
                gapfit("run", write_study(Path(), suite=closed)),
                gapfit("run", write_study(Path(), source=closed), "--out", "out/failed"),
            ]
        finally:
            server.shutdown()
    assert [ended.status for ended in good + bad] == [0] * 6 + [2] * 3
    assert "hunter2" not in repr([good, bad, library.load_study(study)]) and not holding(b"hunter2")
    assert not [path for path in Path(".gapfit").rglob("*.json") if "hunter2" in path.read_text()]


def test_a_connection_is_stored_without_its_query(gapfit):
    with closing(sqlite3.connect("loans.db")) as database:
        table().to_sql("loans", database, index=False)
    source = {"query": "select * from loans", "connection": "sqlite:///loans.db?timeout=31415926"}
    assert gapfit("run", write_study(Path(), source=source, variants=["informative"])).status == 0
    assert not [path for path in Path(".gapfit").rglob("*.json") if "31415926" in path.read_text()]


@given(st.sampled_from("?;#"), st.text("abc_-", min_size=1), st.text("abc/+=@%.:&'", max_size=6))
def test_whatever_a_parameter_is_called(mark, name, middle):
    url = f"db://XX@host/path{mark}{name}=YY{middle}ZZ"
    assert public(url) == "db://host/path"
    assert str(DataError(f"Cannot read {url}: no.")) == "Cannot read db://host/path: no."
    assert cause_of(OSError(f"user XX sent {name}=YY{middle}ZZ"), url).count("YY") == 0


def test_a_name_with_a_few_rows_is_no_predictor_unless_it_is_asked_for(gapfit):
    frame = table(rows=600).assign(who=[f"{'Customer' if row % 4 else 'CUSTOMER'} no{row // 4}x" for row in range(600)])
    frame.to_csv("data.csv", index=False)
    ended = gapfit("run", write_study(Path(), formula="y ~ .", variants=["informative"]), "--out", "out")
    assert ended.status == 0 and "'who' looks like an identifier" in ended.out and not holding(b"customer no")
    asked = library.analyze(frame.assign(who=frame["who"].str.lower()), "y ~ who", variants=["mean"])
    assert len(asked.tidy()) == 150


@pytest.mark.parametrize(
    ("values", "rows", "form", "expected"),
    [(150, 12, "c{}", True), (5, 100, "c{}@mail.org", True), (50, 10, "state {}", False), (300, 30, "zone {}", False)],
)
def test_what_looks_like_an_identifier(values, rows, form, expected):
    assert looks_like_identifier(pd.Series([form.format(value) for value in range(values)] * rows)) == expected


@pytest.mark.parametrize(
    ("row", "status", "said"),
    [
        ("1,2,3,4,ann@mail.org", 2, "Row 102 "),
        ("1,ann@mail.org,3,4", 2, "data row 101"),
        ('1,2,3,"ann@mail.org\n1,2,3,4\n1,2,3,4"', 2, "data row 101"),
        ("1,2,3,ann@mail.org", 0, "data row 101"),
    ],
)
def test_a_faulty_row_is_stored_by_its_number(gapfit, row, status, said):
    lines = table().assign(unused=range(200)).to_csv(index=False).splitlines()
    Path("data.csv").write_text("\n".join([*lines[:101], row, *lines[101:]]))
    ended = gapfit("run", write_study(Path(), variants=["informative"]), "--out", "out")
    assert ended.status == status and ("ann@mail.org" in ended.err) == bool(status)
    assert said in Path("out/run.json" if status else "out/report.html").read_text()
    assert not holding(b"ann@mail.org")


@pytest.mark.parametrize(("name", "rule"), [("note", {"levels": ["fine"]}), ("pay", {"max": 10})])
def test_a_failed_rule_shows_its_values_and_stores_their_rows(gapfit, name, rule):
    frame = table().assign(note="fine", pay=1)
    frame.loc[100, ["note", "pay"]] = "ann@mail.org", 31415926535
    frame.to_csv("data.csv", index=False)
    study, value = write_study(Path(), variants=["informative"], columns={name: rule}), str(frame[name][100])
    for _ in range(2):  # the second run reuses the verdict
        ended = gapfit("run", study, "--out", "out")
        assert ended.status == 1 and value in ended.err and "data row 101" in Path("out/run.json").read_text()
    assert not [path for path in holding(value.encode()) if "profile" not in path.parts]


PEOPLE = [
    f"{first} {last}"
    for first in ("Ann", "José", "Mei", "Tom", "Ola")
    for last in ("Lee", "O'Neil", "Díaz", "Roy", "Ito")
]


@pytest.mark.parametrize(
    ("heading", "values", "expected"),
    [
        ("who", PEOPLE, True),
        ("who", [", ".join(name.upper().split()[::-1]) for name in PEOPLE], True),
        ("CustomerName", ["ann", "tom"], True),
        ("surname", ["Lee", "Roy"], True),
        ("product_name", ["Home Loan", "Car Loan"], False),
        ("state", [*(letter * 4 for letter in "ABCDEFGHIJKLMNOPQRST"), "New York", "New Mexico"], False),
    ],
)
def test_personal_names_are_identifiers_however_many_rows_each_has(heading, values, expected):
    assert looks_like_identifier(pd.Series(values * 50, name=heading)) == expected
