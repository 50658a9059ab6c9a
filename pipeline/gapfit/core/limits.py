"""The stated limits on input, and the refusal of a job that cannot fit in memory."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from gapfit.errors import LimitError

COLUMNS = 5_000
LEVELS = 2_000
FEW_VALUES = 10  # a number with no more is shown at each of them
CATEGORIES = 250_000  # a column with more different words is kept as text
TERMS = 5_000
IMPUTATIONS = 1_000
ITERATIONS = 1_000
REASONS = 100
STUDY_BYTES = 1_000_000
UNPACKED_BYTES, UNPACKED_RATIO = 256 << 20, 200  # a compressed file may unpack to the larger of these

_WORTH_CHECKING = 64 << 20
_RESERVE = 128 << 20  # of address space, for threads' stacks and buffers: BLAS ends the process if it gets none


def require_at_most(count: int, limit: int, what: str, way_out: str) -> None:
    """Refuse `count` of `what` (a plural noun phrase) if it is past `limit`."""
    if count > limit:
        raise LimitError(f"There are {count:,} {what}; the limit is {limit:,}. {way_out}")


def _address_cap() -> int | None:
    """What `ulimit -v` has set, in bytes."""
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        return cap
    return None


def spare_address_space() -> None:
    """Under `ulimit -v`, make Arrow use jemalloc. Call it before Arrow loads.

    Its default allocator reserves 1 GiB, and the system's wastes up to a megabyte for each column of a CSV block.
    """
    if _address_cap():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")


def free_memory() -> int:
    """The bytes that this process may still allocate, given the machine, its cgroup and `ulimit -v`."""
    free = [psutil.virtual_memory().available]
    used = psutil.Process().memory_info()
    if cap := _address_cap():
        free.append(cap - used.vms - _RESERVE)
    with suppress(OSError, ValueError):  # no cgroup, or its cap is "max"
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return max(min(free), 0)


def give_back() -> None:
    """Return to the system what Arrow and the C library have freed but keep, which after a shard is hundreds of MB."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def require_room(job: str) -> None:
    """Refuse to start even a small job when there is no memory left at all."""
    if not free_memory():
        raise LimitError(f"There is no memory left for {job}. Raise the cap on memory, or use fewer rows or columns.")


def require_memory(size: float, job: str, way_out: str) -> None:
    """Refuse a job that needs `size` bytes before it starts, rather than be killed in the middle of it."""
    if size > _WORTH_CHECKING and size > (free := free_memory()):
        raise LimitError(
            f"{job} needs about {size / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. {way_out}"
        )
