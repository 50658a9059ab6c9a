"""Numbers as people write them: 1.234,5 and $1,200 and (300) and 12%."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.errors import listing, private
from gapfit.ingest.reading import UnreadableColumn
from gapfit.ingest.text import LETTER, as_mask, integer_form, matches, normalized, rewrite

EXACT_DIGITS = 15  # float64 tells apart all whole numbers of this length

_SIGN = r"(?:US|[ACHNRS]|HK|NZ)?[$¢£¥₠-₿]|%|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|CZK|INR|CNY|kr\.?|zł|Kč"
_WORD = rf"{LETTER}(?:{LETTER}|[/. ])*"
_PLAIN = r"[-+]?\d+(?:[eE][-+]?\d+)?|(?i:[-+]?inf(?:inity)?)"
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def _style(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"  # and lakhs
    return rf"{_PLAIN}|[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


_STYLES = {".": _style(".", ", '"), ",": _style(",", ". '")}


@dataclass(frozen=True)
class Numerals:
    """Text split into signed `digits` and `units`. `fits` says, by decimal mark, which values parse with it."""

    digits: pa.Array
    units: pa.Array
    fits: dict[str, np.ndarray]

    @classmethod
    def split(cls, text: pa.Array, *, any_unit: bool = False) -> "Numerals":
        """Strip currency and percent signs, and with `any_unit` a trailing word such as kg."""
        text = rewrite(normalized(text, "NFKC"), ("[−–]", "-"), ("’", "'"))
        units = pa.repeat("", len(text))
        unit = rf"(?P<unit>{_SIGN}|{_WORD})" if any_unit else rf"(?P<unit>{_SIGN})"
        for pattern, rest in (
            (rf"^([-+(]?)(?P<unit>{_SIGN}) *([-+(]?[\d.,])", r"\1\3"),
            (rf"([\d)]-?) *{unit}(\)?)$", r"\1\3"),
        ):
            if (found := pc.match_substring_regex(text, pattern)).true_count:
                only_unit = pc.replace_substring_regex(text, f"^.*?{pattern.lstrip('^')}.*$", r"\2")
                units = pc.if_else(found, only_unit, units)
                text = pc.replace_substring_regex(text, pattern, rest)
        text = rewrite(text, (r"^\(([\d.,' ]+)\)$", r"-\1"), (r"^([\d.,' ]+)-$", r"-\1"))
        return cls(text, units, {mark: matches(text, style) for mark, style in _STYLES.items()})

    @property
    def is_number(self) -> np.ndarray:
        """Which values are numbers under either decimal mark."""
        return self.fits["."] | self.fits[","]

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if some number can be read in only one way."""
        point, comma = (self.fits["."] & ~self.fits[","]).sum(), (self.fits[","] & ~self.fits["."]).sum()
        return None if point == comma == 0 else "." if point >= comma else ","

    @property
    def ambiguous(self) -> np.ndarray:
        """Which values are a different number under each decimal mark."""
        return matches(self.digits, _EITHER)

    def unit(self, name: str) -> str | None:
        """The one unit in use. Amounts in two units cannot be compared."""
        units = sorted(set(pc.unique(pc.filter(self.units, self.is_number)).to_pylist()) - {""})
        if len(units) > 1:
            raise UnreadableColumn(
                f"Column {name!r} mixes {private(f'the units {listing(units)}', 'units')}. "
                "Convert its values to one of them."
            )
        return units[0] if units else None

    def require_unambiguous(self, name: str, *, point_is_usual: bool) -> None:
        """Raise on 1,234, and on 1.234 unless `point_is_usual`. Call it when the decimal mark is not known."""
        ambiguous = self.ambiguous & ~matches(self.units, "[$£¥]")
        if point_is_usual:
            ambiguous &= as_mask(pc.match_substring(self.digits, ","))
        if ambiguous.any():
            value = pc.filter(self.digits, ambiguous)[0].as_py()
            mark, other = (",", ".") if "," in value else (".", ",")
            raise UnreadableColumn(
                f"In column {name!r}, {mark!r} could separate thousands or decimals"
                + private(f": {value!r} could be {value.replace(mark, '')} or {value.replace(',', '.')}")
                + f", and no other number shows which. Add to the source 'decimal: \"{other}\"' for the first, or "
                f"'decimal: \"{mark}\"' for the second.",
                source={"decimal": "." if point_is_usual else ","},
            )

    def values(self, decimal: str, *, hundredths: bool = False) -> np.ndarray:
        """The numbers, with NaN for what is not one. With `hundredths`, 5% is 0.05."""
        text = pc.if_else(self.fits[decimal], self.digits, None)
        text = rewrite(text, ("[, ']" if decimal == "." else "[. ']", ""), (",", "."))
        if hundredths:  # by the exponent, since dividing by 100 would not round as 0.05 does
            percent = as_mask(pc.equal(self.units, "%")) & matches(text, r"[-+\d.]+")
            text = pc.if_else(percent, pc.binary_join_element_wise(text, "e-2", ""), text)
        return np.array(text.cast(pa.float64()))


def plain_numbers(text: pa.ChunkedArray, decimal: str) -> np.ndarray | None:
    """Parse a column of numbers that have no grouping or units, or return None if any value is something else."""
    chunks = []
    for chunk in (text.slice(0, 100), text.slice(100)):  # failing is slow, so fail early
        if decimal == ",":
            if pc.any(pc.match_substring(chunk, ".")).as_py():
                return None
            chunk = pc.replace_substring(chunk, ",", ".")
        try:
            chunks += chunk.cast(pa.float64()).chunks
        except pa.ArrowInvalid:
            return None
    values = np.require(pa.chunked_array(chunks, pa.float64()).to_numpy(), requirements="W")
    return values if np.isnan(values).sum() == text.null_count else None


def _would_change(text: pa.Array) -> pa.Array:
    """Which runs of digits would lose a leading zero, or their last digits, as numbers."""
    length = pc.binary_length(text)
    return pc.or_(pc.and_(pc.starts_with(text, "0"), pc.greater(length, 1)), pc.greater(length, EXACT_DIGITS))


def any_padded_or_long(text: pa.ChunkedArray) -> bool:
    """Whether any value has a leading zero or too many digits: a quick screen for `are_identifiers`."""
    return bool(pc.any(_would_change(text)).as_py())


def are_identifiers(text: pa.Array) -> bool:
    """Whether distinct values are IDs such as 00123. One leading zero among many amounts is taken for a typo."""
    if not pc.all(pc.utf8_is_digit(text)).as_py():
        return False
    changed = as_mask(_would_change(text))
    return bool(changed.mean() >= 0.02 or (changed.any() and len(pc.unique(pc.binary_length(text))) == 1))


def are_whole_keys(text: pa.Array) -> bool:
    """Whether keys can be int64 and still be written the same."""
    return bool(matches(integer_form(text), r"0|-?[1-9]\d{0,17}").all())


def downcast(values: np.ndarray) -> np.ndarray:
    """float64 values as int64 if all of them are whole, so that 3 and 3.0 give one type."""
    for part in (values[:100], values):
        if not (part == np.rint(part)).all():
            return values
    return values.astype(np.int64) if np.abs(values).max(initial=0) < 2**53 else values
