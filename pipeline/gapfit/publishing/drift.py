"""How far new rows have moved from a model's training rows, as three checks.

The UI lists a check's metadata by name, so each metric is named to come after `message`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc

from gapfit.core.formats import counted, percent
from gapfit.core.records import Check
from gapfit.errors import listing
from gapfit.publishing.baseline import Baseline
from gapfit.study.operations import DriftSettings

ALL_ROWS, NEW_ROWS = "rows", "new rows"

FEWEST_CELLS = 10
"""A shift of fewer cells is a few odd rows, which scoring flags, however rare such holes were in training."""

_FEWEST_EXPECTED = 5  # in a bin, for the chi-squared approximation to hold
_FEWEST_BLANK_ROWS = 3
_MOST_NAMED = 8
_ROUNDING = 1e-12


def check_names(settings: DriftSettings) -> dict[str, bool]:
    """The name of each drift check, and whether it blocks."""
    return {"missing_share_drift": settings.block, "pattern_drift": False, "value_drift": False}


def unmeasured(settings: DriftSettings, why: str) -> tuple[Check, ...]:
    """The checks where there is nothing to compare with."""
    return tuple(Check(name, True, why, blocking) for name, blocking in check_names(settings).items())


def drift_checks(
    training: Baseline, found: Mapping[str, Baseline], settings: DriftSettings, *, scoring: bool = False
) -> tuple[Check, ...]:
    """Compare some kinds of rows, such as all and the new ones, with the training rows.

    Each check shares `settings.significance` among its tests (Bonferroni). In `scoring`, an unseen level is as
    useless as a hole, so many of them block too; a challenger would learn the level.
    """
    found = {rows: current for rows, current in found.items() if current.n_rows}
    if not found:
        return unmeasured(settings, "There are no rows.")
    shares = _missing_shares(training, found, settings, scoring)
    return shares, _patterns(training, found, settings), _values(training, found, settings)


def _missing_shares(training: Baseline, found: Mapping[str, Baseline], settings: DriftSettings, scoring: bool) -> Check:
    level = settings.significance / max(len(training.columns) * len(found), 1)

    def shifted(before: tuple[int, int], now: tuple[int, int]) -> bool:
        shift = abs(now[0] / max(now[1], 1) - before[0] / max(before[1], 1)) + _ROUNDING
        return shift >= max(settings.missing_shift, FEWEST_CELLS / max(now[1], 1)) and fisher(before, now) < level

    metrics, faults, largest = {}, {}, 0.0
    for rows, current in found.items():
        for name, now in current.columns.items():
            before = training.columns[name]
            shift = abs(now.missing - before.missing) if now.rows else 0.0
            largest = max(largest, shift)
            metrics[f"missing % of {name} in {rows}"] = 100 * now.missing
            if shifted((before.holes, before.rows), (now.holes, now.rows)):
                faults[name] = (
                    f"{name} is missing in {percent(now.missing)} of the {now.rows:,} {rows}, "
                    f"against {percent(before.missing)} in training."
                )
            elif scoring and now.total is None:
                # Levels that training met once tell how many new ones are due (Good and Turing).
                due, unseen = before.counts[:-1].count(1), now.counts[-1]
                if unseen * before.rows > due * now.rows and shifted((due, before.rows), (unseen, now.rows)):
                    share = percent(unseen / now.rows)
                    faults[name] = f"{name} has a level that training never saw in {share} of the {now.rows:,} {rows}."
    message = _joined(list(faults.values())) or "No missing share has shifted both far and significantly."
    return Check(
        "missing_share_drift",
        not faults,
        message,
        settings.block,
        {"missing %, largest shift": 100 * largest, **metrics},
    )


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


def fisher(before: tuple[int, int], now: tuple[int, int]) -> float:
    """The p-value of Fisher's exact test that two shares, each as (some, all), are equal: twice the smaller tail."""
    from scipy.stats import hypergeom

    some = hypergeom(before[1] + now[1], before[0] + now[0], now[1])
    return 2 * float(min(some.cdf(now[0]), some.sf(now[0] - 1)))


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
