"""The `gapfit` command. Its modules import the statistics and Dagster only inside a command, so `--help` is quick."""

import io
import signal
import sys

import typer

from dagster_gapfit.cli import evaluate, explore, operate, run, ui
from gapfit.core.limits import spare_address_space
from gapfit.errors import CheckError, FitError, GapfitError, redacted

app = typer.Typer(
    help="Fit models to data with missing values. Start with `gapfit run` for the built-in example.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run.run, ui.ui, explore.profile, explore.init, explore.simulate, evaluate.evaluate, *operate.COMMANDS):
    app.command()(command)


def main() -> None:
    """Exit with 0 when done, 1 when a blocking check or a variant failed, and 2 on bad input."""
    spare_address_space()
    for stream in (sys.stdout, sys.stderr):  # on Windows, a pipe or a file has a code page that lacks signs such as −
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    try:
        app(prog_name="gapfit")
    except (GapfitError, OSError, MemoryError) as error:
        reason = "Out of memory. Use fewer rows, columns or imputations." if isinstance(error, MemoryError) else error
        typer.echo(redacted(f"Error: {reason}"), err=True)
        sys.exit(1 if isinstance(error, CheckError | FitError) else 2)
    finally:
        signal.signal(signal.SIGTERM, usual)
