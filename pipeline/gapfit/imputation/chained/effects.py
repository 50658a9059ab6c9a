"""Random effects for any of a chain's regressions: each cluster has an intercept of its own, and perhaps slopes.

A cluster's effects are normal, with any covariance. The intercept's mean follows the cluster's means of the other
columns (Mundlak, 1978), so that a column may act between clusters otherwise than within them.

Drawing effects and coefficients in turn would crawl, as each pins the other. So the coefficients move along the line on
which the effects make up for them, which for a normal model is the draw with the effects integrated out. And the
covariance is drawn twice: given the effects, which mixes well in large clusters, and given their standard scores, which
does in small ones (Yu and Meng, 2011).

In the shapes below there are G clusters, r linear predictors, q effects on each, and d = r q.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.linalg import lapack

from gapfit.design.clusters import Clusters
from gapfit.imputation.chained.features import Feature, Predictors
from gapfit.imputation.chained.matrix import Extended
from gapfit.imputation.chained.regressions import NOTHING, SLOPE_SCALE, LeastSquares, Regression

_TAILS = 10  # degrees of freedom of the offers for effects, whose tails must be heavier than the posterior's
_RARE = 0.05  # of the rows; the share of a rarer level in a cluster is too noisy to stand for its context


@dataclass(frozen=True)
class Clustered(Extended):
    """A design whose first r `extras` are what the effects add to each linear predictor. `varying` (q, n) has the
    columns that the effects multiply, ones first."""

    clusters: Clusters
    varying: np.ndarray

    def put(self, effects: np.ndarray) -> None:
        """Make the design that of other effects, shape (G, r, q)."""
        self.extras[: effects.shape[1]] = _added(effects, self.clusters.codes, self.varying)

    def scores(self, residuals: np.ndarray) -> np.ndarray:
        """The effects' scores (G, d), from those of the rows (r, n)."""
        return self.clusters.sums(residuals[:, None] * self.varying).reshape(self.clusters.count, -1)

    def information(self, curvatures: np.ndarray) -> np.ndarray:
        """The effects' information (G, d, d), from that of the rows (r, r, n)."""
        pairs = self.varying[:, None] * self.varying
        blocks = self.clusters.sums(curvatures[:, None, :, None] * pairs[:, None])
        return blocks.reshape(self.clusters.count, len(curvatures) * len(pairs), -1)


@dataclass
class Effects:
    """One regression's random effects, and their distribution.

    Attributes
    ----------
    values
        Shape (G, r, q): the intercept's effect, with the part that the context explains, then those of the `slopes`.
    context
        The slots of the design whose means in a cluster predict its intercept. None before the first draw.
    contextual
        The coefficients of those means, shape (r, slots of the design).
    tied, ties
        Other regressions' effects (G, s) that predict the intercept too, and their coefficients (r, s).
    barred
        The matrix's slots, and the positions among the features, that stay out of the context.
    expected
        What the means and ties predict, shape (G, d). Whoever changes a fill that the design reads keeps it in step.
    means, is_seen, by_ties
        At the last draw: the context's means, which clusters had a row with weight, and what the ties predicted.
    precision
        The inverse covariance of `values` about `expected`, shape (d, d).
    root
        That covariance's root, as last drawn with the parameters. It may be singular.
    curvature
        The mean row's information about each linear predictor.
    modes, twins
        Each cluster's posterior mode (G, d), and a second draw from about it (G, r, q). The parameters' step takes its
        curvature at the twins: a line that depended on `values` themselves would bias it.
    """

    values: np.ndarray
    slopes: tuple[Feature, ...] = ()
    context: np.ndarray | None = None
    contextual: np.ndarray = field(default_factory=lambda: NOTHING)
    tied: np.ndarray = field(default_factory=lambda: NOTHING)
    ties: np.ndarray = field(default_factory=lambda: NOTHING)
    barred: tuple[Sequence[int], Sequence[int]] = ((), ())
    expected: np.ndarray = field(default_factory=lambda: NOTHING)
    means: np.ndarray = field(default_factory=lambda: NOTHING)
    is_seen: np.ndarray = field(default_factory=lambda: NOTHING)
    by_ties: np.ndarray = field(default_factory=lambda: NOTHING)
    precision: np.ndarray = field(default_factory=lambda: NOTHING)
    root: np.ndarray = field(default_factory=lambda: NOTHING)
    curvature: np.ndarray = field(default_factory=lambda: NOTHING)
    modes: np.ndarray = field(default_factory=lambda: NOTHING)
    twins: np.ndarray = field(default_factory=lambda: NOTHING)

    @classmethod
    def none_yet(cls, clusters: Clusters, slopes: tuple[Feature, ...] = ()) -> "Effects":
        """Zeros, for a regression with one linear predictor."""
        return cls(np.zeros((clusters.count, 1, 1 + len(slopes))), slopes)

    def anew(self, width: int | None = None, more: tuple[Feature, ...] = ()) -> "Effects":
        """A start for a changed regression, which has `width` linear predictors, and some `more` slopes."""
        values = self.values[:, np.arange(width or self.width) % self.width]
        return Effects(np.pad(values, ((0, 0), (0, 0), (0, len(more)))), (*self.slopes, *more))

    @property
    def width(self) -> int:
        """The number of linear predictors."""
        return self.values.shape[1]

    @property
    def deviations(self) -> np.ndarray:
        """The effects less their expectation, shape (G, d)."""
        return self.values.reshape(len(self.values), -1) - self.expected

    @property
    def own(self) -> np.ndarray:
        """The effects less what the context explains, shape (G, d)."""
        if not self.expected.size:
            return self.values.reshape(len(self.values), -1)
        return self.deviations + self.on_intercepts(self.by_ties)

    def on_intercepts(self, changes: np.ndarray) -> np.ndarray:
        """Changes to the intercepts (..., r) as changes to all the effects (..., d)."""
        result = np.zeros((*changes.shape[:-1], self.values[0].size))
        result[..., :: self.values.shape[2]] = changes
        return result

    def forget(self, which: np.ndarray, rng: np.random.Generator) -> None:
        """Give some clusters new effects from their distribution, whatever their rows say."""
        drawn = self.expected[which] + rng.standard_normal((len(which), len(self.root))) @ self.root.T
        self.values[which] = drawn.reshape(-1, *self.values.shape[1:])

    def varying(self, given: Predictors) -> np.ndarray:
        """The columns that the effects multiply, shape (q, rows)."""
        return np.array([np.ones(len(given.matrix)), *map(given.feature, self.slopes)])

    def design(self, plain: Extended, given: Predictors) -> Clustered:
        """A design with these effects in its first r extras."""
        assert given.clusters is not None
        design = Clustered(plain.base, plain.extras, given.clusters, self.varying(given))
        design.put(self.values)
        return design

    def start(self, design: Clustered, slots: np.ndarray, coefficients: np.ndarray) -> None:
        """Take over from a fit in which the effects were columns like any other. `slots` may become the context."""
        own = design.base.size + np.arange(self.width)
        self.values = np.einsum("ab,gbq->gaq", coefficients[:, own], self.values)
        design.put(self.values)
        if self.context is not None:
            return
        n, sizes, flat = len(design), design.clusters.sizes, self.values.reshape(len(self.values), -1)
        sums, gram = design.cluster_sums(np.ones(n), design.clusters), design.gram(np.ones(n))
        between = (1 / np.maximum(sizes, 1)) @ np.square(sums)
        varies = (gram.diagonal() - between > 1e-6 * n) & (between - np.square(gram[0]) / n > 1e-6 * n)
        slots_barred, features_barred = (np.array(each, np.intp) for each in self.barred)
        varies[np.r_[own, slots_barred[slots_barred < own[0]], own[-1] + 1 + features_barred]] = False
        varies[design.base.numbers.shape[1] : own[0]] &= gram[0, design.base.numbers.shape[1] : own[0]] > _RARE * n
        self.context, self.contextual = slots[varies[slots]], np.zeros((self.width, design.size))
        self.precision = np.linalg.inv(flat.T @ flat / len(flat) + 0.1 * np.eye(flat.shape[1]))
        self.modes = NOTHING

    def draw(self, regression: Regression, design: Clustered, theta: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the effects given the regression's parameters, and then their covariance given them.

        Each cluster is offered a draw from about its posterior's mode, and takes it by Metropolis's rule. For least
        squares the offer is the posterior itself.
        """
        shape, clusters = self.values.shape, design.clusters
        sums = design.cluster_sums(np.ones(len(design)), clusters)[:, self.context]
        self.means = sums / np.maximum(clusters.sizes, 1)[:, None]
        self.is_seen = clusters.sums(regression.weights) > 0
        if self.ties.shape != (self.width, self.tied.shape[1]):
            self.ties = np.zeros((self.width, self.tied.shape[1]))
        self.by_ties = self.tied.reshape(shape[0], self.tied.shape[1]) @ self.ties.T
        self.expected = self.on_intercepts(self.means @ self.contextual[:, self.context].T + self.by_ties)
        current, index = self.values.reshape(shape[0], -1), regression.index(design, theta)
        rest = index - design.extras[: self.width]

        def index_at(effects: np.ndarray) -> np.ndarray:
            return rest + _added(effects.reshape(shape), clusters.codes, design.varying)

        is_new, is_exact = not self.modes.size, type(regression) is LeastSquares
        is_quadratic = isinstance(regression, LeastSquares)
        modes = current if is_new or is_quadratic else self.modes
        for _ in range(30):
            at = index if modes is current else index_at(modes)
            roots = _inverse_roots(design.information(regression.curvatures(at, theta)) + self.precision)
            scores = design.scores(regression.residuals(at, theta)) - (modes - self.expected) @ self.precision
            step = _times(roots, np.einsum("gab,ga->gb", roots, scores))
            longest = 0.0 if is_quadratic else np.abs(step).max(axis=1, keepdims=True)
            modes = modes + step / np.maximum(longest, 1)
            if is_quadratic or (step * scores).sum(axis=1).max() < 9 * current.shape[1]:
                break
        normals = rng.standard_normal(current.shape)
        if is_exact or is_new:
            offered = modes + _times(roots, normals)
        else:
            normals *= np.sqrt(_TAILS / rng.chisquare(_TAILS, (len(normals), 1)))
            offered = modes + _times(roots, normals)

            def weight(effects: np.ndarray, at: np.ndarray, scores: np.ndarray) -> np.ndarray:
                """The log of the posterior's density over the offers'."""
                heavy = (_TAILS + scores.shape[1]) / 2 * np.log1p(np.square(scores).sum(axis=1) / _TAILS)
                prior = squares(effects - self.expected, self.precision) / 2
                return clusters.sums(regression.row_logliks(at, theta)) - prior + heavy

            gain = weight(offered, index_at(offered), normals) - weight(current, index, _solved(roots, current - modes))
            offered = np.where((gain > -rng.standard_exponential(len(gain)))[:, None], offered, current)
        self.values, self.modes = offered.reshape(shape), modes
        self.twins = (offered if is_quadratic else modes + _times(roots, rng.standard_normal(modes.shape))).reshape(
            shape
        )
        self.precision = _wishart(self.deviations[self.is_seen], rng)
        design.put(self.values)

    def draw_parameters(
        self, regression: Regression, design: Clustered, theta: np.ndarray, rng: np.random.Generator, widening: float
    ) -> np.ndarray:
        """Draw the regression's parameters, the context's coefficients and the effects' scale, all at once.

        It is one step of Newton's method from the last draw, plus noise, and is shortened as in `Regression.draw`.
        """
        (count, r, q), context = self.values.shape, self.context
        assert context is not None
        index, deviations, free = (
            regression.index(design, theta),
            self.deviations,
            ~pinned(regression, design, theta)[0],
        )
        scores, score = design.scores(regression.residuals(index, theta)), regression.score(design, theta)[free]
        design.put(self.twins)
        curvatures = regression.curvatures(nearby := regression.index(design, theta), theta)
        information, crossed = design.information(curvatures), _crossed(regression, design, nearby, theta, curvatures)

        # How the context's coefficients, and the entries of the covariance's root, move the effects directly.
        root = lapack.dpotrf(_inverse(self.precision), lower=True)[0]
        down, across = _triangles(r, q)
        means = np.hstack([self.means, tied := self.tied.reshape(count, self.tied.shape[1])])
        own, explained = int(free.sum()), r * means.shape[1]
        direct = np.zeros((count, r * q, explained + len(down)))
        for a in range(r):
            direct[:, a * q, a * means.shape[1] : (a + 1) * means.shape[1]] = means
        direct[:, down, explained + np.arange(len(down))] = (deviations @ _inverse(root).T)[:, across]

        # The information that the parameters share with the effects, and what is left when these give way.
        shared = np.concatenate([crossed[..., free], information @ direct], axis=2)
        roots = _inverse_roots(information + self.precision)
        giving = roots @ (roots.transpose(0, 2, 1) @ shared)
        size, fixed = shared.shape[2], own + explained
        shared, giving, direct = (each.reshape(count * r * q, -1) for each in (shared, giving, direct))
        curvature, absorbed = np.empty((size, size)), np.dot(shared.T, giving)
        curvature[:own, :own] = regression.information(design, theta)[free][:, free]
        curvature[own:] = np.dot(direct.T, shared)
        curvature[:own, own:] = curvature[own:, :own].T
        absorbed[fixed:, fixed:], giving[:, fixed:] = 0.0, 0.0
        now = np.concatenate(
            [theta[free], np.hstack([self.contextual[:, context], self.ties]).ravel(), root[down, across]]
        )
        scale = np.concatenate([regression.scale[free], np.full(size - own, SLOPE_SCALE)])
        prior = 2 / (np.square(scale) + np.square(now))
        curvature += np.diag(prior + 1e-9 * curvature.diagonal()) - absorbed
        gradient = np.concatenate([score, scores.ravel() @ direct]) - prior * now
        gradient -= (scores - deviations @ self.precision).ravel() @ giving
        factor, normals = lapack.dpotrf(curvature, lower=True)[0], widening * rng.standard_normal(size)
        step = lapack.dpotrs(factor, gradient, lower=True)[0] + lapack.dtrtrs(factor, normals, lower=True, trans=1)[0]

        def log_posterior(at: np.ndarray, theta: np.ndarray, deviations: np.ndarray, now: np.ndarray) -> float:
            prior = squares(deviations, self.precision).sum() / 2 + np.log1p(np.square(now / scale)).sum()
            return regression.loglik(at, theta) - prior

        floor, moved = log_posterior(index, theta, deviations, now) - np.dot(normals, normals) - 3, theta.copy()
        for shortened in (step * 0.5**k * (k < 8) for k in range(9)):
            given = (giving @ shortened).reshape(count, -1)
            change = (direct @ shortened[own:]).reshape(count, -1) - given
            moved[free] = theta[free] + shortened[:own]
            design.put(self.values + change.reshape(count, r, q))
            if log_posterior(regression.index(design, moved), moved, deviations - given, now + shortened) >= floor:
                break
        now += shortened
        slopes, root[down, across] = now[own:fixed].reshape(r, -1), now[fixed:]
        self.contextual[:, context], self.ties = slopes[:, : len(context)], slopes[:, len(context) :]
        self.expected, self.by_ties = self.on_intercepts(means @ slopes.T), tied @ self.ties.T
        self.values, self.modes = self.values + change.reshape(count, r, q), self.modes + change
        self.root, self.precision = root, _inverse(root @ root.T + 1e-10 * np.eye(r * q))
        self.curvature = np.einsum("aan->a", curvatures) / np.count_nonzero(regression.weights)
        if len(unseen := np.flatnonzero(~self.is_seen)):
            self.forget(unseen, rng)
            design.put(self.values)
        return moved


def pinned(regression: Regression, design: Clustered, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the parameters that multiply the effects, and `theta` with those set so that each counts once."""
    positions = regression.coefficients(np.arange(len(theta), dtype=float), design.size).astype(np.intp)
    positions = positions[:, design.base.size : design.base.size + len(positions)]
    mask, theta = np.zeros(len(theta), bool), theta.copy()
    mask[positions], theta[positions] = True, np.eye(len(positions))
    return mask, theta


def squares(deviations: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis length of each of some vectors (..., d)."""
    return ((deviations @ precision) * deviations).sum(axis=-1)


def _added(effects: np.ndarray, codes: np.ndarray, varying: np.ndarray) -> np.ndarray:
    result = effects[:, :, 0].T.take(codes, axis=1)
    for k in range(1, len(varying)):
        result += effects[:, :, k].T.take(codes, axis=1) * varying[k]
    return result


def _crossed(
    regression: Regression, design: Clustered, index: np.ndarray, theta: np.ndarray, curvatures: np.ndarray
) -> np.ndarray:
    """The information between each cluster's effects and the regression's parameters, shape (G, d, parameters)."""
    clusters, thresholds, rows = design.clusters, regression.threshold_curvatures(index, theta), []
    for own in curvatures:
        for column in design.varying:
            slopes = [design.cluster_sums(each * column, clusters)[:, regression.predictors] for each in own]
            rows.append(np.hstack([*(clusters.sums(each * column)[:, None] for each in thresholds), *slopes]))
    return np.stack(rows, axis=1)


def _inverse_roots(precisions: np.ndarray) -> np.ndarray:
    """For each of some matrices (G, d, d), the upper triangle R with R R' its inverse.

    The loops are over d, since LAPACK spends far longer on calling than on working for so small a matrix.
    """
    left, roots = precisions.transpose(1, 2, 0).copy(), np.zeros((*precisions.shape[1:], len(precisions)))
    for k in range(len(left)):
        roots[k, k] = 1.0
        roots[: k + 1, k] /= (pivot := np.sqrt(np.maximum(left[k, k], 1e-12)))
        column = left[k + 1 :, k] / pivot
        left[k + 1 :, k + 1 :] -= column[:, None] * column
        roots[: k + 1, k + 1 :] -= roots[: k + 1, k, None] * column
    return np.ascontiguousarray(roots.transpose(2, 0, 1))


@cache
def _triangles(r: int, q: int) -> tuple[np.ndarray, ...]:
    """The rows and columns of the lower triangles of r blocks of size q on a diagonal."""
    return np.nonzero(np.tril(np.kron(np.eye(r), np.ones((q, q)))))


def _inverse(matrix: np.ndarray) -> np.ndarray:
    return lapack.dgetri(*lapack.dgetrf(matrix)[:2])[0]


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("gab,gb->ga", matrices, vectors)


def _solved(roots: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The inverse of `_times`, for upper triangles."""
    result = vectors.copy()
    for k in reversed(range(result.shape[1])):
        result[:, k] /= roots[:, k, k]
        result[:, :k] -= roots[:, :k, k] * result[:, k, None]
    return result


def _wishart(deviations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A precision from its posterior, under a prior that is flat in the covariance's root (Gelman, 2006)."""
    count, d = deviations.shape
    freedom = [max(count - d, d + 1) - k for k in range(d)]
    bartlett, below = np.zeros((d, d)), _triangles(1, d)
    bartlett[below] = rng.standard_normal(len(below[0]))
    bartlett.flat[:: d + 1] = np.sqrt([rng.chisquare(each) for each in freedom])
    scatter = deviations.T @ deviations
    scatter.flat[:: d + 1] += 1e-6 + 1e-8 * scatter.trace()
    root = lapack.dpotrf(_inverse(scatter), lower=True)[0] @ bartlett
    return root @ root.T
