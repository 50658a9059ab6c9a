"""A challenger against the champion: has the data drifted, and is the new model clearly worse?"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gapfit.comparison import row_losses
from gapfit.errors import DataError
from gapfit.formats import counted, number
from gapfit.problem import require_columns
from gapfit.publishing.challenger import Challenger
from gapfit.publishing.drift import ALL_ROWS, NEW_ROWS, drift_checks, unmeasured
from gapfit.publishing.identity import row_ids
from gapfit.publishing.registry import MODELS, Action
from gapfit.publishing.release import Release, TrainingRows
from gapfit.records import Check

_CONFIDENCE = 0.975  # one-sided


@dataclass(frozen=True)
class Ruling:
    """What should become of a challenger, with the drift checks and the figures behind it."""

    action: Action
    reason: str
    checks: tuple[Check, ...] = ()
    figures: dict[str, float] = field(default_factory=dict)


def contest(challenger: Challenger, release: Release, champion: str) -> Ruling:
    """Judge a challenger, whose contents are `release`, against the version `champion`."""
    run, settings = challenger.run, challenger.run.study.drift
    reigning = run.store.load(MODELS, champion, Release)
    try:
        table = reigning.scorer.encode(run.frame)
    except DataError as error:
        why = f"The champion {champion} cannot read this data, so the two cannot be compared. {error}"
        return Ruling("held", why, unmeasured(settings, why))
    earlier = _earlier_rows(challenger, reigning, champion)
    found = {ALL_ROWS: reigning.census.recount(table)}
    # Appended to a large old table, a broken feed would hardly move the shares of the whole.
    if earlier is not None and not (new := earlier["labelled"].isna().to_numpy()).all():
        found[NEW_ROWS] = reigning.census.recount(table.take(new))
    checks = drift_checks(reigning.census, found, settings)
    if blocking := [check.message for check in checks if check.blocking and not check.passed]:
        return Ruling("blocked", " ".join(blocking), checks)
    if objection := _objection(release, reigning, champion):
        return Ruling("held", objection, checks)
    worse, evidence, figures = _compare_losses(challenger, release, reigning, champion, earlier)
    reason = f"It is {'clearly' if worse else 'not clearly'} worse than {champion}: {evidence}."
    return Ruling("held" if worse else "published", reason, checks, figures)


def _earlier_rows(challenger: Challenger, reigning: Release, champion: str) -> pd.DataFrame | None:
    """For each row, what the champion kept of it, or NaN if it is new. None if the rows cannot be matched."""
    run = challenger.run
    try:
        require_columns(run.frame, [reigning.key] if reigning.key else reigning.columns)
    except DataError:
        return None
    kept = run.store.load(f"{MODELS}/{champion}", "rows", TrainingRows).rows.set_index("id").astype(float)
    return kept.reindex(row_ids(run.frame, reigning.key, reigning.columns))


def _objection(release: Release, reigning: Release, champion: str) -> str | None:
    """Why only a person can say that the challenger should take over."""
    for key in reigning.target | release.target:
        if (before := reigning.target.get(key, "none")) != (now := release.target.get(key, "none")):
            return f"The {key} changed from {before} to {now}, so it cannot be compared with {champion}."
    for name, message in release.failed_checks.items():
        if name not in reigning.failed_checks:
            return f"It fails the check {name}, which {champion} passed. {message}"
    if release.default not in release.losses:
        return f"It could not be cross-validated, so it cannot be compared with {champion}."
    return None


def _compare_losses(
    challenger: Challenger, release: Release, reigning: Release, champion: str, earlier: pd.DataFrame | None
) -> tuple[bool, str, dict[str, float]]:
    """Whether the challenger's loss is significantly more than the tolerance above the champion's; and the evidence.

    With no tolerance, honest challengers would be held: their out-of-fold fits had only some of the rows.
    """
    run, settings = challenger.run, challenger.run.study.publish
    own, theirs = challenger.losses(release.default), np.full(len(run.frame), np.nan)
    unseen = np.zeros(len(own), bool) if earlier is None else (earlier["labelled"] != 1).to_numpy() & np.isfinite(own)
    if unseen.sum() >= settings.min_new_rows:
        theirs[unseen] = row_losses(reigning.scorer, run.frame[unseen], run.study)
    name = release.loss_name.replace("_", " ")
    if (n_rows := int(np.isfinite(theirs).sum())) >= settings.min_new_rows:
        before, difference = challenger.mean(theirs)[1].value, challenger.mean(own - theirs)[1]
        excess, error, basis = difference.value, difference.std_error, f"on {n_rows:,} new rows its {name}"
    elif old := reigning.losses.get(reigning.default):
        new, n_rows = release.losses[release.default], int(np.isfinite(own).sum())
        # The two losses err together on the rows that they share, which makes their difference far more exact.
        shared = 0.0 if earlier is None else challenger.influence @ earlier["influence"].fillna(0).to_numpy()
        variance = new.std_error**2 + old.std_error**2 - 2 * shared * new.std_error * old.std_error
        before, excess, error = old.value, new.value - old.value, float(np.sqrt(max(variance, 0)))
        basis = f"with {counted(int(unseen.sum()), 'new row')} to judge by, its cross-validated {name}"
    else:
        return False, f"{champion} was never cross-validated", {}
    worse = excess - stdtrit(n_rows - 1, _CONFIDENCE) * error > settings.tolerance * abs(before)
    evidence = f"{basis} is {number(before + excess)} against {number(before)} (standard error {number(error, 2)})"
    figures = {"Challenger's loss": before + excess, "Champion's loss": before, "New rows": int(unseen.sum())}
    return bool(worse), evidence, figures
