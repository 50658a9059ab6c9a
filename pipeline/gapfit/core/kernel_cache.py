"""Find numba a folder for its compiled kernels. With none that it can write, it fails on import."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def find_kernel_cache() -> None:
    """Set `NUMBA_CACHE_DIR` to a private temporary folder, if none of numba's own places can be written."""
    if any(map(_is_writable, _usual_places())):
        return
    for folder in _temporary_places():
        # numba unpickles what it finds there, so nobody else may be able to write to it.
        if _is_writable(folder) and (found := folder.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
            os.environ["NUMBA_CACHE_DIR"] = str(folder)
            if numba := sys.modules.get("numba"):
                numba.config.CACHE_DIR = str(folder)
            return


def _usual_places() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen)
    yield Path(__file__).parent / "__pycache__"
    with suppress(RuntimeError):  # this user has no home
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "numba")


def _temporary_places() -> Iterator[Path]:
    if hasattr(os, "getuid"):
        for parent in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/dev/shm")):
            yield Path(parent, f"gapfit-kernels-{os.getuid()}")


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return os.access(folder, os.W_OK)
    return False
