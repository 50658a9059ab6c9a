"""One asset for each stage of gapfit's graph. An asset finds its run, asks for its stage, and describes it."""

from collections.abc import Callable
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.lineage import stage_lineage
from dagster_gapfit.metadata import check_results, check_specs, summary_metadata
from dagster_gapfit.names import asset_key, identifier, resource_key
from dagster_gapfit.pinning import RECIPE, REUSED, VERSION, study_run
from gapfit.graph.runs import Run, Step, recipe_version
from gapfit.graph.stages import stage_graph
from gapfit.graph.walk import Stage
from gapfit.publishing.garbage import note_latest
from gapfit.study import Source, Study

# The graph shows only a key's last part, so nothing else tells `imputed/mean` from `fits/mean` there.
_KINDS = {"validated": ["greatexpectations"], "imputed": ["imputed"], "fits": ["fits"]}


def stage_assets(study: Study) -> list[dg.AssetsDefinition]:
    """The assets from `raw` to `report`. Declaring them reads no data."""
    return [_stage_asset(study, stage) for stage in stage_graph(study).values()]


def source_input(source: Source | None) -> dict[str, dg.AssetIn] | None:
    """The input `source`, loaded by the host's own IO manager, if the source is one of its assets."""
    return {"source": dg.AssetIn(dg.AssetKey.from_user_string(source.asset))} if source and source.asset else None


def declare(study: Study, stage: Stage, **more: Any) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """`dg.asset` with a stage's key, inputs and checks, and any `more` of its arguments."""
    key = asset_key(study, stage.name)
    return dg.asset(
        key=key,
        description=stage.description,
        deps=[asset_key(study, name) for name in (*stage.inputs, *stage.after)],
        group_name=identifier(study.name),
        kinds={"gapfit", *_KINDS.get(stage.name.partition("/")[0], ())},
        check_specs=check_specs(key, stage.checks),
        required_resource_keys={resource_key(study)},
        **more,
    )


def _stage_asset(study: Study, stage: Stage) -> dg.AssetsDefinition:
    is_raw = stage.name == "raw"

    def materialize(context: dg.AssetExecutionContext, **inputs: pd.DataFrame) -> dg.MaterializeResult:
        with study_run(context, study, pinned=not is_raw) as run:
            step = run.read_source(inputs.get("source")) if is_raw else run.materialize(stage.name)
            if is_raw:
                note_latest(run.store, run.versions())
            if step.repaired:
                context.log.warning(f"{stage.name} was computed again. {step.repaired}")
            return _result(run, stage, step)

    return declare(
        study,
        stage,
        ins=source_input(study.source) if is_raw else None,
        code_version=recipe_version(study, stage),
        op_tags={"dagster/priority": -list(stage_graph(study)).index(stage.name)},  # else steps run by the alphabet
    )(materialize)


def _result(run: Run, stage: Stage, step: Step) -> dg.MaterializeResult:
    manifest, store = step.manifest, run.store
    metadata: dict[str, Any] = summary_metadata(step.description.summary) | {
        VERSION: manifest.version,
        RECIPE: recipe_version(run.study, stage),
        REUSED: step.reused,
        "gapfit/inputs": dg.MetadataValue.json(dict(manifest.inputs)),
        "dagster/uri": dg.MetadataValue.path(store.files.address(store.folder(stage.name, manifest.version))),
    }
    metadata |= stage_lineage(run, stage.name)
    if step.repaired:
        metadata["gapfit/repaired"] = step.repaired
    return dg.MaterializeResult(
        metadata=metadata,
        data_version=dg.DataVersion(manifest.version),
        check_results=check_results(step.description.checks),
    )
