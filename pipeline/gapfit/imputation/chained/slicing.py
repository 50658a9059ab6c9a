"""Draw a number from its prior times a likelihood, by slice sampling on quantiles.

The first candidate is a draw from something like the prior. Each one that is turned down shrinks the range of quantiles
towards the current value (Neal, 2003). So there is no step size to tune, a weak likelihood costs little more than one
candidate, and a sharp one a few more. The quantiles are those of the prior with heavier tails, Student's on 2 degrees
of freedom in place of the normal scores, so that a value which the outcome puts far out gets there in a step or two.
"""

import numpy as np
from numba import njit

from gapfit.imputation.chained.amounts import SPIKE_SCORE, Amounts
from gapfit.imputation.chained.likelihoods import Likelihood

_MOST_CANDIDATES = 80  # then the range is within rounding of the current value, which stays
_BATCH = 1_500  # candidates; fewer at once would spend the time in the interpreter


def from_prior(
    prior: Amounts, index: np.ndarray, current: np.ndarray, bounds: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """A value for each row, with no likelihood. Where the first draw is out of bounds, a slice step finds another."""
    scores = rng.standard_normal(len(current))
    if prior.spikes:
        labels = (prior.up_to_spikes(index) <= rng.random(len(current))).sum(axis=0)
        scores = np.where(labels > len(prior.spikes), scores, labels * SPIKE_SCORE)
    values = prior.value_at(index, scores)
    if len(outside := np.flatnonzero((values < bounds[0]) | (values > bounds[1]))):
        flat: Likelihood = lambda candidates, rows: np.zeros(candidates.shape)  # noqa: E731
        values[outside] = slice_step(prior, index[:, outside], current[outside], bounds, flat, rng)
    return values


def slice_step(
    prior: Amounts,
    index: np.ndarray,
    current: np.ndarray,
    bounds: tuple[float, float],
    likelihood: Likelihood,
    rng: np.random.Generator,
) -> np.ndarray:
    """A value for each row, which has the posterior distribution within `bounds` if `current` has."""
    count, (low, high), spiked = len(current), bounds, prior.up_to_spikes(index)
    result, waiting, ranges = current.copy(), np.arange(count), np.zeros((2, count))
    ranges[1] = 1.0
    levels = -rng.standard_exponential(count)
    anchors = _anchored(prior.score_of(index, current), spiked, levels, rng.random(count * bool(prior.spikes)))
    tried = 0
    while len(waiting) and tried < _MOST_CANDIDATES:
        some, batch = waiting if tried else slice(None), min(max(_BATCH // len(waiting), 1), 8 + 2 * tried)
        scores = _shrinking(anchors, ranges, spiked, waiting, rng.random((batch, len(waiting))))
        candidates = prior.value_at(index[:, some], scores)
        # The first call of the likelihood also gives the current values' levels.
        fit = likelihood(candidates if tried else np.concatenate([candidates, current[None]]), some)
        if not tried:
            levels += fit[-1]
            levels[~(levels > -1e300) | (current < low) | (current > high)] = -1e300
        waiting, tried = _accept(result, waiting, candidates, scores, fit, levels, low, high), tried + batch
    return result.clip(low, high)


@njit(cache=True, nogil=True, inline="always")
def _log_ratio(score: float) -> float:
    """Of the normal density to Student's."""
    return 0.0 if score >= SPIKE_SCORE else 1.5 * np.log(2 + score * score) - score * score / 2 - np.log(2 * np.pi) / 2


@njit(cache=True, nogil=True)
def _anchored(scores: np.ndarray, spiked: np.ndarray, levels: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """The current values' quantiles, of which the spikes have the lowest. `levels` gains their density ratios."""
    anchors = np.empty(len(scores))
    for i, score in enumerate(scores):
        levels[i] += _log_ratio(score)
        if SPIKE_SCORE <= score < len(spiked) * SPIKE_SCORE:
            k = int(score / SPIKE_SCORE + 0.5)
            anchors[i] = spiked[k - 1, i] + (spiked[k, i] - spiked[k - 1, i]) * uniforms[i]
        else:
            anchors[i] = spiked[-1, i] + (1 - spiked[-1, i]) * (1 + score / np.sqrt(2 + score * score)) / 2
    return anchors


@njit(cache=True, nogil=True)
def _shrinking(
    anchors: np.ndarray, ranges: np.ndarray, spiked: np.ndarray, rows: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """The scores of each row's next candidates, as they would be if the earlier ones were turned down."""
    for k in range(len(uniforms)):
        for j, i in enumerate(rows):
            share = ranges[0, i] + uniforms[k, j] * (ranges[1, i] - ranges[0, i])
            ranges[int(share > anchors[i]), i] = share
            if share < spiked[-1, i]:
                spike = 1
                while share >= spiked[spike, i]:
                    spike += 1
                uniforms[k, j] = spike * SPIKE_SCORE
            else:
                share = (share - spiked[-1, i]) / max(1 - spiked[-1, i], 1e-300)
                uniforms[k, j] = (2 * share - 1) / np.sqrt(2 * share * (1 - share) + 1e-30)
    return uniforms


@njit(cache=True, nogil=True)
def _accept(
    result: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    scores: np.ndarray,
    fit: np.ndarray,
    levels: np.ndarray,
    low: float,
    high: float,
) -> np.ndarray:
    """Give each row its first candidate that is possible and above its level, and return the rows that have none."""
    left, count = np.empty_like(rows), 0
    for j, i in enumerate(rows):
        for k in range(len(candidates)):
            if fit[k, j] + _log_ratio(scores[k, j]) > levels[i] and low <= candidates[k, j] <= high:
                result[i] = candidates[k, j]
                break
        else:
            left[count] = i
            count += 1
    return left[:count]
