"""How time and memory grow with rows, and what a second core gives. Every figure is a ratio within one run.

    python -m benchmarks.scale [rows] [memory] [cores]

Each table is kept as one shard. `benchmarks.shards` measures those that are not.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import gapfit
from benchmarks.tables import numeric
from gapfit.graph.runs import Run

_VARIANTS = {"informative": {}, "mean": {}, "em": {}, "chained": {"m": 2, "iterations": 5}, "mcmc": {"m": 2}}


def _apart(function: Callable[..., Any], *arguments: Any, copies: int = 1) -> list[Any]:
    """Call a function in some fresh processes at once."""
    with ProcessPoolExecutor(copies, get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(function, *arguments) for _ in range(copies)]]


def _stage_seconds(rows: int, incomplete: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        numeric(rows, 50, incomplete, 0.2).to_parquet(Path(folder, "t.parquet"))
        run = Run(
            gapfit.load_study(
                {"source": "t.parquet", "formula": "y ~ .", "variants": _VARIANTS, "shard_rows": rows}, folder
            )
        )
        seconds = {}
        for name in run.stages:
            began = time.process_time()
            run.read_source() if name == "raw" else run.materialize(name)
            seconds[name] = time.process_time() - began
        return seconds


def rows() -> None:
    """CPU seconds of each stored stage at 1,000,000 × 50, and their ratio to those at 100,000."""
    os.environ["GAPFIT_THREADS"] = "1"
    _stage_seconds(2_000, 40)
    found = [[_stage_seconds(n, incomplete) for n in (100_000, 1_000_000)] for incomplete in (5, 40)]
    print("| stage | 5 columns with holes | 40, nearly every row its own pattern |\n|---|---|---|")
    for name in found[0][0]:
        print(f"| {name} | " + " | ".join(f"{b[name]:.2f} s, {b[name] / a[name]:.1f}×" for a, b in found) + " |")
    del os.environ["GAPFIT_THREADS"]


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _imputing_peak(method: str) -> tuple[int, int, int]:
    table = numeric(2_000_000, 20, 10, 0.2)
    options = {} if method == "em" else {"m": 5} if method == "mcmc" else {"m": 5, "iterations": 2}
    fills = gapfit.impute(table, method, shard_rows=len(table), **options).imputed.fills
    return _peak(), 8 * table.size, sum(values.nbytes for values in fills.values())


def memory() -> None:
    """The whole process's peak while imputing 2,000,000 × 20, against 5 tables, the fills and 0.5 GB."""
    print("| method | peak, GB | share of the allowance |\n|---|---|---|")
    for method in ("chained", "pmm", "regression", "em", "mcmc"):
        peak, table, fills = _apart(_imputing_peak, method)[0]
        print(f"| {method} | {peak / 1e9:.2f} | {peak / (5 * table + fills + 0.5e9):.2f} |")


def _wall_seconds(threads: int, start_at: float) -> tuple[float, np.ndarray]:
    os.environ["GAPFIT_THREADS"] = str(threads)
    table = numeric(100_000, 20, 10, 0.2)
    gapfit.analyze(table.head(500), "y ~ .").tidy()
    time.sleep(max(start_at - time.time(), 0))
    began = time.perf_counter()
    estimates = gapfit.analyze(table, "y ~ .", variants=["chained"]).tidy()["estimate"].to_numpy()
    return time.perf_counter() - began, estimates


def cores() -> None:
    """The speed-up of two threads on the tall table with m = 20, against that of two independent processes."""
    (one, alone), (two, threaded) = (_apart(_wall_seconds, threads, 0)[0] for threads in (1, 2))
    pair = max(seconds for seconds, _ in _apart(_wall_seconds, 1, time.time() + 8, copies=2))
    print(f"Two threads: {one / two:.2f}×. Two processes: {2 * one / pair:.2f}×. Share: {pair / two / 2:.2f}.")
    print(f"Identical numbers: {np.array_equal(alone, threaded)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rows", "memory", "cores"])
    for part in parser.parse_args().parts:
        {"rows": rows, "memory": memory, "cores": cores}[part]()
        print(flush=True)
