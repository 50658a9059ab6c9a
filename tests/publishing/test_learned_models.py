"""A model with no coefficients is published, traced, gated and rolled back as any other."""

import numpy as np
import pytest

import gapfit
from gapfit.publishing.audit import diff, explain
from gapfit.publishing.exports import model_sql

pytestmark = pytest.mark.filterwarnings("ignore::gapfit.GapfitWarning")

VARIANTS = {"informative": {}, "boosted": {"fit": {"trees": 50, "max_depth": 2, "learning_rate": 0.2}}}
KEYS = {"variants": VARIANTS, "comparison": {"folds": 2}}


def test_a_rollback_between_a_linear_and_a_boosted_version(desk, book, command):
    rows, new = book[:2_000], book[-300:]

    def champion():
        model = gapfit.load_model(desk.path)
        return model.scorer().kind, model.score(new)["prediction"].tolist()

    desk.train(rows, **KEYS, publish={"variant": "informative"})
    linear = champion()
    desk.train(rows, **KEYS, publish={"variant": "boosted"})
    assert command("promote", desk.path, "v2").status == 0
    boosted = champion()
    assert (linear[0], boosted[0]) == ("linear", "boosted") and linear[1] != boosted[1]
    for version, expected in {"v1": linear, "v2": boosted}.items():
        assert command("promote", desk.path, version).status == 0
        assert champion() == expected

    first, second = (gapfit.load_model(desk.path, version=version) for version in ("v1", "v2"))
    assert explain(second, "income")["Terms of boosted"].to_numpy().tolist() == [["income", "income"]]
    assert ["kind of model", "linear", "boosted"] in diff(first, second)["Data and model"].to_numpy().tolist()
    desk.train(rows, **KEYS, publish={"variant": "boosted"})
    assert list(desk.registry.versions) == ["v1", "v2"]


def test_a_changed_effect_holds_a_boosted_challenger(desk, book):
    keys = KEYS | {"publish": {"variant": "boosted"}}
    desk.train(book, **keys)
    desk.train(book.assign(credit_score=np.roll(book["credit_score"], 1)), **keys)
    assert desk.registry.champion == "v1"
    assert "credit_score under informative" in desk.registry.history[-1].reason


def test_a_published_tree_is_what_sql_exports(desk, book):
    keys = KEYS | {"variants": {"informative": {}, "tree": {"fit": {"leaves": 3}}}, "publish": {"variant": "tree"}}
    desk.train(book[:500], **keys)
    assert model_sql(gapfit.load_model(desk.path))[0] == "tree"


def test_a_champion_that_remembers_its_rows_tells_rewritten_ones_from_new_ones(desk, book):
    keys = KEYS | {"variants": {"boosted": {"fit": {"trees": 60, "max_depth": 6, "learning_rate": 0.15}}}}
    desk.train(rows := book[:2_000], **keys)
    rewritten = desk.train(rows.assign(credit_score=np.roll(rows["credit_score"], 1)), **keys)
    assert rewritten.action == "held" and "rewritten or misaligned" in rewritten.reason
    assert desk.train(book[2_000:4_000], **keys).action == "published"


def test_another_model_than_the_one_that_scores_is_exported_only_by_name(desk, book, command):
    desk.train(book[:500], **KEYS, publish={"variant": "boosted"})
    refused = command("export", "--sql", "--out", "model.sql")
    assert refused.status and "--variant: 'informative'" in refused.text and not (desk.folder / "model.sql").exists()
    assert "CASE" in command("export", "--sql", "--variant", "informative").out


def test_no_other_model_stands_for_a_variant_that_the_study_names(desk, book):
    variants = {"informative": {}, "mean": {}}
    desk.train(book[:300], **KEYS | {"variants": variants}, publish={"variant": "mean"})
    assert model_sql(gapfit.load_model(desk.path))[0] == "mean"


def test_with_no_key_and_no_coefficients_a_misaligned_main_predictor_is_held(desk, book):
    keys = {"key": None, "variants": ["scorecard"], "formula": "default ~ signal + second"}
    rng = np.random.default_rng(0)
    rows = book[:2_400].assign(signal=rng.normal(size=2_400), second=rng.normal(size=2_400))
    rows["default"] = 1 * (2 * rows["signal"] + 3 * rows["second"] + rng.logistic(size=2_400) > 3)
    desk.train(rows[:2_000], **keys)
    misaligned = desk.train(rows.assign(signal=np.roll(rows["signal"], 1)), **keys)
    assert misaligned.action == "held" and "rewritten or misaligned" in misaligned.reason
    sound = desk.train(rows, **keys)
    assert sound.action == "published", sound.reason


@pytest.mark.parametrize(
    ("before", "after", "rows"), [("both", "both", 1_100), ("linear", "both", 1_100), ("linear", "tree", 1_000)]
)
def test_a_better_kind_of_model_is_no_leak(desk, book, before, after, rows):
    curved = book.assign(x=(x := np.random.default_rng(0).normal(size=len(book))), default=1 * (abs(x) > 1.2))
    linear, tree = {"informative": {}}, {"tree": {"fit": {"leaves": 3}}}
    variants, keys = {"linear": linear, "tree": tree, "both": linear | tree}, KEYS | {"formula": "default ~ x"}
    desk.train(curved[:1_000], **keys | {"variants": variants[before]}, publish={"variant": "informative"})
    decision = desk.train(curved[:rows], **keys | {"variants": variants[after]}, publish={"variant": "tree"})
    assert decision.action == "published", decision.reason


def test_a_leak_that_only_the_better_kind_of_model_finds_is_held(desk, book):
    keys = KEYS | {"formula": "default ~ x", "variants": {"informative": {}, "tree": {"fit": {"leaves": 3}}}}
    rows = book[:1_000].assign(x=np.random.default_rng(0).normal(size=1_000))
    desk.train(rows, **keys, publish={"variant": "informative"})
    leaked = rows.assign(default=1 * (abs(rows["x"]).rank(pct=True) > 1 - rows["default"].mean()))
    assert "suspiciously better" in desk.train(leaked, **keys, publish={"variant": "tree"}).reason
