"""Write a local file so that it is whole or absent, whatever happens to its writer."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gapfit.core import windows
from gapfit.core.interrupts import stop_if_interrupted

DRAFT = re.compile(r"\.?[0-9a-f]{32}\.(writing|partial)")
"""The name of a file that this or an earlier gapfit is still writing, or whose writer died."""

_OPEN_FILES = "/proc/self/fd"


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path`, and takes its permissions, only if the block ends well.

    On Linux it has no name until it is whole, so even a killed writer leaves nothing behind.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.writing")
    nameless = _nameless_file(path.parent)
    try:
        with nameless or draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            stop_if_interrupted()
            if nameless:  # given any dir_fd, Python calls linkat, which follows the link to the open file
                os.link(f"{_OPEN_FILES}/{file.fileno()}", draft, src_dir_fd=file.fileno())
        if not windows.RUNNING:  # where the only mode is read-only, and such a draft could not be removed
            with suppress(OSError):
                shutil.copymode(path, draft)
        windows.when_free(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> IO[bytes] | None:
    if hasattr(os, "O_TMPFILE") and Path(_OPEN_FILES).is_dir():
        with suppress(OSError):  # not every file system has them
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """Create or replace a local file in one step."""
    with atomic_file(path) as file:
        file.write(data)
