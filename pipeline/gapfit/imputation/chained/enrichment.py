"""Make a column's model as flexible as its rows support.

Scales and kinds of model compete by BIC. Features enter by forward selection on robust score tests, and a feature that
is in can be multiplied by another, as in MARS (Friedman, 1991). More rows admit more, so the bias that is left shrinks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.linalg import cho_solve

from gapfit.imputation.chained import waves
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.classifiers import Multinomial
from gapfit.imputation.chained.conditionals import Conditional, Discrete, Equation, Levels
from gapfit.imputation.chained.features import ACROSS_ROWS, Basis, Feature, FeatureTable, Predictors
from gapfit.imputation.chained.matrix import Unchanging
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.sampler import Sampler
from gapfit.imputation.chained.screening import Candidates, Screen, forward, ranked, score_variances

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
                equations[k] = equations[k].changed(features, slopes)
        return self.node


class Enricher:
    """Judges models on a sampler's completed table as it stands or, if it has no clusters, on some `rows` of it."""

    def __init__(self, sampler: Sampler, rows: np.ndarray | None = None) -> None:
        self.sampler, self.dictionary, self._rows = sampler, sampler.dictionary, rows
        matrix = sampler.chain.matrix if rows is None else sampler.chain.matrix.take(rows)
        self._matrix, self._features = Unchanging(matrix.numbers, matrix.dummies, matrix.size), FeatureTable()
        self._candidates = Candidates(len(matrix), partial(_evaluate, sampler, rows))

    def given(self, features: Sequence[Feature] = ()) -> Predictors:
        """Its rows as models read them, with some more `features`."""
        if self._rows is None:
            return replace(self.sampler.predictors(features), matrix=self._matrix)
        new = [feature for feature in features if feature not in self._features]
        self._features.update(zip(new, self.sampler.evaluate(new, self._rows), strict=True))
        return Predictors(self._matrix, self._features)

    def proposals(self, current: Node, values: np.ndarray | None = None) -> Proposals:
        """What would improve a node's model of `values`, by default its own column's."""
        if not current.columns and not current.scales:
            return Proposals(current, current, features=({},), spent=(set(),))
        node, bar, rival, is_own = current.copy(), _bar(current), None, values is None
        values = node.to_fit(self.sampler.values(node.target.name)) if values is None else values
        reshaping = self._fit(node, node.model, values) / bar
        if others := node.alternatives():
            own = self._bic(node, node.model, values)
            rivals = [self._rival_bic(node, other, values, own - bar) for other in others]
            # A rival must win by as much as a feature must, or chance would swap equals back and forth.
            if (margin := (own - min(rivals)) / bar) > 1:
                rival = others[int(np.argmin(rivals))], margin
        leading, features = self._leading(node), []
        offer = self._offer(node, leading)
        for equation in node.model.equations:
            features.append(self._further(equation, node, leading, offer))
            features[-1] |= self._neighbours(equation, node, leading, draws=is_own)
        slopes = self._random_slope(node) if is_own and node.effects else {}
        if is_own and (first := waves.first_step(node, features[0], self.dictionary)):
            evidence = max(*features[0].values(), *slopes.values(), 1)
            features = [dict.fromkeys(first[:1] if k else first, evidence) for k in range(len(features))]
        for equation in (each for model in (node.model, *others) for each in model.equations):
            equation.residuals = np.empty((0, 0))
        spent = tuple(_spent(equation, np.log(len(values)) / 2) for equation in node.model.equations)
        return Proposals(current, node, reshaping, rival, tuple(features), spent, slopes)

    def follows(self, node: Node, features: list[Feature]) -> bool:
        """Whether any of some features would enter a node's first equation."""
        node = node.copy()
        self._fit(node, node.model, self.sampler.values(node.target.name))
        equation, bar = node.model.equations[0], np.log(np.count_nonzero(node.weights))
        (design, slots), candidates = equation.design(self.sampler.predictors()), self._anew(features)
        return any(forward(design, slots, candidates, residuals, bar, 1) for residuals in equation.residuals)

    def _fit(self, node: Node, model: Conditional, values: np.ndarray) -> float:
        """Fit to the mode, and return the gain in BIC from another shape of the errors."""
        given = self.given(node.features)
        model.fit(given, values, node.weights)
        gain = model.choose_segments() if isinstance(model, Amounts) else 0.0
        if gain and model is node.model:
            model.fit(given, values, node.weights)
        return gain

    def _bic(self, node: Node, model: Conditional, values: np.ndarray) -> float:
        weights = node.weights
        loglik = model.loglik(model.index(self.given()), values, weights)
        return model.size * np.log(np.count_nonzero(weights)) - 2 * loglik * weights.sum() / np.dot(weights, weights)

    def _rival_bic(self, node: Node, model: Conditional, values: np.ndarray, to_beat: float) -> float:
        """Fit a rival, and return its BIC. A multinomial one is dear and seldom wins, so it may give up on the way."""
        equation, weights = model.equations[0], node.weights
        if isinstance(model, Levels) and model.kind is Multinomial and not equation.effects:
            size = (len(model.classes) - 1) * (len(equation.slots) + len(equation.features))
            equation.goal = (
                (size * np.log(np.count_nonzero(weights)) - to_beat) * (weights @ weights) / weights.sum() / 2
            )
        self._fit(node, model, values)
        equation.goal = -np.inf
        return self._bic(node, model, values)

    def _leading(self, node: Node) -> list[str]:
        """The columns with the largest standardised slopes in any of the node's equations."""
        places, sizes = self.sampler.plan.places, dict.fromkeys(node.columns, 0.0)
        for equation in node.model.equations:
            slopes = np.abs(equation.coefficients).max(axis=0)
            for name in (name for name in sizes if name in places and len(equation.slots) > 1):
                own = places[name]
                sizes[name] += np.median(slopes[own.slots]) if own.is_dummies else slopes[own.index]
            for feature, slope in zip(equation.features[::-1], slopes[::-1], strict=False):
                for name in self.dictionary.sources(feature) & sizes.keys():
                    sizes[name] += slope
        return sorted(sizes, key=lambda name: -sizes[name])[:_LEADING]

    def _offer(self, node: Node, leading: list[str]) -> tuple[list[Feature], list[Feature]]:
        """The features that a node's equations may take as they are, and those that may multiply another."""
        dictionary = self.dictionary
        singles: list[Feature] = [curve for name in leading for curve in dictionary.curves(name)]
        partners: list[Feature] = []
        for name in node.columns:
            lines: list[Feature] = [(line,) for line in dictionary.lines(name)]
            if dictionary.margin(name).scales:
                singles.append(lines[0] * 2)
                lines.append((Basis(name, "scale", 0),))
            singles += lines
            if name in leading:
                partners += dict.fromkeys(lines)
        return list(dict.fromkeys(singles)), partners

    def _further(
        self, equation: Equation, node: Node, leading: list[str], offer: tuple[list[Feature], list[Feature]]
    ) -> dict[Feature, float]:
        """The features to add to an equation, each with its evidence."""
        if not len(equation.residuals):
            return {}
        (singles, partners), residuals, kept = offer, equation.residuals, self._candidates
        used, is_outcome = np.flatnonzero(residuals.any(axis=0)), node.target.name == self.sampler.problem.outcome
        room = int((1 + is_outcome) * len(used) ** _GROWTH) // len(residuals) - equation.added
        if room < 1 or not partners:
            return {}
        slowest = np.log2(len(used)) / 2 - 4
        slow = [f for f in singles if f[0].kind == "wave" and f[0].k < slowest]
        parents = dict.fromkeys([*partners, *slow, *(f for f in equation.features if self._is_parent(f, leading))])
        products = {tuple(sorted(a + b)): (a, b) for a in parents for b in partners}
        bar = _bar(node) * len(residuals) ** 0.5 + np.log(len(singles) + len(products))
        factors = {f: (f[:1], f[1:]) for f in singles} | products
        for feature in self._held(equation, node):
            factors.pop(feature, None)
        if not (names := list(factors)):
            return {}
        pairs = kept.positions([factor for pair in factors.values() for factor in pair]).reshape(-1, 2)

        rows = used[:: 1 + len(used) // _SCREENING_ROWS]
        (design, slots), found = equation.design(given := self.given()), dict[Feature, float]()
        screen = Screen(equation.design(given.take(rows))[0], slots, kept.sample(pairs, rows))
        each = zip(residuals, kept.scores(pairs, residuals), design.sums(residuals)[:, slots], strict=True)
        for own, scores, of_design in each:
            statistics = screen.statistics(scores, of_design, score_variances(own, rows) * (len(used) / len(rows)))
            if statistics.max() >= 0.75 * bar:
                shortlist = sorted(k for k in ranked(statistics)[:_SHORTLIST] if statistics[k] > bar / 4)
                chosen = forward(design, slots, kept.columns(pairs[shortlist]), own, bar, room)
                found |= {names[shortlist[k]]: margin for k, margin in chosen.items()}
        return found

    def _held(self, equation: Equation, node: Node) -> list[Feature]:
        """The features that an equation has, with the plain scales of the columns that are among its slots."""
        places, columns, slots = self.sampler.plan.places, self.sampler.problem.table.columns, set(equation.slots)
        plain = (n for n in node.columns if n in places and not columns[n].applies_when and places[n].slots[0] in slots)
        return [*equation.features, *((Basis(name, "scale", 0),) for name in plain)]

    def _neighbours(self, equation: Equation, node: Node, leading: list[str], *, draws: bool) -> dict[Feature, float]:
        """What to add to an equation from a panel's neighbouring waves, each with its evidence."""
        sampler, found = self.sampler, dict[Feature, float]()
        is_predictor = node.target.name != sampler.problem.outcome
        if is_predictor and isinstance(node.model, Amounts) and node.model.variance < _PINNED:
            return found  # as for an age: a lag would only stop whole clusters from moving
        name, outcome = node.target.name, sampler.outcome if draws else None
        offered = waves.candidates(node, self.dictionary, sampler.problem.incomplete if outcome else (), leading)
        if not offered:
            return found
        if outcome and is_predictor and not waves.lags(node, outcome.target.name):
            # A contextual effect ties a column to earlier outcomes too. Only feedback ties it to their errors.
            ahead: list[Feature] = [(Basis(name, "after", 1), line) for line in self.dictionary.lines(name)]
            if not (isinstance(outcome.model, Amounts | Discrete) and ahead and self.follows(outcome, ahead)):
                offered = [feature for feature in offered if feature[0].column != outcome.target.name]
        design, slots = equation.design(sampler.predictors())
        bar = _bar(node) + np.log(len(offered) * len(equation.residuals))

        def chosen(features: list[Feature], residuals: np.ndarray) -> dict[Feature, float]:
            taken = forward(design, slots, self._anew(features), residuals, bar, len(features)) if features else {}
            return {features[k]: margin for k, margin in taken.items()}

        for residuals in equation.residuals:  # in heats, since all the candidates at once would take much memory
            heats = (offered[k : k + 2 * _SHORTLIST] for k in range(0, len(offered), 2 * _SHORTLIST))
            found |= chosen([feature for heat in heats for feature in chosen(heat, residuals)], residuals)
        return found

    def _anew(self, features: list[Feature]) -> np.ndarray:
        """Some features, which may read other waves, and are not kept."""
        sampler = self.sampler
        return np.array([sampler.across(f) if f[0].kind in ACROSS_ROWS else sampler.evaluate([f])[0] for f in features])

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
        candidates += [(each,) for each in waves.spacings(node, clusters)]
        varying, residuals = effects.varying(self.sampler.predictors()), equation.residuals[0]
        inverse = np.linalg.inv(clusters.sums(varying[:, None] * varying) + 1e-6 * np.eye(len(varying)))
        candidates, statistics = list(dict.fromkeys(candidates)), []
        for column in self.sampler.evaluate(candidates):
            spanned = np.einsum("gab,gb->ag", inverse, clusters.sums(varying * column))
            new = column - (spanned[:, clusters.codes] * varying).sum(axis=0)
            scores = new * residuals
            total, own, fourth = clusters.sums(np.array([scores, np.square(scores), np.square(np.square(scores))])).T
            excess, variance = total @ total - own.sum(), 2 * (own @ own - fourth.sum())
            statistics.append(excess**2 / variance if excess > 0 and variance > 0 and new.var() > 1e-4 else 0.0)
        if not candidates or statistics[best := ranked(np.array(statistics))[0]] < _bar(node):
            return {}
        return {candidates[best]: statistics[best] / _bar(node)}

    def _is_parent(self, feature: Feature, leading: list[str]) -> bool:
        return len(feature) < 3 and all(basis.column in leading and basis.kind not in ACROSS_ROWS for basis in feature)


def _evaluate(sampler: Sampler, rows: np.ndarray | None, features: Sequence[Feature], some: slice) -> list[np.ndarray]:
    return sampler.evaluate(features, some if rows is None else rows[some])


def _bar(node: Node) -> float:
    """The evidence, as a chi-square, that a change must have: BIC's, and enough to move the analysis."""
    return max(np.log(np.count_nonzero(node.weights) + 1), (_MATERIAL / node.share) ** 2)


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
