"""A random term as a fit is given it, and what the fit learns about it."""

from dataclasses import dataclass

import numpy as np

from gapfit.core.records import Array

CONSTANT = -1
"""Stands for the random intercept among design columns, since a formula may have no fixed one."""


@dataclass(frozen=True)
class Grouping:
    """The q effects that vary between the `size` levels of the column `name`.

    `columns` has the design column that each effect multiplies, or `CONSTANT`, and `labels` their names.
    """

    name: str
    size: int
    columns: tuple[int, ...]
    labels: tuple[str, ...]

    def z(self, x: np.ndarray) -> np.ndarray:
        """The random effects' design, shape (n, q), from the design matrix."""
        return np.column_stack([np.ones(len(x)) if j == CONSTANT else x[:, j] for j in self.columns])


@dataclass(frozen=True)
class RandomFit:
    """The random part of one fit.

    Attributes
    ----------
    covariance
        Of the effects between groups, shape (q, q).
    residual_variance
        Of a row with a weight of 1. None for a family that has none.
    uncertainty
        The sampling covariance of the `components`.
    noise
        For each effect, the variance with which a typical group's own rows measure it, shape (q,).
    df
        Satterthwaite's degrees of freedom for each fixed term.
    effects, effect_variances
        Each level's conditional mode and variance, shape (levels, q).
    rows
        How many rows each level has in the fit. One with none has effects of zero.
    """

    grouping: Grouping
    covariance: Array
    residual_variance: float | None
    uncertainty: Array
    noise: Array
    df: Array
    effects: Array
    effect_variances: Array
    rows: Array

    @property
    def components(self) -> np.ndarray:
        """The upper triangle of `covariance`, row by row, and then any residual variance."""
        between = self.covariance[np.triu_indices(len(self.covariance))]
        return between if self.residual_variance is None else np.append(between, self.residual_variance)


def determines(codes: np.ndarray, other: np.ndarray) -> bool:
    """Whether rows with the same code always agree in `other`."""
    last = np.zeros(codes.max() + 1, other.dtype)
    last[codes] = other
    return bool((last[codes] == other).all())
