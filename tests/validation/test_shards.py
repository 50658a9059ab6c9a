"""The verdict and the profile's counts are of every row, whatever the shards."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapfit
from gapfit.core import limits
from gapfit.errors import LimitError
from gapfit.ingest import apply_rules, dealt
from gapfit.study import Study
from gapfit.validation import validate, with_values

ROWS = 24
COLUMNS = {
    "x": {"min": 0, "max_missing": 0.1},
    "job": {"levels": ["a", "b", "rare"]},
    "pay": {"applies_when": "job != 'rare'", "max_missing": 0.05},
    "third": {"derived": "x / 3"},
}
FAULTS = {"id": "k0", "y": 2, "x": -1.5, "job": "other", "pay": np.nan, "third": 9.0, "w": 0.0}


def table():
    n = np.arange(ROWS)
    columns = {"id": [f"k{row}" for row in n], "y": 1 * (n == 9), "x": 3.0 * n + (n == 20), "w": 1.0}
    frame = pd.DataFrame(columns | {"job": np.where(n == 4, "rare", "a"), "pay": np.where(n == 4, np.nan, n)})
    return frame.assign(third=(frame["x"] / 3).round(2))


def both(frame, shard_rows, **keys):
    study = Study.parse({"variants": ["listwise"], "shard_rows": shard_rows, **keys})
    whole = apply_rules(frame, study.columns, key=study.key)
    return study, whole, dealt(whole, study)


@settings(max_examples=10)
@given(
    faults=st.lists(st.tuples(st.sampled_from(sorted(FAULTS)), st.integers(1, ROWS - 1)), max_size=8),
    outcome=st.sampled_from(["y", "I(y > 0)"]),
    shard_rows=st.sampled_from([5, 12]),
)
def test_any_shard_rows_gives_the_same_verdict(faults, outcome, shard_rows):
    frame = table()
    for name, row in faults:
        frame.loc[row, name] = FAULTS[name]
    keys = {"formula": f"{outcome} ~ x", "family": "binomial", "key": "id", "weights": "w", "min_rows": 20}
    study, whole, shards = both(frame, shard_rows, columns=COLUMNS, **keys)
    rows = 2 * np.arange(ROWS)  # as in a partition
    verdict = validate(shards, study, great_expectations=False, rows=rows)
    assert verdict == validate(whole, study, great_expectations=False, rows=rows)
    assert faults or all(check.passed for check in verdict.checks)
    message = "\n".join(check.message for check in verdict.checks)
    assert with_values(message, shards, study, rows) == with_values(message, whole, study, rows)


SUITE = [
    ("expect_column_values_to_be_between", {"column": "x", "max_value": 55}, False),
    ("expect_column_values_to_be_between", {"column": "x", "min_value": 1, "mostly": 0.95}, True),
    ("expect_column_values_to_be_unique", {"column": "id"}, False),
    ("expect_column_values_to_be_increasing", {"column": "x"}, True),
    ("expect_column_sum_to_be_between", {"column": "x", "min_value": 829, "max_value": 829}, True),
    (
        "expect_column_max_to_be_between",
        {"column": "x", "max_value": 12, "row_condition": 'col("job") == "rare"'},
        True,
    ),
    ("expect_table_row_count_to_equal", {"value": ROWS}, True),
    ("expect_table_column_count_to_equal", {"value": 7}, True),
]


@pytest.mark.filterwarnings("ignore:.*(row_condition|condition_parser):DeprecationWarning")
def test_great_expectations_judges_every_row_or_says_that_it_cannot(tmp_path, monkeypatch):
    parser = {"condition_parser": "great_expectations"}
    items = [
        {"type": kind, "kwargs": given | parser if "row_condition" in given else given} for kind, given, _ in SUITE
    ]
    (path := tmp_path / "suite.json").write_text(json.dumps({"expectations": items}))
    frame = table().replace({"id": {"k23": "k0"}})
    keys = {"formula": "y ~ x", "key": "id", "columns": {"x": {"max": 68}}, "suite": str(path)}
    study, whole, shards = both(frame, 12, **keys)
    verdict = validate(shards, study, great_expectations=True)
    assert verdict == validate(whole, study, great_expectations=False)
    assert [result.passed for result in verdict.results if result.check == "user_suite"] == [row[2] for row in SUITE]
    assert {check.name for check in verdict.checks if not check.passed} == {"unique_key", "bounds", "user_suite"}
    monkeypatch.setattr(limits, "_WORTH_CHECKING", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 100)
    with pytest.raises(LimitError, match="all 24 rows at once for the suite's 'expect_column_values_to_be_between'"):
        validate(shards, study, great_expectations=False)


@pytest.mark.parametrize("shard_rows", [40, 150])
def test_the_profile_counts_every_row_and_says_what_uses_a_sample(shard_rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.where(rng.random((300, 11)) < 0.2, np.nan, rng.normal(size=(300, 11)))).add_prefix("x")
    frame["job"], frame.loc[::50, "x0"] = np.where(frame.index == 299, "rare", "a"), -9
    columns = {"x0": {"missing_codes": {-9: "refused"}}, "x1": {"applies_when": "job != 'rare' and x2 > 0"}}
    whole, shards = (gapfit.profile(frame, columns=columns, shard_rows=rows) for rows in (300, shard_rows))
    for name in ("n_rows", "n_complete", "incomplete", "monotone", "n_patterns", "patterns", "pattern_counts"):
        np.testing.assert_equal(getattr(shards, name), getattr(whole, name))
    for name in ("both_missing", "correlation", "gap_map", "block_starts", "rows", "tokens", "reasons"):
        np.testing.assert_array_equal(getattr(shards, name), getattr(whole, name))
    counts = ["missing", "not_applicable", "influx", "outflux"]
    pd.testing.assert_frame_equal(shards.columns[counts], whole.columns[counts])
    assert "of all 300 rows. The tests" in shards.verdict and "sample" not in whole.verdict
    assert [event.kind for event in shards.events] == ["sample"]
