import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gapfit.errors import CheckError, DataError
from gapfit.example import loan_book, write_example
from gapfit.graph.loading import load_study
from gapfit.store.codec import decode, encode
from gapfit.study import Study
from gapfit.validation import Verdict, check_names, require_passed, validate, with_values

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "id": ["k1", "k2", "k3", "k4"],
        "y": [0, 1, 1, 0],
        "x": [1.5, NAN, 3.0, 4.0],
        "g": ["a", "b", None, "a"],
        "w": [1.0, 2.0, 0.5, 1.0],
    }
)


def verdict_on(changes=None, *, great_expectations=False, **settings):
    study = Study.parse({"formula": "y ~ x + g", "variants": ["listwise"], **settings})
    verdict = validate(TABLE.assign(**changes or {}), study, great_expectations=great_expectations)
    assert {check.name: check.blocking for check in verdict.checks} == check_names(study)
    assert all(type(value) is float for check in verdict.checks for value in check.metrics.values())
    assert all(type(check.passed) is bool for check in verdict.checks)
    return verdict


def failures(verdict):
    return {check.name: check.message for check in verdict.checks if not check.passed}


BROKEN = [
    ({}, {"min_rows": 5}, "row_count", "has 4 rows, and min_rows is 5"),
    ({"id": ["k1", "k1", "k3", "k4"]}, {"key": "id"}, "unique_key", "2 rows share their value of the key 'id'"),
    ({"id": ["k1", None, None, "k4"]}, {"key": "id"}, "unique_key", "'id' is missing in 2 of 4 rows"),
    ({}, {"columns": {"x": {"max_missing": 0.2}}}, "missing_shares", "'x' is missing in 1 of 4 rows (25.0%)"),
    ({}, {"columns": {"x": {"min": 2}}}, "bounds", "'x' is below 2 in 1 row, such as 1.5"),
    ({}, {"columns": {"x": {"max": 2}}}, "bounds", "'x' is above 2 in 2 rows, such as 3, 4"),
    ({}, {"columns": {"g": {"min": 0}}}, "bounds", "'g' must be numeric, but holds text in 3 rows"),
    ({}, {"columns": {"d": {"derived": "2 * x", "max": 7}}}, "bounds", "'d' is above 7 in 1 row, such as 8"),
    ({}, {"columns": {"g": {"levels": ["a"]}}}, "levels", "'g' is not one of 'a' in 1 row, such as 'b'"),
    ({"x": ["1", "?", None, "2"]}, {"columns": {"x": {"type": "numeric"}}}, "numbers", "1 row, such as '?'"),
    ({"d": [3, 0, 6, 9]}, {"columns": {"d": {"derived": "2 * x"}}}, "derived", "'d' differs from '2 * x' in 1 row"),
    ({"y": NAN}, {}, "outcome", "'y' is missing in 4 of 4 rows"),
    ({"y": ["1", "2", "n/a", "4"]}, {}, "outcome", "holds text in 1 row, such as 'n/a'"),
    ({"y": pd.Categorical([1, 5, 20, 5])}, {}, "outcome", "'y' must be numeric, but it is read as categorical"),
    ({"y": [0, 1, 2, 0]}, {"family": "binomial"}, "outcome", "3 different values, such as '0', '1', '2'"),
    ({"y": 1}, {"family": "binomial"}, "outcome", "needs exactly two"),
    ({"y": [0, -1, 2, 0]}, {"family": "poisson"}, "outcome", "'y' is below 0 in 1 row, such as -1"),
    ({"y": [0, 1.5, 2, 0]}, {"family": "poisson"}, "outcome", "not a whole number in 1 row, such as 1.5"),
    ({}, {"family": "gamma"}, "outcome", "'y' is at or below 0 in 2 rows"),
    ({}, {"formula": "I(w / y) ~ x"}, "outcome", "undefined in 2 rows"),
    ({}, {"formula": "I(w - 1) ~ x", "family": "tweedie"}, "outcome", "below 0 in 1 row, such as -0.5"),
    ({}, {"formula": "I(g + 1) ~ x"}, "outcome", "cannot be checked. Column 'g' holds levels"),
    ({"y": ["low", "mid", "high", "low"]}, {"family": "ordinal"}, "outcome", "order of the outcome 'y' is not known"),
    ({"w": [1, 0, 1, 1]}, {"exposure": "w"}, "exposure", "'w' is at or below 0 in 1 row"),
    ({"w": [1, np.inf, 1, 1]}, {"exposure": "w"}, "exposure", "'w' is infinite in 1 row"),
    ({"w": [1, NAN, 1, 1]}, {"weights": "w"}, "weights", "Every row needs its weight"),
    ({"w": [1, 2, 1, 2]}, {"event": "w"}, "event", "in 2 rows, such as '2'"),
    ({"w": pd.Categorical([1, 1, 1, 1])}, {"event": "w"}, "event", "read as categorical"),
    ({}, {"cluster": "g"}, "cluster", "Every row needs its cluster"),
]


@pytest.mark.parametrize("great_expectations", [False, True])
@pytest.mark.parametrize(("changes", "settings", "check", "words"), BROKEN)
def test_each_fault_fails_its_own_check_and_is_named(changes, settings, check, words, great_expectations):
    verdict = verdict_on(changes, great_expectations=great_expectations, **settings)
    assert list(failures(verdict)) == [check]
    stored, _, value = words.partition(", such as ")
    assert stored in failures(verdict)[check] and not (value and f"such as {value}" in repr(verdict))
    assert "k1" not in repr(verdict)
    study = Study.parse({"formula": "y ~ x + g", "variants": ["listwise"], **settings})
    with pytest.raises(CheckError) as raised:
        require_passed(verdict, lambda message: with_values(message, TABLE.assign(**changes), study))
    assert words in str(raised.value)


SOUND = [
    ({}, {"key": "id", "weights": "w", "columns": {"x": {"min": 1.5, "max": 4, "max_missing": 0.25}}}),
    ({}, {"columns": {"x": {"max_missing": 0, "applies_when": "g == 'a'"}}}),
    ({"y": [0.0, 1.0, NAN, 0.0]}, {"family": "binomial", "columns": {"y": {"levels": [0, 1]}}}),
    ({"y": [0, 1.5, 2, 0]}, {"family": "poisson", "weights": "w"}),
    ({"y": [True, False, True, True], "w": [True, False, True, True]}, {"event": "w"}),
    ({"y": ["low", "high", "low", None]}, {"family": "ordinal", "columns": {"y": {"levels": ["low", "high"]}}}),
    ({"y": pd.Categorical(["b", "a", "c", "a"], ["c", "b", "a"], ordered=True)}, {"family": "ordinal"}),
    ({"y": [3, 10, 2, 2]}, {"family": "ordinal"}),
    ({"y": list("abcd")}, {"analysis": "mine:fit"}),
    ({"d": [0.5, 7, 1, 1.33]}, {"columns": {"d": {"derived": "x / 3"}}}),
    ({"x": pd.array([1, None, 3, 4], "Int64")}, {"columns": {"x": {"type": "numeric", "min": 1}}}),
]


@pytest.mark.parametrize("great_expectations", [False, True])
@pytest.mark.parametrize(("changes", "settings"), SOUND)
def test_sound_data_passes(changes, settings, great_expectations):
    assert failures(verdict_on(changes, great_expectations=great_expectations, **settings)) == {}


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": "y ~ W"},
        {"formula": "W ~ x"},
        {"auxiliary": "W"},
        {"key": "W"},
        {"exposure": "W"},
        {"columns": {"W": {"min": 0}}},
        {"columns": {"d": {"derived": "2 * W"}}},
        {"columns": {"x": {"applies_when": "W > 0", "max_missing": 0}}},
        {"comparison": {"group": "W"}},
    ],
)
def test_an_absent_column_is_bad_input(settings):
    with pytest.raises(DataError, match=r"no column 'W'\. Did you mean 'w'\?"):
        require_passed(verdict_on(**settings))


def test_a_ceiling_that_is_met_exactly_passes():
    frame = pd.DataFrame({"y": range(10), "x": [NAN] * 7 + [1, 2, 3]})
    study = Study.parse({"formula": "y ~ x", "columns": {"x": {"max_missing": 0.7}}})
    for great_expectations in (False, True):
        assert not failures(validate(frame, study, great_expectations=great_expectations))


@pytest.mark.parametrize(("levels", "event"), [(None, "good"), (["good", "bad"], "bad")])
def test_the_event_level_is_stated(levels, event):
    verdict = verdict_on({"y": ["bad", "good", "good", None]}, family="binomial", columns={"y": {"levels": levels}})
    (said,) = verdict.events
    assert f"the chance that 'y' is {event!r}" in said.message


def test_the_example_passes_its_own_rules(tmp_path):
    verdict = validate(loan_book(), load_study(write_example(tmp_path)), great_expectations=True)
    assert verdict.tidy()["passed"].all()
    assert {"unique_key", "missing_shares", "bounds", "levels", "outcome"} < set(verdict.tidy()["check"])
    files = encode(verdict)
    assert decode(Verdict, lambda name: bytes(files[name])) == verdict


def test_the_quick_route_never_imports_great_expectations():
    script = (
        "import sys, gapfit.validation as v, gapfit.example as e, gapfit.study as s;"
        "study = s.Study.parse({'formula': e.FORMULA, 'variants': ['listwise']});"
        "v.require_passed(v.validate(e.loan_book(50), study, great_expectations=False));"
        "assert 'great_expectations' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
