"""Write a table as CSV or Parquet."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.addresses import cause_of, public
from gapfit.core.atomic import atomic_file
from gapfit.errors import DataError, StudyError, private
from gapfit.ingest.sources.cells import block_of
from gapfit.ingest.text import is_text

_PARQUET = (".parquet", ".pq")
_STARTS_FORMULA = r"^\s*[=+@-]|^[\t\r]"
_NEGATIVE_NUMBER = r"^-\d+(\.\d+)?([eE][+-]?\d+)?$"


def write_table(frames: Iterable[pd.DataFrame], path: str | os.PathLike[str], blank: str = "") -> None:
    """Write frames with the same columns, one after another, as CSV or Parquet by the ending of `path`.

    The file appears whole or not at all. In CSV, floats read back exactly, a blank is written as `blank`, and
    text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    path = os.fspath(path)
    if not path.lower().endswith((".csv", *_PARQUET)):
        raise StudyError(f"Cannot tell which format to write to {path!r}. End the name in .csv or .parquet.")
    write = _write_parquet if path.lower().endswith(_PARQUET) else partial(_write_csv, blank=blank)
    tables = map(_to_arrow, frames)
    first = next(tables, pa.table({}))
    try:
        with output_file(path) as file:
            write(file, first.schema, chain([first], tables))
    except OSError as error:
        raise DataError(f"Cannot write {public(path)}: {cause_of(error, path)}.") from None


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The CSV file that `write_table` would write for one frame."""
    table, file = _to_arrow(frame), io.BytesIO()
    _write_csv(file, table.schema, [table])
    return file.getvalue()


@contextmanager
def output_file(path: str) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only if the block raises no error."""
    if "://" in path:
        import fsspec

        try:
            system, inner = fsspec.url_to_fs(path)
        except (ValueError, ImportError) as error:
            raise DataError(f"Cannot write {public(path)}: {cause_of(error, path)}.") from None
        with system.transaction, system.open(inner, "wb") as remote:
            yield remote
        return
    with atomic_file(Path(path)) as file:
        yield file


def _to_arrow(frame: pd.DataFrame) -> pa.Table:
    """The frame in Arrow, with categories as their values, since each frame may have its own."""
    columns = block_of([values for _, values in frame.items()]).columns
    return pa.table(list(map(_decoded, columns)), names=[str(name) for name in frame.columns])


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_dictionary(column.type) or pa.types.is_null(column.type)):
        return column
    if column.null_count == len(column):  # later frames may show it to be text
        return pa.chunked_array([pa.nulls(len(column), pa.string())])
    return column.cast(column.type.value_type)


def _write_parquet(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema) as writer:
        for table in tables:
            try:
                if any(is_text(c) and not is_text(f) for c, f in zip(table.columns, schema, strict=True)):
                    raise pa.ArrowInvalid("text follows numbers")  # a cast would turn 007 into 7
                writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(
                    "A column changes type part of the way down, "
                    f"which Parquet cannot hold{private(f' ({error})')}. "
                    "Write a .csv file instead."
                ) from None


def _write_csv(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table], blank: str = "") -> None:
    file.write((",".join(_csv_fields(pa.array(schema.names, pa.string())).to_pylist()) + "\n").encode())
    for table in tables:
        if table.num_rows:
            fields = list(map(_csv_fields, table.columns))
            for name, text in zip(schema.names, fields, strict=True):
                if blank and pc.any(pc.equal(text, blank)).as_py():
                    raise DataError(
                        f"Column {name!r} has the real value {blank}, which in this CSV file stands for a blank. "
                        "Write a .parquet file instead, or rename the value."
                    )
            lines = pc.binary_join_element_wise(*(text.fill_null(blank) for text in fields), ",")
            if table.num_columns == 1:  # readers skip a blank line
                lines = pc.if_else(pc.equal(lines, ""), '""', lines)
            file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _csv_fields(values: pa.Array) -> pa.Array:
    """Each value as a CSV field, quoted only where it must be (Arrow's writer quotes all text)."""
    text = values.cast(pa.string())
    if not is_text(values):
        return text
    formula = pc.and_not(
        pc.match_substring_regex(text, _STARTS_FORMULA), pc.match_substring_regex(text, _NEGATIVE_NUMBER)
    )
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # A spreadsheet in Europe splits at semicolons, where a formula could then start.
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)
