"""Little's (1988) test that the holes are missing completely at random."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from gapfit.core.workers import one_blas_thread
from gapfit.models.columns import row_blocks
from gapfit.normal.estimation import Solution, maximise_without_twins
from gapfit.normal.patterns import Patterns

_TOLERANCE = 1e-7


@dataclass(frozen=True)
class LittleTest:
    """The null hypothesis is MCAR. If there is no test, `p_value` is NaN and `note` says why.

    A small p-value rejects MCAR. A large one does not prove it, and neither can tell MAR from NMAR.
    """

    statistic: float
    df: int
    p_value: float
    patterns: int
    note: str = ""


def little_test(values: np.ndarray) -> LittleTest:
    """Test whether the patterns of `values`, shape (n, p) with NaN for a hole, all have the same means.

    The statistic sums n (m - mu)' inverse(Sigma) (m - mu) over the patterns, where m is a pattern's mean over
    the columns that it has, and mu and Sigma are the maximum-likelihood moments. It is chi-squared on the
    number of such means less p. A column that is constant or a function of others adds nothing, and is not counted.

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=(200, 2))
    >>> values[values[:, 0] > 0.5, 1] = np.nan
    >>> little_test(values).p_value < 0.001
    True
    """
    if not values.size:
        return LittleTest(np.nan, 0, np.nan, 0, "There are no values to test.")
    with one_blas_thread():
        return _test(list(values.T))


def _test(columns: list[np.ndarray]) -> LittleTest:
    solution, data, _ = maximise_without_twins(columns, np.zeros(len(columns)), _TOLERANCE)
    patterns = len(data.counts)

    def untestable(why: str) -> LittleTest:
        return LittleTest(np.nan, 0, np.nan, patterns, why)

    if patterns == 1:
        return untestable("No column that varies has holes, so there are no patterns to compare.")
    if solution.ridge:
        return untestable("There are too few observed rows for so many columns, so the covariance has no estimate.")
    if solution.is_singular:
        return untestable("The columns are so nearly collinear that their covariance cannot be inverted.")
    if not solution.converged:
        return untestable(f"EM did not converge in {solution.iterations:,} steps.")
    width = len(solution.likelihood.kept) - 1 + data.missing.shape[1]
    df = (patterns - 1) * width - int(data.missing.sum())
    if df <= 0:
        return untestable("No column is observed in two patterns, so there are no means to compare.")
    statistic = _statistic(data, solution)
    return LittleTest(statistic, df, float(chdtrc(df, statistic)), patterns)


def _statistic(data: Patterns, solution: Solution) -> float:
    """Filled with conditional means, a row is as far from the centre as its observed part is."""
    sums = solution.fill(np.add.reduceat(data.rows, data.starts[:-1]), np.arange(len(data.starts)))
    basis, parameters, total = solution.likelihood.basis, solution.parameters, 0.0
    for block in (sums[some] for some in row_blocks(*sums.shape)):
        x = block[:, : data.fixed] @ basis.T
        residual = (block[:, data.fixed :] - x @ parameters.slopes) @ parameters.axes
        distance = np.square(x[:, 1:]).sum(axis=1) + np.square(residual) @ (1 / parameters.variances)
        total += distance @ (1 / block[:, 0])
    return float(total)
