"""Make a column's model as flexible as its rows support.

Scales and kinds of model compete by BIC. Features enter by forward selection on robust score tests, and a feature that
is in can be multiplied by another, as in MARS (Friedman, 1991). More rows admit more, so the bias that is left shrinks.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gapfit.imputation.chained import waves
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.conditionals import Conditional, Discrete, Equation
from gapfit.imputation.chained.features import ACROSS_ROWS, Basis, Feature
from gapfit.imputation.chained.matrix import Design
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.sampler import Sampler

_LEADING = 4  # columns, whose curves and products are tried; of the others, only the square and the plain scale
_SCREENING_ROWS, _SHORTLIST = 2_000, 24
_GROWTH = 0.27  # n rows support n to this power further parameters in an equation: 6 at 1,000, 26 at 200,000
_MOST_SLOPES = 3  # random ones; the cost of a sweep grows with their cube
_PINNED = 0.01  # of a column's variance, with which its model leaves nothing for other waves to tell
_MATERIAL = 0.75  # standard errors


@dataclass(frozen=True)
class Proposals:
    """The changes that a node's rows ask for, each with its evidence in multiples of the bar that it has to pass.

    `node` has the errors that suit it best, which is a change of evidence `reshaping` from the `current` one.
    `features` has each equation's in the order found, and `spent` those that it no longer needs. `slopes` are
    random ones, for the first equation.
    """

    current: Node
    node: Node
    reshaping: float = 0.0
    rival: tuple[Conditional, float] | None = None
    features: tuple[dict[Feature, float], ...] = ()
    spent: tuple[set[Feature], ...] = ()
    slopes: dict[Feature, float] = field(default_factory=dict)

    @property
    def strongest(self) -> float:
        """The most evidence for any of them."""
        found = (max(each.values(), default=0) for each in (*self.features, self.slopes))
        return max(self.reshaping, self.rival[1] if self.rival else 0, *found)

    def applied(self, least: float = 0.0) -> Node:
        """The node with the changes that have this much evidence."""
        if self.reshaping and self.strongest < max(least, 1):
            return self.current
        if self.rival and self.rival[1] >= max(least, self.strongest / 2):
            return replace(self.node, model=self.rival[0])
        equations = self.node.model.equations
        for k, (found, spent) in enumerate(zip(self.features, self.spent, strict=True)):
            kept = (feature for feature in equations[k].features if feature not in spent)
            features = tuple(dict.fromkeys((*kept, *(feature for feature in found if found[feature] >= least))))
            slopes = tuple(slope for slope, evidence in self.slopes.items() if evidence >= least and not k)
            if slopes or features != equations[k].features:
                equations[k] = equations[k].with_features(features, slopes)
        return self.node


class Enricher:
    """Judges models on a sampler's completed table as it stands."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.dictionary = sampler, sampler.dictionary
        self._found: dict[Feature, np.ndarray] = {}

    def proposals(self, current: Node, values: np.ndarray | None = None) -> Proposals:
        """What would improve a node's model of `values`, by default its own column's."""
        if not current.columns and not current.scales:
            return Proposals(current, current, features=({},), spent=(set(),))
        node, bar, rival, is_own = current.copy(), _bar(current), None, values is None
        values = node.to_fit(self.sampler.values(node.target.name)) if values is None else values
        reshaping = self._fit(node, node.model, values) / bar
        if others := node.alternatives():
            for other in others:
                self._fit(node, other, values)
            own, *rivals = (self._bic(node, model, values) for model in (node.model, *others))
            # A rival must win by as much as a feature must, or chance would swap equals back and forth.
            if (margin := (own - min(rivals)) / bar) > 1:
                rival = others[int(np.argmin(rivals))], margin
        leading, features = self._leading(node), []
        for equation in node.model.equations:
            found = (self._further(equation, residuals, node, leading) for residuals in equation.residuals)
            features.append({feature: margin for each in found for feature, margin in each.items()})
            features[-1] |= self._neighbours(equation, node, leading, draws=is_own)
        slopes = self._random_slope(node) if is_own and node.effects else {}
        for equation in (each for model in (node.model, *others) for each in model.equations):
            equation.residuals = np.empty((0, 0))
        spent = tuple(_spent(equation, np.log(len(values)) / 2) for equation in node.model.equations)
        return Proposals(current, node, reshaping, rival, tuple(features), spent, slopes)

    def follows(self, node: Node, features: list[Feature]) -> bool:
        """Whether any of some features would enter a node's first equation."""
        node = node.copy()
        self._fit(node, node.model, self.sampler.values(node.target.name))
        equation, bar = node.model.equations[0], np.log(np.count_nonzero(node.weights))
        design, slots = equation.design(given := self.sampler.predictors(features))
        candidates = np.array([given.feature(feature) for feature in features])
        return any(_forward(design, slots, candidates, residuals, bar, 1) for residuals in equation.residuals)

    def _fit(self, node: Node, model: Conditional, values: np.ndarray) -> float:
        """Fit to the mode, and return the gain in BIC from another shape of the errors."""
        given = self.sampler.predictors(node.features)
        model.fit(given, values, node.weights)
        gain = model.choose_segments() if isinstance(model, Amounts) else 0.0
        if gain and model is node.model:
            model.fit(given, values, node.weights)
        return gain

    def _bic(self, node: Node, model: Conditional, values: np.ndarray) -> float:
        weights = node.weights
        loglik = model.loglik(model.index(self.sampler.predictors()), values, weights)
        return model.size * np.log(np.count_nonzero(weights)) - 2 * loglik * weights.sum() / np.dot(weights, weights)

    def _leading(self, node: Node) -> list[str]:
        """The columns with the largest standardised slopes in any of the node's equations."""
        places, sizes = self.sampler.plan.places, dict.fromkeys(node.columns, 0.0)
        for equation in node.model.equations:
            slopes = np.abs(equation.coefficients).max(axis=0)
            for name in (name for name in sizes if name in places and len(equation.slots) > 1):
                sizes[name] += np.median(slopes[places[name].slots])
            for feature, slope in zip(equation.features[::-1], slopes[::-1], strict=False):
                for name in self.dictionary.sources(feature) & sizes.keys():
                    sizes[name] += slope
        return sorted(sizes, key=lambda name: -sizes[name])[:_LEADING]

    def _columns(self, features: list[Feature]) -> list[np.ndarray]:
        new = [feature for feature in features if feature not in self._found]
        self._found.update(zip(new, self.sampler.evaluate(new), strict=True))
        return [self._found[feature] for feature in features]

    def _further(
        self, equation: Equation, residuals: np.ndarray, node: Node, leading: list[str]
    ) -> dict[Feature, float]:
        """The features to add to an equation, each with its evidence."""
        dictionary, used = self.dictionary, np.flatnonzero(residuals)
        room = (
            int((2 if node.target.name == self.sampler.problem.outcome else 1) * len(used) ** _GROWTH)
            // len(equation.residuals)
            - equation.added
        )
        singles: list[Feature] = [curve for name in leading for curve in dictionary.curves(name)]
        partners: list[Feature] = []
        for name in node.columns:
            lines: list[Feature] = [(line,) for line in dictionary.lines(name)]
            if dictionary.margin(name).scales:
                singles.append(lines[0] * 2)
                lines.append((Basis(name, "scale", 0),))
            singles += lines
            partners += dict.fromkeys(lines * (name in leading))
        if room < 1 or not partners:
            return {}
        singles = list(dict.fromkeys(singles))
        slow = [f for f in singles if f[0].kind == "wave" and f[0].k < np.log2(len(used)) / 2 - 4]
        parents = list(
            dict.fromkeys([*partners, *slow, *(f for f in equation.features if self._is_parent(f, leading))])
        )
        pairs = {tuple(sorted(a + b)): (i, j) for i, a in enumerate(parents) for j, b in enumerate(partners)}
        candidates, (first, second) = [*singles, *pairs], np.array(list(pairs.values())).T

        # Scores come from all the rows, but their variances at first from a sample, which is enough to shortlist.
        alone, sample = self._columns(singles), used[:: 1 + len(used) // _SCREENING_ROWS]
        left, right = np.array(self._columns(parents)), np.array(self._columns(partners))
        scores = np.r_[[np.dot(each, residuals) for each in alone], np.dot(left * residuals, right.T)[first, second]]
        sampled = np.vstack([[each[sample] for each in alone], left[:, sample][first] * right[:, sample][second]])
        (design, slots), metric = equation.design(self.sampler.predictors()), _metric(residuals)[sample]
        part = equation.design(self.sampler.predictors(rows=sample))[0]
        cross, total = part.sums(sampled * metric)[:, slots], np.square(sampled) @ metric
        explained = _solve(part.gram(metric)[slots][:, slots], cross.T)
        scores -= design.sums(residuals)[slots] @ explained
        variances = (total - (cross * explained.T).sum(axis=1)) * len(used) / len(sample)
        statistics = np.where(variances > 1e-5 * total, np.square(scores) / np.maximum(variances, 1e-300), 0)
        bar = _bar(node) * len(equation.residuals) ** 0.5 + np.log(len(candidates))
        shortlist = [candidates[k] for k in _ranked(statistics)[:_SHORTLIST] if statistics[k] > bar / 4]
        if statistics.max() < 0.75 * bar:
            return {}
        chosen = _forward(design, slots, np.array(self.sampler.evaluate(shortlist)), residuals, bar, room)
        return {shortlist[k]: margin for k, margin in chosen.items()}

    def _neighbours(self, equation: Equation, node: Node, leading: list[str], *, draws: bool) -> dict[Feature, float]:
        """What to add to an equation from a panel's neighbouring waves, each with its evidence."""
        sampler, found = self.sampler, dict[Feature, float]()
        is_predictor = node.target.name != sampler.problem.outcome
        if is_predictor and isinstance(node.model, Amounts) and node.model.variance < _PINNED:
            return found  # as for an age: a lag would only stop whole clusters from moving
        name, outcome = node.target.name, sampler.outcome if draws else None
        if not (
            offered := waves.candidates(node, self.dictionary, sampler.problem.incomplete if outcome else (), leading)
        ):
            return found
        if outcome and is_predictor and not waves.lags(node, outcome.target.name):
            # A contextual effect ties a column to earlier outcomes too. Only feedback ties it to their errors.
            ahead: list[Feature] = [(Basis(name, "after", k),) for k in range(len(self.dictionary.lines(name)))]
            if not (isinstance(outcome.model, Amounts | Discrete) and ahead and self.follows(outcome, ahead)):
                offered = [feature for feature in offered if feature[0].column != outcome.target.name]
        given, bar = sampler.predictors(offered), _bar(node) + np.log(len(offered) * len(equation.residuals))
        columns, (design, slots) = np.array([given.feature(each) for each in offered]), equation.design(given)
        for residuals in equation.residuals:
            for k, margin in _forward(design, slots, columns, residuals, bar, len(offered)).items():
                found[offered[k]] = margin
        return found

    def _random_slope(self, node: Node) -> dict[Feature, float]:
        """The column whose slope most clearly differs between clusters, if one does, with its evidence.

        The score test (Lin, 1997) asks whether the rows of a cluster pull the slope the same way. A column that has a
        random slope may gain random curves.
        """
        equation, clusters, dictionary = node.model.equations[0], self.sampler.plan.clusters, self.dictionary
        effects = equation.effects
        if not (effects and clusters) or effects.width > 1 or len(effects.slopes) >= _MOST_SLOPES:
            return {}
        names = [name for name in node.columns if name not in clusters.constant]
        sloped = set().union(*map(dictionary.sources, effects.slopes))
        candidates: list[Feature] = [(line,) for name in names for line in dictionary.lines(name)]
        for name in (name for name in names if dictionary.margin(name).scales):
            candidates += [(Basis(name, "scale", 0),), *((Basis(name, "wave", k),) for k in (2, 3) if name in sloped)]
        # A neighbouring wave carries part of the unit's effect, and so leaves less of it the nearer it is.
        candidates += [(each,) for side in waves.sides(node) for each in waves.spacings(clusters, side)]
        varying, residuals = effects.varying(self.sampler.predictors()), equation.residuals[0]
        inverse = np.linalg.inv(clusters.sums(varying[:, None] * varying) + 1e-6 * np.eye(len(varying)))
        candidates, statistics = list(dict.fromkeys(candidates)), []
        for column in self._columns(candidates):
            spanned = np.einsum("gab,gb->ag", inverse, clusters.sums(varying * column))
            new = column - (spanned[:, clusters.codes] * varying).sum(axis=0)
            scores = new * residuals
            total, own, fourth = clusters.sums(np.array([scores, np.square(scores), np.square(np.square(scores))])).T
            excess, variance = total @ total - own.sum(), 2 * (own @ own - fourth.sum())
            statistics.append(excess**2 / variance if excess > 0 and variance > 0 and new.var() > 1e-4 else 0.0)
        if not candidates or statistics[best := _ranked(np.array(statistics))[0]] < _bar(node):
            return {}
        return {candidates[best]: statistics[best] / _bar(node)}

    def _is_parent(self, feature: Feature, leading: list[str]) -> bool:
        return len(feature) < 3 and all(basis.column in leading and basis.kind not in ACROSS_ROWS for basis in feature)


def _bar(node: Node) -> float:
    """The evidence, as a chi-square, that a change must have: BIC's, and enough to move the analysis."""
    return max(np.log(np.count_nonzero(node.weights) + 1), (_MATERIAL / node.share) ** 2)


def _ranked(statistics: np.ndarray) -> np.ndarray:
    """Positions from the largest down. Rounding keeps twins in order, whatever the columns' units."""
    return np.argsort(-np.log1p(statistics).round(5), kind="stable")


def _metric(residuals: np.ndarray) -> np.ndarray:
    """Each row's variance of its score: its own square, steadied by the mean one."""
    squares, used = np.square(residuals), residuals != 0
    return 0.8 * squares + 0.2 * squares.sum() / max(used.sum(), 1) * used


def _solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    ridge = np.diag(1e-9 * gram.diagonal() + 1e-12 * gram[0, 0] + 1e-300)
    return cho_solve(cho_factor(gram + ridge, check_finite=False), right, check_finite=False)


def _forward(
    design: Design, slots: np.ndarray, candidates: np.ndarray, residuals: np.ndarray, bar: float, most: int
) -> dict[int, float]:
    """Take candidates (k, n) while the best one's score statistic, given the design and those taken, passes `bar`."""
    metric = _metric(residuals)
    weighted = candidates * metric
    cross, total = design.sums(weighted)[:, slots], np.dot(weighted, candidates.T)
    explained = _solve(design.gram(metric)[slots][:, slots], cross.T)
    scores, covariance = candidates @ residuals - design.sums(residuals)[slots] @ explained, total - cross @ explained
    chosen: dict[int, float] = {}
    while len(chosen) < most:
        variances = covariance.diagonal()
        statistics = np.where(variances > 1e-5 * total.diagonal(), np.square(scores) / variances.clip(1e-300), 0)
        if statistics[best := _ranked(statistics)[0]] < bar:
            break
        chosen[int(best)], shares = statistics[best] / bar, covariance[best] / variances[best]
        scores, covariance = scores - shares * scores[best], covariance - np.outer(shares, covariance[best])
    return chosen


def _spent(equation: Equation, bar: float) -> set[Feature]:
    """The added features that backward elimination takes out again, by Wald tests."""
    if not equation.added or len(equation.coefficients) > 1 or equation.mode is None:
        return set()
    (theta, factor), features = equation.mode, equation.features[-equation.added :]
    covariance = cho_solve((factor, True), np.eye(len(theta)), check_finite=False)[-len(features) :, -len(features) :]
    slopes, left = theta[-len(features) :], list(range(len(features)))
    while left and (statistics := np.square(slopes[left]) / covariance.diagonal()[left]).min() < bar:
        shares = covariance[worst := left.pop(int(statistics.argmin()))] / covariance[worst, worst]
        slopes, covariance = slopes - shares * slopes[worst], covariance - np.outer(shares, covariance[worst])
    return set(features).difference(features[k] for k in left)
