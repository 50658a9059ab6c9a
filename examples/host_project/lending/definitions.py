"""The project's code location, with an executor and an IO manager of its own."""

import dagster as dg
from dagster_duckdb_pandas import DuckDBPandasIOManager

from lending import OUT, ROOT


@dg.definitions
def defs() -> dg.Definitions:
    OUT.mkdir(exist_ok=True)
    return dg.Definitions.merge(
        dg.load_from_defs_folder(project_root=ROOT),
        dg.Definitions(
            resources={"io_manager": DuckDBPandasIOManager(database=str(OUT / "lending.duckdb"))},
            executor=dg.in_process_executor,
        ),
    )
