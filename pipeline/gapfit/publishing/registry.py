"""A study's published versions, its champion and its history. The last two are one file, so they change as one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from gapfit.errors import DamagedError, StoreError, StudyError, listing
from gapfit.ingest.sources.provenance import Provenance
from gapfit.publishing.release import Release, TrainingRows
from gapfit.store import Manifest, Store
from gapfit.store.codec import parse
from gapfit.store.files import format_of
from gapfit.store.migrations import FORMAT
from gapfit.study.partitions import Periods

MODELS = "models"

Action = Literal["published", "held", "blocked", "backfilled", "promoted"]


@dataclass(frozen=True)
class Record:
    """A line of the history. Only a person's action is `promoted`, and `champion` is the one after it, if any.

    `period` and `provenance` are those of the data that the version was trained on.
    """

    version: str
    action: Action
    reason: str
    champion: str | None
    run: str | None = None
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    period: str | None = None
    provenance: Provenance | None = None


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
    """The contents of `registry.json`. `chosen` is when the champion was last chosen, in seconds since 1970.

    For a run, that is when it set out to read its data. It is set before the first version is stored, which tells a
    registry that has no champion yet from one that was emptied.

    In a study with `periods`, `until` is the day after the newest period that ever had the champion. A rollback
    leaves it as it is, so that no backfill undoes one.
    """

    champion: str | None = None
    versions: dict[str, Hashes] = field(default_factory=dict)
    history: list[Record] = field(default_factory=list)
    chosen: float = 0.0
    until: str | None = None
    format: int = FORMAT

    @property
    def champions(self) -> list[str]:
        """The champion after each decision that left one, oldest first."""
        return [record.champion for record in self.history if record.champion]

    @property
    def newest(self) -> str | None:
        """The last version that was stored, other than by a backfill."""
        backfilled = {record.version for record in self.history if record.action == "backfilled"}
        return next((name for name in reversed(self.versions) if name not in backfilled), None)

    def resolve(self, version: str | int | None) -> str:
        """The name of a version given as `v3` or `3`; of the champion if it is None."""
        if self.champion is None and not (self.versions and version):
            advice = "`gapfit history` says why one was held." if self.versions else "Run the study file first."
            raise StoreError(f"No model has been published in this store. {advice}")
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

    def note(self, version: str, action: Action, reason: str, run: str | None = None, **data: Any) -> Record:
        """Add to the history, and switch the champion if the action calls for it."""
        if action in ("published", "promoted"):
            self.champion = version
        self.history.append(Record(version, action, reason, self.champion, run, **data))
        return self.history[-1]


def read_registry(store: Store) -> Registry:
    """The registry as it is now, which is empty until something is published."""
    registry, place = Registry(), store.files.address(_path(store))
    try:
        if (fields := store.files.read_json(_path(store))) is not None:
            registry = parse(Registry, fields, format_of(fields, place), place)
        if registry.champion in registry.versions or (
            not registry.champion and (registry.chosen or not _whole_versions(store))
        ):
            return registry
        fault = f"{place} is missing or names no champion, though versions are stored. Restore it from a backup."
    except DamagedError as error:
        fault = str(error)
    stored = (f"{name} ({manifest.created[:10]})" for name, manifest in reversed(_whole_versions(store).items()))
    raise DamagedError(
        f"{fault} Or rebuild it with `gapfit promote VERSION`, naming the one that should score: {listing(stored)}."
    )


@contextmanager
def changing(store: Store) -> Iterator[Registry]:
    """The registry, locked. What the block changes is written in one step, or not at all."""
    with store.files.lock(f"{store.home}/registry.lock"):
        registry = read_registry(store)
        before = asdict(registry)
        yield registry
        if asdict(registry) != before:
            _write(store, registry)


def stored_versions(store: Store) -> set[str]:
    """The versions that have files, even those that a lost or interrupted write left out of the registry."""
    folder = f"{store.home}/{MODELS}"
    return {path.removeprefix(f"{folder}/").partition("/")[0] for path in store.files.find(folder)}


def next_version(store: Store, registry: Registry) -> str:
    """A name that no version has had."""
    return f"v{max(_numbers({*registry.versions, *stored_versions(store)}), default=0) + 1}"


def manifest_of(store: Store, version: str) -> Manifest:
    """The provenance of a version that is in the registry."""
    if (manifest := store.manifest(MODELS, version)) is None:
        raise DamagedError(
            f"The files of {version} are missing from {store.files.address(store.folder(MODELS, version))}."
        )
    return manifest


def open_version(store: Store, version: str) -> tuple[Release, TrainingRows]:
    """All of a version, or `DamagedError`."""
    release = store.result(manifest_of(store, version), Release)
    if (rows := store.manifest(f"{MODELS}/{version}", "rows")) is None:
        raise DamagedError(f"The folder rows of {version} is missing.")
    return release, store.result(rows, TrainingRows)


def promote(store: Store, version: str | int) -> Record | None:
    """Make a version the champion: to roll back, to accept a held one, or to rebuild a damaged registry.

    None if it is the champion already.
    """
    try:
        name = read_registry(store).resolve(version)  # before the lock, which would create a store at a mistyped path
    except DamagedError:
        return _rebuild(store, version)
    release, _ = open_version(store, name)
    with changing(store) as registry:
        if name == registry.champion:
            return None
        served = name in registry.champions
        reason = f"Rolled back from {registry.champion}." if served else f"Accepted in place of {registry.champion}."
        reason = reason if registry.champion else "Accepted as the first."
        registry.chosen = time.time()
        return _choose(registry, manifest_of(store, name), release, reason)


def _choose(registry: Registry, manifest: Manifest, release: Release, reason: str) -> Record:
    """Record a person's choice."""
    if period := manifest.settings.get("partition", {}).get("period"):
        registry.until = max(registry.until or "", str(Periods.parse(manifest.settings["periods"]).span(period)[1]))
    return registry.note(manifest.version, "promoted", reason, period=period, provenance=release.provenance)


def _rebuild(store: Store, version: str | int) -> Record:
    """Which versions were held is lost, so all but the chosen one count as turned down. The old file is kept."""
    with store.files.lock(f"{store.home}/registry.lock"):
        registry = Registry("", {name: Hashes("", "", "") for name in _whole_versions(store)}, chosen=time.time())
        registry.champion = chosen = registry.resolve(version)
        release, _ = open_version(store, chosen)
        for name in registry.versions:
            if name != chosen:
                registry.note(name, "held", "It was found in the store when the registry was rebuilt.")
        reason = "The registry was rebuilt from the stored versions."
        record = _choose(registry, manifest_of(store, chosen), release, reason)
        if damaged := store.files.read(_path(store)):
            store.files.write(f"{_path(store)}.damaged", damaged)
        _write(store, registry)
    return record


def _whole_versions(store: Store) -> dict[str, Manifest]:
    found = {}
    for number in _numbers(stored_versions(store)):
        with suppress(DamagedError):
            found[f"v{number}"] = manifest_of(store, f"v{number}")
    return found


def _numbers(versions: set[str]) -> list[int]:
    return sorted(int(name[1:]) for name in versions if name[1:].isdecimal())


def _write(store: Store, registry: Registry) -> None:
    store.files.write_json(_path(store), asdict(registry) | {"format": FORMAT})


def _path(store: Store) -> str:
    return f"{store.home}/registry.json"
