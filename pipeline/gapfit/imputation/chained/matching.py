"""Find each recipient a donor among those with the nearest scores."""

from typing import Any

import numpy as np
from numba import njit

_CROWD = 64  # a bucket with more donors than this is not sorted by insertion


def match(scores: np.ndarray, wanted: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """For each wanted score, the position of one of the `k` nearest `scores`. Ties are broken anew every time."""
    sample = np.sort(scores[:: 1 + len(scores) // 128]).tolist()
    tail = len(sample) // 32  # outliers must not stretch the buckets
    low, high = sample[tail], sample[-1 - tail]
    low, high = low - (high - low) / 2, high + (high - low) / 2
    per_unit = len(scores) / (high - low) if high - low > 1e-100 else 0.0
    keys, rows, starts, crowded = _bucket_sort(scores, low, per_unit)
    for bucket in crowded:
        span = slice(starts[bucket], starts[bucket + 1])
        order = keys[span].argsort(kind="stable")
        keys[span], rows[span] = keys[span][order], rows[span][order]
    return _choose(keys, rows, starts, low, per_unit, wanted, min(k, len(scores)), rng.random(len(wanted)))


@njit(cache=True, nogil=True, inline="always")
def _bucket(score: float, low: float, per_unit: float, count: int) -> Any:
    return np.uint32(min(max((score - low) * per_unit, 0.0), count - 1.0))


@njit(cache=True, nogil=True)
def _bucket_sort(
    scores: np.ndarray, low: float, per_unit: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Donors in order of score, where each bucket starts, and the crowded buckets that are still out of order."""
    count = len(scores)
    buckets, ends = np.empty(count, np.uint32), np.zeros(count + 2, np.uint32)
    for i in range(count):
        buckets[i] = _bucket(scores[i], low, per_unit, count)
        ends[buckets[i] + 2] += 1
    for bucket in range(count):
        ends[bucket + 2] += ends[bucket + 1]
    keys, rows = np.empty(count), np.empty(count, np.uint32)
    for i in range(count):
        at = ends[buckets[i] + 1]
        ends[buckets[i] + 1] = at + 1
        keys[at], rows[at] = scores[i], i

    crowded, found, i = np.empty(count // _CROWD + 1, np.int64), 0, 1
    while i < count:
        if keys[i] < keys[i - 1]:
            key, row, at = keys[i], rows[i], i
            bucket = _bucket(key, low, per_unit, count)
            if ends[bucket + 1] - ends[bucket] > _CROWD:
                crowded[found] = bucket
                found, i = found + 1, int(ends[bucket + 1])
                continue
            while at > 0 and keys[at - 1] > key:
                keys[at], rows[at] = keys[at - 1], rows[at - 1]
                at -= 1
            keys[at], rows[at] = key, row
        i += 1
    return keys, rows, ends, crowded[:found]


@njit(cache=True, nogil=True, inline="always")
def _first_not_below(keys: np.ndarray, start: Any, stop: Any, score: float) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        below = keys[middle] < score
        start, stop = (middle + 1 if below else start), (stop if below else middle)
    return start


@njit(cache=True, nogil=True)
def _choose(
    keys: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    low: float,
    per_unit: float,
    wanted: np.ndarray,
    k: int,
    uniforms: np.ndarray,
) -> np.ndarray:
    count = len(keys)
    chosen = np.empty(len(wanted), np.intp)
    for i in range(len(wanted)):
        score = wanted[i]
        bucket = _bucket(score, low, per_unit, count)
        split = _first_not_below(keys, np.int64(starts[bucket]), np.int64(starts[bucket + 1]), score)
        # The k nearest are a window: slide it right past each donor that is further than the one k places on.
        first = max(split - k, 0)
        for left in range(first, min(split, count - k)):
            first += score - keys[left] > keys[left + k] - score
        draw = uniforms[i] * k
        at = first + int(draw)
        # Ties make the window arbitrary, so draw again among all donors with the chosen score.
        key = keys[at]
        if at - 4 >= 0 and at + 4 < count and keys[at - 4] < key < keys[at + 4]:
            start, stop = at, at + 1
            for step in range(1, 4):
                start -= keys[at - step] == key
                stop += keys[at + step] == key
        else:
            bucket = _bucket(key, low, per_unit, count)
            start = _first_not_below(keys, np.int64(starts[bucket]), at, key)
            stop = _first_not_below(keys, at, np.int64(starts[bucket + 1]), np.nextafter(key, np.inf))
        chosen[i] = rows[start + int((draw - int(draw)) * (stop - start))]
    return chosen
