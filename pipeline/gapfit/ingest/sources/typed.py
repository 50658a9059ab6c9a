"""Files whose cells have types of their own: Parquet, workbooks, and SAS, Stata and SPSS data sets."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core.records import Event
from gapfit.errors import DataError, listing, suggestion
from gapfit.ingest.names import require_alike, respelled
from gapfit.ingest.sources.calendars import as_times
from gapfit.ingest.sources.cells import BLOCK_ROWS, Cells, block_of, header
from gapfit.ingest.sources.files import parts_of, require_modest_archive
from gapfit.ingest.sources.layout import fill_merged, find_header, require_saved_values
from gapfit.study import Source
from gapfit.study.columns import label

_READSTAT = {"sas": "read_sas7bdat", "xport": "read_xport", "stata": "read_dta", "spss": "read_sav"}


def read_parquet(path: Path) -> Cells:
    """Open a Parquet file, or a folder of them in which subfolders such as year=2024 give columns."""
    import pyarrow.parquet as pq

    if any(any(path.glob(sign)) for sign in ("_delta_log", ".hoodie", "metadata/*.metadata.json")):
        raise DataError(
            f"{path.name} is a Delta, Hudi or Iceberg table, whose files include old rows. Export it to Parquet."
        )
    parts = parts_of(path)
    if not parts:
        raise DataError(f"The folder {path.name} holds no Parquet files.")
    names: list[str] = []
    rows = 0
    for part in parts:
        try:
            with pq.ParquetFile(part) as file:
                own = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
                own += [name for name in _range_index(file) if name not in own]
                rows += file.metadata.num_rows
        except pa.ArrowException as error:
            raise DataError(f"{part.name} is not a whole Parquet file: {error}") from None
        own += [name for name in _partition(part, path) if name not in own]
        names = names or own
        require_alike(part.name, own, parts[0].name, names, "Write every file of the folder alike.")
    if len(set(names)) < len(names):
        raise DataError(f"Two columns of {path.name} have the same name. Rename one.")

    def blocks() -> Iterator[pa.Table]:
        for part in parts:
            with pq.ParquetFile(part, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us") as file:
                index, start = _range_index(file), 0
                for batch in file.iter_batches(min(BLOCK_ROWS, BLOCK_ROWS * 100 // max(len(names), 1))):
                    folders = _partition(part, path).items()
                    columns = {name: pa.repeat(pa.scalar(value, pa.string()), len(batch)) for name, value in folders}
                    columns.update({name: pa.array(ids[start : start + len(batch)]) for name, ids in index.items()})
                    start += len(batch)
                    columns.update(zip(batch.schema.names, batch.columns, strict=True))
                    yield block_of([columns[name] for name in names])

    return Cells(header(names), blocks(), size=2 * 8 * rows * len(names))


def _range_index(file: Any) -> dict[str, range]:
    """A named index of evenly spaced numbers, which pandas saves as a description and not as a column."""
    described = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    found = {i["name"]: range(i["start"], i["stop"], i["step"]) for i in described if isinstance(i, dict)}
    return {str(name): ids for name, ids in found.items() if name is not None and len(ids) == file.metadata.num_rows}


def _partition(part: Path, root: Path) -> dict[str, str | None]:
    pairs = [name.split("=", 1) for name in part.relative_to(root).parts[:-1] if "=" in name]
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def read_workbook(path: Path, source: Source) -> Cells:
    """Open the named sheet of a workbook, or else its fullest visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    require_modest_archive(path)
    events = []
    try:
        with CalamineWorkbook.from_path(path) as book:
            if source.sheet is not None and source.sheet not in book.sheet_names:
                raise DataError(
                    f"{path.name} has no sheet {source.sheet!r}. {suggestion(source.sheet, book.sheet_names)}"
                )
            visible = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
            wanted = [source.sheet] if source.sheet else visible or book.sheet_names
            try:
                sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in wanted]
                merged = {sheet.name: sheet.merged_cell_ranges for sheet in sheets}
            except MergedCellsNotSupported:  # in .ods files
                sheets, merged = [book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted], {}
            sheet, *others = sorted(sheets, key=lambda sheet: -sheet.height * sheet.width)
            tables = [
                other.name
                for other in others
                if other.height > max(sheet.height / 2, 2) and other.width > sheet.width / 2
            ]
            if tables:
                raise DataError(
                    f"{path.name} has tables in the sheets {listing([sheet.name, *tables])}. "
                    f"Choose one by adding 'sheet: {sheet.name}' to the source."
                )
            if others:
                events.append(Event("sheet", f"The sheet {sheet.name!r} was read, as the fullest of {len(sheets)}."))
            rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise DataError(f"{path.name} cannot be read as a workbook: {error}.") from None
    require_saved_values(path, sheet.name)
    names, start, above = find_header(rows, source, path.name)
    grid = np.array(rows[start:], dtype=object).reshape(-1, len(names))
    grid[grid == ""] = None
    spans = [(top - start, end - start, left) for (top, left), (end, _) in merged.get(sheet.name, ())]
    events += fill_merged(grid, spans)
    return Cells(names, [block_of(list(grid.T))], laid_out=True, events=events + above)


def read_statistical(path: Path, kind: str, source: Source, numeric: Collection[str] = ()) -> Cells:
    """Open a SAS, Stata or SPSS file, keeping apart its kinds of missing value.

    A column with a date's format gives dates, unless it is among `numeric`.
    """
    try:
        import pyreadstat
    except ImportError:
        raise DataError(f"Reading {path.name} needs pyreadstat: pip install 'gapfit[stats]'.") from None
    options = {"disable_datetime_conversion": True} | ({} if kind == "xport" else {"user_missing": True})
    try:
        frame, about = getattr(pyreadstat, _READSTAT[kind])(path, encoding=source.encoding, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise DataError(f"{path.name} cannot be read as a {kind} file: {error}.") from None
    names, columns, missing, labels = header(frame.columns), [], {}, {}
    for position, (spelled, (name, values)) in enumerate(zip(respelled(names, numeric), frame.items(), strict=True)):
        letters = about.missing_user_values.get(name, ())
        values = values.replace({letter: f".{letter}" for letter in letters}) if letters else values
        coded = values.isin([f".{letter}" for letter in letters])
        for span in about.missing_ranges.get(name, ()):
            coded |= values.between(span["lo"], span["hi"])
        missing[position] = sorted(map(label, values[coded].unique()))
        if spelled not in numeric and about.readstat_variable_types[name] != "string":
            counts = values.mask(coded).to_numpy(np.float64, na_value=np.nan)
            if (times := as_times(counts, kind, about.original_variable_types[name] or "")) is not None:
                values = _beside_codes(times, values, coded)
        if named := about.variable_value_labels.get(name):
            codes = sorted(named, key=lambda code: (isinstance(code, str), code))
            labels[position] = {label(code): str(named[code]) for code in codes}
        columns.append(values)
    return Cells(names, [block_of(columns)], missing=missing, labels=labels)


def _beside_codes(times: np.ndarray, stored: pd.Series, coded: pd.Series) -> pd.Series:
    """The times, with the missing codes that were stored among them. Beside a code, a length of time is its days."""
    if not coded.any():
        return pd.Series(times)
    plain = times / np.timedelta64(1, "D") if times.dtype.kind == "m" else np.datetime_as_string(times)
    return pd.Series(plain, dtype=object).mask(np.isnat(times), None).mask(coded, stored.map(label))
