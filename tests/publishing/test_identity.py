"""A person's choice outlasts everything but a real change of data or settings.

In the frozen study, v1 was trained on `policies.csv` and v2 on `policies_grown.csv`, and a person promoted v1.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pydantic import create_model

import gapfit
from gapfit.design import learning
from gapfit.graph import loading
from gapfit.imputation import METHODS, method_named
from gapfit.imputation.base import Job
from gapfit.publishing import challenger, identity, promotion
from gapfit.publishing.registry import promote
from gapfit.study import ColumnSettings, Study

FROZEN = Path(__file__).parents[1] / "store/families1"
KEYS = json.loads((FROZEN / "studies.json").read_text())["rolled_back"] | {"name": "rolled_back"}
FIRST = pd.read_csv(FROZEN / "policies.csv", dtype=str, keep_default_na=False)
GROWN = pd.read_csv(FROZEN / "policies_grown.csv", dtype=str, keep_default_na=False)

SAME_NUMBERS = [
    {},
    {"seed": 0, "errors": "model", "variants": {"informative": {"method": "informative"}, "mean": {}}},
    {"link": "logit", "variants": {"informative": {"fit": "ml"}, "mean": {}}},
    {"columns": KEYS["columns"] | {"age": {"type": "numeric", "max_missing": 0.9, "min": 0}}},
    {"seed": 7, "comparison": {"folds": 3}, "min_rows": 5, "drift": {"psi": 0.2}},
    {"formula": "lapsed~area+age+log(value)+garage+garage_size"},
    {"variants": ["listwise", "informative"]},
    {"variants": {"coded": {"method": "informative"}}, "publish": {}},
    {"errors": "robust"},
]


@pytest.fixture
def rerun(desk):
    shutil.copytree(FROZEN / "store/studies/rolled_back", desk.folder / ".gapfit/studies/rolled_back")
    return lambda rows=GROWN, **keys: desk.train(rows, **KEYS | keys)


def upgrade(monkeypatch):
    """Other code, whose informative coding fits other slopes and whose imputers draw other fills."""
    for module in (identity, promotion):
        monkeypatch.setattr(module, "code_version", lambda: "later")
    build, stream = challenger.build_scorer, Job.stream

    def moved(*arguments):
        scorer = build(*arguments)
        return type(scorer)(**vars(scorer) | {"params": scorer.params * 1.001})

    monkeypatch.setattr(challenger, "build_scorer", moved)
    monkeypatch.setattr(Job, "stream", lambda *arguments: stream(*arguments).spawn(1)[0])


def change_options(monkeypatch, name, **fields):
    method = method_named(name)
    options = create_model("Later", __base__=method.options, **fields)
    monkeypatch.setitem(METHODS, name, type(method)(**vars(method) | {"options": options}))


@pytest.fixture
def frozen_fills(monkeypatch):
    """Fill `log(value)` with its own mean, as the frozen versions did, so that a run gives their very numbers."""
    with_fill = learning.with_fill
    monkeypatch.setattr(learning, "with_fill", lambda part, observed, *_: with_fill(part, observed))


def test_stored_versions_are_known_again(rerun, frozen_fills):
    found = [(each.action, each.version, each.champion) for each in (rerun(), rerun(FIRST), rerun())]
    assert found == [("unchanged", "v2", "v1"), ("unchanged", "v1", "v1"), ("unchanged", "v2", "v1")]


def test_a_rollback_outlasts_another_fill_and_the_champions_twin(rerun):
    found = [(each.action, each.version, each.champion) for each in (rerun(), rerun(FIRST), rerun())]
    assert found == [("held", "v3", "v1"), ("published", "v4", "v4"), ("held", "v3", "v4")]


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("keys", SAME_NUMBERS)
def test_a_rollback_outlasts_settings_that_move_no_prediction(rerun, monkeypatch, keys, upgraded):
    if upgraded:
        upgrade(monkeypatch)
    for decision in (rerun(**keys), rerun(**keys)):
        assert decision.champion == "v1" and "A person chose v1 over v2" in decision.reason
        assert decision.version == "v3" or not upgraded


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_rollback_outlasts_new_options(rerun, frozen_fills, monkeypatch, upgraded):
    new = {"novelty": (int, 3)}
    columns = (dict[str, create_model("Column", __base__=ColumnSettings, **new)], {})
    monkeypatch.setattr(loading, "Study", create_model("Later", __base__=Study, columns=columns, **new))
    change_options(monkeypatch, "informative", **new)
    if upgraded:
        upgrade(monkeypatch)
    assert gapfit.load_study(KEYS).columns["value"].novelty == 3
    decision = rerun()
    assert (decision.version, decision.champion) == ("v3" if upgraded else "v2", "v1")


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"rows": GROWN[:-1]},
        {"rows": GROWN.assign(age=["50", *GROWN["age"][1:]])},
        {"link": "probit"},
        {"formula": KEYS["formula"].replace("log(value)", "sqrt(value)")},
        {"publish": {"variant": "mean"}},
    ],
)
def test_a_real_change_is_a_new_challenger(rerun, monkeypatch, keys, upgraded):
    if upgraded:
        upgrade(monkeypatch)
    decision = rerun(**keys)
    assert decision.version == "v3" and "person" not in decision.reason


@pytest.mark.parametrize("format_1", [False, True])
@pytest.mark.parametrize(
    ("options", "held"),
    [({}, True), ({"iterations": 10}, True), ({"iterations": 4}, True), ({"iterations": 2}, False), ({"m": 3}, False)],
)
def test_a_rollback_outlasts_a_rewritten_imputer_with_another_default(desk, book, monkeypatch, format_1, options, held):
    change_options(monkeypatch, "chained", iterations=(int, 10))
    with monkeypatch.context() as patch:
        if format_1:  # which did not record the settings that were chosen
            manifest = promotion.Manifest

            def without_chosen(stage, version, inputs=(), settings=(), run=None):
                return manifest(stage, version, dict(inputs), dict(settings) | {challenger.CHOSEN: None}, run)

            patch.setattr(promotion, "Manifest", without_chosen)
        for rows in (600, 800):
            desk.train(book[:rows], variants={"chained": {"m": 2}}, comparison={"folds": 2})
    promote(desk.store, "v1")
    upgrade(monkeypatch)
    change_options(monkeypatch, "chained", iterations=(int, 4))
    decision = desk.train(book[:800], variants={"chained": {"m": 2} | options}, comparison={"folds": 2})
    assert decision.version == "v3" and ("A person chose v1 over v2" in decision.reason) == held
