"""The stages from `design` to `fits` on a table of several shards, of which only a few are in memory at a time."""
