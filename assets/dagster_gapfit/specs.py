"""A study's asset specs, and the hook through which a host changes them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from dagster_gapfit.names import STAGE, asset_key, identifier, io_manager_key
from dagster_gapfit.partitions import partitions_def
from dagster_gapfit.traits import traits_of
from dagster_gapfit.upstream import upstream_dep
from gapfit.errors import GapfitError, StudyError
from gapfit.graph.runs import recipe_version
from gapfit.graph.stages import stage_graph
from gapfit.graph.walk import Stage
from gapfit.publishing.decisions import decision_steps
from gapfit.store import digest
from gapfit.study import Source, Study

if TYPE_CHECKING:
    from dagster_gapfit.resource import StudyResource

IO_MANAGER = "dagster/io_manager_key"

# A node shows only its key's last part, so kinds tell `imputed/mean` from `fits/mean`. `table` has an icon.
_KINDS = {"validated": ["greatexpectations"], "imputed": ["imputed", "table"], "fits": ["fits"]}


@dataclass(frozen=True)
class StageData:
    """What a translator is asked about.

    Attributes
    ----------
    stage
        Such as `raw`, `imputed/chained`, `model` or `scores`.
    spec
        The asset's spec as gapfit would have it.
    """

    study: Study
    stage: str
    spec: dg.AssetSpec


class GapfitTranslator:
    """Sets the keys, groups, owners, tags, automation conditions and IO managers of a study's assets.

    Examples
    --------
    >>> from dagster_gapfit import build_definitions
    >>> class Risk(GapfitTranslator):
    ...     def get_asset_spec(self, data):
    ...         spec = super().get_asset_spec(data)
    ...         return spec.replace_attributes(key=spec.key.with_prefix("risk"), owners=["team:risk"])
    >>> defs = build_definitions({"name": "loans", "source": "loans.csv", "formula": "y ~ x"}, translator=Risk())
    >>> ["risk", "loans", "model"] in [spec.key.path for spec in defs.resolve_all_asset_specs()]
    True
    """

    def get_asset_spec(self, data: StageData) -> dg.AssetSpec:
        """One asset's spec. If its key changes, the study's other assets follow."""
        return data.spec


@dataclass(frozen=True)
class Layout:
    """A study as it is declared in a code location.

    Attributes
    ----------
    folder
        What a relative path from the launchpad starts from.
    resource
        The overrides that are declared in code. What the launchpad changes beyond them is an experiment.
    outdated
        Why no step may run, if the study has been edited so that the UI's graph is no longer its own.
    """

    study: Study
    folder: Path
    resource: "StudyResource"
    translator: GapfitTranslator
    publishes: bool = True
    outdated: str | None = None

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """A stage for each asset, each after its inputs."""
        return asset_stages(self.study, self.publishes)

    @cached_property
    def specs(self) -> dict[str, dg.AssetSpec]:
        """Each stage's spec, as the translator leaves it."""
        specs = {name: self._translated(stage) for name, stage in self.stages.items()}
        moved = {asset_key(self.study, name): spec.key for name, spec in specs.items()}

        def follow(dep: dg.AssetDep) -> dg.AssetDep:
            return dg.AssetDep(moved.get(dep.asset_key, dep.asset_key), partition_mapping=dep.partition_mapping)

        return {name: spec.replace_attributes(deps=list(map(follow, spec.deps))) for name, spec in specs.items()}

    @cached_property
    def declared(self) -> Study:
        """The study with the overrides that are declared in code. A run's own go on top of these."""
        return self.resource.apply(self.study, self.folder)

    @property
    def retrained(self) -> list[str]:
        """The stages of the job that retrains. Where that has a run for each partition, it does not score."""
        return [name for name in self.stages if not (self.study.is_partitioned and traits_of(name).whole)]

    def key(self, stage: str) -> dg.AssetKey:
        """A stage's asset key."""
        return self.specs[stage].key

    def other_store(self, launched: Study) -> str | None:
        """A hash of a run's store, if its launchpad chose another than the declared one."""
        return None if launched.store == self.declared.store else digest(launched.store)

    def source(self, stage: str) -> Source | None:
        """What a stage reads from outside the study."""
        return self.study.sources.get(str(traits_of(stage).source))

    @cached_property
    def _partitions(self) -> dg.PartitionsDefinition | None:
        return partitions_def(self.study)

    def _translated(self, stage: Stage) -> dg.AssetSpec:
        study, name = self.study, stage.name
        source, traits = self.source(name), traits_of(name)
        if source and source is study.source and traits.whole:
            source = source.model_copy(update={"partitions": None})
        default = dg.AssetSpec(
            asset_key(study, name),
            description=stage.description,
            deps=[*(asset_key(study, each) for each in (*stage.inputs, *stage.after)), *upstream_dep(study, source)],
            group_name=identifier(study.name),
            kinds={"gapfit", *_KINDS.get(name.partition("/")[0], ())},
            code_version=_code_version(study, stage) if traits.is_stored else None,
            partitions_def=None if traits.whole else self._partitions,
            skippable=not traits.is_stored,
        )
        spec = self.translator.get_asset_spec(StageData(study, name, default))
        if spec.partitions_def != default.partitions_def:
            raise StudyError(f"get_asset_spec cannot partition {name}. Give the study `segments` or `periods`.")
        metadata = {IO_MANAGER: io_manager_key(study), **spec.metadata, STAGE: name}
        return spec.replace_attributes(metadata=metadata, skippable=default.skippable)


def asset_stages(study: Study, publishes: bool = True) -> dict[str, Stage]:
    """The study's stages and decisions, after `segments` if it has them."""
    stages = stage_graph(study) | (decision_steps(study) if publishes else {})
    if not study.segments:
        return stages
    about = "The segments that the source has. Each becomes a partition of the other assets."
    return {"segments": Stage("segments", about, "builtins:list", lambda _: None), **stages}


def _code_version(study: Study, stage: Stage) -> str | None:
    try:
        return recipe_version(study, stage)
    except GapfitError:  # a suite or an analysis that cannot be read fails this study's runs, and nothing else
        return None
