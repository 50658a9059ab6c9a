"""A challenger against the champion: has the data drifted or broken, and is the new model clearly worse?"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gapfit.core.formats import counted, number
from gapfit.core.records import Check
from gapfit.design.model_frame import require_columns
from gapfit.errors import DataError
from gapfit.evaluation.comparison import row_losses
from gapfit.publishing.challenger import Challenger
from gapfit.publishing.drift import ALL_ROWS, NEW_ROWS, drift_checks, unmeasured
from gapfit.publishing.outcomes import lost_outcomes, outcome_shift
from gapfit.publishing.registry import MODELS, Action
from gapfit.publishing.release import Release, TrainingRows
from gapfit.publishing.row_hashes import row_ids

_CONFIDENCE = 0.975  # one-sided
_FAR = 0.25  # a rise in loss, as a share of it
_ENOUGH_ROWS = 200  # for such a rise not to be chance


@dataclass(frozen=True)
class Ruling:
    """What should become of a challenger, with the drift checks and the figures behind it."""

    action: Action
    reason: str
    checks: tuple[Check, ...] = ()
    figures: dict[str, float] = field(default_factory=dict)


def judge(challenger: Challenger, release: Release, champion: str, previous: str | None) -> Ruling:
    """Judge a challenger, whose contents are `release`, against the version `champion`.

    `previous` is a later version than the champion, which did not take its place.
    """
    run, settings = challenger.run, challenger.run.study.drift
    rival = _Rival(challenger, champion)
    try:
        table = rival.release.scorer.encode(run.frame)
    except DataError as error:
        why = f"The champion {champion} cannot read this data, so the two cannot be compared. {error}"
        return Ruling("held", why, unmeasured(settings, why))
    # Appended to a large old table, a broken feed would hardly move the shares of the whole.
    parts = {NEW_ROWS: rival.new} if not rival.new.all() else {}
    if previous and ((latest := rival.new & _Rival(challenger, previous).new) != rival.new).any():
        parts[f"rows that are new since {previous}"] = latest
    training, found = rival.release.census, {}
    for rows, some in ({ALL_ROWS: table} | {rows: table.take(mask) for rows, mask in parts.items()}).items():
        census = training.recount(some)
        used = {name: column for name, column in census.columns.items() if name in release.census.columns}
        found[rows] = replace(census, columns=used)
    checks = drift_checks(training, found, settings)
    if blocking := [check.message for check in checks if check.blocking and not check.passed]:
        return Ruling("blocked", " ".join(blocking), checks)
    if objection := _incomparable(release, rival) or _broken_outcomes(rival, parts) or _unsound(release, rival):
        return Ruling("held", objection, checks)
    return replace(_by_losses(release, rival), checks=checks)


@dataclass(frozen=True)
class _Rival:
    """An earlier version, and what it knows of the challenger's rows. Every mask has shape (n,)."""

    challenger: Challenger
    version: str

    @cached_property
    def release(self) -> Release:
        return self.challenger.run.store.load(MODELS, self.version, Release)

    @cached_property
    def kept(self) -> pd.DataFrame:
        """Its `TrainingRows`."""
        return self.challenger.run.store.load(f"{MODELS}/{self.version}", "rows", TrainingRows).rows

    @cached_property
    def earlier(self) -> pd.DataFrame:
        """For each row, its `labelled` and `influence` in training, or NaN if it is new or cannot be matched."""
        kept, ids = self.kept.set_index("id")[["labelled", "influence"]].astype(float), self._ids(self.release.key)
        return kept[:0].reindex(range(len(self.challenger.run.frame))) if ids is None else kept.reindex(ids)

    @cached_property
    def new(self) -> np.ndarray:
        return self.earlier["labelled"].isna().to_numpy()

    @cached_property
    def trained_on(self) -> np.ndarray:
        return (self.earlier["labelled"] == 1).to_numpy()

    @cached_property
    def losses(self) -> np.ndarray:
        """Its loss on each row."""
        run = self.challenger.run
        return row_losses(self.release.scorer, run.frame, run.study)

    @cached_property
    def lost_track(self) -> bool:
        """Whether most of its rows are unmatched, and yet may be here under other keys or with edited values.

        A table is plainly new only if it has other keys and other values as well.
        """
        if 2 * (~self.new).sum() >= len(self.kept):
            return False
        key, contents = self.release.key, self._ids(None)
        if key is None or key not in self.challenger.run.frame or contents is None or "content" not in self.kept:
            return True
        return bool(self.kept["content"].isin(contents[self.new]).mean() >= 0.5)

    def _ids(self, key: str | None) -> np.ndarray | None:
        frame = self.challenger.run.frame
        try:
            require_columns(frame, [key] if key else self.release.columns)
        except DataError:
            return None
        return row_ids(frame, key, self.release.columns)


def _incomparable(release: Release, rival: _Rival) -> str | None:
    for key in rival.release.target | release.target:
        if (before := rival.release.target.get(key, "none")) != (now := release.target.get(key, "none")):
            return f"The {key} changed from {before} to {now}, so it cannot be compared with {rival.version}."
    return None


def _broken_outcomes(rival: _Rival, parts: dict[str, np.ndarray]) -> str | None:
    """Why the outcomes seem to have been lost, cut short or rewritten, if they do."""
    challenger, reigning, known = rival.challenger, rival.release, ~rival.new
    study, problem = challenger.run.study, challenger.run.problem()
    if lost := lost_outcomes(rival.trained_on[known], problem.has_outcome[known], keyed=bool(reigning.key)):
        return lost
    if 2 * (now := int(problem.has_outcome.sum())) < (before := int(rival.kept["labelled"].sum())):
        return f"It has {counted(now, 'row')} with an outcome, less than half of the {before:,} of {rival.version}."
    if training := reigning.outcome:
        found = {ALL_ROWS: training.recount(problem.table)}
        if not (study.event or study.exposure):  # else young rows rightly have fewer events
            found |= {rows: training.recount(problem.table.take(mask)) for rows, mask in parts.items()}
        if shift := outcome_shift(training, found, problem.table.columns, study.drift.significance):
            return shift
    losses, old = np.where(rival.trained_on, rival.losses, np.nan), reigning.losses.get(reigning.default)
    if old and (n_rows := int(np.isfinite(losses).sum())) >= study.publish.min_new_rows:
        loss = challenger.mean(losses)[1]
        least = loss.value - stdtrit(n_rows - 1, 1 - study.drift.significance) * loss.std_error
        if least - old.value > _FAR * abs(old.value):
            return (
                f"Old rows have been rewritten: on {n_rows:,} rows that {rival.version} was trained on, its loss is "
                f"now {number(loss.value)}, against a cross-validated {number(old.value)} then."
            )
    return None


def _unsound(release: Release, rival: _Rival) -> str | None:
    for name, message in release.failed_checks.items():
        if name not in rival.release.failed_checks:
            return f"It fails the check {name}, which {rival.version} passed. {message}"
    if release.default not in release.losses:
        comparison = rival.challenger.run["comparison"]
        why = comparison.failures.get(release.default) or comparison.reason or "It scores none of the held-out rows."
        return f"It could not be cross-validated, so it cannot be compared with {rival.version}. {why}"
    return None


@dataclass(frozen=True)
class _Excess:
    """How far the challenger's loss is above the champion's, which is `before`. `basis` introduces the figures."""

    basis: str
    before: float
    value: float
    std_error: float
    n_rows: int

    def is_clear(self, tolerance: float) -> bool:
        """With no tolerance, honest challengers would be held: their out-of-fold fits had only some of the rows."""
        beyond = self.value - tolerance * abs(self.before)
        far = self.n_rows >= _ENOUGH_ROWS and beyond > _FAR * abs(self.before)  # wild losses also swell the error
        return bool(far or beyond > stdtrit(self.n_rows - 1, _CONFIDENCE) * self.std_error)


def _by_losses(release: Release, rival: _Rival) -> Ruling:
    challenger, settings = rival.challenger, rival.challenger.run.study.publish
    own, name = challenger.losses(release.default), release.loss_name.replace("_", " ")
    theirs = np.where(~rival.trained_on & np.isfinite(own), rival.losses, np.nan)
    n_new, measures = int(np.isfinite(theirs).sum()), []
    enough = n_new >= settings.min_new_rows
    if (old := rival.release.losses.get(rival.release.default)) and (rival.lost_track or not enough):
        new = release.losses[release.default]
        # The two losses err together on the rows that they share, which makes their difference far more exact.
        shared = challenger.influence @ rival.earlier["influence"].fillna(0).to_numpy()
        error = np.sqrt(max(new.std_error**2 + old.std_error**2 - 2 * shared * new.std_error * old.std_error, 0))
        why = f"with {counted(n_new, 'new row')} to judge by,"
        if rival.lost_track:
            why = f"most rows of {rival.version} cannot be matched, so old rows cannot be told from new ones, and"
        basis = f"{why} its cross-validated {name}"
        measures.append(_Excess(basis, old.value, new.value - old.value, error, int(np.isfinite(own).sum())))
    if enough:
        basis = f"on {n_new:,} new rows its {name}"
        if rival.lost_track:
            theirs += rival.release.optimism
            basis = f"on {n_new:,} unmatched rows, even if {rival.version} was trained on them all, its {name}"
        difference = challenger.mean(own - theirs)[1]
        measures.append(_Excess(basis, challenger.mean(theirs)[1].value, difference.value, difference.std_error, n_new))
    if not measures:
        return Ruling("published", f"{rival.version} was never cross-validated, so it cannot be shown to be better.")
    worse = [measure for measure in measures if measure.is_clear(settings.tolerance)]
    shown = (worse or measures)[0]
    loss = shown.before + shown.value
    reason = (
        f"It is {'clearly' if worse else 'not clearly'} worse than {rival.version}: {shown.basis} is {number(loss)} "
        f"against {number(shown.before)} (standard error {number(shown.std_error, 2)})."
    )
    figures = {"Challenger's loss": loss, "Champion's loss": shown.before, "New rows": n_new}
    return Ruling("held" if worse else "published", reason, figures=figures)
