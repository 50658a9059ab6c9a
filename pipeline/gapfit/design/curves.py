"""Transforms that learn from training rows, frozen as piecewise polynomials.

`center`, `scale`, `poly` and `bs` are all polynomials between knots, so one small record replays any of them
at scoring, in NumPy or in SQL.
"""

from dataclasses import dataclass

import numpy as np

from gapfit.design.formula import Factor
from gapfit.errors import DataError


@dataclass(frozen=True)
class Curve:
    """Piece j is the sum of `coefficients[j][k] * (x - origins[j]) ** k`, and applies from `origins[j]` on.

    The first and last pieces extend without end, as in R.
    """

    origins: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        origins = np.array(self.origins)
        piece = np.searchsorted(origins[1:], x, side="right")
        shifted, total = x - origins[piece], np.zeros(len(x))
        for column in np.array(self.coefficients).T[::-1]:
            total = total * shifted + column[piece]
        return total


def learn_curves(factor: Factor, x: np.ndarray) -> list[Curve]:
    """The columns of a transform, learned from its observed inputs `x`."""
    options, mean = dict(factor.arguments), float(x.mean())
    if factor.curve in ("center", "scale"):
        spread = float(x.std(ddof=1)) if factor.curve == "scale" and np.ptp(x) > 0 else 1.0
        return [Curve((mean,), ((0.0, 1 / spread),))]
    degree = options.get("degree", 1 if factor.curve == "poly" else 3)
    if not 0 < degree < len(np.unique(x)):
        raise DataError(f"{factor.label} needs a degree of at least 1, and more distinct values than its degree.")
    if options.get("raw"):
        return [Curve((0.0,), ((*[0.0] * power, 1.0),)) for power in range(1, degree + 1)]
    if factor.curve == "poly":
        spread = x.std()
        upper = np.linalg.qr(np.vander((x - mean) / spread, degree + 1, increasing=True)).R
        basis = np.linalg.inv(upper) * np.sign(upper.diagonal()) / spread ** np.arange(degree + 1)[:, None]
        return [Curve((mean,), (tuple(column.tolist()),)) for column in basis.T[1:]]
    inner = options.get("knots") or np.quantile(x, np.linspace(0, 1, max(options.get("df", 0) - degree, 0) + 2)[1:-1])
    return _splines(x.min(), x.max(), np.unique(inner), degree)


def _splines(low: float, high: float, inner: np.ndarray, degree: int) -> list[Curve]:
    from scipy.interpolate import PPoly

    knots = np.r_[[low] * (degree + 1), inner[(inner > low) & (inner < high)], [high] * (degree + 1)]
    curves = []
    for unit in np.eye(len(knots) - degree - 1)[1:]:  # the first is left to the intercept
        pieces = PPoly.from_spline((knots, unit, degree))
        real = np.diff(pieces.x) > 0
        curves.append(Curve(tuple(pieces.x[:-1][real].tolist()), tuple(map(tuple, pieces.c[::-1, real].T.tolist()))))
    return curves
