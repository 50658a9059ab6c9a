"""How much a hole in a new row hides of its prediction, judged from training rows in which those cells are seen."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from gapfit.design.new_rows import NewRows
from gapfit.effects.fitted import Fitted
from gapfit.scoring.conditional import DesignMoments
from gapfit.table import Table

_SAMPLE, _FEWEST = 2_000, 20


class Holes:
    """Cells are hidden in training rows, and filled with their means given the rest of the row, as a scorer does.

    The errors that this makes in the linear predictors give a variance. The few largest are pulled in first, since a
    spline's value at one wild row would else decide it. If the errors have heavy tails, it is raised until a normal
    interval holds the study's `level` of them.
    """

    def __init__(self, model: Fitted) -> None:
        self.model = model
        self._by_pattern: dict[bytes, np.ndarray] = {}

    def spread(self, table: Table, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a hole or a new level, and the mean square error of `x`'s fills, shape (rows, E, E)."""
        rows, equations = NewRows(self.model.coding, table), self._slopes.shape[1]
        if not any(len(each.rows) for each in rows.unresolved.values()):
            return np.empty(0, np.intp), np.empty((0, equations, equations))
        expected = rows.matrix(leave_open=True)
        holed = np.flatnonzero(np.isnan(expected).any(axis=1))
        expected, holes = expected[holed], np.isnan(expected[holed])
        self._moments.fill(expected)
        away = (x[holed] - expected) @ self._slopes  # not zero where the fills are constants
        spread, order = away[:, :, None] * away[:, None], np.lexsort(np.packbits(holes, axis=1).T)
        for own in np.split(order, np.flatnonzero(np.diff(holes[order], axis=0).any(axis=1)) + 1) if len(order) else ():
            if (key := holes[own[0]].tobytes()) not in self._by_pattern:
                self._by_pattern[key] = self._of_pattern(np.flatnonzero(holes[own[0]]))
            spread[own] += self._by_pattern[key]
        return holed, spread

    def _of_pattern(self, cells: np.ndarray) -> np.ndarray:
        (scores, blank), level = self._sample, self.model.study.level
        seen = ~blank[:, cells].any(axis=1)
        scores = scores[:, cells][seen] if seen.sum() >= _FEWEST else scores[:, cells]
        residuals = scores @ np.linalg.inv(self._moments.precision[np.ix_(cells, cells)])
        errors, places = residuals @ self._slopes[cells], self.model.predictors[0].positions[:, cells]
        # The coefficients of those cells are themselves uncertain.
        doubts = np.array([((residuals @ self._covariance[np.ix_(k, k)]) * residuals).sum(axis=1) for k in places]).T
        squares = (errors**2 + doubts).sum(axis=1)
        held, most = np.quantile(squares, [level, 1 - (1 - level) / 5])
        weights = np.divide(most, squares, out=np.ones(len(squares)), where=squares > most) / len(squares)
        spread = errors.T @ (errors * weights[:, None]) + np.diag(weights @ doubts)
        return spread * max(1, held / ndtri((1 + level) / 2) ** 2 / (spread.trace() or 1))

    @cached_property
    def _slopes(self) -> np.ndarray:
        return np.mean([predictor.slopes for predictor in self.model.predictors], axis=0)

    @cached_property
    def _covariance(self) -> np.ndarray:
        each = [estimate.covariance for estimate in self.model.estimates]
        return (
            np.mean(each, axis=0)
            if self.model.fits.has_intervals
            else np.zeros((len(self.model.estimates[0].params),) * 2)
        )

    @cached_property
    def _moments(self) -> DesignMoments:
        model = self.model
        return model.scorer.moments or DesignMoments.learn([model.coding.matrix(next(model.tables()))])

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some training rows less the mean, times the precision P, and the mask of their own holes.

        For any cells u, a row's residual is its entries there times the inverse of P_uu.
        """
        model = self.model
        design = NewRows(model.coding, model.problem.table.take(model.spaced(_SAMPLE))).matrix(leave_open=True)
        blank = np.isnan(design)
        self._moments.fill(design)
        return np.asfortranarray((design - self._moments.mean) @ self._moments.precision), np.asfortranarray(blank)
