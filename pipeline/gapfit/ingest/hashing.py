"""Content hashes of tables."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.dtypes import TEXT

Chunks = Callable[[], Iterator[pd.Series]]


def content_hash(frame: pd.DataFrame) -> str:
    """A hash of the names, types and values of the columns, in order; the index plays no part.

    It is the same on every machine and after a round trip through Parquet.
    """
    return columns_hash(((str(name), partial(iter, [values])) for name, values in frame.items()), len(frame))


def columns_hash(columns: Iterable[tuple[str, Chunks]], n_rows: int) -> str:
    """The `content_hash` of a table whose columns, each with its name, come a chunk at a time."""
    digest = hashlib.sha256()
    for name, chunks in columns:
        dtype = next(chunks()).dtype
        digest.update(json.dumps([name, str(dtype), n_rows]).encode())
        for part in _canonical(chunks, dtype):
            digest.update(np.ascontiguousarray(part).view(np.uint8).data)
    return digest.hexdigest()


def _canonical(chunks: Chunks, dtype: Any) -> Iterator[np.ndarray]:
    """Arrays whose bytes are equal exactly when the values are."""
    if isinstance(dtype, pd.CategoricalDtype):
        yield np.array([dtype.ordered])
        yield from (values.cat.codes.to_numpy(np.int32) for values in chunks())
        yield from _canonical(partial(iter, [dtype.categories.to_series()]), dtype.categories.dtype)
    elif dtype.kind == "f":  # NaN has many bit patterns, and zero has two
        numbers = (values.to_numpy(np.float64, na_value=np.nan) for values in chunks())
        yield from (np.where(np.isnan(each), np.nan, each + 0.0) for each in numbers)
    elif isinstance(dtype, np.dtype) and dtype.kind in "iubMm":
        yield from (values.to_numpy() for values in chunks())
    else:
        yield from (pc.binary_length(_text(values)).fill_null(-1).to_numpy() for values in chunks())
        for text in (_text(values).fill_null("") for values in chunks()):
            start, end = np.frombuffer(text.buffers()[1], np.int64)[[text.offset, text.offset + len(text)]]
            yield np.frombuffer(text.buffers()[2] or b"", np.uint8)[start:end]


def _text(values: pd.Series) -> pa.Array:
    return pa.chunked_array([pa.array(values.astype(TEXT), pa.large_string())]).combine_chunks()
