"""The project's code location, with an executor and an IO manager of its own."""

from pathlib import Path

import dagster as dg

from lending.storage import ParquetTables

ROOT = Path(__file__).parents[1]


@dg.definitions
def defs() -> dg.Definitions:
    return dg.Definitions.merge(
        dg.load_from_defs_folder(path_within_project=ROOT),
        dg.Definitions(
            resources={"io_manager": ParquetTables(folder=str(ROOT / "out"))},
            executor=dg.multiprocess_executor.configured({"max_concurrent": 2}),
        ),
    )
