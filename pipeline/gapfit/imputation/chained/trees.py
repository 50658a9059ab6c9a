"""Draws from the leaves of a classification or regression tree (Burgette and Reiter, 2010).

The tree is never stored. Its donors are sorted once by each predictor and stay so as they are parted, the recipients
are parted with them, and a branch that has no recipient is not grown.
"""

import numpy as np
from numba import njit

from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.matrix import Matrix

_LEAST_GAIN = 1e-4  # of the impurity, in standard units, times the root of the number of rows


def leaf_donors(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """The value of a donor in the recipient's leaf. Growing the tree on the bootstrap sample is the parameter draw."""
    rows, counts = np.unique(chain.donors(target), return_counts=True)
    given = chain.matrix.take(rows)
    outcome, ours, theirs = target.place.view(given), *_features(given, block, target)
    if target.place.is_dummies:
        classes, values = (outcome - target.place.slots[0]).astype(np.uint32), np.ones(len(rows))
    else:  # on a binary grid, sums are exact, so that equally good splits tie in any units
        classes, values = np.zeros(len(rows), np.uint32), np.round(outcome * 2.0**16) / 2.0**16
    least = _LEAST_GAIN * counts.sum() / len(rows) ** 0.5
    chosen = from_leaves(ours, classes, values, 1.0 * counts, theirs, target.donors, least, chain.rng)
    return target.values[rows[chosen]]


def _features(given: Matrix, block: Matrix, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The predictors of the donors and of the recipients, shape (p, rows), in single precision.

    Each level is replaced by its mean outcome, so that one split can part many levels.
    """
    outcome = target.place.view(given)
    if target.place.is_dummies:
        outcome = np.bincount(outcome)[outcome]  # a class is scored by how common it is
    numbers = target.predictors[target.predictors < given.numbers.shape[1]]
    ours, theirs = [given.numbers.T[numbers]], [block.numbers.T[numbers]]
    predicts = np.bincount(target.predictors, minlength=given.size) > 0
    for slots, others in zip(given.dummies.T, block.dummies.T, strict=True):
        if predicts[slots].any():
            sums, counts = (np.bincount(slots, weights, given.size) for weights in (outcome, None))
            means = (sums + outcome.mean()) / (counts + 1)
            ours.append(means[None, slots])
            theirs.append(means[None, others])
    return np.concatenate(ours, dtype=np.float32), np.concatenate(theirs, dtype=np.float32)


def from_leaves(
    ours: np.ndarray,
    classes: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    theirs: np.ndarray,
    smallest: int,
    least_gain: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each recipient, the position of a donor from its leaf, drawn in proportion to the `weights`.

    A donor's outcome is a vector that holds its entry of `values` at the position that `classes` gives. Splits
    minimise those vectors' squared error, which is Gini's impurity if the values are ones. A leaf has at least the
    `smallest` number of donors, and a split lowers the weighted sum of squares by more than `least_gain`.
    """
    ours, theirs = np.ascontiguousarray(ours), np.ascontiguousarray(theirs)
    order, turns, uniforms = ours.argsort(axis=1).astype(np.uint32), *map(rng.random, (len(weights), theirs.shape[1]))
    order[0] = ours[0].argsort(kind="stable")  # a leaf lists its donors so, and processors order ties differently
    outcome = classes, values * weights, weights, np.zeros((2, classes.max() + 1))
    return _grow(ours, order, outcome, theirs, smallest, least_gain, turns, uniforms)


Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The donors' classes, weighted values and weights, and room for two sums by class."""


@njit(cache=True, nogil=True)
def _grow(
    ours: np.ndarray,
    order: np.ndarray,
    outcome: Outcome,
    theirs: np.ndarray,
    smallest: int,
    least_gain: float,
    turns: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    count, weights = ours.shape[1], outcome[2]
    waiting, chosen = np.arange(len(uniforms)).astype(np.uint32), np.empty(len(uniforms), np.intp)
    spare, goes_left = np.empty(max(count, len(waiting)), np.uint32), np.empty(max(count, len(waiting)), np.bool_)
    nodes, visited, running = [(0, count, 0, len(waiting))], 0, np.empty(count)
    while nodes:
        start, stop, first, last = nodes.pop()
        turn, visited = int(turns[visited % count] * len(ours)), visited + 1
        feature, size = _best_split(ours, order, start, stop, outcome, smallest, least_gain, turn)
        recipients = waiting[first:last]
        if not size:
            donors, total = order[0, start:stop], 0.0
            for i in range(len(donors)):
                running[i] = total = total + weights[donors[i]]
            for each in recipients:
                low, high = 0, len(donors) - 1
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (middle + 1, high) if running[middle] <= uniforms[each] * total else (low, middle)
                chosen[each] = donors[low]
            continue
        donors = order[feature, start:stop]
        threshold = (np.float64(ours[feature, donors[size - 1]]) + ours[feature, donors[size]]) / 2
        for each in recipients:
            goes_left[each] = theirs[feature, each] <= threshold
        middle = first + _part(recipients, goes_left, spare)
        for i in range(len(donors)):
            goes_left[donors[i]] = i < size
        for other in range(len(ours)):
            if other != feature:
                _part(order[other, start:stop], goes_left, spare)
        if middle > first:
            nodes.append((start, start + size, first, middle))
        if last > middle:
            nodes.append((start + size, stop, middle, last))
    return chosen


@njit(cache=True, nogil=True, error_model="numpy")
def _best_split(
    ours: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    outcome: Outcome,
    smallest: int,
    least_gain: float,
    turn: int,
) -> tuple[int, int]:
    """The predictor and the number of donors to its left, or none. Of equals, it is the first from `turn` on."""
    classes, values, weights, sums = outcome
    if stop - start < 2 * smallest:
        return 0, 0
    left, whole, total, squares = sums[0], sums[1], 0.0, 0.0
    whole[:] = 0
    for row in order[0, start:stop]:
        whole[classes[row]] += values[row]
        total += float(weights[row])
    for each in whole:
        squares += each * each
    best, found = squares / total + least_gain, (0, 0)
    for k in range(len(ours)):
        feature = (k + turn) % len(ours)
        rows, x = order[feature, start:stop], ours[feature]
        if x[rows[0]] == x[rows[-1]]:
            continue
        left[:] = 0
        weight, on_left, on_right, one = 0.0, 0.0, squares, 0.0
        for i in range(len(rows) - smallest):
            row, value = rows[i], values[rows[i]]
            weight += float(weights[row])
            if len(whole) == 1:
                one += value
                on_left, on_right = one * one, (whole[0] - one) ** 2
            else:
                before = left[classes[row]]
                left[classes[row]] = before + value
                on_left += value * (2 * before + value)
                on_right -= value * (2 * (whole[classes[row]] - before) - value)
            # Multiplied out, and with a margin, so that no division is needed and rounding breaks no tie.
            is_better = on_left * (total - weight) + on_right * weight > best * (1 + 1e-12) * weight * (total - weight)
            if is_better & (x[row] < x[rows[i + 1]]) & (i + 1 >= smallest):
                best, found = on_left / weight + on_right / (total - weight), (feature, i + 1)
    return found


@njit(cache=True, nogil=True)
def _part(rows: np.ndarray, goes_left: np.ndarray, spare: np.ndarray) -> int:
    """Move the rows that go left to the front, keeping the order on each side, and count them."""
    left, right = np.uintp(0), np.uintp(0)
    for i in range(len(rows)):
        rows[left] = spare[right] = row = rows[i]
        left, right = left + np.uintp(goes_left[row]), right + np.uintp(not goes_left[row])
    for j in range(right):
        rows[left + j] = spare[j]
    return int(left)
