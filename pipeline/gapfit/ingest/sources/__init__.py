"""Every kind of source, opened as blocks of untyped cells."""

from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from gapfit.errors import DataError, StudyError, private, redacted
from gapfit.ingest.sources.cells import Cells, frame_cells
from gapfit.ingest.sources.delimited import read_delimited
from gapfit.ingest.sources.files import origin_of, unchanged_while_read, unpacked
from gapfit.ingest.sources.sql import read_query
from gapfit.ingest.sources.typed import read_parquet, read_statistical, read_workbook
from gapfit.study import Source

_FORMATS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".sav", ".zsav"), "spss"),
    ".sas7bdat": "sas",
    ".xpt": "xport",
    ".dta": "stata",
}
_OTHER_FORMATS = (".json", ".jsonl", ".xml", ".html", ".pdf", ".pkl", ".rds", ".rdata", ".feather", ".db", ".tar")


def origin(source: Source | pd.DataFrame) -> str:
    """What to call the source in messages and reports."""
    if isinstance(source, pd.DataFrame):
        return "DataFrame"
    return origin_of(source.path) if source.path else redacted(" ".join(str(source.query).split()))


@contextmanager
def opened(source: Source | pd.DataFrame, numeric: Collection[str] = ()) -> Iterator[Cells]:
    """The source's cells, to be read within the block. No display format makes dates of the `numeric` columns."""
    if isinstance(source, pd.DataFrame):
        yield frame_cells(source)
    elif source.query:
        with read_query(source) as cells:
            yield cells
    elif source.path:
        with unchanged_while_read(source.path) as stored, unpacked(stored) as path, ExitStack() as stack:
            try:
                cells = _file_cells(path, source, numeric)
                if isinstance(cells.blocks, Generator):  # it holds its file open, which Windows would not remove
                    stack.callback(cells.blocks.close)
                yield cells
            except pa.ArrowInvalid as error:
                raise DataError(f"Cannot read {origin(source)}.{private(f' {error}')}") from None
    else:
        raise StudyError(f"The source is the Dagster asset {source.asset!r}, which only a Dagster run can load.")


def _file_cells(path: Path, source: Source, numeric: Collection[str]) -> Cells:
    ending = path.suffix.lower()
    if ending in _OTHER_FORMATS and not source.format:
        raise DataError(f"gapfit does not read {ending} files. Save {path.name} as CSV or Parquet.")
    kind = "parquet" if path.is_dir() else source.format or _FORMATS.get(ending, "csv")
    if kind == "csv":
        return read_delimited(path, source)
    if kind == "parquet":
        return read_parquet(path)
    return read_workbook(path, source) if kind == "excel" else read_statistical(path, kind, source, numeric)
