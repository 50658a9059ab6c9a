"""New data is read with the training types, whatever else is in its batch."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError
from gapfit.ingest import Reading, apply_rules, batches, ingest
from gapfit.study import ColumnSettings, Source

TRAINING = pd.DataFrame(
    {
        "id": ["007", "008", "009"],
        "income": ["1200.5", "-1", "3100.5"],
        "share": [0.1, 0.5, 0.9],
        "country": ["ZA", "DE", "BW"],
        "branch": ["01", "02", "02"],
        "opened": ["01/31/2024", "02/01/2024", None],
        "owner": [True, False, True],
    }
)
COLUMNS = {"income": ColumnSettings(missing_codes={-1: "refused"})}
READING = ingest(TRAINING, COLUMNS, key="id").reading


def scored(source, *wanted, rows=100, reading=READING):
    source = Source(path=source) if isinstance(source, str) else source
    return pd.concat(batches(source, reading, wanted, rows))


def test_one_row_reads_as_in_training(save):
    path = save('ID,income,share,country,branch,opened,owner\n010,"1,234",,NA,02,03/04/2024,yes\n')
    row = scored(path, *TRAINING).iloc[0]
    assert row.dropna().to_dict() == {
        "id": "010",
        "income": 1234,
        "country": "NA",
        "branch": "02",
        "opened": pd.Timestamp("2024-03-04"),
        "owner": True,
    }


def test_blank_columns_keep_their_types(save):
    frame = scored(save("id,income,country,opened,owner\n1,,,,\n"), "income", "country", "opened", "owner")
    assert list(map(str, frame.dtypes)) == ["float64", "category", "category", "datetime64[us]", "boolean"]
    assert frame.isna().all(axis=None)


def test_levels_take_the_training_spelling_or_pass_through():
    frame = scored(pd.DataFrame({"country": ["za ", "Peru", "PERU"], "branch": [1, 2, 3]}), "country", "branch")
    assert list(frame["country"]) == ["ZA", "Peru", "PERU"]
    assert list(frame["branch"]) == ["01", "02", "3"]


def test_codes_bring_their_reasons(save):
    frame = scored(save("income\n-1\n5\n"), "income")
    assert frame["income (why missing)"].dropna().to_dict() == {0: "refused"}


def test_the_new_file_may_have_its_own_habits(save):
    path = save("income;share;opened\n1.234;0,5;03/04/2024\n2;0,25;13/04/2024\n", encoding="utf-16")
    frame = scored(path, "income", "opened", rows=1)
    assert list(frame["income"]) == [1234, 2]
    assert list(frame["opened"].dt.month) == [4, 4]


@pytest.mark.parametrize(
    ("text", "wanted", "words"),
    [
        ("a,b\n1,2\n", "income", "no column 'income'"),
        ("income\n1\n2\ntbd\n", "income", r"'tbd' \(data row 3\)"),
        ("income\n-9999\n", "income", "far from its training values"),
        ("income\n999999\n", "income", "far from its training values"),
        ("income\ninf\n", "income", "infinite"),
        ("income;b\n1,234;1\n", "income", "decimal"),
        ("share\n50%\n", "share", "percent: fraction"),
        ("opened\n45366\n", "opened", "holds dates"),
    ],
)
def test_what_cannot_be_read_as_in_training_is_refused(save, text, wanted, words):
    with pytest.raises(DataError, match=words):
        scored(save(text), wanted, rows=1)


def test_large_real_values_are_not_refused(save):
    assert list(scored(save("income\n999\n1000000\n-250\n"), "income")["income"]) == [999, 1e6, -250]


def test_a_blank_row_is_a_record_unless_it_lacks_a_key(save):
    path = save("id,share\n1,0.5\n,\n2,0.25\n")
    assert len(scored(path, "share")) == 3
    assert len(scored(path, "id", "share")) == 2


def test_whole_number_keys_stay_numbers_until_one_would_change(save):
    reading = ingest(pd.DataFrame({"id": [1, 2]}), key="id").reading
    assert list(scored(save("id\n8\n9\n"), "id", reading=reading)["id"]) == [8, 9]
    assert list(scored(save("id\n8\n009\n"), "id", rows=1, reading=reading)["id"]) == ["8", "009"]


def test_no_rows_give_one_empty_frame(save):
    assert scored(save("id,share\n"), "id", "share").shape == (0, 2)


def test_the_last_batch_waits_for_the_file_to_be_unchanged(save):
    path = save("share\n0.1\n0.2\n0.3\n")
    stream = batches(Source(path=path), READING, ["share"], rows=2)
    next(stream)
    Path(path).write_text("share\n0.4\n")
    with pytest.raises(DataError, match="changed while"):
        next(stream)


def test_a_reading_survives_json_and_holds_no_rows():
    adapter = TypeAdapter(Reading)
    text = adapter.dump_json(READING).decode()
    assert adapter.validate_json(text) == READING
    assert not any(value in text for value in ("007", "1200.5", "3100.5"))
    assert list(READING.select(["share"]).columns) == ["share"]


def test_a_reading_from_a_users_frame_reads_files(save):
    reading = apply_rules(pd.DataFrame({"x": [1.5, 2], "grade": ["NA", "b"]}), {}).reading
    assert scored(save("x,grade\n3,NA\n4,B\n"), "x", "grade", reading=reading).to_numpy().tolist() == [
        [3, "NA"],
        [4, "b"],
    ]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["1,234", "1.234", "12", "", "NA", "-1", "$5"]),
            st.sampled_from(["NA", "de", "", "Peru", "peru"]),
            st.sampled_from(["03/04/2024", "2024-05-06", ""]),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_a_row_reads_the_same_alone(rows):
    frame = pd.DataFrame(rows, columns=["income", "country", "opened"])
    together = scored(frame, *frame, rows=4).astype(TEXT)
    alone = pd.concat([scored(frame[at : at + 1], *frame).astype(TEXT) for at in range(len(frame))])
    np.testing.assert_array_equal(together.fillna(""), alone.fillna(""))
