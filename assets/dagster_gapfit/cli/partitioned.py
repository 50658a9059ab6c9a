"""`gapfit run` on a study with `segments` or `periods`: a Dagster run for each partition, whatever became of others."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from dagster_gapfit.cli import display, results
from dagster_gapfit.cli.launching import Outcome, launch, launch_scoring
from dagster_gapfit.cli.outputs import table_output
from dagster_gapfit.home import Entry, local_folder
from dagster_gapfit.names import ADVICE, DECISION, REASON, SCORED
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
    """Run the chosen partitions on one reading of the source, and then score. It raises at the end if any failed."""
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
    scoring = _score(study, entry) if study.score and entry.publishes and len(failures) < len(chosen) else None
    if failures or scoring:
        raise _as_one(failures, len(chosen), scoring)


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


def _score(study: Study, entry: Entry) -> BaseException | None:
    display.heading(f"{study.name}: scoring")
    outcome = launch_scoring(study, entry)
    display.sentences(filter(None, [outcome.metadata.get("scores", {}).get(SCORED)]))
    display.sentences((why for _, why in outcome.warnings), "yellow")
    return outcome.error


def _as_one(failures: dict[str, BaseException], total: int, scoring: BaseException | None) -> BaseException:
    """The error to end with. It is bad input, with exit status 2, only if that stopped every partition."""
    if not failures and scoring:
        return scoring
    alike: dict[str, list[str]] = {}
    for name, error in failures.items():
        alike.setdefault(str(error) or repr(error), []).append(name)
    lines = [f"{len(failures):,} of {counted(total, 'partition')} failed."]
    lines += [f"{listing(names)}: {message}" for message, names in alike.items()]
    lines += [f"So did the scoring: {scoring}"] * bool(scoring)
    bad_input = len(failures) == total and not any(isinstance(e, CheckError | FitError) for e in failures.values())
    return (GapfitError if bad_input else CheckError)("\n".join(lines))
