"""The learners beside LightGBM's defaults on the same held-out folds, and what they cost.

    python -m benchmarks.learners accuracy [--table hmeq]... [--variant scorecard]...
    python -m benchmarks.learners speed
    python -m benchmarks.learners scorecard

It needs LightGBM, and Debian's r-cran-modeldata, r-cran-mlbench and r-cran-aer for their tables. Times are CPU seconds.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gapfit
from benchmarks.tables import SHARED
from gapfit.design.new_rows import NewRows
from gapfit.example import FORMULA, loan_book
from gapfit.fitting import FITS, Fit, Fitter
from gapfit.imputation import Options
from gapfit.models import Estimate

LEARNERS = ["tree", "boosted", "neural"]
_CAR = "~ veh_value + veh_age + veh_body + gender + area + agecat"
TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "hmeq": ("hmeq.csv", {"formula": "BAD ~ .", "family": "binomial"}),
    "attrition": ("modeldata::attrition", {"formula": "Attrition ~ .", "family": "binomial"}),
    "lending_club": ("modeldata::lending_club", {"formula": "Class ~ .", "family": "binomial"}),
    "Glass": ("mlbench::Glass", {"formula": "Type ~ .", "family": "multinomial"}),
    "airquality": ("airquality.csv", {"formula": "Ozone ~ .", "family": "gaussian"}),
    "Sacramento": ("modeldata::Sacramento", {"formula": "price ~ . - city - zip", "family": "gamma"}),
    "CPS1988": ("AER::CPS1988", {"formula": "wage ~ .", "family": "quantile", "tau": 0.9}),
    "car counts": ("car_holes.csv", {"formula": f"numclaims {_CAR}", "family": "poisson", "exposure": "exposure"}),
    "car costs": ("car_holes.csv", {"formula": f"claimcst0 {_CAR}", "family": "tweedie", "exposure": "exposure"}),
}


def _read(source: str) -> pd.DataFrame:
    package, _, name = source.rpartition("::")
    if not package:
        return pd.read_csv(SHARED / "data" / name)
    program = f"data({name}, package='{package}'); write.csv({name}, row.names=FALSE)"
    return pd.read_csv(io.BytesIO(subprocess.run(["Rscript", "-e", program], check=True, capture_output=True).stdout))


_PEERS: list[tuple[Any, tuple[str, ...], float]] = []


def _fit_lightgbm(fitter: Fitter, options: Options, workers: object) -> tuple[Estimate, ...]:
    """LightGBM with its defaults and the family's objective, as a fit. Under an exposure it starts at the mean rate."""
    import lightgbm

    problem, table = fitter.problem, fitter.table(0)
    names, response, family = problem.formula.predictors, problem.response(table), problem.study.family
    objective = {"gaussian": "l2", "binomial": "binary", "multinomial": "multiclass"}.get(family, family)
    settings = {"objective": objective, "num_threads": 1, "verbose": -1, "alpha": getattr(problem.family, "tau", 0.9)}
    settings["num_class"] = len(response.levels) if family == "multinomial" else 1
    start = 0.0 if response.offset is None else np.log(response.y.sum() / np.exp(response.offset).sum())
    rows = lightgbm.Dataset(
        np.column_stack([table[name] for name in names]),
        response.y,
        weight=np.ones(table.n_rows) * problem.family.per_exposure(response),
        init_score=None if response.offset is None else start + response.offset,
        categorical_feature=[j for j, name in enumerate(names) if table.columns[name].levels],
    )
    _PEERS.append((lightgbm.train(settings, rows), names, start))
    place = {"peer": np.array(len(_PEERS) - 1)}
    return (Estimate((), (), np.empty(0), np.empty((0, 0)), table.n_rows, table.n_rows, nuisance=place),)


def _predict_lightgbm(estimate: Estimate, design: np.ndarray, rows: NewRows) -> np.ndarray:
    model, names, start = _PEERS[int(estimate.nuisance["peer"])]
    return start + model.predict(np.column_stack([rows.table[name] for name in names]), raw_score=True, num_threads=1)


def accuracy(tables: list[str], variants: list[str]) -> None:
    """Each variant's held-out loss, with its AUC or else its actual total over the expected."""
    print(f"| Table | Family | Rows | {' | '.join(variants)} | boosted less lightgbm |")
    for name in tables:
        source, keys = TABLES[name]
        found = gapfit.analyze(_read(source), **keys, variants=variants).comparison()
        figures, cells = found.side_by_side().loc["all"], []
        for variant in variants:
            tenths = found.calibration[found.calibration["variant"] == variant]
            cells.append(found.failures.get(variant) or f"{figures[variant][found.loss_name]:.4g}")
            if "auc" in figures.index:
                cells[-1] += f" ({figures[variant]['auc']:.3f})"
            elif len(tenths):
                cells[-1] += (
                    f" ({tenths['observed'] @ tenths['n_rows'] / (tenths['predicted'] @ tenths['n_rows']):.3f})"
                )
        excess = (found.losses["boosted"] - found.losses["lightgbm"]) / found.losses["lightgbm"].mean() * 100
        cells.append(f"{excess.mean():+.1f}% ± {excess.sem():.1f}")
        print(f"| {name} | `{keys['family']}` | {len(found.losses):,} | {' | '.join(cells)} |", flush=True)


def scorecard() -> None:
    """Held-out AUC and log loss of the scorecard, the logistic regression and boosted stumps. It needs no LightGBM."""
    variants = {"scorecard": {}, "informative": {}, "stumps": {"fit": {"kind": "boosted", "max_depth": 1}}}
    tables = {name: table for name, table in TABLES.items() if table[1]["family"] == "binomial"}
    more = {
        "modeldata::credit_data": "Status",
        "modeldata::wa_churn": "churn",
        "mlbench::PimaIndiansDiabetes2": "diabetes",
    }
    for source, outcome in more.items():
        tables[source.partition("::")[2]] = (source, {"formula": f"{outcome} ~ .", "family": "binomial"})
    print(f"| Table | Rows | {' | '.join(variants)} |")
    for name, (source, keys) in tables.items():
        found = gapfit.analyze(_read(source), **keys, variants=variants).comparison()
        figures = found.side_by_side().loc["all"]
        cells = [found.failures.get(v) or f"{figures[v]['auc']:.3f} ({figures[v]['log_loss']:.4f})" for v in variants]
        print(f"| {name} | {len(found.losses):,} | {' | '.join(cells)} |", flush=True)


def _timed(action: Callable[[], Any]) -> tuple[str, Any]:
    """CPU seconds, with those of child processes, and the result."""
    began, result = sum(os.times()[:4]), action()
    return f"{sum(os.times()[:4]) - began:.2f}", result


def _command(folder: str, *arguments: str) -> None:
    command = [sys.executable, "-m", "dagster_gapfit.cli", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def speed() -> None:
    """Fitting and scoring in Python, then the commands. `gapfit run` is a Dagster run, with five folds."""
    small, long = _read("hmeq.csv"), loan_book(100_000)
    new, keys = small.sample(1_000_000, replace=True, random_state=0, ignore_index=True), TABLES["hmeq"][1]
    for variant in ["lightgbm", *LEARNERS]:
        fit = partial(gapfit.analyze, family="binomial", variants=[variant])
        warm = fit(small[:300], "BAD ~ LOAN").scorer(variant)
        warm.score(small[:9])
        found = {}
        found["fit hmeq"], scorer = _timed(lambda fit=fit, name=variant: fit(small, "BAD ~ .").scorer(name))
        found["fit 100,000"], _ = _timed(lambda fit=fit, name=variant: fit(long, FORMULA).scorer(name))
        found["score 1"], _ = _timed(partial(scorer.score, new[:1]))
        found["score a million"], _ = _timed(partial(scorer.score, new))
        if variant in ("tree", "boosted"):
            warm.contributions(small[:9])
            found["contributions"], _ = _timed(partial(scorer.contributions, new))
        if variant in LEARNERS:
            with tempfile.TemporaryDirectory() as folder:
                study = keys | {"source": str(SHARED / "data" / "hmeq.csv"), "variants": [variant]}
                Path(folder, "study.yaml").write_text(json.dumps(study))
                found["gapfit run"], _ = _timed(partial(_command, folder, "run", "study.yaml"))
                for label, rows in {"hmeq": small, "a million": new}.items():
                    rows.to_parquet(Path(folder, "new.parquet"))
                    scoring = partial(_command, folder, "score", "study.yaml", "new.parquet", "--out", "s.parquet")
                    found[f"gapfit score {label}"], _ = _timed(scoring)
                Path(folder, "study.yaml").write_text(json.dumps(study | {"score": {"path": "new.parquet"}}))
                found["scores asset, a million"], _ = _timed(partial(_command, folder, "run", "study.yaml"))
        print(variant, found, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed", "scorecard"])
    parser.add_argument("--table", action="append", choices=TABLES)
    parser.add_argument("--variant", action="append", default=[], help="Others to compare")
    asked = parser.parse_args()
    os.environ["GAPFIT_THREADS"] = "1"
    FITS["lightgbm"] = Fit("LightGBM's defaults.", _fit_lightgbm, predictor=_predict_lightgbm)
    if asked.what == "speed":
        speed()
    elif asked.what == "scorecard":
        scorecard()
    else:
        accuracy(asked.table or list(TABLES), ["informative", *LEARNERS, *asked.variant, "lightgbm"])


if __name__ == "__main__":
    main()
