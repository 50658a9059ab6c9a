"""The linear mixed model by restricted maximum likelihood (Patterson and Thompson 1971)."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gapfit.core.linalg import invert
from gapfit.errors import FitError
from gapfit.models.mixed.search import climb
from gapfit.models.mixed.solution import START, Solution, require_identified
from gapfit.models.mixed.sums import GroupedRows, Marginal, Sums, by_entry


@dataclass(frozen=True)
class _Moments:
    """All that the likelihood needs of the rows. `spare` is their number less that of the fixed effects."""

    sums: Sums
    zy: np.ndarray
    xy: np.ndarray
    yy: float
    spare: int


class _Restricted:
    """The restricted likelihood at one covariance, with the fixed effects and the dispersion at their best."""

    def __init__(self, moments: _Moments, _: np.ndarray, covariance: np.ndarray) -> None:
        self.covariance, self.spare = covariance, moments.spare
        marginal = self.marginal = Marginal(moments.sums, covariance)
        zy = np.einsum("gab,gb->ga", marginal.shrink, moments.zy)
        xy = moments.xy - np.tensordot(zy @ covariance, moments.sums.zx, 2)
        self.coefficients = marginal.inverse @ xy
        squares = moments.yy - np.vdot(zy @ covariance, moments.zy) - xy @ self.coefficients
        if not squares > 1e-11 * moments.yy:
            raise FitError(
                "The outcome does not vary within groups, other than as the terms predict exactly, so a mixed model "
                "has no residual variance. Fit one row for each group, without the random term."
            )
        self.dispersion = squares / self.spare
        self.pull = zy - marginal.zx @ self.coefficients
        self.left = (marginal.precision - marginal.absorbed).sum(axis=0)
        self.gradient = by_entry(self.pull.T @ self.pull / self.dispersion - self.left) / 2
        determinants = np.log(np.linalg.det(marginal.inflation)).sum() + np.linalg.slogdet(marginal.xx)[1]
        self.loglik = -(determinants + self.spare * (1 + np.log(2 * np.pi * self.dispersion))) / 2

    @cached_property
    def joint_information(self) -> np.ndarray:
        """About the covariance's entries and the log of the dispersion."""
        shared = by_entry(self.left) / 2
        return np.block([[self.marginal.information, shared[:, None]], [shared, self.spare / 2]])

    def information(self) -> np.ndarray:
        joint = self.joint_information
        return joint[:-1, :-1] - np.outer(joint[-1, :-1], joint[-1, :-1]) / joint[-1, -1]


def fit_reml(rows: GroupedRows, y: np.ndarray, weights: np.ndarray, least_squares: np.ndarray) -> Solution:
    """Fit with variance `weights` whose mean is 1. The `least_squares` fit is taken out first, to keep the digits."""
    columns, groups = rows.columns, len(np.unique(rows.codes))
    residual = y - columns.times(least_squares)
    score = weights * residual
    zy = rows.total(rows.z, score[:, None])[:, :, 0]
    at = partial(
        _Restricted, _Moments(rows.sums(weights), zy, columns.project(score), score @ residual, len(y) - columns.size)
    )
    nothing, start = np.empty(0), START * np.eye(rows.z.shape[1])
    first = at(nothing, start)
    require_identified(first.information(), first.marginal)
    with np.errstate(all="ignore"):
        best = climb(at, nothing, start, groups / len(y), groups)
    effects, uncertainty = best.pull @ best.covariance, invert(best.joint_information)

    def influence() -> np.ndarray:
        within = residual - columns.times(best.coefficients) - rows.spread(effects)
        return rows.total((weights * within)[:, None])[:, 0] @ best.marginal.inverse

    return Solution(
        coefficients=least_squares + best.coefficients,
        inverse=best.dispersion * best.marginal.inverse,
        covariance=best.covariance,
        dispersion=best.dispersion,
        uncertainty=uncertainty,
        restricted=uncertainty,
        shortfall=np.zeros(len(uncertainty)),
        effects=effects,
        marginal=best.marginal,
        loglik=best.loglik + np.log(weights).sum() / 2,
        influence=influence,
    )
