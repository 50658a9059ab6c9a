"""Finite effects for the terms that separation leaves with no estimate.

Such a term's coefficient is as far toward infinity as the fit went, so one training row can make a score certain.
The model is fitted again under the weak prior of `gapfit.fitting.prior`, in each group that those terms set apart.
"""

from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from gapfit.core.records import Array
from gapfit.core.workers import one_blas_thread
from gapfit.design import Coding
from gapfit.fitting import Fits, Fitter
from gapfit.fitting.prior import with_prior
from gapfit.models import Estimate, Family, Response
from gapfit.sharding.fitting import ShardedFitter

_DONORS, _ALL_DONORS = 50, 10_000  # of each kind of outcome: for one group, and for all
_FAR = 3.0  # in the logarithm of a prediction


@dataclass(frozen=True)
class Diverged:
    """The maximum-likelihood fit under separation, kept to flag the rows whose score depends on the prior.

    `columns` has the design columns with no estimate, under the names of their source columns.
    """

    params: Array
    nuisance: dict[str, Array]
    columns: dict[str, tuple[int, ...]]

    def rows(self, family: Family, design: np.ndarray, refitted: Estimate) -> dict[str, np.ndarray]:
        """By source column, a mask of the rows that the prior has moved far."""
        both = (refitted, replace(refitted, params=self.params, nuisance=self.nuisance))
        predictions = np.array([family.predict(design, estimate) for estimate in both])
        if predictions.ndim == 2:
            predictions = np.stack(
                [predictions, 1 - predictions] if family.support.is_probability else [predictions], 2
            )
        logs = np.log(np.maximum(predictions, 1e-300))
        moved = (np.abs(logs[0] - logs[1]) > _FAR).any(axis=1)
        own = {name: design[:, list(columns)].any(axis=1) for name, columns in self.columns.items()}
        reference = ~np.any(list(own.values()), axis=0)  # a reference level has no column of its own
        return {name: moved & (mask | reference) for name, mask in own.items()}


def separated_columns(coding: Coding, estimate: Estimate) -> dict[tuple[str, ...], list[int]]:
    """The design columns whose coefficients diverged, by the source columns that they are made from."""
    pairs = zip(estimate.terms, estimate.design_column, strict=True)
    found: dict[tuple[str, ...], list[int]] = {}
    for column in sorted({at for term, at in pairs if at >= 0 and term in estimate.separated}):
        if variables := coding.variables(coding.terms[column]):
            found.setdefault(variables, []).append(column)
    return found


def refit_with_prior(fitter: Fitter, fits: Fits) -> Fits:
    """Refit each separated estimate under the weak prior, so that it predicts. The result is not for inference."""
    coding, family = fits.coding, fitter.problem.family
    fit = fitter.variant.fit
    if coding is None or family.support.unbounded or not (fit.maximizes_likelihood or fit.refit):
        return fits
    if isinstance(fitter, ShardedFitter):
        return replace(fits, estimates=fitter.once("prior", lambda: _by_sums(fitter, coding, fits.estimates)))
    estimates, start = list(fits.estimates), None
    for i, estimate in enumerate(fits.estimates):
        if start is not None and not fitter.imputed.fills:
            estimates[i] = start
        elif separated := separated_columns(coding, estimate):
            with one_blas_thread():
                x, response = _with_groups(*fitter.data(i), coding, separated, family)
                start = (
                    fit.refit(family, x, coding.names, response, estimate)
                    if fit.refit
                    else fitter.fit_design(x, response, start)
                )
                estimates[i] = start
    return replace(fits, estimates=tuple(estimates))


def _by_sums(fitter: ShardedFitter, coding: Coding, estimates: tuple[Estimate, ...]) -> tuple[Estimate, ...]:
    """The prior's rows are one more shard. Their donors come from the sample, and a group's members are witnesses."""
    refitted, each = list(estimates), [separated_columns(coding, estimate) for estimate in estimates]
    for separated in {repr(own): own for own in each if own}.values():
        x, response = fitter.outline_data()
        design, augmented = _with_groups(x, response, coding, separated, fitter.family)
        alike = [i for i, own in enumerate(each) if own == separated]
        prior = design[len(x) :], augmented.take(np.arange(len(x), len(design)))
        found = fitter.summed(alike if fitter.has_fills else alike[:1], estimates[alike[0]], more=prior)
        for i, estimate in zip(alike, cycle(found)):
            refitted[i] = estimate
    return tuple(refitted)


def _with_groups(
    x: np.ndarray, response: Response, coding: Coding, separated: dict[tuple[str, ...], list[int]], family: Family
) -> tuple[np.ndarray, Response]:
    """The data with the prior's rows. Each pattern of a source column's separated terms is a group."""
    groups = []
    for variables, columns in separated.items():
        own = [at for at, term in enumerate(coding.terms) if set(coding.variables(term)) & set(variables)]
        patterns = np.unique(np.packbits(x[:, columns] != 0, axis=1), axis=0, return_inverse=True)[1].ravel()
        groups += [(own, np.flatnonzero(patterns == code)) for code in range(patterns.max() + 1)]
    return with_prior(x, response, family, groups, int(np.clip(_ALL_DONORS // len(groups), 2, _DONORS)))
