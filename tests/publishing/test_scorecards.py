import duckdb
import pandas as pd

import gapfit
from gapfit.graph.stages import in_memory
from gapfit.report.summaries import summarize

KEYS = {"variants": ["informative", "scorecard"], "publish": {"variant": "scorecard"}}


def test_a_published_scorecard_scores_with_points_and_reasons_everywhere(desk, book, command):
    study = desk.write(book[:1_500], score={"path": "loans.csv", "reasons": 2}, **KEYS)
    assert command("run", "study.yaml", "--out", "out").status == 0
    model = gapfit.load_model(desk.path)
    expected, table = model.score(book[:1_500], reasons=2), model.scorer().points_table()
    assert "debt_to_income is missing" in set(expected["reason_1"])
    assert model.contributions(book[:9]).columns.tolist() == ["Intercept", *model.scorer().predictors]
    written = pd.read_csv("out/scorecard.csv").drop(columns="variant")
    pd.testing.assert_frame_equal(written, table, check_dtype=False)
    rated = pd.read_csv("out/relativities.csv")
    assert set(rated["variant"]) == {"informative"} and "debt_to_income[Missing]" in set(rated["term"])

    assert command("score", "loans.csv", "--out", "scores.parquet").status == 0
    for path in ("scores.parquet", next(desk.folder.glob("**/studies/*/scores.parquet"))):
        found = pd.read_parquet(path)[["points", "reason_1", "reason_2"]]
        assert found.to_numpy().tolist() == expected[found.columns].to_numpy().tolist()
    sql = command("export", "--sql", "--points").out
    assert duckdb.sql(f"SELECT {sql} AS points FROM 'loans.csv'").df()["points"].tolist() == expected["points"].tolist()

    page, summary = (desk.folder / "out/report.html").read_text(), summarize("fits/scorecard", in_memory(study))
    assert "Being blank adds" in page
    assert all(text in page and text in summary.markdown["Points"] for text in table["bin"])
