"""`gapfit run`: its files, its exit statuses, and how it ends when it is stopped."""

import json
import subprocess
import sys

import dagster as dg
import pandas as pd

from outside import data_path
from small_study import gapfit_command, write_data, write_study
from ui_driver import GAPFIT, started, wait_for

COLUMNS = {
    "coefficients.csv": "variant, term, estimate, std_error, df, p_value, conf_low, conf_high, fmi",
    "fits.csv": "variant, n_rows, r_squared",
    "comparison.csv": "variant, rows, metric, value, std_error",
}


def stages(out):
    return {stage["name"]: stage["reused"] for stage in json.loads((out / "run.json").read_text())["stages"]}


def statuses(folder):
    with dg.DagsterInstance.from_config(str(folder / ".gapfit/dagster")) as instance:
        return [run.status.value for run in reversed(instance.get_runs())]


def test_the_home_equity_loans(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = ["--formula", "BAD ~ .", "--family", "binomial"]
    ended = gapfit_command(capsys, "run", data_path("hmeq"), *model, "--out", "out")
    assert (ended.status, ended.err) == (0, "")
    assert "For prediction: informative" in ended.out and "STEP_START" not in ended.out
    fits = pd.read_csv("out/fits.csv", index_col="variant")
    assert fits["n_rows"].to_dict() == {"listwise": 3364, "informative": 5960, "mean": 5960, "chained": 5960}
    assert fits["r_squared"][["listwise", "informative"]].round(4).tolist() == [0.2327, 0.4572]
    assert not (tmp_path / ".gapfit/studies/hmeq/models").exists()


def test_the_files_of_a_run_a_rerun_and_a_forced_run(gapfit, tmp_path):
    study = write_study(tmp_path, variants={"chained": {"m": 3}})
    for out, options in (("first", []), ("second", []), ("forced", ["--force"])):
        assert gapfit("run", study, "--out", out, *options).status == 0
    order = ["raw", "profile", "validated", "design", "imputed/chained", "fits/chained", "pooled", "comparison"]
    assert list(stages(tmp_path / "first")) == [*order, "effects", "report"]
    assert [set(stages(tmp_path / out).values()) for out in ("first", "second", "forced")] == [{False}, {True}, {False}]
    for name, columns in COLUMNS.items():
        assert ", ".join(pd.read_csv(tmp_path / "first" / name).columns).startswith(columns)
        assert len({(tmp_path / out / name).read_bytes() for out in ("first", "second", "forced")}) == 1
    assert "</html>" in (tmp_path / "second/report.html").read_text()
    assert statuses(tmp_path) == ["SUCCESS"] * 3


def test_failed_data_exits_with_1_and_leaves_no_old_results(gapfit, tmp_path):
    assert gapfit("run", write_study(tmp_path), "--out", "out").status == 0
    ended = gapfit("run", write_study(tmp_path, columns={"z": {"max_missing": 0.01}}), "--out", "out")
    assert ended.status == 1 and "missing_shares" in ended.err and "'z'" in ended.err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.json"]
    assert list(stages(tmp_path / "out")) == ["raw", "profile", "validated"]
    assert not list(tmp_path.glob(".gapfit/studies/small/leases/*"))


def test_a_failing_variant_exits_with_1_and_the_others_are_written(gapfit, tmp_path):
    write_data(tmp_path)
    variants = ["--variant", "heckman", "--variant", "mean"]
    ended = gapfit("run", "data.csv", "--formula", "y ~ .", *variants, "--out", "out", "--store", "[old] store")
    assert ended.status == 1 and "The variant 'heckman' failed" in ended.err and "Telemetry" not in ended.err
    assert set(pd.read_csv("out/coefficients.csv")["variant"]) == {"mean"}
    assert (tmp_path / "[old] store/studies/data").exists() and not (tmp_path / ".gapfit").exists()


def test_a_damaged_log_of_runs_is_named(gapfit, tmp_path):
    (tmp_path / ".gapfit/dagster/history").mkdir(parents=True)
    (tmp_path / ".gapfit/dagster/history/runs.db").write_text("not a database" * 100)
    ended = gapfit("run", write_study(tmp_path))
    assert ended.status == 2 and "Dagster cannot keep its log" in ended.err and ".gapfit/dagster" in ended.err


def test_ctrl_c_and_kill_9_leave_a_run_that_goes_on(gapfit, tmp_path):
    (tmp_path / "own.py").write_text(
        "import pathlib, time\n"
        "def fit(table):\n"
        "    while pathlib.Path('hold').exists():\n"
        "        pathlib.Path('fitting').touch()\n"
        "        time.sleep(0.05)\n"
        "    return {'mean': table['z'].mean()}, [1.0]\n"
    )
    study = write_study(tmp_path, analysis="own.py:fit", variants=["mean"])
    assert gapfit("run", study).status == 0
    for stage in ("fits", "pooled", "report"):
        (tmp_path / ".gapfit/studies/small" / stage).rename(tmp_path / stage)
    (tmp_path / "hold").touch()
    with started([*GAPFIT, "run", study], tmp_path) as running:
        wait_for((tmp_path / "fitting").exists)
        assert running.interrupt() == 130
        assert "Interrupted" in running.output and "Error" not in running.output
    (tmp_path / "fitting").unlink()
    with started([*GAPFIT, "run", study], tmp_path):  # which ends with SIGKILL
        wait_for((tmp_path / "fitting").exists)
    assert statuses(tmp_path)[-1] == "STARTED"
    (tmp_path / "hold").unlink()
    assert gapfit("run", study, "--out", "out").status == 0
    assert [name for name, was in stages(tmp_path / "out").items() if not was] == ["fits/mean", "pooled", "report"]
    assert statuses(tmp_path) == ["SUCCESS", "FAILURE", "FAILURE", "SUCCESS"]
    assert not list(tmp_path.glob(".gapfit/studies/small/leases/*"))


def test_help_imports_nothing_heavy():
    ended = subprocess.run([sys.executable, "-X", "importtime", *GAPFIT[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported and not imported & {"dagster", "pandas", "numpy", "pydantic"}
    assert ended.returncode == 0 and "profile" in ended.stdout
