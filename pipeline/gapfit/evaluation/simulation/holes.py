"""The rules by which a simulation blanks cells."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError, listing, suggestion
from gapfit.expressions import unknown
from gapfit.study.evaluation import Mechanism, SimulationSettings

_SHARE = 0.3
_OUTCOME_BANDS = 5

Blanker = Callable[[np.ndarray, np.random.Generator], dict[str, np.ndarray]]
"""Draws each column's mask of blanks, for some positions among the complete rows."""


def plan_holes(problem: Problem, complete: np.ndarray, settings: SimulationSettings) -> tuple[Mechanism, Blanker, str]:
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

    def by_chance(rows: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: rng.random(len(rows)) < chance[rows] for name, chance in chances.items()}

    return mechanism, by_chance, f"blanking {share:.0%} of {listing(columns)}, {how}"


def _chance(values: np.ndarray, share: float) -> np.ndarray:
    """logistic(a + standardised value), with a such that the mean chance is `share`."""
    from scipy.optimize import brentq

    score = np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))
    low, high = logit(share) - score.max() - 1, logit(share) - score.min() + 1
    return expit(score + brentq(lambda a: expit(a + score).mean() - share, low, high))


def _own_patterns(problem: Problem, complete: np.ndarray, columns: tuple[str, ...]) -> Blanker:
    """A row takes the holes of a random row whose outcome is like its own. Rows with no outcome lend theirs to any."""
    response = problem.response()
    band = response.y
    if not response.levels:  # by mid-rank, so that a heap of zeros is a band of its own
        band = np.ceil(pd.Series(band).rank(pct=True).to_numpy() * _OUTCOME_BANDS)
    order = np.argsort(band, kind="stable")
    first, end = (np.searchsorted(band[order], band[complete], side=side) for side in ("left", "right"))
    patterns = {name: unknown(problem.table, name)[order] for name in columns}
    labelled = int(problem.has_outcome.sum())  # in `order`, the rows with no outcome come after these

    def by_pattern(rows: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        anywhere = rng.integers(len(order), size=len(rows))
        donors = np.where(anywhere < labelled, first[rows] + rng.integers(end[rows] - first[rows]), anywhere)
        return {name: holes[donors] for name, holes in patterns.items()}

    return by_pattern
