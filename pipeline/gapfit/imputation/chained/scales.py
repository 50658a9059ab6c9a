"""Monotone changes of scale: powers that make a column symmetric, and maps that make any sample normal."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numba import njit
from scipy.special import ndtr, ndtri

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
        n, mean, spread = len(sample), sample.mean(), max(sample.std(), 1e-7)
        if segments == 1:
            if rng:
                spread *= np.sqrt(n / rng.chisquare(max(n - 1, 1)))
                mean += spread * rng.standard_normal() / np.sqrt(n)
            return cls(mean + spread * np.array([-_FAR, _FAR]), np.array([-_FAR, _FAR]))
        scores, shares, normal_excess = _knots(segments, n)
        if rng:
            shares = rng.gamma(n * shares)
        sample, places = sample if ordered else np.sort(sample), shares.cumsum()[:-1] / shares.sum() * (n - 1)
        below = np.minimum(places.astype(np.intp), n - 2)
        values = sample[below] + (places - below) * (sample[below + 1] - sample[below])
        # Each tail's slope matches the mean distance of the values beyond its knot.
        tails = values[0] - sample[: below[0] + 1].mean(), sample[below[-1] + 1 :].mean() - values[-1]
        scores = np.concatenate([[-_FAR], scores, [_FAR]])
        widths = np.diff(scores)
        slopes = np.concatenate([tails[:1] / normal_excess, np.diff(values) / widths[1:-1], tails[1:] / normal_excess])
        steps = np.concatenate([[0], np.maximum(slopes, _LEAST_SLOPE * spread) * widths]).cumsum()
        return cls(steps - steps[segments // 2] + values[segments // 2 - 1], scores)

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
        slopes = np.log(np.diff(self.scores) / np.diff(self.values))
        if len(slopes) == 1:
            return slopes[0]
        return _by_segment(values.ravel(), self.values[1:-1], 0 * slopes, slopes).reshape(values.shape)


def segment_bics(sample: np.ndarray) -> dict[int, float]:
    """The BIC of `NormalScores` with each number of segments that a sample can support."""
    ordered, bics = np.sort(sample), {}
    sums = [np.concatenate([[0], power.cumsum()]) for power in (ordered, ordered * ordered)]
    for segments in (1, *(2**k for k in range(1, 7) if 25 * 2**k <= len(sample))):
        fitted = NormalScores.of(ordered, segments, ordered=True)
        slopes = np.diff(fitted.scores) / np.diff(fitted.values)
        shifts = fitted.scores[1:] - slopes * fitted.values[1:]
        ends = np.concatenate([[0], np.searchsorted(ordered, fitted.values[1:-1]), [len(ordered)]])
        count, total, squares = np.diff(ends), np.diff(sums[0][ends]), np.diff(sums[1][ends])
        deviance = (
            slopes * slopes * squares + 2 * slopes * shifts * total + count * (shifts * shifts - 2 * np.log(slopes))
        )
        bics[segments] = deviance.sum() + segments * np.log(len(sample))
    return bics


def _broken_line(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    slopes = np.diff(ys) / np.diff(xs)
    if len(slopes) == 1:
        return (x - (xs[0] + xs[1]) / 2) * slopes[0] + (ys[0] + ys[1]) / 2
    inner = np.maximum(np.arange(len(slopes)), 1)  # the end of each segment that is not far out
    return _by_segment(x.ravel(), xs[1:-1], slopes, ys[inner] - slopes * xs[inner]).reshape(x.shape)


@njit(cache=True, nogil=True)
def _by_segment(x: np.ndarray, knots: np.ndarray, slopes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """A line of its own between each pair of knots, of which there are 2ᵏ − 1. The search has no branch."""
    result = np.empty(len(x))
    for i, value in enumerate(x):
        segment, half = 0, len(slopes) >> 1
        while half:
            segment += half * (value > knots[segment + half - 1])
            half >>= 1
        result[i] = shifts[segment] + slopes[segment] * value
    return result


@cache
def _knots(segments: int, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Even knots that reach further into the tails as they multiply; the shares between; a normal tail's excess."""
    reach = -ndtri(min(max(8 / n, 1.6 / segments**2), 0.4)) if segments > 2 else 0.0
    scores = np.linspace(-reach, reach, segments - 1)
    excess = np.exp(-reach * reach / 2) / np.sqrt(2 * np.pi) / ndtr(-reach) - reach
    return scores, np.diff(ndtr(scores), prepend=0, append=1), np.array(excess)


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
                moved = scale.forward(sample)
                found.append(replace(scale, centre=moved.mean(), spread=moved.std()))
        return found

    def normalised(self, sample: np.ndarray, rng: np.random.Generator | None = None) -> "Scale":
        """The same power, followed by the sample's normal scores."""
        segments = 2 ** int(np.clip(np.log2(len(sample)) / 3, 1, 5))
        return replace(self, scores=NormalScores.of(self._powered(sample), segments, rng))

    @property
    def title(self) -> str:
        """What to call it."""
        return "normal scores" if self.scores else {1: "own", 0.5: "square-root", 0: "log"}[self.power]

    def _powered(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self.origin) / self.unit
        if self.power == 1:
            return scaled
        return ((np.sqrt if self.power else np.log)(np.maximum(scaled, 1e-30)) - self.centre) / self.spread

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
