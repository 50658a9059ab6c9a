"""The commands that work on what is published and stored. None of them imports Dagster."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dagster_gapfit.cli.arguments import Segment, StoreOption, entry_for, is_study_file
from dagster_gapfit.cli.outputs import is_sql, require_free, sealed, table_output
from gapfit.core.addresses import public
from gapfit.core.formats import counted
from gapfit.errors import DamagedError, StudyError, listing

if TYPE_CHECKING:
    from gapfit.publishing.audit import Tables
    from gapfit.study import Study

Version = Annotated[str | None, typer.Option(help="A version such as v3; by default, the champion.")]
Variant = Annotated[str | None, typer.Option(help="A variant of the model; by default, the published one.")]


def words_argument(usage: str = "") -> Any:
    """Positional arguments, among which a study file may stand anywhere."""
    found = "The study is by default study.yaml, else the only one that was run from this folder."
    return typer.Argument(metavar=f"[STUDY.yaml] {usage}".strip(), help=found, show_default=False)


def study_among(words: list[str] | None, store: str | None, usage: str = "") -> tuple["Study", list[str]]:
    """The study that a command is about, and its other arguments, which must fit `usage`."""
    from dagster_gapfit.home import remembered

    files = [word for word in words or () if is_study_file(word)]
    others = [word for word in words or () if not is_study_file(word)]
    wanted = usage.split()
    if len(files) > 1 or not sum(not name.startswith("[") for name in wanted) <= len(others) <= len(wanted):
        expected = f"[STUDY.yaml] {usage}".strip()
        raise StudyError(f"This command takes {expected}, but it was given {listing(words or ()) or 'nothing'}.")
    if files or Path("study.yaml").exists():
        return entry_for([*files, "study.yaml"][0], store).load(), others
    entries = remembered(store)
    entries = [entry for entry in entries if entry.publishes] or entries
    entries = [entry for entry in entries if not entry.is_example] or entries
    if len(entries) != 1:
        known = f"it could be {listing(entry.study for entry in entries)}" if entries else "there is no study.yaml here"
        raise StudyError(f"Name the study file: {known}.")
    return entries[0].load(), others


def _one(words: list[str] | None, store: str | None, segment: str | None, usage: str = "") -> tuple["Study", list[str]]:
    """As `study_among`, for a command about one registry: that of the study, or of one of its segments."""
    from gapfit.graph.segments import one_segment

    study, others = study_among(words, store, usage)
    return one_segment(study, segment), others


def _show(tables: "Tables", nothing: str) -> None:
    from dagster_gapfit.cli import display

    for title, table in tables.items():
        display.heading(title)
        if table.empty:
            display.sentences([nothing])
        else:
            display.table(table.rename(columns=lambda name: name.replace("_", " ")), every_row=True)


def score(
    words: Annotated[list[str], words_argument("NEW_DATA")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    variant: Variant = None,
    version: Version = None,
    segment: Segment = None,
    store: StoreOption = None,
    allow_drift: Annotated[
        bool, typer.Option("--allow-drift", help="Score even if blanks or values have shifted.")
    ] = False,
    reasons: Annotated[
        int | None, typer.Option(metavar="K", help="Name the K columns that raise each row's prediction most.")
    ] = None,
) -> None:
    """Score new rows with the published model."""
    from dagster_gapfit.cli import display
    from gapfit.graph.loading import located
    from gapfit.publishing.champions import published
    from gapfit.publishing.model import Model, rows_to_score

    study, (data,) = study_among(words, store, "NEW_DATA")
    source = rows_to_score(study, located(data, Path.cwd()))
    assert source is not None
    model = published(study, version, segment)
    if reasons is None:
        reasons = study.score.reasons if study.score else 0
    with table_output(out, "score", study, source.path):
        scored = model.score_to(source, out, variant, allow_drift=allow_drift, reasons=reasons)
    who = f"{model.version} ({model.scorer(variant).variant})" if isinstance(model, Model) else scored.version
    typer.echo(display.plain(f"{who} scored {counted(scored.n_rows, 'row')} into {out}."))
    flagged = [f"See the column flags for {counted(scored.n_flagged, 'unusual row')}."] * bool(scored.n_flagged)
    display.sentences([*flagged, *(c.message for c in scored.checks if c.judged and not c.passed)], "yellow")


def history(
    words: Annotated[list[str] | None, words_argument()] = None, segment: Segment = None, store: StoreOption = None
) -> None:
    """List every version, the data that it came from, and why it was published, held or blocked."""
    from dagster_gapfit.cli import display
    from gapfit.graph.segments import each_segment, open_store
    from gapfit.publishing import audit
    from gapfit.publishing.registry import read_registry
    from gapfit.scoring.building import why_unscorable

    study, _ = study_among(words, store)
    nothing = f"Nothing has been published in the store {study.store}. Run the study, or check --store."
    sources: dict[Any, None] = {}
    damaged = []
    for each in each_segment(study, segment):
        try:
            registry = read_registry(open_store(each))
        except DamagedError as error:
            damaged.append(error)
            continue
        name = " ".join(filter(None, (study.name, each.partition.segment)))
        title = f"{name}: " + (f"the champion is {registry.champion}" if registry.champion else "no model")
        failed = "No run of it has got as far as a model." if each.partition.segment else None
        _show({title: audit.history(registry)}, why_unscorable(study) or failed or nothing)
        sources |= audit.sources(registry)
    if sources:
        display.heading("Data: the SHA-256 and the address of each source")
    for read in sources:
        typer.echo(display.plain(f"  {read.sha256}  {read.address}" + " (of the table)" * (read.of == "table")))
    if damaged:
        raise DamagedError("\n".join(map(str, damaged)))


def promote(
    words: Annotated[list[str], words_argument("VERSION")], segment: Segment = None, store: StoreOption = None
) -> None:
    """Make a version the champion: roll back, accept one that was held or blocked, or rebuild a lost registry."""
    from dagster_gapfit.cli.display import plain
    from gapfit.graph.segments import open_store
    from gapfit.publishing import registry

    study, (version,) = _one(words, store, segment, "VERSION")
    record = registry.promote(open_store(study), version)
    whose = f" of {plain(study.partition.segment)}" if study.segments else ""
    said = f"{record.version} is now the champion{whose}. {record.reason}" if record else "It is the champion already."
    typer.echo(said)


def explain(
    words: Annotated[list[str] | None, words_argument("[TERM|VERSION]")] = None,
    variant: Variant = None,
    version: Version = None,
    segment: Segment = None,
    store: StoreOption = None,
) -> None:
    """Trace a model, a term or a column to its source version, settings, code and run."""
    from gapfit.graph.segments import open_store
    from gapfit.publishing import audit
    from gapfit.publishing.model import Model
    from gapfit.publishing.registry import read_registry

    study, asked = _one(words, store, segment, "[TERM|VERSION]")
    term = asked[0] if asked else None
    is_version = not version and term in read_registry(open_store(study)).versions
    if is_version and term not in Model.of(study).release.columns:  # a column may well be called v1
        version, term = term, None
    _show(audit.explain(Model.of(study, version), term, variant), "None.")


def diff(
    words: Annotated[list[str] | None, words_argument("[A] [B]")] = None,
    segment: Segment = None,
    store: StoreOption = None,
) -> None:
    """Say what changed from version A to B. By default B is the newest, and A the champion that B met."""
    from gapfit.graph.segments import open_store
    from gapfit.publishing import audit
    from gapfit.publishing.model import Model
    from gapfit.publishing.registry import read_registry

    study, named = _one(words, store, segment, "[A] [B]")
    registry = read_registry(open_store(study))
    after = Model.of(study, named[-1] if named else registry.newest)
    before = Model.of(study, named[0] if len(named) == 2 else audit.previous(registry, after.version))
    typer.echo(f"From {before.version} to {after.version}")
    _show(audit.diff(before, after), "No change.")


def export(
    words: Annotated[list[str] | None, words_argument()] = None,
    sql: Annotated[bool, typer.Option("--sql", help="The published model as one SQL expression.")] = False,
    points: Annotated[
        bool, typer.Option("--points", help="For SQL: a scorecard's points, not its probability.")
    ] = False,
    imputations: Annotated[str | None, typer.Option(metavar="VARIANT", help="Its completed tables, stacked.")] = None,
    style: Annotated[str, typer.Option(help="The layout of the imputations: r or sas.")] = "r",
    out: Annotated[str | None, typer.Option(metavar="FILE", help="SQL is printed if there is none.")] = None,
    variant: Annotated[str | None, typer.Option(help="For SQL: another variant of the version.")] = None,
    version: Version = None,
    segment: Segment = None,
    store: StoreOption = None,
) -> None:
    """Write the model as SQL, or a variant's imputations for R or SAS."""
    from dagster_gapfit.cli.display import plain
    from gapfit.core.atomic import write_atomically
    from gapfit.graph.segments import one_segment
    from gapfit.publishing.champions import published
    from gapfit.publishing.exports import latest_imputations, model_sql
    from gapfit.publishing.model import Model

    study, _ = study_among(words, store)
    if points and not sql:
        raise StudyError("--points goes with --sql. The table of points is scorecard.csv, from `gapfit run --out`.")
    if sql == bool(imputations):
        raise StudyError("Choose one of --sql and --imputations VARIANT.")
    if imputations:
        if not out or variant or version:
            raise StudyError("--imputations needs --out FILE, and exports the latest run: no --variant or --version.")
        completed = latest_imputations(one_segment(study, segment), imputations)
        with table_output(out, "export", study):
            completed.export(out, style)
        typer.echo(f"Wrote {counted(completed.m, 'imputation')} to {public(out)}.")
        return
    model = published(study, version, segment)
    name, text = model_sql(model, variant, points=points)
    if out:
        require_free(Path(out), is_sql, study)
        write_atomically(Path(out), sealed(text, "/* {} */"))
    else:
        typer.echo(text)
    models = [model] if isinstance(model, Model) else model.values()
    others = sorted({each.release.default for each in models} - {name})
    other = f" Note that {' or '.join(others)} is the variant that scores by default." * bool(others)
    typer.echo(plain(f"Exported {model.version} ({name}).{other}"), err=True)


def gc(
    words: Annotated[list[str] | None, words_argument()] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
    store: StoreOption = None,
) -> None:
    """Remove stored results that no champion, newest challenger, running job or latest run needs."""
    from gapfit.graph.segments import open_store
    from gapfit.publishing.garbage import collect_all

    collection = collect_all(open_store(study_among(words, store)[0].whole), dry_run=dry_run)
    for path in collection.garbage if dry_run else ():
        typer.echo(path)
    amount = f"{counted(len(collection.garbage), 'item')} ({sum(collection.garbage.values()) / 1e6:,.1f} MB)"
    typer.echo(f"{'Would remove' if dry_run else 'Removed'} {amount}, keeping {collection.kept / 1e6:,.1f} MB.")


COMMANDS = (score, history, promote, explain, diff, export, gc)
