"""`gapfit ui`."""

import json
import os
import runpy
import socket
import sys
import warnings
from dataclasses import asdict
from typing import Annotated

import typer

from dagster_gapfit.cli.arguments import StoreOption, entry_for, is_study_file
from gapfit.errors import StudyError


def ui(
    studies: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY.yaml]...", help="By default, those run from this folder, else the example."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    store: StoreOption = None,
) -> None:
    """Open the studies in Dagster's UI, with their schedules and sensors running."""
    from dagster_gapfit.definitions import build_definitions
    from dagster_gapfit.home import dagster_home, remember, remembered, workspace_file

    if not all(map(is_study_file, studies or ())):
        raise StudyError("gapfit ui takes study files. For a table, use `gapfit run DATA`, then `gapfit ui` alone.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise StudyError(f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Choose one with --port.") from None
    entries = [entry_for(study, store) for study in dict.fromkeys(studies or ())]
    entries = entries or remembered(store) or [entry_for(None, store)]
    loaded = [entry.load() for entry in entries]
    definitions = build_definitions(*loaded)  # a mistake is reported here, not deep in the UI
    groups = sorted({str(spec.group_name) for spec in definitions.resolve_all_asset_specs()})
    expanded = ",".join(f"global@global:{group}" for group in groups)  # else the graph opens as one box
    for study, entry in zip(loaded, entries, strict=True) if studies else ():
        remember(study, entry)  # or a plain `gapfit ui` would leave it out, and its schedule would stop
    os.environ["DAGSTER_HOME"] = str(dagster_home(loaded[0].store))
    os.environ["GAPFIT_STUDIES"] = json.dumps([asdict(entry) for entry in entries])
    warnings.filterwarnings("ignore", "Function `dev_command`")  # it points to dg, which needs a project
    workspace = workspace_file(loaded[0].store)
    typer.echo(f"Starting the UI for {', '.join(study.name for study in loaded)}. Ctrl+C stops it.")
    typer.echo(f"In a few seconds the graph will be at http://127.0.0.1:{port}/asset-groups?expanded={expanded}")
    options = ["--workspace", str(workspace), "--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    sys.argv = ["dagster", "dev", *options]
    runpy.run_module("dagster", run_name="__main__")  # in this process, so that signals and the exit status are its own
