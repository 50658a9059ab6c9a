"""Runs for a process of their own, which can be killed or starved."""

import multiprocessing
import os
import resource
import signal
from pathlib import Path

import psutil
import pytest

from gapfit.errors import GapfitError
from gapfit.publishing.promotion import publish
from small_study import skip_trimmings, walk

# Forking from a server that has imported everything takes milliseconds; starting Python anew takes seconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["pytest", "formulaic", "duckdb", "matplotlib.figure", "gapfit.profiling", "gapfit.publishing.promotion"]
)


def retrain(study, until="comparison"):
    run, steps = walk(study, until)
    publish(run)
    return run, steps


def start(fault, *arguments):
    """Start `fault(*arguments)`, and return a function that waits for its exit code and error message."""
    messages = PROCESSES.SimpleQueue()
    process = PROCESSES.Process(target=_reporting, args=(messages, fault, *arguments))
    process.start()

    def wait():
        process.join(120)
        process.kill()
        return process.exitcode, "" if messages.empty() else messages.get()

    return wait


def _reporting(messages, fault, *arguments):
    skip_trimmings(pytest.MonkeyPatch())
    try:
        fault(*arguments)
    except GapfitError as error:
        messages.put(f"{type(error).__name__}: {error}")


def killed_writing(study, pattern):
    """Die by SIGKILL halfway through writing the first file whose path matches."""
    replace = Path.replace

    def die_or_replace(draft, path):
        if path.match(pattern):
            os.truncate(draft, draft.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(draft, path)

    Path.replace = die_or_replace
    retrain(study, "report")


def with_small_files(study, size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    retrain(study)


def with_little_memory(study, spare):
    """The same cap as `ulimit -v`."""
    cap = psutil.Process().memory_info().vms + spare
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    run, _ = walk(study)
    raise GapfitError(run["pooled"].failures)


def together(study, barrier):
    barrier.wait(60)
    retrain(study)
