"""Data augmentation (Tanner and Wong, 1987; Schafer, 1997, 5.4): draw the holes, then the parameters, in turn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gapfit.core.records import Array
from gapfit.normal.estimation import Solution
from gapfit.normal.kernels import draw
from gapfit.normal.model import FLOOR, Parameters
from gapfit.normal.patterns import Patterns

_POWER_STEPS = 12
_NUDGE = 0.05


def convergence_rate(solution: Solution, rng: np.random.Generator) -> float:
    """EM's rate, by power iteration: the worst fraction of missing information, and a chain's autocorrelation."""
    likelihood, mode = solution.likelihood, solution.parameters
    rank, root = len(mode.slopes), (mode.axes * np.sqrt(mode.variances)).T
    home = likelihood.step(mode)[0].stacked
    noise = rng.standard_normal(home.shape) @ root
    change = np.vstack([noise[:rank], root.T @ noise[rank:] + noise[rank:].T @ root])
    size = np.linalg.norm(mode.relative(change))
    for step in range(_POWER_STEPS):
        nudge = change * (_NUDGE / size)
        change = likelihood.step(Parameters.unstack(mode.stacked + nudge))[0].stacked - home
        if not step:
            change -= nudge  # removes the directions that the data say nothing about, in which no wait would help
        if (size := np.linalg.norm(mode.relative(change))) < 1e-9:
            break
    return float(max(size / _NUDGE, likelihood.patterns.holes.max() / likelihood.total))


@dataclass(frozen=True)
class ChainDraws:
    """What one chain drew, in standard units.

    Attributes
    ----------
    fills
        For each column of y, its draws in the order of `Patterns.hole_rows`. A run of indicators has them under
        its last column, as level numbers in which the reference comes last.
    sums, squares
        Of each column's draws at each step, shape (steps, q).
    """

    fills: list[Array]
    sums: Array
    squares: Array


@dataclass(frozen=True)
class Sampler:
    """Runs chains from the mode. `sizes`, `low` and `high` describe the columns of y, as in `kernels.draw`.

    A level is drawn with its probability under discriminant analysis: its share times the normal likelihood of
    the row's other values, given its indicators. Bounds apply to the last draw alone, since truncated values
    would pull the parameters of an untruncated model away from the data.
    """

    data: Patterns
    solution: Solution
    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @cached_property
    def _runs(self) -> list[slice]:
        return [slice(j + 1 - self.sizes[j], j + 1) for j in np.flatnonzero(self.sizes)]

    def run(self, steps: int, rng: np.random.Generator) -> ChainDraws:
        """Take `steps` steps on the solution's condensed rows, then fill the real ones."""
        likelihood, sizes, fixed = self.solution.likelihood, self.sizes, self.data.fixed
        low, high, drawn = np.full(len(sizes), -np.inf), np.full(len(sizes), np.inf), self.data.holes.copy()
        for run in self._runs:
            low[run], high[run], drawn[run][:-1] = self.low[run], self.high[run], 0
        fills, ends = np.empty(drawn.sum()), np.cumsum(drawn)

        def impute(data: Patterns, state: tuple[np.ndarray, ...], low: np.ndarray, high: np.ndarray) -> np.ndarray:
            slopes, covariance, whitener = state
            precision, odds = likelihood.precision(slopes, whitener), self._log_odds(slopes, covariance)
            layout = data.rows, data.starts, data.counts, data.missing
            return draw(*layout, precision, sizes, low, high, odds, rng, fills, ends - drawn)

        mode = self.solution.parameters
        state: tuple[np.ndarray, ...] = mode.slopes, mode.covariance, mode.whitener
        sums, squares = np.empty((2, steps, len(sizes)))
        for step in range(steps):
            cross = impute(likelihood.patterns, state, low, high)
            sums[step], squares[step] = cross[:, 0], 2 * cross.diagonal(fixed)
            state = self._draw_parameters(self.data.with_fills(cross), rng)
        impute(self.data, state, self.low, self.high)
        return ChainDraws(np.split(fills, ends[:-1]), sums, squares)

    def _draw_parameters(self, gram: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The P-step: an inverse Wishart covariance by Bartlett's factor, then normal slopes."""
        likelihood = self.solution.likelihood
        slopes, covariance = likelihood.regress(gram)
        q, total = len(covariance), likelihood.total
        df = total - np.count_nonzero(likelihood.prior.gram.diagonal()[likelihood.kept] == 0)
        bartlett = np.tril(rng.standard_normal((q, q)))
        bartlett.flat[:: q + 1] = np.sqrt(rng.chisquare(df - np.arange(q)))
        scatter = lapack.dpotrf(total * (covariance + FLOOR * np.eye(q)))[0]
        root = lapack.dtrtri(bartlett, lower=True)[0] @ scatter
        slopes += rng.standard_normal(slopes.shape) @ root / np.sqrt(total)
        return slopes, root.T @ root, lapack.dtrtri(scatter)[0] @ bartlett

    def _log_odds(self, slopes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The log of each level's share over the normal density of its indicators, less that of the reference."""
        likelihood, odds = self.solution.likelihood, np.zeros(len(self.sizes))
        for run in self._runs:
            offset, step = self.low[run] - likelihood.basis[0, 0] * slopes[0, run], self.high[run] - self.low[run]
            inverse = np.linalg.inv(covariance[run, run] + slopes[1:, run].T @ slopes[1:, run])
            shares, least = -offset / step, 0.1 / likelihood.total
            odds[run] = np.log(np.maximum(shares, least) / max(1 - shares.sum(), least))
            odds[run] += step * (inverse @ offset + step * inverse.diagonal() / 2)
        return odds
