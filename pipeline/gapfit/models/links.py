"""From coefficients to predictions, in a way that gives a row the same bits in any batch."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numba import njit
from scipy.special import expit, ndtr

LEAST_PROBABILITY = 1e-15
"""The floor under a predicted probability in a loss, so that one surprise cannot make it infinite."""


def bounded_exp(eta: np.ndarray) -> np.ndarray:
    """exp(eta), kept finite and positive."""
    return np.exp(np.clip(eta, -700, 700))


INVERSE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda eta: eta,
    "log": bounded_exp,
    "logit": expit,
    "probit": ndtr,
    "cloglog": lambda eta: -np.expm1(-bounded_exp(eta)),
    "inverse": np.reciprocal,
    "sqrt": np.square,
}


def on_outcome_scale(eta: np.ndarray, link: str, offset: np.ndarray | None) -> np.ndarray:
    """The inverse link of `eta` plus the offset or, if it has a column for each level, its softmax."""
    if eta.ndim == 1:
        return INVERSE_LINKS[link](eta if offset is None else eta + offset)
    odds = np.exp(eta - eta.max(axis=1, keepdims=True))
    return odds / reduce(np.add, odds.T)[:, None]


@njit(cache=True, nogil=True)
def linear_predictor(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """`x @ coefficients`, summed from left to right: BLAS orders a row's sum by its place in the batch."""
    eta = np.zeros(len(x))
    for first in range(0, len(x), 1024):
        block = eta[first : first + 1024]
        for j in range(x.shape[1]):
            column, coefficient = x[first : first + 1024, j], coefficients[j]
            for i in range(len(block)):
                block[i] += column[i] * coefficient
    return eta
