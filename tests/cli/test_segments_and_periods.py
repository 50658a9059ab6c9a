"""The commands on a study with segments and periods."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from small_study import table, write_study


def test_a_year_in_two_segments_beside_a_broken_one(gapfit):
    rows = table(rows=900).assign(region=["A/B c", "Süd", "broken"] * 300, day=np.repeat(["2024-01", "2024-02"], 450))
    rows = rows.astype({"x": object})
    rows.loc[2, "x"], rows.loc[3, "region"] = "tbd", None
    rows.to_csv("data.csv", index=False)
    rows[rows["x"] != "tbd"].to_csv("new.csv", index=False)
    periods = {"column": "day", "start": "2024-01-01"}
    write_study(Path.cwd(), variants=["informative"], segments="region", periods=periods, score="new.csv")

    ended = gapfit("run", "study.yaml", "--out", "out")
    assert ended.status == 1 and "1 of 3 partitions failed" in ended.err and "'tbd' (data row 3)" in ended.err
    assert "'region' is blank in 1 row (data row 4)" in ended.out and "no score for 300 rows" in ended.out
    summary = pd.read_csv("out/partitions.csv").set_index("segment")
    assert summary["result"].str[:6].to_dict() == {"A/B c": "Publis", "Süd": "Publis", "broken": "Failed"}
    assert Path("out", summary["folder"]["Süd"], "report.html").exists() and "tbd" not in summary["why"]["broken"]
    ended = gapfit("run", "study.yaml", "--segment", "süd", "--period", "2024-01")
    assert ended.status == 0 and "Stored v2 for an earlier period" in ended.out

    history = gapfit("history").out
    assert "small Süd: the champion is v1" in history and "backfilled" in history
    assert f"{hashlib.sha256(Path('data.csv').read_bytes()).hexdigest()}  {Path.cwd() / 'data.csv'}" in history
    assert "--segment" in gapfit("promote", "v2").err
    assert gapfit("promote", "v2", "--segment", "SÜD").status == gapfit("gc").status == 0
    assert "A/B c v1, Süd v2 scored 599 rows" in gapfit("score", "new.csv", "--out", "scores.csv").out
    assert pd.read_csv("scores.csv")["model_version"][:4].fillna("").tolist() == ["v1", "v2", "", "v2"]
    assert "WHEN 'Süd' THEN" in gapfit("export", "--sql").out
    assert "partition.period" in gapfit("diff", "v1", "v2", "--segment", "Süd").out
