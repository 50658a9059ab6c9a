import json

import great_expectations as gx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapfit.errors import CheckError, StudyError
from gapfit.study import Study
from gapfit.validation import check_names, require_passed, validate

KINDS = {
    "float64": [-1.5, 0.0, 1.0, 2.0, np.nan, np.inf],
    "float32": [0.1, 1.0, np.nan],
    "int64": [0, 1, 2],
    "Int64": [0, 1, -3, None],
    "bool": [True, False],
    "boolean": [True, False, None],
    "str": ["a", "b", "1", None],
    "category": ["a", "b", "0", None],
    "object": ["a", 1, "1", 2.5, None],
    "datetime64[s]": ["2020-01-01", "2021-06-01", None],
}
NAMES = st.sampled_from(["y", "a", "b", "absent"])
DECLARED = st.sampled_from(
    [
        {"min": 0},
        {"min": -1, "max": 0.1},
        {"type": "numeric", "max": 1},
        {"levels": ["a", "b"]},
        {"levels": [0, 1]},
        {"max_missing": 0},
        {"max_missing": 0.5, "applies_when": "y > 0"},
        {"derived": "y + 1", "max": 2},
    ]
)


@st.composite
def tables(draw):
    rows = draw(st.integers(0, 6))
    kinds = {name: draw(st.sampled_from(list(KINDS))) for name in ("y", "a", "b")}
    cells = {name: st.lists(st.sampled_from(KINDS[kind]), min_size=rows, max_size=rows) for name, kind in kinds.items()}
    frame = pd.DataFrame({name: pd.Series(draw(cells[name]), dtype=kind) for name, kind in kinds.items()})
    return frame.set_axis([7] * rows).iloc[draw(st.integers(0, 1)) :]


STUDIES = st.fixed_dictionaries(
    {
        "formula": st.sampled_from(["y ~ a", "y ~ .", "I(y / b) ~ a"]),
        "family": st.sampled_from(["gaussian", "binomial", "poisson", "gamma", "ordinal"]),
        "columns": st.dictionaries(st.sampled_from(["a", "b", "absent"]), DECLARED, max_size=2),
        "variants": st.just(["listwise"]),
    },
    optional={"key": NAMES, "exposure": NAMES, "event": NAMES, "min_rows": st.integers(1, 4)},
).map(Study.parse)


@settings(max_examples=100)
@given(tables(), STUDIES)
def test_both_routes_give_the_same_verdict(frame, study):
    quick = validate(frame, study, great_expectations=False)
    assert quick == validate(frame, study, great_expectations=True)
    assert [check.name for check in quick.checks] == list(check_names(study))


FRAME = pd.DataFrame({"y": [1.0, 2.0, 3.0], "x": [1.0, None, 987654.0], "name": ["Secret", "b", "c"]})


def with_suite(tmp_path, content):
    path = tmp_path / "suite.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    study = Study.parse({"formula": "y ~ x", "suite": str(path)})
    verdict = validate(FRAME, study, great_expectations=False)
    assert {check.name: check.blocking for check in verdict.checks} == check_names(study)
    return verdict


def suite_of(*expectations, **more):
    return gx.ExpectationSuite(name="mine", expectations=list(expectations), **more).to_json_dict()


def test_the_saved_suite_is_one_that_great_expectations_loads():
    study = Study.parse({"formula": "y ~ x", "columns": {"x": {"min": 0, "max_missing": 0.5}}})
    verdict = validate(FRAME, study, great_expectations=False)
    loaded = gx.ExpectationSuite(**json.loads(verdict.suite))
    assert [expectation.expectation_type for expectation in loaded.expectations] == list(verdict.tidy()["expectation"])


@pytest.mark.parametrize("dtype", ["category", "str"])
def test_a_users_suite_sees_text_as_text(tmp_path, dtype):
    frame = pd.DataFrame({"y": [1.0, 2, 3], "job": pd.Series(["clerk", None, "smith"], dtype=dtype)})
    suite = suite_of(
        gx.expectations.ExpectColumnValuesToBeOfType(column="job", type_="str"),
        gx.expectations.ExpectColumnValuesToBeInTypeList(column="job", type_list=["str"]),
        gx.expectations.ExpectColumnValueLengthsToEqual(column="job", value=5),
        gx.expectations.ExpectColumnValuesToMatchRegex(column="job", regex="^c"),
    )
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    study = Study.parse({"formula": "y ~ job", "suite": str(tmp_path / "suite.json")})
    results = validate(frame, study, great_expectations=False).results
    assert [result.passed for result in results if result.check == "user_suite"] == [True, True, True, False]


def test_a_warning_does_not_block(tmp_path):
    suite = suite_of(
        gx.expectations.ExpectColumnValuesToNotBeNull(column="x", severity="warning"),
        gx.expectations.ExpectTableColumnsToMatchOrderedList(column_list=["y", "x", "name"]),
        gx.expectations.ExpectColumnMeanToBeBetween(column="y", max_value={"$PARAMETER": "most"}),
        suite_parameters={"most": 2.5},
    )
    verdict = with_suite(tmp_path, suite)
    require_passed(verdict)
    (failed,) = [check for check in verdict.checks if not check.passed]
    assert failed.name == "user_suite_warnings"
    assert "on 'x': 1 unexpected value" in failed.message


def test_a_failure_blocks_and_shows_no_cell(tmp_path, caplog):
    suite = suite_of(
        gx.expectations.ExpectColumnValuesToBeInSet(column="name", value_set=["b", "c"], result_format="COMPLETE"),
        gx.expectations.ExpectColumnValuesToNotBeNull(column="y"),
        gx.expectations.ExpectColumnDistinctValuesToBeInSet(column="name", value_set=["b"]),
        gx.expectations.ExpectColumnMaxToBeBetween(column="x", max_value=5),
        gx.expectations.ExpectColumnMeanToBeBetween(column="name", max_value=5, catch_exceptions=False),
        gx.expectations.ExpectColumnValuesToNotBeNull(column="absent"),
        gx.expectations.ExpectColumnMeanToBeBetween(column="y", max_value={"$PARAMETER": "most"}),
        suite_parameters={"most": 1},
    )
    verdict = with_suite(tmp_path, suite)
    table = verdict.tidy().query("check == 'user_suite'")
    assert list(table["passed"]) == [False, True, False, False, False, False, False]
    assert list(table["message"].str.contains("raised an error")) == [False] * 4 + [True, True, False]
    assert "observed 2" in table["message"].iloc[-1]
    assert not any(cell in repr(verdict) + caplog.text for cell in ("Secret", "987654"))
    with pytest.raises(CheckError, match="expect_column_values_to_be_in_set failed on 'name'"):
        require_passed(verdict)


def one(kind, **arguments):
    return {"expectations": [{"type": kind, "kwargs": arguments}]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "not valid JSON"),
        ([], "needs a list of `expectations`"),
        ({"expectations": [{"expectation_type": "expect_column_to_exist", "kwargs": {}}]}, "0.18"),
        (one("expect_column_to_exsit", column="x"), "Did you mean 'expect_column_to_exist'"),
        (one("expect_column_to_exist", colum="x"), "expectation 1 .* is not valid"),
        (one("expect_column_mean_to_be_between", column="y", max_value={"$PARAMETER": "unset"}), "unset"),
    ],
)
def test_a_suite_that_cannot_be_run_in_full_is_refused(tmp_path, content, words):
    with pytest.raises(StudyError, match=words):
        with_suite(tmp_path, content)


def test_an_absent_suite_is_refused(tmp_path):
    with pytest.raises(StudyError, match=r"Cannot open the suite none\.json"):
        validate(FRAME, Study.parse({"suite": str(tmp_path / "none.json")}), great_expectations=False)


def test_a_host_projects_own_context_stays_current():
    context = gx.get_context(mode="ephemeral")
    suite = context.suites.add(gx.ExpectationSuite(name="theirs"))
    validate(pd.DataFrame({"y": [1.0, 2], "x": [3.0, 5]}), Study(formula="y ~ x"), great_expectations=True)
    suite.add_expectation(gx.expectations.ExpectColumnToExist(column="a"))
    assert len(context.suites.get("theirs").expectations) == 1
