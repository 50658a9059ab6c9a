"""The rules by which a simulation blanks cells."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError, listing, suggestion
from gapfit.expressions import unknown
from gapfit.models.grouping import determines
from gapfit.study.evaluation import Mechanism, SimulationSettings

_SHARE = 0.3
_OUTCOME_BANDS = 5

Blanker = Callable[[np.ndarray, np.ndarray, np.random.Generator], dict[str, np.ndarray]]
"""Draws each column's mask of blanks, for some positions among the complete rows and the draw that each came in."""


def independent_units(problem: Problem) -> np.ndarray | None:
    """Each row's code among the study's clusters or groups, whichever are fewer. None if it has neither."""
    response = problem.response()
    each = [pd.factorize(codes)[0] for codes in (response.cluster, response.group) if codes is not None]
    return min(each, key=np.max, default=None)


def plan_holes(problem: Problem, complete: np.ndarray, settings: SimulationSettings) -> tuple[Mechanism, Blanker, str]:
    """The mechanism, its rule for the rows in the mask `complete`, and the rule in words."""
    for name in settings.columns:
        if name not in problem.modelled:
            raise StudyError(
                f"The simulation cannot blank {name!r}, which the model does not read. "
                f"{suggestion(name, problem.modelled)}"
            )
    predictors, units = problem.formula.predictors, independent_units(problem)
    incomplete = [name for name in problem.incomplete if name == problem.outcome or name in predictors]
    columns = tuple(dict.fromkeys(settings.columns or incomplete or predictors[:1] or problem.modelled[:1]))
    has_holes = any(name in problem.incomplete for name in columns)
    mechanism = settings.mechanism or ("patterns" if has_holes and settings.share is None else "mar")
    if mechanism == "patterns":
        if not has_holes:
            raise StudyError(f"There are no holes in {listing(columns)} to copy. Choose mcar, mar or nmar.")
        like = f" of {'rows' if units is None else 'clusters'} with a like outcome" if problem.outcome else ""
        return mechanism, _own_patterns(problem, units, complete, columns), f"the table's own patterns{like}"

    share, table = settings.share or _SHARE, problem.table.take(complete)
    if mechanism == "mcar":
        chances, how = dict.fromkeys(columns, np.full(table.n_rows, share)), "completely at random"
    elif mechanism == "nmar":
        chances, how = {name: _chance(table[name], share) for name in columns}, "more often where the value is high"
    else:
        drivers = [name for name in (problem.outcome, *predictors) if name and name not in columns]
        if not drivers:
            raise StudyError("MAR holes depend on a column that stays complete. Name fewer in simulation.columns.")
        chances = dict.fromkeys(columns, _chance(table[drivers[0]], share))
        how = f"more often where {drivers[0]!r} is high"

    shared = [name for name in columns if units is not None and _is_of_clusters(table[name], units[complete])]
    how += f", and {listing(shared)} for whole clusters" if shared else ""

    def by_chance(rows: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        def blanks(chance: np.ndarray, together: np.ndarray) -> np.ndarray:
            return (rng.random(together.max() + 1) < np.bincount(together, chance) / np.bincount(together))[together]

        return {
            name: blanks(each[rows], draws if name in shared else np.arange(len(rows)))
            for name, each in chances.items()
        }

    return mechanism, by_chance, f"blanking {share:.0%} of {listing(columns)}, {how}"


def _is_of_clusters(values: np.ndarray, units: np.ndarray) -> bool:
    """Whether a column describes clusters, not rows. A hole in just one of a cluster's rows would then hide nothing."""
    return len(np.unique(units)) < len(units) and determines(units, pd.factorize(values)[0])


def _chance(values: np.ndarray, share: float) -> np.ndarray:
    """logistic(a + standardised value), with a such that the mean chance is `share`."""
    from scipy.optimize import brentq

    score = np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))
    low, high = logit(share) - score.max() - 1, logit(share) - score.min() + 1
    return expit(score + brentq(lambda a: expit(a + score).mean() - share, low, high))


def _own_patterns(
    problem: Problem, units: np.ndarray | None, complete: np.ndarray, columns: tuple[str, ...]
) -> Blanker:
    """A row takes the holes of a random row whose outcome is like its own. Rows with no outcome lend theirs to any.

    All the rows of a cluster take theirs from one cluster whose mean outcome is like its own, so holes that come
    together still do.
    """
    response = problem.response()
    patterns = {name: unknown(problem.table, name) for name in columns}
    band = response.y if response.levels else _bands(response.y)
    within = _Donors(np.zeros(len(band), np.intp) if units is None else units, band)
    means = None if units is None else pd.Series(response.y).groupby(units).transform("mean").to_numpy()
    between = None if means is None else _Donors(np.zeros(len(band), np.intp), _bands(means))
    positions = np.flatnonzero(complete)

    def by_pattern(rows: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        rows, pools = positions[rows], np.zeros(len(rows), np.intp)
        if units is not None and between is not None:
            firsts = np.unique(draws, return_index=True)[1]
            pools = units[between.draw(pools[firsts], rows[firsts], rng)][draws]
        donors = within.draw(pools, rows, rng)
        return {name: holes[donors] for name, holes in patterns.items()}

    return by_pattern


def _bands(values: np.ndarray) -> np.ndarray:
    """By mid-rank, so that a heap of zeros is a band of its own."""
    return np.ceil(pd.Series(values).rank(pct=True).to_numpy() * _OUTCOME_BANDS)


class _Donors:
    """Rows by their pool, and then by their band of the outcome, which is NaN where there is none."""

    def __init__(self, pools: np.ndarray, bands: np.ndarray) -> None:
        self.bands, self.width = bands, np.nanmax(bands) + 2
        keys = pools * self.width + np.nan_to_num(bands, nan=self.width - 1)
        self.order = np.argsort(keys, kind="stable")
        self.keys = keys[self.order]

    def draw(self, pools: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each row, one of the given pool: in its own band if the pool has any, or else in a band next to that."""
        start, unlabelled, stop = (
            np.searchsorted(self.keys, pools * self.width + k) for k in (0, self.width - 1, self.width)
        )
        first, end = (
            np.searchsorted(self.keys, pools * self.width + self.bands[rows], side) for side in ("left", "right")
        )
        anywhere = start + rng.integers(stop - start)
        alike = np.minimum(first + rng.integers(np.maximum(end - first, 1)), unlabelled - 1)
        return self.order[np.where(anywhere < unlabelled, alike, anywhere)]
