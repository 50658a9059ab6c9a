"""The inner loops, which visit each row with holes once.

`precision` is K (-B', I), shape (q, p), for y given x normal with mean B'x and precision K. With the holes M of
a row z set to 0, their conditional precision is the small block K[M, M] = L L', and their conditional mean
solves K[M, M] y[M] = -precision[M] z. A row with k holes therefore costs k p, and its pattern k cubed.
"""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
_inlined = njit(inline="always")


@_inlined
def _factor(precision: np.ndarray, missing: np.ndarray, g: int, holes: np.ndarray, factor: np.ndarray) -> int:
    """List pattern g's `holes` and count them. `factor` gets L, with reciprocals on its diagonal.

    `ordered_cholesky` allocates and tests for rank, and here makes an E-step over many patterns half as slow again.
    """
    q, p = precision.shape
    k = 0
    for j in range(q):
        holes[k] = j
        k += missing[g, j]
    for i in range(k):
        for j in range(i + 1):
            total = precision[holes[i], p - q + holes[j]]
            for h in range(j):
                total -= factor[i, h] * factor[j, h]
            factor[i, j] = total * factor[j, j] if j < i else 1 / np.sqrt(total)
    return k


@_inlined
def _invert(factor: np.ndarray, k: int, out: np.ndarray) -> None:
    """The inverse of L L', by Takahashi's recurrence."""
    for j in range(k - 1, -1, -1):
        for h in range(j + 1, k):
            out[j, h] = factor[h, j]
        diagonal = factor[j, j]
        for i in range(j + 1, k):
            total = 0.0
            for h in range(np.uintp(j + 1), np.uintp(k)):  # with no sign to check, the loop is vectorised
                total -= out[i, h] * out[j, h]
            out[i, j] = total * factor[j, j]
            diagonal -= out[i, j] * out[j, i]
        out[j, j] = diagonal * factor[j, j]
        for i in range(j + 1, k):
            out[j, i] = out[i, j]


@_inlined
def _forward(
    precision: np.ndarray, rows: np.ndarray, r: int, holes: np.ndarray, k: int, factor: np.ndarray, w: np.ndarray
) -> None:
    """The `w` for which row r's holes are y in L'y = w + standard normal noise."""
    for i in range(k):
        total, hole = 0.0, holes[i]
        for c in range(rows.shape[1]):
            total -= precision[hole, c] * rows[r, c]
        for h in range(i):
            total -= factor[i, h] * w[h]
        w[i] = total * factor[i, i]


@_inlined
def _settle(factor: np.ndarray, i: int, value: float, w: np.ndarray) -> None:
    """One step back through L'y = w: fix hole i, and condition the earlier holes on it."""
    w[i] = value
    for h in range(i):
        w[h] -= factor[i, h] * value


@_inlined
def _record(
    rows: np.ndarray, r: int, holes: np.ndarray, k: int, y: np.ndarray, cross: np.ndarray, halfway: np.ndarray
) -> None:
    """Add what the fills `y` of row r add to the Gram matrix, which gains `cross` and its transpose.

    That is their product with the row `halfway` to being filled, for which room is given.
    """
    q, p = cross.shape
    for c in range(p):
        halfway[c] = rows[r, c]
    for i in range(k):
        halfway[p - q + holes[i]] += y[i] / 2
    for i in range(k):
        hole, value = holes[i], y[i]
        for c in range(p):
            cross[hole, c] += value * halfway[c]


@_compiled
def expect(
    rows: np.ndarray, starts: np.ndarray, counts: np.ndarray, missing: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, float]:
    """The E-step: the holes' expected `cross` products, and the sum over rows of log det K[M, M]."""
    q, p = precision.shape
    holes, w, factor, covariance = np.empty(q + 1, np.uint32), np.empty(q), np.empty((q, q)), np.empty((q, q))
    cross, halfway, log_det = np.zeros((q, p)), np.empty(p), 0.0
    for g in range(len(counts)):
        k = _factor(precision, missing, g, holes, factor)
        _invert(factor, k, covariance)
        product = 1.0
        for i in range(k):
            for h in range(i):
                cross[holes[i], p - q + holes[h]] += counts[g] * covariance[i, h]
            cross[holes[i], p - q + holes[i]] += 0.5 * counts[g] * covariance[i, i]
            product *= factor[i, i]
            if i == k - 1 or i % 16 == 15:  # a logarithm is dear, but the product must not underflow
                log_det -= 2 * counts[g] * np.log(product)
                product = 1.0
        for r in range(starts[g], starts[g + 1] if k else 0):
            _forward(precision, rows, r, holes, k, factor, w)
            for i in range(k - 1, -1, -1):
                _settle(factor, i, w[i] * factor[i, i], w)
            _record(rows, r, holes, k, w, cross, halfway)
    return cross, log_det


@njit(cache=True, nogil=True, error_model="numpy")
def fill_means(rows: np.ndarray, starts: np.ndarray, missing: np.ndarray, precision: np.ndarray) -> None:
    """Put each hole's conditional mean into `rows`. Scores use it, so no `fastmath`: a row's bits never vary."""
    q, p = precision.shape
    holes, w, factor = np.empty(q + 1, np.uint32), np.empty(q), np.empty((q, q))
    for g in range(len(missing)):
        k = _factor(precision, missing, g, holes, factor)
        for r in range(starts[g], starts[g + 1] if k else 0):
            _forward(precision, rows, r, holes, k, factor, w)
            for i in range(k - 1, -1, -1):
                _settle(factor, i, w[i] * factor[i, i], w)
                rows[r, p - q + holes[i]] = w[i]


@_compiled
def conditional_covariances(
    counts: np.ndarray, missing: np.ndarray, precision: np.ndarray, a: int
) -> tuple[np.ndarray, np.ndarray]:
    """For patterns that all lack column `a`, with conditional covariance C.

    Returns C[a, c] for each pattern, shape (a + 1, patterns), and the sum over rows of C[a, c] C, shape (a + 1, q, q).
    """
    q = len(precision)
    holes, factor, covariance = np.empty(q + 1, np.uint32), np.empty((q, q)), np.empty((q, q))
    weights, products = np.zeros((a + 1, len(counts))), np.zeros((a + 1, q, q))
    for g in range(len(counts)):
        k = _factor(precision, missing, g, holes, factor)
        _invert(factor, k, covariance)
        own = missing[g, :a].sum()
        for c in range(own + 1):
            weights[holes[c], g] = covariance[own, c]
            weight = counts[g] * covariance[own, c]
            for b in range(k):
                for d in range(k):
                    products[holes[c], holes[b], holes[d]] += weight * covariance[b, d]
    return weights, products


@_compiled
def add_symmetric(lower: np.ndarray, rows: np.ndarray, columns: np.ndarray, block: np.ndarray) -> None:
    """Add `block` at (`rows`, `columns`) and its transpose opposite, to a matrix kept as its `lower` triangle."""
    for b, i in enumerate(rows):
        for d, j in enumerate(columns):
            lower[max(i, j), min(i, j)] += block[b, d] * (2 if i == j else 1)


@_compiled
def truncated_normal(low: float, high: float, rng: np.random.Generator) -> float:
    """A standard normal draw between two bounds, however far out they are (Robert, 1995)."""
    sign = 1.0
    if high < 0:
        sign, low, high = -1.0, -high, -low
    nearest = max(low, 0.0)
    rate = (nearest + np.hypot(nearest, 2.0)) / 2
    while low < high:
        if (high - low) * rate < 2:
            x = low + (high - low) * rng.random()
            penalty = (x - nearest) * (x + nearest) / 2
        elif low > 0:
            x = low + rng.standard_exponential() / rate
            penalty = (x - rate) ** 2 / 2
        else:
            x, penalty = rng.standard_normal(), 0.0
        if low <= x <= high and (penalty == 0 or rng.standard_exponential() >= penalty):
            return sign * x
    return sign * low


@_compiled
def _level_weights(
    factor: np.ndarray, first: int, size: int, zero: np.ndarray, one: np.ndarray, w: np.ndarray, weights: np.ndarray
) -> None:
    """Turn `weights`, the log prior odds of `size` levels against the reference, into cumulative posterior odds."""
    own = w[first : first + size]
    for i in range(size):
        row = factor[first + i, first : first + i + 1]
        for h in range(i):
            own[h] -= zero[i] * row[h]
        own[i] -= zero[i] / row[i]
    top = 0.0
    for i in range(size):
        row, step = factor[first + i, first : first + i + 1], one[i] - zero[i]
        total = (own[i] - step / row[i] / 2) / row[i]
        for h in range(i):
            total += row[h] * (own[h] - step * row[h] / 2)
        weights[i] += step * total
        top = max(top, weights[i])
    weights[size], total = 0.0, 0.0
    for i in range(size + 1):
        total += np.exp(weights[i] - top)
        weights[i] = total


@_compiled
def draw(
    rows: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    missing: np.ndarray,
    precision: np.ndarray,
    sizes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    log_odds: np.ndarray,
    rng: np.random.Generator,
    fills: np.ndarray,
    cursors: np.ndarray,
) -> np.ndarray:
    """The I-step: draw each row's holes, last column first, and return their `cross` products.

    A column with `sizes` 0 is drawn between `low` and `high`. One with `sizes` s ends a run of s indicators, whose
    values for no and yes are `low` and `high`: one level is drawn, the reference counting as level s. Each
    draw goes to `fills`, at its column's `cursors`.
    """
    q, p = precision.shape
    holes, w, factor = np.empty(q + 1, np.uint32), np.empty(q), np.empty((q, q))
    cross, halfway, weights, nothing = np.zeros((q, p)), np.empty(p), np.empty(q + 1), np.zeros((1, p))
    for g in range(len(counts)):
        k = _factor(precision, missing, g, holes, factor)
        for r in range(starts[g], starts[g + 1] if k else 0):
            _forward(precision, rows, r, holes, k, factor, w)
            i = k - 1
            while i >= 0:
                j, spread = np.int64(holes[i]), factor[i, i]
                size = sizes[j]
                if size:
                    for h in range(size):
                        weights[h] = log_odds[j + 1 - size + h]
                    _level_weights(factor, i + 1 - size, size, low[j + 1 - size :], high[j + 1 - size :], w, weights)
                    value, chance = 0.0, rng.random() * weights[size]
                    for h in range(size):
                        value += weights[h] <= chance
                    for h in range(size):
                        indicator = low[j - h] + (high[j - h] - low[j - h]) * (value == size - 1 - h)
                        _settle(factor, i - h, indicator, w)
                else:
                    value = (w[i] + rng.standard_normal()) * spread
                    if value < low[j] or value > high[j]:
                        value = (w[i] + truncated_normal(low[j] / spread - w[i], high[j] / spread - w[i], rng)) * spread
                    _settle(factor, i, value, w)
                fills[cursors[j]] = value
                cursors[j] += 1
                i -= max(size, 1)
            _record(rows, r, holes, k, w, cross, halfway)
        # The rows that were condensed away add noise alone. Its Wishart sum is k rows of Bartlett's factor.
        absent = counts[g] - (starts[g + 1] - starts[g])
        for r in range(k if absent else 0):
            w[:k] = 0
            w[r] = np.sqrt(rng.chisquare(absent - r))
            for i in range(k - 1, -1, -1):
                if i > r:
                    w[i] += rng.standard_normal()
                _settle(factor, i, w[i] * factor[i, i], w)
            _record(nothing, 0, holes, k, w, cross, halfway)
    return cross
