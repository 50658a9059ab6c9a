"""Windows's rules for files, imitated: none that is open can be replaced or removed."""

import os
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import psutil
import pytest

import gapfit
from gapfit.core import windows
from gapfit.errors import DataError, StudyError
from gapfit.ingest import Reading, batches, write_table
from gapfit.store.files import Files
from gapfit.study import Source
from small_study import skip_trimmings, table, walk, write_study


@pytest.fixture(autouse=True)
def imitated(monkeypatch):
    def refusing(call, at):
        def strictly(*paths, **options):
            held = {Path(file.path).name for file in psutil.Process().open_files()}
            locking = any("filelock" in frame.filename for frame in traceback.extract_stack())  # it has its own way
            if held & {Path(path).name for path in paths[:at]} and not locking:
                raise PermissionError(13, "Access is denied")
            return call(*paths, **options)

        return strictly

    for name, at in (("replace", 2), ("unlink", 1), ("remove", 1)):
        monkeypatch.setattr(os, name, refusing(getattr(os, name), at))
    monkeypatch.setattr("gapfit.core.atomic._nameless_file", lambda folder: None)
    monkeypatch.setattr(windows, "RUNNING", True)


def test_a_write_waits_for_a_reader(tmp_path):
    files = Files(str(tmp_path))
    files.write("registry.json", b"old")
    reader = (tmp_path / "registry.json").open("rb")
    threading.Timer(0.1, reader.close).start()
    files.write("registry.json", b"new")
    assert reader.closed and files.read("registry.json") == b"new"


def test_a_file_that_stays_open_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "PATIENCE", 0.01)
    (out := tmp_path / "scores.csv").write_bytes(b"old")
    with out.open("rb"), pytest.raises(DataError, match=r"scores\.csv: it is read-only, or open in another program"):
        write_table([table()], out)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_run_never_replaces_what_it_has_open(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "PATIENCE", 0)
    skip_trimmings(monkeypatch)
    table().to_csv(tmp_path / "data.csv.gz", index=False)
    study = write_study(tmp_path, source="data.csv.gz", variants=["mean"])
    assert not any(step.reused for force in (False, True) for step in walk(study, force=force)[1].values())


def test_a_download_is_closed_before_it_is_removed(tmp_path):
    table(rows=200_000).to_parquet(tmp_path / "new.parquet")
    rows = batches(Source(path=f"file://{tmp_path}/new.parquet"), Reading({}), ["x"], 10)
    assert len(next(rows)) == 10
    rows.close()


def test_a_device_is_no_name():
    with pytest.raises(StudyError, match="'aux' cannot be a name here"):
        gapfit.load_study({"formula": "y ~ x", "variants": {"aux": {"method": "mean"}}})


def test_output_is_utf8_whatever_the_code_page():
    command = [sys.executable, "-m", "dagster_gapfit.cli", "Łódź"]
    ended = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert "Łódź" in ended.stderr.decode()
