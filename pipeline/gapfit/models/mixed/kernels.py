"""The inner loop of the Laplace approximation: find each group's mode, and the derivatives there."""

import math

import numpy as np
from numba import njit

LINKS = ("log", "logit", "probit", "cloglog")
"""A kernel takes a link by its position here. The first is Poisson's, and the others are binomial."""

_compiled = njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def _row(link: int, y: float, eta: float) -> tuple[float, float, float, float, float]:
    """A row's log-likelihood, score, observed and expected information, and the slope of the last, in `eta`."""
    if link == 0 or y == 0 or y == 1:
        return _observation(link, y, eta)
    a, b = _observation(link, 1.0, eta), _observation(link, 0.0, eta)  # y is a share of the row's trials
    return y * a[0] + (1 - y) * b[0], y * a[1] + (1 - y) * b[1], y * a[2] + (1 - y) * b[2], a[3], a[4]


@_compiled
def _observation(link: int, y: float, eta: float) -> tuple[float, float, float, float, float]:
    """The same for a count, or for a single trial."""
    if link == 0:
        mean = math.exp(eta)
        return y * eta - mean, y - mean, mean, mean, mean
    sign = 2 * y - 1
    if link == 1:
        odds = math.exp(-abs(eta))
        likely = 1 / (1 + odds)
        weight, surprise = odds * likely * likely, sign * eta < 0
        loglik = math.log(likely) - (abs(eta) if surprise else 0.0)
        slope = weight * math.copysign(likely * (1 - odds), -eta)
        return loglik, sign * (likely if surprise else odds * likely), weight, weight, slope
    if link == 2:
        edge = min(max(eta, -26.0), 26.0)
        yes, no = math.erfc(-edge / math.sqrt(2)) / 2, math.erfc(edge / math.sqrt(2)) / 2
        density, bend = math.exp(-edge * edge / 2) / math.sqrt(2 * math.pi), -edge
    else:
        edge = min(max(eta, -300.0), 5.8)
        rate = math.exp(edge)
        yes, no = -math.expm1(-rate), math.exp(-rate)
        density, bend = rate * no, 1 - rate
    seen = yes if y > 0 else no
    score, expected = sign * density / seen, (density / yes) * (density / no)
    slope = expected * (2 * bend - density / yes + density / no)
    return math.log(seen) + score * (eta - edge), score, max(score * (score - bend), 0.0), expected, slope


@_compiled
def row_terms(link: int, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Each row's observed information, its expected information, and the slope of that: shape (3, n)."""
    terms = np.empty((3, len(y)))
    for i in range(len(y)):
        _, _, terms[0, i], terms[1, i], terms[2, i] = _row(link, y[i], eta[i])
    return terms


@_compiled
def _invert(matrix: np.ndarray) -> float:
    """Invert a small positive definite matrix in place, by sweeping. Returns the log of its determinant."""
    total = 0.0
    for k in range(len(matrix)):
        pivot, matrix[k, k] = matrix[k, k], 1.0
        total += math.log(pivot)
        for j in range(len(matrix)):
            matrix[k, j] /= pivot
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[k, j]
    return total


@_compiled
def laplace_groups(
    link: int,
    y: np.ndarray,
    weights: np.ndarray,
    fixed: np.ndarray,
    z: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    root: np.ndarray,
    modes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's Laplace log-likelihood, its derivative in each row's `fixed` predictor, and that in the covariance.

    Group g has the rows `order[starts[g]:starts[g + 1]]` and the effects `root @ modes[g]`. Newton's method finds the
    `modes` in place. As in lme4, the determinant takes the expected information.

    With s, w and h a row's score, expected and observed information, C the effects' conditional covariance and C°
    the same under h: the determinant adds t = −w' z'Cz / 2 to a row's score, and the mode's shift takes h z'C°Z't
    away, which leaves e. With a = Z's and A = Z'WZ, the derivative in the covariance is
    Z'e a' − (a a' + A − ACA) / 2, to be made symmetric.
    """
    q, groups = len(root), len(starts) - 1
    logliks, scores, gradients = np.zeros(groups), np.empty(len(y)), np.zeros((groups, q, q))
    longest = 0
    for g in range(groups):
        longest = max(longest, starts[g + 1] - starts[g])
    turned, terms = np.empty((longest, q)), np.empty((longest, 4))
    observed, expected, mixed = np.empty((q, q)), np.empty((q, q)), np.empty((q, q))
    slope, step, pull, drag = np.empty(q), np.empty(q), np.empty(q), np.empty(q)
    for g in range(groups):
        first, count, mode = starts[g], starts[g + 1] - starts[g], modes[g]
        for r in range(count):
            for a in range(q):
                turned[r, a] = 0.0
                for b in range(q):
                    turned[r, a] += z[order[first + r], b] * root[b, a]
        value, best, decrement, found = 0.0, -np.inf, np.inf, False
        for a in range(q):
            step[a] = mode[a]  # so that an impossible start falls back toward zero
        for _ in range(300):
            value = 0.0
            for a in range(q):
                value -= mode[a] * mode[a] / 2
                slope[a] = -mode[a]
                for b in range(q):
                    observed[a, b] = a == b
            for r in range(count):
                i = order[first + r]
                eta, weight = fixed[i], weights[i]
                for a in range(q):
                    eta += turned[r, a] * mode[a]
                loglik, s, h, w, bend = _row(link, y[i], eta)
                terms[r, 0], terms[r, 1], terms[r, 2], terms[r, 3] = weight * s, weight * h, weight * w, weight * bend
                value += weight * loglik
                for a in range(q):
                    slope[a] += terms[r, 0] * turned[r, a]
                    for b in range(q):
                        observed[a, b] += terms[r, 1] * turned[r, a] * turned[r, b]
            if not value > best - 1e-11 * (1 + abs(best)):
                for a in range(q):
                    step[a] /= 2
                    mode[a] -= step[a]
                continue
            best, previous, decrement = value, decrement, 0.0
            _invert(observed)
            for a in range(q):
                step[a] = 0.0
                for b in range(q):
                    step[a] += observed[a, b] * slope[b]
                decrement += step[a] * slope[a]
            # Derivatives by differences need the mode to the last digits, unless rounding stops the search sooner.
            found = decrement < (1e-16 if decrement > previous / 4 else 1e-24) * (1 + abs(value))
            if found:
                break
            for a in range(q):
                mode[a] += step[a]

        gradient = gradients[g]
        for a in range(q):
            pull[a] = drag[a] = slope[a] = 0.0
            for b in range(q):
                expected[a, b], mixed[a, b] = a == b, 0.0
        for r in range(count):
            row = z[order[first + r]]
            for a in range(q):
                pull[a] += terms[r, 0] * row[a]
                for b in range(q):
                    expected[a, b] += terms[r, 2] * turned[r, a] * turned[r, b]
                    mixed[a, b] += terms[r, 2] * row[a] * turned[r, b]
                    gradient[a, b] -= terms[r, 2] * row[a] * row[b] / 2
        determinant = _invert(expected)
        logliks[g] = value - determinant / 2 if found else -np.inf
        for r in range(count):
            spread = 0.0
            for a in range(q):
                for b in range(q):
                    spread += turned[r, a] * expected[a, b] * turned[r, b]
            terms[r, 3] *= -spread / 2
            for a in range(q):
                slope[a] += terms[r, 3] * turned[r, a]
        for a in range(q):
            step[a] = 0.0
            for b in range(q):
                step[a] += observed[a, b] * slope[b]
        for r in range(count):
            i = order[first + r]
            scores[i] = terms[r, 0] + terms[r, 3]
            for a in range(q):
                scores[i] -= terms[r, 1] * turned[r, a] * step[a]
            for a in range(q):
                drag[a] += scores[i] * z[i, a]
        for a in range(q):
            for b in range(q):
                gradient[a, b] += (drag[a] - pull[a] / 2) * pull[b]
                for c in range(q):
                    for d in range(q):
                        gradient[a, b] += mixed[a, c] * expected[c, d] * mixed[b, d] / 2
    return logliks, scores, gradients
