"""Stores that released versions wrote must open for ever. The one in `format1` is never written again."""

import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.graph.runs import Run
from gapfit.graph.stages import stage_graph
from gapfit.publishing.promotion import publish
from gapfit.store import Store

FROZEN = Path(__file__).with_name("format1")


@pytest.fixture
def location(tmp_path):
    return shutil.copytree(FROZEN / "store", tmp_path / "store")


@pytest.fixture
def study(location):
    """The settings that made it, as its model's manifest has them."""
    settings = json.loads((location / "studies/loans/models/v1/manifest.json").read_text())["settings"]
    return gapfit.load_study(settings | {"name": "loans", "store": location, "simulation": {"repetitions": 2}})


def stored(study):
    store = Store(study.store, study.name)
    versions = store.manifest("models", "v1").inputs
    return {name: store.load(name, versions[name], resolve_name(s.result)) for name, s in stage_graph(study).items()}


def test_its_model_gives_the_scores_that_it_gave(location):
    rows, model = pd.read_csv(FROZEN / "scored.csv"), gapfit.load_model(location)
    for variant in ("informative", "listwise", "mean", "chained"):
        np.testing.assert_allclose(model.score(rows, variant)["prediction"], rows[variant], rtol=1e-12)


def test_every_stage_opens(study):
    results, expected = stored(study), pd.read_csv(FROZEN / "coefficients.csv")
    pd.testing.assert_frame_equal(results["pooled"].coefficients[list(expected)], expected, rtol=1e-12)
    assert results["imputed/chained"].fills["income"].shape == (2, results["raw"].frame["income"].isna().sum())


def test_its_champion_meets_a_new_challenger(study):
    grown = pd.concat([stored(study)["raw"].frame, gapfit.example.loan_book(450, seed=2)[300:]], join="inner")
    run = Run(study.model_copy(update={"variants": {"informative": {}}, "simulation": None}))
    run.read_source(grown)
    for name in list(run.stages)[1:-1]:
        run.materialize(name)
    assert "150 new rows" in publish(run).reason
