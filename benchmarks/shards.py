"""Tables larger than memory: each stage's time and the peak of memory, from a Parquet file to a published model.

    python -m benchmarks.shards [--rows 10000000]... [--family gaussian] [--m 20] [--workers 2 --worker-memory 3GB]
    python -m benchmarks.shards --rows 10000000 --against CHECKOUT

The table has 26 columns, ten of which lack a fifth of their cells, and the variants are `informative` and `chained`.
With several `--rows`, it also gives each stage's growth. `--against` runs another checkout's gapfit on the same file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.intervals import markdown
from benchmarks.tables import numeric

COLUMNS, _BLOCK = 26, 250_000
_RUN = """
import json, sys, time
import gapfit
from gapfit.graph.runs import Run
from gapfit.publishing.promotion import publish

run, seconds = Run(gapfit.load_study("study.yaml")), {}
for name in [*run.stages, "model"]:
    began = time.process_time(), time.perf_counter()
    run.read_source() if name == "raw" else publish(run) if name == "model" else run.materialize(name)
    seconds[name] = time.process_time() - began[0], time.perf_counter() - began[1]
    print(f"{name}: {seconds[name][0]:.1f} CPU s, {seconds[name][1]:.1f} s", file=sys.stderr)
slopes = run["pooled"].tidy().query("variant == 'chained' and term != 'Intercept'")
found = {"seconds": seconds, "slopes": slopes[["estimate", "std_error"]].to_numpy().tolist()}
print(json.dumps(found | {"failures": run["pooled"].failures, "verdict": run["fits/chained"].inference}))
run.finish()
"""
"""Only what every release can run."""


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


def measure(folder: Path, truth: float, arguments: argparse.Namespace, checkout: Path | None) -> dict[str, Any]:
    """One run in a process and a store of its own."""
    is_remote = arguments.workers and not checkout
    with (
        tempfile.TemporaryDirectory(dir=folder) as store,
        dask_workers(arguments.workers, arguments.worker_memory) if is_remote else nullcontext((None, [])) as (
            at,
            pids,
        ),
        peaks(pids) as workers,
    ):
        variants = {"informative": {}, "chained": {"m": arguments.m}}
        study = {"source": "t.parquet", "formula": "y ~ .", "family": arguments.family, "variants": variants}
        (folder / "study.yaml").write_text(json.dumps(study | {"store": store, "scheduler": at}))
        path = {"PYTHONPATH": str(checkout / "pipeline")} if checkout else {}
        child = subprocess.Popen(
            [sys.executable, "-c", _RUN], cwd=folder, env=os.environ | path, stdout=subprocess.PIPE
        )
        assert child.stdout is not None
        printed, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
        stored = sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())
    if status or (found := json.loads(printed))["failures"]:
        sys.exit(f"The run failed: {status or found['failures']}")
    (estimates, errors), (cpu, wall) = np.array(found["slopes"]).T, np.sum(list(found["seconds"].values()), axis=0)
    figures = {name: f"{own:.1f}" for name, (own, _) in found["seconds"].items()}
    return figures | {
        "CPU seconds": f"{cpu:.1f}",
        "Seconds": f"{wall:.1f}",
        "Peak, GB": f"{usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e9:.2f}",
        "Workers' peaks, GB": ", ".join(f"{size / 1e9:.2f}" for size, _ in workers.values()),
        "Workers' CPU seconds": ", ".join(f"{seconds:.0f}" for _, seconds in workers.values()),
        "Store, GB": f"{stored / 1e9:.2f}",
        "Verdict": found["verdict"],
        "Furthest slope, in errors": f"{np.abs((estimates - truth) / errors).max():.1f}",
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
