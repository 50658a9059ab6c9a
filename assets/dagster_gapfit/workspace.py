"""The code location that `gapfit ui` and `workspace.yaml` load: the studies in `GAPFIT_STUDIES`, else the example."""

import json
import os

import dagster as dg

from dagster_gapfit.definitions import build_definitions
from dagster_gapfit.home import Entry, example_entry

_entries = [Entry(**entry) for entry in json.loads(os.environ.get("GAPFIT_STUDIES", "[]"))] or [example_entry()]

defs = dg.Definitions.merge(
    dg.Definitions(executor=dg.in_process_executor),
    *(build_definitions(entry.load(), publish=entry.publishes) for entry in _entries),
)
