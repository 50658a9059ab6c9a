"""The exact minimum of the check loss: a primal-dual interior point method, then a step to the vertex.

The dual problem is to maximise y @ a subject to Z.T @ a = (1 − tau) Z.T @ w and 0 ≤ a ≤ w. It is solved with
Mehrotra's predictor and corrector (Portnoy and Koenker 1997), at one weighted Gram matrix an iteration.
"""

import numpy as np
from numba import njit

from gapfit.core.linalg import ALIAS_TOLERANCE, ordered_cholesky, solve_kept
from gapfit.errors import FitError
from gapfit.models.columns import Columns

_ITERATIONS = 300
_GAP = 1e-12
_STEP_SHARE = 0.9995  # how far a step may go towards the nearest bound


def check_loss(residual: np.ndarray, tau: float) -> np.ndarray:
    """residual · (tau − [residual < 0])."""
    return residual * (tau - (residual < 0))


def minimize_check_loss(
    columns: Columns, y: np.ndarray, weights: np.ndarray, tau: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Minimise `weights @ check_loss(y − Z @ params, tau)`, for weights whose mean is 1.

    Returns the coefficients, each row's weighted subgradient, and whether the minimum is unique.
    """
    params = columns.regress(y)
    residual = y - columns.times(params)
    unit = np.abs(residual).mean()
    if unit <= 1e-14 * np.abs(y).mean():
        return params, np.zeros(len(y)), True
    change, state = _interior_point(columns, residual / unit, weights, tau)
    params = params + change * unit

    # The rows that the fit passes through are those whose dual value is still away from both of its bounds.
    a, slack, over, under = state
    through = np.minimum(a, slack) > (over + under) * weights
    unique = len(ordered_cholesky(columns.gram(through * 1.0), ALIAS_TOLERANCE)[1]) == columns.size
    residual = y - columns.times(params)
    closeness = through / (over / slack + under / a)
    step = solve_kept(ordered_cholesky(columns.gram(closeness), 1e-15), columns.project(closeness * residual))
    if weights @ (check_loss(residual - columns.times(step), tau) - check_loss(residual, tau)) <= 0:
        params += step
    return params, a - (1 - tau) * weights, unique


def _interior_point(columns: Columns, y: np.ndarray, weights: np.ndarray, tau: float) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and the state: the dual values a, their slack w − a, and the residuals' two parts."""
    state = np.array([(1 - tau) * weights, tau * weights, np.maximum(y, 0) + 0.5, np.maximum(-y, 0) + 0.5])
    a, slack, over, under = state
    params, target, n = np.zeros(columns.size), columns.project(a), len(y)
    moves = np.zeros((3, n))
    for _ in range(_ITERATIONS):
        gap = a @ under + slack @ over
        if gap < _GAP * (tau * weights @ over + (1 - tau) * weights @ under) + 1e-16 * n:
            return params, state
        closeness = 1 / (over / slack + under / a)
        factored = ordered_cholesky(columns.gram(closeness), 1e-15)
        aim = 0.0
        moves[:] = 0
        for _ in ("predictor", "corrector"):
            pull = _pull(state, moves, aim)
            step = solve_kept(factored, columns.project(closeness * pull + a) - target)
            dual, primal, reached = _move(state, moves, aim, closeness * (pull - columns.times(step)))
            aim = (reached / gap) ** 3 * gap / (2 * n)
        params += primal * step
        a += dual * moves[0]
        slack -= dual * moves[0]
        state[2:] += primal * moves[1:]
    raise FitError("The quantile regression did not converge. Remove terms that nearly repeat one another.")


@njit(cache=True, nogil=True, error_model="numpy")
def _pull(state: np.ndarray, moves: np.ndarray, aim: float) -> np.ndarray:
    """The working response of a step after which each product a · under and slack · over would be `aim`."""
    a, slack, over, under = state[0], state[1], state[2], state[3]
    return over - under + (aim - moves[0] * moves[2]) / a - (aim + moves[0] * moves[1]) / slack


@njit(cache=True, nogil=True, error_model="numpy")
def _move(state: np.ndarray, moves: np.ndarray, aim: float, of_a: np.ndarray) -> tuple[float, float, float]:
    """Replace `moves` by the changes in a, over and under. Return the two step lengths and the duality gap then."""
    a, slack, over, under = state[0], state[1], state[2], state[3]
    dual = primal = _STEP_SHARE
    for i, change in enumerate(of_a):
        of_over = (aim + moves[0, i] * moves[1, i] + over[i] * change) / slack[i] - over[i]
        of_under = (aim - moves[0, i] * moves[2, i] - under[i] * change) / a[i] - under[i]
        moves[0, i], moves[1, i], moves[2, i] = change, of_over, of_under
        dual = max(dual, -change / a[i], change / slack[i])
        primal = max(primal, -of_over / over[i], -of_under / under[i])
    dual, primal, gap = _STEP_SHARE / dual, _STEP_SHARE / primal, 0.0
    for i, change in enumerate(of_a):
        gap += (a[i] + dual * change) * (under[i] + primal * moves[2, i])
        gap += (slack[i] - dual * change) * (over[i] + primal * moves[1, i])
    return dual, primal, gap
