"""A family's loss as a learner needs it: its derivatives on the link's scale, and the constant that balances it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from gapfit.errors import StudyError
from gapfit.models import Estimate, Family, Response
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.quantile import Quantile

_LINKS = ("log", "logit", "probit", "cloglog")  # under these, any number gives a possible prediction
_FAR = 30.0  # on the scale of those links; a level with no rows, or a total of zero, ends here
_TINY = 1e-12
_NO_PARAMETERS = Estimate((), (), np.empty(0), np.empty((0, 0)), 0, 0.0)


def require_supported(family: Family, fit: str) -> None:
    """Refuse a family whose outcome or link a learner cannot work with."""
    if not family.can_score or family.support.censored:
        raise StudyError(f"{fit} predicts a number or a class, so it cannot fit {family.title}. Use another fit.")
    if family.link not in _LINKS and not (family.link == "identity" and family.support.unbounded):
        raise StudyError(f"{fit} could predict impossible values for {family.title}. Use the log link.")


@dataclass(frozen=True)
class Objective:
    """The loss on some rows. `eta` is the model on the link's scale, without the offset, and has shape (n, width).

    A row with a weight of zero takes no part. The response's own weights are not read.
    """

    family: Family
    response: Response
    weights: np.ndarray

    @property
    def width(self) -> int:
        """One score for each level of a nominal or ordered outcome, else one."""
        return len(self.response.levels) if self.family.support.classes > 2 else 1

    @cached_property
    def _y(self) -> np.ndarray:
        y = self.response.y[:, None]
        return (y == np.arange(self.width)).astype(float) if self.family.support.classes > 2 else y

    @cached_property
    def _weighted(self) -> Response:
        return replace(self.response, weights=self.weights)

    def take(self, rows: np.ndarray) -> "Objective":
        """The same for some rows."""
        return Objective(self.family, self.response.take(rows), self.weights[rows])

    def only(self, shares: np.ndarray) -> "Objective":
        """The same rows, each with only a share of its weight."""
        return replace(self, weights=self.weights * shares)

    def _with_offset(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.response.offset is None else eta + self.response.offset[:, None]

    def predictions(self, eta: np.ndarray) -> np.ndarray:
        """On the outcome's scale, shape (n, width)."""
        if self.family.support.classes > 2:
            return softmax(eta, axis=1)
        return INVERSE_LINKS[self.family.link](self._with_offset(eta))

    def loss(self, eta: np.ndarray) -> float:
        """The weighted sum of the loss by which variants are compared."""
        predictions = self.predictions(eta)
        predictions = predictions if self.family.support.classes > 2 else predictions[:, 0]
        return float(self.weights @ self.family.loss(self.response, predictions, _NO_PARAMETERS))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's gradient and expected curvature, before its weight. Both have the shape of `eta`."""
        if self.family.support.classes > 2:
            mu = self.predictions(eta)
            return mu - self._y, np.maximum(mu * (1 - mu), _TINY)
        gradient, curvature = self.family.derivatives(self._weighted, self._with_offset(eta)[:, 0])
        return gradient[:, None], curvature[:, None]

    def balance(self, eta: np.ndarray, credibility: float = 1.0) -> np.ndarray:
        """What to add to `eta`, shape (width,), for the expected total to be the actual one.

        For a quantile, it is the share of rows below that is put right. With less than full `credibility`, only that
        part of the difference is made up.
        """
        weights, mu = self.weights / self.weights.sum(), self.predictions(eta)
        if isinstance(self.family, Quantile):
            residuals, tau = (self._y - mu)[:, 0], self.family.tau
            order = np.argsort(residuals)
            return credibility * residuals[order[np.searchsorted(np.cumsum(weights[order]), [tau * (1 - _TINY)])]]
        expected = weights @ mu
        target = expected + credibility * (weights @ self._y - expected)
        if self.family.link == "identity":
            return target - expected
        if self.family.link == "log":
            return np.log(target / expected, out=np.array([-_FAR]), where=target > 0)
        shift, target = np.zeros(self.width), np.clip(target, expit(-_FAR), expit(_FAR))
        if self.width == 1:
            from scipy.optimize import brentq

            reach = 2 * _FAR + np.abs(self._with_offset(eta)).max()
            return shift + brentq(lambda c: (weights @ self.predictions(eta + c) - target)[0], -reach, reach)
        for _ in range(200):  # iterative scaling
            shift += (step := np.log(target / (weights @ self.predictions(eta + shift))))
            if np.abs(step).max() < 1e-9:
                break
        return shift

    def start(self) -> "Start":
        """The model with no predictor, and the units that it sets."""
        link, zero = self.family.link, np.zeros((len(self.weights), self.width))
        constant = self.balance(zero)
        gradient, curvature = self.derivatives(zero + constant)
        information = (self.weights @ curvature).sum()
        dispersion = (self.weights @ gradient**2).sum() / information or 1.0
        noise = float(np.sqrt(dispersion * self.weights.sum() / information))
        return Start(constant, dispersion, noise if link == "identity" else min(noise, 1.0))


@dataclass(frozen=True)
class Start:
    """The best `constant`, and what makes a learner's settings mean the same for any outcome.

    `dispersion` is Pearson's. A change of one `unit` on the link's scale is a large one: it is the outcome's standard
    deviation under the identity link, and at most 1 otherwise.
    """

    constant: np.ndarray
    dispersion: float
    unit: float

    def derivatives(self, objective: Objective, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted derivatives in these units. A row's curvature is then its information: 1 in least squares."""
        gradient, curvature = objective.derivatives(eta)
        weights = objective.weights[:, None] * (self.unit / self.dispersion)
        return gradient * weights, curvature * (weights * self.unit)
