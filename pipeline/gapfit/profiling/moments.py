"""Every comparison of blank with observed rows, from one pass that sums cross-products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc

from gapfit.core.linalg import cholesky_solve, ordered_cholesky
from gapfit.profiling.result import FEWEST_ROWS

_ROWS_AT_ONCE = 4_096
_ALIASED = 1e-9


@dataclass(frozen=True)
class Feature:
    """A numeric column, or the indicator of one level of a column whose `values` are codes."""

    name: str
    values: np.ndarray
    level: str = ""
    code: int | None = None

    def read(self, rows: np.ndarray | slice) -> np.ndarray:
        """The values in some rows, NaN where they are not observed."""
        values = self.values[rows]
        return values if self.code is None else (values == self.code) + 0 * values


@dataclass(frozen=True)
class Contrasts:
    """Each feature in the rows that lack one column, against the rest. NaN where there is nothing to compare.

    `z` is the feature's sum over the blank rows, standardised by its exact mean and variance when the holes are
    permuted among the rows that have the feature. `skew` bounds how far from normal that sum is.
    """

    when_blank: np.ndarray
    when_observed: np.ndarray
    effect: np.ndarray
    z: np.ndarray
    skew: np.ndarray


@dataclass(frozen=True)
class CrossProducts:
    """Sums over `n_rows` rows, for f features and then q indicators of blanks.

    Attributes
    ----------
    centre, scale, count
        Each feature's mean, range and observed rows. Features are centred, scaled, and zero where not observed.
    lumpiness
        One plus the larger of each feature's squared skewness and excess kurtosis: see `tail_probability`.
    gram
        The cross-products about the mean, shape (f + q, f + q).
    n_blank
        The rows that have a feature and are blank in an indicator, shape (f, q).
    """

    n_rows: int
    centre: np.ndarray
    scale: np.ndarray
    count: np.ndarray
    lumpiness: np.ndarray
    gram: np.ndarray
    n_blank: np.ndarray

    @classmethod
    def of(cls, features: Sequence[Feature], blank: np.ndarray, rows: np.ndarray | None) -> "CrossProducts":
        """Sum over the rows in a mask, or all of them. `blank` is a mask of shape (q, rows)."""
        chosen = None if rows is None else np.flatnonzero(rows)
        n, f = blank.shape[1] if chosen is None else len(chosen), len(features)
        summaries = [_summary(feature.read(slice(None) if chosen is None else chosen)) for feature in features]
        centre, scale, count = np.reshape(summaries, (f, 3)).T
        gram, n_blank = np.zeros((f + len(blank),) * 2), np.zeros((f, len(blank)))
        third, fourth = np.zeros((2, f))
        for start in range(0, n, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, n)
            part = slice(start, stop) if chosen is None else chosen[start:stop]
            block = np.empty((len(gram), stop - start))
            x, block[f:] = block[:f], blank[:, part]
            for row, feature, middle, width in zip(x, features, centre, scale, strict=True):
                np.divide(feature.read(part) - middle, width, out=row)
            observed = x == x
            x[~observed] = 0
            n_blank += observed.astype(np.float32) @ blank[:, part].T.astype(np.float32)
            gram += block @ block.T
            squares = x * x
            third += np.einsum("ij,ij->i", squares, x)
            fourth += np.einsum("ij,ij->i", squares, squares)
        blanks = gram.diagonal()[f:].copy()
        gram[f:, f:] -= np.outer(blanks, blanks) / max(n, 1)
        second = gram.diagonal()[:f]
        with np.errstate(all="ignore"):
            lumpiness = 1 + np.maximum(count * third**2 / second**3, count * fourth / second**2 - 3)
        return cls(n, centre, scale, count, lumpiness, gram, n_blank)

    def contrasts(self, indicator: int, design_effects: np.ndarray | float = 1.0) -> Contrasts:
        """Compare every feature across one indicator. Each has the evidence of its rows over its design effect."""
        f, n = len(self.count), self.count
        k, total, squares = self.n_blank[:, indicator], self.gram[:f, f + indicator], self.gram.diagonal()[:f]
        k, n = np.where((np.minimum(k, n - k) >= FEWEST_ROWS) & (squares > 0), (k, n), np.nan)
        balance = k * (n - k) / n
        return Contrasts(
            when_blank=self.centre + self.scale * (total / k),
            when_observed=self.centre - self.scale * (total / (n - k)),
            effect=total / balance / np.sqrt(squares / (n - 1)),
            z=total / np.sqrt(design_effects * balance * squares / (n - 1)),
            skew=np.sqrt(design_effects * self.lumpiness * (1 / balance - 3 / n)),
        )

    def inverse(self, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of some positions in `gram` that are not aliased, and the inverse of their block."""
        factor, kept = ordered_cholesky(self.gram[np.ix_(among, among)], _ALIASED)
        return among[kept], cholesky_solve(factor, np.eye(len(kept)))


def _summary(values: np.ndarray) -> tuple[float, float, int]:
    values = values[values == values]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    if low == high:  # exactly its own centre, so that rounding cannot pass for variation
        return low, 1.0, len(values)
    return values.mean(), high - low, len(values)


def tail_probability(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """A two-sided p-value for a standardised sum that may be far from normal.

    With rare holes, rare levels or long tails, the sum is a few large lumps, and the normal tail is far too thin.
    So take the long tail of the Poisson law with that skewness, which is the limit for rare holes against a rare
    level, and tends to the normal as the rows grow. The squared skewness of a permutation sum is the product of
    its two variables' over n. Each is raised here to the excess kurtosis, if that is larger, and then by one,
    which acts as a continuity correction.
    """
    rate = skew**-2.0
    return np.minimum(2 * gammainc(rate + np.abs(z) / skew, rate), 1)
