"""Which data a step works on.

Dagster's IO managers hand a step the latest output, which may be another run's. Here a step finds the version of
`raw` that belongs to its own run, and every other version follows from that.
"""

from contextlib import suppress
from functools import cached_property
from itertools import islice

import dagster as dg

from dagster_gapfit.history import Event, ancestry, events, own_event
from dagster_gapfit.metadata import provenance_of
from dagster_gapfit.names import RECIPE, VERSION, identifier, resource_key, written
from dagster_gapfit.partitions import partition_of
from dagster_gapfit.resource import StudyResource, changes
from dagster_gapfit.specs import Layout
from dagster_gapfit.traits import traits_of
from dagster_gapfit.upstream import upstream_key
from gapfit.errors import GapfitError, StoreError
from gapfit.graph.runs import Run, recipe_version
from gapfit.ingest import fingerprint
from gapfit.store import digest

_LOOK_BACK = 100  # events of one asset


class Session:
    """One study's part in one Dagster run. The steps in a process share it, and so the results in its memory."""

    def __init__(self, context: dg.AssetExecutionContext, layout: Layout, resource: StudyResource) -> None:
        self.layout, self.resource = layout, resource
        self.instance: dg.DagsterInstance = context.instance
        self.dagster_run: dg.DagsterRun = context.run
        self.partition = context.partition_key if context.has_partition_key and layout.study.is_partitioned else None
        self.whole = resource.apply(layout.declared, layout.folder)
        self.done: set[str] = set()
        self.raw: Event | None = None  # the event that the data was pinned from, unless it was read in this process
        self._inputs: dict[tuple[str, str], Event | None] = {}

    @classmethod
    def of(cls, context: dg.AssetExecutionContext, layout: Layout) -> "Session":
        """The session of a step's run."""
        resource: StudyResource = getattr(context.resources, resource_key(layout.study))
        sessions, key = resource.sessions, (context.run.run_id, layout.study.name)
        if key not in sessions:
            sessions[key] = cls(context, layout, resource)
        return sessions[key]

    @cached_property
    def run(self) -> Run:
        """gapfit's run, of this partition's study."""
        study = self.whole.of(partition_of(self.whole, self.partition)) if self.partition else self.whole
        return Run(study, self.dagster_run.run_id, force=self.resource.force)

    @cached_property
    def changed(self) -> list[str]:
        """The keys that the launchpad changed, and which make the run an experiment."""
        return changes(self.layout.declared, self.whole)

    @property
    def publishes(self) -> bool:
        """Whether the run's model may be published."""
        asked = (each.publish for each in (self.resource, self.layout.resource) if each.publish is not None)
        return next(asked, not self.changed)

    @cached_property
    def ancestry(self) -> dict[str, float]:
        """When this run started, and each that it re-executes."""
        return ancestry(self.instance, self.dagster_run.run_id)

    @property
    def started(self) -> float | None:
        """When the run that read this data began: this one or one that it re-executes, else the first of those."""
        reader = self.raw.run_id if self.raw else self.dagster_run.run_id
        return self.ancestry.get(reader) or min(self.ancestry.values(), default=None)

    def recipe(self, stage: str) -> str:
        """A hash of a stage's code and settings. An experiment's source counts, so no other run takes its data."""
        recipe = recipe_version(self.run.study, self.run.stages[stage])
        if stage == "raw" and "source" in self.changed and self.whole.source:
            return digest(recipe, self.whole.source.model_dump(mode="json"))
        return recipe

    def pin(self) -> None:
        """Fix the data to the `raw` that belongs to this run, unless that is done."""
        if self.run.versions():
            return
        key = self.layout.key("raw")
        found = self._event("raw")
        if found is None or VERSION not in found.metadata:
            raise StoreError(f"{written(key)} has not been materialized. Materialize it too.")
        if found.metadata[RECIPE] != self.recipe("raw"):
            raise StoreError(
                f"{written(key)} was read with other code or settings, or from another source. Materialize it too."
            )
        self.raw = found
        self.run.pin(found.metadata[VERSION], provenance_of(found.metadata))

    def has_run(self, stage: str) -> bool:
        """Whether a stage's step is done, in this process, in another, or in a run that this one re-executes."""
        return stage in self.done or bool((made := self._event(stage)) and made.run_id in self.ancestry)

    def _event(self, stage: str) -> Event | None:
        store = self.layout.other_store(self.whole)
        return own_event(self.instance, self.layout.key(stage), self.partition, self.ancestry, store)

    def input_event(self, stage: str, version: str) -> Event | None:
        """The latest materialization of this version of one of the study's assets."""
        if (stage, version) not in self._inputs:
            latest = islice(events(self.instance, self.layout.key(stage), self.partition), _LOOK_BACK)
            self._inputs[stage, version] = next((event for event in latest if event.version == version), None)
        return self._inputs[stage, version]

    def with_advice(self, failure: str) -> str:
        """A failure's message and, if this run did not read the source itself, why mending that did not help."""
        if self.raw is None or self.raw.run_id == self.dagster_run.run_id:
            return failure
        click = 'Click "Re-execute all"' if self.dagster_run.parent_run_id else "Materialize raw too"
        advice = f"this run has the data that run {self.raw.run_id[:8]} read. {click}, to read the source again."
        if self._source_has_changed(self.raw):
            return f"The source has changed, but {advice}\nOn the earlier data: {failure}"
        return f"{failure}\nIf you have mended the source: {advice}"

    def _source_has_changed(self, raw: Event) -> bool:
        source, read = self.whole.source, provenance_of(raw.metadata)
        if key := upstream_key(source):
            return next(events(self.instance, key, after=raw.number), None) is not None
        with suppress(GapfitError):
            return bool(source and source.path and read and fingerprint(source) != read.sha256)
        return False

    def close(self) -> None:
        """Release the run's versions to `gapfit gc`, unless other processes still have steps of it to run."""
        if "run" in vars(self) and not any(map(self._is_pending, reversed(self.layout.retrained))):
            self.run.finish()

    def _is_pending(self, stage: str) -> bool:
        key, step = self.layout.key(stage), identifier(self.whole.name, stage)
        assets, steps = self.dagster_run.asset_selection, self.dagster_run.step_keys_to_execute
        if traits_of(stage).whole or key not in (assets or [key]) or step not in (steps or [step]):
            return False
        return not self.has_run(stage) and (traits_of(stage).is_stored or self.publishes)
