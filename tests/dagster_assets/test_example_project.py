"""The example project, whose IO manager needs a pandas below 3."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

from dagster_assets.project import everything, key

HOST = Path(__file__).parents[2] / "examples" / "host_project"


@pytest.fixture
def definitions(tmp_path, monkeypatch):
    pytest.importorskip("dagster_duckdb_pandas")
    monkeypatch.syspath_prepend(shutil.copytree(HOST, tmp_path / "host", ignore=shutil.ignore_patterns("out")))
    from lending.definitions import defs

    yield defs()
    for name in [name for name in sys.modules if name.partition(".")[0] == "lending"]:
        del sys.modules[name]


def test_it_trains_on_duckdb_and_hands_on_its_scores_and_its_champion(definitions, instance):
    dg.Definitions.validate_loadable(definitions)
    months = {"dagster/asset_partition_range_start": "2025-01-01", "dagster/asset_partition_range_end": "2026-02-01"}
    everything(definitions, instance, key("loans", "warehouse"), tags=months)
    everything(definitions, instance, key("applications", "warehouse"))
    for job, partition in (("default_risk_retrain", "2026-01-01"), ("default_risk_score", None)):
        definitions.resolve_job_def(job).execute_in_process(instance=instance, partition_key=partition)
    definitions.resolve_job_def("loan_size_find_segments").execute_in_process(instance=instance)
    assert instance.get_dynamic_partitions("loan_size_segments") == ["mortgage", "own", "rent"]
    assert definitions.load_asset_value(key("model", "default_risk")).release.census.n_rows == 12 * 300
    everything(definitions, instance, key("coefficients", "risk"))
    scores, terms = (
        definitions.load_asset_value(each, python_type=pd.DataFrame)
        for each in (key("scores", "default_risk"), key("coefficients", "risk"))
    )
    assert scores["prediction"].count() == 300 and set(terms["partition_period"]) == {"2026-01-01"}
    if find_spec("mlflow"):
        runs = [everything(definitions, instance, key("registered_model", "risk")) for _ in range(2)]
        made = [run.get_asset_materialization_events()[0].materialization for run in runs]
        assert [each.metadata["MLflow version"].value for each in made] == [1, 1]
