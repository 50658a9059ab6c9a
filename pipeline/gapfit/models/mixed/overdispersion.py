"""Counts that vary more within groups than Poisson's law allows, which that law would put down to the groups.

As in Bühlmann and Straub's credibility, the variance within groups is then the observed one: φ times the mean.
"""

from dataclasses import replace

import numpy as np

from gapfit.core.records import Event
from gapfit.models.base import Response
from gapfit.models.mixed.laplace import Likelihood, fit_laplace
from gapfit.models.mixed.solution import Solution
from gapfit.models.mixed.sums import GroupedRows

_BEYOND_CHANCE = 3.0  # standard errors
_FOUND = "The counts vary more within groups than Poisson counts do. "
_ALLOWED = Event(
    "overdispersion",
    _FOUND + "So that this does not pass for differences between groups, the fit is quasi-Poisson, with the "
    "`dispersion` in `glance()`. It has no log-likelihood.",
)
_LEFT = Event(
    "overdispersion",
    _FOUND + "The variance between groups stays within its interval if that is allowed for, so the fit is Poisson's. "
    "Intervals and tests allow for the excess, through fewer degrees of freedom. `errors: robust` puts it in the "
    "standard errors too.",
)


def allow_for_overdispersion(
    poisson: Solution, rows: GroupedRows, response: Response, separated: bool
) -> tuple[Solution, float, tuple[Event, ...]]:
    """The fit to report, its dispersion, and what to tell the user.

    Poisson's fit, which is `glmer`'s, stands unless an excess beyond chance has misled it: the excess makes up most
    of the variance between groups, moves that out of its 95% interval, or doubles an error. Either fit's intervals
    are widened to allow for the rest.
    """
    eta = rows.columns.times(poisson.coefficients) + rows.spread(poisson.effects)
    means = np.exp(eta if response.offset is None else eta + response.offset)
    dispersion, error = within_dispersion(rows, response, means)
    if dispersion <= 1 + _BEYOND_CHANCE * error:
        return poisson, 1.0, ()
    discounted = replace(response, weights=response.weigh(np.full(len(eta), 1 / dispersion)))
    quasi = fit_laplace(Likelihood(rows, discounted, "log", separated), poisson.coefficients)
    moved = (quasi.covariance - poisson.covariance)[np.triu_indices(len(quasi.covariance))]
    mostly_real = quasi.covariance.trace() >= poisson.covariance.trace() / 2
    pulls = quasi.influence()
    sandwich = pulls.T @ pulls * rows.size / (rows.size - 1)  # for a variance that grows faster than the mean
    errors_serve = (np.maximum(quasi.inverse, sandwich).diagonal() <= 4 * poisson.inverse.diagonal()).all()
    if mostly_real and errors_serve and (np.abs(moved) <= 1.96 * np.sqrt(poisson.restricted.diagonal())).all():
        return replace(poisson, wider=(quasi.inverse, sandwich)), 1.0, (_LEFT,)
    return replace(quasi, loglik=np.nan, wider=(sandwich,)), dispersion, (_ALLOWED,)


def within_dispersion(rows: GroupedRows, response: Response, means: np.ndarray) -> tuple[float, float]:
    """The squared residuals within groups over what Poisson counts would give, and that ratio's error if they are such.

    Each group's own effects are taken out in full, so the ratio does not depend on the variance between groups. The
    squares are not divided by the means, as Pearson's are, since a group's effect comes from its total.
    """
    counts, copies, z = response.y, response.weigh(np.ones(len(means))), rows.z
    if (counts % 1).any():  # rates, whose weights are exposures
        counts, means, copies = counts * copies, means * copies, np.ones(len(means))
    inverse = np.linalg.pinv(rows.total(z * (copies * means)[:, None], z), 1e-10, hermitian=True)
    own = inverse @ rows.total(z, (copies * (counts - means))[:, None])
    residuals = counts - means * (1 + rows.spread(own[:, :, 0]))

    def quadratic(matrices: np.ndarray) -> np.ndarray:
        return np.sum([z[:, k] * rows.spread(matrices[:, k]) for k in range(z.shape[1])], axis=0)

    # The share of a row's variance that is left in its group's residuals.
    passed_on = quadratic(inverse @ rows.total(z * (copies * means**2)[:, None], z) @ inverse)
    left = copies * np.maximum(1 - 2 * means * quadratic(inverse) + passed_on, 0)
    if (expected := left @ counts) < 1:  # as when each group has one row
        return 1.0, np.inf
    return float(copies @ residuals**2 / expected), float(np.sqrt(2 * left @ means**2) / expected)
