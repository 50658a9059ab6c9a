"""What the command line costs against importing Dagster and pandas, and what each feature costs.

    python -m benchmarks.interfaces [commands] [features]

`gapfit run` executes the Dagster job, so its times are Dagster's too.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gapfit
from benchmarks.tables import SHARED
from gapfit.example import FORMULA, loan_book
from gapfit.imputation import METHODS
from gapfit.models import FAMILIES
from gapfit.validation import validate

GAPFIT = str(Path(sys.executable).with_name("gapfit"))


def _seconds(action: Callable[[], Any], repeats: int = 1) -> float:
    """The least wall time of some repeats."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def _command(folder: str, *arguments: Any, **environment: str) -> None:
    subprocess.run(arguments, cwd=folder, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)


def commands() -> None:
    """Wall time, on hmeq."""
    with tempfile.TemporaryDirectory() as folder:
        run = partial(
            _command,
            folder,
            GAPFIT,
            "run",
            SHARED / "data" / "hmeq.csv",
            "--formula",
            "BAD ~ .",
            "--family",
            "binomial",
        )

        def afresh(**environment: str) -> None:
            shutil.rmtree(Path(folder, ".gapfit"), ignore_errors=True)
            run(**environment)

        unit = _seconds(partial(_command, folder, sys.executable, "-c", "import dagster, pandas"), 5)
        rows = {
            "`gapfit --help`": (_seconds(partial(_command, folder, GAPFIT, "--help"), 5), "0.5"),
            "The first run ever, with compilation": (_seconds(partial(afresh, NUMBA_CACHE_DIR=f"{folder}/numba")), ""),
            "A first run": (_seconds(afresh, 2), "20"),
            "An unchanged rerun": (_seconds(run, 3), "5"),
        }
    print(f"The import takes {unit:.2f} s.\n\n| command | seconds | imports | target |\n|---|---|---|---|")
    for name, (seconds, target) in rows.items():
        print(f"| {name} | {seconds:.2f} | {seconds / unit:.2f} | {target} |")


def _features(loans: pd.DataFrame, folder: str) -> dict[str, Callable[[], Any]]:
    right = "income + age + debt_to_income + purpose + home"
    models = loans.assign(
        size=loans["loan_amount"], grade=np.digitize(loans["credit_score"], [620, 700]), event=loans["default"]
    )
    outcomes = {"binomial": "default", "ordinal": "grade", "multinomial": "grade", "pca": ""}
    outcomes |= dict.fromkeys(("poisson", "negative_binomial", "tweedie"), "late_payments")
    study = gapfit.load_study({"formula": FORMULA, "family": "binomial", "key": "loan_id"})
    example = partial(gapfit.analyze, loans, FORMULA, family="binomial")
    scorers = {name: example(variants=[name]).scorer(name) for name in ("informative", "mcmc")}
    for ending, write in (("csv", loans.to_csv), ("csv.gz", loans.to_csv), ("parquet", loans.to_parquet)):
        write(f"{folder}/loans.{ending}", index=False)
    loans.rename(columns={"default": "bad"}).to_stata(f"{folder}/loans.dta", write_index=False)
    Path(folder, "study.yaml").write_text(
        f"source: loans.parquet\nformula: {FORMULA}\nfamily: binomial\nkey: loan_id\n"
    )

    def method(name: str) -> None:
        formula = "income ~ age + debt_to_income + purpose" if name == "heckman" else f"size ~ {right}"
        gapfit.analyze(models, formula, variants=[name]).tidy()

    def family(name: str) -> None:
        roles = {"event": "event"} if name in ("cox", "weibull") else {}
        gapfit.analyze(
            models, f"{outcomes.get(name, 'size')} ~ {right}", family=name, variants=["chained"], **roles
        ).tidy()

    command = partial(_command, folder, GAPFIT)
    return {
        **{f"read {end}": partial(gapfit.read, f"{folder}/loans.{end}") for end in ("csv", "csv.gz", "parquet", "dta")},
        "profile": lambda: example().profile(),
        "expectations": partial(validate, loans, study, great_expectations=True),
        "design": lambda: example().design(),
        **{f"method {name}": partial(method, name) for name in METHODS},
        **{f"chained with {name}": partial(family, name) for name in FAMILIES if name != "gaussian"},
        "comparison": lambda: example().comparison(),
        "everything, with the report": lambda: example().report(),
        **{f"score {name}": partial(scorer.score, loans) for name, scorer in scorers.items()},
        "`gapfit profile`": partial(command, "profile", "loans.csv"),
        "`gapfit run --force`": partial(command, "run", "study.yaml", "--force"),
        "`gapfit score`": partial(command, "score", "study.yaml", "loans.csv", "--out", "scores.csv"),
    }


def features() -> None:
    """Wall seconds on the example loan book, with default settings; a method's include its fits and pooling."""
    sizes, columns = (2_000, 100_000), []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            actions = _features(loan_book(rows, seed=1), folder)
            columns.append({name: _seconds(action, 2 if rows == sizes[0] else 1) for name, action in actions.items()})
    print(f"| feature | {' | '.join(f'{rows:,} rows' for rows in sizes)} |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.2g}' for column in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["commands", "features"])
    for part in parser.parse_args().parts:
        {"commands": commands, "features": features}[part]()
        print(flush=True)
