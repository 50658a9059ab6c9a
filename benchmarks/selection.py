"""`lasso` beside cv.glmnet and glum, and `stepwise` beside R's `step`, in CPU seconds on one thread.

python -m benchmarks.selection [--data FOLDER] [--glum PYTHON] [--table NAME]... [--fit lasso] [--seed 1]
python -m benchmarks.selection --interfaces [--data FOLDER] [--table NAME]...

The peers are handed gapfit's design matrix and its folds. gapfit is timed from that matrix too, and from the DataFrame.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gapfit
from benchmarks.fitters import outcome, seconds
from gapfit.design import LazyDesign
from gapfit.design.model_frame import Problem
from gapfit.fitting import Fits, Fitter, variants_of
from gapfit.imputation import Imputed

HERE = Path(__file__).parent
REAL: dict[str, dict[str, Any]] = {
    "hmeq": {"formula": "BAD ~ .", "family": "binomial"},
    "car_holes": {
        "formula": "numclaims ~ veh_value + veh_body + C(veh_age) + gender + area + C(agecat)",
        "family": "poisson",
        "exposure": "exposure",
    },
}
SIMULATED = {  # the family, the rows and the variables
    "logistic": ("binomial", 20_000, 30),
    "long": ("binomial", 50_000, 60),
    "linear": ("gaussian", 20_000, 30),
    "cox": ("cox", 5_000, 20),
    "wide": ("binomial", 300, 1_000),
}
_ONLY_LASSO = ("long", "wide")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GAPFIT_THREADS"), "1")
INTERFACES = {  # each takes study.yaml as far as its report, in a new process
    "Python": [
        "-c",
        "import gapfit, json; keys = json.load(open('study.yaml')); "
        "gapfit.analyze(gapfit.read(keys.pop('source')), **keys).report('report.html')",
    ],
    "Command line": ["-m", "dagster_gapfit.cli", "run", "study.yaml"],
    "Dagster": [
        "-c",
        "from dagster_gapfit import build_definitions; "
        "build_definitions('study.yaml').resolve_implicit_global_asset_job_def().execute_in_process()",
    ],
}


def simulated(family: str, rows: int, width: int, seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Neighbouring columns correlate by 0.5, ten have an effect, and every fifth is blank in a tenth of the rows."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    for j in range(1, width):
        x[:, j] = 0.5 * x[:, j - 1] + 0.75**0.5 * x[:, j]
    response = outcome(family, x[:, rng.choice(width, 10, replace=False)] @ rng.normal(0, 0.4, 10), rng)
    x[:, ::5] = np.where(rng.random(x[:, ::5].shape) < 0.1, np.nan, x[:, ::5])
    roles = {} if response.event is None else {"event": response.event}
    frame = pd.DataFrame({**{f"x{j}": x[:, j] for j in range(width)}, "y": response.y, **roles})
    return frame, {"formula": "y ~ .", "family": family, **{role: role for role in roles}}


def fitter_of(frame: pd.DataFrame, settings: dict[str, Any], fit: str) -> Fitter:
    """A fitter whose design matrix is already built."""
    study = gapfit.load_study(settings | {"variants": [fit]})
    problem = Problem.bind(frame, study)
    return Fitter(problem, variants_of(study)[fit], Imputed(), design=LazyDesign(problem).computed())


def write_for_peers(folder: Path, fitter: Fitter) -> list[str]:
    """Write the design matrix, each row's outcome and fold, and each column's term. Returns the terms."""
    (x, response), skip = fitter.data(0), int(fitter.problem.family.has_intercept)
    fold = np.zeros(len(x), int)
    for k, split in enumerate(fitter.tuning_folds(5)):
        fold[split.test] = k + 1
    rows = {"y": response.y, "fold": fold, "offset": response.offset, "event": response.event}
    pd.DataFrame({name: values for name, values in rows.items() if values is not None}).to_csv(folder / "rows.csv")
    x[:, skip:].T.tofile(folder / "x.bin")
    codes, terms = pd.factorize(np.array([term.group for term in fitter.coding.terms[skip:]]))
    (folder / "groups.txt").write_text("".join(f"t{code}\n" for code in codes))
    return terms.tolist()


def peer(*command: object) -> tuple[float, str]:
    """The CPU seconds and the answer that a program prints."""
    said = subprocess.run(
        list(map(str, command)), env=os.environ | _ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True
    )
    time, _, answer = said.stdout.strip().partition(" ")
    return float(time), answer


def ours(frame: pd.DataFrame, settings: dict[str, Any], fit: str) -> Fits:
    return gapfit.analyze(frame, **settings, variants=[fit]).fits(fit)


def compare(
    name: str, frame: pd.DataFrame, settings: dict[str, Any], fits: list[str], glum: str | None
) -> Iterator[str]:
    """A row of the table for each fit. The last cell says whether the answer is R's."""
    with tempfile.TemporaryDirectory() as folder:
        terms, family = write_for_peers(Path(folder), fitter_of(frame, settings, "lasso")), settings["family"]
        for fit in fits:
            found = ours(frame, settings, fit)  # this first call pays for imports and compilation
            alone, whole = seconds(fitter_of(frame, settings, fit).fit), seconds(partial(ours, frame, settings, fit))
            in_r, answer = peer("Rscript", HERE / "selection.R", folder, fit, family)
            in_glum = np.nan
            if fit == "lasso":
                agreement = f"penalty {found.estimates[0].statistics['penalty']:.3g} against {float(answer):.3g}"
                if glum and family != "cox":
                    in_glum = peer(glum, HERE / "selection_glum.py", folder, family)[0]
            else:
                changed = found.path["change"][1:].str.partition(" ")[2].value_counts()
                theirs = {terms[int(code[1:])] for code in answer.split("+") if code}
                agreement = "same terms" if set(changed.index[changed % 2 == 1]) == theirs else "other terms"
            size = f"{family}, {len(frame):,} × {len(found.estimates[0].terms):,}"
            times = " | ".join(f"{each:.3g}".replace("nan", "") for each in (alone, whole, in_r, in_glum))
            best = np.fmin(in_r, in_glum)
            yield f"| {fit} | {name} | {size} | {times} | {best / alone:.1f} ({best / whole:.1f}) | {agreement} |"


def through_interfaces(name: str, frame: pd.DataFrame, settings: dict[str, Any], fits: list[str]) -> Iterator[str]:
    """A row for each fit, and one for `ml`: the CPU seconds of a whole study of that one variant, imports included."""
    for fit in ("ml", *fits):
        times = []
        for arguments in INTERFACES.values():
            with tempfile.TemporaryDirectory() as folder:
                frame.to_csv(Path(folder, "data.csv"), index=False)
                Path(folder, "study.yaml").write_text(json.dumps(settings | {"source": "data.csv", "variants": [fit]}))
                before, command = sum(os.times()[2:4]), [sys.executable, *arguments]
                subprocess.run(command, cwd=folder, env=os.environ | _ONE_THREAD, capture_output=True, check=True)
                times.append(f"{sum(os.times()[2:4]) - before:.1f}")
        yield f"| {fit} | {name} | {' | '.join(times)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds hmeq.csv and car_holes.csv")
    parser.add_argument("--glum", metavar="PYTHON", help="an interpreter that has glum")
    parser.add_argument("--table", action="append", choices=[*REAL, *SIMULATED])
    parser.add_argument("--fit", action="append", choices=["lasso", "stepwise"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--interfaces", action="store_true", help="time whole studies instead")
    asked = parser.parse_args()
    beside_peers = ("Design", "gapfit", "From the DataFrame", "R", "glum", "Times as fast", "Beside R")
    headings = ("Fit", "Table", *(INTERFACES if asked.interfaces else beside_peers))
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    measure = through_interfaces if asked.interfaces else partial(compare, glum=asked.glum)
    for name in asked.table or [*(REAL if asked.data else ()), *SIMULATED]:
        if name in REAL and not asked.data:
            sys.exit(f"{name} needs --data.")
        if name in REAL:
            frame, settings = pd.read_csv(asked.data / f"{name}.csv"), REAL[name]
        else:
            frame, settings = simulated(*SIMULATED[name], asked.seed)
        fits = [fit for fit in asked.fit or ("lasso", "stepwise") if fit == "lasso" or name not in _ONLY_LASSO]
        with threadpool_limits(1):
            for row in measure(name, frame, settings | {"seed": asked.seed}, fits):
                print(row, flush=True)


if __name__ == "__main__":
    main()
