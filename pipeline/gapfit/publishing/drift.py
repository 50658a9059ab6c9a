"""How far new rows have moved from a model's training rows, as three checks.

The UI lists a check's metadata by name, so each metric is named to come after `message`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc

from gapfit.errors import listing
from gapfit.formats import counted, percent
from gapfit.publishing.census import Census, ColumnCensus
from gapfit.records import Check
from gapfit.study.operations import DriftSettings

ALL_ROWS, NEW_ROWS = "rows", "new rows"

_FEWEST_CELLS = 10
"""A shift of fewer cells is a few odd rows, which scoring flags, however rare such holes were in training."""

_FEWEST_EXPECTED = 5  # in a bin, for the chi-squared approximation to hold
_MOST_NAMED = 8
_ROUNDING = 1e-12


def check_names(settings: DriftSettings) -> dict[str, bool]:
    """The name of each drift check, and whether it blocks."""
    return {"missing_share_drift": settings.block, "pattern_drift": False, "value_drift": False}


def unmeasured(settings: DriftSettings, why: str) -> tuple[Check, ...]:
    """The checks where there is nothing to compare with."""
    return tuple(Check(name, True, why, blocking) for name, blocking in check_names(settings).items())


def drift_checks(training: Census, found: Mapping[str, Census], settings: DriftSettings) -> tuple[Check, ...]:
    """Compare some kinds of rows, such as all and the new ones, with the training rows.

    Each check shares `settings.significance` among its tests (Bonferroni).
    """
    found = {rows: census for rows, census in found.items() if census.n_rows}
    if not found:
        return unmeasured(settings, "There are no rows.")
    return tuple(check(training, found, settings) for check in (_missing_shares, _patterns, _values))


def _missing_shares(training: Census, found: Mapping[str, Census], settings: DriftSettings) -> Check:
    level = settings.significance / max(len(training.columns) * len(found), 1)
    metrics, faults, largest = {}, {}, 0.0
    for rows, census in found.items():
        for name, now in census.columns.items():
            before = training.columns[name]
            shift = abs(now.missing - before.missing) if now.rows else 0.0
            largest = max(largest, shift)
            metrics[f"missing % of {name} in {rows}"] = 100 * now.missing
            large = shift + _ROUNDING >= max(settings.missing_shift, _FEWEST_CELLS / max(now.rows, 1))
            if large and _fisher(before, now) < level:
                faults[name] = (
                    f"{name} is missing in {percent(now.missing)} of the {now.rows:,} {rows}, "
                    f"against {percent(before.missing)} in training."
                )
    message = _joined(list(faults.values())) or "No missing share has shifted both far and significantly."
    return Check(
        "missing_share_drift",
        not faults,
        message,
        settings.block,
        {"missing %, largest shift": 100 * largest, **metrics},
    )


def _patterns(training: Census, found: Mapping[str, Census], settings: DriftSettings) -> Check:
    """The shift is the total variation distance: the share of rows that would have to change pattern."""
    metrics, message, before = {}, "", np.array(training.pattern_counts) / training.n_rows
    for rows, census in found.items():
        now = np.array(census.pattern_counts) / census.n_rows
        shift = float(np.abs(now - before).sum() / 2)
        metrics[f"pattern changed, % of {rows}"] = 100 * shift
        chance = _homogeneity(training.pattern_counts, census.pattern_counts)
        if shift >= settings.pattern_shift and chance < settings.significance / len(found):
            grown = int(np.argmax(now - before))
            kinds = [f"only {listing(each)} blank" if each else "no blank" for each in training.patterns]
            message = (
                f"The patterns of blanks have shifted: {percent(now[grown])} of the {census.n_rows:,} {rows} have "
                f"{[*kinds, 'a rare or new pattern'][grown]}, against {percent(before[grown])} in training."
            )
    return Check("pattern_drift", not message, message or "The patterns of blanks are steady.", False, metrics)


def _values(training: Census, found: Mapping[str, Census], settings: DriftSettings) -> Check:
    level = settings.significance / max(len(training.columns) * len(found), 1)
    metrics, faults = {}, {}
    for rows, census in found.items():
        for name, now in census.columns.items():
            before = training.columns[name]
            if not (sum(now.counts) and sum(before.counts)):
                continue
            index = metrics[f"psi of {name} in {rows}"] = stability_index(before.counts, now.counts)
            if index >= settings.psi and _homogeneity(before.counts, now.counts) < level:
                faults[name] = f"The values of {name} have drifted: PSI {index:.2f} in the {census.n_rows:,} {rows}."
    message = _joined(list(faults.values())) or "No column's values have drifted."
    largest = max(metrics.values(), default=0.0)
    return Check("value_drift", not faults, message, False, {"psi, largest": largest, **metrics})


def stability_index(before: Sequence[int], now: Sequence[int]) -> float:
    """The population stability index, sum((q - p) ln(q / p)). A bin that is empty on one side gets half a row."""
    counts = np.array([before, now], float)
    counts = counts[:, counts.any(axis=0)]
    p, q = np.maximum(counts, 0.5) / counts.sum(axis=1, keepdims=True)
    return float((q - p) @ np.log(q / p))


def _fisher(before: ColumnCensus, now: ColumnCensus) -> float:
    """The p-value of Fisher's exact test of equal missing shares: twice the smaller tail."""
    from scipy.stats import hypergeom

    holes = hypergeom(before.rows + now.rows, before.holes + now.holes, now.rows)
    return 2 * float(min(holes.cdf(now.holes), holes.sf(now.holes - 1)))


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
