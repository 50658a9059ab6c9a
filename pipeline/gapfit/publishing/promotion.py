"""Publish a run's model, and decide whether it becomes the champion."""

from dataclasses import dataclass, field, replace
from typing import Literal

from gapfit.core.records import Check
from gapfit.graph.runs import Run
from gapfit.publishing.challenger import Challenger
from gapfit.publishing.drift import unmeasured
from gapfit.publishing.registry import MODELS, Registry, changing, next_version, read_registry
from gapfit.publishing.release import Release
from gapfit.publishing.rules import Ruling, contest
from gapfit.store import Manifest, code_version

ACCEPTED = "challenger_accepted"
"""The check that warns for as long as a run's model is not the champion."""


@dataclass(frozen=True)
class Decision:
    """What a run did about its model, `version`. `unchanged` added nothing to the history."""

    action: Literal["published", "held", "blocked", "unchanged"]
    version: str
    champion: str
    reason: str
    drift: tuple[Check, ...]
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        """The decision in a sentence."""
        if self.action == "published":
            return f"Published {self.version}, which is now the champion."
        done = {"held": f"Held {self.version} back", "blocked": f"Drift blocked {self.version}"}
        return f"{done.get(self.action, 'No new version')}. The champion is still {self.champion}."

    @property
    def advice(self) -> str | None:
        """The way through, if the run's model is not the champion."""
        if self.version == self.champion:
            return None
        accept = f"`gapfit promote {self.version}`"
        if self.action == "blocked":
            return f"Repair the data and run again or, if the change is real, accept it with {accept}."
        return f"To use {self.version} all the same: {accept}."

    @property
    def checks(self) -> tuple[Check, ...]:
        """The drift checks, and whether the run's model is the champion."""
        message = " ".join(filter(None, (self.headline, self.reason, self.advice)))
        return (*self.drift, Check(ACCEPTED, self.version == self.champion, message, metrics=self.figures))


def publish(run: Run) -> Decision:
    """Store the run's model as a version unless it is one already, and judge it against the champion.

    A known version is judged again, so data that goes from A to B and back brings A's model back. But no run undoes
    what a person chose.
    """
    store, challenger = run.store, Challenger(run)
    _known(read_registry(store), challenger)  # does the slow work before the lock is taken
    with changing(store) as registry:
        version = _known(registry, challenger) or _store(registry, challenger)
        ruling = _rule(registry, challenger, version)
        last = registry.last(version)
        settled = version == registry.champion or (ruling.action == "held" and registry.overruling(version))
        repeated = bool(last and (settled or (last.action, last.champion) == (ruling.action, registry.champion)))
        if not repeated:
            registry.note(version, ruling.action, ruling.reason, run.name)
    assert registry.champion is not None and ruling.action != "promoted"
    if repeated and ruling.action != "blocked":
        reason = f"This data and these settings give {version}." + f" {ruling.reason}" * (version != registry.champion)
        return Decision("unchanged", version, registry.champion, reason, ruling.checks)
    return Decision(ruling.action, version, registry.champion, ruling.reason, ruling.checks, ruling.figures)


def _known(registry: Registry, challenger: Challenger) -> str | None:
    """The version that is this very model: made in the same way, or else with the same content."""
    for version, marks in registry.versions.items():
        if (marks.recipe, marks.code) == (challenger.recipe, code_version()):
            return version
    content = challenger.marks.content
    return next((version for version, marks in registry.versions.items() if marks.content == content), None)


def _store(registry: Registry, challenger: Challenger) -> str:
    run = challenger.run
    version = next_version(run.store, registry)
    run.store.save(challenger.training_rows(), Manifest(f"{MODELS}/{version}", "rows", run=run.name))
    run.store.save(challenger.release, Manifest(MODELS, version, run.versions(), challenger.settings, run.name))
    registry.versions[version] = challenger.marks
    return version


def _previous(registry: Registry, version: str) -> str | None:
    """The newest version between the champion and this one. A blocked one's rows may since have been repaired."""
    names = list(registry.versions)
    between = names[names.index(str(registry.champion)) + 1 : names.index(version)]
    return next(
        (name for name in reversed(between) if (last := registry.last(name)) and last.action != "blocked"), None
    )


def _rule(registry: Registry, challenger: Challenger, version: str) -> Ruling:
    run = challenger.run
    if registry.champion is None:
        why = "It is the first version, so there is nothing to compare it with."
        return Ruling("published", why, unmeasured(run.study.drift, why))
    ruling = contest(
        challenger, run.store.load(MODELS, version, Release), registry.champion, _previous(registry, version)
    )
    if ruling.action == "blocked" or version == registry.champion:
        return ruling
    # An upgrade of gapfit may turn the same data and settings into a further version, which was turned down too.
    recipe = registry.versions[version].recipe
    for twin in (name for name, marks in registry.versions.items() if marks.recipe == recipe):
        if twin != registry.champion and (choice := registry.overruling(twin)):
            return replace(ruling, action="held", reason=f"A person chose {choice.version} over {twin}.")
    return ruling
