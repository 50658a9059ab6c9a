"""A partitioned study's latest source, parsed once for all its partitions.

Each chunk of rows is a file: a line of JSON, the rows in Arrow's stream format, and a checksum.
"""

import json
import zlib
from dataclasses import asdict
from itertools import chain
from typing import Any

import pyarrow as pa

from gapfit.core.records import Event
from gapfit.ingest.sources.cells import Cells
from gapfit.ingest.sources.sheet import Sheet
from gapfit.store.artifacts import Store


def _path(store: Store, number: int) -> str:
    return f"{store.home}/cells/{number}.arrow" if number else f"{store.home}/cells.arrow"


def keep(store: Store, key: str, cells: Cells, sheet: Sheet) -> None:
    """Store a source's cells under a key, in place of any others. The first chunk, which leads to the rest, is last."""
    fields = {"key": key, "names": list(cells.names), "separator": cells.separator}
    about = fields | {"missing": list(cells.missing.items()), "labels": list(cells.labels.items())}
    about |= {"events": list(map(asdict, cells.events)), "chunks": len(sheet.sizes), "chunk_rows": sheet.chunk_rows}
    store.files.remove(f"{store.home}/cells")
    for number in reversed(range(len(sheet.sizes))):
        table, sink = sheet.chunk(number), pa.BufferOutputStream()
        sink.write(json.dumps(about).encode() + b"\n")
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table)
        data = sink.getvalue()
        store.files.write(_path(store, number), b"".join([data, zlib.crc32(data).to_bytes(4)]))


def latest(store: Store, key: str) -> tuple[Cells, Sheet] | None:
    """The cells that were kept, unless that was under another key or a file is damaged."""
    try:
        about, first = _chunk(store, key, 0)
        others = (_chunk(store, key, number)[1] for number in range(1, about["chunks"]))
        sheet = Sheet(chain([first], others), about["chunk_rows"])
    except LookupError:
        return None
    given = {"separator": about["separator"], "missing": dict(about["missing"]), "labels": dict(about["labels"])}
    return Cells(about["names"], (), events=[Event(**event) for event in about["events"]], **given), sheet


def _chunk(store: Store, key: str, number: int) -> tuple[dict[str, Any], pa.Table]:
    data = store.files.read(_path(store, number)) or b""
    body, start = memoryview(data)[:-4], data.find(b"\n") + 1
    if not data.startswith(json.dumps({"key": key})[:-1].encode()) or zlib.crc32(body).to_bytes(4) != data[-4:]:
        raise LookupError(number)
    return json.loads(data[:start]), pa.ipc.open_stream(pa.py_buffer(body[start:])).read_all()
