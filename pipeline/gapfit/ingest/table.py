"""Reading a whole table."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gapfit.errors import DataError
from gapfit.records import Event, Frame
from gapfit.study import ColumnSettings, Source
from gapfit.study.columns import label


@dataclass(frozen=True)
class Reading:
    """The type of each column."""

    columns: dict[str, str]

    def select(self, names: Collection[str]) -> "Reading":
        return Reading({name: kind for name, kind in self.columns.items() if name in names})


@dataclass(frozen=True)
class Raw:
    """A table as it was read."""

    frame: Frame
    origin: str
    tokens: Frame
    events: tuple[Event, ...]
    reading: Reading


def _load(source: Source | pd.DataFrame) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source.reset_index(drop=True)
    path = str(source.path)
    if not Path(path).exists():
        raise DataError(f"There is no file {path}.")
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    return pd.read_csv(path, keep_default_na=False, na_values=["", "NA"], float_precision="round_trip")


def apply_rules(
    frame: pd.DataFrame,
    columns: Mapping[str, ColumnSettings],
    *,
    key: str | None = None,
    only: Collection[str] | None = None,
) -> Raw:
    frame = frame.copy(deep=False)
    for name, declared in columns.items():
        if name in frame and declared.missing_codes:
            frame[name] = frame[name].mask(frame[name].map(label).isin(list(declared.missing_codes)))
    return Raw(frame, "DataFrame", pd.DataFrame(columns=["column", "token", "count"]), (), Reading({}))


def ingest(
    source: Source | pd.DataFrame,
    columns: Mapping[str, ColumnSettings] = {},
    *,
    key: str | None = None,
    only: Collection[str] | None = None,
) -> Raw:
    raw = apply_rules(_load(source), columns)
    frame = raw.frame
    for name in frame:
        declared = columns.get(name, ColumnSettings())
        if name != key and (
            frame[name].dtype.kind == "O" or declared.levels or declared.type in ("categorical", "ordered")
        ):
            frame[name] = (
                frame[name].astype(object).map(label, na_action="ignore").astype("str").astype("category")
            )
    origin = Path(str(source.path)).name if isinstance(source, Source) else raw.origin
    return Raw(frame, origin, raw.tokens, (), Reading({name: str(frame[name].dtype) for name in frame}))


def read(source: Any, columns: Any = None, **options: Any) -> pd.DataFrame:
    given = dict(source) if isinstance(source, Mapping) else {"path": str(source)}
    return ingest(
        Source.parse(given | options), {k: ColumnSettings.parse(v) for k, v in (columns or {}).items()}
    ).frame


def fingerprint(source: Source) -> str | None:
    return hashlib.sha256(Path(source.path).read_bytes()).hexdigest() if source.path else None


def batches(
    source: Source | pd.DataFrame, reading: Reading, wanted: Sequence[str], rows: int = 100_000
) -> Iterator[pd.DataFrame]:
    declared = {
        name: ColumnSettings(type="categorical")
        for name, kind in reading.columns.items()
        if kind == "category"
    }
    frame = ingest(source, declared).frame[list(wanted)]
    for start in range(0, len(frame), rows):
        yield frame.iloc[start : start + rows]
