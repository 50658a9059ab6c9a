"""What the reader does to a cell, in the SQL that DuckDB and PostgreSQL share.

A column may have any type in the database. Text that the reader would refuse fails its cast, and is never taken for
a blank.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from gapfit.core import limits
from gapfit.ingest.kinds import FALSE, TRUE
from gapfit.ingest.reading import ColumnReading, Reading
from gapfit.ingest.text import fold, strings
from gapfit.table import Column

_SPACE = "[\\s\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
_TEXT_TYPES = ("varchar", "text", "character varying", "character", "money")
_WIDE = "".join(map(chr, range(0xFF01, 0xFF5F)))  # the full-width forms of ASCII
_SPACING = ((rf"(\d){_SPACE}+(\d)", r"\1_\2"), (f"{_SPACE}+", ""), ("([a-zª-ῼ]{2})[.]$", r"\1"))
_WHOLE = ((r"^(-?(?:0|[1-9]\d*))[.,]0{1,2}$", r"\1"), (r"^(-?\d+),(\d+)$", r"\1.\2"))
_BY_VALUE = ((r"^(-?)0+(\d+(?:[.]\d+)?)$", r"\1\2"), (r"^(-?\d+[.]\d*[1-9])0+$", r"\1"), (r"^(-?\d+)[.]0+$", r"\1"))
_DAYS_IN = {"YEAR": 365, "MONTH": 30, "DAY": 1, "HOUR": 1 / 24, "MINUTE": 1 / 1440, "MICROSECONDS": 1 / 864e8}


def double(sql: str) -> str:
    """A value as a double."""
    return f"CAST({sql} AS FLOAT8)"


def number(value: float) -> str:
    """A literal that keeps every bit; a bare 0.1 would be a decimal, and 2 an integer."""
    return f"'{float(value)!r}'::FLOAT8".replace("inf", "Infinity")


def string(text: str) -> str:
    """A text literal."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """A column's name."""
    return '"' + name.replace('"', '""') + '"'


def lookup(key: str, values: Mapping[str, str], otherwise: str = "NULL") -> str:
    """The SQL in `values` for the text that `key` gives. Several values must all be constants."""
    if len(values) > 1:  # DuckDB's CASE would copy the key for each
        position = f"array_position(ARRAY[{', '.join(map(string, values))}], {key})"
        return f"COALESCE((ARRAY[{', '.join(values.values())}])[{position}], {otherwise})"
    cases = " ".join(f"WHEN {string(text)} THEN {value}" for text, value in values.items())
    return f"CASE {key} {cases} ELSE {otherwise} END" if cases else otherwise


def among(key: str, texts: Iterable[str]) -> str:
    """Whether `key` gives one of some texts."""
    return f"{key} IN ({', '.join(map(string, texts))})"


def folded(texts: Iterable[str]) -> list[str]:
    """The keys by which the reader compares text."""
    return fold(strings(texts)).to_pylist()


class CellReader:
    """Writes how one column is read. A scorer with no `reading` gets the defaults of `gapfit.read`."""

    def __init__(self, column: Column, codes: Iterable[str], reading: Reading | None) -> None:
        self.column, self.name, self.reading = column, identifier(column.name), reading or Reading({})
        how = self.reading.columns.get(column.name, ColumnReading())
        self.how = replace(how, unit="days") if column.time == "duration" else how
        self.codes = tuple(dict.fromkeys((*codes, *how.missing)))
        self.raw = f"CAST({self.name} AS TEXT)"
        self.text = _rewritten(self.raw, [(f"^{_SPACE}+|{_SPACE}+$", "")])
        self.type = f"CAST(pg_typeof({self.name}) AS TEXT)"

    @cached_property
    def value(self) -> str:
        """A double or a level's text, with NULL for an empty cell, a missing token, and a code that is a word."""
        if not self.column.is_numeric:
            return self._level()
        from_text, typed = self._date() if self.column.time == "date" else self._number()
        words = folded(code for code in self.codes if not re.fullmatch(r"[-+.\d]+", code))
        blank = self._is_token() + (f" OR {among(self.key, words)}" if words else "")
        return f"CASE WHEN NOT {among(self.type, _TEXT_TYPES)} THEN {typed} WHEN NOT ({blank}) THEN {from_text} END"

    @cached_property
    def key(self) -> str:
        """The cell as `folded` would give it, as far as it takes to find a level or a code."""
        alphabet = set("".join(folded((*self.column.levels, *self.codes))))
        # PostgreSQL's `lower` may know ASCII alone, and only it has Unicode's compatibility forms.
        others = sorted({*(c.upper() for c in alphabet if not c.isascii()), *_WIDE})
        pairs = [(c, like) for c, like in zip(others, folded(others), strict=True) if like in alphabet and c != like]
        pairs = [(c, like) for c, like in pairs if len(c) == 1]
        text = f"translate({self.text}, {string(''.join(c for c, _ in pairs))}, {string(''.join(c for _, c in pairs))})"
        has_digits = any(map(str.isdigit, alphabet))
        return _rewritten(f"lower({text})", (*_WHOLE[:1], *_SPACING, *_WHOLE[1:]) if has_digits else _SPACING[1:])

    def _is_token(self) -> str:
        real = {*self.how.real, *self.how.levels, *self.column.levels}
        tokens = [token for token in self.reading.missing_tokens if token not in real and token.upper() not in real]
        letters = "".join(token[1] for token in tokens if re.fullmatch(r"\.\w", token))
        forms = [re.escape(token) for token in tokens if not re.fullmatch(r"\.\w", token)]
        forms += [f"[.][{letters}]"] * bool(letters)
        return f"{self.text} ~ {string('^(' + '|'.join(forms) + ')?$')}"

    def _level(self) -> str:
        levels = self.column.levels
        found = self.text
        if numbers := [level for level in levels if re.fullmatch(r"-?\d+(\.\d+)?", level)]:
            keys = numbers
            for pattern, replacement in _BY_VALUE:
                keys = [re.sub(pattern, replacement, key) for key in keys]
            found = lookup(_rewritten(found, _BY_VALUE), _unambiguous(keys, numbers), found)
        # The reader keeps no list of very many levels, and so knows no other spelling of them.
        spellings = _unambiguous(folded(levels), levels) if len(levels) <= limits.LEVELS else {}
        spellings |= {unicodedata.normalize("NFD", key): level for key, level in spellings.items()}
        if self.how.kind == "boolean":
            spellings |= dict.fromkeys(TRUE, "'True'") | dict.fromkeys(FALSE, "'False'")
        nan = f"(NOT {among(self.type, _TEXT_TYPES)} AND {among(f'lower({self.raw})', ['nan', '-nan'])})"
        return (
            f"CASE WHEN {among(self.raw, levels)} THEN {self.raw} WHEN {among(self.text, levels)} THEN {self.text} "
            f"WHEN NOT ({self._is_token()} OR {nan}) THEN {lookup(self.key, spellings, found)} END"
        )

    def _number(self) -> tuple[str, str]:
        """The value of text, and of any other type."""
        unit, group = self.how.unit, "[. '’\u00a0\u202f]" if self.how.decimal == "," else "[, '’\u00a0\u202f]"
        thousands = (rf"(\d){group}((?:\d\d{group})*\d\d\d(?:\D|$))", r"\1\2")  # a pass cannot take two in a row
        rules = [(f"{_SPACE}*{re.escape(unit)}{_SPACE}*", "")] if unit else []
        rules += [(r"^[(](.*)[)]$|^(.+)-$|^[−–](.*)$", r"-\1\2\3"), thousands, thousands, thousands]
        rules += [(",", ".")] * (self.how.decimal == ",")
        from_text = double(_rewritten(self.text, rules))
        if unit == "%" and self.reading.percent == "fraction":
            from_text = f"{from_text} / CASE WHEN strpos({self.raw}, '%') > 0 THEN 100 ELSE 1 END"
        if unit is None:
            return from_text, double(self.name)
        # PostgreSQL casts neither money nor an interval to a double, even in a branch that is not taken.
        span = f"CAST({self.raw} AS INTERVAL)"
        days = " + ".join(f"{double(f'EXTRACT({part} FROM {span})')} * {number(n)}" for part, n in _DAYS_IN.items())
        return from_text, lookup(self.type, {"interval": f"({days})"} if unit == "days" else {}, double(self.raw))

    def _date(self) -> tuple[str, str]:
        """Days since 1970 in UTC, of text and of any other type. The session's time zone plays no part."""
        slashed = r"\3-\1-\2" if self.how.date_order == "month_first" else r"\3-\2-\1"
        short = r"^(\d\d?[-/.]\d\d?[-/.])"
        rules = [(rf"{short}(69|[7-9]\d)( |$)", r"\1 19\2\3"), (rf"{short}(\d\d)( |$)", r"\1 20\2\3")]
        rules += [(r"^(\d\d?)[.] ?(\d\d?)[.] ?(\d{4})", r"\3-\2-\1"), (r"^(\d\d?)[-/](\d\d?)[-/] ?(\d{4})", slashed)]
        text = _rewritten(self.text, rules)
        offset = string(r"^.*:\d\d([.]\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")
        zoned = {"timestamp with time zone": _days(self.name, "TIMESTAMPTZ")}
        return (
            f"CASE WHEN {self.text} ~ {offset} THEN {_days(text, 'TIMESTAMPTZ')} ELSE {_days(text, 'TIMESTAMP')} END",
            lookup(self.type, zoned, _days(self.name, "TIMESTAMP")),
        )


def _days(moment: str, kind: str) -> str:
    return f"({double(f'EXTRACT(EPOCH FROM CAST({moment} AS {kind}))')} / 86400)"


def _rewritten(text: str, rules: Iterable[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        text = f"regexp_replace({text}, {string(pattern)}, {string(replacement)}, 'g')"
    return text


def _unambiguous(keys: Sequence[str], levels: Sequence[str]) -> dict[str, str]:
    """Each level's literal, under its key, unless another level has that key too."""
    counts = Counter(keys)
    return {key: string(level) for key, level in zip(keys, levels, strict=True) if counts[key] == 1}
