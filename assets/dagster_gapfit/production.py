"""The work of the assets `model`, `scores` and `evaluation`."""

import logging
from pathlib import Path
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.lineage import model_lineage
from dagster_gapfit.metadata import provenance_metadata
from dagster_gapfit.names import ACTION, ADVICE, ALERT, DECISION, JUDGED, REASON, SCORED, SEGMENT, VERSION
from dagster_gapfit.sessions import Session
from dagster_gapfit.steps import Made
from gapfit.core.formats import counted, in_words
from gapfit.errors import DamagedError, StudyError, listing
from gapfit.evaluation.monitoring.result import ALL, COUNTS
from gapfit.graph.runs import Run
from gapfit.graph.segments import open_store
from gapfit.publishing import audit
from gapfit.publishing.champions import SegmentedModel, published
from gapfit.publishing.decisions import evaluate_rows, score_rows, scores_address
from gapfit.publishing.model import DriftError, Model, Scored
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import MODELS, read_registry
from gapfit.report.summaries import escaped, estimates_table, markdown_table
from gapfit.study import Partition, Study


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
    history = audit.history(registry := read_registry(run.store))
    # A hold that is repeated is still news, unless a person has turned that model down.
    is_settled = decision.action == "unchanged" and registry.overruling(decision.version)
    metadata = {
        **{title: text for title, text in texts.items() if text},
        **champion,
        "History": dg.MetadataValue.md(markdown_table(history[::-1])),
        "gapfit/challenger": decision.version,
        ACTION: decision.action,
        ALERT: bool(decision.advice and not is_settled),
        **({} if decision.segment is None else {SEGMENT: decision.segment}),
    }
    inputs = {stage: run.versions()[stage] for stage in session.layout.stages["model"].inputs}
    return Made(metadata, decision.champion or "none", decision.checks, inputs, said)


def _champion(session: Session, version: str) -> dict[str, Any]:
    store = session.run.store
    champion = Model.open(store, version)
    release, terms = champion.release, champion.terms()
    loss, read, manifest = release.losses.get(release.default), release.provenance, champion.manifest
    # A whole hash or path would widen the page and cut off the decision. With the settings, they open in a dialog.
    settings = {key: value for key, value in manifest.settings.items() if key != "source"}  # 0.1.0 kept a URL's query
    record = _origin(champion) | {"inputs": dict(manifest.inputs), "settings": settings}
    return {
        "Champion": f"{version} ({release.default})",
        "Coefficients": dg.MetadataValue.md(estimates_table(terms)),
        **({"Start of its data's SHA-256": read.sha256[:12]} if read else {}),
        "Champion's origin": dg.MetadataValue.json(record),
        **_its_run(session, champion),
        "Champion's training rows": release.census.n_rows,
        **({"Champion's held-out loss": float(f"{loss.value:.7g}")} if loss else {}),
        **model_lineage(session.layout, release.default, terms),
        VERSION: version,
        "dagster/uri": dg.MetadataValue.path(store.files.address(store.folder(MODELS, version))),
    }


def _origin(champion: Model) -> dict[str, Any]:
    """A version, with the address and the hash of the data that it was trained on."""
    read = champion.release.provenance
    data = {"source": read.address, "sha256": read.sha256, "sha256_of": read.of} if read else {}
    return {"version": champion.version, **data, "run": champion.manifest.run}


def _its_run(session: Session, champion: Model) -> dict[str, Any]:
    """The run that trained the champion, if this instance has it."""
    if (run_id := champion.manifest.run) and session.instance.get_run_by_id(run_id):
        return {"Champion's run": dg.MetadataValue.dagster_run(run_id)}
    return {}


def load_model(study: Study) -> Model | SegmentedModel:
    """The champion of the study's segment, if it stands for one; else what scores any row."""
    return published(study) if study.partition.segment is None else Model.of(study)


def _with_champion(session: Session, key: str) -> Run | None:
    """The run in which to apply the champion to the rows of the study's `key`. None in an experiment."""
    trains = session.has_run("model") or session.has_run("raw")
    if trains and not session.publishes:  # older Dagsters do not skip it for a skipped `model`
        return None
    if session.changed and not trains:
        raise StudyError(
            f"The launchpad changed {listing(session.changed)}, which only training uses, and this run only {key}s. "
            f"Set that to `unchanged`. To {key} other rows, use `gapfit {key}`, or change the study's `{key}`."
        )
    return Run(session.whole, session.dagster_run.run_id)


def make_scores(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    """Score the study's new rows with the champion, or each with that of its segment."""
    if (run := _with_champion(session, "score")) is None:
        return Made(None)
    try:
        scored = score_rows(run, frame)
    except DriftError as error:
        return Made(None, checks=error.checks, failure=error.recorded)
    out = scores_address(run.store)
    if not (n_rows := scored.n_rows + scored.n_unscored):
        log.warning(f"The study's `score` has no rows, so {out} has none now.")
    metadata: dict[str, Any] = {
        SCORED: f"{scored.version} scored {counted(scored.n_rows, 'row')} into {out}.",
        **_scorers(session, scored),
        "Flagged rows": scored.n_flagged,
        "gapfit/model_version": scored.version,
        "dagster/row_count": n_rows,
        "dagster/uri": dg.MetadataValue.path(out),
    }
    return Made(metadata, None, scored.checks, {} if run.study.is_partitioned else {"model": scored.version})


def make_evaluation(session: Session, log: logging.Logger, frame: pd.DataFrame | None) -> Made:
    """Judge the champion, or each segment's, on the study's rows with outcomes."""
    if (run := _with_champion(session, "evaluate")) is None:
        return Made(None)
    found, page = evaluate_rows(run, frame)
    check, address = found.check, Path(page).as_uri() if run.store.files.is_local else page
    log.info(f"{check.message} The report is {address}")
    whole = found.side_by_side().loc[ALL].dropna()
    metadata: dict[str, Any] = {
        JUDGED: check.message,
        **({"Rows": " ".join(found.notes)} if found.notes else {}),
        "Report": dg.MetadataValue.md(f"[{escaped(address)}](<{address}>)"),
        "Groups": dg.MetadataValue.md(
            markdown_table(found.glance().rename(columns={"n_rows": "rows"}).rename(columns=in_words))
        ),
        **{COUNTS.get(str(name), in_words(str(name))): float(f"{value:.7g}") for name, value in whole.items()},
        "gapfit/model_version": found.version,
        ALERT: check.judged and not check.passed,
        "dagster/row_count": len(found.metrics),
        "dagster/uri": dg.MetadataValue.url(address),
    }
    return Made(metadata, None, (check,), {} if run.study.is_partitioned else {"model": found.version})


def _scorers(session: Session, scored: Scored) -> dict[str, Any]:
    """Where the models that scored came from."""
    study = session.whole
    if not study.segments:
        champion = Model.open(open_store(study), scored.version)
        return provenance_metadata(champion.release.provenance, "Champion's source") | _its_run(session, champion)
    champions = {
        segment: Model.open(open_store(study.of(Partition(segment=segment))), version)
        for segment, version in scored.versions.items()
    }
    lines = [
        f"- {escaped(f'{segment}: {champion.version}.')}"
        + f" [Its run](/runs/{champion.manifest.run})" * bool(_its_run(session, champion))
        for segment, champion in champions.items()
    ]
    return {
        "Champions": dg.MetadataValue.md("\n".join(lines)),
        "Champions' origins": dg.MetadataValue.json({segment: _origin(each) for segment, each in champions.items()}),
        "Rows with no model": scored.n_unscored,
    }
