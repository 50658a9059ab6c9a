"""A family's deviance as a function of the linear predictor, for fits that search for the coefficients themselves."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gapfit.models.base import Response


class Tangent(NamedTuple):
    """The deviance at one linear predictor, and the derivatives of minus half of it.

    Attributes
    ----------
    score
        The derivative in each row's predictor, shape (n,).
    information
        Given some columns, shape (n, k), the information about their coefficients, shape (k, k).
    reach
        Given changes to the predictor, shape (c, n), the most by which each can alter the logarithm of the
        information, shape (c,). It is 0 where the deviance is quadratic, and infinite where there is no such bound.
    """

    deviance: float
    score: np.ndarray
    information: Callable[[np.ndarray], np.ndarray]
    reach: Callable[[np.ndarray], np.ndarray]


class Deviance(ABC):
    """The weighted deviance of some rows, without any dispersion. A predictor `eta` does not hold the offset."""

    is_additive = True
    """Whether it is a sum over rows. A partial likelihood is not."""
    is_quadratic = False
    """Whether it is the sum of squares of `y - eta`."""
    has_units = False
    """Whether the predictor has units, which then follow from the outcome's."""
    n_nuisance = 0
    """How many parameters the likelihood has besides the coefficients."""
    can_separate = False
    """Whether it comes to zero only as the coefficients run off to infinity."""

    def __init__(self, response: Response) -> None:
        self.response = response

    @abstractmethod
    def at(self, eta: np.ndarray) -> Tangent:
        """The deviance and its derivatives. The deviance is not finite where `eta` is impossible."""

    def loglik(self, deviance: float) -> float:
        """The log-likelihood that goes with a deviance, at the likeliest dispersion. NaN if there is none."""
        return np.nan

    def describe(
        self, x: np.ndarray, params: np.ndarray, size: float
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """`Estimate.statistics` and `Estimate.nuisance` for any coefficients, which count as `size` parameters."""
        raise NotImplementedError

    def intercept(self) -> float:
        """The best constant predictor, or `FitError` if the outcome leaves nothing to model."""
        return 0.0

    def of(self, response: Response) -> "Deviance":
        """The same function of other rows."""
        return type(self)(response)

    def reshaped(self, eta: np.ndarray) -> "Deviance":
        """The deviance under the shape parameter that suits `eta`. It is this very object if that is no change."""
        return self
