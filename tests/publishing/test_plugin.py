"""gapfit inside a host's Dagster project, and under the real daemon."""

import shutil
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

HOST = Path(__file__).parents[2] / "examples" / "host_project"
FINISHED = dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE])


def metadata(result, *key):
    events = result.get_asset_materialization_events()
    found = next(event.materialization for event in events if list(event.asset_key.path) == list(key))
    return {name: entry.value for name, entry in found.metadata.items()}


def evaluations(result, asset):
    return {c.check_name: c for c in result.get_asset_check_evaluations() if c.asset_key.path[-1] == asset}


@pytest.fixture
def host(tmp_path, monkeypatch):
    shutil.copytree(HOST, tmp_path / "host")
    monkeypatch.syspath_prepend(tmp_path / "host")
    yield tmp_path / "host"
    for name in [name for name in sys.modules if name.partition(".")[0] == "lending"]:
        del sys.modules[name]


def test_two_studies_join_the_example_project(host):
    from lending.definitions import defs

    definitions = defs()
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    loans = dg.AssetKey(["warehouse", "loans"])
    assert {key.to_user_string() for key in graph.get(loans).child_keys} == {"default_risk/raw", "loan_size/raw"}
    assert not list(host.rglob(".gapfit"))

    instance, sensor = dg.DagsterInstance.ephemeral(), definitions.resolve_sensor_def("default_risk_source_changed")
    context = dg.build_sensor_context(instance=instance, definitions=definitions)
    assert "not been materialized" in sensor.evaluate_tick(context).skip_message

    # The host's own job: its multiprocess executor and its IO manager, which would refuse anything but a table.
    everything = definitions.resolve_implicit_global_asset_job_def()
    assert everything.executor_def.name == "multiprocess"
    assert everything.execute_in_process(instance=instance, asset_selection=[loans]).success
    tick = sensor.evaluate_tick(context)
    assert len(tick.run_requests) == 1
    again = dg.build_sensor_context(instance=instance, definitions=definitions, cursor=tick.cursor)
    assert not sensor.evaluate_tick(again).run_requests

    result = everything.execute_in_process(instance=instance)
    assert sorted(path.name for path in (host / "out").iterdir()) == [
        "warehouse__applications.parquet", "warehouse__loans.parquet",
    ]  # fmt: skip
    scores = pd.read_parquet(metadata(result, "default_risk", "scores")["dagster/uri"])
    assert len(scores) == 300 and set(scores["model_version"]) == {"v1"}
    assert metadata(result, "loan_size", "model")["Champion"] == "v1 (chained)"

    def lineage(term, *stage):
        deps = metadata(result, "default_risk", *stage)["dagster/column_lineage"].deps_by_column[term]
        return {("/".join(dep.asset_key.path[1:]), dep.column_name) for dep in deps}

    term = "debt_to_income Is Missing"
    assert lineage(term, "design") == {("raw", "debt_to_income")}
    assert lineage(term, "fits", "informative") == {("design", term)}
    assert lineage(term, "model") == {("fits/informative", term), ("raw", "debt_to_income")}
    assert r"| home | home\[own\] | home\[own\] |" in metadata(result, "default_risk", "model")["Column lineage"]

    # The launchpad's overrides change the versions of what depends on them, and of nothing else.
    job, versions = definitions.resolve_job_def("loan_size_retrain"), []
    for config in ({"m": 3}, {"m": 3, "seed": 1}):
        run_config = {"resources": {"gapfit_loan_size": {"config": config}}}
        overridden = job.execute_in_process(instance=instance, run_config=run_config)
        assert metadata(overridden, "loan_size", "design")["gapfit/reused"]
        assert metadata(overridden, "loan_size", "fits", "chained")["Fits"] == 3
        versions.append(metadata(overridden, "loan_size", "model")["gapfit/challenger"])
    assert versions == ["v2", "v3"]


def test_definitions_load_with_no_data(desk):
    desk.write(schedule={"cron": "0 3 * * mon", "timezone": "Asia/Tokyo"}, sensor=True, score="new.csv")
    definitions = build_definitions(desk.path)
    dg.Definitions.validate_loadable(definitions)
    (schedule,), (sensor,) = definitions.schedules, definitions.sensors
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * mon", "Asia/Tokyo")
    assert "loans.csv" in sensor.evaluate_tick(dg.build_sensor_context(definitions=definitions)).skip_message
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
