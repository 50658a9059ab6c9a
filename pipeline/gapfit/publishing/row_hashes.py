"""Which rows two tables share, told from hashes alone."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.study.columns import label
from gapfit.table import Column, is_number

_AT_ONCE, _PARTS = 1_000_000, 16


def row_ids(frame: pd.DataFrame, key: str | None, columns: Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each row's key or, with no key, of its `columns`. Shape (n,), all different.

    Equal rows are numbered, so a third copy of a row that came twice before is new. Published versions hold these
    hashes, so they must never change.
    """
    return numbered(row_hashes(frame, key, columns))


def row_hashes(frame: pd.DataFrame, key: str | None, columns: Sequence[str]) -> np.ndarray:
    """The hashes before they are numbered, which can be taken a batch at a time."""
    if key:
        text = frame[key].map(label) if frame[key].dtype.kind == "f" else frame[key].astype(TEXT)
        hashes = pd.Series(pd.util.hash_array(text.to_numpy(object), categorize=False))
    else:
        hashes = pd.Series(np.zeros(len(frame), np.uint64))
        for name in sorted(columns):
            hashes = _combined(hashes, _canonical(frame[name]))
    return hashes.to_numpy()


def numbered(given: np.ndarray) -> np.ndarray:
    """Each hash combined with the number of equal ones before it."""
    numbered = np.empty(len(given), np.uint64)
    parts = 1 if len(given) <= _AT_ONCE else _PARTS  # equal hashes are in the same part, and each takes little memory
    for part in range(parts):
        rows = np.flatnonzero(given % np.uint64(parts) == part)
        hashes = pd.Series(given[rows])
        numbered[rows] = _combined(hashes, hashes.groupby(hashes, sort=False).cumcount().to_numpy()).to_numpy()
    return numbered


def data_digest(hashes: np.ndarray) -> str:
    """A hash of some rows' `row_hashes`, whatever their order."""
    (ids := numbered(hashes)).sort()
    return hashlib.sha256(ids.data).hexdigest()[:16]


def _combined(hashes: pd.Series, values: np.ndarray) -> pd.Series:
    return pd.util.hash_pandas_object(pd.DataFrame({"hashes": hashes, "values": values}, copy=False), index=False)


def _canonical(series: pd.Series) -> np.ndarray:
    """Values that stay the same when a first hole turns integers into floats, or a new level moves the codes."""
    if is_number(series):
        numbers = Column(str(series.name)).encode(series)
        return np.where(np.isnan(numbers), np.nan, numbers + 0.0)
    codes, levels = pd.factorize(series)
    return pd.util.hash_array(np.array([*map(label, levels), ""], object), categorize=False)[codes]
