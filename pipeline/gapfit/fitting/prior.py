"""Maximum likelihood for classes, under a weak prior in the form of data (Clogg et al., 1991)."""

from dataclasses import replace

import numpy as np

from gapfit.core.workers import Workers, one_blas_thread
from gapfit.fitting.fits import Fitter
from gapfit.fitting.registry import Fit
from gapfit.imputation import Options
from gapfit.models import Estimate

_PRIOR_ROWS = 4.0


def _learn(fitter: Fitter, options: Options, workers: Workers) -> tuple[Estimate, ...]:
    """Every row also counts a little toward each class, by the class's share of the rows."""
    estimates = []
    for x, response in map(fitter.data, range(fitter.imputed.m)):
        weights, classes = response.weigh(np.ones(len(x))), len(response.levels)
        shares = np.bincount(response.y.astype(np.intp), weights, classes) / weights.sum()
        rows, y = np.tile(np.arange(len(x)), classes), np.repeat(np.arange(classes), len(x))
        weights = weights[rows] * ((response.y[rows] == y) + _PRIOR_ROWS * shares[y] / len(x))
        with one_blas_thread():
            augmented = replace(response.take(rows), y=y.astype(np.float64), weights=weights, cluster=None)
            estimates.append(fitter.problem.family.fit(x[rows], fitter.coding.names, augmented))
    return tuple(estimates)


WITH_PRIOR = Fit("Maximum likelihood under a weak prior, worth four rows.", _learn)
"""For classes that are separated completely, where no term has an estimate but a classifier must still predict."""
