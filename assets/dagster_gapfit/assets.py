"""One asset for each stage of gapfit's graph. An asset finds its run, asks for its stage, and describes it."""

import logging
from functools import partial
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.lineage import stage_lineage
from dagster_gapfit.metadata import provenance_metadata, summary_metadata
from dagster_gapfit.names import RECIPE, REUSE, REUSED, VERSION
from dagster_gapfit.partitions import add_segments
from dagster_gapfit.production import make_model, make_scores
from dagster_gapfit.reports import withdraw_report, write_report
from dagster_gapfit.sessions import Session
from dagster_gapfit.specs import Layout
from dagster_gapfit.steps import Made, Make, declare
from gapfit.core.formats import counted
from gapfit.errors import GapfitError, listing
from gapfit.graph.feed import Feed
from gapfit.graph.runs import Step
from gapfit.publishing.garbage import latest_versions, note_latest
from gapfit.report.summaries import escaped
from gapfit.store import digest

SEGMENTS = "gapfit/segments"
"""The metadata key of the segments that a source has."""


def study_assets(layout: Layout) -> dict[str, dg.AssetsDefinition]:
    """Each stage's asset. Declaring them reads no data."""
    special: dict[str, Make] = {"segments": _segments, "raw": _raw, "model": make_model, "scores": make_scores}
    return {name: declare(layout, name, special.get(name, partial(_stage, name))) for name in layout.stages}


def _segments(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    names = Feed(session.whole, frame).segments()
    add_segments(session.instance, session.whole, names)
    metadata = {"Segments": len(names), "Names": listing(names, 60), SEGMENTS: dg.MetadataValue.json(names)}
    return Made(metadata, digest(names))


def _raw(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    run = session.run
    try:
        step = run.read_source(frame)
    except GapfitError:
        if not session.changed:
            withdraw_report(run)
        raise
    if not session.changed and latest_versions(run.store).get("report") != run.versions()["report"]:
        withdraw_report(run)
    note_latest(run.store, run.versions())
    exact = {title: dg.MetadataValue.text(text) for title, text in provenance_metadata(run.provenance).items()}
    return _made(session, log, "raw", step, exact)


def _stage(name: str, session: Session, log: logging.Logger, _: None) -> Made:
    session.pin()
    step = session.run.materialize(name)
    return _made(session, log, name, step, _about_the_run(session, log, step) if name == "report" else {})


def _about_the_run(session: Session, log: logging.Logger, report: Step) -> dict[str, Any]:
    """The link to the report, and how much of the run was reused."""
    address = write_report(session.run, log, is_latest=session.publishes or not session.changed)
    made = [session.input_event(stage, version) for stage, version in report.manifest.inputs.items()]
    reused = [event.metadata.get(REUSED) for event in made if event and event.run_id == session.run.name]
    reused.append(report.reused)
    summary = f"Reused {sum(map(bool, reused))} of {counted(len(reused), 'stage')}."
    log.info(f"{summary} The report is {address}")
    experiment = {"Experiment": f"The launchpad changed {listing(session.changed)}."} if session.changed else {}
    link = dg.MetadataValue.md(f"[{escaped(address)}](<{address}>)")
    return {"Report": link, REUSE: summary, **experiment, "dagster/uri": dg.MetadataValue.url(address)}


def _made(session: Session, log: logging.Logger, name: str, step: Step, first: dict[str, Any]) -> Made:
    run, manifest = session.run, step.manifest
    metadata = first | summary_metadata(step.description.summary) | stage_lineage(session.layout, run, name)
    metadata |= {
        VERSION: manifest.version,
        RECIPE: session.recipe(name),
        REUSED: step.reused,
    }
    folder = run.store.files.address(run.store.folder(name, manifest.version))
    metadata.setdefault("dagster/uri", dg.MetadataValue.path(folder))
    if step.repaired:
        log.warning(f"{name} was computed again. {step.repaired}")
        metadata["gapfit/repaired"] = step.repaired
    waited_for = {stage: run.versions()[stage] for stage in run.stages[name].after}
    return Made(metadata, manifest.version, step.description.checks, manifest.inputs | waited_for)
