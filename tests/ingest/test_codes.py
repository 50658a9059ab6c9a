"""Undeclared missing codes are found by their place and height, and named together."""

import textwrap

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from gapfit.errors import DataError
from gapfit.ingest import apply_rules, ingest, read
from gapfit.study import ColumnSettings
from outside import shared_file

RANDOM = np.random.default_rng
both_readers = pytest.mark.parametrize("reader", [ingest, apply_rules])


def to_paste(error):
    """The first `columns` setting that a message offers."""
    lines = [line for line in str(error.value).split("If it is a real")[0].splitlines() if line.startswith("    ")]
    return YAML(typ="safe").load(textwrap.dedent("\n".join(lines)))["columns"]


def settings(columns):
    return {name: ColumnSettings.parse(given) for name, given in columns.items()}


CODED = {
    "below amounts": (RANDOM(0).integers(20, 300, 400), [-200] * 30),
    "below real negatives": (RANDOM(0).normal(10, 8, 400).round(1), [-200] * 30),
    "most of the column": (RANDOM(0).integers(20, 300, 40), [-200] * 400),
    "a group": (RANDOM(0).integers(0, 80, 400), [-9] * 20 + [-8] * 10 + [-7]),
    "a group below small counts": (RANDOM(0).poisson(0.6, 400), [-9] * 20 + [-8] * 10 + [-7] * 4),
    "a group next to zero": (RANDOM(0).lognormal(8, 1, 400).round(), [-1] * 30 + [-2] * 9 + [-3]),
    "a tall -1": (RANDOM(0).integers(0, 60, 400), [-1] * 90),
    "above ages": (RANDOM(0).integers(18, 80, 400), [200] * 40),
    "above negatives": (RANDOM(0).integers(-104, -20, 400), [100] * 40),
    "with decimals": (RANDOM(0).normal(0, 40, 400), [-999.25] * 12),
    "at both ends, one behind another": (RANDOM(0).integers(18, 80, 400), [-5] * 9 + [-9999] + [255] * 40),
}


@both_readers
@pytest.mark.parametrize("case", CODED)
def test_one_message_names_exactly_the_codes(reader, case):
    others, codes = CODED[case]
    frame = pd.DataFrame({"x": np.append(others, codes)})
    with pytest.raises(DataError) as error:
        reader(frame, {})
    assert to_paste(error) == {"x": {"missing_codes": sorted(set(codes))}}
    assert reader(frame, settings(to_paste(error))).frame["x"].count() == len(others)
    assert reader(frame, settings({"x": {"real_codes": list(set(codes))}})).frame["x"].count() == len(frame)


@given(st.integers(10, 10**6), st.integers(3, 500), st.integers(0, 99))
def test_the_digits_of_a_code_do_not_matter(size, rows, seed):
    frame = pd.DataFrame({"x": np.append(RANDOM(seed).integers(0, 50, 300), [-size] * rows)})
    with pytest.raises(DataError, match=f"holds -{size} in {rows} rows"):
        apply_rules(frame, {})


ORDINARY = {
    "changes": lambda r, n: r.poisson(1.0, n) - r.binomial(1, 0.2, n),
    "a scale around zero": lambda r, n: r.integers(-3, 4, n),
    "effect coding": lambda r, n: r.choice([-1, 1], n),
    "a top code": lambda r, n: np.minimum(r.integers(18, 110, n), 85),
    "censored times": lambda r, n: np.minimum(r.exponential(900, n).round(), 365),
    "doses": lambda r, n: r.choice([0, 1, 2, 5, 10, 100, 1000], n),
    "the logarithm of a floor": lambda r, n: np.log(r.lognormal(5, 1, n) * r.binomial(1, 0.6, n) + 0.01),
    "a few losses": lambda r, n: r.normal(10, 4, n).round(),
    "heaped amounts": lambda r, n: r.lognormal(9, 0.7, n).round(-3),
}


@pytest.mark.parametrize("shape", ORDINARY)
def test_ordinary_columns_pass(shape):
    random = RANDOM(1)
    for size in (50, 500, 5000):
        assert apply_rules(pd.DataFrame({f"x{i}": ORDINARY[shape](random, size) for i in range(50)}), {}).events == ()


@both_readers
def test_every_column_is_settled_by_one_paste(reader):
    columns = {f"PT08.S{i}(CO)": np.append(RANDOM(i).integers(5, 90, 95), [-200] * 5) for i in range(8)}
    frame = pd.DataFrame(columns | {"job": ["a", "b"] * 48 + ["?"] * 4, "pulse": [*map(str, range(97)), *"???"]})
    with pytest.raises(DataError) as error:
        reader(frame, {})
    assert str(error.value).count("-200 in 5 rows") == 8
    pasted = YAML(typ="safe").load(textwrap.dedent(str(error.value).split("study:\n")[-1].rpartition("\n")[0]))
    assert list(reader(frame, settings(pasted["columns"])).frame.count()) == [95] * 8 + [96, 97]


@both_readers
@pytest.mark.parametrize("mark", ["?", "??", "-", "—"])
def test_a_mark_among_levels_must_be_declared(reader, mark):
    frame = pd.DataFrame({"x": ["Private", "State", mark, "Private"]})
    with pytest.raises(DataError, match="in 1 row, among its levels") as error:
        reader(frame, {})
    assert reader(frame, settings(to_paste(error))).frame["x"].count() == 3
    for real in ({"real_codes": [mark]}, {"levels": ["Private", "State", mark]}):
        assert reader(frame, settings({"x": real})).frame["x"].count() == 4


@both_readers
def test_a_dash_among_signs_is_a_level(reader):
    assert reader(pd.DataFrame({"x": ["+", "-", "++", "-"]}), {}).frame["x"].count() == 4


def labelled(tmp_path, values, labels):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"x": np.array(values, float)})
    pyreadstat.write_sav(frame, tmp_path / "x.sav", variable_value_labels={"x": labels})
    return tmp_path / "x.sav"


@pytest.mark.parametrize(
    ("values", "labels", "codes"),
    [
        (range(18, 100), {98: "Don't know", 99: "Refused"}, [98, 99]),
        ([*range(18, 81), 97], {97: "Verweigert"}, [97]),
        ([1, 2, 3, 4, 5, 8], {1: "Never", 5: "Always", 8: "Not applicable", 9: "Refused"}, [8]),
    ],
)
def test_a_value_label_gives_a_code_away(tmp_path, values, labels, codes):
    path = labelled(tmp_path, values, labels)
    with pytest.raises(DataError, match=f"the file labels .*{labels[codes[-1]]}") as error:
        read(path)
    assert to_paste(error) == {"x": {"missing_codes": codes}}
    assert read(path, to_paste(error))["x"].count() == len(values) - len(codes)


@pytest.mark.parametrize(
    ("values", "labels"), [(range(11), {0: "Not at all", 10: "Completely"}), (range(18, 90), {89: "89 or older"})]
)
def test_labels_on_the_ends_of_a_scale_are_no_codes(tmp_path, values, labels):
    assert list(read(labelled(tmp_path, values, labels))["x"]) == list(values)


@pytest.mark.parametrize(
    ("name", "column", "codes"),
    [
        ("minus200.csv", "no2", [-200]),
        ("minus9_beside_minus8.csv", "months", [-9, -8]),
        ("question_mark_level.csv", "job", ["?"]),
        ("labelled_refused.dta", "age", [99]),
    ],
)
def test_files_after_public_ones_stop_on_their_codes(name, column, codes):
    path = shared_file("cases", "files", name)
    with pytest.raises(DataError) as error:
        read(path)
    assert to_paste(error) == {column: {"missing_codes": codes}}
    frame = read(path, to_paste(error)).dropna()
    assert not frame[column].isin(codes).any()
    if column == "no2":
        assert np.polyfit(frame["no2"], frame["co"], 1)[0] == pytest.approx(0.0193, abs=5e-5)


@pytest.mark.parametrize("day", ["128337-09-27", "0000-01-01", "-001-03-01", "9999-12-31"])
def test_the_line_offered_for_a_far_date_makes_it_a_blank(day):
    frame = pd.DataFrame({"closed": np.array(["2020-01-01", day], "M8[us]")})
    with pytest.raises(DataError) as error:
        ingest(frame)
    settings = ColumnSettings.parse(to_paste(error)["closed"], "closed")
    assert ingest(frame, {"closed": settings}).frame["closed"].isna().tolist() == [False, True]


def test_a_mark_among_a_few_numbers_is_offered_with_the_other_codes(save):
    path = save("grade,job\n" + "1,a\n2,b\n3,?\n?,a\n" * 5)
    with pytest.raises(DataError) as error:
        read(path)
    lines = str(error.value).partition("add to the study:\n    columns:\n")[2].splitlines()[:-1]
    frame = read(path, YAML(typ="safe").load("\n".join(lines)))
    assert frame.isna().sum().tolist() == [5, 5]
    assert frame["grade"].dtype == float


def test_a_labelled_code_may_be_declared_by_its_label(tmp_path):
    import pyreadstat

    labels = {"owns": {1: "Yes", 2: "No", 9: "Refused"}, "age": {99: "Refused"}}
    frame = pd.DataFrame({"owns": [1, 2, 9], "age": [99, 30, 40]})
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    found = read(
        tmp_path / "t.sav", {"owns": {"missing_codes": ["Refused"]}, "age": {"missing_codes": {"refused": "no"}}}
    )
    assert found["owns"].cat.categories.tolist() == ["Yes", "No"]
    assert found["age"].isna().tolist() == (found["age (why missing)"] == "no").tolist() == [True, False, False]


@both_readers
@pytest.mark.parametrize("declared", [False, True])
def test_a_code_of_one_column_is_found_in_a_single_row_of_another(reader, declared):
    rng = RANDOM(0)
    frame = pd.DataFrame({"no2": rng.integers(20, 200, 300), "heat": rng.normal(10, 8, 300).round(1)})
    frame = frame.assign(change=np.arange(-200, 100), rating=rng.integers(-1, 2, 300))
    frame.loc[:30, "no2"], frame.loc[7, "heat"] = -200, -200
    columns = {"no2": ColumnSettings.parse({"missing_codes": [-200, -1]}, "no2")} if declared else {}
    with pytest.raises(DataError, match="'heat' holds -200 in 1 row, far from") as error:
        reader(frame, columns)
    assert set(to_paste(error)) == ({"heat"} if declared else {"no2", "heat"})
    real = {"no2": {"missing_codes": [-200]}, "heat": {"real_codes": [-200]}}
    assert reader(frame, {name: ColumnSettings.parse(v, name) for name, v in real.items()}).frame["heat"].min() == -200
