"""Fill the holes of a design matrix with their mean given the rest of their row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gapfit.core.records import Array
from gapfit.normal.kernels import fill_means

_RIDGE = 1e-7  # on the correlations, so that aliased columns leave them invertible


@dataclass(frozen=True)
class DesignMoments:
    """The training design's mean, shape (p,), and the inverse of its covariance, shape (p, p).

    The inverse is what is stored, so that scores never depend on the LAPACK that happens to load them.
    """

    mean: Array
    precision: Array

    @classmethod
    def learn(cls, designs: Iterable[np.ndarray]) -> "DesignMoments":
        """The moments of some completed designs of one shape, stacked. The designs are overwritten."""
        means, within = [], 0.0
        for design in designs:
            origin = design[0].copy()
            design -= origin  # a constant column becomes exactly zero
            mean = design.mean(axis=0)
            design -= mean
            means.append(origin + mean)
            within = within + design.T @ design / len(design)
        mean = means[0] + np.mean(np.array(means) - means[0], axis=0)
        between = np.array(means) - mean
        covariance = (within + between.T @ between) / len(means)
        spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        scales = np.outer(spread, spread)
        correlation = covariance / scales
        np.fill_diagonal(correlation, 1 + _RIDGE)
        inverse = np.linalg.inv(correlation)
        return cls(mean, np.ascontiguousarray((inverse + inverse.T) / 2 / scales))

    def fill(self, design: np.ndarray) -> None:
        """Replace each NaN in place by its best linear prediction from the row's other cells.

        With P the precision, the holes u of a row with observed cells o are μ_u − P_uu⁻¹ P_uo (x_o − μ_o).
        """
        holes = np.isnan(design)
        rows = np.flatnonzero(holes.any(axis=1))
        if len(rows):
            rows = rows[np.lexsort(np.packbits(holes[rows], axis=1).T)]  # rows of one pattern share a factorisation
            block, holes = design[rows], holes[rows]
            starts = np.flatnonzero(np.r_[True, (holes[1:] != holes[:-1]).any(axis=1), True])
            centred = np.ascontiguousarray(np.where(holes, 0.0, block - self.mean))
            fill_means(centred, starts, holes[starts[:-1]], np.array(self.precision, order="C"))
            design[rows] = np.where(holes, centred + self.mean, block)
