"""What reasons, a scorecard and the scikit-learn estimators cost, on hmeq and on a million rows drawn from it.

    python -m benchmarks.reasons

Figures are CPU seconds. Dagster's are those of `gapfit run` with every stage reused, so that only `scores` has work.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import gapfit
from benchmarks.tables import SHARED
from gapfit.sklearn import GapfitClassifier

VARIANTS = ["informative", "scorecard"]


def _seconds(action: Callable[[], Any]) -> str:
    """CPU seconds, with those of child processes."""
    began = sum(os.times()[:4])
    action()
    return f"{sum(os.times()[:4]) - began:.2f}"


def _command(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "dagster_gapfit.cli", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def _run(folder: Path, reasons: int) -> None:
    study = {"source": str(SHARED / "data" / "hmeq.csv"), "formula": "BAD ~ .", "family": "binomial"}
    study_keys = study | {"variants": VARIANTS, "score": {"path": "new.parquet", "reasons": reasons}}
    (folder / "study.yaml").write_text(json.dumps(study_keys))
    _command(folder, "run", "study.yaml")


def _measure(rows: pd.DataFrame, folder: Path) -> dict[str, str]:
    x, y, found = rows.drop(columns="BAD"), rows["BAD"], {}
    x.to_parquet(folder / "new.parquet")
    for variant in VARIANTS:
        analysis, model = partial(gapfit.analyze, rows, "BAD ~ .", family="binomial"), GapfitClassifier(variant)
        found[f"Fit `{variant}`"] = _seconds(lambda: analysis(variants=[variant]).scorer(variant))  # noqa: B023
        found[f"Fit `{variant}` as a `GapfitClassifier`"] = _seconds(partial(model.fit, x, y))
        for reasons in (0, 4):
            found[f"Score `{variant}` in Python, {reasons} reasons"] = _seconds(
                partial(model.scorer_.score, x, reasons=reasons)
            )
    _run(folder, 0)
    for reasons in (0, 4):
        score = partial(_command, folder, "score", "new.parquet", "--out", "out.parquet", "--reasons", str(reasons))
        found[f"`gapfit score`, {reasons} reasons"] = _seconds(score)
        found[f"Dagster, {reasons} reasons"] = _seconds(partial(_run, folder, reasons))
    return found


def main() -> None:
    small = gapfit.read(SHARED / "data" / "hmeq.csv")
    large = small.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
    for variant in VARIANTS:  # imports and compiled code are not what is measured
        GapfitClassifier(variant).fit(small.drop(columns="BAD"), small["BAD"]).scorer_.score(small, reasons=1)
    with tempfile.TemporaryDirectory() as folder:
        first, second = (_measure(rows, Path(folder)) for rows in (small, large))
    print("| | 5,960 rows | 1,000,000 rows |\n|---|---|---|")
    for name in first:
        print(f"| {name} | {first[name]} | {second[name]} |")


if __name__ == "__main__":
    main()
