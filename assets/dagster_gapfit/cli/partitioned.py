"""`gapfit run` on a study with `segments` or `periods`: a Dagster run for each partition, whatever became of others."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from dagster_gapfit.cli import display, results
from dagster_gapfit.cli.launching import Outcome, launch, launch_alone
from dagster_gapfit.cli.outputs import table_output
from dagster_gapfit.home import Entry, local_folder
from dagster_gapfit.names import ADVICE, DECISION, REASON
from dagster_gapfit.traits import WITH_CHAMPION
from gapfit.core.formats import counted
from gapfit.errors import CheckError, DamagedError, FitError, GapfitError, StudyError, listing
from gapfit.graph.choosing import choose
from gapfit.graph.feed import Feed
from gapfit.graph.segments import open_store
from gapfit.ingest import write_table
from gapfit.publishing.registry import read_registry
from gapfit.study import Partition, Study

_SUMMARY = "partitions.csv"


def run_partitions(
    study: Study, entry: Entry, segments: Sequence[str], period: str | None, out: Path | None, *, force: bool
) -> None:
    """Run some partitions on one reading of the source, then apply the champions. It raises at the end if any fail."""
    if study.source and study.source.asset:
        raise StudyError(f"{study.source.asset} is a Dagster asset: run this study in its project.")
    if out:
        with table_output(out / _SUMMARY, "run", study):  # emptied, so that a run that fails does not seem to have it
            write_table([pd.DataFrame(columns=["segment", "period"])], out / _SUMMARY)
    feed = Feed(study)
    chosen, notes = choose(feed.rows, segments, period, partial(_until, study))
    failures: dict[str, BaseException] = {}
    lines = []
    with feed.shared():
        for partition in chosen:
            display.heading(f"{study.name}: {partition}")
            outcome, error = _run_one(study.of(partition), entry, out, force, alone=len(chosen) == 1)
            if error:
                failures[str(partition)] = error
            lines.append(_line(partition, outcome, error))
    summary = pd.DataFrame(lines).dropna(axis=1, how="all")
    if len(chosen) > 1:
        display.heading(f"{study.name}: {counted(len(chosen), 'partition')}")
        display.table(summary.drop(columns="folder").fillna(""), every_row=True)
        reports = out or local_folder(study.store) / "reports"
        display.console.print(f"\nReports: {display.plain(reports)}", soft_wrap=True)
    if notes := [*notes, *(event.message for event in feed.rows.left_out())]:
        display.heading("Left out")
        display.sentences(notes, "yellow")
    if out:
        with table_output(out / _SUMMARY, "run", study):
            write_table([summary], out / _SUMMARY)
    asked = [name for name, traits in WITH_CHAMPION.items() if traits.source in study.sources]
    errors = {name: _apply(name, study, entry) for name in asked if entry.publishes and len(failures) < len(chosen)}
    if (later := {name: error for name, error in errors.items() if error}) or failures:
        raise _as_one(failures, len(chosen), later)


def _until(study: Study, segment: str | None) -> str | None:
    with suppress(DamagedError):  # the segment's own run will say so, and the others go on
        return read_registry(open_store(study.of(Partition(segment=segment)))).until
    return None


def _run_one(
    study: Study, entry: Entry, out: Path | None, force: bool, *, alone: bool
) -> tuple[Outcome, BaseException | None]:
    folder = out and out.joinpath(*study.partition.file_names)
    outcome = Outcome("", {}, {}, [], None)
    try:
        if folder:
            results.prepare(folder, study)
        outcome = launch(study, entry, force=force)
        error = results.conclude(study, outcome, folder, shown=alone)
    except GapfitError as raised:
        error = raised
    if isinstance(error, KeyboardInterrupt):
        raise error
    return outcome, error


def _line(partition: Partition, outcome: Outcome, error: BaseException | None) -> dict[str, str | None]:
    """A row of the summary. It may be written to a file, so it quotes no cell."""
    model = outcome.metadata.get("model", {})
    fault = error.recorded if isinstance(error, GapfitError) else error and repr(error)
    return {
        **partition.model_dump(),
        "result": model.get(DECISION) or ("Failed." if error else "Fitted."),
        "why": " ".join(filter(None, (model.get(REASON), model.get(ADVICE)))) or " ".join((fault or "").split()),
        "folder": "/".join(partition.file_names),
    }


def _apply(stage: str, study: Study, entry: Entry) -> BaseException | None:
    display.heading(f"{study.name}: {stage}")
    outcome = launch_alone(stage, study, entry)
    display.sentences(said := outcome.said(stage))
    display.sentences((why for _, why in outcome.warnings if why not in said), "yellow")
    return outcome.error


def _as_one(failures: dict[str, BaseException], total: int, later: dict[str, BaseException]) -> BaseException:
    """The error to end with. It is bad input, with exit status 2, only if that stopped every partition."""
    if not failures:
        return next(iter(later.values()))
    alike: dict[str, list[str]] = {}
    for name, error in failures.items():
        alike.setdefault(str(error) or repr(error), []).append(name)
    lines = [f"{len(failures):,} of {counted(total, 'partition')} failed."]
    lines += [f"{listing(names)}: {message}" for message, names in alike.items()]
    lines += [f"So did the {name}: {error}" for name, error in later.items()]
    bad_input = len(failures) == total and not any(isinstance(e, CheckError | FitError) for e in failures.values())
    return (GapfitError if bad_input else CheckError)("\n".join(lines))
