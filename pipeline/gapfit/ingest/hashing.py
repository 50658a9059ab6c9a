"""Content hashes of tables."""

import hashlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.dtypes import TEXT


def content_hash(frame: pd.DataFrame) -> str:
    """A hash of the names, types and values of the columns, in order; the index plays no part.

    It is the same on every machine and after a round trip through Parquet.
    """
    digest = hashlib.sha256()
    for name, values in frame.items():
        digest.update(json.dumps([str(name), str(values.dtype), len(values)]).encode())
        for part in _canonical(values):
            digest.update(np.ascontiguousarray(part).view(np.uint8).data)
    return digest.hexdigest()


def _canonical(values: pd.Series) -> list[np.ndarray]:
    """Arrays whose bytes are equal exactly when the values are."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = values.cat.codes.to_numpy(np.int32)
        return [np.array([dtype.ordered]), codes, *_canonical(dtype.categories.to_series())]
    if dtype.kind == "f":  # NaN has many bit patterns, and zero has two
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        return [np.where(np.isnan(numbers), np.nan, numbers + 0.0)]
    if isinstance(dtype, np.dtype) and dtype.kind in "iubMm":
        return [values.to_numpy()]
    text = pa.chunked_array([pa.array(values.astype(TEXT), pa.large_string())]).combine_chunks()
    lengths = pc.binary_length(text).fill_null(-1).to_numpy()
    text = text.fill_null("")
    start, end = np.frombuffer(text.buffers()[1], np.int64)[[text.offset, text.offset + len(text)]]
    return [lengths, np.frombuffer(text.buffers()[2] or b"", np.uint8)[start:end]]
