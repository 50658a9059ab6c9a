"""A year of monthly retraining on the home-equity loans, through the command line."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from outside import data


def test_a_year_of_monthly_retraining(desk, command):
    rng = np.random.default_rng(0)
    loans = data("hmeq").sample(frac=1, random_state=0, ignore_index=True).rename_axis("loan_id").reset_index()
    desk.write(formula="BAD ~ DEBTINC + DELINQ + CLAGE + JOB", comparison={"folds": 3})
    loans[-200:].drop(columns="BAD").to_csv("applicants.csv", index=False)

    def month(frame, champion, status=0, *options):
        frame.to_csv("loans.csv", index=False)
        said = command("run", "study.yaml", "--out", "out", *options)
        assert (said.status, desk.registry.champion) == (status, champion), said.text
        return said.text

    def scores(*options):
        assert command("score", "study.yaml", "applicants.csv", "--out", "scores.csv", *options).status == 0
        return Path("scores.csv").read_bytes()

    def stages():
        return json.loads(Path("out/run.json").read_text())["stages"]

    # January and February: a first model, then new rows.
    assert "Published v1" in month(loans[:3000], "v1")
    january = scores()
    assert "on 300 new rows" in month(loans[:3300], "v2")
    assert scores() != january

    # March: nothing changes.
    assert "No new version" in month(loans[:3300], "v2")
    assert all(stage["reused"] for stage in stages())
    assert not {"model", "scores"} & {stage["name"] for stage in stages()}

    # April and May: the feed breaks, and stays broken. The whole table's share moves by only six points.
    broken = loans[:3600].copy()
    broken.loc[(broken.index >= 3300) & (rng.random(3600) < 0.873), "DEBTINC"] = np.nan
    assert abs(broken["DEBTINC"][3300:].isna().mean() - 0.9) < 0.03
    for _ in range(2):
        assert "DEBTINC is missing in" in month(broken, "v2", 1)
        assert Path("out/report.html").exists() and Path("out/coefficients.csv").exists()
    broken[3300:].to_csv("feed.csv", index=False)
    refused = command("score", "feed.csv", "--out", "nonsense.csv")
    assert refused.status == 1 and "DEBTINC" in refused.err and not Path("nonsense.csv").exists()

    # June: the feed recovers, and April's rows are filled in.
    month(loans[:4200], "v4")

    # July: a migration scrambles the old outcomes.
    scrambled = loans[:4500].copy()
    scrambled.loc[:4199, "BAD"] = rng.permutation(scrambled["BAD"][:4200])
    assert "Held v5 back" in month(scrambled, "v4")

    # August and September: a good model, which the engineer rolls back all the same.
    month(loans[:4800], "v6")
    assert "Rolled back from v6" in command("promote", "v4").out
    assert "A person chose v4 over v6" in month(loans[:4800], "v4")

    # October: recomputing everything changes nothing either.
    assert "No new version" in month(loans[:4800], "v4", 0, "--force")
    assert not any(stage["reused"] for stage in stages())

    # November and December: new rows again.
    month(loans[:5400], "v7")
    month(loans[:5700], "v8")

    actions = [f"{record.version} {record.action}" for record in desk.registry.history]
    assert actions == [
        "v1 published", "v2 published", "v3 blocked", "v4 published", "v5 held", "v6 published", "v4 promoted",
        "v7 published", "v8 published",
    ]  # fmt: skip
    assert "the champion is v8" in command("history").text
    assert command("gc").status == 0
    assert scores("--version", "v1") == january
    assert command("promote", "study.yaml", "v1").status == 0
    assert scores() == january

    sql = command("export", "--sql").out
    in_sql = duckdb.connect().execute(f"SELECT {sql} FROM 'applicants.csv'").fetchall()
    np.testing.assert_allclose(np.ravel(in_sql), pd.read_csv("scores.csv")["prediction"], rtol=0, atol=1e-9)
