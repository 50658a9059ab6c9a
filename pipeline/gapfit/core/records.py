"""What stage results are made of.

A result is a frozen dataclass whose fields are JSON values, tuples, dicts, other such dataclasses, `Array`
or `Frame`. The store writes any of them from these annotations alone.
"""

import logging
from dataclasses import dataclass, field
from typing import Annotated, TypeAlias

import numpy as np
import pandas as pd
from pydantic import PlainSerializer, PlainValidator

from gapfit.core.interrupts import stop_if_interrupted
from gapfit.errors import DataError, FitError, GapfitError, StudyError

# The context of pydantic's dump and validation is the store's codec, which keeps arrays and tables in side files.
_WRITE = PlainSerializer(lambda value, info: info.context.put(value, getattr(info, "field_name", None)))
_READ = PlainValidator(lambda reference, info: info.context.get(reference))

Array: TypeAlias = Annotated[np.ndarray, _READ, _WRITE]
Frame: TypeAlias = Annotated[pd.DataFrame, _READ, _WRITE]

_BUG = (
    "{}. This is a bug in gapfit, or in code that was registered with it, and no mistake in the study or the data. "
    "Please report it with the traceback, which is in the log."
)


@dataclass(frozen=True)
class Event:
    """Something that was dropped, merged, repaired or decided, in words that the user will read.

    One that `warns` changed rows or values, so it is a warning where there is no report to list it.
    """

    kind: str
    message: str
    column: str | None = None
    warns: bool = False


@dataclass(frozen=True)
class Check:
    """A verdict on a stage's result. Dagster shows it as an asset check, and plots `metrics` over time."""

    name: str
    passed: bool
    message: str
    blocking: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    judged: bool = True

    @classmethod
    def not_judged(cls, name: str, why: str) -> "Check":
        """A check that could not be made. It has not passed, and it blocks nothing."""
        return cls(name, False, f"Not judged: {why}", judged=False)


@dataclass(frozen=True)
class Failure:
    """Why one variant has no result. A `transient` cause, such as a lack of memory, is tried again next run."""

    message: str
    transient: bool = False

    @classmethod
    def of(cls, error: Exception, place: str) -> "Failure":
        """The record of an error. One that gapfit did not raise on purpose is a bug, and its traceback is logged."""
        stop_if_interrupted()  # the error may be an interrupt in disguise
        message = error.recorded if isinstance(error, GapfitError) else f"{type(error).__name__}: {error}"
        if not isinstance(error, GapfitError | MemoryError):
            logging.getLogger("gapfit").error("Unexpected error in %s.", place, exc_info=error)
            message = _BUG.format(message.rstrip("."))
        return cls(message, not isinstance(error, StudyError | DataError | FitError))
