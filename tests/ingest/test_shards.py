"""A long source gives what a whole read gives, in random shards of whole clusters."""

import errno
import gzip
import pickle
import re
import sqlite3
import tempfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapfit
from gapfit.core import limits
from gapfit.core.progress import listening
from gapfit.errors import DataError, LimitError
from gapfit.graph.feed import Feed
from gapfit.graph.runs import Run
from gapfit.ingest import apply_rules, content_hash, dealt, draft_study
from gapfit.ingest.raw import stacked
from gapfit.publishing.garbage import collect

ROWS = 120
USUAL = {
    "whole": lambda n: str(n * 37 % 101),
    "fraction": lambda n: f"{n * 1.2571:.4f}",
    "comma": lambda n: f"{n},5",
    "money": lambda n: f"${n + 1},{n:03}.50",
    "weight": lambda n: f"{n}.5 kg",
    "level": lambda n: ("Car", "van", "Bus")[n % 3],
    "place": lambda n: ("FR", "DE", "NA")[n % 3],
    "flag": lambda n: str(n % 2 == 0),
    "padded": lambda n: f"{n:05}",
    "serial": lambda n: f"P{n}",
    "date": lambda n: f"{2000 + n}-01-05",
    "either": lambda n: f"0{n % 9 + 1}/03/{2000 + n}",
    "empty": lambda n: "",
}
ODD = [
    "",
    "NA",
    "-1",
    "-9999",
    "inf",
    "tbd",
    "?",
    "VAN ",
    "Tram",
    "2.5",
    "007",
    "25/03/2020",
    "9999-12-31",
    "€5",
    "3 lb",
]
DECLARED = [{}, {}, {"missing_codes": {"-1": "refused", "tbd": "later"}}, {"type": "categorical"}]


def read(source, shard_rows, **keys):
    study = gapfit.Study.parse({"source": source, "shard_rows": shard_rows, **keys})
    try:
        return Feed(study).raw(study, keys.get("auxiliary"))
    except DataError as error:
        return str(error)


def assert_alike(source, shard_rows, **keys):
    whole, long = read(source, 10**6, **keys), read(source, shard_rows, **keys)
    if isinstance(whole, str) or isinstance(long, str):
        assert long in (whole, re.sub(r"' and \d+ more", "' and more", str(whole)))
        return long
    pd.testing.assert_frame_equal(long.whole(), whole.frame, check_index_type=False, check_exact=True)
    pd.testing.assert_frame_equal(long.tokens, whole.tokens)
    pd.testing.assert_frame_equal(long.unfiltered, whole.unfiltered)
    assert (long.reading, long.sha256, long.n_rows) == (whole.reading, whole.sha256, whole.n_rows)
    assert [event for event in long.events if event.kind not in ("shards", "few_clusters")] == list(whole.events)
    for rows in long.each():
        assert rows.frame.dtypes.equals(whole.frame.dtypes) and list(rows.places) == list(rows.frame.index)
    return long


@settings(max_examples=40)
@given(
    usual=st.sampled_from(sorted(USUAL)),
    odd=st.dictionaries(st.sampled_from([0, 64, ROWS - 2, ROWS - 1]), st.sampled_from(ODD), max_size=3),
    declared=st.sampled_from(DECLARED),
    role=st.sampled_from([{}, {}, {"key": "x"}, {"auxiliary": ["n"]}]),
    shard_rows=st.sampled_from([37, 64, ROWS - 1]),
    categories=st.sampled_from([25, limits.CATEGORIES]),
)
def test_any_shard_rows_gives_what_a_whole_read_gives(tmp_path, usual, odd, declared, role, shard_rows, categories):
    (path := tmp_path / "data.csv").write_text(
        "n,x\n" + "".join(f'{n},"{odd.get(n, USUAL[usual](n))}"\n' for n in range(ROWS)), encoding="utf-8"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CATEGORIES", categories)
        patch.setattr("gapfit.ingest.sentinels._ENDS", 40)
        assert_alike(str(path), shard_rows, columns={"x": declared}, **role)


def book(rows=ROWS):
    n = np.arange(rows)
    return pd.DataFrame(
        {
            "id": n + 10**16,
            "x": np.where(n == rows - 1, np.nan, n // 2),
            "kind": pd.Categorical(np.where(n == rows - 1, "new", np.where(n % 3, "b", "a"))),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(n, "D"),
            "paid": pd.array([None if row == 70 else row % 2 == 0 for row in n], "boolean"),
            "fleet": n // 4,
        }
    )


def test_parquet_and_compressed_csv_stream(tmp_path):
    book().to_parquet(tmp_path / "book.parquet", row_group_size=50)
    raw = assert_alike(str(tmp_path / "book.parquet"), 45, key="id")
    assert len(raw.shards) == 3 and raw.sha256 == content_hash(raw.whole())
    lines = book().drop(columns="id").to_csv().splitlines()
    lines[50:50], lines[len(lines) :] = [",,,,,"], [f",,Total,,,{book()['fleet'].sum()}"]
    (tmp_path / "book.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    raw = assert_alike(str(tmp_path / "book.csv.gz"), 45)
    assert [event.kind for event in raw.events] == ["empty_rows", "total_row", "row_numbers", "shards"]
    assert not assert_alike(str(tmp_path / "book.csv.gz"), ROWS).is_sharded


def test_a_query_whose_types_change_in_its_last_rows_streams(tmp_path, monkeypatch):
    monkeypatch.setattr("gapfit.ingest.sources.sql.BLOCK_ROWS", 10)
    rows = [(None if n < 60 else n, n if n < 110 else n + 0.5, n if n < 110 else "NA") for n in range(ROWS)]
    with closing(sqlite3.connect(tmp_path / "book.db")) as database, database:
        database.execute("CREATE TABLE book (late, wider, worded)")
        database.executemany("INSERT INTO book VALUES (?, ?, ?)", rows)
    raw = assert_alike({"query": "SELECT * FROM book", "connection": f"sqlite:///{tmp_path}/book.db"}, 30)
    assert raw.whole().count().tolist() == [60, ROWS, 110]


@pytest.mark.parametrize(("where", "kept"), [("kind != 'new' and x > 5", 107), ("kind == 'new' or x < 3", 7)])
def test_where_is_applied_before_rows_are_dealt(tmp_path, where, kept):
    book().to_parquet(path := tmp_path / "book.parquet")
    raw = assert_alike(str(path), 50, where=where, cluster="fleet", key="id")
    assert (raw.n_rows, raw.is_sharded) == (kept, kept > 50)


def test_a_partition_of_a_long_source_is_its_own_rows(tmp_path):
    book().to_csv(path := tmp_path / "book.csv", index=False)
    keys = {"segments": "kind", "periods": {"column": "day", "every": "month", "start": "2024-01-01"}}
    keys |= {"partition": {"segment": "b", "period": "2024-03-01"}, "store": str(tmp_path / "store")}
    for _ in ("parsed", "from the store"):
        raw = read(str(path), 25, **keys)
        assert raw.sha256 == assert_alike(str(path), 25, **keys).sha256 and len(raw.shards) == 3
    for rows in raw.each():
        assert list(rows.periods) == list(rows.frame["day"].to_numpy("M8[M]").astype("M8[D]").astype(int))


def shards_of(frame, shard_rows, **keys):
    study = gapfit.Study.parse({"shard_rows": shard_rows, **keys})
    return dealt(apply_rules(frame, {}), study)


def test_sorted_and_repeated_rows_are_dealt_evenly():
    raw = shards_of(pd.DataFrame({"y": np.arange(8000) >= 6000}), 2000)
    assert all(abs(len(shard) - 2000) < 10 for shard in raw.shards)
    assert all(abs(rows.frame["y"].mean() - 0.25) < 0.04 for rows in raw.each())  # four standard errors


def test_clusters_and_groups_stay_whole_however_the_table_came(tmp_path):
    frame = book(600).assign(broker=lambda rows: [f"b{n}" if n % 7 else None for n in (rows.index + 2) // 12 * 2 + 1])
    keys = {"cluster": "fleet", "comparison": {"group": "broker"}}
    frame.to_csv(path := tmp_path / "book.csv", index=False)
    held, streamed = shards_of(gapfit.read(path), 200, **keys), read(str(path), 200, seed=7, **keys)
    assert [list(rows.places) for rows in held.each()] == [list(rows.places) for rows in streamed.each()]
    assert len(held.shards) == 3
    for name in ("fleet", "broker"):
        assert sum(rows.frame[name].nunique() for rows in held.each()) == frame[name].nunique()


def test_a_giant_cluster_is_told_of_and_kept_out_of_the_sample(monkeypatch):
    frame = pd.DataFrame({"fleet": np.arange(3000).clip(max=1000)})
    raw = shards_of(frame, 500, cluster="fleet")
    assert [round(len(shard), -2) for shard in raw.shards] == [500, 2500]
    assert f"One shard has {len(raw.shards[1]):,} rows" in raw.events[-1].message
    monkeypatch.setattr(limits, "_WORTH_CHECKING", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 20_000)
    with pytest.raises(LimitError, match="'fleet' stay together"):
        shards_of(frame, 500, cluster="fleet")


def test_a_run_that_dies_among_its_shards_leaves_no_result_and_gc_clears_them(tmp_path, monkeypatch):
    book().to_parquet(tmp_path / "book.parquet")
    keys = {"source": str(tmp_path / "book.parquet"), "store": str(tmp_path / "store"), "key": "id"}
    study, told = gapfit.load_study({"formula": "x ~ kind", "shard_rows": 45, **keys}), []

    def die(message):
        if message.endswith("shard 3 of 3"):
            raise KeyboardInterrupt

    with listening(die), pytest.raises(KeyboardInterrupt):
        (run := Run(study)).read_source()
    left = run.store.files.find(f"{run.store.home}/raw")
    assert len(left) == 2 and run.store.manifest("raw", run.versions()["raw"]) is None
    collect(run.store)
    assert run.store.files.find(f"{run.store.home}/raw") == left  # as far as anyone can tell, the run is alive
    monkeypatch.setattr("gapfit.store.leases.LIFE", 0)
    collect(run.store)
    assert not run.store.files.find(f"{run.store.home}/raw")

    with listening(told.append):
        step = (run := Run(study)).read_source()
    assert step.description.summary.row_count == ROWS and {"read 120 rows", "typing column 6 of 6"} <= {*told}
    stored = pickle.loads(pickle.dumps(run["raw"].shards))
    assert (
        content_hash(stacked([shard.load() for shard in stored]).frame) == read(keys["source"], ROWS, key="id").sha256
    )
    with listening(pytest.fail):  # another seed reads nothing
        assert Run(study.model_copy(update={"seed": 5})).read_source().reused


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    def write(file, data):
        if len(data) > 8:
            raise OSError(errno.ENOSPC, "No space left on device")

    book().to_parquet(path := tmp_path / "book.parquet")
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", write)
    with pytest.raises(LimitError, match=r"No space left on device.*set TMPDIR"):
        read(str(path), 50)


def test_a_draft_of_a_long_table_finds_faults_and_its_key_in_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr("gapfit.ingest.draft._ROWS", 30)
    n = np.arange(ROWS)
    table = {"line": n, "policy_no": n.clip(max=ROWS - 2), "age": np.where(n < ROWS - 1, 20 + n % 40, 9999), "y": n % 2}
    pd.DataFrame(table).to_csv(path := tmp_path / "book.csv", index=False)
    draft = draft_study(path, tmp_path)
    assert "a random 30 of 120 rows" in draft and "key: line" in draft and "missing_codes: [9999]" in draft
