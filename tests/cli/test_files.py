"""gapfit replaces and removes only what it wrote, and keeps to the project that it is run in."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dagster_gapfit.home import remembered
from small_study import gapfit_command, skip_trimmings, table, write_data, write_study

COMMANDS = {
    "score data.csv --out mine.csv": "mine.csv",
    "score data.csv --out mine.parquet": "mine.parquet",
    "export --sql --out mine.sql": "mine.sql",
    "export --imputations chained --out stacked.csv": "stacked.csv",
    "profile data.csv": "profile.html",
    "simulate study.yaml --repetitions 2 --out .": "simulation.csv",
    "run study.yaml --out .": "tests.csv",
    "run study.yaml --out out": "out/run.json",
    "run study.yaml": ".gapfit/reports/small.html",
}


@pytest.fixture
def gapfit(tmp_path, monkeypatch, capsys):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    skip_trimmings(monkeypatch)
    return lambda words: gapfit_command(capsys, *words.split())


@pytest.fixture
def published(gapfit):
    write_study(Path(), variants={"informative": {}, "chained": {"m": 2}})
    assert gapfit("run study.yaml").status == 0


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_command_replaces_its_own_output_and_no_other_file(gapfit, published):
    for words, name in COMMANDS.items():
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"mine": 1}')
        ended = gapfit(words)
        assert (ended.status, path.read_text()) == (2, '{"mine": 1}') and "is in the way" in ended.err, words
        path.unlink()
        assert [gapfit(words).status for _ in range(2)] == [0, 0] and path.exists(), words
    for name in ("mine.sql", "profile.html", "tests.csv", "mine.csv", "stacked.csv", "simulation.csv"):
        words, path = next(words for words in COMMANDS if COMMANDS[words] == name), Path(name)
        path.write_text(edited := path.read_text() + "a note")
        assert (gapfit(words).status, path.read_text()) == (2, edited), words
    assert Path("coefficients.csv").exists()


def test_a_table_is_known_at_a_url_and_in_a_moved_folder_but_not_as_a_copy(gapfit, published):
    assert [gapfit("score data.csv --out memory://out/scores.csv").status for _ in range(2)] == [0, 0]
    assert gapfit("score data.csv --out out/scores.csv").status == 0
    Path("out").rename("moved")
    shutil.copy("moved/scores.csv", "moved/kept.csv")
    assert [gapfit(f"score data.csv --out moved/{name}.csv").status for name in ("scores", "kept")] == [0, 2]
    assert gapfit("export --imputations chained --out moved/scores.csv").status == 2


def test_no_output_goes_over_a_database_or_into_a_source_or_the_store(gapfit, published):
    Path("parts").mkdir()
    table().to_parquet("parts/0.parquet")
    Path("link").symlink_to("parts")
    with closing(sqlite3.connect("loans.db")) as database:
        table().to_sql("loans", database)
    before = contents()
    for words in (
        "score parts --out parts/0.parquet",
        "score parts --out link/1.parquet",
        "export --sql --out loans.db",
        "export --sql --out study.yaml",
        "export --sql --out .gapfit/format.json",
        "export --sql --out .gapfit/studies/small/registry.json",
        "run study.yaml --out .gapfit/studies/small/models/v2",
    ):
        assert gapfit(words).status == 2 and contents() == before, words


def test_gc_leaves_every_file_that_it_did_not_write(gapfit, published):
    home = Path(".gapfit/studies/small")
    for seed in (1, 2):
        write_study(Path(), min_rows=1000)
        write_data(Path(), seed)
        old = json.loads((home / "latest.json").read_text())["raw"]
        assert gapfit("run study.yaml").status == 1
    shutil.copytree(home / "raw" / old, home / "backup/raw" / old)
    names = ["leases/a.json", "sources/a.json", "a.partial", f"raw/{old}/notes-202701041000.json", f"a/{'0' * 16}/b"]
    for name in names:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text('{"mine": 1}')
    backup = contents(home / "backup")
    assert gapfit("gc").status == 0
    assert all((home / name).exists() for name in names) and contents(home / "backup") == backup
    assert len(contents(home / "raw" / old)) == 1 and not (home / "descriptions/raw" / old).exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a file has a name while it is written.")
def test_a_killed_writer_leaves_nothing(tmp_path):
    script = """
import os, signal, pandas
from gapfit.ingest import write_table
def frames():
    yield pandas.DataFrame({"a": range(100_000)})
    os.kill(os.getpid(), signal.SIGKILL)
write_table(frames(), "scores.csv")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("paths", ["relative", "absolute"])
def test_a_copy_of_a_project_never_changes_the_original(gapfit, monkeypatch, paths):
    for seed in (0, 1):
        write_data(Path(), seed)
        write_study(Path(), variants=["informative"]).replace("mine.yaml")
        assert gapfit("run mine.yaml").status == 0
    original = Path.cwd()
    if paths == "absolute":  # as 0.1.0 wrote them
        Path(".gapfit/recent/small.json").write_text(json.dumps({"study": f"{original}/mine.yaml", "store": None}))
    monkeypatch.chdir(shutil.copytree(original, original.with_name("copy")))
    before = contents(original)
    assert gapfit("promote v1").status == (0 if paths == "relative" else 2)
    assert gapfit("promote v1 mine.yaml").status == 0 and "champion is v1" in gapfit("history mine.yaml").out
    assert contents(original) == before


def test_the_example_shares_no_history_with_a_study_of_the_same_name(gapfit):
    Path(".gapfit/example").mkdir(parents=True)
    write_study(Path(".gapfit/example"), name="loans", variants=["informative"])  # stands in for it, and is quick
    assert gapfit("run").status == 0 and "gapfit-example: the champion is v1" in gapfit("history").out
    table(1).to_csv("loans.csv", index=False)
    write_study(Path(), name="loans", source="loans.csv", variants=["informative"]).replace("mine.yaml")
    assert gapfit("run mine.yaml").status == 0
    history = gapfit("history").out
    assert "loans: the champion is v1" in history and "v2" not in history
    assert [entry.load().name for entry in remembered(None)] == ["gapfit-example", "loans"]
