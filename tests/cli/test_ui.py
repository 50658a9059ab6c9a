"""`gapfit ui`, in a real browser."""

import re

import psutil
from playwright.sync_api import expect

from small_study import gapfit_command, skip_trimmings, write_data
from ui_driver import browser_page, gapfit_ui, wait_for

RUNS = "{ runsOrError { ... on Runs { results { runId status } } } }"
ASSETS = "{ assetNodes { assetKey { path } staleStatus assetMaterializations(limit: 1) { runId } } }"


def test_the_ui_shows_a_run_materializes_all_and_stops_on_ctrl_c(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skip_trimmings(monkeypatch)
    write_data(tmp_path)
    assert gapfit_command(capsys, "run", "data.csv", "--formula", "y ~ .", "--variant", "mean").status == 0

    def fresh_from(run):
        assets = server.graphql(ASSETS)["assetNodes"]
        found = {(asset["staleStatus"], asset["assetMaterializations"][0]["runId"]) for asset in assets}
        return len(assets) == 10 and found == {("FRESH", run["runId"])}

    def ended():
        runs = server.graphql(RUNS)["runsOrError"]["results"]
        return len(runs) == 2 and runs[0]["status"] in ("SUCCESS", "FAILURE") and runs[0]

    with gapfit_ui(tmp_path) as server:
        (first,) = server.graphql(RUNS)["runsOrError"]["results"]
        assert first["status"] == "SUCCESS" and fresh_from(first)
        write_data(tmp_path, seed=1)
        with browser_page() as page:
            page.goto(f"{server.url}/locations/gapfit/jobs/data_retrain/runs")
            page.get_by_text(first["runId"][:8]).wait_for()
            page.goto(re.search(r"http://\S+", server.output)[0])
            for name in ("validated", "mean"):
                page.get_by_text(name, exact=True).first.wait_for()
            page.get_by_role("button", name="Materialize all").click()
            second = wait_for(ended, pause=1)
            page.goto(f"{server.url}/runs/{second['runId']}")
            expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=60_000)
        assert second["status"] == "SUCCESS" and fresh_from(second)
        assert len(list(tmp_path.glob(".gapfit/studies/data/report/*"))) == 2

        family = psutil.Process(server.process.pid).children(recursive=True)
        listening = {c.laddr.ip for child in family for c in _listeners(child)}
        assert listening == {"127.0.0.1"}
        assert server.interrupt() == 0 and "Traceback" not in server.output
        wait_for(lambda: not any(map(_alive, family)), 30)


def _listeners(process):
    try:
        return [connection for connection in process.net_connections() if connection.status == psutil.CONN_LISTEN]
    except psutil.NoSuchProcess:
        return []


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
