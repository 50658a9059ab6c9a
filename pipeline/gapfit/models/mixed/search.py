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

_CONVERGED, _ROUNDING = 1e-9, 1e-3  # twice the gain that a step promises
_FAR = 0.01  # the same, for each group: the covariance is about to change by more than a seventh
_SCORING_STEPS, _STEPS, _HALVINGS, _PROJECTIONS = 12, 200, 40, 500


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
    information = here.information()
    for count in range(_STEPS):
        step = _step(here.gradient, information, covariance, noise)
        promise = here.gradient @ step
        for halving in range(_HALVINGS):
            moved = coefficients + step[:p], covariance + np.tensordot(step[p:], units, 1)
            there = at(*moved)
            if promise < _CONVERGED:
                return there
            if there.loglik - here.loglik >= 0.1 * (here.gradient @ step):
                break
            if promise < _ROUNDING and halving > 4:  # the gain is lost in the rounding of the likelihood
                return here
            step /= 2
        else:
            break
        if promise > _FAR * groups and count < _SCORING_STEPS:
            information = there.information()
        elif (curvature := (change := here.gradient - there.gradient) @ step) > 0:
            expected = information @ step
            information += np.outer(change, change) / curvature - np.outer(expected, expected) / (expected @ step)
        else:
            information = there.information()
        here, (coefficients, covariance) = there, moved
    raise FitError(
        "The mixed model did not converge, as happens when the outcome hardly varies within groups. Remove random "
        "slopes, or remove the random term and name its group under `cluster`."
    )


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
    return step + inverse[:, own] @ metric @ (nearest - target)[upper]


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
