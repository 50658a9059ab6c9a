"""The code location that `gapfit ui` and `workspace.yaml` load: the studies in `GAPFIT_STUDIES`, else the example."""

import json
import os
from pathlib import Path

import dagster as dg

from dagster_gapfit.definitions import definitions_of
from dagster_gapfit.edits import as_planned
from dagster_gapfit.home import Entry, example_entry
from dagster_gapfit.resource import StudyResource
from dagster_gapfit.specs import GapfitTranslator, Layout


def _layout(entry: Entry) -> Layout:
    study, outdated = as_planned(repr(entry), entry.load)
    folder = Path(entry.study).parent if isinstance(entry.study, str) else Path.cwd()
    return Layout(study, folder, StudyResource(), GapfitTranslator(), entry.publishes, outdated)


_entries = [Entry(**entry) for entry in json.loads(os.environ.get("GAPFIT_STUDIES", "[]"))] or [example_entry()]

defs = dg.Definitions.merge(dg.Definitions(executor=dg.in_process_executor), definitions_of(map(_layout, _entries)))
