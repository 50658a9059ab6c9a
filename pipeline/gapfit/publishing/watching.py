"""Notice that a source has changed, at the least cost."""

from gapfit.ingest import content_hash, fingerprint
from gapfit.ingest.sources import opened
from gapfit.ingest.sources.files import stamps
from gapfit.store import digest
from gapfit.study import Source


def look(source: Source, cursor: str | None) -> tuple[bool, str]:
    """Whether a source has changed since the look that gave `cursor`, and the cursor for the next look.

    A file is read only if its size, time or ETag has moved, and has changed only if its bytes have. A query has
    no such signs, so it is run. A source that is missing raises `DataError`.
    """
    stamp_before, _, content_before = (cursor or "").rpartition(" ")
    signs = stamps(source.path) if source.path else None  # before the content, so that no later change is missed
    stamp = digest(source.path, signs) if signs else ""
    if cursor and stamp and stamp == stamp_before:
        return False, cursor
    content = source_state(source)
    return content != content_before, f"{stamp} {content}"


def source_state(source: Source) -> str:
    """A hash of a file's bytes, or of a query's result."""
    if source.path:
        return str(fingerprint(source))
    with opened(source) as cells:
        return digest(list(cells.names), [content_hash(block.to_pandas()) for block in cells.blocks])
