"""Walk the stages over a store: reuse a result whose version is there, and compute one that is not.

A stage's version is a hash of its code, its settings and its inputs' versions, and `raw`'s is a hash of the
data. So once a run has fixed the version of `raw`, every other version follows, and no other run can come
between two of its steps.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pkgutil import resolve_name
from typing import Any

import fsspec
import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.addresses import cause_of, public
from gapfit.core.interrupts import interruptible
from gapfit.core.lazy import Keep
from gapfit.core.records import Check, Event
from gapfit.core.workers import LOCAL, Workers
from gapfit.errors import DamagedError, LimitError, StoreError, StudyError
from gapfit.fitting import variants_of
from gapfit.graph.feed import Feed
from gapfit.graph.segments import label, open_store
from gapfit.graph.stages import stage_graph, used_columns, workers_for
from gapfit.graph.walk import Stage, Walk
from gapfit.ingest import Raw
from gapfit.ingest.dealing import whole_columns
from gapfit.ingest.sources.provenance import Provenance, address
from gapfit.models import family_class
from gapfit.models.own import analysis_source
from gapfit.report.summaries import Summary, summarize
from gapfit.store import Manifest, checkpoints, code_version, digest, leases, reads
from gapfit.store.user_code import source_version
from gapfit.study import Study
from gapfit.validation import require_passed


def stage_settings(study: Study, stage: Stage) -> dict[str, Any]:
    """All that a stage's result depends on besides gapfit's code and its inputs, as JSON values."""
    settings = study.model_dump(mode="json", include=set(stage.keys) - {"analysis", "suite"})
    if "reserved" in stage.keys:
        settings["reserved"] = sorted(study.reserved)
    settings["user_code"] = source_version(*_plugged_in(study, stage))
    if "suite" in stage.keys and study.suite:
        try:
            with fsspec.open(study.suite) as file:
                settings["suite"] = hashlib.sha256(file.read()).hexdigest()
        except Exception as error:  # each file system has errors of its own
            raise StudyError(f"Cannot read the suite {public(study.suite)}: {cause_of(error, study.suite)}.") from None
    return settings | stage.options


def _plugged_in(study: Study, stage: Stage) -> Iterator[Any]:
    """What a stage calls that a program may have supplied."""
    if "family" in stage.keys:
        yield family_class(study.family)
    if "analysis" in stage.keys:
        yield analysis_source(study.analysis) if isinstance(study.analysis, str) else study.analysis
    for name, variant in variants_of(study).items():
        if stage.name == f"imputed/{name}":
            yield variant.method
        elif stage.name == f"fits/{name}" or "variants" in stage.options:
            yield variant


def recipe_version(study: Study, stage: Stage) -> str:
    """A hash of a stage's code and settings, which Dagster calls its code version."""
    settings = stage_settings(study, stage)
    settings.pop("source", None)  # where the data is kept is no part of what is done to it
    return digest(code_version(), stage.name, settings)


@dataclass(frozen=True)
class Description:
    """A result's metadata and checks. It is stored too, so that reuse neither loads nor draws anything."""

    summary: Summary
    checks: tuple[Check, ...]
    events: tuple[Event, ...]


@dataclass(frozen=True)
class Step:
    """One stage's outcome in a run. `repaired` says what was wrong with a stored result that was made again."""

    manifest: Manifest
    description: Description
    reused: bool
    repaired: str | None = None


class Run(Walk):
    """One run of a study. It starts with `read_source`, or with `pin` to continue from data that was read before."""

    thorough = True

    def __init__(self, study: Study, name: str | None = None, *, force: bool = False) -> None:
        super().__init__(study, stage_graph(study))
        self.name, self.force = name or uuid.uuid4().hex, force
        self.store = open_store(study)
        self._versions: dict[str, str] = {}
        self._manifests: dict[str, Manifest] = {}  # as this run met them: another may write a version again
        self._workers: Workers | None = None  # a run that computes nothing needs no scheduler
        self._refusal: str | None = None
        self._read: reads.Read | None = None
        self._given: Provenance | None = None
        self._content = ""

    def versions(self) -> dict[str, str]:
        """Each stage's version; empty until the data is pinned."""
        return dict(self._versions)

    def keeper(self, stage: str) -> Keep:
        """Parts go straight to the folder of the stage's result."""
        return self.store.shelf(stage, self._versions[stage]).keep

    def recipe(self, stage: Stage) -> str:
        """A hash of a stage's code and settings. If some code has no source, no other run gets the same hash."""
        unknowable = source_version(*_plugged_in(self.study, stage)) is None
        return digest(recipe_version(self.study, stage), self.name if unknowable else None)

    def pin(self, raw_version: str, provenance: Provenance | None = None) -> None:
        """Fix the version of the data, and so of every stage, and keep them all from `gapfit gc`.

        `provenance` is that of the step that read the data, if it was in another process.
        """
        self._read, self._given = None, provenance
        self._versions, self._manifests = {"raw": raw_version}, {}
        for stage in list(self.stages.values())[1:]:
            inputs = [self._versions[name] for name in stage.inputs]
            self._versions[stage.name] = digest(self.recipe(stage), inputs)
        leases.take(self.store, self.name, self._versions)

    def finish(self) -> None:
        """Give up the run's claim on its versions, and on the workers that hold its table."""
        self.workers, self._workers = LOCAL, None
        leases.release(self.store, self.name)

    def read_source(self, frame: pd.DataFrame | None = None) -> Step:
        """Materialize `raw` from the study's source, or from the table of an upstream asset.

        A file whose bytes were read before, with these settings, is not parsed again. A partition takes its own rows.
        """
        study = self.study
        study.require_one_model()
        feed, rows = Feed.of(study, frame), None
        left_out: tuple[Event, ...] = ()
        if study.is_partitioned:
            rows, left_out = feed.rows.rows(study.partition), feed.rows.left_out(study.partition.segment)
            label(study)
        if (step := self._known_raw(feed)) is None:
            step = self._keep_raw(feed.raw(study, used_columns(study)))
            if feed.sha256:
                self.store.files.write_json(self._pointer(feed), {"raw": step.manifest.version})
        place = address(study.source)
        found = Provenance(place, feed.sha256) if feed.sha256 else Provenance(place, self._content, "table")
        self._read = reads.Read(found, rows)
        reads.note(self.store, step.manifest.version, self._read)
        return replace(step, description=replace(step.description, events=(*step.description.events, *left_out)))

    def _pointer(self, feed: Feed) -> str:
        settings = stage_settings(self.study, self.stages["raw"]), self.study.partition.model_dump()
        return f"{self.store.home}/sources/{digest(feed.sha256, code_version(), *settings)}.json"

    def _known_raw(self, feed: Feed) -> Step | None:
        with suppress(DamagedError):
            if feed.sha256 and not self.force and (known := self.store.files.read_json(self._pointer(feed))):
                self.pin(str(known.get("raw")))
                if manifest := self._reusable(stage := self.stages["raw"]):
                    return Step(manifest, self._describe(stage, fresh=False), reused=True)
        return None

    def _keep_raw(self, raw: Raw) -> Step:
        notes: list[Any] = [[asdict(event) for event in raw.events], raw.tokens.to_json(), repr(raw.reading)]
        study = self.study
        if study.periods:
            notes += [hashlib.sha256(np.asarray(rows.periods).tobytes()).hexdigest() for rows in raw.each()]
        if study.where:
            notes.append(study.model_dump(mode="json", include={"where", "columns"}))
        if raw.is_sharded:
            notes += [study.shard_rows, whole_columns(study)]
        self._content = raw.sha256
        self.pin(digest(code_version(), self._content, notes))
        raw = replace(raw, content=self._content)
        self.results["raw"] = raw
        step = self._materialize(self.stages["raw"], lambda: raw)
        if raw.is_sharded:  # from here on, its shards are read from the store
            del self.results["raw"]
        return step

    @property
    def provenance(self) -> Provenance | None:
        """The address and the SHA-256 of the source as this run read it, or else as it last gave the pinned table."""
        return self._given or (read.provenance if (read := self._reading()) else None)

    def source_rows(self) -> np.ndarray | None:
        """The position in the source of each of a partition's rows."""
        return read.rows if self.study.is_partitioned and (read := self._reading()) else None

    def _reading(self) -> reads.Read | None:
        self._read = self._read or reads.latest(self.store, self._versions["raw"])
        return self._read

    def materialize(self, name: str) -> Step:
        """Make sure that the store has this run's version of a stage after `raw`."""
        stage = self.stages[name]
        if list(self.stages).index(name) > list(self.stages).index("validated"):
            require_passed(self["validated"])
        step = self._materialize(stage, lambda: self._compute(stage))
        failed = name == "validated" and not all(check.passed for check in step.description.checks)
        if failed and step.reused and self.study.is_partitioned:  # the rows that it names may have moved in the source
            return self._materialize(stage, lambda: self._compute(stage), again=True)
        return step

    def events(self, name: str) -> tuple[Event, ...]:
        """What a stage that was materialized dropped, merged or decided."""
        return self._describe(self.stages[name], fresh=False).events

    def _compute(self, stage: Stage) -> Any:
        self._workers = self._workers or workers_for(self.study.scheduler)
        self.workers = checkpoints.Checkpointed(self._workers, self.store, self._versions[stage.name], not self.force)
        try:
            return stage.compute(self)
        finally:
            self.workers = self._workers

    def _materialize(self, stage: Stage, compute: Callable[[], Any], *, again: bool = False) -> Step:
        repaired = None
        try:
            if not (self.force or again) and (manifest := self._reusable(stage)):
                return Step(manifest, self._describe(stage, fresh=False), reused=True)
        except DamagedError as error:
            repaired = str(error)
        if self._refusal:
            raise LimitError(self._refusal)
        inputs = [self._input(name, stage.name) for name in stage.inputs]
        result = self.results[stage.name] = self._within_limits(stage, compute)
        transient = getattr(getattr(result, "failure", result), "transient", False)
        manifest = Manifest(
            stage.name,
            self._versions[stage.name],
            {given.stage: given.version for given in inputs},
            stage_settings(self.study, stage),
            self.name,
            transient or any(given.provisional for given in inputs),
        )
        manifest = self._manifests[stage.name] = self.store.save(result, manifest)
        if not manifest.provisional:
            checkpoints.clear(self.store, manifest.version)
        return Step(manifest, self._describe(stage, fresh=True), reused=False, repaired=repaired)

    def _within_limits(self, stage: Stage, compute: Callable[[], Any]) -> Any:
        """Compute a stage if memory allows. Once one stage is past a limit, all later ones fail at once."""
        try:
            limits.require_room(stage.name)
            with interruptible():
                return compute()
        except (LimitError, MemoryError) as error:
            ran_out = f"{stage.name} ran out of memory. Use fewer rows, columns or levels."
            self._refusal = str(error) if isinstance(error, LimitError) else ran_out
            raise LimitError(self._refusal) from None

    def _reusable(self, stage: Stage) -> Manifest | None:
        manifest = self.store.manifest(stage.name, self._versions[stage.name])
        if manifest is None or manifest.provisional:
            return None
        self.store.verify(manifest)
        self._manifests[stage.name] = manifest
        return manifest

    def _describe(self, stage: Stage, *, fresh: bool) -> Description:
        place = f"descriptions/{stage.name}", self._versions[stage.name]
        lasting = not self._input(stage.name).provisional  # a failure's description must not outlive it
        if lasting and not fresh:
            with suppress(StoreError):
                return self.store.load(*place, Description)
        result = self[stage.name]
        description = Description(
            summarize(stage.name, self), *(getattr(result, key, ()) for key in ("checks", "events"))
        )
        if lasting:
            self.store.save(description, Manifest(*place, run=self.name))
        return description

    def _input(self, name: str, needed_by: str = "this step") -> Manifest:
        if (manifest := self._manifests.get(name) or self.store.manifest(name, self._versions[name])) is None:
            raise StoreError(
                f"{needed_by} needs {name} as it is for this data, code and settings, and that has not been "
                f"built. Materialize {name} too."
            )
        return self._manifests.setdefault(name, manifest)

    def obtain(self, stage: Stage) -> Any:
        """An upstream result, from the store."""
        return self.store.result(self._input(stage.name), resolve_name(stage.result))
