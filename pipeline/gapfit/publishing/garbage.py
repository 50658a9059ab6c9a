"""Remove the stored results that nothing needs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from gapfit.core.atomic import DRAFT
from gapfit.errors import DamagedError
from gapfit.graph.segments import SEGMENTS, segment_stores
from gapfit.publishing.registry import changing, manifest_of, stored_versions
from gapfit.store import Store, checkpoints, leases, reads

_VERSION = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Collection:
    """Sizes in bytes: of each file or folder that is removed, by its path within the study, and of all that is kept."""

    garbage: dict[str, int]
    kept: int


def note_latest(store: Store, versions: dict[str, str]) -> None:
    """Record the versions of the run that has just read the source. A run that reuses all writes nothing else."""
    store.files.write_json(f"{store.home}/latest.json", versions)


def latest_versions(store: Store) -> dict[str, str]:
    """Stage to version, for the last run that read the source."""
    return store.files.read_json(f"{store.home}/latest.json") or {}


def collect_all(store: Store, *, dry_run: bool = False) -> Collection:
    """Collect in a study's part of the store, and in that of each of its segments."""
    garbage: dict[str, int] = {}
    kept = 0
    for each in (store, *segment_stores(store).values()):
        found, within = collect(each, dry_run=dry_run), f"{each.home}/".removeprefix(f"{store.home}/")
        garbage |= {within + path: size for path, size in found.garbage.items()}
        kept += found.kept
    return Collection(garbage, kept)


def collect(store: Store, *, dry_run: bool = False) -> Collection:
    """Keep every version, and the results of champions, the newest challenger, the latest run and running jobs."""
    if not store.files.find(store.home):
        return Collection({}, 0)
    with leases.guard(store), changing(store) as registry:
        live = leases.live(store)
        manifests = [manifest_of(store, version) for version in registry.champions[-1:]]
        unlisted = stored_versions(store) - {*registry.versions}
        for version in {*registry.champions, *filter(None, [registry.newest]), *unlisted}:
            with suppress(DamagedError):  # a damaged version that has been replaced needs nothing
                manifests.append(manifest_of(store, version))
        claims = (*live.values(), latest_versions(store), *(manifest.inputs for manifest in manifests))
        needed = {version for claim in claims for version in claim.values()}
        segments = f"{store.home}/{SEGMENTS}/"  # each has a registry and leases of its own
        sizes = {path: size for path, size in store.files.find(store.home).items() if not path.startswith(segments)}
        units = {unit: paths for unit, paths in _unneeded(store, sizes, needed, live) if paths}
        if not dry_run:
            store.discard(path for paths in units.values() for path in paths)
    garbage = {
        unit.removeprefix(f"{store.home}/"): sum(sizes.get(p, 0) for p in paths) for unit, paths in units.items()
    }
    return Collection(garbage, sum(sizes.values()) - sum(garbage.values()))


def _unneeded(
    store: Store, sizes: Mapping[str, int], needed: set[str], live: Mapping[str, object]
) -> Iterator[tuple[str, list[str]]]:
    """Each file or result that can go, with its files. Only what gapfit can tell that it wrote is among them."""
    yield from ((path, [path]) for path in leases.every(store) if path not in live)
    results: dict[tuple[str, str], None] = {}
    for path in sizes:
        *folder, name = path.removeprefix(f"{store.home}/").split("/")
        if DRAFT.fullmatch(name):
            yield path, [] if live else [path]
        elif folder == ["sources"] and _VERSION.fullmatch(name.removesuffix(".json")):
            with suppress(DamagedError):
                pointer = store.files.read_json(path) or {}
                yield path, [path] if pointer.keys() == {"raw"} and pointer["raw"] not in needed else []
        elif folder == [reads.FOLDER] and _VERSION.fullmatch(version := name.removesuffix(".json")):
            yield path, [path] if version not in needed and reads.latest(store, version) else []
        elif len(folder) > 1:
            version = folder[1 if folder[0] == checkpoints.STAGE else -1]
            if _VERSION.fullmatch(version) and version not in needed:
                results["/".join(folder[:-1]), folder[-1]] = None
    yield from ((store.folder(*result), store.written(*result)) for result in results)
