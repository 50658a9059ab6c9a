"""The promotion rules, which judge a challenger against the champion: has the data drifted, or is the model worse?"""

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
    other = _StoredVersion(challenger, champion)
    try:
        table = other.release.scorer.encode(run.frame)
    except DataError as error:
        why = f"The champion {champion} cannot read this data, so the two cannot be compared. {error}"
        return Ruling("held", why, unmeasured(settings, why))
    # Appended to a large old table, a broken feed would hardly move the shares of the whole.
    parts = {NEW_ROWS: other.new} if not other.new.all() else {}
    if previous and ((latest := other.new & _StoredVersion(challenger, previous).new) != other.new).any():
        parts[f"rows that are new since {previous}"] = latest
    training, found = other.release.census, {}
    for rows, some in ({ALL_ROWS: table} | {rows: table.take(mask) for rows, mask in parts.items()}).items():
        current = training.recount(some)
        used = {name: column for name, column in current.columns.items() if name in release.census.columns}
        found[rows] = replace(current, columns=used)
    checks = drift_checks(training, found, settings)
    if blocking := [check.message for check in checks if check.blocking and not check.passed]:
        return Ruling("blocked", " ".join(blocking), checks)
    if objection := _incomparable(release, other) or _broken_outcomes(other, parts) or _unsound(release, other):
        return Ruling("held", objection, checks)
    return replace(_by_losses(release, other), checks=checks)


@dataclass(frozen=True)
class _StoredVersion:
    """A stored version, with its training rows matched to the challenger's. Every mask has shape (n,)."""

    challenger: Challenger
    version: str

    @cached_property
    def release(self) -> Release:
        return self.challenger.run.store.load(MODELS, self.version, Release)

    @cached_property
    def training_rows(self) -> pd.DataFrame:
        return self.challenger.run.store.load(f"{MODELS}/{self.version}", "rows", TrainingRows).rows

    @cached_property
    def earlier(self) -> pd.DataFrame:
        """For each row, its `labelled` and `influence` in training, or NaN if it is new or cannot be matched."""
        kept, ids = (
            self.training_rows.set_index("id")[["labelled", "influence"]].astype(float),
            self._ids(self.release.key),
        )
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
    def unmatched(self) -> bool:
        """Whether most of its rows are unmatched, and yet may be here under other keys or with edited values.

        A table is plainly new only if it has other keys and other values as well.
        """
        if 2 * (~self.new).sum() >= len(self.training_rows):
            return False
        key, contents = self.release.key, self._ids(None)
        if (
            key is None
            or key not in self.challenger.run.frame
            or contents is None
            or "content" not in self.training_rows
        ):
            return True
        return bool(self.training_rows["content"].isin(contents[self.new]).mean() >= 0.5)

    def _ids(self, key: str | None) -> np.ndarray | None:
        frame = self.challenger.run.frame
        try:
            require_columns(frame, [key] if key else self.release.columns)
        except DataError:
            return None
        return row_ids(frame, key, self.release.columns)


def _incomparable(release: Release, other: _StoredVersion) -> str | None:
    for key in other.release.target | release.target:
        if (before := other.release.target.get(key, "none")) != (now := release.target.get(key, "none")):
            return f"The {key} changed from {before} to {now}, so it cannot be compared with {other.version}."
    return None


def _broken_outcomes(other: _StoredVersion, parts: dict[str, np.ndarray]) -> str | None:
    """Why the outcomes seem to have been lost, cut short or rewritten, if they do."""
    challenger, champion, known = other.challenger, other.release, ~other.new
    study, problem = challenger.run.study, challenger.run.problem()
    if lost := lost_outcomes(other.trained_on[known], problem.has_outcome[known], keyed=bool(champion.key)):
        return lost
    if 2 * (now := int(problem.has_outcome.sum())) < (before := int(other.training_rows["labelled"].sum())):
        return f"It has {counted(now, 'row')} with an outcome, less than half of the {before:,} of {other.version}."
    if training := champion.outcome:
        found = {ALL_ROWS: training.recount(problem.table)}
        if not (study.event or study.exposure):  # else young rows rightly have fewer events
            found |= {rows: training.recount(problem.table.take(mask)) for rows, mask in parts.items()}
        if shift := outcome_shift(training, found, problem.table.columns, study.drift.significance):
            return shift
    losses, old = np.where(other.trained_on, other.losses, np.nan), champion.losses.get(champion.default)
    if old and (n_rows := int(np.isfinite(losses).sum())) >= study.publish.min_new_rows:
        loss = challenger.mean(losses)[1]
        least = loss.value - stdtrit(n_rows - 1, 1 - study.drift.significance) * loss.std_error
        if least - old.value > _FAR * abs(old.value):
            return (
                f"Old rows have been rewritten: on {n_rows:,} rows that {other.version} was trained on, its loss is "
                f"now {number(loss.value)}, against a cross-validated {number(old.value)} then."
            )
    return None


def _unsound(release: Release, other: _StoredVersion) -> str | None:
    for name, message in release.failed_checks.items():
        if name not in other.release.failed_checks:
            return f"It fails the check {name}, which {other.version} passed. {message}"
    if release.default not in release.losses:
        comparison = other.challenger.run["comparison"]
        why = comparison.failures.get(release.default) or comparison.reason or "It scores none of the held-out rows."
        return f"It could not be cross-validated, so it cannot be compared with {other.version}. {why}"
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


def _by_losses(release: Release, other: _StoredVersion) -> Ruling:
    challenger, settings = other.challenger, other.challenger.run.study.publish
    own, name = challenger.losses(release.default), release.loss_name.replace("_", " ")
    theirs = np.where(~other.trained_on & np.isfinite(own), other.losses, np.nan)
    n_new, measures = int(np.isfinite(theirs).sum()), []
    enough = n_new >= settings.min_new_rows
    if (old := other.release.losses.get(other.release.default)) and (other.unmatched or not enough):
        new = release.losses[release.default]
        # The two losses err together on the rows that they share, which makes their difference far more exact.
        shared = challenger.influence @ other.earlier["influence"].fillna(0).to_numpy()
        error = np.sqrt(max(new.std_error**2 + old.std_error**2 - 2 * shared * new.std_error * old.std_error, 0))
        why = f"with {counted(n_new, 'new row')} to judge by,"
        if other.unmatched:
            why = f"most rows of {other.version} cannot be matched, so old rows cannot be told from new ones, and"
        basis = f"{why} its cross-validated {name}"
        measures.append(_Excess(basis, old.value, new.value - old.value, error, int(np.isfinite(own).sum())))
    if enough:
        basis = f"on {n_new:,} new rows its {name}"
        if other.unmatched:
            theirs += other.release.optimism
            basis = f"on {n_new:,} unmatched rows, even if {other.version} was trained on them all, its {name}"
        difference = challenger.mean(own - theirs)[1]
        measures.append(_Excess(basis, challenger.mean(theirs)[1].value, difference.value, difference.std_error, n_new))
    if not measures:
        return Ruling("published", f"{other.version} was never cross-validated, so it cannot be shown to be better.")
    worse = [measure for measure in measures if measure.is_clear(settings.tolerance)]
    shown = (worse or measures)[0]
    loss = shown.before + shown.value
    reason = (
        f"It is {'clearly' if worse else 'not clearly'} worse than {other.version}: {shown.basis} is {number(loss)} "
        f"against {number(shown.before)} (standard error {number(shown.std_error, 2)})."
    )
    figures = {"Challenger's loss": loss, "Champion's loss": shown.before, "New rows": n_new}
    return Ruling("held" if worse else "published", reason, figures=figures)
