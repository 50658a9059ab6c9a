"""`gapfit ui`."""

import json
import os
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from dagster_gapfit.cli.arguments import StoreOption, entry_for


def ui(
    studies: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY.yaml]...", help="By default, those run from this folder, else the example."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    store: StoreOption = None,
) -> None:
    """Open the studies in Dagster's UI, with their schedules and sensors running."""
    from dagster_gapfit.home import dagster_home, remembered

    entries = [entry_for(study, store) for study in studies or ()] or remembered(store) or [entry_for(None, store)]
    loaded = [entry.load() for entry in entries]  # a mistake is reported here, not deep in the UI
    os.environ["DAGSTER_HOME"] = str(dagster_home(loaded[0].store))
    os.environ["GAPFIT_STUDIES"] = json.dumps([asdict(entry) for entry in entries])
    typer.echo(f"Opening {', '.join(study.name for study in loaded)} at http://127.0.0.1:{port} (Ctrl+C stops it)")
    sys.stdout.flush()
    os.environ["PYTHONWARNINGS"] = "ignore:Function `dev_command`"  # it points to dg, which needs a project
    options = ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    os.execv(sys.executable, [sys.executable, "-m", "dagster", "dev", "-m", "dagster_gapfit.workspace", *options])
