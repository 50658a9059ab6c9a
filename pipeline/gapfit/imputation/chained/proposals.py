"""Candidate values for a predictor's holes, from its distribution given the other predictors alone.

Holes that depend on the outcome can hide a whole tail, which no donor then represents. So candidates are blurred,
on a scale on which the column is symmetric: the outcome's likelihood picks the far ones where it needs them, and
the next sweep's candidates start from those.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

from gapfit.imputation.chained.categorical import classifier, discriminant
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.linear import regress
from gapfit.imputation.chained.matrix import Matrix

CANDIDATES = 16
# The blur, as a share of the spread, which it leaves as it was. Rounding blurs a count further; a spike leaves few
# values to build a tail from.
_BLUR = {"symmetric": 0.4, "skewed": 0.4, "count": 0.22, "spiked": 0.6}
_SAMPLE = 2_000


def class_probabilities(chain: Chain, target: Target, block: Matrix, values: np.ndarray) -> np.ndarray:
    """Shape (classes, holes), from a model of the completed column `values`."""
    if target.recipe == "discriminant":
        return np.hstack(list(discriminant(chain.gram(), target, block, chain.rng)))
    model, key = classifier(target, values), f"({target.name} without the outcome)"
    chain.memory[key] = model.mode(chain.matrix, chain.memory.get(key))
    return model.draw(chain.matrix, chain.memory[key], block, chain.rng)


def numbers(chain: Chain, target: Target, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The current fills and new candidates, with their log importance weights; each (1 + candidates, holes).

    The model is of the completed column `values`, in the bootstrap sample.
    """
    pool = chain.resample if target.outside is target.holes else chain.resample[~np.isnan(values[chain.resample])]
    free = pool[values[pool] != target.spike]
    if target.shape in ("count", "discrete") or len(free) < 3:
        return _from_neighbours(chain, target, values, pool)
    candidates, log_weights = _from_residuals(chain, target, values, free)
    if len(free) < len(pool):  # neighbours say whether a value is on the spike, and residuals what it is if not
        ranked, first, last = _neighbours(chain, target, pool)
        on_spike = np.r_[0, (values[ranked] == target.spike).cumsum()]
        share = (on_spike[last] - on_spike[first] + 0.5) / (last - first + 1)
        candidates[1:][chain.rng.random(candidates[1:].shape) < share] = target.spike
        log_weights[candidates == target.spike] = 0.0
    return candidates, log_weights


def _from_residuals(
    chain: Chain, target: Target, values: np.ndarray, pool: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The prediction plus any row's residual, on the symmetric scale."""
    rng, holes, matrix = chain.rng, target.holes, chain.matrix
    scale = _Symmetric.of(target, values[pool])
    with np.errstate(all="ignore"):  # the spike may be off the scale
        response = np.nan_to_num(scale.forward(values), posinf=0.0, neginf=0.0)
    counts = np.bincount(pool, minlength=len(values)).astype(np.float64)
    gram = chain.gram(bootstrap=True).copy() if len(pool) == len(values) else matrix.gram(counts)
    gram[target.place.index] = matrix.sums(counts * response)
    scores = matrix.dot(regress(gram, target, rng).beta)
    residuals = np.resize(response[pool] - scores[pool], max(len(pool), _SAMPLE))
    residuals = _blurred(residuals, 1.0 if target.recipe == "regression" else _BLUR[target.shape], rng)
    spread = residuals.std() or 1.0
    tilt = np.exp(_favour(residuals / spread))
    residuals = residuals.repeat(np.diff((tilt.cumsum() + rng.random()).astype(np.intp), prepend=0))
    drawn = np.vstack([response[holes] - scores[holes], rng.choice(residuals, (CANDIDATES, len(holes)))])
    candidates = np.vstack([values[holes], scale.backward(scores[holes] + drawn[1:])])
    return candidates, np.log(tilt.mean()) - _favour(drawn / spread)


def _neighbours(chain: Chain, target: Target, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pool in order of prediction, and for each hole the span of it that is near in rank, or tied."""
    scores = chain.matrix.dot(regress(chain.gram(bootstrap=True), target, chain.rng).beta).round(9)
    pool = chain.rng.permutation(pool)
    pool = pool[scores[pool].argsort(kind="stable")]
    first, last = (np.searchsorted(scores[pool], scores[target.holes], side) for side in ("left", "right"))
    reach = np.maximum(int(2 * np.sqrt(len(pool))) + 5 - (last - first) // 2, 0)
    return pool, np.maximum(first - reach, 0), np.minimum(last + reach, len(pool))


def _from_neighbours(
    chain: Chain, target: Target, values: np.ndarray, pool: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values of rows with near predictions, which keeps a column's steps."""

    def copies(offered: np.ndarray) -> np.ndarray:
        return np.exp(_favour(target.place.stored(offered) / 1.5)).round().astype(np.intp)

    ranked, first, last = _neighbours(chain, target, pool)
    offered = values[ranked]
    if target.shape == "count":
        scale = _Symmetric.of(target, offered)
        offered = target.finished(scale.backward(_blurred(scale.forward(offered), _BLUR["count"], chain.rng)))
    ends = np.r_[0, (times := copies(offered)).cumsum()]
    at = ends[first] + (chain.rng.random((CANDIDATES, len(first))) * (ends[last] - ends[first])).astype(np.intp)
    candidates = np.vstack([values[target.holes], offered.repeat(times)[at]])
    return candidates, -np.log(copies(candidates))


def _favour(standard: np.ndarray) -> np.ndarray:
    """The log of how much more often than its due a value is offered, so that every row gets to see the tails."""
    return np.minimum(0.4 * standard * standard, 4.0)


def _blurred(values: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    mean = values.mean()
    return mean + np.sqrt(1 - share**2) * (values - mean) + share * values.std() * rng.standard_normal(len(values))


@dataclass(frozen=True)
class _Symmetric:
    """A Box-Cox transform of `(value - origin) / unit`. With no power, just that."""

    origin: float
    unit: float
    power: float | None = None

    @classmethod
    def of(cls, target: Target, values: np.ndarray) -> "_Symmetric":
        """The power from 0 to 1 that removes the skewness of a column which keeps to one side of zero."""
        place = target.place
        if target.shape == "symmetric" or target.low < 0 < target.high:
            return cls(place.centre, place.scale)
        side = 1.0 if target.low >= 0 else -1.0
        size = side * values
        origin = -side * (0.5 if target.shape == "count" else 0.0 if size.min() > 0 else size.mean() / 100)
        unit = side * (size.mean() or 1.0)
        sample = (values[:: 1 + len(values) // _SAMPLE] - origin) / unit
        of_log, of_root = _skewness(np.log(sample)), _skewness(np.sqrt(sample))
        return cls(origin, unit, float(np.clip(0.5 * of_log / min(of_log - of_root, -1e-9), 0, 1)))

    def forward(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self.origin) / self.unit
        return scaled if self.power is None else boxcox(scaled, self.power)

    def backward(self, scaled: np.ndarray) -> np.ndarray:
        if self.power is not None:
            scaled = inv_boxcox(np.maximum(scaled, -0.999 / max(self.power, 1e-9)), self.power)
        return self.origin + self.unit * scaled


def _skewness(values: np.ndarray) -> float:
    centred = values - values.mean()
    squares = centred * centred
    return float(squares @ centred / len(values) / max(squares.mean() ** 1.5, 1e-300))
