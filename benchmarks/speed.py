"""gapfit beside its peers, with the same table, m = 5, 5 sweeps and one thread, in CPU seconds.

    python -m benchmarks.speed [--table tall]... [--work pmm]... [--peer pystatistics]... [--cap 60]

The peers are not dependencies: `uv sync --group peers`, and Debian's r-cran-mice and r-cran-amelia.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

from benchmarks.tables import CASES

# Like against like: what each peer is asked to do for each of gapfit's methods.
_DEFAULTS = {"mice": "pmm", "statsmodels": "pmm", "pystatistics": "pmm", "scikit-learn": "regression", "Amelia": "mcmc"}
WORK = {
    "chained": _DEFAULTS,
    "pmm": {"mice": "pmm", "statsmodels": "pmm", "pystatistics": "pmm"},
    "regression": {"mice": "regression", "pystatistics": "regression", "scikit-learn": "regression"},
    "em": {"pystatistics": "em", "Amelia": "em"},
    "mcmc": {"Amelia": "mcmc"},
    "end to end": _DEFAULTS,
}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GAPFIT_THREADS"), "1")


@cache
def run(program: str, name: str, work: str, cap: float) -> dict[str, float]:
    """What a contestant reported within `cap` seconds of being ready. `capped` is set if it was stopped."""
    case, figures = CASES[name], {}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.contestants", program, name, work]
        if program in ("mice", "Amelia"):
            case.make().to_csv(data := str(Path(folder, "table.csv")), index=False)
            script = str(Path(__file__).with_name("contestants.R"))
            command = ["Rscript", script, program, data, work, case.family, case.slope]
        quiet = None if program == "gapfit" else subprocess.DEVNULL
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=quiet, text=True, env=os.environ | _ONE_THREAD
        ) as child:
            timer = threading.Timer(cap, lambda: (figures.update(capped=cap), child.kill()))
            for line in child.stdout or ():
                if line.strip() == "ready":
                    timer.start()
                elif line.startswith("{"):
                    figures |= json.loads(line)
            timer.cancel()
    return figures


def _cell(figures: dict[str, float], key: str) -> str:
    if key not in figures:
        return f"over {figures['capped']:g}" if "capped" in figures else "fails"
    slope = figures.get("slope", float("nan"))
    return f"{figures[key]:.3g}" + (f" ({slope:.3f})" if slope == slope else "")


def main() -> None:
    """Print a Markdown table of seconds, with each program's slope in brackets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=CASES)
    parser.add_argument("--work", action="append", choices=WORK)
    parser.add_argument("--peer", action="append", choices=[*_DEFAULTS, "none"])
    parser.add_argument("--cap", type=float, default=60, help="seconds after which a program is stopped")
    arguments = parser.parse_args()
    peers = [peer for peer in _DEFAULTS if peer in (arguments.peer or _DEFAULTS)]
    print(f"| table | work | times faster | gapfit | {' | '.join(peers)} |\n|{'---|' * (len(peers) + 4)}")
    for name in arguments.table or CASES:
        for work in arguments.work or WORK:
            key = "whole" if work == "end to end" else "impute"
            ours = run("gapfit", name, work, arguments.cap)
            theirs = {peer: run(peer, name, WORK[work][peer], arguments.cap) for peer in peers if peer in WORK[work]}
            times = [
                (f[key], "") if key in f else (f["capped"], "over ") for f in theirs.values() if {key, "capped"} & {*f}
            ]
            ratio = f"{min(times)[1]}{min(times)[0] / ours[key]:.1f}" if times and key in ours else ""
            cells = [_cell(ours, key), *(_cell(theirs[peer], key) if peer in theirs else "" for peer in peers)]
            print(f"| {name} | {work} | {ratio} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
