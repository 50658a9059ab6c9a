"""Actual against expected: totals over an exposure balance, and a model that does not is held."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.models.tweedie import Tweedie
from gapfit.publishing import challenger

FROZEN = Path(__file__).parents[1] / "store/families1"
PREMIUM = {"formula": "cost ~ x", "family": "tweedie", "power": 1.6, "exposure": "years", "key": None}


@pytest.fixture(scope="module")
def policies():
    """As in real books, a claim cuts the exposure short."""
    rng = np.random.default_rng(0)
    x, term = rng.normal(size=1500), rng.uniform(0.2, 1, 1500)
    claim = rng.exponential(np.exp(-0.4 * x))
    claimed = (claim < term) * 1
    rows = {"x": x, "years": np.minimum(claim, term), "claimed": claimed, "cost": claimed * rng.gamma(4, 100, 1500)}
    return pd.DataFrame(rows).assign(days=np.ceil(5 * np.minimum(claim, term)))


@pytest.mark.parametrize("fit", ["ml", "stepwise", {"kind": "lasso", "penalty": 1e-6}, "tree"])
def test_every_fit_takes_a_total_as_its_rate_weighted_by_the_exposure(policies, fit):
    keys = {"family": "tweedie", "power": 1.6, "variants": {"v": {"method": "informative", "fit": fit}}}
    total = gapfit.analyze(policies, "cost ~ x", exposure="years", **keys).scorer("v").score(policies)["prediction"]
    rate = gapfit.analyze(policies, "I(cost / years) ~ x", weights="years", **keys).scorer("v").score(policies)
    assert total.sum() == pytest.approx(policies["cost"].sum(), rel=0.02)
    if fit != "tree":  # whose leaves count rows by their weights
        np.testing.assert_allclose(total, rate["prediction"] * policies["years"], rtol=1e-4)


def test_a_premium_that_does_not_balance_is_held(desk, policies, monkeypatch):
    monkeypatch.setattr(Tweedie, "exposure_power", 0.0)  # an offset alone
    decision = desk.train(policies, **PREMIUM)
    assert (decision.action, decision.champion) == ("held", None)
    assert "does not balance" in decision.reason


@pytest.mark.parametrize(
    "keys",
    [
        PREMIUM,
        {"formula": "cost ~ x", "family": "quantile", "tau": 0.3},
        {"formula": "days ~ x", "family": "ordinal"},
        {"formula": "days ~ x", "family": "cox", "event": "claimed"},
        {"formula": "years ~ x", "family": "weibull", "event": "claimed"},
    ],
)
def test_a_sound_model_passes_and_a_shifted_one_does_not(desk, policies, keys, monkeypatch):
    run = desk.ready(policies, **keys | {"key": None, "comparison": {"folds": 2}})
    assert challenger.Challenger(run).doubt is None
    build = challenger.build_scorer

    def shifted(*arguments):
        scorer = build(*arguments)
        nuisance = {name: value * (4 if "hazard" in name else 1) for name, value in scorer.nuisance.items()}
        step = 300 if keys["family"] == "quantile" else 1.0
        return replace(
            scorer, params=scorer.params + step * (np.array(scorer.terms) != "Log(scale)"), nuisance=nuisance
        )

    monkeypatch.setattr(challenger, "build_scorer", shifted)
    assert "does not balance" in challenger.Challenger(run).doubt


def test_a_premium_of_the_first_release_waits_for_a_person(desk):
    shutil.copytree(FROZEN / "store/studies/tweedie", desk.folder / ".gapfit/studies/tweedie")
    keys = json.loads((FROZEN / "studies.json").read_text())["tweedie"] | {"variants": ["informative"]}
    rows = pd.read_csv(FROZEN / "policies.csv", dtype=str, keep_default_na=False)
    decision = desk.train(rows, name="tweedie", **keys)
    assert decision.action == "held" and "weight for the exposure changed from none to years ** 0.6" in decision.reason
