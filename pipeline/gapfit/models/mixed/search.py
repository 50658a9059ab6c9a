"""Maximise a likelihood over coefficients and a covariance matrix, which may be singular at the maximum.

The search works on the matrix's own entries, where the likelihood is smooth up to the boundary, and each step
maximises a quadratic among the positive semidefinite matrices. So a variance of zero is reached exactly, and is left
again if the likelihood rises. On a Cholesky factor, zero is always a stationary point.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from gapfit.core.linalg import invert
from gapfit.errors import FitError
from gapfit.models.mixed.sums import unit_matrices

NO_MAXIMUM = (
    "The mixed model did not converge, as happens when the outcome hardly varies within groups. Remove random "
    "slopes, or remove the random term and name its group under `cluster`."
)

_CONVERGED, _CRAWLING, _ROUNDING = 1e-9, 1e-6, 1e-3  # twice the gain that a step promises
_FAR = 0.01  # the same, for each group: the covariance is about to change by more than a seventh
_SCORING_STEPS, _MOST_UPDATES, _STEPS = 12, 12, 300
_HALVINGS, _FEW_HALVINGS, _PROJECTIONS = 40, 8, 500


class Position(Protocol):
    """A log-likelihood at some coefficients and covariance. Derivatives have the covariance's entries last."""

    loglik: float
    gradient: np.ndarray

    def information(self) -> np.ndarray:
        """A positive definite approximation to minus the second derivatives."""


Found = TypeVar("Found", bound=Position)


def climb(
    at: Callable[[np.ndarray, np.ndarray], Found],
    coefficients: np.ndarray,
    covariance: np.ndarray,
    noise: float,
    groups: int,
) -> Found:
    """Fisher scoring while the maximum is far, then BFGS. `noise` is the variance of a typical group's mean."""
    p, units = len(coefficients), unit_matrices(len(covariance))
    here = at(coefficients, covariance)
    information, updates = here.information(), 0
    for count in range(_STEPS):
        step = _step(here.gradient, information, covariance, noise)
        promise = here.gradient @ step
        for _ in range(_HALVINGS if promise > _ROUNDING else _FEW_HALVINGS):
            moved = coefficients + step[:p], covariance + np.tensordot(step[p:], units, 1)
            there = at(*moved)
            if abs(promise) < (_CONVERGED if count < _STEPS // 2 else _CRAWLING):
                return there
            if there.loglik - here.loglik >= 0.1 * abs(here.gradient @ step):
                break
            step /= 2
        else:
            if updates:
                information, updates = here.information(), 0
                continue
            if abs(promise) <= _ROUNDING:  # the gain is lost in the rounding of the likelihood
                return here
            break
        # On the boundary the likelihood need not be concave, and updates would wear the information away.
        if (promise > _FAR * groups and count < _SCORING_STEPS) or updates == _MOST_UPDATES:
            information, updates = there.information(), 0
        else:
            information, updates = _updated(information, step, here.gradient - there.gradient), updates + 1
        here, (coefficients, covariance) = there, moved
    raise FitError(NO_MAXIMUM)


def _updated(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update for a step that lowered the gradient by `change`, with Powell's (1978) damping."""
    expected = information @ step
    if (share := change @ step / (expected @ step)) < 0.2:
        change = expected + 0.8 / (1 - share) * (change - expected)
    return information + np.outer(change, change) / (change @ step) - np.outer(expected, expected) / (expected @ step)


def _step(gradient: np.ndarray, information: np.ndarray, covariance: np.ndarray, noise: float) -> np.ndarray:
    """The step to the quadratic's maximum among the covariances that are possible."""
    q, inverse = len(covariance), invert(information)
    units, upper = unit_matrices(q), np.triu_indices(q)
    step, own = inverse @ gradient, slice(len(gradient) - len(units), None)
    target = covariance + np.tensordot(step[own], units, 1)
    if np.linalg.eigvalsh(target)[0] >= 0:
        return step
    metric = invert(inverse[own, own])
    nearest = np.zeros((1, 1)) if q == 1 else _nearest(target, metric, covariance, noise)
    step += inverse[:, own] @ metric @ (nearest - target)[upper]
    step[own] = (nearest - covariance)[upper]
    return step


def _nearest(target: np.ndarray, metric: np.ndarray, start: np.ndarray, noise: float) -> np.ndarray:
    """The semidefinite matrix nearest to `target` in a metric on its entries, by accelerated projected gradients.

    It works where `start` plus the noise is the identity, since the metric is nearly the Euclidean one there.
    """
    q = len(target)
    units, upper = unit_matrices(q), np.triu_indices(q)
    root = np.linalg.cholesky(start + noise * np.eye(q))
    basis = units / np.sqrt(units.sum(axis=(1, 2), keepdims=True))
    to_entries = (root @ basis @ root.T)[:, upper[0], upper[1]].T
    metric, basis = to_entries.T @ metric @ to_entries, basis.reshape(-1, q * q)
    goal, current = (np.linalg.solve(to_entries, matrix[upper]) for matrix in (target, start))
    least, *_, most = np.linalg.eigvalsh(metric)
    ratio = np.sqrt(max(least, 0) / most)
    ahead, first = current, current
    for _ in range(_PROJECTIONS):
        values, vectors = np.linalg.eigh(((ahead - metric @ (ahead - goal) / most) @ basis).reshape(q, q))
        latest = basis @ ((vectors * np.maximum(values, 0)) @ vectors.T).ravel()
        done = np.abs(latest - ahead).max() <= 1e-4 * ratio**2 * np.abs(latest - first).max() + 1e-14
        ahead, current = latest + (1 - ratio) / (1 + ratio) * (latest - current), latest
        if done:
            break
    return np.tensordot(to_entries @ current, units, 1)
