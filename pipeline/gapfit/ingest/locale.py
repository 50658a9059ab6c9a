"""A source's locale: its decimal mark, date order and missing tokens, which resolve values such as 1,234."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from gapfit.ingest.dates import Dates, looks_like_date
from gapfit.ingest.numbers import Numerals
from gapfit.ingest.reading import Reading
from gapfit.ingest.text import is_text, trim
from gapfit.study import Source

LOCALE_ROWS = 2_000


@dataclass(frozen=True)
class Locale:
    """The reader options that were given, and the source's first rows (`head`), from which to infer the others."""

    head: pa.Table
    tokens: tuple[str, ...]
    separator: str | None = None
    decimal: str | None = None
    percent: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, source: Source | None, rows: pa.Table, separator: str | None, before: Reading) -> "Locale":
        """The locale of a source that begins with `rows`. Its options override those of the earlier reading."""
        head = rows.slice(0, LOCALE_ROWS).select([at for at, column in enumerate(rows.columns) if is_text(column)])
        if source is None:
            return cls(head, before.missing_tokens, separator, percent=before.percent)
        tokens = before.missing_tokens if source.missing_tokens is None else source.missing_tokens
        return cls(head, tokens, separator, source.decimal, source.percent or before.percent, source.date_order)

    @property
    def point_is_usual(self) -> bool:
        """Whether to expect a decimal point. Files separated by semicolons usually have decimal commas."""
        return self.separator != ";"

    def sample(self, column: pa.ChunkedArray) -> pa.Array:
        """The distinct text among the first cells of a column."""
        if not is_text(column):
            return pa.array([], pa.string())
        text = trim(pc.unique(column.slice(0, LOCALE_ROWS)).drop_null().cast(pa.string()))
        return text.filter(pc.invert(pc.is_in(text, pa.array(["", *self.tokens]))))

    @cached_property
    def usual_decimal(self) -> str | None:
        """The decimal mark of the source's numeric columns, if they agree."""
        columns = (Numerals.split(self.sample(column)) for column in self.head.columns)
        return _agreed(
            {numerals.decimal for numerals in columns if 2 * numerals.is_number.sum() > len(numerals.digits)}
        )

    @cached_property
    def usual_date_order(self) -> str | None:
        """The order of day and month in the source's dates, if they agree."""
        samples = map(self.sample, self.head.columns)
        return _agreed({Dates.split(text).order for text in samples if 2 * looks_like_date(text).sum() > len(text)})


def _agreed(found: set[str | None]) -> str | None:
    found.discard(None)
    return found.pop() if len(found) == 1 else None
