"""Stores that released versions wrote must open for ever. Those in `format<n>` are never written again."""

import hashlib
import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DamagedError
from gapfit.graph.runs import Run
from gapfit.graph.stages import stage_graph
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import promote
from gapfit.store import Store, digest
from gapfit.store.migrations import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1), ids="format{}".format)
def frozen(request):
    return Path(__file__).with_name(f"format{request.param}")


@pytest.fixture
def location(frozen, tmp_path):
    return shutil.copytree(frozen / "store", tmp_path / "store")


@pytest.fixture
def study(location):
    """The settings that made it, as its model's manifest has them."""
    settings = json.loads((location / "studies/loans/models/v1/manifest.json").read_text())["settings"]
    settings.pop("chosen", None)
    return gapfit.load_study(settings | {"name": "loans", "store": location, "simulation": {"repetitions": 2}})


def stored(study):
    store = Store(study.store, study.name)
    versions = store.manifest("models", "v1").inputs
    stages = stage_graph(study)
    assert stages.keys() - versions.keys() <= {"effects"}  # which came with format 4
    return {name: store.load(name, version, resolve_name(stages[name].result)) for name, version in versions.items()}


def test_its_model_gives_the_scores_that_it_gave(frozen, location):
    rows, model = pd.read_csv(frozen / "scored.csv"), gapfit.load_model(location)
    for variant in ("informative", "listwise", "mean", "chained"):
        np.testing.assert_allclose(model.score(rows, variant)["prediction"], rows[variant], rtol=1e-12)


def test_every_stage_opens(frozen, study):
    results, expected = stored(study), pd.read_csv(frozen / "coefficients.csv", dtype={"variant": TEXT, "term": TEXT})
    pd.testing.assert_frame_equal(results["pooled"].coefficients[list(expected)], expected, rtol=1e-12)
    assert results["imputed/chained"].fills["income"].shape == (2, results["raw"].frame["income"].isna().sum())


def test_its_champion_meets_a_new_challenger(frozen, study, location):
    grown = pd.concat([stored(study)["raw"].frame, gapfit.example.loan_book(450, seed=2)[300:]], join="inner")
    run = Run(study.model_copy(update={"variants": {"informative": {}}, "simulation": None}))
    run.read_source(grown)
    for name in list(run.stages)[1:-1]:
        run.materialize(name)
    assert "150 new rows" in publish(run).reason
    promote(run.store, "v2")
    home = location / "studies/loans"
    written = (location / "format.json", home / "registry.json", home / "models/v2/manifest.json")
    assert [json.loads(path.read_text())["format"] for path in written] == [FORMAT] * 3  # which release 0.1.0 refuses
    promote(run.store, "v1")
    test_its_model_gives_the_scores_that_it_gave(frozen, location)


def test_reading_it_changes_nothing(frozen, location):
    gapfit.load_model(location)
    assert json.loads((location / "format.json").read_text()) == {"format": int(frozen.name.removeprefix("format"))}


def rewrite(location, file, path, change):
    """Change one object in a file of the model, with the checksum and the seal that a writer would have given it."""
    folder = location / "studies/loans/models/v1"
    source = next(folder.glob("result-*")) if file == "result" else next(location.rglob(file))
    fields = inner = json.loads(source.read_text())
    for key in path:
        inner = inner[key]
    change(inner)
    if file == "result":
        checksum = hashlib.sha256((text := json.dumps(fields)).encode()).hexdigest()
        (folder / f"result-{checksum[:12]}.json").write_text(text)
        rewrite(location, "v1/manifest.json", ["checksums"], lambda sums: sums.update({"result.json": checksum}))
    else:
        source.write_text(json.dumps(({"seal": digest(fields)} if fields.pop("seal", None) else {}) | fields))


PLACES = [
    ("result", [], "optimism"),
    ("result", ["scorers", "mean"], "exposure"),
    ("result", ["scorers", "mean", "coding", "parts", 0], "fill"),
    ("v1/manifest.json", [], "provisional"),
    ("registry.json", [], "champion"),
    ("registry.json", ["history", 0], "run"),
]


@pytest.mark.parametrize(("file", "path", "field"), PLACES)
def test_a_missing_field_is_an_error_though_it_has_a_default(location, file, path, field):
    rewrite(location, file, path, lambda fields: fields.pop(field))
    with pytest.raises(DamagedError, match=rf"\.{field} is missing"):
        gapfit.load_model(location)


@pytest.mark.parametrize(
    ("file", "path"),
    [*(place[:2] for place in PLACES), *(("result", ["scorers", "mean", key]) for key in ("model", "params"))],
)
def test_an_unknown_field_is_an_error(location, file, path):
    rewrite(location, file, path, lambda fields: fields.update(surprise=1))
    with pytest.raises(DamagedError, match="surprise"):
        gapfit.load_model(location)
