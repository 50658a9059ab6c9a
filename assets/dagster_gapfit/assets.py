"""One asset for each stage of gapfit's graph. An asset finds its run, asks for its stage, and describes it."""

import logging
from functools import partial
from pkgutil import resolve_name
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.lineage import stage_lineage
from dagster_gapfit.metadata import provenance_metadata, summary_metadata
from dagster_gapfit.names import RECIPE, REUSE, REUSED, VERSION
from dagster_gapfit.partitions import add_segments
from dagster_gapfit.reports import is_reported, withdraw_report, write_report
from dagster_gapfit.sessions import Session
from dagster_gapfit.specs import Layout
from dagster_gapfit.steps import Made, declare
from dagster_gapfit.traits import TRAITS
from gapfit.core.formats import counted
from gapfit.errors import GapfitError, StoreError, listing
from gapfit.graph.feed import Feed
from gapfit.graph.runs import Step
from gapfit.publishing.garbage import note_latest
from gapfit.report.summaries import escaped
from gapfit.store import digest
from gapfit.study import Study

SEGMENTS = "gapfit/segments"
"""The metadata key of the segments that a source has."""


def study_assets(layout: Layout) -> dict[str, dg.AssetsDefinition]:
    """Each stage's asset. Declaring them reads no data."""
    makers = {name: resolve_name(traits.make) for name, traits in TRAITS.items() if traits.make}
    return {name: declare(layout, name, makers.get(name, partial(_stage, name))) for name in layout.stages}


def load_segments(_: Study) -> None:
    """They are partitions, and no value."""
    raise StoreError("`segments` has no value to load. Depend on it with `deps`, and use its partitions.")


def make_segments(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    """Find the source's segments, and make each a partition."""
    # All runs share the partitions, so the declared store spells them, whichever the launchpad names.
    names = Feed(session.whole.model_copy(update={"store": session.layout.declared.store}), frame).segments()
    is_experiment = "source" in session.changed
    if session.publishes or not is_experiment:
        add_segments(session.instance, session.whole, names)
    if is_experiment:  # schedules and sensors retrain the segments of the latest materialization
        log.warning(
            f"The launchpad's source has the segments {listing(names, 60)}. This run is an experiment, so the study's "
            f"own stay as they are.{' To add partitions for these, set `publish: true`.' * (not session.publishes)}"
        )
        return Made(None)
    metadata = {"Segments": len(names), "Names": listing(names, 60), SEGMENTS: dg.MetadataValue.json(names)}
    return Made(metadata, digest(names))


def make_raw(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    """Read the source, which fixes the run's data."""
    run, is_own_source = session.run, "source" not in session.changed
    try:
        step = run.read_source(frame)
    except GapfitError:
        if is_own_source:
            withdraw_report(run)
        raise
    # An experiment's settings are not the study's, so only its data can show that the report is out of date.
    if is_own_source and not is_reported(run, "raw" if session.changed else "report"):
        withdraw_report(run)
    note_latest(run.store, run.versions())
    return _made(session, log, "raw", step, provenance_metadata(run.provenance))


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
