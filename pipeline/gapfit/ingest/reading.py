"""The schema learned from the training data, with which new data is read the same way."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from string import ascii_letters
from typing import Literal, Self

from gapfit.errors import DataError
from gapfit.study import ColumnSettings

Kind = Literal["number", "level", "text", "boolean", "date", "key"]

MISSING_TOKENS = (
    *("NA", "na", "N/A", "N/a", "n/a", "N.A.", "n.a.", "<NA>", "#N/A", "#NULL!", "NaT", "\\N"),
    *("NULL", "Null", "null", "NaN", "nan", "NAN", "."),
    *(f".{letter}" for letter in f"_{ascii_letters}"),  # the special missing values of SAS and Stata
)


@dataclass(frozen=True)
class ColumnReading:
    """How to read one column.

    Attributes
    ----------
    kind
        None until the data has been seen. A "key" holds whole numbers; "text" is left as it is written.
    missing, real
        The missing codes, each with its reason or None; and the values that look like codes but are real.
    unit
        The currency sign, percent sign or unit that the numbers carried.
    span
        The range of the training values, rounded outwards so that it shows no row's value.
    """

    kind: Kind | None = None
    levels: tuple[str, ...] = ()
    missing: dict[str, str | None] = field(default_factory=dict)
    real: tuple[str, ...] = ()
    decimal: str | None = None
    unit: str | None = None
    date_order: str | None = None
    span: tuple[float, float] | None = None

    @classmethod
    def declared(cls, settings: ColumnSettings) -> Self:
        """What the study says before any data is seen."""
        codes = settings.missing_codes
        kind: Kind | None = "level" if settings.type or settings.levels else None
        return cls(
            "number" if settings.type == "numeric" else kind,
            settings.levels or (),
            dict(codes) if isinstance(codes, dict) else dict.fromkeys(codes),
            settings.real_codes,
        )

    @property
    def reasons(self) -> list[str]:
        """The distinct reasons for which a cell may be missing, sorted."""
        return sorted({reason for reason in self.missing.values() if reason is not None})


@dataclass(frozen=True)
class Reading:
    """The types and spellings of a table's columns. It holds no row's values."""

    columns: dict[str, ColumnReading]
    missing_tokens: tuple[str, ...] = MISSING_TOKENS
    separator: str | None = None
    percent: str | None = None

    def select(self, names: Collection[str]) -> Self:
        """The reading of some columns alone."""
        return replace(self, columns={name: how for name, how in self.columns.items() if name in names})


class UnreadableColumn(DataError):
    """A column that cannot be read until the user says what its values mean.

    `column` and `source` hold the settings likeliest to resolve it, which `gapfit init` writes into its draft.
    """

    def __init__(self, message: str, column: Mapping[str, object] = {}, source: Mapping[str, str] = {}) -> None:
        super().__init__(message)
        self.column, self.source = dict(column), dict(source)


def yaml_text(value: object) -> str:
    """A name, a code, or a list or mapping of them, as it is written on one line of a study file."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{yaml_text(key)}: {yaml_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(yaml_text, value))}]"
    text = str(value)
    word = re.fullmatch(r"[A-Za-z_][\w./-]*", text) and text.lower() not in ("null", "true", "false")
    if word or re.fullmatch(r"0|-?[1-9]\d*|-?(0|[1-9]\d{0,8})\.\d{0,2}[1-9]", text):
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in json.dumps(text, ensure_ascii=False))


def study_line(name: str, settings: Mapping[str, object]) -> str:
    """The YAML that gives a column these settings, on an indented line of its own for an error message."""
    return f"\n    columns: {yaml_text({name: settings})}\n"


def missing_codes_setting(how: ColumnReading, codes: Iterable[str]) -> dict[str, object]:
    """The setting that adds `codes` to a column's missing codes."""
    every = {**how.missing, **dict.fromkeys(codes)}
    reasons = {code: reason or "unknown" for code, reason in every.items()}
    return {"missing_codes": reasons if how.reasons else list(every)}
