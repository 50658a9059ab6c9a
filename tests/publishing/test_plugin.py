"""Retraining and scoring under Dagster, and under its real daemon."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

import gapfit
from dagster_gapfit import build_definitions
from gapfit.errors import StudyError
from ui_driver import started, wait_for

FINISHED = dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE])


def metadata(result, *key):
    events = result.get_asset_materialization_events()
    found = next(event.materialization for event in events if list(event.asset_key.path) == list(key))
    return {name: entry.value for name, entry in found.metadata.items()}


def evaluations(result, asset):
    return {c.check_name: c for c in result.get_asset_check_evaluations() if c.asset_key.path[-1] == asset}


def test_definitions_load_with_no_data(desk):
    desk.write(schedule={"cron": "0 3 * * mon", "timezone": "Asia/Tokyo"}, sensor=True, score="new.csv")
    definitions = build_definitions(desk.path)
    dg.Definitions.validate_loadable(definitions)
    (schedule,), (sensor,) = definitions.schedules, definitions.sensors
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * mon", "Asia/Tokyo")
    with pytest.raises(dg.Failure, match=r"loans\.csv"):
        sensor.evaluate_tick(dg.build_sensor_context(definitions=definitions))
    bare = build_definitions(desk.path, publish=False)
    names = {key.path[-1] for key in bare.resolve_all_asset_keys()}
    assert not bare.schedules and not bare.sensors and not names & {"model", "scores"}
    assert [path.name for path in desk.folder.iterdir()] == ["study.yaml"]


@pytest.mark.parametrize(
    ("schedule", "advice"),
    [
        ("weekly", "five fields"),
        ("0 25 * * *", "no hour"),
        ("0 3 * * */0", "no day of the week"),
        ("0 3 30 2 *", "In schedule"),
        ({"cron": "@daily", "timezone": "Europe/Londres"}, "no time zone"),
    ],
)
def test_a_wrong_schedule_is_refused_on_load(desk, schedule, advice):
    with pytest.raises(StudyError, match=advice):
        build_definitions(desk.write(schedule=schedule))


def test_blocked_scores_fail_the_run_and_leave_the_last_file(desk, book):
    book[5000:].to_csv(desk.folder / "new.csv", index=False)
    desk.train(book[:2000], score="new.csv")
    job = build_definitions(desk.path).resolve_job_def("loans_retrain")

    def score():
        return job.execute_in_process(asset_selection=[dg.AssetKey(["loans", "scores"])], raise_on_error=False)

    out = Path(metadata(score(), "loans", "scores")["dagster/uri"])
    good = out.read_bytes()
    book[5000:].assign(income=None).to_csv(desk.folder / "new.csv", index=False)
    result = score()
    assert not result.success and not result.get_asset_materialization_events() and out.read_bytes() == good
    shares = evaluations(result, "scores")["missing_share_drift"]
    assert not shares.passed and shares.metadata["missing % of income in rows"].value == 100


def test_the_sensor_follows_a_query_from_a_to_b_and_back(desk):
    source = {"query": "SELECT * FROM loans", "connection": f"sqlite:///{desk.folder / 'book.db'}"}
    definitions = build_definitions(desk.write(source=source, sensor=True))
    cursor, requests = None, []
    for value in (1, 1, 2, 1):
        with closing(sqlite3.connect(desk.folder / "book.db")) as database:
            pd.DataFrame({"x": [value, None]}).to_sql("loans", database, if_exists="replace")
        tick = definitions.sensors[0].evaluate_tick(dg.build_sensor_context(cursor=cursor, definitions=definitions))
        cursor = tick.cursor
        requests.append([request.run_key for request in tick.run_requests])
    assert requests == [[None], [], [None], [None]]  # the daemon would skip a run key that came again


def test_the_daemon_retrains_on_schedule_and_when_the_source_changes(desk, book):
    home, small = desk.folder / "home", {"formula": "age ~ income", "family": "gaussian", "variants": ["mean"]}
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    desk.write(book[:200], **small, name="timed", schedule={"cron": "* * * * *", "timezone": "Asia/Tokyo"})
    desk.path.rename(desk.folder / "timed.yaml")
    desk.write(**small, sensor=True, sensor_interval=1)
    (desk.folder / "place.py").write_text(
        "from dagster_gapfit import build_definitions\ndefs = build_definitions('study.yaml', 'timed.yaml')"
    )
    daemon = [Path(sys.executable).with_name("dagster-daemon"), "run", "-f", "place.py"]
    with dg.DagsterInstance.from_config(str(home)) as instance, started(daemon, desk.folder, {"DAGSTER_HOME": home}):

        def finished(tag, count):
            runs = wait_for(lambda: [run for run in instance.get_runs(FINISHED) if tag in run.tags][count - 1 :], 240)
            assert all(run.is_success for run in instance.get_runs(FINISHED)), runs

        finished("dagster/sensor_name", 1)
        book[:220].to_csv(desk.folder / "next.csv", index=False)
        (desk.folder / "next.csv").replace(desk.folder / "loans.csv")
        finished("dagster/sensor_name", 2)
        finished("dagster/schedule_name", 1)
    assert [record.champion for record in desk.registry.history] == ["v1", "v2"]
    assert gapfit.load_model(desk.folder / "timed.yaml").release.census.n_rows in (200, 220)
