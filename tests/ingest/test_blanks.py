"""Which cells are missing: tokens, declared codes, sentinels and stray words."""

import re

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError
from gapfit.ingest import apply_rules, ingest, read
from gapfit.study import ColumnSettings, Source
from outside import data, data_path

RANDOM = np.random.default_rng
both_readers = pytest.mark.parametrize("reader", [ingest, apply_rules])


def column(*values):
    return "n,x\n" + "".join(f"{row},{value}\n" for row, value in enumerate(values))


def offered(error):
    """The settings in each line that a message offers for the study file."""
    lines = re.findall(r"^    (columns: .*)$", str(error.value), re.MULTILINE)
    return [
        {name: ColumnSettings.parse(given) for name, given in YAML(typ="safe").load(line)["columns"].items()}
        for line in lines
    ]


@pytest.mark.parametrize("value", ["1.5", "$1.5", "red"])
def test_each_token_is_missing_and_counted(save, value):
    tokens = ["", "NA", "N/A", "NULL", "NaN", "#N/A", ".", ".A", ".z"]
    raw = ingest(Source(path=save(column(value, "NA", *tokens))))
    assert raw.frame["x"].count() == 1
    assert dict(zip(raw.tokens["token"], raw.tokens["count"], strict=True)) == dict.fromkeys(tokens, 1) | {"NA": 2}


@pytest.mark.parametrize(
    ("others", "real"),
    [
        (["ZA", "DE", "BW"], True),
        (["EMEA", "APAC"], True),
        (["CA", "NY", "TX"], False),
        (["AA", "BB", "CC"], False),
        (["M", "F"], False),
    ],
)
def test_na_is_real_only_among_places(save, others, real):
    assert read(save(column("NA", *others)))["x"].notna()[0] == real


def test_the_study_overrides_the_tokens(save):
    assert read(save(column("NA", "ZA", "DE")), {"x": {"missing_codes": ["NA"]}})["x"].count() == 2
    assert read(save(column("NA", "red")), {"x": {"real_codes": ["NA"]}})["x"].count() == 2
    assert read(save(column("NULL", "red")), {"x": {"levels": ["NULL", "red"]}})["x"].count() == 2
    assert list(read(save(column("NA", "?", "red")), missing_tokens=["?"])["x"].isna()) == [False, True, False]


@both_readers
@pytest.mark.parametrize("values", [[5, -1, -2, None, 7], ["5", "-1.0", "-2", None, "7"]])
def test_codes_keep_their_reasons(reader, values):
    declared = {"x": ColumnSettings(missing_codes={-1: "no file", -2: "refused"})}
    frame = reader(pd.DataFrame({"x": values}), declared).frame
    np.testing.assert_array_equal(frame["x"], [5, np.nan, np.nan, np.nan, 7])
    assert list(frame["x (why missing)"].astype(TEXT).fillna("")) == ["", "no file", "refused", "", ""]
    pd.testing.assert_frame_equal(reader(frame, declared).frame, frame)


@both_readers
def test_a_code_matches_in_single_precision(reader):
    frame = pd.DataFrame({"x": np.array([1, -99.9, 2], np.float32)})
    assert reader(frame, {"x": ColumnSettings(missing_codes=[-99.9])}).frame["x"].count() == 2


@both_readers
@pytest.mark.parametrize(
    ("others", "codes"),
    [
        (RANDOM(0).integers(18, 90, 500), [999]),
        (RANDOM(0).integers(0, 10, 500), [96, 98, 98]),
        (RANDOM(0).normal(0, 30, 500), [-999]),
        (RANDOM(0).normal(0, 30, 500), [-9999, -9998, 9999]),
        (RANDOM(0).normal(10, 5, 500), [-999.9]),
        (RANDOM(0).normal(10, 5, 500), [1e30]),
        (RANDOM(0).lognormal(11, 1, 500), [-9999]),
        (RANDOM(0).uniform(2e3, 4e5, 500), [999999] * 5),
        (np.append(RANDOM(0).lognormal(9, 1, 500), [-40, -900]), [-9999] * 20),
        ([1, 2, 3], [-9999]),
    ],
)
def test_a_sentinel_stops_the_run_and_either_offered_line_settles_it(reader, others, codes):
    frame = pd.DataFrame({"x": np.append(others, codes)})
    with pytest.raises(DataError, match="far from its other values") as error:
        reader(frame, {})
    missing, real = offered(error)
    assert reader(frame, missing).frame["x"].count() == len(others)
    assert reader(frame, real).frame["x"].count() == len(frame)


ORDINARY = {
    "zeros": lambda r, n: r.lognormal(9, 1, n) * (r.random(n) < 0.1),
    "cap": lambda r, n: np.minimum(r.lognormal(8, 1.5, n).round(), 9999),
    "capped heavy tail": lambda r, n: np.minimum((1000 * (1 + r.pareto(1.1, n))).round(), 99999),
    "floor": lambda r, n: np.maximum(r.normal(0, 600, n).round(), -999),
    "round amounts": lambda r, n: r.choice([500, 1000, 5000, 100_000, 1_000_000], n),
    "prices": lambda r, n: r.choice([99, 199, 499, 999], n),
    "ages": lambda r, n: r.integers(18, 100, n),
    "heavy counts": lambda r, n: r.zipf(2.0, n),
    "heavy both ways": lambda r, n: r.standard_cauchy(n).round(),
    "signs": lambda r, n: r.integers(-1, 2, n),
}


@pytest.mark.parametrize("shape", ORDINARY)
def test_ordinary_spikes_and_tails_are_not_sentinels(shape):
    random = RANDOM(1)
    for size in (50, 500, 5000):
        frame = pd.DataFrame({f"x{i}": ORDINARY[shape](random, size) for i in range(100)})
        assert apply_rules(frame, {}).events == ()


@pytest.mark.parametrize(
    "name", ["airquality", "car_holes", "hmeq", "hmeq_q4", "lung", "mroz87", "nhanes2", "student_survey"]
)
def test_real_data_reads_as_it_is_written(name):
    raw, plain = ingest(Source(path=str(data_path(name)))), data(name)
    assert raw.events == ()
    pd.testing.assert_frame_equal(raw.frame.astype(plain.dtypes), plain, rtol=1e-15)


@both_readers
@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([*map(str, range(40)), "tbd", "see note"], "'tbd', 'see note'"),
        ([*map(str, range(40)), *["unknown"] * 100], "'unknown'"),
        (["None", "1", "2", "2"], "'None'"),
        ([1.5, 2.5, np.inf, -np.inf], "infinite"),
    ],
)
def test_strays_are_shown_with_the_line_that_calls_them_missing(reader, values, shown):
    frame = pd.DataFrame({"x": values})
    with pytest.raises(DataError, match=shown) as error:
        reader(frame, {})
    assert np.isfinite(reader(frame, offered(error)[0]).frame["x"].dropna()).all()


@both_readers
def test_levels_that_look_like_numbers_have_a_way_out(reader):
    frame = pd.DataFrame({"x": ["1", "2", "3", "4+"]})
    with pytest.raises(DataError) as error:
        reader(frame, {})
    assert list(reader(frame, offered(error)[1]).frame["x"]) == ["1", "2", "3", "4+"]


@both_readers
def test_faults_in_the_key_or_in_unused_columns_do_not_stop_the_run(reader):
    frame = pd.DataFrame(
        {"id": [1, 2, 999999], "a": pd.array(["1", "2", "x"], TEXT), "b": [1, 2, -9999], "y": [1, 2, 3]}
    )
    raw = reader(frame, {}, key="id", only=["id", "y"])
    pd.testing.assert_frame_equal(raw.frame, frame)
    assert [event.column for event in raw.events] == ["a", "b"]


def test_rules_leave_the_rest_of_a_frame_alone():
    frame = pd.DataFrame(
        {
            "x": [1.0, 2.0, 3.0],
            "coded": pd.array([1, -1, 3], "Int32"),
            "job": pd.Categorical(["b", "A ", "?"], ["b", "A ", "?"], ordered=True),
            "note": ["NA", "a", "A"],
        },
        index=[7, 7, 2],
    )
    before = frame.copy()
    result = apply_rules(
        frame, {"coded": ColumnSettings(missing_codes=[-1]), "job": ColumnSettings(missing_codes=["?"])}
    ).frame
    pd.testing.assert_frame_equal(frame, before)
    before.iloc[1, 1], before.iloc[2, 2] = None, None
    pd.testing.assert_frame_equal(result, before)
    assert np.shares_memory(result["x"].to_numpy(), frame["x"].to_numpy())


@pytest.mark.parametrize(
    ("reader", "values"),
    [
        (ingest, ["31/01/2024", "31/12/9999", "01/01/0001"]),
        (ingest, np.array(["2024-01-31", "9999-12-31T23:59", "0001-01-01"], "M8[s]")),
        (apply_rules, np.array(["2024-01-31", "9999-12-31T23:59", "0001-01-01"], "M8[s]")),
    ],
)
def test_a_date_for_never_is_a_sentinel(reader, values):
    frame = pd.DataFrame({"x": values})
    with pytest.raises(DataError, match="0001-01-01, 9999-12-31 in 2 rows") as error:
        reader(frame, {})
    assert [reader(frame, line).frame["x"].count() for line in offered(error)] == [1, 3]


@both_readers
def test_columns_of_lists_and_intervals_are_text(reader):
    frame = reader(pd.DataFrame({"tags": [[1], [2]], "band": pd.cut([1, 5], [0, 2, 9])}), {}).frame
    assert frame.map(str).to_numpy().tolist() == [["[1]", "(0, 2]"], ["[2]", "(2, 9]"]]


def test_a_spike_just_past_the_real_values_is_a_sentinel_but_a_cap_is_not():
    amounts = np.exp(np.random.default_rng(0).normal(12, 0.8, 5000)).round()
    gapfit.profile(pd.DataFrame({"value": np.minimum(amounts, 999_999)}))
    with pytest.raises(DataError, match="999999 in 100 rows"):
        gapfit.profile(pd.DataFrame({"value": np.r_[amounts[amounts < 850_000], [999_999] * 100]}))
