"""How far new rows have moved from a model's training rows, as four checks.

The UI lists a check's metadata by name, so each metric is named to come after `message`.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy.special import chdtrc

from gapfit.core.formats import counted, fixed, percent
from gapfit.core.records import Check
from gapfit.errors import listing
from gapfit.publishing.baseline import DAYS_AHEAD, Baseline, ColumnBaseline
from gapfit.publishing.influence import score_shift
from gapfit.publishing.shifts import STRAYS, Reference, Share, Size, crowding, holes, spread, strays
from gapfit.scoring import Scorer
from gapfit.study.operations import DriftSettings
from gapfit.table import Column

ALL_ROWS, NEW_ROWS = "rows", "new rows"

_FEWEST_EXPECTED = 5  # in a bin, for the chi-squared approximation to hold
_FEWEST_BLANK_ROWS = 3
_FEWEST_NUMBERS = 5
_LEAP = 3  # how much further than other shifts the passing of time may move a score
_MOST_NAMED = 8


def check_names(settings: DriftSettings) -> dict[str, bool]:
    """The name of each drift check, and whether it blocks."""
    blocking = dict.fromkeys(("missing_share_drift", "value_shift"), settings.block)
    return blocking | {"pattern_drift": False, "value_drift": False}


def unmeasured(settings: DriftSettings, why: str) -> tuple[Check, ...]:
    """The checks where there is nothing to compare with."""
    return tuple(Check.not_judged(name, why) for name in check_names(settings))


def drift_checks(
    training: Reference,
    found: Mapping[str, Baseline],
    settings: DriftSettings,
    scorer: Scorer,
    *,
    accepted: Reference | None = None,
    scoring: bool = False,
) -> tuple[Check, ...]:
    """Compare some kinds of rows, from all to the newest, with the rows that trained `scorer`.

    Each check shares `settings.significance` among its tests (Bonferroni). Missing shares must also be near those of
    `accepted`, or they could creep from champion to champion. In `scoring`, an unseen level is as useless as a
    hole, so many of them block too; a challenger would learn the level.
    """
    found = {rows: current for rows, current in found.items() if current.n_rows}
    if not found:
        return unmeasured(settings, "there are no rows.")
    return (
        _missing_shares([training, *filter(None, [accepted])], found, settings, scoring),
        _value_shifts(training, found, settings, scorer, scoring),
        _patterns(training.rows, found, settings),
        _values(training.rows, found, settings),
    )


def _missing_shares(
    references: Sequence[Reference], found: Mapping[str, Baseline], settings: DriftSettings, scoring: bool
) -> Check:
    training, points = references[0].rows, settings.missing_shift
    level = settings.significance / max(len(training.columns) * len(found), 1)
    size = Size(points, rise=points / 2, fall=points / 10)  # blanks that vanish have mostly become 0, -1 or the like
    metrics, faults, largest = {}, {}, 0.0
    for rows, current in found.items():
        for name, now in current.columns.items():
            before = training.columns[name]
            largest = max(largest, abs(now.missing - before.missing) if now.rows else 0.0)
            metrics[f"missing % of {name} in {rows}"] = 100 * now.missing
            if name in settings.exempt:
                continue
            shifts = (
                each.shift(name, now, rows, holes, size, level) for each in references if name in each.rows.columns
            )
            if shift := next(filter(None, shifts), None):
                faults[name] = shift
            elif scoring and now.total is None:
                # Levels that training met once tell how many new ones are due (Good and Turing).
                due = Share(before.counts[:-1].count(1) + before.counts[-1], before.rows)
                unseen = Share(now.counts[-1], now.rows)
                if unseen.value > due.value and Size(points).shifted(due, unseen, level):
                    share = percent(unseen.value)
                    faults[name] = f"{name} has a level that training never saw in {share} of the {now.rows:,} {rows}."
    message = _joined(list(faults.values())) or "No missing share has shifted both far and significantly."
    metrics = {"missing %, largest shift": 100 * largest, **metrics}
    return Check("missing_share_drift", not faults, message, settings.block, metrics)


def _value_shifts(
    training: Reference, found: Mapping[str, Baseline], settings: DriftSettings, scorer: Scorer, scoring: bool
) -> Check:
    """Numbers that training all but never had, or a gross shift in a column that matters to the scores."""
    level = settings.significance / max(3 * len(training.rows.columns) * len(found), 1)
    points, latest = settings.value_shift, [*found.values()][-1]
    numbers = [(spread, Size(points, cells=_FEWEST_NUMBERS)), (crowding, Size(rise=points / 5, cells=_FEWEST_NUMBERS))]
    levels = [(spread, Size(settings.level_shift, rise=settings.level_shift / 4, fall=settings.level_shift / 4))]

    def fault(name: str, now: ColumnBaseline, rows: str) -> str | None:
        column, shift = scorer.columns.get(name, Column(name)), partial(training.shift, name, now, rows, level=level)
        if (stray := shift(partial(strays, column), STRAYS)) or name not in scorer.predictors:
            return stray
        newest, cuts, least = latest.columns[name], now.cuts, settings.score_shift
        if column.time == "date" and newest.counts[-1] >= max(0.5 * sum(newest.counts), _FEWEST_NUMBERS):
            end = 2 * cuts[-1] - cuts[-2:][0]  # time passes, so only the leap from the end of training counts
            gross = f"{name} is {newest.mean - end:,.0f} days past training in the {latest.n_rows:,} {[*found][-1]}."
            end, least = end + DAYS_AHEAD * scoring, _LEAP * least
            move = score_shift(scorer, training.rows, name, newest, end) if newest.mean > end else 0.0
        else:
            shifts = (shift(partial(shares, column), size) for shares, size in (numbers if cuts else levels))
            gross = next(filter(None, shifts), "")
            move = score_shift(scorer, training.rows, name, now) if gross else 0.0
        return f"{gross} If wrong, that moves a score by {fixed(move)} standard deviations." if move > least else None

    faults = {
        name: said
        for rows, current in found.items()
        for name, now in current.columns.items()
        if name not in settings.exempt and (said := fault(name, now, rows))
    }
    message = _joined(list(faults.values())) or "No column's values have shifted so as to move the scores."
    return Check("value_shift", not faults, message, settings.block)


def _patterns(training: Baseline, found: Mapping[str, Baseline], settings: DriftSettings) -> Check:
    """The shift is the total variation distance: the share of rows that would have to change pattern."""
    metrics, message, before = {}, "", np.array(training.pattern_counts) / training.n_rows
    for rows, current in found.items():
        now = np.array(current.pattern_counts) / current.n_rows
        shift = float(np.abs(now - before).sum() / 2)
        metrics[f"pattern changed, % of {rows}"] = 100 * shift
        chance = _homogeneity(training.pattern_counts, current.pattern_counts)
        if shift >= settings.pattern_shift and chance < settings.significance / len(found):
            grown = int(np.argmax(now - before))
            kinds = [f"only {listing(each)} blank" if each else "no blank" for each in training.patterns]
            message = (
                f"The patterns of blanks have shifted: {percent(now[grown])} of the {current.n_rows:,} {rows} have "
                f"{[*kinds, 'a rare or new pattern'][grown]}, against {percent(before[grown])} in training."
            )
        message = message or _all_blank(training, current, rows, settings.significance / len(found))
    return Check("pattern_drift", not message, message or "The patterns of blanks are steady.", False, metrics)


def _all_blank(training: Baseline, current: Baseline, rows: str, level: float) -> str:
    """Name the columns with no value at all, which says something even in too few rows for the other tests."""
    judged = {name: now for name, now in current.columns.items() if now.rows >= _FEWEST_BLANK_ROWS}
    chances = {name: training.columns[name].missing ** now.rows for name, now in judged.items()}
    blank = [
        name
        for name, now in judged.items()
        if now.holes == now.rows and sum(chance for chance in chances.values() if chance <= chances[name]) < level
    ]
    return f"All {current.n_rows:,} {rows} are blank in {listing(blank)}." if blank else ""


def _values(training: Baseline, found: Mapping[str, Baseline], settings: DriftSettings) -> Check:
    level = settings.significance / max(len(training.columns) * len(found), 1)
    metrics, faults = {}, {}
    for rows, current in found.items():
        for name, now in current.columns.items():
            before = training.columns[name]
            if not (sum(now.counts) and sum(before.counts)):
                continue
            index = metrics[f"psi of {name} in {rows}"] = stability_index(before.counts, now.counts)
            if index >= settings.psi and _homogeneity(before.counts, now.counts) < level:
                faults[name] = f"The values of {name} have drifted: PSI {index:.2f} in the {current.n_rows:,} {rows}."
    message = _joined(list(faults.values())) or "No column's values have drifted."
    largest = max(metrics.values(), default=0.0)
    return Check("value_drift", not faults, message, False, {"psi, largest": largest, **metrics})


def stability_index(before: Sequence[int], now: Sequence[int]) -> float:
    """The population stability index, sum((q - p) ln(q / p)). A bin that is empty on one side gets half a row."""
    counts = np.array([before, now], float)
    counts = counts[:, counts.any(axis=0)]
    p, q = np.maximum(counts, 0.5) / counts.sum(axis=1, keepdims=True)
    return float((q - p) @ np.log(q / p))


def _homogeneity(before: Sequence[int], now: Sequence[int]) -> float:
    """The p-value of Pearson's test that two sets of counts have one distribution, with sparse bins merged."""
    counts = np.array([before, now], float)
    shares = counts.sum(axis=1) / counts.sum()
    sparse = counts.sum(axis=0) * shares.min() < _FEWEST_EXPECTED
    merged, counts = counts[:, sparse].sum(axis=1, keepdims=True), counts[:, ~sparse]
    if merged.sum() * shares.min() >= _FEWEST_EXPECTED or not counts.size:
        counts = np.hstack([counts, merged])
    else:
        counts[:, [counts.sum(axis=0).argmin()]] += merged
    if counts.shape[1] < 2:
        return 1.0
    expected = np.outer(shares, counts.sum(axis=0))
    return float(chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum()))


def _joined(faults: list[str]) -> str:
    more = len(faults) - _MOST_NAMED
    return " ".join([*faults[:_MOST_NAMED], *([f"So it is with {counted(more, 'more column')}."] * (more > 0))])
