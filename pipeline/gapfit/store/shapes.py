"""Stored JSON must have exactly the fields of its class, once it is migrated. No default ever stands in for one.

Settings are the exception: they are read as a study file is, where an option that is not given has its default.
"""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from gapfit.core.lazy import Lazy
from gapfit.store.migrations import FORMAT, MIGRATIONS


@cache
def field_types(kind: Any) -> dict[str, Any] | None:
    """The annotation of each field of a dataclass or a block of settings. None for any other type."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if is_dataclass(kind):
        hints = get_type_hints(kind, include_extras=True)
        return {field.name: hints[field.name] for field in fields(kind)}
    return None


def alternatives(kind: Any) -> list[Any]:
    """The members of a union, or else the type itself, without `Annotated` or `Lazy`."""
    if get_origin(kind) in (Annotated, Lazy):
        return alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [each for member in get_args(kind) for each in alternatives(member)]
    return [kind]


def migrated(value: Any, kind: Any, written: int, path: str) -> Any:
    """`value`, stored in format `written`, as today's `kind` stores it.

    Raises `ValueError` with the path of a field that is unknown or missing. The values' types are left to pydantic.
    """
    if not isinstance(value, dict | list):
        return value
    faults = []
    for member in alternatives(kind):
        origin, inner = get_origin(member), get_args(member)
        try:
            if isinstance(value, dict) and field_types(member) is not None:
                return _record(value, member, written, path)
            if isinstance(value, dict) and origin is dict:
                return {key: migrated(item, inner[1], written, f"{path}[{key}]") for key, item in value.items()}
            if isinstance(value, list) and origin in (list, tuple):
                kinds = inner if len(inner) == len(value) and ... not in inner else inner[:1] * len(value)
                return [migrated(item, kinds[i], written, f"{path}[{i}]") for i, item in enumerate(value)]
        except ValueError as fault:
            faults.append(str(fault))
    if faults:
        raise ValueError("; or ".join(faults))
    return value


def _record(value: dict[str, Any], kind: type, written: int, path: str) -> dict[str, Any]:
    for number in range(written, FORMAT):
        for step in MIGRATIONS[number].get(kind.__name__, ()):
            value = step(value)
    types = field_types(kind) or {}
    if is_dataclass(kind):
        faults = [f"the field {path}.{name} is unknown" for name in value if name not in types]
        faults += [f"the field {path}.{name} is missing" for name in types if name not in value]
        if faults:
            raise ValueError(", and ".join(faults))
    return {name: migrated(item, types.get(name), written, f"{path}.{name}") for name, item in value.items()}
