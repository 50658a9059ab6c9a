"""The checksummed files in one result's folder, and the lazy parts of a result that lie among them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gapfit.core.lazy import Lazy, Value
from gapfit.errors import DamagedError
from gapfit.store.codec import encode_part, files_named, parse
from gapfit.store.files import Files
from gapfit.store.migrations import FORMAT


def sha256(data: bytes | memoryview) -> str:
    """A file's checksum."""
    return hashlib.sha256(data).hexdigest()


def stored_name(name: str, checksum: str) -> str:
    """A file's name with the start of its checksum, so that no write changes a file under a reader."""
    stem, _, ending = name.rpartition(".")
    return f"{stem.removesuffix(f'-{checksum[:12]}')}-{checksum[:12]}.{ending}"


@dataclass(frozen=True)
class Shelf:
    """A folder of the store, and the checksum of each file that may be read from it. Any process can use it."""

    files: Files
    folder: str
    checksums: Mapping[str, str] = field(default_factory=dict)

    def path(self, name: str) -> str:
        """Where a file is, relative to the store's root."""
        return f"{self.folder}/{stored_name(name, self.checksums[name])}"

    def read(self, name: str) -> bytes:
        """A file's bytes, or `DamagedError` unless they are those that were written."""
        data = self.files.read(path := self.path(name))
        if data is None or sha256(data) != self.checksums[name]:
            fault = "missing" if data is None else "damaged: its checksum is not the one in the manifest"
            raise DamagedError(f"{self.files.address(path)} is {fault}. Run the study again, or restore the file.")
        return data

    def write(self, name: str, data: bytes | memoryview) -> str:
        """Write a file, and return its checksum."""
        self.files.write(f"{self.folder}/{stored_name(name, checksum := sha256(data))}", data)
        return checksum

    def keep(self, value: Value, /) -> "Part[Value]":
        """Write a value now, ahead of the result that it will be a part of."""
        checksums: dict[str, str] = {}

        def write(name: str, data: bytes | memoryview) -> str:
            checksum = self.write(name, data)
            checksums[name := stored_name(name, checksum)] = checksum
            return name

        fields = encode_part(value, write, lambda inner: self.adopt(inner, checksums))
        return Part(type(value), fields, replace(self, checksums=checksums))

    def adopt(self, lazy: Lazy[Any], checksums: dict[str, str]) -> Any:
        """Bring a part's files here if they are not, add them to `checksums`, and return the part's JSON."""
        # The arrays of a part that an earlier format stored as a plain field lie in a file of the whole result.
        stored = isinstance(lazy, Part) and all(
            name == stored_name(name, c) for name, c in lazy.shelf.checksums.items()
        )
        part = lazy if isinstance(lazy, Part) and stored else self.keep(lazy.load())
        if (part.shelf.files.root, part.shelf.folder) != (self.files.root, self.folder):
            for name in part.shelf.checksums:
                self.write(name, part.shelf.read(name))
        checksums.update(part.shelf.checksums)
        return part.fields

    def part(self, fields: Any, kind: type[Value]) -> "Part[Value]":
        """The handle on a part whose JSON is `fields`."""
        if unlisted := (names := files_named(fields)) - self.checksums.keys():
            raise ValueError(f"the file {min(unlisted)} is not in the manifest")
        return Part(kind, fields, replace(self, checksums={name: self.checksums[name] for name in names}))


@dataclass(frozen=True)
class Part(Lazy[Value]):
    """A value in the store: its JSON, already migrated, and the files that this names."""

    kind: type[Value]
    fields: Any
    shelf: Shelf

    def load(self) -> Value:
        """Read the value."""
        shelf = self.shelf
        return parse(self.kind, self.fields, FORMAT, shelf.files.address(shelf.folder), shelf.read, shelf.part)
