"""Publish a run's model, and decide whether it becomes the champion."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Literal

from gapfit.core.records import Check
from gapfit.core.windows import quoted
from gapfit.errors import DamagedError
from gapfit.graph.runs import Run
from gapfit.graph.segments import label
from gapfit.publishing.challenger import Challenger
from gapfit.publishing.drift import ALL_ROWS, drift_checks, unmeasured
from gapfit.publishing.identity import content_hash, same_model
from gapfit.publishing.matching import Rival
from gapfit.publishing.registry import (
    MODELS,
    Action,
    Hashes,
    Registry,
    changing,
    manifest_of,
    next_version,
    open_version,
)
from gapfit.publishing.release import Release
from gapfit.publishing.rules import Case, Ruling, judge
from gapfit.store import Manifest, code_version
from gapfit.study import Study

ACCEPTED = "challenger_accepted"
"""The check that warns for as long as a run's model is not the champion."""

_NEWEST_ROWS = 30  # fewer would not show where the data is going

Rivals = Callable[[str], Rival | None]
"""Opens a version, or gives None if it is damaged."""


@dataclass(frozen=True)
class Decision:
    """What a run did about its model, `version`. `unchanged` added nothing to the history."""

    action: Literal["published", "held", "blocked", "backfilled", "unchanged"]
    version: str
    champion: str | None
    reason: str
    drift: tuple[Check, ...]
    figures: dict[str, float] = field(default_factory=dict)
    segment: str | None = None

    @property
    def headline(self) -> str:
        """The decision in a sentence."""
        if self.action == "published":
            return f"Published {self.version}, which is now the champion."
        done = {"held": f"Held {self.version} back", "blocked": f"Drift blocked {self.version}"}
        done["backfilled"] = f"Stored {self.version} for an earlier period"
        still = f"The champion is still {self.champion}." if self.champion else "There is no champion yet."
        return f"{done.get(self.action, 'No new version')}. {still}"

    @property
    def advice(self) -> str | None:
        """What the user can do, if the run's model is not the champion."""
        if self.version == self.champion or self.action == "backfilled":
            return None
        which = "" if self.segment is None else f" --segment={quoted(self.segment)}"
        accept = f"`gapfit promote {self.version}{which}`"
        if self.action == "blocked":
            return f"Repair the data and run again or, if the change is real, accept it with {accept}."
        return f"To use {self.version} all the same: {accept}."

    @property
    def checks(self) -> tuple[Check, ...]:
        """The drift checks, and whether the run's model is the champion. That of a backfill is not meant to be."""
        message = " ".join(filter(None, (self.headline, self.reason, self.advice)))
        return (*self.drift, Check(ACCEPTED, self.advice is None, message, metrics=self.figures))


def publish(run: Run, started: float | None = None) -> Decision:
    """Store the run's model as a version unless it is one already, and judge it against the champion.

    A known version is judged again, so data that goes from A to B and back brings A's model back. But no run undoes
    what a person chose. `started` is when the run set out to read its data, in seconds since 1970; by default, now.
    """
    store, challenger, started = run.store, Challenger(run), started or time.time()
    segment, period, until = run.study.partition.segment, run.study.partition.period, _until(run.study)
    is_version, rival = cache(partial(_is_version, challenger)), cache(partial(_rival, challenger))
    label(run.study)  # scoring finds a segment by it
    with changing(store) as before:
        if not before.champion:  # or a crash after storing the first version would look like a lost registry
            before.chosen = started
    _veto(before, _known(before, challenger, rival), is_version)  # the slow work is done, and cached, with no lock
    with changing(store) as registry:
        version = _known(registry, challenger, rival) or _store(registry, challenger, rival)
        ruling = _rule(registry, challenger, version, started, rival, _veto(registry, version, is_version))
        last = registry.last(version)
        settled = (
            version == registry.champion
            or ruling.action == "backfilled"
            or (ruling.action == "held" and registry.overruling(version))
        )
        repeated = bool(last and (settled or (last.action, last.champion) == (ruling.action, registry.champion)))
        if not repeated:
            registry.note(version, ruling.action, ruling.reason, run.name, period=period, provenance=run.provenance)
        if version == registry.champion:
            registry.chosen = max(registry.chosen, started)
            registry.until = until and max(registry.until or "", until)
    assert ruling.action != "promoted"
    if repeated and ruling.action not in ("blocked", "backfilled"):
        reason = f"This data and these settings give {version}." + f" {ruling.reason}" * (version != registry.champion)
        return Decision("unchanged", version, registry.champion, reason, ruling.checks, segment=segment)
    return Decision(ruling.action, version, registry.champion, ruling.reason, ruling.checks, ruling.figures, segment)


def _rule(
    registry: Registry, challenger: Challenger, version: str, started: float, rival: Rivals, veto: str | None
) -> Ruling:
    """The first rules of the table in docs/operating.md. `judge` has the rest."""

    def unjudged(action: Action, why: str) -> Ruling:
        return Ruling(action, why, unmeasured(challenger.run.study.drift, why))

    if (name := registry.champion) is None:
        first = unjudged("published", "It is the first version, so there is nothing to compare it with.")
        return replace(first, action="held", reason=challenger.doubt) if challenger.doubt else first
    if version == name and (itself := rival(name)):
        release, run = itself.release, challenger.run
        found = {ALL_ROWS: release.count(release.scorer.encode(challenger.examples.frame))}
        return Ruling(
            "published", "It is the champion.", drift_checks(release.reference, found, run.study.drift, release.scorer)
        )
    if _is_backfill(registry, study := challenger.run.study):
        return unjudged("backfilled", f"Its period, {study.partition.period}, is older than the champion's.")
    if study.partition.period and not registry.until:
        return unjudged("held", f"{name} was trained before the study had periods, so it may be on newer rows.")
    if started < _overtaken_from(registry, study):
        return unjudged("held", f"Its run is older than the choice of {name}. Run the study again for today's data.")
    if not (champion := rival(name)):
        if _hashes(challenger).content == registry.versions[name].content:
            return unjudged("published", f"It is the same model as {name}, whose files are damaged.")
        return unjudged("held", f"The files of {name} are damaged, so the two cannot be compared.")
    names = list(registry.versions)
    # A blocked version's rows may since have been repaired.
    between = names[names.index(name) + 1 : names.index(version)]
    later = [each for each in between if _action(registry, each) not in ("blocked", "backfilled")]
    promoted = [record.version for record in registry.history if record.action == "promoted"]
    accepted = [*promoted[-1:], *registry.champions]
    return judge(Case.of(challenger, champion, _first(rival, accepted), _first(rival, reversed(later)), veto))


def _until(study: Study) -> str | None:
    """The day after the run's period, if it has one."""
    return str(study.periods.span(study.partition.period)[1]) if study.periods and study.partition.period else None


def _is_backfill(registry: Registry, study: Study) -> bool:
    return bool((until := _until(study)) and registry.until and until < registry.until)


def _overtaken_from(registry: Registry, study: Study) -> float:
    """A run that began before this time is out of date. One of a newer period is so only by a person's choice."""
    if not ((until := _until(study)) and registry.until and until > registry.until):
        return registry.chosen
    times = [datetime.fromisoformat(r.time).timestamp() for r in registry.history if r.action == "promoted"]
    return min(registry.chosen, max(times, default=0) + 1)  # the history's times are in whole seconds


def _action(registry: Registry, version: str) -> Action | None:
    return last.action if (last := registry.last(version)) else None


def _rival(challenger: Challenger, version: str) -> Rival | None:
    with suppress(DamagedError):
        release, rows = open_version(challenger.run.store, version)
        return Rival(challenger, version, release, rows.rows)
    return None


def _first(rival: Rivals, versions: Iterable[str]) -> Rival | None:
    return next(filter(None, map(rival, versions)), None)


def _known(registry: Registry, challenger: Challenger, rival: Rivals) -> str | None:
    """The sound version that was made in the same way as the challenger or, failing that, has the same content."""
    for version, hashes in registry.versions.items():
        if (hashes.recipe, hashes.code) == (challenger.recipe, code_version()) and rival(version):
            return version
    own = _hashes(challenger)
    for version, hashes in registry.versions.items():
        if hashes.code != own.code:  # other code's hashes mean nothing here
            with suppress(DamagedError):
                release = challenger.run.store.result(manifest_of(challenger.run.store, version), Release)
                hashes = registry.versions[version] = Hashes("", own.code, content_hash(release))
        if hashes.content == own.content and rival(version):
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


def _store(registry: Registry, challenger: Challenger, rival: Rivals) -> str:
    run, release = challenger.run, challenger.release
    version = next_version(run.store, registry)
    earlier = () if _is_backfill(registry, run.study) else reversed(registry.champions)
    champions = filter(None, map(rival, dict.fromkeys(earlier)))
    if earlier_champion := next((each for each in champions if each.new_in_table.sum() >= _NEWEST_ROWS), None):
        judged = challenger.with_rows([earlier_champion.new_in_table])
        new, examples = earlier_champion.beside(judged).new, judged.examples
        outcome = release.outcome and release.outcome.recount(examples.problem.table.take(new))
        newest = release.count(release.scorer.encode(examples.frame[new]))
        release = replace(release, newest=newest, newest_outcome=outcome)
    run.store.save(challenger.training_rows(), Manifest(f"{MODELS}/{version}", "rows", run=run.name))
    run.store.save(release, Manifest(MODELS, version, run.versions(), challenger.settings, run.name))
    registry.versions[version] = _hashes(challenger)
    return version
