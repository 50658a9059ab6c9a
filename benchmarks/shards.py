"""Tables larger than memory: each stage's time and the peak of memory, from a Parquet file to a published model.

    python -m benchmarks.shards [--rows 10000000]... [--family gaussian] [--m 20] [--workers 2 --worker-memory 3GB]
    python -m benchmarks.shards --rows 10000000 --against CHECKOUT

The table has 26 columns, ten of which lack a fifth of their cells, and the variants are `informative` and `chained`.
With several `--rows`, it also gives each stage's growth. `--against` runs another checkout's gapfit on the same file.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.intervals import markdown
from benchmarks.tables import numeric

COLUMNS, _BLOCK = 26, 250_000
_STAGE = re.compile(r"  ([\w/]+) +[\d.]+ s\b")


def write_table(path: Path, rows: int, family: str) -> float:
    """Write the table a block at a time, and return the true value of every slope."""
    with pq.ParquetWriter(path, pa.schema([(name, pa.float64()) for name in numeric(1, COLUMNS, 0, 0)])) as writer:
        for seed, start in enumerate(range(0, rows, _BLOCK)):
            block = numeric(min(_BLOCK, rows - start), COLUMNS, 10, 0.2, seed)
            if family == "binomial":
                full = numeric(len(block), COLUMNS, 0, 0, seed).drop(columns="y")
                block["y"] = 1.0 * (
                    0.1 * full.sum(axis=1) - 1 > np.random.default_rng([1, seed]).logistic(size=len(block))
                )
            writer.write_table(pa.Table.from_pandas(block, preserve_index=False))
    return 0.1 if family == "binomial" else 1.0


@contextmanager
def dask_workers(count: int, memory: str) -> Iterator[tuple[str, list[int]]]:
    """A scheduler's address and its workers' process ids, all on 127.0.0.1."""
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=count, memory_limit=memory, **local) as cluster, Client(cluster) as client:
        pids = client.run(os.getpid)
        yield cluster.scheduler_address, list(pids.values())
        if client.run(os.getpid) != pids:
            print("A worker was restarted.")


@contextmanager
def peaks(pids: list[int]) -> Iterator[dict[int, tuple[int, float]]]:
    """Each process's largest resident size, looked at twenty times a second, and its CPU seconds."""
    found, over = dict.fromkeys(pids, (0, 0.0)), threading.Event()

    def watch() -> None:
        while not over.wait(0.05):
            for pid in pids:
                with suppress(psutil.Error):
                    process = psutil.Process(pid)
                    found[pid] = max(found[pid][0], process.memory_info().rss), sum(process.cpu_times()[:2])

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    yield found
    over.set()
    watcher.join()


def run(folder: Path, checkout: Path | None) -> dict[str, str]:
    """`gapfit run` in a process of its own. A stage's CPU seconds are those between the lines that it prints."""
    path = {"PYTHONPATH": os.pathsep.join(str(checkout / root) for root in ("pipeline", "assets"))} if checkout else {}
    command = [
        sys.executable,
        "-uc",
        "from dagster_gapfit.cli import main; main()",
        "run",
        "study.yaml",
        "--out",
        "out",
    ]
    began, before, stages = time.perf_counter(), 0.0, {}
    child = psutil.Popen(command, cwd=folder, env=os.environ | path, stdout=subprocess.PIPE, text=True)
    with peaks([child.pid]) as seen:
        for stage in filter(None, map(_STAGE.match, child.stdout)):
            before, stages[stage[1]] = (now := sum(child.cpu_times()[:2])), f"{now - before:.1f}"
            print(f"{stage[1]}: {stages[stage[1]]} CPU s, at most {seen[child.pid][0] / 1e9:.2f} GB", file=sys.stderr)
            seen[child.pid] = 0, 0.0
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"The run failed with status {status}.")
    return stages | {
        "CPU seconds": f"{usage.ru_utime + usage.ru_stime:.1f}",
        "Seconds": f"{time.perf_counter() - began:.1f}",
        "Peak, GB": f"{usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e9:.2f}",
    }


def measure(folder: Path, truth: float, arguments: argparse.Namespace, checkout: Path | None) -> dict[str, str]:
    """One run, in a store of its own."""
    cluster = dask_workers(arguments.workers, arguments.worker_memory) if arguments.workers and not checkout else None
    with tempfile.TemporaryDirectory(dir=folder) as own, cluster or nullcontext((None, [])) as (address, pids):
        variants = {"informative": {}, "chained": {"m": arguments.m}}
        study = {"source": "../t.parquet", "formula": "y ~ .", "family": arguments.family, "variants": variants}
        Path(own, "study.yaml").write_text(json.dumps(study | {"scheduler": address}))
        with peaks(pids) as workers:
            figures = run(Path(own), checkout)
        stored = sum(file.stat().st_size for file in Path(own, ".gapfit").rglob("*") if file.is_file())
        slopes = pd.read_csv(Path(own, "out/coefficients.csv")).query("variant == 'chained' and term != 'Intercept'")
        verdict = pd.read_csv(Path(own, "out/fits.csv"), index_col="variant")["inference"]["chained"]
    return figures | {
        "Workers' peaks, GB": ", ".join(f"{size / 1e9:.2f}" for size, _ in workers.values()),
        "Workers' CPU seconds": ", ".join(f"{seconds:.0f}" for _, seconds in workers.values()),
        "Store, GB": f"{stored / 1e9:.2f}",
        "Verdict": verdict,
        "Furthest slope, in errors": f"{((slopes['estimate'] - truth) / slopes['std_error']).abs().max():.1f}",
    }


def main() -> None:
    """Print a Markdown table with a column for each run. A stage's figure is its CPU seconds in the run's process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, action="append")
    parser.add_argument("--family", choices=["gaussian", "binomial"], default="gaussian")
    parser.add_argument("--m", type=int, default=20)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--worker-memory", default="3GB")
    parser.add_argument("--against", type=Path)
    arguments, runs = parser.parse_args(), {}
    for rows in (sizes := arguments.rows or [10_000_000]):
        with tempfile.TemporaryDirectory() as name:
            truth = write_table(Path(name, "t.parquet"), rows, arguments.family)
            runs[f"{rows:,}"] = measure(Path(name), truth, arguments, None)
            if arguments.against:
                runs[f"{rows:,}, {arguments.against.name}"] = measure(Path(name), truth, arguments, arguments.against)
    first, last = runs[f"{sizes[0]:,}"], runs[f"{sizes[-1]:,}"]
    lines = [{"": name} | {title: run.get(name, "") for title, run in runs.items()} for name in first if first[name]]
    for line in lines[: list(first).index("Seconds")] if len(sizes) > 1 else ():
        line["Growth"] = f"{float(last[line['']]) / max(float(first[line['']]), 0.05):.1f}"
    print(markdown([line | {"Growth": line.get("Growth", "")} if len(sizes) > 1 else line for line in lines]))


if __name__ == "__main__":
    main()
