"""Operations on Arrow arrays of text, and the merging of levels that differ only in spelling."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.records import Event
from gapfit.errors import listing

# Unicode classes such as \pL take milliseconds to compile, which Arrow does on every call.
LETTER = r"[A-Za-z\x{aa}-\x{1fff}]"
_SPACE = r"[\s\x00\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}\x{feff}]"


def is_text(values: pa.Array) -> bool:
    """Whether the array holds strings."""
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def strings(values: Iterable[str | None]) -> pa.Array:
    """Python strings as an array."""
    return pa.array(list(values), pa.string())


def as_mask(found: pa.Array) -> np.ndarray:
    """Arrow's booleans as NumPy's, with False for null."""
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which values match the whole of a regular expression."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def is_in(text: pa.Array, values: Iterable[str] | pa.Array) -> np.ndarray:
    """Which values are one of those given."""
    return as_mask(pc.is_in(text, values if isinstance(values, pa.Array) else strings(values)))


def rewrite(text: pa.Array, *rules: tuple[str, str]) -> pa.Array:
    """The text after each (pattern, replacement) in turn."""
    for pattern, replacement in rules:
        if pc.any(pc.match_substring_regex(text, pattern)).as_py():  # looking is much cheaper than replacing
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def normalized(text: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """The text in a Unicode normal form."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    # Older releases of Arrow's own utf8_normalize take letters apart and never put them together.
    return pa.array([value and unicodedata.normalize(form, value) for value in text.to_pylist()], text.type)


def trim(text: pa.Array) -> pa.Array:
    """The text without padding, and with each accented letter as one character."""
    # In `a, "b"` the space hides the quotes from the CSV parser.
    return normalized(rewrite(text, (r'^ +"(.*)" *$', r"\1"), (f"^{_SPACE}+|{_SPACE}+$", "")), "NFC")


def integer_form(text: pa.Array) -> pa.Array:
    """The text with 2.0 as 2, since many programs write whole numbers that way in a column that has blanks."""
    return rewrite(text, (r"^(-?(?:0|[1-9]\d*))[.,]0{1,2}$", r"\1"))


def fold(text: pa.Array) -> pa.Array:
    """A key for comparing values, which ignores case, spacing and a closing full stop."""
    return rewrite(
        integer_form(pc.utf8_lower(normalized(text, "NFKC"))),
        (rf"(\d){_SPACE}+(\d)", r"\1_\2"),
        (f"{_SPACE}+", ""),
        (rf"({LETTER}{LETTER})\.$", r"\1"),
        (r"^(-?\d+),(\d+)$", r"\1.\2"),
    )


def merge_spellings(
    name: str, text: pa.Array, counts: np.ndarray, known: Sequence[str], *, learn: bool
) -> tuple[pa.Array, list[Event]]:
    """Give one spelling to the distinct values that have the same `fold`.

    A value takes the spelling of the one `known` level that it resembles. Otherwise, if `learn`, it takes that
    of the commonest value that it resembles. A known level is never changed.
    """
    exact = set(known)
    spellings: dict[str, str | None] = {}
    for level, folded in zip(known, fold(strings(known)).to_pylist(), strict=True):
        spellings[folded] = None if folded in spellings else level
    values = list(zip(text.to_pylist(), fold(text).to_pylist(), strict=True))
    if learn:
        totals: dict[tuple[str, str], int] = {}
        for pair, count in zip(values, counts.tolist(), strict=True):
            totals[pair] = totals.get(pair, 0) + count
        for value, folded in sorted(totals, key=lambda pair: (-totals[pair], *_plainest_first(pair[0]))):
            spellings.setdefault(folded, value)
    levels = [value if value in exact else spellings.get(folded) or value for value, folded in values]
    changed = {f"{value} → {level}" for (value, _), level in zip(values, levels, strict=True) if value != level}
    message = (
        f"In {name!r}, spellings that differ only in case or spacing were merged: {listing(sorted(changed))}. "
        "To keep them apart, list each under levels."
    )
    return strings(levels), [Event("merged_levels", message, name, warns=True)] if changed else []


def _plainest_first(value: str) -> tuple[bool, bool, int, str]:
    """Among spellings that are as common as each other, the plainest sorts first."""
    return not value.isascii(), value.isupper() or value.islower(), len(value), value
