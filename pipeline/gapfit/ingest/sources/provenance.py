"""Where a table came from, in a form that can be kept and shown."""

from dataclasses import dataclass
from typing import Literal

from gapfit.core.addresses import public
from gapfit.errors import redacted
from gapfit.study import Source


@dataclass(frozen=True)
class Provenance:
    """A source's full address, without credentials, and its SHA-256 when it was read.

    Attributes
    ----------
    of
        What was hashed: the `bytes` of a file or folder or, as a query and an asset have none, the typed `table`.
    """

    address: str
    sha256: str
    of: Literal["bytes", "table"] = "bytes"


def address(source: Source | None) -> str:
    """A file's absolute path or URL, an asset's key, or a query with its database."""
    if source is None:
        return "DataFrame"
    if source.query:
        database = public(source.connection) if source.connection else f"${source.connection_env}"
        return f"{database}: {redacted(' '.join(source.query.split()))}"
    return public(source.path) if source.path else f"the asset {source.asset}"
