"""`gapfit run`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from dagster_gapfit.cli.arguments import Family, Formula, StoreOption, Target, Variants, entry_for
from gapfit.errors import GapfitError


def run(
    target: Target = None,
    formula: Formula = None,
    family: Family = None,
    variant: Variants = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the tables, run.json and report.html.")] = None,
    store: StoreOption = None,
    force: Annotated[bool, typer.Option("--force", help="Recompute even what the store already has.")] = False,
    segment: Annotated[list[str] | None, typer.Option(help="A segment to run, in place of all; once for each.")] = None,
    period: Annotated[
        str | None, typer.Option(help="In place of the latest: 2024-03, a range such as 2024-01..2024-06, or all.")
    ] = None,
) -> None:
    """Fit a study, or a table and a formula, under each way of handling the holes."""
    with _long_lived():
        from dagster_gapfit.cli import results
        from dagster_gapfit.cli.launching import launch
        from gapfit.graph.choosing import require_partitions

    try:
        entry = entry_for(target, store, formula, family, variant)
        study = entry.load()
        require_partitions(study, segment or (), period)
    except GapfitError:
        if out:
            results.clear(out, but=target)
        raise
    if study.is_partitioned:
        from dagster_gapfit.cli.partitioned import run_partitions

        run_partitions(study, entry, segment or (), period, out, force=force)
        return
    if out:
        results.prepare(out, study)
    if error := results.conclude(study, launch(study, entry, force=force), out):
        raise error


@contextmanager
def _long_lived() -> Iterator[None]:
    """Keep the garbage collector off what the block makes: looking through Dagster's modules slows a rerun."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
