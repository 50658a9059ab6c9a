"""Every error that gapfit raises on purpose. A message names the column, the value and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches


class GapfitError(Exception):
    """Root of gapfit's errors."""


class StudyError(GapfitError):
    """The settings or the formula are wrong."""


class DataError(GapfitError):
    """The data cannot be read or used as it is."""


class LimitError(GapfitError):
    """The input is past a stated limit, or the job cannot fit in memory."""


class CheckError(GapfitError):
    """A blocking check failed."""


class FitError(GapfitError):
    """A model or an imputer has no answer on this data."""


class StoreError(GapfitError):
    """The store cannot be read or written."""


class DamagedError(StoreError):
    """A stored file is not as it was written."""


class ClusterError(GapfitError):
    """The Dask scheduler or its workers cannot be used."""


class GapfitWarning(UserWarning):
    """Root of gapfit's warnings."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message, and count the rest."""
    every = list(items)
    shown = ", ".join(repr(item) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def suggestion(wrong: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest right name, or else lists the right ones."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = get_close_matches(str(wrong).lower(), by_lower, n=1)
    return f"Did you mean {by_lower[near[0]]!r}?" if near else f"Choose from {listing(by_lower.values(), 30)}."
