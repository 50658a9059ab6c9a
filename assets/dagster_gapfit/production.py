"""The work of the assets `model` and `scores`."""

import logging
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.lineage import model_lineage
from dagster_gapfit.metadata import provenance_metadata
from dagster_gapfit.names import ACTION, ADVICE, DECISION, REASON, SCORED, VERSION
from dagster_gapfit.sessions import Session
from dagster_gapfit.steps import Made
from gapfit.core.formats import counted
from gapfit.errors import DamagedError, listing
from gapfit.graph.runs import Run, open_store
from gapfit.publishing import audit
from gapfit.publishing.decisions import score_rows, scores_address
from gapfit.publishing.model import DriftError, Model, Scored
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import MODELS, read_registry
from gapfit.report.summaries import escaped, estimates_table, markdown_table
from gapfit.study import Partition


def make_model(session: Session, log: logging.Logger, _: pd.DataFrame | None) -> Made:
    """Judge the run's model, and describe the champion, whichever that now is."""
    if not session.publishes:
        why = f"is an experiment, as its launchpad changed {listing(session.changed)}"
        log.warning(
            f"This run {why if session.changed else 'has `publish: false`'}. Its model is not published, and the "
            "champion stays. To let it compete, launch it with `publish: true`."
        )
        return Made(None)
    session.pin()
    run = session.run
    decision = publish(run, session.started)
    texts = {DECISION: decision.headline, REASON: decision.reason, ADVICE: decision.advice}
    said = " ".join(filter(None, texts.values()))
    try:
        champion = _champion(session, decision.champion) if decision.champion else {}
    except DamagedError as error:
        raise DamagedError(said) from error
    log.info(said)
    history = audit.history(read_registry(run.store))
    metadata = {
        **{title: dg.MetadataValue.text(text) for title, text in texts.items() if text},
        **champion,
        "History": dg.MetadataValue.md(markdown_table(history[::-1])),
        "gapfit/challenger": decision.version,
        ACTION: decision.action,
    }
    inputs = {stage: run.versions()[stage] for stage in session.layout.stages["model"].inputs}
    return Made(metadata, decision.champion or "none", decision.checks, inputs, said)


def _champion(session: Session, version: str) -> dict[str, Any]:
    store = session.run.store
    champion = Model.open(store, version)
    release, terms = champion.release, champion.terms()
    loss = release.losses.get(release.default)
    return {
        "Champion": f"{version} ({release.default})",
        "Coefficients": dg.MetadataValue.md(estimates_table(terms)),
        **_trained_on(session, champion),
        "Champion's training rows": release.census.n_rows,
        **({"Champion's cross-validated loss": float(f"{loss.value:.7g}")} if loss else {}),
        **model_lineage(session.layout, release.default, terms),
        VERSION: version,
        "dagster/uri": dg.MetadataValue.path(store.files.address(store.folder(MODELS, version))),
    }


def _trained_on(session: Session, champion: Model) -> dict[str, Any]:
    """The champion's source and, if this instance has it, the run that read it."""
    metadata = provenance_metadata(champion.release.provenance, "Champion's source")
    if (run_id := champion.manifest.run) and session.instance.get_run_by_id(run_id):
        metadata["Champion's run"] = dg.MetadataValue.dagster_run(run_id)
    return metadata


def make_scores(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    """Score the study's new rows with the champion, or each with that of its segment."""
    if "model" in session.done and not session.publishes:  # older Dagsters do not skip it for a skipped `model`
        return Made(None)
    run = Run(session.whole, session.dagster_run.run_id)
    try:
        scored = score_rows(run, frame)
    except DriftError as error:
        return Made(None, checks=error.checks, failure=error.recorded)
    out = scores_address(run.store)
    metadata: dict[str, Any] = {
        SCORED: f"{scored.version} scored {counted(scored.n_rows, 'row')} into {out}.",
        **_scorers(session, scored),
        "Flagged rows": scored.n_flagged,
        "gapfit/model_version": scored.version,
        "dagster/row_count": scored.n_rows,
        "dagster/uri": dg.MetadataValue.path(out),
    }
    return Made(metadata, None, scored.checks, {} if run.study.is_partitioned else {"model": scored.version})


def _scorers(session: Session, scored: Scored) -> dict[str, Any]:
    """Where the models that scored came from."""
    study = session.whole
    if not study.segments:
        return _trained_on(session, Model.open(open_store(study), scored.version))
    lines = []
    for segment, version in scored.versions.items():
        champion = Model.open(open_store(study.of(Partition(segment=segment))), version)
        read, run_id = champion.release.provenance, champion.manifest.run
        source = f", from {read.address}, with the SHA-256 {read.sha256} of its {read.of}" if read else ""
        link = f" [Its run](/runs/{run_id})" if run_id and session.instance.get_run_by_id(run_id) else ""
        lines.append(f"- {escaped(f'{segment}: {version}{source}.')}{link}")
    return {"Champions": dg.MetadataValue.md("\n".join(lines)), "Rows with no model": scored.n_unscored}
