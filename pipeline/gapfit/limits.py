"""The stated limits on input, and the refusal of a job that cannot fit in memory."""

from contextlib import suppress
from pathlib import Path

import psutil

from gapfit.errors import LimitError

COLUMNS = 5_000
LEVELS = 2_000
TERMS = 5_000
IMPUTATIONS = 1_000
ITERATIONS = 1_000
STUDY_BYTES = 1_000_000

_WORTH_CHECKING = 64 << 20


def require_at_most(count: int, limit: int, what: str, way_out: str) -> None:
    """Refuse `count` of `what` (a plural noun phrase) if it is past `limit`."""
    if count > limit:
        raise LimitError(f"There are {count:,} {what}; the limit is {limit:,}. {way_out}")


def free_memory() -> int:
    """Bytes that this process may still take, under the machine's, the container's and its own cap."""
    free = [psutil.virtual_memory().available]
    process = psutil.Process()
    used = process.memory_info()
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(cap - used.vms)
    with suppress(OSError, ValueError):  # no cgroup, or its cap is "max"
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return max(min(free), 0)


def require_memory(size: float, job: str, way_out: str) -> None:
    """Refuse a job that needs `size` bytes before it starts, rather than be killed in the middle of it."""
    if size > _WORTH_CHECKING and size > (free := free_memory()):
        raise LimitError(
            f"{job} needs about {size / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. {way_out}"
        )
