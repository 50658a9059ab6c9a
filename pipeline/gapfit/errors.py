"""Every error that gapfit raises on purpose. A message names the column, the value and the way out."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_PRIVATE = re.compile("\ufdd0(.*?)\ufdd1(.*?)\ufdd2", re.DOTALL)  # Unicode keeps these for a program's own use
_URL = re.compile(
    r"(?<=\w\w:)(//?)(?:[^\s/?]*@)?"  # the user part
    r"""([^\s?;#'"]*)"""
    r"""(?:[?;#][^\s\ufdd0-\ufdd2]*[^\s'".,:)\ufdd0-\ufdd2])?"""  # the query, without the punctuation after it
)


class GapfitError(Exception):
    """Root of gapfit's errors. No message shows a URL's user part or query.

    Attributes
    ----------
    recorded
        The message as it may be stored or logged, without the parts that are `private`.
    marked
        The message with those parts still marked, for use within another message.
    """

    def __init__(self, message: object = "") -> None:
        self.marked = redacted(str(message))
        self.recorded = recorded(self.marked)
        super().__init__(_PRIVATE.sub(r"\1", self.marked))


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


def private(text: str, instead: str = "") -> str:
    """Mark a part of an error's message that quotes cells. The user sees it; logs and stored files get `instead`."""
    return "\ufdd0" + re.sub("[\ufdd0-\ufdd2]", "", text) + f"\ufdd1{instead}\ufdd2"


def recorded(text: str) -> str:
    """Text as it may be stored, without the parts that are `private`."""
    return _PRIVATE.sub(r"\2", text)


def redacted(text: str) -> str:
    """Text whose URLs have lost their user parts and queries, where credentials are kept."""
    return _URL.sub(r"\1\2", text)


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
