"""When a share of rows has shifted: by a lot, beyond chance, and not to where the newest training rows already were."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gapfit.core.formats import number, percent
from gapfit.publishing.baseline import Baseline, ColumnBaseline
from gapfit.table import Column

FEWEST_CELLS = 10
"""A shift of fewer cells is a few odd rows, which scoring flags, however rare such rows were in training."""

_SECOND_LOOK = 0.01  # the level of the tests against the newest rows, which can only excuse a shift
_ORDINARY = 0.25  # the part of a threshold that is taken for granted
_ROUNDING = 1e-12


class Share(NamedTuple):
    """Some rows out of a total."""

    some: int
    total: int

    @property
    def value(self) -> float:
        """From 0 to 1."""
        return self.some / max(self.total, 1)


@dataclass(frozen=True)
class Size:
    """A large shift: of `points` either way, or by a factor in the `odds` and a `rise` or `fall` of so much."""

    points: float = np.inf
    rise: float = np.inf
    fall: float = np.inf
    cells: int = FEWEST_CELLS
    odds: float = 4.0  # from 9% to 28%, or from 20% to 6%: a recession that doubles or trebles a rate stays below it

    def shifted(self, before: Share, now: Share, level: float) -> bool:
        """Whether the shift is both large and significant."""
        change = abs(now.value - before.value) + _ROUNDING
        odds = sorted(max(share.value, _ROUNDING) / max(1 - share.value, _ROUNDING) for share in (before, now))
        if odds[1] < self.odds * odds[0] or change < (self.rise if now.value > before.value else self.fall):
            if change < self.points:
                return False
            # In a small batch, chance on top of some ordinary drift would often reach the threshold.
            drifted = before.value + np.sign(now.value - before.value) * self.points * _ORDINARY
            before = Share(round(drifted * before.total), before.total)
        return change * now.total >= self.cells and fisher(before, now) < level


STRAYS = Size(rise=0.001, cells=3, odds=10)
"""Numbers beyond the fences are so rare in training that a few of them tell."""

Shares = Callable[[ColumnBaseline], dict[str, Share]]
"""Kinds of rows, each named to follow "The column is"."""


@dataclass(frozen=True)
class Reference:
    """The counts of a version's training `rows`, and of those that were `newest` among them."""

    rows: Baseline
    newest: Baseline | None = None
    where: str = "in training"

    def shift(self, name: str, found: ColumnBaseline, rows: str, shares: Shares, size: Size, level: float) -> str:
        """A sentence on the largest shift among a column's shares, if there is one. They divide `level` among them."""
        before, now = shares(self.rows.columns[name]), shares(found)
        newest = shares(self.newest.columns[name]) if self.newest else before
        for kind in sorted(now, key=lambda kind: -abs(now[kind].value - before[kind].value)):
            old, led, new = before[kind], newest[kind], now[kind]
            if not size.shifted(old, new, level / len(now)):
                continue
            way = new.value - old.value
            begun = (led.value - old.value) * way > 0 and fisher(old, led) < _SECOND_LOOK
            if not begun or ((new.value - led.value) * way > 0 and size.shifted(led, new, _SECOND_LOOK)):
                return (
                    f"{name} is {kind} in {percent(new.value)} of the {new.total:,} {rows}, "
                    f"against {percent(old.value)} {self.where}."
                )
        return ""


def holes(counts: ColumnBaseline) -> dict[str, Share]:
    """The missing share."""
    return {"missing": Share(counts.holes, counts.rows)}


def strays(column: Column, counts: ColumnBaseline) -> dict[str, Share]:
    """The shares of a column's values that are beyond each of its fences."""
    below = "not 0 but below" if counts.zero_is_usual else "below"
    sides = zip([*[below] * (len(counts.fences) - 1), "above"], counts.fences, counts.strays, strict=False)
    return {f"{side} {_shown(column, fence)}": Share(some, sum(counts.counts)) for side, fence, some in sides}


def spread(column: Column, counts: ColumnBaseline) -> dict[str, Share]:
    """The shares of a column's values that are above each training decile, or that have each training level."""
    total = sum(counts.counts)
    if not column.is_numeric:
        return {repr(level): Share(some, total) for level, some in zip(column.levels, counts.counts, strict=False)}
    above = (Share(sum(counts.counts[k + 1 :]), total) for k in range(len(counts.cuts)))
    return {f"above {_shown(column, cut)}": share for cut, share in zip(counts.cuts, above, strict=True)}


def crowding(column: Column, counts: ColumnBaseline) -> dict[str, Share]:
    """The shares of a column's numbers that are in each bin between the training deciles."""
    ends = [_shown(column, cut) for cut in counts.cuts]
    bins = [f"at most {ends[0]}", *(f"over {a} and at most {b}" for a, b in pairwise(ends)), f"over {ends[-1]}"]
    return {kind: Share(some, sum(counts.counts)) for kind, some in zip(bins, counts.counts, strict=True)}


def fisher(before: Share, now: Share) -> float:
    """The p-value of Fisher's exact test that two shares are equal: twice the smaller tail."""
    from scipy.stats import hypergeom

    some = hypergeom(before.total + now.total, before.some + now.some, now.total)
    return 2 * float(min(some.cdf(now.some), some.sf(now.some - 1)))


def _shown(column: Column, value: float) -> str:
    return str(np.datetime64(int(value), "D")) if column.time == "date" else number(value)
