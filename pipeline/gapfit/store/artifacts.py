"""A study's stored results: `studies/<study>/<stage>/<version>/`, each with a manifest.

The manifest is written last, so a result exists whole or not at all. Every other file has its checksum in its
name, so writing a version again, even from two runs at once, never changes a file under a reader.
"""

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
from gapfit.store.shelf import Shelf, sha256, stored_name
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
        return stored_name(name, self.checksums[name])


class Store:
    """One study's part of a store."""

    def __init__(self, location: str, study: str) -> None:
        self.files = Files(location)
        self.study, self.home = study, f"studies/{study}"

    def within(self, folder: str) -> "Store":
        """A folder of this part that is laid out as a study's part is."""
        inner = copy(self)
        inner.home = f"{self.home}/{folder}"
        return inner

    def folder(self, stage: str, version: str) -> str:
        """A result's folder, relative to the store's root."""
        return f"{self.home}/{stage}/{version}"

    def shelf(self, stage: str, version: str) -> Shelf:
        """Where the lazy parts of a result can be kept before it is whole."""
        return Shelf(self.files, self.folder(stage, version))

    def save(self, result: Any, manifest: Manifest) -> Manifest:
        """Write a result, its lazy parts one at a time, and return its manifest with the checksums."""
        shelf = self.shelf(manifest.stage, manifest.version)
        checksums: dict[str, str] = {}
        for name, data in encode(result, lambda part: shelf.adopt(part, checksums)).items():
            checksums[name] = shelf.write(name, data)
        fields = asdict(manifest := replace(manifest, checksums=checksums))
        self.files.write_json(f"{shelf.folder}/{MANIFEST}", fields | {"seal": digest(fields)})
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
            and sha256(self.files.read(path) or b"").startswith(named[1])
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
            self._shelf(manifest).read(name)

    def load(self, stage: str, version: str, kind: type[Result]) -> Result:
        """A stored result, checked against its manifest."""
        return self.result(self._required(stage, version), kind)

    def result(self, manifest: Manifest, kind: type[Result]) -> Result:
        """The very result that a manifest describes, even if its version has been written again since."""
        shelf = self._shelf(manifest)
        return decode(kind, shelf.read, manifest.format, self.files.address(shelf.folder), shelf.part)

    def field(self, stage: str, version: str, name: str, kind: type[Result]) -> Result:
        """One field of a result that this gapfit wrote, without the cost of reading its tables."""
        shelf = self._shelf(manifest := self._required(stage, version))
        return parse(kind, json.loads(shelf.read(RESULT))[name], manifest.format, stage, shelf.read, shelf.part)

    def _required(self, stage: str, version: str) -> Manifest:
        if (manifest := self.manifest(stage, version)) is None:
            raise StoreError(f"The store {self.files.location} has no version {version} of {stage}.")
        return manifest

    def _shelf(self, manifest: Manifest) -> Shelf:
        return Shelf(self.files, self.folder(manifest.stage, manifest.version), manifest.checksums)
