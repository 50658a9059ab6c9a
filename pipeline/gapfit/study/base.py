"""The base of every block of settings: frozen, strict about keys, and with errors in plain words."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from gapfit.core.windows import is_device
from gapfit.errors import StudyError, redacted, suggestion

LEVEL = 0.95
"""Of every interval, unless the study has a `level`."""


def _safe_name(name: str) -> str:
    plain = name.replace("_", "a").replace("-", "a")
    if not (plain.isascii() and plain.isalnum() and name[0] != "-" and len(name) <= 64):
        raise ValueError(f"{name!r} cannot be a name: use up to 64 letters, digits, underscores and hyphens")
    if is_device(name):
        raise ValueError(f"{name!r} cannot be a name here, since Windows keeps it for a device. Choose another")
    return name


Name = Annotated[str, AfterValidator(_safe_name)]
"""A study's or variant's name, which becomes a folder in the store and part of an asset key."""


class Settings(BaseModel):
    """A block of the study file."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    hint = suggestion(key, cls.model_fields) if cls.model_fields else "There are no options."
                    raise ValueError(f"unknown key {key!r}. {hint}")
        return given

    def __repr__(self) -> str:
        return redacted(super().__repr__())

    def __str__(self) -> str:
        return redacted(super().__str__())

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """Validate `given`, raising `StudyError` with one line for each fault, placed under `where`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise StudyError("\n".join(_describe(fault, where) for fault in error.errors()[:10])) from None


def _describe(fault: Mapping[str, Any], where: str) -> str:
    place = ".".join(str(part) for part in (where, *fault["loc"]) if part not in ("", "[key]")) or "the study"
    if fault["type"] == "value_error":
        return f"In {place}: {fault['ctx']['error']}"
    if fault["type"] == "missing":
        return f"The key {place} is required."
    return f"In {place}: {fault['msg']}, but it is {redacted(str(fault['input']))[:80]!r}."
