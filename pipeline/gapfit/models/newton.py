"""Newton's method for a log-likelihood whose maximum may lie at infinity.

Near a finite maximum the information matrix settles. Under separation the log-likelihood settles too, but the
information along the diverging directions keeps shrinking by a constant factor at every step. That ratio is
free of units, of the family, and of how strong or rare an effect is, so it is what is tested.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapfit.core.linalg import cholesky_solve, ordered_cholesky, solve_kept
from gapfit.errors import FitError

# Newton decrements (twice the gain that a step promises), for each row.
_SETTLING, _SETTLED, _CONVERGED = 1e-8, 1e-12, 1e-17
_SINGULAR = 1e-13
_VANISHED = 0.1
_STILL, _PATIENCE = 1e-3, 10
_WARM_STEPS, _COLD_STEPS, _HALVINGS = 15, 200, 60
_FIRST_REACH = 8.0


class Point(NamedTuple):
    """A log-likelihood at some parameters. The costly parts are computed only if they are asked for.

    `loglik` is of the order of the number of rows, and is not finite where the parameters are impossible.
    `derivatives()` gives the gradient and the information; `scores(rows)` those rows' own gradients,
    which only robust errors need.
    """

    loglik: float
    derivatives: Callable[[], tuple[np.ndarray, np.ndarray]]
    scores: Callable[[slice], np.ndarray] | None = None


@dataclass(frozen=True)
class Optimum:
    """A maximum, or a point so far along the way to one at infinity that nothing else still moves.

    `inverse` inverts the information in the directions that have any. The columns of `diverging` span the
    other directions, each as long as its (enormous) standard error.
    """

    params: np.ndarray
    point: Point
    inverse: np.ndarray
    diverging: np.ndarray


def maximize(
    at: Callable[[np.ndarray], Point],
    rows: int,
    cold: np.ndarray,
    warm: np.ndarray | None = None,
    predictors: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Optimum:
    """Maximise `at` from the start `warm`. If that does not soon reach a finite maximum, start again from `cold`.

    `predictors` is the linear map from parameters to the rows' log-odds or log-rates. It is used to shorten
    steps that would throw a small group of rows far into a tail, where Newton's method is lost.
    """
    with np.errstate(all="ignore"):
        found = None if warm is None else _newton_steps(at, rows, warm, predictors, _WARM_STEPS)
        if found is None or found.diverging.size:
            found = _newton_steps(at, rows, cold, predictors, _COLD_STEPS)
    if found is None:
        raise FitError(
            "The fit did not converge: the likelihood has no maximum among the values that the model allows. "
            "Use the family's default link, remove terms that predict the outcome exactly, or merge rare levels."
        )
    return found


def _newton_steps(
    at: Callable[[np.ndarray], Point],
    rows: int,
    start: np.ndarray,
    predictors: Callable[[np.ndarray], np.ndarray] | None,
    steps: int,
) -> Optimum | None:
    size = rows + 100
    params, point, earlier, previous = start, at(start), None, np.inf
    patience = _PATIENCE
    if not np.isfinite(point.loglik):
        return None
    for _ in range(steps):
        gradient, information = point.derivatives()
        if not np.isfinite(information).all():
            return None
        factor, kept = ordered_cholesky(information, _SINGULAR)
        step = solve_kept((factor, kept), gradient)
        decrement, singular = gradient @ step, len(kept) < len(params)
        if earlier is None or decrement > _SETTLING * size:
            earlier = information
        if decrement < _SETTLED * size:
            # Rows whose likelihood is already 1 can still be on the move, with nothing to show in the decrement.
            moving = predictors is not None and patience > 0 and np.abs(predictors(step)).max() > _STILL
            patience -= 1
            if decrement < _CONVERGED * size and not (singular or moving):
                inverse = cholesky_solve(factor, np.eye(len(kept)))
                return Optimum(params + step, point, inverse, np.empty((len(kept), 0)))
            if singular or moving or decrement > 0.01 * previous:
                inverse, diverging = _split_directions(information, earlier)
                if diverging.size:
                    return Optimum(params, point, inverse, diverging)
        if predictors is not None and decrement > 1:
            reach = _FIRST_REACH + np.abs(predictors(params - start))
            step /= max(1.0, (np.abs(predictors(step)) / reach).max())
        for _ in range(_HALVINGS):
            trial = at(params + step)
            if np.isfinite(trial.loglik) and trial.loglik >= point.loglik - _SETTLED * size:
                break
            step /= 2
        else:
            return None
        params, point, previous = params + step, trial, decrement
    return None


def _split_directions(information: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Optimum.inverse` and `Optimum.diverging`, from the share of its earlier information that each has kept."""
    unit = 1 / np.sqrt(np.maximum(np.maximum(earlier.diagonal(), information.diagonal()), 1e-200))
    scale = np.outer(unit, unit)
    values, axes = np.linalg.eigh(earlier * scale)
    # The floor counts as vanished whatever was already lost in rounding.
    axes /= np.sqrt(np.maximum(values, 100 * _SINGULAR))
    shares, turn = np.linalg.eigh(axes.T @ (information * scale) @ axes)
    directions = axes @ turn * unit[:, None] / np.sqrt(np.maximum(shares, 1e-8))
    finite = directions[:, shares >= _VANISHED]
    return finite @ finite.T, directions[:, shares < _VANISHED]
