"""The content-addressed store: immutable Parquet and JSON, in a folder or at an fsspec URL."""

from gapfit.store.artifacts import Manifest, Store
from gapfit.store.versions import code_version, digest

__all__ = ["Manifest", "Store", "code_version", "digest"]
