"""Monotone changes of scale: powers that make a column symmetric, and maps that make any sample normal."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numba import njit
from scipy.special import ndtr, ndtri

_TILE = 512  # values that are worked on at once, in the nearest cache
_FAR = 1e3  # a normal score beyond any that occurs
_LEAST_SLOPE = 0.02  # of the sample's standard deviation, so that tied values do not make a density infinite


@dataclass(frozen=True)
class NormalScores:
    """A distribution, as the broken line that takes its `values` to standard normal `scores`.

    One segment is a normal distribution, and more of them approach any other. Each tail is that of a normal.
    """

    values: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(
        cls, sample: np.ndarray, segments: int, rng: np.random.Generator | None = None, *, ordered: bool = False
    ) -> "NormalScores":
        """Fit to a sample or, given `rng`, draw from the posterior (for quantiles, the Bayesian bootstrap)."""
        n, (mean, spread) = len(sample), moments(sample)
        spread = max(spread, 1e-7)
        if segments == 1:
            if rng:
                spread *= np.sqrt(n / rng.chisquare(max(n - 1, 1)))
                mean += spread * rng.standard_normal() / np.sqrt(n)
            return cls(mean + spread * np.array([-_FAR, _FAR]), np.array([-_FAR, _FAR]))
        scores, shares, normal_excess = _knots(segments, n)
        if rng:
            shares = rng.gamma(n * shares)
        sample, places = sample if ordered else np.sort(sample), shares.cumsum()[:-1] / shares.sum() * (n - 1)
        return cls(*_through_quantiles(sample, places, scores, normal_excess, _LEAST_SLOPE * spread))

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Values as normal scores."""
        return _broken_line(values, self.values, self.scores)

    def backward(self, scores: np.ndarray) -> np.ndarray:
        """Normal scores as values."""
        return _broken_line(scores, self.scores, self.values)

    @property
    def mean_slope(self) -> float:
        """The expected derivative of `forward`."""
        return float(np.diff(ndtr(self.scores)) @ (np.diff(self.scores) / np.diff(self.values)))

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """The log of the derivative of `forward`."""
        return np.log(np.diff(self.scores) / np.diff(self.values)).take(segments_of(values, self.values[1:-1]))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """That of the distribution, but for the normal's constant."""
        return _along(values.ravel(), self.values, self.scores, True).reshape(values.shape)


def moments(sample: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, at a fraction of NumPy's cost for a call."""
    centred = sample - (mean := sample.sum() / len(sample))
    return mean, np.sqrt(np.dot(centred, centred) / len(sample))


@njit(cache=True, nogil=True)
def _through_quantiles(
    ordered: np.ndarray, places: np.ndarray, inner: np.ndarray, normal_excess: float, least_slope: float
) -> tuple[np.ndarray, np.ndarray]:
    """The values and scores of the broken line that gives the `inner` scores to a sample's quantiles at `places`."""
    count, last = len(places), len(ordered) - 2
    quantiles, values, scores = np.empty(count), np.zeros(count + 2), np.full(count + 2, _FAR)
    for k, place in enumerate(places):
        below = min(int(place), last)
        quantiles[k], scores[k + 1] = ordered[below] + (place - below) * (ordered[below + 1] - ordered[below]), inner[k]
    scores[0] = -_FAR
    for k in range(count + 1):
        width = scores[k + 1] - scores[k]
        if k == 0:  # each tail's slope matches the mean distance of the values beyond its knot
            slope = (quantiles[0] - ordered[: min(int(places[0]), last) + 1].mean()) / normal_excess
        elif k == count:
            slope = (ordered[min(int(places[-1]), last) + 1 :].mean() - quantiles[-1]) / normal_excess
        else:
            slope = (quantiles[k] - quantiles[k - 1]) / width
        values[k + 1] = values[k] + max(slope, least_slope) * width
    values += quantiles[count // 2] - values[count // 2 + 1]
    return values, scores


def segment_bics(sample: np.ndarray) -> dict[int, float]:
    """The BIC of `NormalScores` with each number of segments that a sample can support."""
    ordered, bics = np.sort(sample), {}
    for segments in (1, *(2**k for k in range(1, 7) if 25 * 2**k <= len(sample))):
        fitted = NormalScores.of(ordered, segments, ordered=True)
        bics[segments] = _deviance(ordered, fitted.values, fitted.scores) + segments * np.log(len(sample))
    return bics


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _deviance(ordered: np.ndarray, values: np.ndarray, scores: np.ndarray) -> float:
    (slopes, shifts), total, start = _lines(values, scores), 0.0, 0
    for k, slope in enumerate(slopes):
        part = ordered[start:]
        part = part[: _count_below(part, values[k + 1])] if k < len(slopes) - 1 else part
        for i in range(len(part)):
            total += (shifts[k] + slope * part[i]) ** 2
        total, start = total - 2 * len(part) * np.log(slope), start + len(part)
    return total


@njit(cache=True, nogil=True, inline="always")
def _count_below(ordered: np.ndarray, value: float) -> int:
    start, stop = 0, len(ordered)
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if ordered[middle] < value else (start, middle)
    return start


def _broken_line(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return _along(x.ravel(), xs, ys, False).reshape(x.shape)


@njit(cache=True, nogil=True, error_model="numpy")
def _lines(xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's slope and intercept. The latter is from a point that is not far out."""
    slopes, shifts = np.empty(len(xs) - 1), np.empty(len(xs) - 1)
    for k in range(len(slopes)):
        slopes[k], inner = (ys[k + 1] - ys[k]) / (xs[k + 1] - xs[k]), max(k, 1)
        shifts[k] = ys[inner] - slopes[k] * xs[inner]
    if len(slopes) == 1:
        shifts[0] = (ys[0] + ys[1] - slopes[0] * (xs[0] + xs[1])) / 2
    return slopes, shifts


@njit(cache=True, nogil=True)
def _along(x: np.ndarray, xs: np.ndarray, ys: np.ndarray, as_density: bool) -> np.ndarray:
    """The broken line through some points at `x` or, if it gives normal scores, the log-density that it implies."""
    (slopes, shifts), result, found = _lines(xs, ys), np.empty(len(x)), np.empty(_TILE, np.uintp)
    logs = np.empty(len(slopes) * as_density)
    for k in range(len(logs)):
        logs[k] = np.log(slopes[k])
    for start in range(0, len(x), _TILE):
        some, out = x[start : start + _TILE], result[start : start + _TILE]
        _search(some, xs[1:-1], found)
        for i in range(len(some)):
            y = shifts[found[i]] + slopes[found[i]] * some[i]
            out[i] = logs[found[i]] - y * y / 2 if as_density else y
    return result


def segments_of(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """How many of a few ordered knots each value exceeds."""
    return _segments(values.ravel(), knots).view(np.intp).reshape(values.shape)


@njit(cache=True, nogil=True)
def _segments(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    found = np.empty(len(x), np.uintp)
    for start in range(0, len(x), _TILE):
        _search(x[start : start + _TILE], knots, found[start:])
    return found


@njit(cache=True, nogil=True)
def _search(x: np.ndarray, knots: np.ndarray, found: np.ndarray) -> None:
    """A binary search that takes each step for all the values at once, and so has no branch to mispredict."""
    for i in range(len(x)):
        found[i] = 0
    left = len(knots) + 1
    while left > 1:
        half = left >> 1
        ahead = knots[half - 1 :]
        for i in range(len(x)):
            found[i] += np.uintp(half) * np.uintp(x[i] > ahead[found[i]])
        left -= half


@cache
def _knots(segments: int, n: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Even knots that reach further into the tails as they multiply; the shares between; a normal tail's excess."""
    reach = -ndtri(min(max(8 / n, 1.6 / segments**2), 0.4)) if segments > 2 else 0.0
    scores = np.linspace(-reach, reach, segments - 1)
    excess = np.exp(-reach * reach / 2) / np.sqrt(2 * np.pi) / ndtr(-reach) - reach
    return scores, np.diff(ndtr(scores), prepend=0, append=1), float(excess)


@dataclass(frozen=True)
class Scale:
    """`(value - origin) / unit` to a `power` (1, a half, or 0 for the log), standardised, then through `scores`."""

    origin: float
    unit: float
    power: float = 1.0
    centre: float = 0.0
    spread: float = 1.0
    scores: NormalScores | None = None

    @classmethod
    def powers(cls, sample: np.ndarray, centre: float, unit: float) -> list["Scale"]:
        """The plain standardisation and, for a sample that keeps to one side of zero, its root and its log."""
        found = [cls(centre, unit)]
        if np.ptp(sample) and (sample.min() >= 0 or sample.max() <= 0):
            size = sample.mean()
            origin = 0.0 if sample.all() else -np.quantile(sample[sample != 0] / size, 0.1) * size
            for scale in (cls(origin, size, 0.5), cls(origin, size, 0.0)):
                found.append(cls(origin, size, scale.power, *moments(scale.forward(sample))))
        return found

    def normalised(self, sample: np.ndarray, rng: np.random.Generator | None = None) -> "Scale":
        """The same power, followed by the sample's normal scores."""
        segments = 2 ** int(min(max(np.log2(len(sample)) / 3, 1), 5))
        return replace(self, scores=NormalScores.of(self._powered(sample), segments, rng))

    @property
    def title(self) -> str:
        """What to call it."""
        return "normal scores" if self.scores else {1: "own", 0.5: "square-root", 0: "log"}[self.power]

    def _powered(self, values: np.ndarray) -> np.ndarray:
        scaled = values - self.origin
        scaled *= 1 / self.unit
        if self.power != 1:
            scaled = (np.sqrt if self.power else np.log)(np.maximum(scaled, 1e-30))
            scaled -= self.centre
            scaled *= 1 / self.spread
        return scaled

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Values on this scale."""
        return self.scores.forward(self._powered(values)) if self.scores else self._powered(values)

    def backward(self, moved: np.ndarray) -> np.ndarray:
        """The inverse of `forward`. A negative root gives a value of the wrong sign, which bounds then rule out."""
        moved = self.scores.backward(moved) if self.scores else moved
        if self.power != 1:
            moved = self.centre + self.spread * moved
            moved = moved * np.abs(moved) if self.power else np.exp(np.minimum(moved, 200))
        return self.origin + self.unit * moved

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """The log of the size of the derivative of `forward`, which makes densities on two scales comparable."""
        total = np.full(len(values), -np.log(abs(self.unit) * self.spread / (self.power or 1)))
        if self.power != 1:
            total += (self.power - 1) * np.log(np.maximum((values - self.origin) / self.unit, 1e-30))
        return total + self.scores.log_slope(self._powered(values)) if self.scores else total


def skewness(values: np.ndarray) -> float:
    """The third standardised moment."""
    centred = values - values.mean()
    squares = centred * centred
    return float(squares @ centred / len(values) / max(squares.mean() ** 1.5, 1e-300))
