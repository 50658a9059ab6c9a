"""A prediction's derivatives in the parameters, and the scale on which predictions are pooled."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri, softmax

from gapfit.models import Estimate, Family
from gapfit.models.links import INVERSE_LINKS, bounded_exp

Function = Callable[[np.ndarray], np.ndarray]

LINKS: dict[str, Function] = {
    "identity": lambda mean: mean,
    "log": np.log,
    "logit": logit,
    "probit": ndtri,
    "cloglog": lambda mean: np.log(-np.log1p(-mean)),
}
"""The scales on which a quantity can be pooled."""

SLOPES: dict[str, Function] = {
    "identity": np.ones_like,
    "log": bounded_exp,
    "logit": lambda eta: (small := expit(-np.abs(eta))) * (1 - small),
    "probit": lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
    "cloglog": lambda eta: bounded_exp(eta - bounded_exp(eta)),
    "inverse": lambda eta: -1 / eta**2,
    "sqrt": lambda eta: 2 * eta,
}
"""The derivative of each inverse link."""

_STEP = 1e-5


def pooling_scale(family: Family) -> str:
    """The family's link if every value on it is a possible prediction, else the logit or the log."""
    if family.inverse_link is None:
        return "logit"
    possible = {"logit": ("logit", "probit", "cloglog"), "log": ("log",), "identity": ("identity", "log")}
    return family.link if family.link in possible[family.support.scale] else family.support.scale


def slope_positions(estimate: Estimate, width: int) -> np.ndarray:
    """Where each design column's coefficient is among the parameters, shape (equations, width)."""
    return np.flatnonzero(np.array(estimate.design_column) >= 0).reshape(-1 if width else 1, width)


class Predicted(NamedTuple):
    """Predictions of shape (..., K), with derivatives in the linear predictors, (..., K, E), and in the `others`."""

    value: np.ndarray
    by_eta: np.ndarray
    by_other: np.ndarray


class Predictor:
    """One fit as a function of its E linear predictors. It gives K numbers: one, or each level's probability.

    Attributes
    ----------
    positions, slopes
        Of the design's coefficients, shapes (E, p) and (p, E).
    others
        Shape (R, k): the gradient of all else that it reads, which is an ordinal model's thresholds or a constant.
    """

    def __init__(self, family: Family, estimate: Estimate, width: int) -> None:
        self.family, self.estimate = family, estimate
        self.positions = slope_positions(estimate, width)
        self.slopes, self.shift = estimate.params[self.positions].T, family.shift(estimate)
        size = len(estimate.params)
        if family.outcome == "ordered":
            self.others = np.eye(size)[width:]
        else:
            self.others = np.array([[*map(self._shift_slope, range(size))]]) if self.shift else np.empty((0, size))

    def _shift_slope(self, k: int) -> float:
        params, step = self.estimate.params, np.zeros(len(self.estimate.params))
        step[k] = _STEP * (abs(params[k]) or 1)
        up, down = (self.family.shift(replace(self.estimate, params=params + way)) for way in (step, -step))
        return (up - down) / (2 * step[k])

    def at(self, eta: np.ndarray, link: str | None = None) -> Predicted:
        """The predictions for `eta`, shape (..., E), with any offset in it. `link` replaces the family's own."""
        link = link or self.family.link
        if self.family.outcome == "nominal":
            return self._nominal(eta)
        if self.family.outcome == "ordered":
            return self._ordered(eta, link)
        eta = eta + self.shift if self.shift else eta
        slope = SLOPES[link](eta)[..., None]
        return Predicted(INVERSE_LINKS[link](eta), slope, slope[..., : len(self.others)])

    def _nominal(self, eta: np.ndarray) -> Predicted:
        odds = np.concatenate([np.zeros((*eta.shape[:-1], 1)), eta], axis=-1)
        value = softmax(np.where(self.estimate.nuisance["present"] > 0, odds, -np.inf), axis=-1)
        by_eta = value[..., None] * (np.eye(value.shape[-1])[:, 1:] - value[..., None, 1:])
        return Predicted(value, by_eta, by_eta[..., :0])

    def _ordered(self, eta: np.ndarray, link: str) -> Predicted:
        below = self.others @ self.estimate.params - eta
        count = below.shape[-1]
        steps = np.eye(count + 1, count) - np.eye(count + 1, count, -1)  # a level lies between two thresholds
        lower, upper = (INVERSE_LINKS[link](side * below) @ steps.T for side in (1, -1))
        lower[..., -1] += 1
        upper[..., 0] -= 1
        value = np.where(np.cumsum(lower, axis=-1) - lower < 0.5, lower, -upper)  # the nearer tail keeps its digits
        by_other = SLOPES[link](below)[..., None, :] * steps
        return Predicted(value, -by_other.sum(axis=-1, keepdims=True), by_other)

    def gradient(self, by_slope: np.ndarray, by_other: np.ndarray) -> np.ndarray:
        """Derivatives in the coefficients, shape (q, E, p), and in the `others`, (q, R), as one gradient, (q, k)."""
        gradient = by_other @ self.others
        gradient[:, self.positions.ravel()] += by_slope.reshape(len(by_slope), self.positions.size)
        return gradient


def rescaled(value: np.ndarray, scale: str) -> tuple[np.ndarray, np.ndarray]:
    """Predictions on a pooling scale, NaN if they are outside its range, and the derivative of that change."""
    with np.errstate(divide="ignore", invalid="ignore"):
        linked = LINKS[scale](value)
        linked = np.where(np.isfinite(linked), linked, np.nan)
        return linked, 1 / SLOPES[scale](linked)
