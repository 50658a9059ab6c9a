"""A study's published versions, its champion and its history. The last two are one file, so they change as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal

from gapfit.errors import DamagedError, StoreError, StudyError, listing
from gapfit.store import Manifest, Store
from gapfit.store.codec import parse
from gapfit.store.files import format_of
from gapfit.store.migrations import FORMAT

MODELS = "models"

Action = Literal["published", "held", "blocked", "promoted"]


@dataclass(frozen=True)
class Record:
    """A line of the history. Only a person's action is `promoted`, and `champion` is the one after it."""

    version: str
    action: Action
    reason: str
    champion: str
    run: str | None = None
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass(frozen=True)
class Hashes:
    """Hashes that let a run find a version without opening it: of what it was made from, and of its numbers.

    They hold only for the gapfit whose hash is `code`. Another works them out again from the stored version.
    """

    recipe: str
    code: str
    content: str


@dataclass
class Registry:
    """The contents of `registry.json`."""

    champion: str | None = None
    versions: dict[str, Hashes] = field(default_factory=dict)
    history: list[Record] = field(default_factory=list)
    format: int = FORMAT

    def resolve(self, version: str | int | None) -> str:
        """The name of a version given as `v3` or `3`; of the champion if it is None."""
        if self.champion is None:
            raise StoreError("No model has been published in this store. Run the study file first.")
        name = self.champion if version is None else f"v{str(version).lower().removeprefix('v')}"
        if name not in self.versions:
            raise StudyError(f"There is no version {version!r}. Choose from {listing(reversed(self.versions))}.")
        return name

    def last(self, version: str) -> Record | None:
        """The latest record of a version."""
        return next((record for record in reversed(self.history) if record.version == version), None)

    def overruling(self, version: str) -> Record | None:
        """The latest promotion by a person, if this version existed then and they chose another."""
        existed, found = False, None
        for record in self.history:
            if record.action == "promoted" and existed:
                found = None if record.version == version else record
            existed = existed or record.version == version
        return found

    def note(self, version: str, action: Action, reason: str, run: str | None = None) -> Record:
        """Add to the history, and switch the champion if the action calls for it."""
        if action in ("published", "promoted"):
            self.champion = version
        assert self.champion is not None
        self.history.append(Record(version, action, reason, self.champion, run))
        return self.history[-1]


def read_registry(store: Store) -> Registry:
    """The registry as it is now, which is empty until something is published."""
    if (fields := store.files.read_json(_path(store))) is None:
        return Registry()
    place = store.files.address(_path(store))
    return parse(Registry, fields, format_of(fields, place), place)


@contextmanager
def changing(store: Store) -> Iterator[Registry]:
    """The registry, locked. What the block changes is written in one step, or not at all."""
    with store.files.lock(f"{store.home}/registry.lock"):
        registry = read_registry(store)
        before = asdict(registry)
        yield registry
        if (after := asdict(registry)) != before:
            store.files.write_json(_path(store), after | {"format": FORMAT})


def stored_versions(store: Store) -> set[str]:
    """The versions that have files, even those that a lost or interrupted write left out of the registry."""
    folder = f"{store.home}/{MODELS}"
    return {path.removeprefix(f"{folder}/").partition("/")[0] for path in store.files.find(folder)}


def next_version(store: Store, registry: Registry) -> str:
    """A name that no version has had."""
    numbers = (name[1:] for name in (*registry.versions, *stored_versions(store)))
    return f"v{max((int(number) for number in numbers if number.isdecimal()), default=0) + 1}"


def manifest_of(store: Store, version: str) -> Manifest:
    """The provenance of a version that is in the registry."""
    if (manifest := store.manifest(MODELS, version)) is None:
        place = store.files.address(store.folder(MODELS, version))
        raise DamagedError(f"The files of {version} are missing from {place}. Restore them, or promote another.")
    return manifest


def promote(store: Store, version: str | int) -> Record | None:
    """Make a version the champion, to roll back or to accept a held one. None if it is the champion already."""
    read_registry(store).resolve(version)  # before the lock, which would create a store at a mistyped path
    with changing(store) as registry:
        name = registry.resolve(version)
        store.verify(manifest_of(store, name))
        if name == registry.champion:
            return None
        served = any(record.champion == name for record in registry.history)
        reason = f"Rolled back from {registry.champion}." if served else f"Accepted in place of {registry.champion}."
        return registry.note(name, "promoted", reason)


def _path(store: Store) -> str:
    return f"{store.home}/registry.json"
