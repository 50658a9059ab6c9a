"""The rules by which a simulation blanks cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError, listing, suggestion
from gapfit.expressions import unknown
from gapfit.study.evaluation import Mechanism, SimulationSettings

_SHARE = 0.3
_OUTCOME_BANDS = 5


@dataclass(frozen=True)
class ByChance:
    """Each column's chance of a blank in each complete row, shape (n,). Cells are blanked independently."""

    chances: dict[str, np.ndarray]

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Each column's mask of blanks, for some of the complete rows."""
        return {name: rng.random(len(rows)) < chance[rows] for name, chance in self.chances.items()}


@dataclass(frozen=True)
class ByPattern:
    """A row takes the holes of a random row of the whole table whose outcome is like its own.

    `patterns` has the masks of the table's rows in order of their outcome's band; the rows with no outcome come
    after `labelled`, and lend their holes to any band. Complete row i draws among `count[i]` rows from `first[i]`.
    """

    patterns: dict[str, np.ndarray]
    first: np.ndarray
    count: np.ndarray
    labelled: int

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """See `ByChance.draw`."""
        anywhere = rng.integers(len(next(iter(self.patterns.values()))), size=len(rows))
        donors = np.where(anywhere < self.labelled, self.first[rows] + rng.integers(self.count[rows]), anywhere)
        return {name: holes[donors] for name, holes in self.patterns.items()}


def plan_holes(
    problem: Problem, complete: np.ndarray, settings: SimulationSettings
) -> tuple[Mechanism, ByChance | ByPattern, str]:
    """The mechanism, its rule for the rows in the mask `complete`, and the rule in words."""
    for name in settings.columns:
        if name not in problem.modelled:
            raise StudyError(
                f"The simulation cannot blank {name!r}, which the model does not read. "
                f"{suggestion(name, problem.modelled)}"
            )
    predictors = problem.formula.predictors
    incomplete = [name for name in problem.incomplete if name == problem.outcome or name in predictors]
    columns = tuple(dict.fromkeys(settings.columns or incomplete or predictors[:1] or problem.modelled[:1]))
    has_holes = any(name in problem.incomplete for name in columns)
    mechanism = settings.mechanism or ("patterns" if has_holes and settings.share is None else "mar")
    if mechanism == "patterns":
        if not has_holes:
            raise StudyError(f"There are no holes in {listing(columns)} to copy. Choose mcar, mar or nmar.")
        like = " of rows with a like outcome" if problem.outcome else ""
        return mechanism, _own_patterns(problem, complete, columns), f"the table's own patterns{like}"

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
    return mechanism, ByChance(chances), f"blanking {share:.0%} of {listing(columns)}, {how}"


def _chance(values: np.ndarray, share: float) -> np.ndarray:
    """logistic(a + standardised value), with a such that the mean chance is `share`."""
    from scipy.optimize import brentq

    score = np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))
    low, high = logit(share) - score.max() - 1, logit(share) - score.min() + 1
    return expit(score + brentq(lambda a: expit(a + score).mean() - share, low, high))


def _own_patterns(problem: Problem, complete: np.ndarray, columns: tuple[str, ...]) -> ByPattern:
    response = problem.response()
    band = response.y
    if not response.levels:  # by mid-rank, so that a heap of zeros is a band of its own
        band = np.ceil(pd.Series(band).rank(pct=True).to_numpy() * _OUTCOME_BANDS)
    order = np.argsort(band, kind="stable")
    first, end = (np.searchsorted(band[order], band[complete], side=side) for side in ("left", "right"))
    patterns = {name: unknown(problem.table, name)[order] for name in columns}
    return ByPattern(patterns, first, end - first, int(problem.has_outcome.sum()))
