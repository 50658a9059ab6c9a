"""`gapfit evaluate`, which does not import Dagster."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from dagster_gapfit.cli.arguments import Segment, StoreOption
from dagster_gapfit.cli.operate import Variant, Version, study_among, words_argument
from dagster_gapfit.cli.outputs import is_page, require_free, sealed, table_output
from gapfit.errors import CheckError, StudyError

_TABLES = {"evaluation.csv": "metrics", "evaluation_by_variable.csv": "by_variable"}
_PAGE = "evaluation.html"


def evaluate(
    words: Annotated[list[str], words_argument("DATA")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for evaluation.csv and the report.")],
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Judge each of its values too; for dates, each period.")
    ] = None,
    every: Annotated[str | None, typer.Option(help="The periods: day, week, month (default), quarter or year.")] = None,
    variant: Variant = None,
    version: Version = None,
    segment: Segment = None,
    store: StoreOption = None,
) -> None:
    """Judge the published model on rows whose outcomes have come in."""
    from dagster_gapfit.cli import display
    from gapfit.core.atomic import write_atomically
    from gapfit.graph.loading import located
    from gapfit.ingest import write_table
    from gapfit.publishing.champions import published
    from gapfit.publishing.model import rows_to_score

    study, (data,) = study_among(words, store, "DATA")
    source = rows_to_score(study, located(data, Path.cwd()), "evaluate")
    assert source is not None
    if out.exists() and not out.is_dir():
        raise StudyError(f"--out names a folder, and {out} is a file.")
    if (own := study.evaluate) and by in (None, own.by):
        by, every = own.by, every or own.every
    model = published(study, version, segment)
    with ExitStack() as guards:
        require_free(out / _PAGE, is_page, study, source.path)
        for name in _TABLES:
            guards.enter_context(table_output(out / name, "evaluate", study, source.path))
        found = model.evaluate(source, variant, by=by, every=every)
        page = sealed(found.report().html, "<!-- {} -->")
        out.mkdir(parents=True, exist_ok=True)
        for name, table in _TABLES.items():
            write_table([getattr(found, table)], out / name)
        write_atomically(out / _PAGE, page)
    display.heading(f"{study.name}: {found.version} ({found.variant})")
    display.table(found.glance().rename(columns=lambda name: name.removeprefix("n_").replace("_", " ")))
    blocks = found.check.blocking and not found.check.passed
    display.sentences(found.notes)
    display.sentences([] if blocks else [found.check.message], None if found.check.passed else "yellow")
    display.console.print(f"\nReport: {display.plain(out / _PAGE)}", soft_wrap=True)
    if blocks:
        raise CheckError(found.check.message)
