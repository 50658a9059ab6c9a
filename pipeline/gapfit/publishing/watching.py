"""Notice that a source has changed, without parsing it."""

from gapfit.ingest import content_hash, fingerprint
from gapfit.ingest.sources import opened
from gapfit.store import digest
from gapfit.study import Source


def source_state(source: Source) -> str:
    """A hash of a file's bytes, or of a query's result."""
    if source.path:
        return str(fingerprint(source))
    with opened(source) as cells:
        return digest(list(cells.names), [content_hash(block.to_pandas()) for block in cells.blocks])
