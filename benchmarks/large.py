"""The default `chained` on large tables, where a bias shows: how far is each term from the fit to the full table?

python -m benchmarks.large [--rows 200000] [--seed 0] [--only TEXT]... [--processes P]

The scenarios are those of `benchmarks/scenarios.py`, and the MAR ones of `cases/validity.py` in the folder
of outside data. A distance is in the standard errors that `chained` reports.
"""

import argparse
import runpy
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.intervals import attempt, fit, markdown
from benchmarks.scenarios import SCENARIOS
from benchmarks.tables import SHARED

FAR, MOST_EXCUSED = 3.0, 2
_UNIDENTIFIED = "file_matching"


@cache
def scenarios() -> dict[str, Callable[[np.random.Generator, int], tuple]]:
    """By name, a function of a generator and the rows. It gives the full table, the holed one and the settings."""
    outside = runpy.run_path(str(SHARED / "cases" / "validity.py"))["SCENARIOS"]
    return {name: draw for name, draw in outside.items() if "nmar" not in name} | SCENARIOS


def measure(rows: int, seed: int, name: str) -> tuple[dict[str, Any], str]:
    """A scenario's line of the table, and whether it is `met`, `excused` as doubtful, or `missed`."""
    full, holed, settings, *_ = scenarios()[name](np.random.default_rng([seed, *name.encode()]), rows)
    found, verdict, reason = attempt(lambda: fit(holed, settings, "chained", seed))
    line = {"Scenario": name, "Rows": f"{len(full):,}", "Verdict": verdict, "Largest": "", "Distances": reason}
    if name == _UNIDENTIFIED and "not identified" in reason:
        return line | {"Verdict": "refused"}, "met"
    if reason or name == _UNIDENTIFIED:
        return line, "missed"
    distances = (found["estimate"] - fit(full, settings, "listwise")[0]["estimate"]) / found["std_error"]
    largest, shown = distances.abs().max(skipna=False), distances.sort_values(key=abs, ascending=False)
    line |= {"Largest": f"{largest:.1f}", "Distances": "; ".join(f"{term} {d:+.1f}" for term, d in shown.items())}
    return line, "met" if largest <= FAR else "excused" if verdict == "doubtful" else "missed"


def main() -> None:
    """Print a Markdown table, and fail unless every scenario is near, but for two that are called doubtful."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", help="run the scenarios whose name holds this text")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    names = [name for name in scenarios() if any(text in name for text in arguments.only or [""])]
    if not names:
        parser.error(f"no such scenario; there are {'; '.join(scenarios())}")
    by_result: dict[str, list[str]] = {"met": [], "excused": [], "missed": []}
    with ProcessPoolExecutor(arguments.processes) as pool:
        for position, (line, result) in enumerate(pool.map(partial(measure, arguments.rows, arguments.seed), names)):
            print(markdown([line]).splitlines()[-1] if position else markdown([line]), flush=True)
            by_result[result].append(line["Scenario"])
    met, excused, missed = by_result.values()
    print(f"\nWithin {FAR:g} standard errors, or rightly refused: {len(met)} of {len(names)}.")
    print(f"Further off, and called doubtful: {'; '.join(excused) or 'none'}.")
    missed += excused if len(excused) > MOST_EXCUSED else []
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
