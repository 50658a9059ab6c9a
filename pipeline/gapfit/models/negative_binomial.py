"""Negative binomial regression for counts that vary more than Poisson's."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaln, digamma

from gapfit.core.records import Event
from gapfit.errors import FitError
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.columns import Columns
from gapfit.models.deviance import Deviance
from gapfit.models.glm import GeneralisedLinear
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.poisson import poisson_deviance, y_log_ratio
from gapfit.models.regression import require_variation

LEAST_THETA = 1e-8
_MOST_THETA = 1e6  # times the mean count, if that is above 1
_ROUNDS = 100
UNSETTLED = "The negative binomial's theta did not converge. Try 'poisson' with robust errors."


class NegativeBinomial(GeneralisedLinear):
    """Var(y) = mu + mu² / theta. As in R's `glm.nb`, theta is fitted by ML and the errors hold it fixed."""

    outcome = "count"
    twin = "GLM"
    links = ("log", "identity", "sqrt")
    log_link_ratio = "rate ratio"
    power = 1.5  # between Poisson's and the gamma's, whatever theta is
    theta = np.inf
    n_nuisance = 1

    def _given(self, theta: float | np.ndarray) -> "NegativeBinomial":
        """The GLM with a known theta. It is a copy because threads share a family."""
        known = copy(self)
        known.theta = float(theta)
        return known

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        require_variation(response)
        most = most_theta(response.y.mean())
        theta = min(float(start.nuisance["theta"]), most) if start else most
        params = columns.from_design(start.params) if start else None
        for _ in range(_ROUNDS):
            known = self._given(theta)
            solution = known.solve(columns, response, params)
            eta = columns.times(solution.optimum.params)
            params = None if solution.optimum.diverging.size else solution.optimum.params
            mu = INVERSE_LINKS[self.link](eta if response.offset is None else eta + response.offset)
            theta = _ml_theta(response, mu, theta, most)
            if is_settled(theta, known.theta, most):
                break
        else:
            raise FitError(UNSETTLED)
        return noting_bound(known._summarise(solution, columns, response), theta, most)

    def deviance(self, response: Response) -> Deviance:
        """It starts as Poisson's, until `Deviance.reshaped` finds theta."""
        return GeneralisedLinear.deviance(self._given(most_theta(response.y.mean())), response)

    def _for_means(self, response: Response, mu: np.ndarray) -> GeneralisedLinear:
        most = most_theta(response.y.mean())
        theta = _ml_theta(response, mu, min(self.theta, most), most)
        return self if is_settled(theta, self.theta, most) else self._given(theta)

    def _statistics(self, *figures: Any) -> dict[str, float]:
        return super()._statistics(*figures) | {"theta": self.theta}

    def mean_nuisance(self, each: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The variance is linear in 1 / theta, and one theta at its bound would swamp the rest."""
        mean = super().mean_nuisance([one | {"theta": 1 / one["theta"]} for one in each])
        return mean | {"theta": np.asarray(1 / mean["theta"])}

    def _twin_family(self, families: Any, link: Any, estimate: Estimate) -> Any:
        return families.NegativeBinomial(link, 1 / float(estimate.nuisance["theta"]), check_link=False)

    def _variance(self, mu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mu + mu**2 / self.theta, 1 + mu / (mu + self.theta)

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        # log((y + theta) / (mu + theta)), with its digits whether theta or mu is huge
        growth = np.copysign(np.log1p(np.abs(y - mu) / (np.minimum(y, mu) + self.theta)), y - mu)
        return 2 * (y_log_ratio(y, mu) - (y + self.theta) * growth)

    def _nuisance(self, response: Response, deviance: float, dispersion: float) -> dict[str, np.ndarray]:
        return {"theta": np.array(self.theta)}

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        counted, theta = response.take(np.flatnonzero(response.y)), nuisance["theta"]
        y = counted.y
        saturated = -betaln(y, theta) - np.log(y) - theta * np.log1p(y / theta) - y * np.log1p(theta / y)
        return counted.weigh(saturated).sum() - deviance / 2

    def _row_deviance(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        return GeneralisedLinear._row_deviance(self._given(estimate.nuisance["theta"]), x, response, estimate)

    def derivatives(self, response: Response, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Poisson's, like its `loss`: a learner has no theta."""
        return Family.derivatives(self, response, eta)

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        """The Poisson deviance: each fit has its own theta, and a smaller one would shrink its own deviance."""
        return poisson_deviance(response.y, self._possible(predictions, response))


def most_theta(mean: float) -> float:
    """The bound on theta, for counts with this mean."""
    return _MOST_THETA * max(1.0, mean)


def noting_bound(estimate: Estimate, theta: float, most: float) -> Estimate:
    """The estimate, with an event if theta is at its bound."""
    if theta < most:
        return estimate
    message = f"The counts are not overdispersed: theta is at its bound of {most:,.0f}, and the fit is Poisson's."
    return replace(estimate, events=(*estimate.events, Event("no_overdispersion", message)))


def is_settled(theta: float, before: float, most: float) -> bool:
    return abs(1 / theta - 1 / before) < 1e-8 * (1 / theta + 1e3 / most)


def theta_score(response: Response, mu: np.ndarray) -> Callable[[float], float]:
    """The score of log theta at fixed means, as a function of log theta."""
    y = response.y
    counts, codes = np.unique(y, return_inverse=True)
    shares = np.bincount(codes, response.weights)

    def score(log_theta: float) -> float:
        theta = np.exp(log_theta)
        if theta < 1e3:
            rise = digamma(theta + counts) - digamma(theta)
        else:  # the asymptotic series, since that difference would be mostly rounding
            total = theta + counts
            rise = np.log1p(counts / theta) + counts / (2 * theta * total) + (theta**-2 - total**-2) / 12
        return theta * (shares @ rise + response.weigh((mu - y) / (mu + theta) - np.log1p(mu / theta)).sum())

    return score


def _ml_theta(response: Response, mu: np.ndarray, guess: float, most: float) -> float:
    """The root of theta's score at fixed means, or the bound that it lies beyond."""
    from scipy.optimize import brentq

    score, near, stride = theta_score(response, mu), np.log(guess), 0.05
    rising = score(near) > 0
    bound = most if rising else LEAST_THETA
    while near != np.log(bound):
        far = min(near + stride, np.log(bound)) if rising else max(near - stride, np.log(bound))
        if (score(far) > 0) != rising:
            return float(np.exp(brentq(score, near, far, xtol=1e-10)))
        near, stride = far, stride * 4
    return bound
