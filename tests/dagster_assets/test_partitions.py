"""Segments and periods as Dagster's partitions."""

from datetime import UTC, datetime

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagster_assets.project import everything, failure_of, key, launched, metadata, ticker
from dagster_gapfit import alert_sensor, build_definitions
from dagster_gapfit.partitions import partition_key, partition_of
from gapfit import load_model, load_study
from gapfit.study import Partition
from small_study import table, write_study

ODD = "a|b, [c]/d..."
PERIODS = {"column": "opened", "start": "2024-01-01", "window": 2}


@pytest.fixture
def lasting(tmp_path):
    """Schedules and sensors open their instance anew, which one in memory does not allow."""
    with dg.instance_for_test() as instance:
        yield instance


def month(first, rows=200):
    first = pd.Timestamp(first)
    return table(first.month, rows).assign(opened=first + pd.to_timedelta(np.arange(rows) % 28, "D"))


def scheduled(definitions, instance, *day):
    context = dg.build_schedule_context(
        instance, datetime(*day, tzinfo=UTC), repository_def=definitions.get_repository_def()
    )
    return [
        request.partition_key
        for request in definitions.resolve_schedule_def("small_schedule").evaluate_tick(context).run_requests
    ]


@given(st.text("ab .|,[]%/\\'\"\n2é", min_size=1).filter(str.strip), st.sampled_from([None, "2024-03-01"]))
def test_any_segment_has_a_key_that_dagster_takes(name, period):
    study = load_study({"formula": "y ~ x", "segments": "g", **({"periods": PERIODS} if period else {})})
    partition = Partition(segment=name, period=period)
    written = partition_key(partition)
    assert partition_of(study, written) == partition
    own = dg.StaticPartitionsDefinition([written.rpartition("|")[2]])
    dg.MultiPartitionsDefinition({"segment": own, "other": own})  # which refuses some characters


def test_segments_are_found_and_trained_apart_and_each_scores_its_rows(tmp_path, lasting):
    book = pd.concat([table(0).assign(g="north"), table(1).assign(g=ODD), table(2, 20).assign(g="tiny")])
    book.to_csv(tmp_path / "data.csv", index=False)
    keys = {"segments": "g", "variants": ["mean"], "min_rows": 100, "sensor": True, "score": "data.csv"}
    study, got = write_study(tmp_path, **keys), {}

    @dg.asset(ins={"pooled": dg.AssetIn(key("pooled")), "model": dg.AssetIn(key("model"))})
    def reader(pooled: pd.DataFrame, model) -> None:
        got.update(pooled=pooled, model=model)

    definitions = dg.Definitions.merge(build_definitions(study), dg.Definitions([reader]))
    find, retrain = (ticker(definitions, f"small_{name}_changed", lasting) for name in ("segments", "source"))
    assert retrain() == [] and [len(find()), len(find())] == [1, 0]
    assert launched(definitions, "find_segments", lasting).success
    results = {
        r.partition_key: launched(definitions, "retrain", lasting, partition_key=r.partition_key) for r in retrain()
    }
    assert [result.success for result in results.values()] == [True, True, False] and retrain() == []
    assert "20 rows" in failure_of(results["tiny"]) and set(load_model(study)) == {"north", ODD}

    scored = launched(definitions, "score", lasting)
    assert (
        metadata(scored, "dagster/row_count") == {"scores": 400}
        and metadata(scored, "Rows with no model")["scores"] == 20
    )
    assert load_model(study)["north"].release.provenance.sha256 in metadata(scored, "Champions")["scores"]
    everything(definitions, lasting, reader.key)
    assert set(got["pooled"]["partition_segment"]) == set(got["model"]) == {"north", ODD}
    # A run of one later step finds its own segment's data, though another segment was read since.
    again = launched(definitions, "retrain", lasting, partition_key="north", asset_selection=[key("pooled")])
    assert metadata(again, "gapfit/version")["pooled"] == metadata(results["north"], "gapfit/version")["pooled"]


def test_a_period_loads_only_its_window_and_a_backfill_keeps_the_champion(tmp_path, instance):
    loaded, sent = [], []

    class Months(dg.IOManager):
        def handle_output(self, context, obj): ...

        def load_input(self, context):
            loaded.append(list(context.asset_partition_keys))
            return {first: month(first) for first in context.asset_partition_keys}

    book = dg.AssetSpec("book", partitions_def=dg.MonthlyPartitionsDefinition("2023-12-01"))
    source = {"asset": "book", "partitions": "window"}
    study = write_study(tmp_path, source=source, periods=PERIODS, variants=["mean"], schedule="0 3 1 * *")
    host = dg.Definitions([book], resources={"io_manager": Months()}, sensors=[alert_sensor(sent.append)])
    definitions = dg.Definitions.merge(build_definitions(study), host)
    assert scheduled(definitions, instance, 2024, 1, 1, 3) == []
    assert scheduled(definitions, instance, 2024, 4, 1, 3) == ["2024-03-01"]
    newer, older = (launched(definitions, "retrain", instance, partition_key=f"2024-0{n}-01") for n in (3, 1))
    assert loaded == [["2024-02-01", "2024-03-01"], ["2023-12-01", "2024-01-01"]]
    assert [metadata(r, "gapfit/action")["model"] for r in (newer, older)] == ["published", "backfilled"]
    ticker(definitions, "gapfit_alerts", instance)()
    assert load_model(study).version == "v1" and sent == []


def test_segments_and_periods_together(tmp_path, lasting):
    book = pd.concat([month(f"2024-0{n}-01", 300) for n in (1, 2, 3)])
    book.assign(g=["north", ODD] * 450).to_csv(tmp_path / "data.csv", index=False)
    study = write_study(tmp_path, segments="g", periods=PERIODS, variants=["mean"], schedule="0 3 1 * *")
    definitions = build_definitions(study)
    assert scheduled(definitions, lasting, 2024, 4, 1, 3) == []
    launched(definitions, "find_segments", lasting)
    odd, north = scheduled(definitions, lasting, 2024, 4, 1, 3)
    assert north == "2024-03-01|north" and launched(definitions, "retrain", lasting, partition_key=odd).success
    assert {name: model.release.census.n_rows for name, model in load_model(study).items()} == {ODD: 300}
