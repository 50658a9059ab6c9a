"""A column's distribution given other columns: of levels, counts or times to an event. `amounts` has numbers.

Each is a few regressions, whose linear predictors together are a row's `index`. The same models serve a predictor
given the other predictors, and the outcome given them all.
"""

from abc import ABC, abstractmethod
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy.special import expit, gammaln

from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.classifiers import Classifier, Multinomial, ProportionalOdds
from gapfit.imputation.chained.effects import Clustered, Effects, pinned
from gapfit.imputation.chained.features import Feature, Predictors
from gapfit.imputation.chained.matrix import Design, Extended, Matrix
from gapfit.imputation.chained.regressions import (
    NOTHING,
    LogLinear,
    Mode,
    ProportionalHazards,
    Regression,
    count_kernel,
    excess_variance,
    rate,
)
from gapfit.imputation.chained.scales import segments_of
from gapfit.imputation.predictors import RiskSets

Rng = np.random.Generator | None
"""With a generator a fit draws its parameters from their posterior; without one it takes the mode."""

_EM_STEPS = 8


@dataclass
class Equation:
    """One regression's terms: some `slots` of the working matrix, the intercept first, and some `features`.

    A fit to the mode leaves its `residuals` here, by which further features are judged. It takes any random
    `effects` as they were last drawn, for columns like the others.
    """

    slots: np.ndarray
    features: tuple[Feature, ...] = ()
    sampled: bool = False
    """Whether the rows' weights are sampling weights, which widen the posterior by their design effect."""
    added: int = 0
    """How many of the last features were found by enrichment, and so may go again."""
    effects: Effects | None = None
    rough: bool = False
    """Whether nothing will be drawn from it, so that its curvature need not be known."""
    goal: float = -np.inf
    """See `Regression.goal`."""
    mode: Mode | None = None
    guess: np.ndarray | None = None
    """Parameters that the first fit may start from."""
    coefficients: np.ndarray = field(default_factory=lambda: NOTHING)
    residuals: np.ndarray = field(default_factory=lambda: NOTHING)

    def with_features(self, features: tuple[Feature, ...], slopes: tuple[Feature, ...] = ()) -> "Equation":
        """The same with other features, and some more random `slopes`, not yet fitted."""
        added, effects = (
            self.added + len(features) - len(self.features),
            self.effects and self.effects.anew(more=slopes),
        )
        return Equation(self.slots, features, self.sampled, added, effects, self.rough)

    def changed(self, features: tuple[Feature, ...], slopes: tuple[Feature, ...]) -> "Equation":
        """`with_features` for the same regression, whose fit may then start from this one's."""
        other = self.with_features(features, slopes)
        if self.mode and not self.effects:
            theta = self.mode.theta.reshape(len(self.coefficients), -1)
            kept = theta[:, : theta.shape[1] - len(self.features)]
            of_features = dict(zip(self.features, theta[:, kept.shape[1] :].T, strict=True))
            other.guess = np.column_stack([kept, *(of_features.get(f, np.zeros(len(kept))) for f in features)]).ravel()
        return other

    def with_width(self, width: int) -> "Equation":
        """One that is not yet fitted, for a regression of this many linear predictors."""
        return replace(self, effects=self.effects.anew(width)) if self.effects else self

    def design(self, given: Predictors) -> tuple[Design, np.ndarray]:
        """Its columns in some rows, and the slots among them that have slopes."""
        matrix = given.matrix
        if len(self.slots) == 1:
            matrix = Matrix.of_ones(len(matrix))
        if not self.features and not self.effects:
            return matrix, self.slots
        if self.effects:
            room = np.empty((self.effects.width, len(matrix)))
            design = Extended(matrix, np.array([*room, *map(given.feature, self.features)]))
        else:
            design = given.beside(matrix, self.features)
        slots = np.concatenate([self.slots, np.arange(matrix.size, design.size)])
        return self.effects.design(design, given) if self.effects else design, slots

    def draw_effects(self, regression: Regression, design: Design, rng: Rng) -> None:
        """Draw the random effects, if there are any, and put them in `design`."""
        if not (self.effects and rng and isinstance(design, Clustered)):
            return
        if self.mode is None or self.mode.factor.size:  # not yet a draw
            theta = (self.mode or regression.mode(design)).theta
            slots = regression.predictors[: len(regression.predictors) - self.added]
            self.effects.start(design, slots, regression.coefficients(theta, design.size))
            self.mode = Mode(pinned(regression, design, theta)[1], NOTHING)
            self.coefficients = regression.coefficients(self.mode.theta, design.size)
        self.effects.draw(regression, design, self.mode.theta, rng)

    def fit(
        self, regression: Regression, design: Design, weights: np.ndarray, rng: Rng, *, effects_drawn: bool = False
    ) -> np.ndarray:
        """Fit from the last mode, and return the parameters. A draw puts new effects in `design`."""
        if not effects_drawn:
            self.draw_effects(regression, design, rng)
        if not (self.effects and rng and self.mode):
            regression.goal = self.goal
            last = self.mode if self.guess is None else regression.better_start(design, self.guess)
            self.mode, self.guess = regression.mode(design, last, rough=self.rough and not self.effects), None
        theta, widening, self.residuals = self.mode.theta, 1.0, NOTHING
        if not rng or self.sampled:
            residuals = regression.residuals(regression.index(design, theta), theta)
            self.residuals = NOTHING if rng else residuals
            if rng:
                squares = np.square(residuals).sum(axis=0) + 1e-300
                widening = np.sqrt(squares.sum() / (squares[weights > 0] / weights[weights > 0]).sum())
        if rng and self.effects and isinstance(design, Clustered):
            theta = self.effects.draw_parameters(regression, design, theta, rng, widening)
            self.mode = Mode(theta, NOTHING)
        elif rng:
            theta = regression.draw(design, self.mode, rng, widening)
        self.coefficients = regression.coefficients(theta, design.size)
        return theta

    def slopes_of(self, feature: Feature) -> np.ndarray:
        """A feature's coefficient in each linear predictor, which is zero if the equation lacks it."""
        if feature not in self.features:
            return np.zeros(len(self.coefficients))
        return self.coefficients[:, self.features.index(feature) - len(self.features)]

    def index(self, given: Predictors) -> np.ndarray:
        """The linear predictors, shape (their number, rows)."""
        return self.design(given)[0].dot(self.coefficients)


class Conditional(ABC):
    """A column given others. `values` are the whole column's, and a blank one must have no weight."""

    equations: list[Equation]

    def __deepcopy__(self, memo: dict) -> Self:
        """A fit replaces what a model and its equations hold, so only random effects need copies of their own."""
        other = copy(self)
        other.equations = [copy(equation) for equation in self.equations]
        for equation in other.equations:
            equation.effects = equation.effects and deepcopy(equation.effects, memo)
        return other

    @property
    @abstractmethod
    def title(self) -> str:
        """What to call it."""

    @property
    def size(self) -> int:
        """The number of parameters, once it is fitted."""
        return sum(len(equation.mode.theta) for equation in self.equations if equation.mode)

    @abstractmethod
    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        """Refit every part."""

    def index(self, given: Predictors) -> np.ndarray:
        """All the linear predictors, shape (their number, rows)."""
        return np.concatenate([equation.index(given) for equation in self.equations])

    @abstractmethod
    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """The log-density of `values`, those of `rows`, less any term that is free of `index` (..., rows)."""

    def constant(self, values: np.ndarray) -> np.ndarray | float:
        """The term that `kernel` leaves out."""
        return 0.0

    def loglik(self, index: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
        """Of the whole column, by which its models can be compared."""
        rows = np.flatnonzero(weights)
        return np.dot(weights[rows], self.kernel(index[:, rows], values[rows], rows) + self.constant(values[rows]))


class Discrete(Conditional):
    """A column with few possible values."""

    @abstractmethod
    def probabilities(self, given: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """The K possible values, and their probabilities in some rows, shape (K, rows)."""


@dataclass
class Levels(Discrete):
    """One of `classes`, by a logistic, multinomial or proportional-odds regression."""

    kind: type[Classifier]
    equations: list[Equation]
    classes: np.ndarray
    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, kind: type[Classifier], equation: Equation, target: Target) -> "Levels":
        """The model of a column's observed values. Unless they are ordered, the commonest is the reference."""
        classes = target.classes
        if kind is Multinomial:
            commonest = np.bincount(np.searchsorted(classes, target.sample)).argmax()
            classes = np.r_[classes[commonest], np.delete(classes, commonest)]
        return cls(kind, [equation.with_width(len(classes) - 1 if kind is Multinomial else 1)], classes)

    @property
    def title(self) -> str:
        if self.kind is ProportionalOdds:
            return "proportional-odds regression"
        if self.kind is not Multinomial:
            return "binomial regression"
        return "logistic regression" if len(self.classes) == 2 else "multinomial regression"

    def _labels(self, values: np.ndarray) -> np.ndarray:
        if len(self.classes) == 2:
            return (values == self.classes[1]).astype(np.intp)
        order = self.classes.argsort()
        return order.take(segments_of(values, self.classes[order][:-1]))

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        design, slots = self.equations[0].design(given)
        regression = self.kind(self._labels(values), len(self.classes), slots, weights)
        self.cuts = regression.thresholds(self.equations[0].fit(regression, design, weights, rng))

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return self.kind.log_probability(index, self.cuts, self._labels(values))

    def probabilities(self, given: Predictors) -> tuple[np.ndarray, np.ndarray]:
        return self.classes, self.kind.probabilities(self.index(given), self.cuts)


@dataclass
class Counts(Discrete):
    """A negative binomial count up to `most`, which is Poisson unless the rows show more variance.

    A second equation, if there is one, is the log-odds of being a zero that is no count at all.
    """

    equations: list[Equation]
    most: int
    excess: float = 1e-6

    @property
    def title(self) -> str:
        return "zero-inflated " * (len(self.equations) > 1) + "negative binomial regression"

    @property
    def may_inflate(self) -> bool:
        """Whether it has extra zeros, or the overdispersion that they would cause."""
        return len(self.equations) > 1 or self.excess > 0.05

    def other(self) -> "Counts":
        """The same with extra zeros, or without them."""
        first = self.equations[0]
        return Counts([first.with_features(first.features) for _ in range(3 - len(self.equations))], self.most)

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        (equation, *inflation), y = self.equations, np.fmax(values, 0)
        design, slots = equation.design(given)
        for _ in range(1 if rng else _EM_STEPS if inflation else 3):
            counted = weights * (1 - self._fit_inflation(given, y, weights, rng)) if inflation else weights
            equation.fit(LogLinear(y, slots, counted, self.excess), design, counted, rng)
            mu = rate(design.dot(equation.coefficients)[0])
            self.excess = max(excess_variance(y, mu, counted, self.excess), 1e-6)

    def _fit_inflation(self, given: Predictors, y: np.ndarray, weights: np.ndarray, rng: Rng) -> np.ndarray:
        """Decide which zeros are extra, by a draw or in expectation, and regress that."""
        extra = 0.9 * (y == 0)
        if all(equation.coefficients.size for equation in self.equations):
            index = self.index(given)
            extra = expit(index[1] - count_kernel(index[0], y, self.excess)) * (y == 0)
        extra = 1.0 * (rng.random(len(y)) < extra) if rng else extra
        design, slots = self.equations[1].design(given)
        regression = Multinomial((y == 0).astype(np.intp), 2, slots, weights)
        regression.is_class = extra[None]
        self.equations[1].fit(regression, design, weights, rng)
        return extra

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        result = count_kernel(index[0], values, self.excess)
        if len(index) == 1:
            return result
        zero = np.log(rate(index[1]) + rate(result) + 1e-300)
        return np.where(values == 0, zero, result) - np.log1p(rate(index[1]))

    def constant(self, values: np.ndarray) -> np.ndarray:
        theta = 1 / self.excess
        return gammaln(values + theta) - gammaln(theta) - gammaln(values + 1) - values * np.log(theta)

    def probabilities(self, given: Predictors) -> tuple[np.ndarray, np.ndarray]:
        counts = np.arange(self.most + 1.0)
        logs = self.kernel(self.index(given)[:, None], counts[:, None], slice(None)) + self.constant(counts)[:, None]
        return counts, np.exp(logs - logs.max(axis=0))

    def sample(self, given: Predictors, rng: np.random.Generator) -> np.ndarray:
        """A count for each row, without going through all the possible ones."""
        index = self.index(given)
        mu = np.minimum(rate(index[0]), self.most) * rng.gamma(1 / self.excess, self.excess, index.shape[1])
        if len(index) > 1:
            mu *= rng.random(len(mu)) > expit(index[1])
        return np.minimum(rng.poisson(mu), self.most).astype(float)


@dataclass
class Times(Conditional):
    """A censored time under proportional hazards, with any baseline. It is only ever an outcome.

    A second equation, if there is one, is the hazard of being censored: where that depends on a column, a row's time
    says something about the column even if no event was seen.
    """

    equations: list[Equation]
    events: RiskSets
    censoring: RiskSets
    hazards: list[np.ndarray] = field(default_factory=list)

    @property
    def title(self) -> str:
        return "proportional hazards" + ", also of censoring" * (len(self.equations) > 1)

    def other(self) -> "Times":
        """The same with an equation for censoring, or without it."""
        first = self.equations[0]
        equations = [first.with_features(first.features) for _ in range(3 - len(self.equations))]
        return Times(equations, self.events, self.censoring)

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        self.hazards = []
        for equation, sets in zip(self.equations, (self.events, self.censoring), strict=False):
            design, slots = equation.design(given)
            regression: Regression = ProportionalHazards(sets, slots, weights)
            if equation.effects and rng:  # given the baseline, the rows are independent Poisson counts
                risk = rate(design.dot(equation.coefficients)[0]) if equation.mode else 1.0
                baseline = np.maximum(sets.hazard(risk, weights), 1e-12)
                regression = LogLinear(sets.event / baseline, slots, weights * baseline, 1e-15)
            equation.fit(regression, design, weights, rng)
            self.hazards.append(sets.hazard(rate(design.dot(equation.coefficients)[0]), weights))

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        each = zip(index, (self.events, self.censoring), self.hazards, strict=False)
        return reduce(np.add, (sets.event[rows] * own - hazard[rows] * rate(own) for own, sets, hazard in each))

    def loglik(self, index: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
        """The partial log-likelihoods of the events and of the censoring."""
        padded = (*index, np.zeros(index.shape[1]))
        each = zip(padded, (self.events, self.censoring), strict=False)
        return sum(ProportionalHazards(sets, NOTHING, weights).loglik(own[None], NOTHING) for own, sets in each)
