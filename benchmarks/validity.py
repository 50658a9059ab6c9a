"""Bias, interval width and coverage of the default `chained`, beside R's mice on the same tables.

python -m benchmarks.validity [--repetitions 1000] [--mice 200] [--only TEXT]...
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gapfit
from benchmarks.scenarios import SCENARIOS

M = 10
FIGURES = ["estimate", "conf_low", "conf_high"]


def table_for(name: str, repetition: int, seed: int = 0) -> pd.DataFrame:
    """One repetition's table."""
    return SCENARIOS[name].draw(np.random.default_rng([seed, repetition, *name.encode()]))


def intervals(name: str, repetitions: int, seed: int = 0, **options: Any) -> np.ndarray:
    """The estimate and interval of each true slope, shape (repetitions, slopes, 3)."""
    scenario, found = SCENARIOS[name], []
    for repetition in range(repetitions):
        variants = {"v": {"method": "chained", "m": M, **options}}
        table = table_for(name, repetition, seed)
        analysis = gapfit.analyze(table, scenario.formula, variants=variants, seed=repetition, **scenario.settings)
        found.append(analysis.tidy().set_index("term").loc[list(scenario.truth), FIGURES].to_numpy())
    return np.array(found)


def mice_intervals(name: str, repetitions: int, seed: int = 0) -> np.ndarray:
    """The same from mice with its defaults, and for Cox the cumulative hazard in place of the time."""
    scenario, tables = SCENARIOS[name], [table_for(name, repetition, seed) for repetition in range(repetitions)]
    ordered = getattr(tables[0]["z"].dtype, "ordered", False)
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data.csv"), Path(folder, "out.csv")
        pd.concat(tables, keys=range(repetitions), names=["repetition"]).reset_index(0).to_csv(data, index=False)
        script = Path(__file__).with_name("validity.R")
        subprocess.run(["Rscript", script, data, out, scenario.r_model, str(M), str(ordered)], check=True)
        found = pd.read_csv(out).set_index("term")
    in_r = [term.replace("[", "").replace("]", "").replace(" ** ", "^") for term in scenario.truth]
    return np.stack([found.loc[[term], FIGURES].to_numpy() for term in in_r], axis=1)


def judge(name: str, found: np.ndarray) -> dict[str, float]:
    """Figures for the scenario's first slope, and the lowest coverage of any of its slopes. Shares are in percent."""
    truth = np.array(list(SCENARIOS[name].truth.values()))
    estimate, low, high = np.moveaxis(found, -1, 0)
    coverage = 100 * ((low <= truth) & (truth <= high)).mean(axis=0)
    return {
        "bias %": round(100 * (estimate[:, 0].mean() / truth[0] - 1), 1),
        "width": float(f"{(high - low)[:, 0].mean():.3g}"),
        "coverage": round(coverage[0], 1),
        "worst slope": round(coverage.min(), 1),
    }


def _row(arguments: argparse.Namespace, name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"scenario": name}
    if arguments.repetitions:
        row |= judge(name, intervals(name, arguments.repetitions, arguments.seed, **json.loads(arguments.options)))
    if arguments.mice:
        theirs = judge(name, mice_intervals(name, arguments.mice, arguments.seed))
        row |= {f"mice {figure}": value for figure, value in theirs.items()}
    return row


def main() -> None:
    """Print a Markdown table, and fail if a reported coverage is over two Monte Carlo errors outside 92% to 98%."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=1000)
    parser.add_argument("--mice", type=int, default=200, help="repetitions for mice; 0 leaves it out")
    parser.add_argument("--only", action="append", help="run the scenarios whose name holds this text")
    parser.add_argument("--options", default="{}", help="the variant's options, as JSON")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    names = [name for name in SCENARIOS if any(text in name for text in arguments.only or [""])]
    slack, missed = 200 * np.sqrt(0.95 * 0.05 / max(arguments.repetitions, 1)), []
    with ProcessPoolExecutor(arguments.processes) as pool:
        for position, row in enumerate(pool.map(partial(_row, arguments), names)):
            if not position:
                print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
            missed += [row["scenario"]] * (not 92 - slack <= row.get("coverage", 95) <= 98 + slack)
    sys.exit(f"Coverage is out of range in: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
