"""Transforms that learn from training rows, frozen as piecewise polynomials.

`center`, `scale`, `poly`, `bs` and `ns` are all polynomials between knots, so one small record replays any of them
at scoring, in NumPy or in SQL.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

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
    if factor.curve == "ns":
        if options.get("df", 1) < 1 or x.min() == x.max():
            raise DataError(f"{factor.label} needs a df of at least 1, and more than one distinct value.")
        return _natural_splines(x.min(), x.max(), _inner_knots(x, options, 1))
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
    return _splines(x.min(), x.max(), _inner_knots(x, options, degree), degree)


def _inner_knots(x: np.ndarray, options: dict, least_df: int) -> np.ndarray:
    """Those that are given, or else quantiles: one for each degree of freedom past those of a curve with no knot."""
    count = max(options.get("df", 0) - least_df, 0)
    return np.unique(options.get("knots") or np.quantile(x, np.linspace(0, 1, count + 2)[1:-1]))


def _natural_splines(low: float, high: float, inner: np.ndarray) -> list[Curve]:
    """R's basis: the combinations of cubic B-splines that do not bend at either end, and run on straight from there."""
    cubics = _splines(low, high, inner, 3)
    origins, pieces = cubics[0].origins, np.array([curve.coefficients for curve in cubics])
    last = pieces[:, -1].T
    at_low = pieces[:, 0, :3].T * [[1], [1], [2]]  # each spline's value, slope and bend
    at_high = np.array([polyval(high - origins[-1], polyder(last, order)) for order in range(3)])
    at_low[:, 2:] = at_high[:, :-3] = 0.0  # or rounding would decide which of two mirrored bases the QR gives
    straight = np.linalg.qr(np.c_[at_low[2], at_high[2]], "complete").Q[:, 2:]
    before, after = (np.c_[end[:2].T, np.zeros((len(cubics), 2))][:, None] for end in (at_low, at_high))
    natural = np.tensordot(straight.T, np.concatenate([before, pieces, after], axis=1), 1)
    return [Curve((float(low), *origins, float(high)), tuple(map(tuple, each.tolist()))) for each in natural]


def _splines(low: float, high: float, inner: np.ndarray, degree: int) -> list[Curve]:
    from scipy.interpolate import PPoly

    knots = np.r_[[low] * (degree + 1), inner[(inner > low) & (inner < high)], [high] * (degree + 1)]
    curves = []
    for unit in np.eye(len(knots) - degree - 1)[1:]:  # the first is left to the intercept
        pieces = PPoly.from_spline((knots, unit, degree))
        real = np.diff(pieces.x) > 0
        curves.append(Curve(tuple(pieces.x[:-1][real].tolist()), tuple(map(tuple, pieces.c[::-1, real].T.tolist()))))
    return curves
