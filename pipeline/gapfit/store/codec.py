"""A result as JSON and Parquet, and back, guided by its dataclass's annotations. Nothing is pickled."""

import io
import json
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ConfigDict, TypeAdapter, ValidationError

from gapfit.core.dtypes import TEXT
from gapfit.errors import DamagedError
from gapfit.store.migrations import FORMAT
from gapfit.store.shapes import migrated

Result = TypeVar("Result")

RESULT, _ARRAYS = "result.json", "arrays.parquet"
_INLINE = 1_024  # finite values; a smaller array stays in the JSON, where it can be read


@cache
def _adapter(kind: type) -> TypeAdapter:
    # A dataclass takes no configuration of its own, but inherits that of a list around it.
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_inf_nan="strings"))  # type: ignore[valid-type]


def encode(result: Any) -> dict[str, bytes | memoryview]:
    """The files of a result, by name."""
    writer = _Writer()
    writer.files[RESULT] = _adapter(cast(type, type(result))).dump_json([result], context=writer)[1:-1]
    if writer.arrays:
        writer.files[_ARRAYS] = _parquet(pa.table({"value": pa.chunked_array(writer.arrays)}))
    return writer.files


def decode(kind: type[Result], read: Callable[[str], bytes], written: int = FORMAT, place: str = RESULT) -> Result:
    """The result whose files `read` gives by name. `written` is their format, and errors name `place`."""
    return parse(kind, json.loads(read(RESULT)), written, place, read)


def parse(kind: type[Result], fields: Any, written: int, place: str, read: Any = None) -> Result:
    """Stored JSON as a `kind`, or `DamagedError` naming a field that is unknown, missing or of the wrong type."""
    try:
        fields = migrated(fields, kind, written, kind.__name__)
        return _adapter(cast(type, kind)).validate_python([fields], context=_Reader(read))[0]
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
    def __init__(self) -> None:
        self.files: dict[str, bytes | memoryview] = {}
        self.arrays: list[np.ndarray] = []
        self._length = 0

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
    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._arrays: pa.ChunkedArray | None = None

    def _table(self, name: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self._read(name))).read()

    def get(self, reference: Any) -> np.ndarray | pd.DataFrame:
        if reference is None:
            return pd.DataFrame()
        if set(reference) not in ({"table"}, {"shape", "dtype", "values"}, {"shape", "dtype", "start"}):
            raise ValueError(f"no table or array has the fields {', '.join(reference)}")
        if "table" in reference:
            return _frame(self._table(reference["table"]))
        if (values := reference.get("values")) is None:
            self._arrays = self._table(_ARRAYS)["value"] if self._arrays is None else self._arrays
            values = self._arrays.slice(reference["start"], int(np.prod(reference["shape"]))).to_numpy()
        return np.array(values, reference["dtype"]).reshape(reference["shape"])
