import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, StudyError
from gapfit.ingest import content_hash, write_table

FRAME = pd.DataFrame(
    {
        "x": [0.0, np.nan],
        "job": pd.Categorical(["a", None]),
        "note": ["ab", "c"],
        "ok": pd.array([True, None], "boolean"),
        "day": np.array(["2024-01-31", "NaT"], "M8[us]"),
    }
)


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=20))
def test_floats_read_back_exactly(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    write_table([pd.DataFrame({"x": values})], path)
    assert list(map(float, path.read_text().split()[1:])) == values


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    text = ["=1+1", "+a", "-a", "@a", " =a", "-5", 'say "a", b\nc']
    write_table([pd.DataFrame({"=x": pd.Categorical(text), "n": -1.5})], tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=x", "'=1+1", "'+a", "'-a", "'@a", "' =a", "-5", 'say "a", b\nc')
    assert set(second[1:]) == {"-1.5"}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("remote", [False, True])
def test_frames_with_their_own_categories_make_one_file(tmp_path, name, remote):
    path = f"memory://{tmp_path.name}/{name}" if remote else tmp_path / "new" / name
    write_table((pd.DataFrame({"job": pd.Categorical([job])}) for job in [None, "a", "b"]), path)
    back = pd.read_csv(path) if name == "t.csv" else pd.read_parquet(path)
    assert list(back["job"].fillna("")) == ["", "a", "b"]


def test_a_failed_export_leaves_the_old_file(tmp_path):
    path = tmp_path / "t.parquet"
    path.write_text("old")
    with pytest.raises(DataError, match="changes type"):
        write_table([pd.DataFrame({"id": [1]}), pd.DataFrame({"id": ["007"]})], path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(StudyError, match="parquet"):
        write_table([FRAME], tmp_path / "t.xlsx")


def test_the_hash_ignores_how_values_are_stored(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    alike = [pd.read_parquet(tmp_path / "t.parquet"), pd.concat([FRAME, FRAME])[2:], FRAME.assign(x=-FRAME["x"])]
    assert set(map(content_hash, alike)) == {content_hash(FRAME)}


def test_the_hash_sees_names_types_and_values():
    others = [
        FRAME.rename(columns={"x": "y"}),
        FRAME[::-1],
        FRAME.assign(x=[5e-324, np.nan]),
        FRAME.assign(note=["a", "bc"]),
        FRAME.assign(note=["abc", None]),
        FRAME.assign(note=["abc", ""]),
        FRAME.assign(job=pd.Categorical(["b", None])),
        FRAME.assign(ok=pd.array([True, False], "boolean")),
        FRAME.astype({"job": TEXT}),
    ]
    assert len(set(map(content_hash, [FRAME, *others]))) == len(others) + 1
