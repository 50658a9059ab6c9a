"""A study's stored results: `studies/<study>/<stage>/<version>/`, each with a manifest.

The manifest is written last, so a result exists whole or not at all. Every other file has its checksum in its
name, so writing a version again, even from two runs at once, never changes a file under a reader.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from gapfit.errors import DamagedError, StoreError
from gapfit.store.codec import RESULT, decode, encode, parse
from gapfit.store.files import Files, format_of
from gapfit.store.migrations import FORMAT
from gapfit.store.versions import code_version, digest, library_versions

Result = TypeVar("Result")

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """Where a result came from, and what its files must hold.

    Attributes
    ----------
    inputs
        Stage to version: the true provenance, whatever Dagster last saw.
    checksums
        File to SHA-256.
    provisional
        Whether it records a failure that may pass, or follows from one. It is then never reused.
    """

    stage: str
    version: str
    inputs: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    run: str | None = None
    provisional: bool = False
    checksums: dict[str, str] = field(default_factory=dict)
    code: str = field(default_factory=code_version)
    libraries: dict[str, str] = field(default_factory=library_versions)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    format: int = FORMAT

    def file(self, name: str) -> str:
        """The stored name of one of the result's files."""
        stem, _, ending = name.rpartition(".")
        return f"{stem}-{self.checksums[name][:12]}.{ending}"


class Store:
    """One study's part of a store."""

    def __init__(self, location: str, study: str) -> None:
        self.files = Files(location)
        self.home = f"studies/{study}"

    def within(self, folder: str) -> "Store":
        """A folder of this part that is laid out as a study's part is."""
        inner = copy(self)
        inner.home = f"{self.home}/{folder}"
        return inner

    def folder(self, stage: str, version: str) -> str:
        """A result's folder, relative to the store's root."""
        return f"{self.home}/{stage}/{version}"

    def save(self, result: Any, manifest: Manifest) -> Manifest:
        """Write a result, and return its manifest with the checksums."""
        folder, files = self.folder(manifest.stage, manifest.version), encode(result)
        manifest = replace(manifest, checksums={name: _sha256(data) for name, data in files.items()})
        fields = asdict(manifest)
        for name, data in files.items():
            self.files.write(f"{folder}/{manifest.file(name)}", data)
        self.files.write_json(f"{folder}/{MANIFEST}", fields | {"seal": digest(fields)})
        return manifest

    def manifest(self, stage: str, version: str) -> Manifest | None:
        """A result's manifest, or None if the store does not have that result."""
        path = f"{self.folder(stage, version)}/{MANIFEST}"
        if (fields := self.files.read_json(path)) is None:
            return None
        place, seal = self.files.address(path), fields.pop("seal", None)
        manifest = parse(Manifest, fields, format_of(fields, place), place)
        if seal != digest(fields) or (manifest.stage, manifest.version) != (stage, version):
            raise DamagedError(f"{place} is damaged: it was changed after it was written.")
        return manifest

    def written(self, stage: str, version: str) -> list[str]:
        """The paths in a result's folder that gapfit can tell it wrote there, the manifest first.

        They are those that the manifest lists, and those of other writes, whose names hold their own checksums.
        """
        folder = self.folder(stage, version)
        try:
            manifest = self.manifest(stage, version)
        except StoreError:  # perhaps a user's copy of a result
            return []
        listed = (
            [f"{folder}/{name}" for name in (MANIFEST, *map(manifest.file, manifest.checksums))] if manifest else []
        )
        found = self.files.find(folder)
        return [path for path in listed if path in found] + [
            path
            for path in found.keys() - listed
            if (named := re.fullmatch(r"[^/]+-([0-9a-f]{12})\.\w+", path.removeprefix(f"{folder}/")))
            and _sha256(self.files.read(path) or b"").startswith(named[1])
        ]

    def discard(self, paths: Iterable[str]) -> None:
        """Remove some of the study's files, and the local folders that this leaves empty."""
        for path in paths:
            self.files.remove(path)
            with suppress(OSError):  # the folder holds something else
                for folder in PurePosixPath(path).relative_to(self.home).parents[:-2] if self.files.is_local else ():
                    Path(self.files.root, self.home, folder).rmdir()

    def verify(self, manifest: Manifest) -> None:
        """Raise `DamagedError` unless every file of a result is as it was written."""
        for name in manifest.checksums:
            self._read(manifest, name)

    def load(self, stage: str, version: str, kind: type[Result]) -> Result:
        """A stored result, checked against its manifest."""
        return self.result(self._required(stage, version), kind)

    def result(self, manifest: Manifest, kind: type[Result]) -> Result:
        """The very result that a manifest describes, even if its version has been written again since."""
        place = self.files.address(self.folder(manifest.stage, manifest.version))
        return decode(kind, lambda name: self._read(manifest, name), manifest.format, place)

    def field(self, stage: str, version: str, name: str, kind: type[Result]) -> Result:
        """One field of a result that this gapfit wrote, without the cost of reading its tables."""
        manifest = self._required(stage, version)
        stored = json.loads(self._read(manifest, RESULT))[name]
        return parse(kind, stored, manifest.format, stage, lambda file: self._read(manifest, file))

    def _required(self, stage: str, version: str) -> Manifest:
        if (manifest := self.manifest(stage, version)) is None:
            raise StoreError(f"The store {self.files.location} has no version {version} of {stage}.")
        return manifest

    def _read(self, manifest: Manifest, name: str) -> bytes:
        path = f"{self.folder(manifest.stage, manifest.version)}/{manifest.file(name)}"
        data = self.files.read(path)
        if data is None or _sha256(data) != manifest.checksums[name]:
            fault = "missing" if data is None else "damaged: its checksum is not the one in the manifest"
            raise DamagedError(f"{self.files.address(path)} is {fault}. Run the study again, or restore the file.")
        return data


def _sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()
