"""A part of a result that is read only when it is asked for, so that a result can be larger than memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, get_args

from pydantic_core import core_schema

Value = TypeVar("Value")


class Lazy(ABC, Generic[Value]):
    """A handle on a dataclass of the kind that results are made of.

    A field `Lazy[Fills]` is stored exactly as a field `Fills` is. Read from the store, it is a small object that
    can be sent to another process, and each `load` reads its files anew and checks their checksums.
    """

    @abstractmethod
    def load(self) -> Value:
        """The value. The handle keeps no copy of one that it had to read."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, _handler: Any) -> core_schema.CoreSchema:
        (kind,) = get_args(source)
        return core_schema.with_info_plain_validator_function(
            lambda fields, info: info.context.get_part(fields, kind),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda part, info: info.context.put_part(part), info_arg=True
            ),
        )


@dataclass(frozen=True)
class Held(Lazy[Value]):
    """A value that is in memory."""

    value: Value

    def load(self) -> Value:
        """The value itself."""
        return self.value


@dataclass(frozen=True)
class Made(Lazy[Value]):
    """A value that is made anew from what this process has. Another process is sent the value itself."""

    make: Callable[[], Value]

    def load(self) -> Value:
        """Make the value."""
        return self.make()

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.load(),)


class Keep(Protocol):
    """Puts a value away as soon as it is made. `Held` keeps it in memory, and a `Shelf`'s `keep` in the store."""

    def __call__(self, value: Value, /) -> Lazy[Value]:
        """A handle on the value."""
