"""`gapfit profile`, `init` and `simulate`: commands that look at data, and store nothing."""

from pathlib import Path
from typing import Annotated

import typer

from dagster_gapfit.cli.arguments import Family, Formula, Segment, Target, Variants, entry_for, is_study_file
from dagster_gapfit.cli.outputs import is_page, require_free, sealed, table_output
from gapfit.errors import StudyError

Data = Annotated[str, typer.Argument(metavar="DATA", help="A table: CSV, Parquet, Excel, SAS, Stata or SPSS.")]


def profile(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table, or a study file for its source and rules.")],
    formula: Annotated[str | None, typer.Option(help="With a model, also whether blanks predict its outcome.")] = None,
    family: Family = None,
    out: Annotated[Path, typer.Option(help="The HTML file, or a folder to put profile.html in.")] = Path(
        "profile.html"
    ),
) -> None:
    """Say what is missing, in which patterns, and what predicts it."""
    from dagster_gapfit.cli import display
    from gapfit.core.atomic import write_atomically
    from gapfit.graph.loading import located
    from gapfit.graph.stages import in_memory
    from gapfit.report import profile_report
    from gapfit.study import Study

    study = entry_for(data, None, formula, family).load() if formula or is_study_file(data) else None
    study = study or Study.parse({"source": located(data, Path.cwd())})
    path = out if out.suffix.lower() in (".html", ".htm") else out / "profile.html"
    require_free(path, is_page, study)
    walk = in_memory(study)
    display.console.print(display.plain(repr(walk["profile"])), soft_wrap=True)
    page = profile_report(walk["profile"], walk["raw"], title=walk["raw"].origin)
    write_atomically(path, sealed(page, "<!-- {} -->"))
    display.console.print(f"\nReport: {display.plain(path)}", soft_wrap=True)


def init(data: Data, out: Annotated[Path, typer.Option(help="The study file to write.")] = Path("study.yaml")) -> None:
    """Write a commented study file for a table, with guesses for you to check."""
    from gapfit.core.atomic import write_atomically
    from gapfit.ingest import draft_study

    if out.exists() or out.is_symlink():
        raise StudyError(f"{out} already exists. Remove it, or name another file with --out.")
    write_atomically(out, draft_study(data, out.absolute().parent).encode())
    typer.echo(f"Wrote {out}. Check its guesses, then: gapfit run {out}")


def simulate(
    target: Target = None,
    formula: Formula = None,
    family: Family = None,
    variant: Variants = None,
    mechanism: Annotated[str | None, typer.Option(help="mcar, mar, nmar, or the table's own patterns.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="A column to blank; give it once for each.")] = None,
    share: Annotated[float | None, typer.Option(help="The share of each column to blank.")] = None,
    repetitions: Annotated[int | None, typer.Option(help="How many resamples to blank and fit.")] = None,
    segment: Segment = None,
    period: Annotated[str | None, typer.Option(help="In a study with `periods`, the one that is meant.")] = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file, or a folder to put simulation.csv in.")] = None,
) -> None:
    """Make holes in a table's complete rows, and report each method's bias and coverage."""
    from dagster_gapfit.cli import display
    from gapfit.analysis import Analysis
    from gapfit.graph.choosing import choose, require_partitions
    from gapfit.graph.feed import Feed
    from gapfit.graph.stages import in_memory
    from gapfit.ingest import write_table

    study = entry_for(target, None, formula, family, variant).load()
    require_partitions(study, segments := [*filter(None, [segment])], period)
    if study.is_partitioned:
        chosen, _ = choose(Feed(study).rows, segments, period)
        study = study.of(chosen[0]) if len(chosen) == 1 else study.whole
        study.require_one_model()
    path = out / "simulation.csv" if out and not out.suffix else out
    given = {"mechanism": mechanism, "columns": column, "share": share, "repetitions": repetitions}
    settings = dict(study.simulation or {}) | {key: value for key, value in given.items() if value is not None}
    with display.console.status("simulating"):
        simulation = Analysis(in_memory(study)).simulate(**settings)
    display.console.print(display.plain(repr(simulation)), soft_wrap=True)
    if path:
        with table_output(path, "simulate", study):
            write_table([simulation.tidy()], path)
