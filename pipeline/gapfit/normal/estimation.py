"""Maximum-likelihood moments of the multivariate normal with holes (Little and Rubin, 2002, chapters 7 and 11)."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from gapfit.core.linalg import ALIAS_TOLERANCE, ordered_cholesky, solve_kept
from gapfit.core.workers import one_blas_thread
from gapfit.errors import DataError
from gapfit.normal.kernels import fill_means
from gapfit.normal.model import SINGULAR, Likelihood, Parameters, Prior
from gapfit.normal.patterns import Patterns

MAX_ITERATIONS = 1_000
TOLERANCE = 1e-9

_HISTORY = 11


@dataclass(frozen=True)
class NormalFit:
    """Maximum-likelihood moments, with divisor n.

    Attributes
    ----------
    mean, covariance
        Shapes (p,) and (p, p). A column with no value has mean NaN and variance 0.
    loglik
        The observed-data log-likelihood, without constant columns and aliased complete ones. NaN if it has no
        maximum: if `ridge` was needed, or if a column with holes is an exact function of others.
    iterations
        Steps of EM; 0 where the closed form applies.
    ridge
        If there were too few rows for the columns, the weight in rows of the ridge prior that was added.
    """

    mean: np.ndarray
    covariance: np.ndarray
    loglik: float
    iterations: int
    converged: bool
    ridge: float = 0.0


@dataclass(frozen=True)
class Solution:
    """The maximum, in standard units. `iterations`, `converged` and `ridge` are as in `NormalFit`."""

    likelihood: Likelihood
    parameters: Parameters
    iterations: int = 0
    converged: bool = True
    ridge: float = 0.0

    @property
    def is_singular(self) -> bool:
        """Whether some column with holes is an exact function of others."""
        return self.parameters.least_variance < SINGULAR

    @property
    def precision(self) -> np.ndarray:
        return self.likelihood.precision(self.parameters.slopes, self.parameters.whitener)

    def standard_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The input columns' mean and covariance, in standard units."""
        moments, place = self.likelihood.moments(self.parameters), self.likelihood.patterns.place
        mean = moments[0, place]
        return mean, moments[np.ix_(place, place)] - np.outer(mean, mean)

    def fill(self, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Put conditional means into rows that are sorted by pattern, in place."""
        fill_means(rows, starts, self.likelihood.patterns.missing, self.precision)
        return rows

    def loglik(self) -> float:
        """See `NormalFit.loglik`."""
        if self.ridge or self.is_singular:
            return np.nan
        likelihood, data = self.likelihood, self.likelihood.patterns
        kept, log_scale = likelihood.kept[1:], np.log(data.scale[np.argsort(data.place)].clip(1e-300))
        log_density = (
            np.log(likelihood.basis[1:, kept].diagonal() / np.sqrt(2 * np.pi * np.exp(1))) - log_scale[kept - 1]
        )
        units = (data.n - data.holes) @ log_scale[data.fixed - 1 :]
        return float(likelihood.step(self.parameters)[1] - units + data.n * log_density.sum())

    def summary(self) -> NormalFit:
        """The result in the input's own units."""
        data, (mean, covariance) = self.likelihood.patterns, self.standard_moments()
        moments = data.centre + data.scale * mean, covariance * np.outer(data.scale, data.scale)
        return NormalFit(*moments, self.loglik(), self.iterations, self.converged, self.ridge)


def fit_normal(values: np.ndarray, *, max_iterations: int = MAX_ITERATIONS, tolerance: float = TOLERANCE) -> NormalFit:
    """The maximum-likelihood mean and covariance of `values`, shape (n, p) with NaN for a hole, under MAR.

    Columns may be constant or collinear. The data say nothing of the partial covariance of two columns that
    are never observed together, and it stays near 0.

    Parameters
    ----------
    values
        The rows.
    max_iterations, tolerance
        EM stops after so many steps, or once no parameter moves by `tolerance` residual standard deviations.

    Examples
    --------
    >>> fit_normal(np.array([[1, 2], [2, 5], [3, 5], [4, 8], [5, np.nan]])).mean.round(2).tolist()
    [3.0, 5.9]
    """
    if not values.size:
        raise DataError("There are no values to fit a normal model to.")
    with one_blas_thread():
        return maximise(Patterns.of(values.T).condensed(), None, max_iterations, tolerance).summary()


def maximise(
    patterns: Patterns, prior: Prior | None = None, max_iterations: int = MAX_ITERATIONS, tolerance: float = TOLERANCE
) -> Solution:
    """Find the maximum or, where too few rows let some column be fitted exactly, the mode under a ridge prior."""
    likelihood = Likelihood(patterns, prior)
    width = len(likelihood.basis) + patterns.missing.shape[1]
    if likelihood.total - patterns.holes.max(initial=0) >= width or patterns.fixed == len(patterns.gram):
        if patterns.is_monotone and not likelihood.prior.gram.any():
            solution = Solution(likelihood, _factored(likelihood))
        else:
            solution = Solution(likelihood, *_accelerated_em(likelihood, max_iterations, tolerance))
        if not _overfitted(solution, width):
            return solution
    likelihood = Likelihood(patterns, likelihood.prior + Prior.ridge(patterns, width))
    return Solution(likelihood, *_accelerated_em(likelihood, max_iterations, tolerance), ridge=width)


def maximise_without_twins(
    columns: list[np.ndarray], tiers: np.ndarray, tolerance: float = TOLERANCE
) -> tuple[Solution, Patterns, np.ndarray]:
    """Find the maximum after leaving out columns until none with holes is an exact function of others.

    Of two such columns, the one with the higher `tiers` entry goes, else the one with more holes. Returns the
    solution, its rows before they were condensed, and the positions of the columns that stay.
    """
    kept = np.arange(len(columns))
    while True:
        data = Patterns.of([columns[j] for j in kept])
        solution = maximise(data.condensed(), tolerance=tolerance)
        if solution.ridge or not solution.is_singular:
            return solution, data, kept
        order = np.lexsort([np.r_[np.zeros(data.fixed), data.holes][data.place], tiers[kept]])
        free = ordered_cholesky(solution.standard_moments()[1][np.ix_(order, order)], 1e4 * SINGULAR)[1]
        if len(free) == len(kept):
            return solution, data, kept
        kept = np.sort(kept[order[free]])
        del data, solution


def _overfitted(solution: Solution, width: int) -> bool:
    """Whether the fit heads for an exact relation that too few rows bear out."""
    if solution.converged and not solution.is_singular:
        return False
    data, involved = solution.likelihood.patterns, np.abs(solution.parameters.axes[:, 0]) > 1e-3
    return bool(data.counts[~data.missing[:, involved].any(axis=1)].sum() < width)


def _accelerated_em(likelihood: Likelihood, max_iterations: int, tolerance: float) -> tuple[Parameters, int, bool]:
    """EM with Anderson's acceleration (Walker and Ni, 2011): leap to the mix of recent points that would move least.

    A leap that lowers the likelihood is taken back, and the next ones are shorter.
    """
    current = plain = likelihood.start()
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_HISTORY)
    best, reach = -np.inf, 1.0
    for step in range(1, max_iterations + 1):
        following, height = likelihood.step(current)
        if current is not plain:
            if not height >= best - 1e-12 * abs(best):
                current, reach = plain, reach / 4
                continue
            reach = min(2 * reach, 1.0)
        change = following.stacked - current.stacked
        # Rounding limits how well a nearly exact relation can be known.
        if np.abs(following.relative(change)).max(initial=0) < max(tolerance, 1e-14 / following.least_variance):
            return following, step, True
        if reach < 1e-3:
            history.clear()
            reach = 1.0
        history.append((following.stacked.ravel(), change.ravel()))
        current, plain, best = following, following, height
        if len(history) > 2:
            points, changes = (np.diff(each, axis=0) for each in zip(*history, strict=True))
            mix = np.linalg.lstsq(changes.T, change.ravel(), rcond=1e-10)[0]
            leap = Parameters.unstack(plain.stacked - reach * (mix @ points).reshape(change.shape))
            # EM would take long to climb back from a variance that a leap has all but wiped out.
            current, reach = (leap, reach) if leap.least_variance > plain.least_variance / 100 else (plain, reach / 4)
    return plain, max_iterations, False


def _factored(likelihood: Likelihood) -> Parameters:
    """Anderson's (1957) closed form: regress each column on those observed more often, in the rows that have it."""
    data = likelihood.patterns
    fixed, q = data.fixed, data.missing.shape[1]
    order = np.argsort(data.holes, kind="stable")
    slopes, covariance = np.zeros((fixed, q)), np.zeros((q, q))
    gram, last = data.gram.copy(), len(data.counts)
    for done, j in enumerate(order):
        first = len(data.counts) - data.missing[:, j].sum()  # the patterns that lack a column come last
        lacking, last = data.rows[data.starts[first] : data.starts[last]], first
        gram -= lacking.T @ lacking
        earlier = order[:done]
        inputs = np.r_[:fixed, fixed + earlier]
        factored = ordered_cholesky(gram[np.ix_(inputs, inputs)], 100 * ALIAS_TOLERANCE)
        beta = solve_kept(factored, gram[inputs, fixed + j])
        residual = (gram[fixed + j, fixed + j] - beta @ gram[inputs, fixed + j]) / data.counts[:first].sum()
        slopes[:, j] = beta[:fixed] + slopes[:, earlier] @ beta[fixed:]
        covariance[j] = covariance[:, j] = covariance[:, earlier] @ beta[fixed:]
        covariance[j, j] = residual + covariance[j, earlier] @ beta[fixed:]
    return Parameters.of(likelihood.basis @ data.gram[:fixed, :fixed] @ slopes / data.n, covariance)
