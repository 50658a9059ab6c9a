"""The promotion rules, in the order of the table in docs/operating.md. The first that applies decides."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import stdtrit

from gapfit.core.formats import counted, number
from gapfit.core.records import Check
from gapfit.errors import DataError, listing
from gapfit.imputation.predictors import nelson_aalen
from gapfit.publishing.challenger import Challenger
from gapfit.publishing.drift import ALL_ROWS, NEW_ROWS, drift_checks, unmeasured
from gapfit.publishing.effects import effect_changed
from gapfit.publishing.matching import Rival
from gapfit.publishing.registry import Action
from gapfit.publishing.shifts import FEWEST_CELLS, STRAYS, Reference, Shares, Size, spread, strays

_CONFIDENCE = 0.975  # one-sided
_FAR = 0.25  # a change in loss, as a share of it
_ENOUGH_ROWS = 200  # for such a rise not to be chance
_FEWEST_ROWS = 20  # to judge the champion by
_LOST_SHARE = 0.1


@dataclass(frozen=True)
class Ruling:
    """What should become of a challenger, with the drift checks and the figures behind it."""

    action: Action
    reason: str
    checks: tuple[Check, ...] = ()
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """What the rules look at.

    Attributes
    ----------
    accepted
        The last version that a person promoted, or else the first.
    previous
        A later version than the champion, which did not take its place.
    veto
        Why the challenger stays out, if a person has turned this model down.
    """

    challenger: Challenger
    champion: Rival
    accepted: Rival | None
    previous: Rival | None
    veto: str | None

    @classmethod
    def of(
        cls, challenger: Challenger, champion: Rival, accepted: Rival | None, previous: Rival | None, veto: str | None
    ) -> "Case":
        """The case, in which a sharded table's new rows are judged even if its sample has few of them."""
        new = champion.new_in_table
        judged = challenger.with_rows([new, new & previous.new_in_table] if previous else [new])
        return cls(judged, champion.beside(judged), accepted, previous and previous.beside(judged), veto)

    @cached_property
    def parts(self) -> dict[str, np.ndarray]:
        """Masks of all rows and of ever newer ones: in a large old table, a broken month would hardly show."""
        new = self.champion.new
        sampled = np.arange(len(new)) < len(self.challenger.table.sample.places)  # which stand for all the rows
        parts = {ALL_ROWS: sampled} | ({NEW_ROWS: new} if new.any() and not new.all() else {})
        if self.previous and ((latest := new & self.previous.new) != new).any() and latest.any():
            parts[f"rows that are new since {self.previous.version}"] = latest
        return parts

    @cached_property
    def drift(self) -> tuple[Check, ...]:
        """The drift checks, over the predictors that both models read."""
        run, release, other = self.challenger.run, self.champion.release, self.accepted
        try:
            table = release.scorer.encode(self.challenger.examples.frame)
        except DataError as error:
            return unmeasured(run.study.drift, f"{self.champion.version} cannot read this data. {error.recorded}")
        found = {}
        for rows, mask in self.parts.items():
            current = release.count(table.take(mask))
            used = {name: each for name, each in current.columns.items() if name in self.challenger.columns}
            found[rows] = replace(current, columns=used)
        anchor = replace(other.release.reference, where=f"in the accepted baseline, {other.version}") if other else None
        return drift_checks(release.reference, found, run.study.drift, release.scorer, accepted=anchor)

    def mean(self, values: np.ndarray, mask: np.ndarray) -> tuple[float, float, int]:
        """The mean of the finite values in some rows, its standard error, and how many there are."""
        values = np.where(mask, values, np.nan)
        if (n_rows := int(np.isfinite(values).sum())) < 2:
            return np.nan, np.nan, n_rows
        loss = self.challenger.mean(values)
        return loss.value, loss.std_error, n_rows


def judge(case: Case) -> Ruling:
    """Apply the rules that need a sound champion."""
    ruling, table = _judge(case), case.challenger.table
    if (now := case.challenger.release.default) != (before := case.champion.release.default):
        switch = f"Its variant is {now}, where that of {case.champion.version} is {before}."
        if before in case.challenger.fits and not case.challenger.run.study.publish.variant:
            switch += f" To keep that, set `publish: {{variant: {before}}}`."
        ruling = replace(ruling, reason=f"{ruling.reason} {switch}")
    if not table.is_sharded:
        return ruling
    sampled, judged = len(table.sample.places), len(case.challenger.examples.places)
    more = f" and {counted(judged - sampled, 'further new row')}" * (judged > sampled)
    return replace(
        ruling, reason=f"{ruling.reason} It was judged on a random {sampled:,} of its {table.n_rows:,} rows{more}."
    )


def _judge(case: Case) -> Ruling:
    if drifted := [check.message for check in case.drift if check.blocking and not check.passed]:
        return Ruling("blocked", " ".join(drifted), case.drift)
    rules = (_another_model, _broken_outcomes, _too_many_events, _relations_changed, _doubtful)
    objection = case.veto or next(filter(None, (rule(case) for rule in rules)), None)
    return replace(Ruling("held", objection) if objection else _by_losses(case), checks=case.drift)


def _another_model(case: Case) -> str | None:
    """Its target or its inputs are not the champion's."""
    old, new, version = case.champion.release, case.challenger.release, case.champion.version
    for key in old.target | new.target:
        if (before := old.target.get(key, "none")) != (now := new.target.get(key, "none")):
            return f"The {key} changed from {before} to {now}, so it cannot be compared with {version}."
    was, reads = ({name: each.columns[name].is_numeric for name in each.required} for each in (old.scorer, new.scorer))
    changes = {
        "now reads": [name for name in reads if name not in was],
        "no longer reads": [name for name in was if name not in reads],
        "reads as another type": [name for name in reads if was.get(name, reads[name]) != reads[name]],
    }
    if said := " and ".join(f"{verb} {listing(names)}" for verb, names in changes.items() if names):
        return f"Its inputs are not those of {version}: it {said}. Check that each is known before the outcome is."
    try:
        old.scorer.encode(case.challenger.examples.frame)
    except DataError as error:
        return f"The champion {version} cannot read this data, so the two cannot be compared. {error.recorded}"
    if (strangers := case.champion.strangers).any() and (known := int((~strangers).sum())) < _FEWEST_ROWS:
        return (
            f"The champion {version} knows the {case.challenger.run.study.group!r} of only {counted(known, 'row')}, so "
            "the two cannot be compared on known groups. Check whether that column was recoded. If the groups are "
            "new in every run, set `comparison: {predicts: new}`."
        )
    return None


def _broken_outcomes(case: Case) -> str | None:
    """Outcomes were lost, or have shifted grossly. A model fits such data well enough, so its loss would not tell."""
    champion, study, problem = case.champion, case.challenger.run.study, case.challenger.examples.problem
    had, has = champion.trained_on[~champion.new], problem.has_outcome[~champion.new]
    lost = int((had & ~has).sum() if champion.release.key else had.sum() - has.sum())  # equal rows may change places
    if lost >= max(FEWEST_CELLS, _LOST_SHARE * had.sum()):
        return f"{lost:,} of the {int(had.sum()):,} rows that had a value of {problem.outcome} now have none."
    if 2 * (now := case.challenger.table.with_outcome) < (before := int(champion.rows["labelled"].sum())):
        return f"It has {counted(now, 'row')} with an outcome, less than half of the {before:,} of {champion.version}."
    if not (training := champion.release.outcome):
        return None
    ((name, counts),), level = training.columns.items(), study.drift.significance / len(case.parts)
    column, reference = problem.table.columns[name], Reference(training, champion.release.newest_outcome)
    kinds = list(usual := spread(column, counts))
    if column.is_numeric:
        kinds = [min(kinds, key=lambda kind: abs(usual[kind].value - 0.5))]
    span = [problem.table[each] for each in (study.exposure, study.event and problem.outcome) if each]
    for rows, mask in reversed(case.parts.items()):
        if not (mask := mask & problem.has_outcome).any():
            continue
        tests: list[tuple[Shares, Size]] = [(partial(strays, column), STRAYS)]
        young = span and 2 * np.nanmean(span[0][mask]) < np.nanmean(span[0])  # such rows rightly have fewer events
        found = training.recount(problem.table.take(mask)).columns[name]
        expected = case.mean(champion.predictions, mask)[0] if column.is_numeric and not study.event else np.nan
        foreseen = 2 * abs(found.mean - expected) < abs(found.mean - counts.mean)  # as a trend in prices is
        if not (young or foreseen):
            tests.append((lambda each: {k: spread(column, each)[k] for k in kinds}, Size(rise=0, fall=0)))
        for shares, size in tests:
            if shift := reference.shift(name, found, f"{rows} that have one", shares, size, level):
                return f"The outcome has shifted: {shift}"
    return None


def _too_many_events(case: Case) -> str | None:
    """Young rows are short and have few events. Short rows with the usual number have their time in other units."""
    study, problem, old = case.challenger.run.study, case.challenger.examples.problem, case.champion.trained_on
    response, old = problem.response(), old & problem.has_outcome
    if study.exposure:
        span, events, due = study.exposure, response.y, case.champion.predictions
    elif response.event is not None and old.sum() >= _FEWEST_ROWS:
        times, first = np.unique(response.y[old], return_index=True)
        hazard = nelson_aalen(response.y[old], response.event[old])[first]
        span, events, due = str(problem.outcome), response.event, np.interp(response.y, [0, *times], [0, *hazard])
    else:
        return None
    for rows, mask in reversed(case.parts.items()):
        excess, error, n_rows = case.mean(events - due, mask := mask & problem.has_outcome)
        expected = case.mean(due, mask)[0]
        if excess > max((Size.odds - 1) * expected, stdtrit(n_rows - 1, 1 - study.drift.significance) * error):
            return (
                f"The outcome has shifted: {study.event or problem.outcome} averages {number(expected + excess)} in "
                f"the {n_rows:,} {rows}, where {number(expected)} is due for their {span}. Check the units of {span}."
            )
    return None


def _relations_changed(case: Case) -> str | None:
    """The loss tells that the outcome no longer follows the inputs as it did, and a coefficient may tell which one."""
    return " ".join(filter(None, (_champion_fails(case), effect_changed(case.champion)))) or None


def _champion_fails(case: Case) -> str | None:
    """A model does not go bad overnight, so the data has. The challenger, which learned from it, would seem to win.

    On each set of rows, the champion's loss is far above what is due. Rows that it never met may just be harder, but
    that would not cost it its lead over shuffled predictions, so there that must have fallen too.
    """
    champion, challenger = case.champion, case.challenger
    release, level = champion.release, challenger.run.study.drift.significance
    if not (usual := release.losses.get(release.default)):
        return None
    chance = partial(challenger.chance_losses, release.scorer, champion.predictions)
    everywhere = chance(case.parts[ALL_ROWS])
    usual_chance = release.chance_loss or case.mean(everywhere, case.parts[ALL_ROWS])[0]
    _, spread_of_skill, n_all = case.mean(everywhere - champion.losses, case.parts[ALL_ROWS])
    old, known = "rows that it was trained on", champion.trained_on & (not champion.unmatched)  # or an odd few
    parts = {old: known, NEW_ROWS: ~known} | dict(list(case.parts.items())[2:])
    for rows, mask in parts.items():
        loss, error, n_rows = case.mean(champion.losses, mask)
        if n_rows < _FEWEST_ROWS:
            continue
        margin, guesses = stdtrit(n_rows - 1, 1 - level), chance(mask)
        skill, skill_error, _ = case.mean(guesses - champion.losses, mask)
        skill_error = np.hypot(max(skill_error, spread_of_skill * np.sqrt(n_all / n_rows)), usual.std_error)
        # Rows with less to predict, such as young ones with few events, leave less room for skill.
        due = (usual_chance - usual.value) * np.clip((loss + skill) / (usual_chance or 1), 0, 1)
        fall = due - skill if due - skill > margin * skill_error else 0.0
        before, far = usual.value - release.optimism * (rows == old), _FAR * abs(usual.value)
        if rows == old and release.benchmark:  # a holdout may be easier or harder than the other training rows
            before = release.benchmark.loss
        rise = loss - before if loss - before > margin * min(error, usual.std_error * np.sqrt(n_all / n_rows)) else 0.0
        if fall > max(due / 2, 0) or rise > (far if rows == old or fall > far else 3 * abs(usual.value)):
            fitted = f" ({number(before)} as fitted)" * (rows == old)
            return (
                f"The champion suddenly fails, which points to rewritten or misaligned values of "
                f"{release.scorer.outcome} or of its inputs. On {n_rows:,} {rows}, the loss of {champion.version} is "
                f"{number(loss)}, against a held-out {number(usual.value)} in training{fitted} and "
                f"{number(loss + skill)} with its predictions shuffled."
            )
    return None


def _doubtful(case: Case) -> str | None:
    """A check of its own run failed, it does not balance, or it has no held-out loss."""
    release, comparison = case.challenger.release, case.challenger.run["comparison"]
    if case.challenger.doubt:
        return case.challenger.doubt
    if release.default not in release.losses:
        why = comparison.failures.get(release.default) or comparison.reason or "It scores none of the held-out rows."
        return f"It has no held-out loss, so it cannot be compared with {case.champion.version}. {why}"
    return None


def _optimism(case: Case) -> np.ndarray | float:
    """How much better the champion looks than it is on each row, from having been trained on it.

    Where its rows cannot be found, its loss tells: it has seen them as far as that is below its held-out one.
    """
    champion, release = case.champion, case.champion.release
    if not (champion.unmatched and (usual := release.losses.get(release.default))):
        return release.optimism * champion.trained_on
    lead = usual.value - case.mean(champion.losses, case.parts[ALL_ROWS])[0]
    return float(np.clip(np.nan_to_num(lead), 0, release.optimism))


def _head_start(case: Case) -> float:
    """How much of a lower loss the challenger owes to its kind of model, and so not to a change in the data.

    That is its variant's lead over the champion's in a version that holds both or, if the data is the same, all of it.
    """
    old, new = case.champion.release, case.challenger.release
    if old.data == new.data:
        return np.inf
    both = (each.losses for each in (old, new) if old.default in each.losses and new.default in each.losses)
    return next((max(losses[old.default].value - losses[new.default].value, 0.0) for losses in both), 0.0)


def _by_losses(case: Case) -> Ruling:
    """Its out-of-fold loss is clearly worse than the champion's on the same rows, or too good to be true."""
    champion, release, settings = case.champion, case.challenger.release, case.challenger.run.study.publish
    own = case.challenger.losses(release.default)
    fair = champion.losses + _optimism(case)
    n_new = int(np.isfinite(own - fair)[~champion.trained_on].sum())
    parts = {NEW_ROWS: ~champion.trained_on} if n_new >= settings.min_new_rows and not champion.unmatched else {}
    parts[ALL_ROWS] = case.parts[ALL_ROWS]
    rulings = []
    for rows, mask in parts.items():
        excess, error, n_rows = case.mean(own - fair, mask)
        before = case.mean(fair, mask & np.isfinite(own))[0]
        noise, far, verdict = stdtrit(n_rows - 1, _CONFIDENCE) * error, _FAR * abs(before), None
        # With no tolerance, honest challengers would be held: their out-of-fold fits had only some of the rows.
        # And wild losses swell the error too, so a far worse loss needs no significance.
        if excess - settings.tolerance * abs(before) > (min(noise, far) if n_rows >= _ENOUGH_ROWS else noise):
            verdict = "It is clearly worse"
        elif -excess - _head_start(case) - far > noise:
            verdict = "The data may be rewritten or leak the outcome, for it is suspiciously better"
        reason = (
            f"{verdict or 'It is not clearly worse'} than {champion.version}: on {n_rows:,} {rows} its "
            f"{release.loss_name.replace('_', ' ')} is {number(before + excess)} against {number(before)} "
            f"(standard error {number(error, 2)})."
        )
        figures = {"Challenger's loss": before + excess, "Champion's loss": before, "New rows": n_new}
        rulings.append(Ruling("held" if verdict else "published", reason, figures=figures))
    return next((ruling for ruling in rulings if ruling.action == "held"), rulings[0])
