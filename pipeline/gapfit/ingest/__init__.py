"""The `raw` stage: read a file, a query or a DataFrame into a typed table, with every missing code as a blank."""

from gapfit.ingest.dealing import dealt
from gapfit.ingest.draft import draft_study
from gapfit.ingest.export import write_table
from gapfit.ingest.hashing import content_hash
from gapfit.ingest.raw import Raw, Rows, Shard
from gapfit.ingest.reading import Reading
from gapfit.ingest.replay import batches
from gapfit.ingest.rules import apply_rules
from gapfit.ingest.sources.files import fingerprint
from gapfit.ingest.training import ingest, read

__all__ = [
    "Raw",
    "Reading",
    "Rows",
    "Shard",
    "apply_rules",
    "batches",
    "content_hash",
    "dealt",
    "draft_study",
    "fingerprint",
    "ingest",
    "read",
    "write_table",
]
