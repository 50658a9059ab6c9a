"""What an analysis with `chained` costs for claim counts, amounts and survival, in CPU seconds on one thread.

    python -m benchmarks.families [--rows 100000] [--m 5] [--family poisson]... [--smcfcs]

The time covers choosing the models, the self-check, the chains at their default length, the fits and pooling.
`--smcfcs` adds the time that Debian's r-cran-smcfcs takes for one imputation, with its defaults.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

FAMILIES = ("binomial", "poisson", "gamma", "cox")
_PREDICTORS = "value + age + score + tenure + region + garage + x1 + x2 + x3"


def book(family: str, rows: int, seed: int = 100_000) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Nine predictors, of which a skewed number, a normal one and two of levels are 20% holes; and the settings."""
    rng = np.random.default_rng(seed)
    latent = 0.45 * rng.standard_normal(rows) + 0.9 * rng.standard_normal((9, rows))
    table = pd.DataFrame(dict(zip(_PREDICTORS.split(" + "), latent, strict=True)))
    region, garage = np.digitize(table["region"], [-0.8, 0, 0.7]), 1 * (table["garage"] > 0.3)
    table["value"], table["tenure"] = np.exp(0.4 * table["value"]), rng.uniform(0, 10, rows)
    index = 0.2 * table["value"] - 0.25 * table["age"] + 0.15 * table["score"] + 0.1 * region - 0.2 * garage - 1.5
    table["region"] = pd.Categorical.from_codes(region, ["east", "north", "south", "west"])
    table["garage"] = pd.Categorical.from_codes(garage, ["no", "yes"])
    settings: dict[str, Any] = {"formula": f"y ~ {_PREDICTORS}", "family": family}
    if family == "poisson":
        table["years"], settings["exposure"] = rng.uniform(0.1, 1, rows), "years"
        table["y"] = rng.poisson(table["years"] * np.exp(index))
    elif family == "cox":
        lapse, end = rng.exponential(np.exp(-index)), rng.uniform(0, 8, rows)
        table["y"], table["lapsed"], settings["event"] = np.minimum(lapse, end), 1 * (lapse < end), "lapsed"
    else:
        table["y"] = rng.gamma(1.5, np.exp(index)) if family == "gamma" else rng.binomial(1, expit(index))
    for name in ("value", "age", "region", "garage"):
        table[name] = table[name].mask(rng.random(rows) < 0.4 * expit(table["score"]))
    return table, settings


def ours(family: str, rows: int, m: int) -> float:
    """The least of two runs, after one on a few rows that loads the compiled code."""
    import gapfit

    table, settings = book(family, rows)
    seconds = []
    for some in (table.head(3_000), table, table):
        began = time.process_time()
        gapfit.analyze(some, **settings, variants={"chained": {"m": m}}).tidy()
        seconds.append(time.process_time() - began)
    return min(seconds[1:])


def smcfcs(family: str, rows: int) -> float:
    """One imputation, without the fit. It has no model of amounts."""
    if family == "gamma":
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        book(family, rows)[0].to_csv(data := str(Path(folder, "table.csv")), index=False)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), data, family, _PREDICTORS]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--m", type=int, default=5)
    parser.add_argument("--family", action="append", choices=FAMILIES)
    parser.add_argument("--smcfcs", action="store_true")
    arguments = parser.parse_args()
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "GAPFIT_THREADS"), "1")
    print("| Family | Seconds | smcfcs, one imputation | Times faster for each |\n|---|---|---|---|")
    for family in arguments.family or FAMILIES:
        seconds = ours(family, arguments.rows, arguments.m)
        theirs = smcfcs(family, arguments.rows) if arguments.smcfcs else np.nan
        beside = f"{theirs:.3g} | {theirs * arguments.m / seconds:.0f}" if theirs > 0 else "|"
        print(f"| `{family}` | {seconds:.3g} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
