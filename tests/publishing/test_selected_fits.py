"""A fit that shows no standard errors still meets the rule on changed coefficients."""

import pytest

from selection_tables import FORMULA, table

KEYS = {"formula": FORMULA, "key": None}


@pytest.mark.parametrize("fit", ["lasso", "stepwise"])
def test_a_dropped_column_that_starts_to_leak_is_held(desk, fit):
    rows = table(n=1600)
    desk.train(rows[:1400], **KEYS, variants=[fit])
    assert desk.train(rows[:1500], **KEYS, variants=[fit]).action == "published"
    decision = desk.train(rows.eval("noise = noise + y - y.mean()"), **KEYS, variants=[fit])
    assert decision.action == "held" and "coefficient of noise" in decision.reason


def test_another_penalty_is_no_recoding(desk):
    rows = table(n=1500)
    desk.train(rows, **KEYS, variants={"ridge": {"fit": {"penalty": 10}}})
    assert desk.train(rows, **KEYS, variants={"ridge": {"fit": {"penalty": 0.001}}}).action == "published"
