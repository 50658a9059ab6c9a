"""`gapfit run`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from dagster_gapfit.cli.arguments import Family, Formula, StoreOption, Target, Variants, entry_for
from gapfit.errors import CheckError, GapfitError


def run(
    target: Target = None,
    formula: Formula = None,
    family: Family = None,
    variant: Variants = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the tables, run.json and report.html.")] = None,
    store: StoreOption = None,
    force: Annotated[bool, typer.Option("--force", help="Recompute even what the store already has.")] = False,
) -> None:
    """Fit a study, or a table and a formula, under each way of handling the holes."""
    with _long_lived():
        from dagster_gapfit.cli import results
        from dagster_gapfit.cli.launching import launch
        from gapfit.graph.runs import Run

    try:
        entry = entry_for(target, store, formula, family, variant)
        study = entry.load()
    except GapfitError:
        if out:
            results.clear(out, but=target)
        raise
    if out:
        results.prepare(out, study)
    outcome = launch(study, entry, force=force)
    stored = Run(study, outcome.run_id)
    try:
        if "report" in outcome.stages:
            stored.pin(outcome.stages["raw"].version)
            results.show(stored, outcome)
            results.write(stored, outcome, out)
        elif out:
            results.write_files(study, outcome, out)
        if isinstance(outcome.error, CheckError) and "validated" in outcome.stages and "design" not in outcome.stages:
            stored.pin(outcome.stages["raw"].version)
            raise CheckError(stored.with_values(outcome.error.marked))
    finally:
        stored.finish()
    if outcome.error:
        raise outcome.error


@contextmanager
def _long_lived() -> Iterator[None]:
    """Keep the garbage collector off what the block makes: looking through Dagster's modules slows a rerun."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
