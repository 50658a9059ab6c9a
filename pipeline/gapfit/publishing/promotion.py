"""Publish a run's model, and decide whether it becomes the champion."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Literal

from gapfit.core.records import Check
from gapfit.errors import DamagedError
from gapfit.graph.runs import Run
from gapfit.publishing.challenger import Challenger
from gapfit.publishing.drift import unmeasured
from gapfit.publishing.identity import content_hash, same_model
from gapfit.publishing.registry import MODELS, Hashes, Registry, changing, manifest_of, next_version, read_registry
from gapfit.publishing.release import Release
from gapfit.publishing.rules import Ruling, judge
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
        """What the user can do, if the run's model is not the champion."""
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
    is_version = cache(partial(_is_version, challenger))
    before = read_registry(store)  # the slow work is done, and cached, before the lock is taken
    _veto(before, _known(before, challenger), is_version)
    with changing(store) as registry:
        version = _known(registry, challenger) or _store(registry, challenger)
        ruling = _rule(registry, challenger, version)
        if ruling.action != "blocked" and (veto := _veto(registry, version, is_version)):
            ruling = replace(ruling, action="held", reason=veto)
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
    """The version that was made in the same way as the challenger or, failing that, has the same content."""
    for version, hashes in registry.versions.items():
        if (hashes.recipe, hashes.code) == (challenger.recipe, code_version()):
            return version
    own = _hashes(challenger)
    for version, hashes in registry.versions.items():
        if hashes.code != own.code:  # other code's hashes mean nothing here
            with suppress(DamagedError):
                release = challenger.run.store.result(manifest_of(challenger.run.store, version), Release)
                hashes = registry.versions[version] = Hashes("", own.code, content_hash(release))
        if hashes.content == own.content:
            registry.versions[version] = own
            return version
    return None


def _hashes(challenger: Challenger) -> Hashes:
    return Hashes(challenger.recipe, code_version(), content_hash(challenger.release))


def _is_version(challenger: Challenger, version: str) -> bool:
    with suppress(DamagedError):
        manifest = manifest_of(challenger.run.store, version)
        return same_model(challenger, manifest, challenger.run.store.result(manifest, Release))
    return False


def _veto(registry: Registry, version: str | None, is_version: Callable[[str], bool]) -> str | None:
    """Why the challenger stays out, if a person turned down its `version` or another of the same model."""
    for other in registry.versions if version != registry.champion else ():
        choice = registry.overruling(other)
        if choice and other != registry.champion and (other == version or is_version(other)):
            return f"A person chose {choice.version} over {other}."
    return None


def _store(registry: Registry, challenger: Challenger) -> str:
    run = challenger.run
    version = next_version(run.store, registry)
    run.store.save(challenger.training_rows(), Manifest(f"{MODELS}/{version}", "rows", run=run.name))
    run.store.save(challenger.release, Manifest(MODELS, version, run.versions(), challenger.settings, run.name))
    registry.versions[version] = _hashes(challenger)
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
    return judge(challenger, run.store.load(MODELS, version, Release), registry.champion, _previous(registry, version))
