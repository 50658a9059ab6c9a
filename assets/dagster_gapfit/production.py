"""The assets `model` and `scores`."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.assets import declare, source_input
from dagster_gapfit.lineage import model_lineage
from dagster_gapfit.metadata import check_results
from dagster_gapfit.names import asset_key
from dagster_gapfit.pinning import VERSION, study_run
from gapfit.core.formats import counted
from gapfit.errors import DamagedError
from gapfit.graph.walk import Stage
from gapfit.publishing import audit
from gapfit.publishing.decisions import decision_steps, score_rows, scores_address
from gapfit.publishing.model import DriftError, Model
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import MODELS, read_registry
from gapfit.report.summaries import markdown_table
from gapfit.store import Store
from gapfit.study import Study

DECISION, REASON, ADVICE, SCORED = "Decision", "Why", "What to do", "Scored"
"""Titles of the metadata that `gapfit run` prints too."""


def decision_assets(study: Study) -> list[dg.AssetsDefinition]:
    """Those of `model` and `scores` that the study has."""
    makers = {"model": _model_asset, "scores": _scores_asset}
    return [makers[name](study, step) for name, step in decision_steps(study).items()]


def _model_asset(study: Study, step: Stage) -> dg.AssetsDefinition:
    @declare(study, step)
    def model(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        with study_run(context, study) as run:
            decision = publish(run, _started(context, study))
            texts = {DECISION: decision.headline, REASON: decision.reason, ADVICE: decision.advice}
            try:
                champion = _described(study, run.store, decision.champion) if decision.champion else {}
            except DamagedError as error:
                raise DamagedError(" ".join(filter(None, texts.values()))) from error
            history = audit.history(read_registry(run.store))
        if decision.action == "blocked":  # Dagster's own error names the check, but not the column
            context.log.error(f"{decision.headline} {decision.reason}")
        metadata = {
            **{title: text for title, text in texts.items() if text},
            "History": dg.MetadataValue.md(markdown_table(history[::-1])),
            **champion,
            "gapfit/challenger": decision.version,
            "gapfit/action": decision.action,
        }
        return dg.MaterializeResult(
            metadata=metadata,
            data_version=dg.DataVersion(decision.champion or "none"),
            check_results=check_results(decision.checks),
        )

    return model


def _described(study: Study, store: Store, version: str) -> dict[str, Any]:
    """The champion's metadata."""
    champion = Model.open(store, version)
    release, terms = champion.release, champion.terms()
    loss = release.losses.get(release.default)
    return {
        "Champion": f"{version} ({release.default})",
        "Champion's training rows": release.census.n_rows,
        **({"Champion's cross-validated loss": float(f"{loss.value:.7g}")} if loss else {}),
        "Coefficients": dg.MetadataValue.md(markdown_table(terms[["term", "estimate", "std_error"]])),
        **model_lineage(study, release.default, terms),
        VERSION: version,
        "gapfit/inputs": dg.MetadataValue.json(dict(champion.manifest.inputs)),
        "dagster/uri": dg.MetadataValue.path(store.files.address(store.folder(MODELS, version))),
    }


def _started(context: dg.AssetExecutionContext, study: Study) -> float:
    """When the run that read this data began: this one or one that it re-executes, else the first of those."""
    instance, run, raw = context.instance, context.run, asset_key(study, "raw")
    while run.parent_run_id and (parent := instance.get_run_by_id(run.parent_run_id)):
        made = instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION).records
        if any(record.asset_key == raw for record in made):
            break
        run = parent
    return (
        instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.STEP_START, limit=1).records[0].timestamp
    )


def _scores_asset(study: Study, step: Stage) -> dg.AssetsDefinition:
    # Blocked rows leave check results but no materialization, so the output is optional.
    @declare(study, step, ins=source_input(study.score), output_required=False, dagster_type=dg.Nothing)
    def scores(context: dg.AssetExecutionContext, **inputs: pd.DataFrame) -> Iterator[Any]:
        with study_run(context, study, pinned=False) as run:
            try:
                scored, out = score_rows(run, inputs.get("source")), scores_address(run.store)
            except DriftError as error:
                context.log.error(str(error))
                yield from check_results(error.checks)
                return
        metadata: dict[str, Any] = {
            SCORED: f"{scored.version} scored {counted(scored.n_rows, 'row')} into {out}.",
            "Flagged rows": scored.n_flagged,
            "gapfit/model_version": scored.version,
            "dagster/row_count": scored.n_rows,
            "dagster/uri": dg.MetadataValue.path(out),
        }
        yield dg.MaterializeResult(metadata=metadata, check_results=check_results(scored.checks))

    return scores
