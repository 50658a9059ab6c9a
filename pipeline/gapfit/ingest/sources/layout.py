"""Finding the table in a sheet that a person laid out: titles above it, empty rows in it, totals below it."""

import re
import zipfile
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.records import Event
from gapfit.errors import DataError, listing, private
from gapfit.ingest.numbers import Numerals
from gapfit.ingest.reading import MISSING_TOKENS, UnreadableColumn
from gapfit.ingest.sources.cells import header
from gapfit.ingest.sources.sheet import Sheet
from gapfit.ingest.text import is_text, trim
from gapfit.study import Source
from gapfit.study.columns import label

HEAD_ROWS = 1_000

_ROUNDED = 1e-3  # how far, as a share, a total may be from the sum of the cells as they are shown
_NUMBER = re.compile(r"[-+]?[\d.,/-]*\d([eE][-+]?\d+)?")
_YEAR_OR_DATE = re.compile(r"(19|20)\d\d([-/].*)?")
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt|totaal|totale)\s*:?\s*", re.IGNORECASE)
# A cell of an .xlsx sheet that has a formula and no value. One of type "str" has saved the empty text.
_UNSAVED = re.compile(rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f\b[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>')


def find_header(rows: Sequence[Sequence[Any]], source: Source, origin: str) -> tuple[list[str], int, list[Event]]:
    """A sheet's column names, the index of its first record, and an event if titles above are skipped."""
    rows = [list(map(label, row)) for row in rows[:HEAD_ROWS]]
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    if not any(filled):
        raise DataError(f"{origin} is empty. Check the export that wrote it.")
    if (given := source.header_row) and (given > len(rows) or not filled[given - 1]):
        raise DataError(f"header_row is {given}, but that row of {origin} is empty.")
    if source.has_header:
        at = given - 1 if given else _likeliest_header(rows, filled)
        names, start = list(rows[at]), at + 1
        if not (source.header or given) and _is_record(rows[at], rows[start:]):
            raise UnreadableColumn(
                f"{origin} seems to have no header: row {start} looks like a record{private(f', {listing(names)}')}. "
                "Add 'header: false' or 'names: [first, second, ...]' to the source or, if these are the names, "
                "'header: true'.",
                source={"header": "false"},
            )
    else:  # a record may be mostly blank, so only a line with no separator is taken for a title
        used = [at for at, places in enumerate(filled) if places]
        at = start = next((at for at in used if len(rows[at]) > 1), used[0])
        names = [f"column_{place + 1}" for place in range(len(rows[at]))]
    if source.names and len(source.names) != len(names):
        raise DataError(f"{origin} has {len(names)} columns, but the source has {len(source.names)} names. Name each.")
    above = [number for number, places in enumerate(filled[:at], 1) if places]
    message = f"The table starts in row {at + 1}. Rows skipped above it: {listing(above, 3)}."
    return header(source.names or names), start, [Event("title_rows", message)] if above else []


def _is_record(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row is mostly numbers, or resembles the rows below it and has no word that heads numbers."""
    numbers = recurring = headings = 0
    cells = {place: cell.strip() for place, cell in enumerate(row) if cell.strip()}
    for place, cell in cells.items():
        column = [other[place].strip() for other in below[:200] if place < len(other) and other[place].strip()]
        if _NUMBER.fullmatch(cell) and not _YEAR_OR_DATE.fullmatch(cell):
            numbers += 1
        elif cell in column:
            recurring += 1
        elif re.search(r"[^\W\d]", cell) and cell not in MISSING_TOKENS:
            headings += mostly_numbers(column)
    return 2 * numbers >= len(cells) or (not headings and (numbers > 0 or 2 * recurring > len(cells)))


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether more than half of some cells are plain numbers."""
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _likeliest_header(rows: Sequence[Sequence[str]], filled: list[set[int]]) -> int:
    """The first row that spans most of the table, unless a fuller row of names comes before any data."""
    lengths = [len(row) for row, used in zip(rows, filled, strict=True) if used]
    usual = max(set(lengths), key=lambda length: (lengths.count(length), length))
    used = set().union(*(places for row, places in zip(rows, filled, strict=True) if len(row) == usual))
    wide = [at for at, places in enumerate(filled) if len(places) > len(used) / 2]
    if not wide:
        return max(range(len(rows)), key=lambda at: len(filled[at]))
    full = next((at for at in wide if len(filled[at]) >= len(used)), wide[0])
    names = [rows[full][place].strip() for place in filled[full]]
    wordy = len(set(names)) == len(names) and not any(map(_NUMBER.fullmatch, names))
    # A column of row names has no heading, so a true header may lack its first cell.
    unheaded = used - filled[wide[0]] == {min(used)}
    # A row is data, not a header, if one of its values recurs further down its column.
    recurs = any(
        row[place : place + 1] == rows[full][place : place + 1] for row in rows[full + 1 :] for place in filled[full]
    )
    return full if wordy and not unheaded and not recurs else wide[0]


def fill_merged(records: np.ndarray, merged: Sequence[tuple[int, int, int]]) -> list[Event]:
    """Copy each merged cell's value down its rows. `merged` has each one's first row, last row and first column."""
    rows, columns = records.shape
    down = [(top, end, column) for top, end, column in merged if 0 <= top < min(end, rows) and column < columns]
    for top, end, column in down:
        records[top : end + 1, column] = records[top, column]
    return [Event("merged_cells", f"Merged cells gave their value to each row: {len(down):,}.")] if down else []


def require_saved_values(path: Path, sheet: str) -> None:
    """Refuse an .xlsx sheet with formulas that were never calculated, which would be read as blanks."""
    try:
        with zipfile.ZipFile(path) as book:
            sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/*")
            links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
            ids = [value for own in sheets if own.get("name") == sheet for key, value in own.items() if "}id" in key]
            part = next(link.attrib["Target"] for link in links if link.get("Id") in ids)
            cells = _UNSAVED.findall(book.read(part[1:] if part.startswith("/") else f"xl/{part}"))
    except (zipfile.BadZipFile, KeyError):  # another kind of workbook
        return
    if cells:
        raise DataError(
            f"{path.name} has formulas with no saved value, in {listing([cell.decode() for cell in cells], 3)}. "
            "Open it in a spreadsheet program and save it, or write the values in place of the formulas."
        )


def is_blank(column: pa.ChunkedArray) -> np.ndarray:
    """Which cells are null or hold only whitespace."""
    blank = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if is_text(column) else column.is_null()
    return blank.to_numpy()


def without_blank_rows(block: pa.Table) -> pa.Table:
    """The rows that have a value in some column."""
    rows = reduce(_still_blank, block.columns, np.arange(len(block)))
    return pc.filter(block, np.isin(np.arange(len(block)), rows, invert=True)) if rows.size else block


def _still_blank(rows: np.ndarray, column: pa.ChunkedArray) -> np.ndarray:
    return rows[is_blank(column.take(rows))] if rows.size else rows


def total_word(sheet: Sheet) -> str | None:
    """The last row's label, if it is a word such as "Total", is that row's only word and is new to its column."""
    if len(sheet) < 3:
        return None
    last = [column[-1].as_py() for column in sheet.chunk(-1).columns]
    filled = [(at, cell) for at, cell in enumerate(last) if str(cell or "").strip()]
    words = [(at, cell) for at, cell in filled if re.search(r"[^\W\d]{2}", str(cell))]
    if len(words) != 1 or not _TOTAL.fullmatch(str(words[0][1])):
        return None
    at, word = words[0]
    times = sum(pc.sum(pc.equal(cells, word)).as_py() or 0 for cells in sheet.column(at))
    return str(word) if len(filled) > 1 and times == 1 else None


def ends_in_totals(sheet: Sheet) -> bool:
    """Whether in some column, with either decimal mark, the last cell is the sum of several numbers above it."""
    for at, column in enumerate(sheet.chunk(-1).columns):
        for mark in ".,":
            if len(last := _numbers(column.slice(len(column) - 1), mark)):
                each = [(np.count_nonzero(n), n.sum()) for n in (_numbers(cells, mark) for cells in sheet.column(at))]
                count, total = np.sum(each, axis=0) - (last[0] != 0, last[0])
                if count > 1 and np.isclose(total, last[0], _ROUNDED, 0):
                    return True
    return False


def _numbers(cells: pa.ChunkedArray, mark: str) -> np.ndarray:
    """The cells that are numbers with this decimal mark."""
    numerals = Numerals.split(trim(cells.cast(pa.string()).fill_null("").combine_chunks()))
    return numerals.values(mark)[numerals.fits[mark]]


def records_only(sheet: Sheet) -> tuple[Sheet, list[Event]]:
    """A sheet without its empty rows and totals row, and the events that say so."""
    events = []
    if blank := sum(len(chunk) - len(without_blank_rows(chunk)) for chunk in sheet):
        kept = Sheet(map(without_blank_rows, sheet), sheet.chunk_rows)
        full = (not any(is_blank(cells).any() for cells in kept.column(at)) for at in range(kept.width))
        # Where every column has blanks, an empty row is a record like any other.
        if sheet.width > 1 and (not len(kept) or any(full)):
            sheet = kept
            events.append(Event("empty_rows", f"Empty rows were skipped: {blank:,}.", warns=True))
        else:
            events.append(
                Event("empty_rows", f"Empty rows were kept, with every value missing: {blank:,}.", warns=True)
            )
    if (word := total_word(sheet)) and not ends_in_totals(sheet):
        events.append(
            Event(
                "total_kept", f"The last row says {word!r} but sums no column, so it is kept as a record.", warns=True
            )
        )
    elif word:
        chunks = zip(sheet, sheet.starts, strict=True)
        sheet = Sheet((chunk.slice(0, len(sheet) - 1 - start) for chunk, start in chunks), sheet.chunk_rows)
        events.append(Event("total_row", "The last row holds totals, and was skipped.", warns=True))
    return sheet, events
