"""`ml`: the family's own maximum-likelihood fit."""

from gapfit.core.workers import Workers, one_blas_thread
from gapfit.fitting.fits import Fitter
from gapfit.fitting.registry import Fit
from gapfit.imputation import Options
from gapfit.models import Estimate


def _learn(fitter: Fitter, options: Options, workers: Workers) -> tuple[Estimate, ...]:
    """The first table's fit starts all the others, so their order does not matter."""
    with one_blas_thread():
        first = fitter.fit_one(0)
    if not fitter.imputed.fills:
        return (first,) * fitter.imputed.m
    cells = fitter.problem.table.n_rows * len(first.terms)
    return (first, *workers.map(_fit_from, (fitter, first), range(1, fitter.imputed.m), cells))


def _fit_from(shared: tuple[Fitter, Estimate], imputation: int) -> Estimate:
    fitter, start = shared
    return fitter.fit_one(imputation, start)


ML = Fit("Maximum likelihood.", _learn, maximizes_likelihood=True)
