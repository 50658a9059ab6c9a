"""Segments and periods as Dagster's partitions."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagster_assets.project import everything, failure_of, key, launched, metadata, ticker
from dagster_gapfit import GapfitTranslator, alert_sensor, build_definitions
from dagster_gapfit.partitions import partition_key, partition_of
from gapfit import load_model, load_study
from gapfit.errors import StudyError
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


def scheduled(definitions, instance, *day, zone=UTC):
    moment, schedule = datetime(*day, tzinfo=zone), definitions.resolve_schedule_def("small_schedule")
    with dg.build_schedule_context(instance, moment, repository_def=definitions.get_repository_def()) as context:
        return [request.partition_key for request in schedule.evaluate_tick(context).run_requests]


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
        metadata(scored, "dagster/row_count") == {"scores": 420}
        and metadata(scored, "Rows with no model")["scores"] == 20
    )
    origins = metadata(scored, "Champions' origins")["scores"]
    assert origins["north"]["sha256"] == load_model(study)["north"].release.provenance.sha256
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
    schedule = {"cron": "0 3 1 * *", "timezone": "Europe/London"}
    study = write_study(tmp_path, source=source, periods=PERIODS, variants=["mean"], schedule=schedule)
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


@pytest.mark.parametrize(
    ("zone", "schedule", "periods"),
    [
        ("Asia/Tokyo", {"timezone": "Asia/Tokyo"}, {}),
        ("Europe/London", {"timezone": "Europe/London"}, {}),
        ("America/New_York", {}, {"timezone": "America/New_York"}),
    ],
)
def test_a_schedule_trains_the_period_that_has_just_ended_in_any_zone(tmp_path, instance, zone, schedule, periods):
    study = write_study(tmp_path, periods=PERIODS | periods, schedule={"cron": "0 0 1 * *", **schedule})
    definitions = build_definitions(study)
    assert definitions.resolve_schedule_def("small_schedule").execution_timezone == zone
    assert scheduled(definitions, instance, 2024, 7, 1, zone=ZoneInfo(zone)) == ["2024-06-01"]


@pytest.mark.parametrize(
    ("zone", "cron", "way_out"),
    [
        ("Europe/London", "0 3 1 * *", None),
        ("America/New_York", "@monthly", None),
        ("Asia/Tokyo", "0 9-17/2 1 * *", None),
        ("Europe/London", "@monthly", "at 1:00 or later"),
        ("Asia/Tokyo", "0 12,3 1 * *", "at 9:00 or later"),
    ],
)
def test_a_window_keeps_its_upstreams_zone_under_any_schedule_that_waits_for_it(tmp_path, zone, cron, way_out):
    source, schedule = {"asset": "book", "partitions": "window"}, {"cron": cron, "timezone": zone}
    study = write_study(tmp_path, source=source, periods=PERIODS, schedule=schedule)
    if way_out:
        with pytest.raises(StudyError, match=rf"periods\.timezone is UTC.*{way_out}"):
            load_study(study)
        return
    loaded = load_study(load_study(study))
    assert (loaded.periods.timezone, loaded.schedule.timezone) == ("UTC", zone)
    assert (
        loaded.periods.latest(datetime(2024, 7, 1, loaded.schedule.first_hour, tzinfo=ZoneInfo(zone))) == "2024-06-01"
    )


def test_neither_an_experiment_nor_a_new_spelling_changes_what_is_retrained(tmp_path, lasting):
    def write(name, *segments):
        table().assign(g=[*segments] * 100).to_csv(tmp_path / name, index=False)

    write("data.csv", "north", "south"), write("other.csv", "x", "y")
    definitions = build_definitions(write_study(tmp_path, segments="g", variants=["mean"], schedule="@daily"))
    launched(definitions, "find_segments", lasting)
    write("data.csv", "NORTH", "south")
    launched(definitions, "find_segments", lasting)
    assert launched(definitions, "find_segments", lasting, {"source": "other.csv"}).success
    assert sorted(lasting.get_dynamic_partitions("small_segments")) == ["NORTH", "south"]
    assert sorted(scheduled(definitions, lasting, 2024, 4, 1)) == ["NORTH", "south"]
    # Once it has run, a segment keeps its key, also where another store would spell it anew.
    assert launched(definitions, "retrain", lasting, partition_key="south").success
    write("data.csv", "NORTH", "SOUTH")
    assert launched(definitions, "find_segments", lasting, {"store": str(tmp_path / "other")}).success
    assert sorted(lasting.get_dynamic_partitions("small_segments")) == ["NORTH", "south"]


def test_an_upstream_that_is_partitioned_by_another_time_cannot_give_a_window(tmp_path, instance):
    class Late(dg.IOManager):
        def handle_output(self, context, obj): ...

        def load_input(self, context):
            return pd.concat([month("2024-01-01"), month("2024-02-01")])  # as loaded in February and March

    book = dg.AssetSpec("book", partitions_def=dg.MonthlyPartitionsDefinition("2023-12-01"))
    study = write_study(tmp_path, source={"asset": "book", "partitions": "window"}, periods=PERIODS, variants=["mean"])
    definitions = dg.Definitions.merge(
        build_definitions(study), dg.Definitions([book], resources={"io_manager": Late()})
    )
    said = failure_of(
        launched(definitions, "retrain", instance, partition_key="2024-03-01", asset_selection=[key("raw")])
    )
    assert "'opened' is in the month from 2024-01-01" in said and "Remove `partitions: window`" in said


def test_an_upstream_without_partitions_gives_its_window_too(tmp_path, instance):
    @dg.asset
    def book() -> pd.DataFrame:
        return pd.concat([month(f"2024-0{n}-01") for n in (1, 2, 3)], ignore_index=True)

    study = write_study(tmp_path, source={"asset": "book", "partitions": "window"}, periods=PERIODS, variants=["mean"])
    host = dg.Definitions([book], resources={"io_manager": dg.InMemoryIOManager()})
    definitions = dg.Definitions.merge(build_definitions(study), host)
    everything(definitions, instance, partition_key="2024-03-01")
    assert load_model(study).release.census.n_rows == 400


def test_a_database_keeps_each_partition_once(tmp_path, instance):
    database = str(tmp_path / "db.duckdb")
    manager = pytest.importorskip("dagster_duckdb_pandas").DuckDBPandasIOManager(database=database)
    columns = {"partition_expr": {"segment": "partition_segment", "period": "partition_period"}}

    class Written(GapfitTranslator):
        def get_asset_spec(self, data):
            own = data.spec.with_io_manager_key("db").merge_attributes(metadata=columns)
            return own if data.stage == "raw" else data.spec

    pd.concat([month("2024-01-01"), month("2024-02-01")]).assign(g=ODD).to_csv(tmp_path / "data.csv", index=False)
    study = write_study(tmp_path, segments="g", periods=PERIODS, variants=["mean"])
    host = dg.Definitions(resources={"db": manager})
    definitions = dg.Definitions.merge(build_definitions(study, translator=Written()), host)
    launched(definitions, "find_segments", instance)
    for period in ("2024-01-01", "2024-02-01", "2024-01-01"):
        part = partition_key(Partition(segment=ODD, period=period))
        assert launched(definitions, "retrain", instance, partition_key=part, asset_selection=[key("raw")]).success
    with pytest.importorskip("duckdb").connect(database) as connection:
        counts = "select count(*) from small.raw group by partition_period order by partition_period"
        assert connection.execute(counts).fetchall() == [(200,), (400,)]
