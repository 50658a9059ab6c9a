"""Infer the type of a column of text, and report the stray values that do not fit it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.errors import listing, private
from gapfit.ingest.census import Census
from gapfit.ingest.dates import looks_like_date
from gapfit.ingest.numbers import Numerals, are_identifiers
from gapfit.ingest.reading import ColumnReading, Kind, UnreadableColumn, missing_codes_setting, study_line
from gapfit.ingest.text import is_in, matches

TRUE = ("true", "t", "yes", "y", "1")
FALSE = ("false", "f", "no", "n", "0")

_FEW = 12  # as many distinct values as a person would list
_SERIAL = r"[A-Z][^a-z]*\d.*|[a-z]+[-_]?\d\w*|\d{5,}[A-Z]+"  # PC 17599, c168 and 85123A
_NO_AMOUNT = r"0\d+[A-Za-z]+|\d+[xX]{2,}|\d{4,}[xX]|.*\d ?(?i:[ap]\.?m\.?)"  # 017A, 389xx and 6 pm


def guess_kind(text: pa.Array, counts: np.ndarray, *, units: bool = True) -> Kind:
    """The kind of a column, from its distinct observed values and how often each occurs.

    A column that is mostly numbers is a number, so that its stray words are an error and never levels.
    "text" stands for digits that would change as numbers. With `units`, 12.5 kg is a number too.
    """
    if not len(text):
        return "number"
    if is_in(pc.utf8_lower(text), ["true", "false"]).all():
        return "boolean"
    if not pc.any(pc.match_substring_regex(text, r"[\d\x{ff10}-\x{ff19}]")).as_py():
        return "level"
    numbers = Numerals.split(text).is_number
    if are_identifiers(pc.filter(text, numbers)):
        return "text" if numbers.all() else "level"
    if _mostly(numbers, counts):
        serials = matches(pc.filter(text, ~numbers), _SERIAL)  # then the numbers are identifiers that lack a letter
        return "level" if serials.sum() >= max(3, 0.02 * len(text), len(serials) / 2) else "number"
    if _mostly(looks_like_date(text), counts):
        return "date"
    # 36 months and 60 months are levels, but 12.5 kg is a measurement.
    if units and (len(text) > _FEW or matches(text, r".*\d[.,]\d.*").any()):
        worded = Numerals.split(text, any_unit=True)
        if worded.is_number.all() and len(pc.unique(worded.units)) <= 2 and not matches(text, _NO_AMOUNT).any():
            return "number"
    return "level"


def _mostly(fits: np.ndarray, counts: np.ndarray) -> bool:
    """Whether most cells fit, or many distinct values do and the rest are a few words."""
    many, few = int(fits.sum()), int((~fits).sum())
    if few > _FEW and few > many / 3:  # codes, of which some happen to be all digits
        return False
    return 2 * counts[fits].sum() > counts.sum() or (many > _FEW and many > 2 * few)


def stray_values_error(
    name: str,
    how: ColumnReading,
    holds: str,
    text: pa.Array,
    wrong: np.ndarray,
    codes: np.ndarray,
    first_row: int = 0,
    other_mark: np.ndarray | None = None,
    census: Census | None = None,
) -> UnreadableColumn:
    """The error for a column of `holds` whose distinct values `text[wrong]` do not parse.

    `codes` index `text`, for each row or else for each cell of a `census`.
    """
    words = pc.filter(text, wrong).to_pylist()
    rows = np.flatnonzero(np.append(wrong, False)[codes])
    shown = listing(word[:40] for word in words)
    if census and not census.complete and len(words) > _FEW:  # how many there are is not known
        shown = re.sub(r"[\d,]+ more$", "more", shown)
    first, count = (census.first[rows[0]], census.counts[rows].sum()) if census else (first_row + rows[0], len(rows))
    where = f"data row {first + 1:,}" + (f" and {count - 1:,} more" if count > 1 else "")
    found = f"Column {name!r} holds {holds}, but also {private(shown, 'other text')} ({where})."
    if (first, count) == (0, 1) and len(codes) > 1:
        found += " If that row holds units or more headings, remove it."
    if other_mark is not None and other_mark[wrong].all():
        return UnreadableColumn(
            f"{found} Those have another decimal mark. Write them all one way, or set the source's decimal."
        )
    missing, levels = missing_codes_setting(how, words[:_FEW]), {"type": "categorical"}
    scale = len(text) <= _FEW and holds == "numbers" and any(map(str.isalnum, "".join(words)))  # 4+, but not ?
    likeliest = levels if scale else missing if len(words) <= _FEW else {}
    return UnreadableColumn(
        f"{found} Correct the data or, if such cells are missing, "
        + private(f"add to the study:{study_line(name, missing)}", "add their text to its missing_codes. ")
        + f"If the values are categories, add:{study_line(name, levels)}".rstrip(),
        likeliest,
    )
