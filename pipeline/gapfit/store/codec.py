"""A result as JSON and Parquet, and back, guided by its dataclass's annotations. Nothing is pickled."""

import io
import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from gapfit.core.dtypes import TEXT
from gapfit.core.lazy import Held, Lazy
from gapfit.errors import DamagedError
from gapfit.store.migrations import FORMAT
from gapfit.store.shapes import migrated

Result = TypeVar("Result")

RESULT, _ARRAYS = "result.json", "arrays.parquet"
_IN_FILE = {"shape", "dtype", "start"}
_INLINE = 1_024  # finite values; a smaller array stays in the JSON, where it can be read


@cache
def _adapter(kind: type) -> TypeAdapter:
    # A dataclass takes no configuration of its own, but inherits that of a list around it.
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_inf_nan="strings"))  # type: ignore[valid-type]


Adopt = Callable[[Lazy[Any]], Any]
"""Writes a lazy part in files of its own, and returns its JSON."""
Defer = Callable[[Any, type], Lazy[Any]]
"""Makes the handle on a lazy part from its JSON and its class."""


def encode(result: Any, adopt: Adopt | None = None) -> dict[str, bytes | memoryview]:
    """The files of a result, by name. They hold its lazy parts too, unless `adopt` takes those."""
    writer = _Writer(adopt)
    writer.files[RESULT] = writer.dump(result)
    if writer.arrays:
        writer.files[_ARRAYS] = _parquet(pa.table({"value": pa.chunked_array(writer.arrays)}))
    return writer.files


def encode_part(value: Any, write: Callable[[str, bytes | memoryview], str], adopt: Adopt) -> Any:
    """The JSON of a lazy part. `write` stores each of its files, and returns a name that no other part's has."""
    files = encode(value, adopt)
    fields = json.loads(bytes(files.pop(RESULT)))
    names = {name: write(name, data) for name, data in files.items()}
    for reference, key, name in _references(fields):
        reference[key] = names.get(name, name)
    return fields


def files_named(fields: Any) -> set[str]:
    """The files that some stored JSON refers to."""
    return {name for _, _, name in _references(fields)}


def _references(value: Any) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each reference to a file: its JSON, its key that names the file, and the name."""
    if isinstance(value, dict) and set(value) == {"table"} and str(value["table"]).endswith(".parquet"):
        yield value, "table", value["table"]
    elif isinstance(value, dict) and set(value) - {"file"} == _IN_FILE and isinstance(value["start"], int):
        yield value, "file", value.get("file", _ARRAYS)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from _references(item)


def decode(
    kind: type[Result],
    read: Callable[[str], bytes],
    written: int = FORMAT,
    place: str = RESULT,
    defer: Defer | None = None,
) -> Result:
    """The result whose files `read` gives by name. `written` is their format, and errors name `place`.

    Its lazy parts are read at once, unless `defer` takes them.
    """
    return parse(kind, json.loads(read(RESULT)), written, place, read, defer)


def parse(
    kind: type[Result], fields: Any, written: int, place: str, read: Any = None, defer: Defer | None = None
) -> Result:
    """Stored JSON as a `kind`, or `DamagedError` naming a field that is unknown, missing or of the wrong type."""
    try:
        return _Reader(read, defer).load(migrated(fields, kind, written, kind.__name__), kind)
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"in {'.'.join(map(str, (kind.__name__, *first['loc'][1:])))}, {first['msg']}"
    except ValueError as error:
        fault = str(error)
    raise DamagedError(
        f"{place} is damaged, or from another gapfit: {fault}. Restore it, or use the gapfit that wrote it."
    )


def _table(frame: pd.DataFrame) -> pa.Table:
    """A frame with its `attrs`, where recent releases of Arrow keep them; older ones drop them."""
    table = pa.Table.from_pandas(frame)
    about = table.schema.pandas_metadata | {"attributes": frame.attrs}
    return table.replace_schema_metadata({"pandas": json.dumps(about)})


def _frame(table: pa.Table) -> pd.DataFrame:
    attrs = table.schema.pandas_metadata.get("attributes", {})
    frame = table.to_pandas(split_blocks=True, self_destruct=True, types_mapper={pa.large_string(): TEXT}.get)
    frame.attrs = attrs
    return frame


def _parquet(table: pa.Table) -> memoryview:
    repeated = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    sink = io.BytesIO()  # grows in place, where Arrow's own buffer is copied each time it doubles
    pq.write_table(table, sink, use_dictionary=repeated, write_statistics=False)
    return sink.getbuffer()


class _Writer:
    def __init__(self, adopt: Adopt | None) -> None:
        self._adopt = adopt
        self._fault: BaseException | None = None
        self.files: dict[str, bytes | memoryview] = {}
        self.arrays: list[np.ndarray] = []
        self._length = 0

    def dump(self, value: Any) -> bytes:
        try:
            return _adapter(cast(type, type(value))).dump_json([value], context=self)[1:-1]
        except PydanticSerializationError as error:  # which hides a full disk, or an interrupt
            raise self._fault or error from None

    def put_part(self, part: Lazy[Any]) -> Any:
        try:
            return self._adopt(part) if self._adopt else json.loads(self.dump(part.load()))
        except BaseException as fault:
            self._fault = fault
            raise

    def put(self, value: np.ndarray | pd.DataFrame, name: str | None) -> Any:
        if isinstance(value, pd.DataFrame):
            if value.shape == (0, 0):
                return None
            file = f"{name or 'table'}.parquet"
            file = f"{name or 'table'}{len(self.files)}.parquet" if file in self.files else file
            self.files[file] = _parquet(_table(value))
            return {"table": file}
        array = np.asarray(value)
        reference = {"shape": array.shape, "dtype": array.dtype.name}
        if array.size <= _INLINE and np.isfinite(array).all():
            return reference | {"values": array.ravel().tolist()}
        self.arrays.append(array.astype(np.float64, copy=False).ravel())
        self._length += array.size
        return reference | {"start": self._length - array.size}


class _Reader:
    def __init__(self, read: Callable[[str], bytes], defer: Defer | None) -> None:
        self._read, self._defer = read, defer
        self._arrays: dict[str, pa.ChunkedArray] = {}

    def load(self, fields: Any, kind: type[Result]) -> Result:
        return _adapter(cast(type, kind)).validate_python([fields], context=self)[0]

    def get_part(self, fields: Any, kind: type) -> Lazy[Any]:
        return self._defer(fields, kind) if self._defer else Held(self.load(fields, kind))

    def _table(self, name: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self._read(name))).read()

    def get(self, reference: Any) -> np.ndarray | pd.DataFrame:
        if reference is None:
            return pd.DataFrame()
        if set(reference) not in ({"table"}, {"shape", "dtype", "values"}, _IN_FILE, {*_IN_FILE, "file"}):
            raise ValueError(f"no table or array has the fields {', '.join(reference)}")
        if "table" in reference:
            return _frame(self._table(reference["table"]))
        if (values := reference.get("values")) is None:
            if (file := reference.get("file", _ARRAYS)) not in self._arrays:
                self._arrays[file] = self._table(file)["value"]
            values = self._arrays[file].slice(reference["start"], int(np.prod(reference["shape"]))).to_numpy()
        return np.array(values, reference["dtype"]).reshape(reference["shape"])
