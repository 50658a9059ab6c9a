"""Models in production: immutable versions, the champion, drift, scoring, lineage and garbage collection."""
