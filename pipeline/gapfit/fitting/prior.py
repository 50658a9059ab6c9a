"""A weak prior in the form of data (Clogg et al., 1991), which keeps estimates finite under separation.

Each group of rows that is set apart gains a few rows' weight of ordinary outcomes. It needs only weights, so it serves
every family.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gapfit.core.workers import Workers, one_blas_thread
from gapfit.fitting.fits import Fitter
from gapfit.fitting.registry import Fit
from gapfit.imputation import Options
from gapfit.models import Estimate, Family, Response

_PRIOR_ROWS = 4.0  # for each group: one real row then counts for a fifth, and 100 for 96%


def with_prior(
    x: np.ndarray, response: Response, family: Family, groups: Sequence[tuple[list[int], np.ndarray]], each: int
) -> tuple[np.ndarray, Response]:
    """The data, then the prior's pseudo-rows: typical rows with their own outcomes, put in each group.

    A group is the design columns that set it apart, and the positions of its rows. It gets `each` pseudo-rows of each
    kind of outcome.
    """
    order = np.lexsort((response.y, x.sum(axis=1)))  # so that the order of the rows changes nothing
    strata, rank = family.strata(response)[order], np.argsort(order)
    kinds = [order[strata == code] for code in np.unique(strata)]
    donors = np.concatenate([_spread(rows, each) for rows in kinds])
    weights = np.ones(len(x)) if response.weights is None else response.weights
    prior = np.repeat([_PRIOR_ROWS * weights[rows].sum() / len(x) / each for rows in kinds], each)
    prior /= 1 if response.trials is None else weights.mean()  # a prior's row is one trial

    rows = np.concatenate([np.arange(len(x)), np.tile(donors, len(groups))])
    augmented = x[rows]
    for copies, (own, members) in zip(np.split(augmented[len(x) :], len(groups)), groups, strict=True):
        copies[:, own] = x[np.tile(_spread(order[np.sort(rank[members])], each), len(kinds))][:, own]
    weights = np.concatenate([weights, np.tile(prior, len(groups))])
    return augmented, replace(response.take(rows), weights=weights, cluster=None)


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    """`count` of the rows, evenly spaced."""
    return rows[((np.arange(count) + 0.5) * len(rows) / count).astype(np.intp)]


def _learn(fitter: Fitter, options: Options, workers: Workers) -> tuple[Estimate, ...]:
    """The whole table is one group, so every row also counts a little toward each class."""
    estimates, family = [], fitter.problem.family
    for x, response in map(fitter.data, range(fitter.imputed.m)):
        whole = list(range(x.shape[1])), np.arange(len(x))
        design, augmented = with_prior(x, response, family, [whole], len(x))
        with one_blas_thread():
            estimates.append(family.fit(design, fitter.coding.names, augmented))
    return tuple(estimates)


WITH_PRIOR = Fit("Maximum likelihood under a weak prior, worth four rows.", _learn)
"""For classes that are separated completely, where no term has an estimate but a classifier must still predict."""
