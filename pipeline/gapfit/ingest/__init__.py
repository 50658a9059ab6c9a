"""From a file, a query or a DataFrame to a typed table whose missing cells are the right ones."""

from gapfit.ingest.export import write_table
from gapfit.ingest.hashing import content_hash
from gapfit.ingest.table import Raw, Reading, apply_rules, batches, fingerprint, ingest, read

__all__ = [
    "Raw",
    "Reading",
    "apply_rules",
    "batches",
    "content_hash",
    "fingerprint",
    "ingest",
    "read",
    "write_table",
]
