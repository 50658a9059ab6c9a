"""The store's folder or URL. A file in it is either whole or absent, whatever happens to its writer."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gapfit.core.addresses import cause_of, public
from gapfit.core.atomic import write_atomically
from gapfit.core.interrupts import stop_if_interrupted
from gapfit.core.windows import when_free
from gapfit.errors import DamagedError, StoreError
from gapfit.store.migrations import FORMAT

_LOCK_WAIT, _LOCK_LIFE = 120, 600  # seconds


def format_of(fields: dict[str, Any], what: str) -> int:
    """The format that a stored object declares. What a later gapfit wrote is refused, rather than misread."""
    if not isinstance(found := fields.get("format"), int) or found < 1:
        raise DamagedError(f"{what} is damaged: its field format is {found!r}. Restore it from a backup.")
    if found > FORMAT:
        raise StoreError(
            f"{what} has format version {found}, and this gapfit reads up to version {FORMAT}. "
            "Upgrade gapfit, or name another store."
        )
    return found


class Files:
    """Files by path relative to the root. Opening a store writes nothing."""

    def __init__(self, location: str) -> None:
        self.location = location
        with self._reporting("open", ""):
            if "://" in location:
                self.fs, self.root = fsspec.url_to_fs(location, use_listings_cache=False)
            else:  # fsspec would read "::" in a folder's name as a chain of file systems
                self.fs, self.root = LocalFileSystem(), Path(location).expanduser().absolute().as_posix()
        self.is_local = isinstance(self.fs, LocalFileSystem)
        marker = self.read_json("format.json")
        self._marked = marker is not None and format_of(marker, f"The store {location}") == FORMAT

    def address(self, path: str) -> str:
        """Where a user finds a file, as it may be shown."""
        return f"{public(self.location).rstrip('/')}/{path}"

    def url(self, path: str) -> str:
        """Where a program finds a file."""
        return f"{self.location.rstrip('/')}/{path}"

    @contextmanager
    def _reporting(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (StoreError, MemoryError):
            raise
        except Exception as error:  # each fsspec backend has errors of its own
            cause = cause_of(error, self.location)
            raise StoreError(f"Cannot {verb} {self.address(path)}: {cause}. Nothing in the store was lost.") from error

    def _patiently(self, action: Callable[[], Any]) -> Any:
        return when_free(action) if self.is_local else action()

    def read(self, path: str) -> bytes | None:
        """A file's bytes, or None if there is no such file."""
        with self._reporting("read", path), suppress(FileNotFoundError):
            return self._patiently(lambda: self.fs.cat_file(f"{self.root}/{path}"))
        return None

    def read_json(self, path: str) -> dict[str, Any] | None:
        """A JSON object, or None if there is no such file."""
        if (data := self.read(path)) is None:
            return None
        with suppress(ValueError):
            if isinstance(value := json.loads(data), dict):
                return value
        raise DamagedError(
            f"{self.address(path)} is damaged: it is not the JSON that was written. Restore it from a backup."
        )

    def write(self, path: str, data: bytes | memoryview) -> None:
        """Create or replace a file in one step. The first write raises the store's format to today's."""
        stop_if_interrupted()
        if not self._marked and path != "format.json":
            self.write_json("format.json", {"format": FORMAT})
            self._marked = True
        with self._reporting("write", path):
            if self.is_local:
                write_atomically(Path(self.root, path), data)
            else:  # an object store shows an upload only once it is complete
                self.fs.pipe_file(f"{self.root}/{path}", bytes(data))

    def write_json(self, path: str, value: dict[str, Any]) -> None:
        """Create or replace a JSON file in one step."""
        self.write(path, json.dumps(value, indent=1, allow_nan=False).encode())

    def find(self, folder: str) -> dict[str, int]:
        """The path and size of every file under a folder."""
        with self._reporting("list", folder):
            found = self.fs.find(f"{self.root}/{folder}", detail=True)
        return {name[len(self.root) :].lstrip("/"): info["size"] for name, info in found.items()}

    def names(self, folder: str) -> list[str]:
        """The names of the folders right under a folder."""
        with self._reporting("list", folder), suppress(FileNotFoundError):
            found = self.fs.ls(f"{self.root}/{folder}", detail=True)
            return [info["name"].rstrip("/").rpartition("/")[2] for info in found if info["type"] == "directory"]
        return []

    def remove(self, path: str) -> None:
        """Remove a file, or a folder with all that is in it, if it is there."""
        with self._reporting("remove", path), suppress(FileNotFoundError):
            self._patiently(lambda: self.fs.rm(f"{self.root}/{path}", recursive=True))

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        """Hold a lock against other processes. One whose holder died is freed: at once if local, else in time."""
        busy = StoreError(f"Another process has held {self.address(path)} for {_LOCK_WAIT} s. Try again when it ends.")
        if self.is_local:
            from filelock import FileLock, Timeout

            with self._reporting("lock", path):
                try:
                    held = FileLock(Path(self.root, path)).acquire(timeout=_LOCK_WAIT)
                except Timeout:
                    raise busy from None
            with held:
                yield
            return
        deadline = time.time() + _LOCK_WAIT
        while not self._claim(path):
            if time.time() > deadline:
                raise busy
            time.sleep(0.2)
        try:
            yield
        finally:
            self.remove(path)

    def _claim(self, path: str) -> bool:
        with self._reporting("lock", path):
            try:
                self.fs.pipe_file(f"{self.root}/{path}", json.dumps({"time": time.time()}).encode(), mode="create")
            except OSError as error:
                if not _lost_race(error):
                    raise
                if (holder := self.read_json(path)) and holder["time"] < time.time() - _LOCK_LIFE:
                    self.remove(path)
                return False
        return True


def _lost_race(error: OSError) -> bool:
    """Whether another writer was first. s3fs names only some of S3's ways of saying so, 409 and 412."""
    response = getattr(error.__cause__, "response", None)
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    return isinstance(error, FileExistsError) or status in (409, 412)
