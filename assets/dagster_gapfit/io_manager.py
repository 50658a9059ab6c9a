"""How other assets load a study's, through an ordinary `AssetIn`. Results stay in gapfit's store."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import dagster as dg
import pandas as pd

from dagster_gapfit.history import ancestry, own_event
from dagster_gapfit.names import INPUTS, VERSION, resource_key, written
from dagster_gapfit.partitions import partition_key, partition_of
from dagster_gapfit.specs import Layout
from dagster_gapfit.traits import traits_of
from gapfit.errors import FitError, StoreError, listing
from gapfit.fitting import variants_of
from gapfit.graph.segments import open_store
from gapfit.graph.stages import stage_graph
from gapfit.graph.walk import Walk
from gapfit.imputation.completed import Imputations
from gapfit.publishing.garbage import latest_versions
from gapfit.study import Partition, Study

_TABLES = {
    "design": "matrix",
    "pooled": "coefficients",
    "comparison": "metrics",
    "simulation": "terms",
    "effects": "relativities",
}


def value_of(study: Study, stage: str, version: str | None, inputs: Mapping[str, str]) -> Any:
    """What an asset loads as: a DataFrame where it is a table, the champion for `model`, else the stage's result."""
    if loader := traits_of(stage).load:
        return resolve_name(loader)(study)
    store, graph = open_store(study), stage_graph(study)

    def load(name: str, of: str | None) -> Any:
        return store.load(name, str(of), resolve_name(graph[name].result))

    result = load(stage, version)
    if stage == "raw":
        return result.whole()
    if stage == "design" and result.survey:
        return Walk(study, graph, raw=load("raw", inputs["raw"]), design=result).design.matrix
    if not stage.startswith("imputed/"):
        return getattr(result, _TABLES[stage]) if stage in _TABLES else result
    if result.failure:
        raise FitError(f"{stage} has no tables: {result.failure.message}")
    walk = Walk(study, graph, **{name: load(name, inputs[name]) for name in ("raw", "design")}, **{stage: result})
    variant = variants_of(study)[stage.removeprefix("imputed/")]
    return Imputations(walk["raw"].whole(), walk.problem(variant), walk.imputed(variant)).long("sas")


class _Results(dg.IOManager):
    """Loads the version that belongs to the run which asks, whatever other runs have written since."""

    def __init__(self, context: dg.InitResourceContext, layout: Layout) -> None:
        self.layout, self.resource = layout, getattr(context.resources, resource_key(layout.study))
        self.instance, self.run_id = context.instance, context.run and context.run.run_id

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Nothing is handed over: each step has stored its own result."""

    def load_input(self, context: dg.InputContext) -> Any:
        layout = self.layout
        study = self.resource.apply(layout.declared, layout.folder)
        stage = next(name for name, spec in layout.specs.items() if spec.key == context.asset_key)
        keys = list(context.asset_partition_keys) if context.has_asset_partitions else []
        if not traits_of(stage).is_stored:  # for one partition, its segment's champion; else what scores any row
            is_one = context.has_partition_key and len(keys) == 1
            return value_of(study.of(partition_of(study, keys[0])) if is_one else study, stage, None, {})
        if layout.specs[stage].partitions_def is None:
            return self._load(study, stage, None)
        found = {key: self._load(study.of(partition_of(study, key)), stage, key, len(keys) > 1) for key in keys}
        if absent := [key for key, value in found.items() if value is None]:
            context.log.warning(f"{written(context.asset_key)} has not been materialized for {listing(absent)}.")
        if not (found := {key: value for key, value in found.items() if value is not None}):
            raise StoreError(f"{written(context.asset_key)} has not been materialized for any partition asked for.")
        if all(isinstance(value, pd.DataFrame) for value in found.values()):
            tables = [_labelled(table, partition_of(study, key).model_dump()) for key, table in found.items()]
            return pd.concat(tables, ignore_index=stage != "design")
        return found[keys[0]] if len(keys) == 1 else found

    def _load(self, study: Study, stage: str, partition: str | None, optional: bool = False) -> Any:
        key, instance = self.layout.key(stage), self.instance
        runs = ancestry(instance, self.run_id) if instance and self.run_id else {}
        event = instance and own_event(instance, key, partition, runs, self.layout.other_store(study))
        if event and VERSION in event.metadata:
            return value_of(study, stage, event.metadata[VERSION], event.metadata.get(INPUTS, {}))
        # Outside a run, as in a notebook, there may be no log to ask.
        if not self.run_id and not partition and stage in (latest := latest_versions(open_store(study))):
            return value_of(study, stage, latest[stage], latest)
        if optional:
            return None
        raise StoreError(f"{written(key)} has not been materialized{f' for {partition}' * bool(partition)}.")


def handed_over(study: Study, stage: str, version: str | None, inputs: Mapping[str, str]) -> Any:
    """What a host's IO manager is given. A table is labelled as Dagster names its partition.

    A database's manager finds the rows to replace by comparing a column with a segment's key, or with two times.
    """
    value, own = value_of(study, stage, version, inputs), study.partition
    if not isinstance(value, pd.DataFrame):
        return value
    segment, period = partition_key(Partition(segment=own.segment)), own.period and pd.Timestamp(own.period)
    return _labelled(value, {"segment": segment, "period": period})


def _labelled(table: pd.DataFrame, partition: Mapping[str, Any]) -> pd.DataFrame:
    front = {f"partition_{name}": value for name, value in partition.items() if value is not None}
    return pd.concat([pd.DataFrame(front, table.index), table], axis=1) if front else table


def results_io_manager(layout: Layout) -> dg.IOManagerDefinition:
    """The IO manager of a study's assets, unless a translator gives one of them another."""
    return dg.IOManagerDefinition(
        lambda context: _Results(context, layout),
        required_resource_keys={resource_key(layout.study)},
        description=f"Loads the assets of {layout.study.name} from gapfit's store.",
    )
