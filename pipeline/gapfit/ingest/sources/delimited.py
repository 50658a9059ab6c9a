"""Files separated by commas, tabs, spaces and the like, as blocks of text cells."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gapfit.core.records import Event
from gapfit.errors import DataError, private
from gapfit.ingest.sources.cells import BLOCK_ROWS, Cells, block_of, require_few_columns
from gapfit.ingest.sources.layout import HEAD_ROWS, find_header, mostly_numbers
from gapfit.study import Source

_SEPARATORS = "\t;|,"  # on a tie the comma loses, since it is also found inside numbers and names
_BLOCK_BYTES = 2 << 20
_HEAD_CHARACTERS = 1 << 20
_TAIL_BYTES = 1 << 12
_UNCLOSED = "Look for a quote that is never closed."
_OTHER_ENCODING = "Save it as UTF-8, or add its encoding to the source, such as 'encoding: cp1251'."


def read_delimited(path: Path, source: Source) -> Cells:
    """Open a delimited text file."""
    encoding = codecs.lookup(source.encoding or text_encoding(path)).name
    try:
        with path.open(encoding=encoding, newline="") as file:
            lines = list(islice(file.readlines(_HEAD_CHARACTERS), HEAD_ROWS))
        lines[:1] = [line.lstrip("\ufeff") for line in lines[:1]]
        separator = source.separator or _likeliest_separator(lines)
        reader = _rows(lines, separator)
        rows, ends = [], []
        for row in reader:
            rows.append([] if row[:1] == ["sep="] else row)  # a hint for Excel
            ends.append(reader.line_num)
    except UnicodeError:
        raise DataError(f"{path.name} is not {encoding} text. {_OTHER_ENCODING}") from None
    except csv.Error as error:
        raise DataError(f"{path.name} cannot be read as CSV: {error}. {_UNCLOSED}") from None
    require_few_columns(max(map(len, rows), default=0))
    if (
        separator == " "
        and source.has_header
        and {len(row) - len(rows[0]) for row in rows[1:] if row} == {1}
        and rows[0]
    ):
        rows[0].insert(0, "")  # R writes no heading for its row names
    names, start, events = find_header(rows, source, path.name)
    if separator == " " and not source.separator:
        events.append(Event("separator", "The columns are taken to be separated by spaces."))
    if not source.encoding and not encoding.startswith("utf"):
        message = f"The file was read as {encoding}. If its letters look wrong, set the source's encoding."
        events.append(Event("encoding", message))
    skip = [0, *ends][start]
    if separator == " ":
        blocks = _spaced_blocks(path, encoding, separator, skip, len(names))
    else:
        notes = _footnotes(path, encoding, separator) if len(names) > 1 else []
        if notes:
            events.append(Event("footnotes", f"Lines of text below the table were skipped: {len(notes)}.", warns=True))
        blocks = _blocks(path, encoding, separator, skip, len(names), notes)
    size = 3 * path.stat().st_size
    return Cells(names, blocks if rows[start:] else (), size, laid_out=True, separator=separator, events=events)


def text_encoding(path: Path) -> str:
    """Detect the encoding, from the first part of the file that is not ASCII."""
    with path.open("rb") as file:
        while sample := file.read(1 << 16) + file.readline(1 << 20):
            if not sample.isascii() or b"\0" in sample:
                break
        else:
            return "utf_8"
    from charset_normalizer import from_bytes

    # A few short labels are too little to tell legacy code pages apart, so only the usual ones are tried.
    tried = ["utf_8", "cp1252", *(["utf_16", "utf_32", "utf_16_le", "utf_16_be"] if b"\0" in sample else [])]
    matches = from_bytes(sample + b"\0" * (len(sample) % 2), cp_isolation=tried, threshold=100)
    fitting = [name for match in matches for name in match.could_be_from_charset]
    if fitting and fitting[0] != "cp1252":
        return fitting[0]
    if "utf_8" in fitting:
        return "utf_8"
    if not fitting or re.search(rb"[\x80-\xff]{4}", sample):  # no Western word has four accents in a row
        raise DataError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. {_OTHER_ENCODING}")
    return "cp1252"


def _rows(lines: Iterable[str], separator: str) -> Any:
    """A CSV reader. A space as the separator stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip("\ufeff \r\n\x1a") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _likeliest_separator(lines: list[str]) -> str:
    """The mark that splits most rows alike. Spaces need numbers too, since one column of text has them."""
    best = max(_SEPARATORS, key=lambda mark: _modal_width(lines, mark))
    splits = _modal_width(lines, best)[0] > 0
    # Numbers lined up by runs of spaces are not one value, so a tab beside them is just more space.
    if splits and not (best == "\t" and all(re.search(r"\d  +\S+  +-?\d", line) for line in lines[1:10])):
        return best
    count, width = _modal_width(lines, " ")
    rows = [row for row in _rows(lines, " ") if row] if count else []
    columns = zip(*(row for row in rows[1:] if len(row) == width), strict=True)
    numeric = [mostly_numbers(column) for column in columns]
    # A number and then words is more likely an amount with its unit, or an address.
    return " " if any(numeric[1:]) and count >= 0.9 * (len(rows) - 1) else best if splits else ","


def _modal_width(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows have the commonest number of fields, and that number; zeros if most rows have one field."""
    try:
        widths = Counter(len(row) for row in _rows(lines, separator) if "".join(row).strip())
    except csv.Error:
        return 0, 0
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    return (count, width) if 3 * count >= widths[1] else (0, 0)


def _spaced_blocks(path: Path, encoding: str, separator: str, skip: int, width: int) -> Iterator[pa.Table]:
    """Arrow's reader cannot take a run of spaces for one separator, so Python's reads these files."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            rows = ((number, row) for number, row in enumerate(_rows(islice(file, skip, None), " "), skip + 1) if row)
            while block := list(islice(rows, max(1, 10 * BLOCK_ROWS // width))):
                for number, row in block:
                    if "\n" in "".join(row):
                        raise DataError(f"A value in row {number:,} of {path.name} runs past its line. {_UNCLOSED}")
                    if len(row) != width:
                        raise _uneven_row(path, number, " ".join(row), len(row), width, separator)
                columns = zip(*(row for _, row in block), strict=True)
                yield block_of([pa.array(column, pa.string()) for column in columns])
    except (csv.Error, UnicodeError) as error:
        advice = _UNCLOSED if isinstance(error, csv.Error) else _OTHER_ENCODING
        raise DataError(f"{path.name} cannot be read to its end as {encoding} text. {advice}") from None


def _uneven_row(path: Path, number: int, text: str, fields: int, width: int, separator: str) -> DataError:
    return DataError(
        f"Row {number:,} of {path.name} has {fields} fields, but the table has {width}{private(f': {text[:100]!r}')}. "
        f"Correct or remove the row; a value that holds {separator!r} needs quotes. "
        "If the table was misjudged, set the source's separator or header_row."
    )


def _footnotes(path: Path, encoding: str, separator: str) -> list[str]:
    """The lines of words that end the file, if an empty line sets them apart from the table."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size // 4 * 4 - _TAIL_BYTES))
        lines = re.split(r"\r*\n", file.read().decode(encoding, errors="replace").rstrip())
    tail = list(takewhile(lambda line: separator not in line and '"' not in line, reversed(lines)))
    notes = [line.strip() for line in tail if line.strip()]
    return notes if tail and not tail[-1].strip() and all(" " in note for note in notes) else []


def _blocks(path: Path, encoding: str, separator: str, skip: int, width: int, notes: list[str]) -> Iterator[pa.Table]:
    names = [str(position) for position in range(width)]
    uneven = []

    def on_uneven(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f'{separator} \t"`\x1a') or row.text.strip() in notes:
            return "skip"
        uneven.append(row)
        return "error"

    try:
        with pa.input_stream(path, compression=None) as file:
            reader = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=names, skip_rows=skip, encoding=encoding, block_size=_BLOCK_BYTES, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=width > 1,
                    invalid_row_handler=on_uneven,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
            done = 0
            for batch in reader:
                for column in batch.columns:
                    _require_closed_quotes(column, separator, width, path.name, done)
                done += len(batch)
                yield pa.Table.from_batches([batch])
    except (pa.ArrowInvalid, UnicodeError) as error:
        if uneven:
            row = uneven[0]
            raise _uneven_row(path, row.number, row.text, row.actual_columns, width, separator) from None
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise DataError(f"{path.name} is not {encoding} text throughout. {_OTHER_ENCODING}") from None
        if "Empty CSV" not in str(error):
            raise DataError(f"{path.name} cannot be read as CSV{private(f': {error}')}. {_UNCLOSED}") from None


def _require_closed_quotes(column: pa.Array, separator: str, width: int, origin: str, done: int) -> None:
    """Refuse a cell that holds whole rows, which a stray quote would otherwise swallow unseen."""
    if b"\n" not in column.buffers()[2].to_pybytes():
        return
    text = pc.utf8_rtrim_whitespace(column)
    breaks, marks = pc.count_substring(text, "\n"), pc.count_substring(text, separator)
    rows = pc.and_(pc.equal(marks, pc.multiply(breaks, width - 1)), pc.greater(marks, 2))
    if swallowed := pc.filter(column, rows):
        raise DataError(
            f"A quote in {origin} opens in data row {done + pc.index(rows, True).as_py() + 1:,}"
            + private(f", at {swallowed[0].as_py()[:60]!r},")
            + " and runs on over whole rows. Close or remove it."
        )
