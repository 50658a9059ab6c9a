"""The latest reading that gave each version of `raw`. Other bytes may give the same table, so it is no part of one."""

import base64
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from gapfit.errors import DamagedError
from gapfit.ingest.sources.provenance import Provenance
from gapfit.store.artifacts import Store

FOLDER = "reads"


@dataclass(frozen=True)
class Read:
    """Where a table was read from and, if it is a partition, the position there of each of its `rows`."""

    provenance: Provenance
    rows: np.ndarray | None = None


def note(store: Store, version: str, read: Read) -> None:
    """Record a reading, with its rows as a compressed mask."""
    rows = None if read.rows is None else zlib.compress(np.packbits(np.bincount(read.rows).astype(bool)).tobytes(), 1)
    fields = {"provenance": asdict(read.provenance), "rows": rows and base64.b64encode(rows).decode()}
    with suppress(DamagedError):
        if store.files.read_json(_path(store, version)) == fields:
            return
    store.files.write_json(_path(store, version), fields)


def latest(store: Store, version: str) -> Read | None:
    """The latest reading that gave a version, if its record is there and sound."""
    with suppress(DamagedError, KeyError, TypeError, ValueError, zlib.error):
        fields = store.files.read_json(_path(store, version)) or {}
        mask = fields["rows"] and np.frombuffer(zlib.decompress(base64.b64decode(fields["rows"])), np.uint8)
        return Read(Provenance(**fields["provenance"]), None if mask is None else np.flatnonzero(np.unpackbits(mask)))
    return None


def _path(store: Store, version: str) -> str:
    return f"{store.home}/{FOLDER}/{version}.json"
