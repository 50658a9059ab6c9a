"""Follow several penalized fits of one matrix, such as a table's and its folds', from one penalty to the next.

Each takes proximal Newton steps (Lee, Sun and Saunders, 2014). Passes over the rows are what costs, so the fits
share them, and the information is computed again only when secant updates no longer keep it good enough.
"""

from collections.abc import Generator, Sequence

import numpy as np

from gapfit.errors import FitError
from gapfit.fitting.selection.quadratic import penalized_step, secant_update
from gapfit.fitting.selection.stack import Rows
from gapfit.models.deviance import Tangent

_SPARE_COLUMNS = 100  # in the working set, besides twice those that are not zero
_SLOW = 0.1  # the share of its gain that a step may leave for the next one, before the information is renewed
_STEPS, _HALVINGS = 500, 40
_ROUNDING = 1e-13

Trial = tuple[np.ndarray, Tangent, np.ndarray]
"""The linear predictor of all the matrix's rows, the deviance there, and its score for each coefficient."""


class Descent:
    """One fit: the minimum of deviance / (2 · weight) + l1 · Σ s |b| + l2 · Σ (s b)² / 2.

    Parameters
    ----------
    weight
        The rows' total.
    spread
        Each column's s. It is 0 for one that is free, and NaN for one that is held at zero.
    """

    eta: np.ndarray
    tangent: Tangent
    gradient: np.ndarray

    def __init__(self, x: np.ndarray, rows: Rows, weight: float, spread: np.ndarray, start: np.ndarray) -> None:
        self.x, self.rows, self.weight, self.params = x, rows, weight, start
        self.usable, self.spread = ~np.isnan(spread), np.nan_to_num(spread)
        self._working, self._outside = np.empty(0, np.intp), np.flatnonzero(self.usable)
        self._hessian, self._own_spread = np.empty((0, 0)), np.empty(0)
        self._is_started = False

    def steps(self, l1: float, l2: float, tolerance: float) -> Generator[np.ndarray, Trial, None]:
        """Yield coefficients to try, until no step would gain more than `tolerance`."""
        if not self._is_started:
            self._is_started = True
            self.eta, self.tangent, self.gradient = yield self.params
            if not np.isfinite(self.tangent.deviance):
                raise FitError("Without an intercept this link has nowhere to start. Add one, or use the log link.")
            self._renew(l1)
        previous, is_fresh = np.inf, False
        for _ in range(_STEPS):
            if len(outside := self._outside) and (np.abs(self.gradient[outside]) > l1 * self.spread[outside]).any():
                self._renew(l1)
            working, spread = self._working, self._own_spread
            start, gradient, linear, square = self.params[working], self.gradient[working], l1 * spread, l2 * spread**2
            target, gain = penalized_step(self._hessian, gradient, start, linear, square, tolerance / 100)
            if gain <= tolerance:
                return
            if gain > _SLOW * previous and not is_fresh:
                self._renew(l1)
                is_fresh = True
                continue
            before = self.tangent.deviance / (2 * self.weight) + np.abs(start) @ linear + start**2 @ square / 2
            for _ in range(_HALVINGS):
                params = self.params.copy()
                params[working] = target
                trial = yield params
                after = trial[1].deviance / (2 * self.weight) + np.abs(target) @ linear + target**2 @ square / 2
                if after <= before + _ROUNDING * abs(before):
                    break
                target = (start + target) / 2
            else:
                return  # what is left to gain is lost in rounding
            self.params, (self.eta, self.tangent, self.gradient) = params, trial
            if after >= before:  # only rounding is left
                return
            if not self.rows.deviance.is_quadratic:
                secant_update(self._hessian, target - start, gradient - self.gradient[working])
            previous, is_fresh = gain, False
        raise FitError("The penalized fit did not converge. Use the family's default link, or a larger penalty.")

    def information(self, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The information about some coefficients at the present ones."""
        return self.tangent.information(self.x.T[columns][:, self.rows.positions].T)

    def _renew(self, l1: float) -> None:
        """Choose the columns that are not zero or are nearest to leaving it, and compute their information."""
        needed = self.usable & ((self.params != 0) | (np.abs(self.gradient) >= l1 * self.spread))
        nearness = np.where(needed, np.inf, np.abs(self.gradient) / np.maximum(self.spread, 1e-300))
        order = np.argsort(-nearness, kind="stable")
        order, size = order[self.usable[order]], 2 * int(needed.sum()) + _SPARE_COLUMNS
        self._working, self._outside = np.sort(order[:size]), order[size:]
        self._own_spread = self.spread[self._working]
        whole = len(self._working) == len(self.params)
        self._hessian = self.information(slice(None) if whole else self._working) / self.weight


def descend(fits: Sequence[Descent], l1: float, l2: float, tolerance: float) -> None:
    """Bring fits of one matrix to their minima."""
    x, moving = fits[0].x, [(fit, fit.steps(l1, l2, tolerance)) for fit in fits]
    wanted = [next(steps, None) for _, steps in moving]
    while moving := [each for each, params in zip(moving, wanted, strict=True) if params is not None]:
        etas = np.array([params for params in wanted if params is not None]) @ x.T
        scores, tangents = np.zeros(etas.shape), []
        for (fit, _), eta, score in zip(moving, etas, scores, strict=True):
            tangents.append(fit.rows.deviance.at(eta[fit.rows.positions]))
            score[fit.rows.positions] = tangents[-1].score
        trials = zip(moving, etas, tangents, scores @ x, strict=True)
        wanted = [_send(steps, (eta, tangent, total / fit.weight)) for (fit, steps), eta, tangent, total in trials]


def _send(steps: Generator[np.ndarray, Trial, None], trial: Trial) -> np.ndarray | None:
    try:
        return steps.send(trial)
    except StopIteration:
        return None
