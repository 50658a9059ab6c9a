"""Remove the stored results that nothing needs."""

import re
from contextlib import suppress
from dataclasses import dataclass

from gapfit.errors import DamagedError
from gapfit.publishing.registry import MODELS, changing, manifest_of, stored_versions
from gapfit.store import Store, checkpoints, leases
from gapfit.store.files import UNFINISHED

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


def collect(store: Store, *, dry_run: bool = False) -> Collection:
    """Keep every version, and the results of champions, the newest challenger, the latest run and running jobs."""
    if not store.files.find(store.home):
        return Collection({}, 0)
    with leases.guard(store), changing(store) as registry:
        live = leases.live(store)
        wanted = {*(record.champion for record in registry.history), *list(registry.versions)[-1:]}
        manifests = [manifest_of(store, version) for version in wanted]
        manifests += filter(None, (store.manifest(MODELS, v) for v in stored_versions(store) - {*registry.versions}))
        claims = (*live.values(), latest_versions(store), *(manifest.inputs for manifest in manifests))
        needed = {version for claim in claims for version in claim.values()}
        garbage, kept = dict[str, int](), 0
        for path, size in store.files.find(store.home).items():
            inner = path.removeprefix(f"{store.home}/")
            if path not in live and (unit := _unneeded(store, inner, needed, idle=not live)):
                garbage[unit] = garbage.get(unit, 0) + size
            else:
                kept += size
        if not dry_run:
            for unit in garbage:
                store.files.remove(f"{store.home}/{unit}")
    return Collection(garbage, kept)


def _unneeded(store: Store, path: str, needed: set[str], *, idle: bool) -> str | None:
    """The file, or the folder around it, if it can go. What gapfit does not recognise stays."""
    parts = path.split("/")
    if parts[0] == "leases":
        return path
    if parts[0] == "sources" and path.endswith(".json"):
        with suppress(DamagedError):
            if (store.files.read_json(f"{store.home}/{path}") or {}).get("raw") in needed:
                return None
        return path
    folder = parts[:2] if parts[0] == checkpoints.STAGE else parts[:-1]
    if len(folder) > 1 and _VERSION.fullmatch(folder[-1]) and folder[-1] not in needed:
        return "/".join(folder)
    return path if idle and path.endswith((UNFINISHED, ".partial")) else None
