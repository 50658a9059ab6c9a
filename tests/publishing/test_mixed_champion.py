"""A mixed model through the gates, where a challenger knows groups that the champion has never met."""

import numpy as np
import pandas as pd
import pytest

import gapfit

STUDY = {"formula": "y ~ x + (1 | branch)", "family": "gaussian"}


@pytest.fixture(scope="module")
def loans():
    rng, branch = np.random.default_rng(0), np.repeat(np.arange(120), 10)
    frame = pd.DataFrame({"loan_id": range(1200), "branch": branch, "x": rng.normal(size=1200)})
    return frame.assign(y=frame["x"] + 2 * rng.normal(size=120)[branch] + rng.normal(size=1200) / 2)


@pytest.mark.parametrize("predicts", ["known", "new"])
def test_new_groups_and_more_rows_of_old_ones_are_ordinary_change(desk, loans, predicts):
    study, first = STUDY | {"comparison": {"predicts": predicts}}, loans[loans["branch"] < 80]
    for rows in (first[first["loan_id"] % 10 < 6], first, loans):
        desk.train(rows, **study)
        assert desk.registry.history[-1].action == "published", desk.registry.history[-1].reason
    scores = gapfit.load_model(desk.path).score(pd.DataFrame({"branch": [119, 500], "x": 0.0}))
    assert scores["flags"].tolist() == ["", "branch: new group, so its effect is zero"]


@pytest.mark.parametrize(
    ("broken", "said"),
    [(lambda branch: branch + 1000, "was recoded"), (lambda branch: np.roll(branch, 50), "misaligned")],
)
def test_a_broken_group_column_is_held(desk, loans, broken, said):
    desk.train(loans, **STUDY)
    desk.train(loans.assign(branch=broken(loans["branch"])), **STUDY)
    assert desk.registry.history[-1].action == "held" and said in desk.registry.history[-1].reason


def test_a_run_writes_the_group_effects_and_reports_them(desk, loans, command):
    desk.write(loans[:200], **STUDY)
    assert command("run", "study.yaml", "--out", "out").status == 0
    effects = pd.read_csv(desk.folder / "out" / "group_effects.csv")
    assert effects["level"].tolist() == list(range(20)) and effects["credibility"].between(0.9, 1).all()
    assert "Effects of the groups" in (desk.folder / "out" / "report.html").read_text()
