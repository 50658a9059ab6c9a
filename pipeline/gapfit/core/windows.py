"""Where Windows differs: it neither replaces nor removes a file that is open, and it keeps some names for devices."""

import errno
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

RUNNING = sys.platform == "win32"
"""Whether this is Windows."""

PATIENCE = 10.0
"""Seconds to wait for a file. Another gapfit has one open only while it reads it, and so has a virus scanner."""

_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def when_free(action: Callable[[], Result]) -> Result:
    """Read, replace or remove a file, waiting on Windows for as long as another process is at it."""
    deadline, pause = time.monotonic() + PATIENCE, 0.001
    while True:
        try:
            return action()
        except PermissionError:
            if not RUNNING:
                raise
            if time.monotonic() > deadline:
                raise PermissionError(
                    errno.EACCES, "it is read-only, or open in another program such as Excel"
                ) from None
        time.sleep(pause := min(2 * pause, 0.2))


def quoted(argument: str) -> str:
    """An argument as it is typed in this machine's shell."""
    return subprocess.list2cmdline([argument]) if RUNNING else shlex.quote(argument)


def is_device(name: str) -> bool:
    """Whether this machine cannot have a file or folder of that name."""
    return RUNNING and bool(_DEVICE.fullmatch(name))
