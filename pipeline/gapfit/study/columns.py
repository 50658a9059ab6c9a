"""What a study may declare about one column."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from gapfit.study.base import Settings

IN_CODE_ORDER = "gapfit: in code order"
"""The key, in a frame's `attrs`, of the columns whose categories are value labels in the order of their codes.

They are not `ordered` categories, since regions and jobs have codes too, and would then be imputed as a scale.
"""


def label(value: Any) -> str:
    """The text of a level, the same whether a file held 2, 2.0 or "2"."""
    value = float(value) if isinstance(value, np.floating) else value
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


Label = Annotated[str, BeforeValidator(label)]


def reason_column(name: str) -> str:
    """The companion column that says why each cell of `name` is missing, where its codes have reasons."""
    return f"{name} (why missing)"


def special_code(declared: tuple[str, ...] | dict[str, str], reason: str) -> str:
    """A reason for blanks with the `missing_codes` that stand for it, such as "refused, code -1"."""
    codes = [code for code, why in declared.items() if why == reason] if isinstance(declared, dict) else []
    return f"{reason}, code {' or '.join(codes)}" if codes else reason


class ColumnSettings(Settings):
    """One entry under `columns`."""

    type: Literal["numeric", "categorical", "ordered"] | None = None
    levels: tuple[Label, ...] | None = None
    reference: Label | None = Field(default=None, description="The base level, or `largest`")
    missing_codes: tuple[Label, ...] | dict[Label, str] = ()
    real_codes: tuple[Label, ...] = Field(default=(), description="Values that only look like codes for missing")
    min: float | None = None
    max: float | None = None
    max_missing: float | None = Field(default=None, ge=0, le=1)
    applies_when: str | None = None
    derived: str | None = None

    @property
    def reasons(self) -> tuple[str, ...]:
        """The distinct reasons of `missing_codes`, where it maps each code to one."""
        return tuple(dict.fromkeys(self.missing_codes.values())) if isinstance(self.missing_codes, dict) else ()

    @field_validator("missing_codes", "real_codes", mode="before")
    @classmethod
    def _one_code(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int | float) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        if self.levels is not None and self.type == "numeric":
            raise ValueError("a numeric column has no levels; use type: categorical or ordered")
        if self.levels is not None and len(set(self.levels)) < len(self.levels):
            raise ValueError("a level is listed twice")
        if self.levels and not self.derived and self.reference not in (None, "largest", *self.levels):
            raise ValueError(f"the reference {self.reference!r} is not among its levels")
        if both := [code for code in self.real_codes if code in self.missing_codes]:
            raise ValueError(f"{both[0]} is in both missing_codes and real_codes")
        return self
