"""What the two ways of fitting a mixed model both arrive at."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gapfit.errors import FitError
from gapfit.models.mixed.sums import Marginal

START = 0.25
"""The variance at which a search starts, for effects whose columns have a mean square of 1."""


@dataclass(frozen=True)
class Solution:
    """A maximum, in the working columns of the fixed and the random design.

    Attributes
    ----------
    coefficients, inverse
        The fixed effects and their covariance.
    covariance, dispersion
        The random effects have the covariance `covariance` times `dispersion`, which is None where it is 1.
    uncertainty
        The sampling covariance of the entries of `covariance`, followed by the log of any dispersion.
    restricted
        The same from the restricted likelihood's expected information, which gives degrees of freedom.
    shortfall
        What the restricted likelihood would add to the entries of `covariance`, by one scoring step.
    influence
        Gives each group's pull on the coefficients, shape (G, p), for robust errors.
    wider
        Other covariances of the fixed effects, which allow for overdispersion. Intervals must be as wide as theirs.
    """

    coefficients: np.ndarray
    inverse: np.ndarray
    covariance: np.ndarray
    dispersion: float | None
    uncertainty: np.ndarray
    restricted: np.ndarray
    shortfall: np.ndarray
    effects: np.ndarray
    marginal: Marginal
    loglik: float
    influence: Callable[[], np.ndarray]
    wider: tuple[np.ndarray, ...] = ()


def require_identified(information: np.ndarray, marginal: Marginal) -> None:
    """Refuse a model in which some combination of the variances has no bearing on the likelihood."""
    unit = np.sqrt(np.maximum(marginal.unrestricted_information.diagonal(), 1e-300))
    if not np.linalg.eigvalsh(information / np.outer(unit, unit))[0] > 1e-9:
        raise FitError(
            "The rows cannot tell the random term's variances from the rest of the model. That is so if every group "
            "has no more rows than effects, if a slope's column does not vary within groups, or if other terms already "
            "tell all the groups apart. Remove slopes or those terms, or group by a coarser column."
        )
