from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapfit.publishing.baseline import Baseline
from gapfit.publishing.drift import drift_checks
from gapfit.publishing.shifts import Reference
from gapfit.study import ColumnSettings
from gapfit.study.operations import DriftSettings
from gapfit.table import Column, Table
from outside import data, reference


def checks(training, new, **declared):
    columns = {name: Column.learn(name, training[name], ColumnSettings(**declared.get(name, {}))) for name in training}
    baseline = Baseline.learn(Table.encode(training, columns), list(columns))
    return compare(baseline, Table.encode(new, columns))


def compare(baseline, table):
    """The checks that need no model, for which one that reads no column will do."""
    scorer = SimpleNamespace(columns=table.columns, predictors=())
    shares, _, patterns, values = drift_checks(
        Reference(baseline), {"rows": baseline.recount(table)}, DriftSettings(), scorer
    )
    return shares, patterns, values


def with_holes(rows, share):
    return pd.DataFrame({"x": np.where(np.arange(rows) < round(rows * share), np.nan, np.arange(rows) % 7)})


@pytest.mark.parametrize(
    ("before", "rows", "after", "blocks"),
    [
        (0.21, 300, 0.9, True),
        (0.21, 20, 0.9, True),
        (0.21, 300, 0.0, True),
        (0.20, 5000, 0.30, True),
        (0.21, 100_000, 0.29, False),  # significant, but small
        (0.21, 100, 0.32, False),  # large, but not significant
        (0.0, 5, 1.0, False),  # a few first-time holes
    ],
)
def test_only_a_large_and_significant_shift_blocks(before, rows, after, blocks):
    shares, *others = checks(with_holes(5000, before), with_holes(rows, after))
    assert shares.blocking and shares.passed != blocks
    assert shares.message.startswith("x is missing") == blocks
    assert not any(check.blocking for check in others)


def test_small_batches_do_not_trip_the_checks_by_chance(book):
    frame = book.drop(columns=["loan_id", "default"])
    columns = {name: Column.learn(name, frame[name], ColumnSettings()) for name in frame}
    table, rng = Table.encode(frame, columns), np.random.default_rng(0)
    baseline = Baseline.learn(table, list(columns))
    batches = (table.take(rng.integers(len(frame), size=size)) for size in [1, 5, 20, 50, 100] * 120)
    passed = [[c.passed for c in compare(baseline, b)] for b in batches]
    assert (len(passed) - np.sum(passed, axis=0)).max() <= 4  # 0.6 are due at the stated level, and 5 once in 2,500


def test_holes_that_come_together_change_the_patterns_but_no_share():
    x = with_holes(1000, 0.3)["x"].to_numpy()
    shares, patterns, _ = checks(pd.DataFrame({"x": x, "z": x[::-1]}), pd.DataFrame({"x": x, "z": x}))
    assert shares.passed and not patterns.passed
    assert patterns.metrics["pattern changed, % of rows"] == pytest.approx(60)


def test_a_structural_blank_is_no_hole():
    def people(married):
        flags = (np.arange(1000) < married).astype(float)
        return pd.DataFrame({"married": flags, "spouse": np.where(flags, 40.0, np.nan)})

    assert checks(people(800), people(200), spouse={"applies_when": "married == 1"})[0].passed
    assert not checks(people(800), people(200))[0].passed


@pytest.mark.parametrize("quarter", ["q1", "q2", "q3", "q4"])
def test_value_drift_matches_r_and_only_warns(quarter):
    expected = reference("hmeq_drift")["quarters"][quarter]["psi"]
    shares, patterns, values = checks(data("hmeq").dropna().drop(columns="BAD"), data(f"hmeq_{quarter}"))
    assert shares.passed and patterns.passed and not values.blocking
    for name, index in expected.items():
        assert values.metrics[f"psi of {name} in rows"] == pytest.approx(index, rel=1e-6)
    named = {name for name in data("hmeq") if f"of {name} have" in values.message}
    assert named == {name for name, index in expected.items() if index >= 0.1}


@given(st.lists(st.sampled_from([np.nan, np.inf, 0.0, 1.0, 2.0]), max_size=40), st.integers(0, 40))
def test_counts_add_up_over_batches(values, cut):
    columns = {"x": Column("x"), "c": Column("c", "categorical", ("a", "b", "c"))}

    def table(cells):
        return Table(columns, {"x": np.array(cells), "c": np.array(cells)}, len(cells))

    baseline = Baseline.learn(table([0.0, 1.0, np.nan, 2.0]), ["x", "c"])
    assert baseline.recount(table(values[:cut])) + baseline.recount(table(values[cut:])) == baseline.recount(
        table(values)
    )
