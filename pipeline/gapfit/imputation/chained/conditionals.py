"""A column's distribution given other columns: of levels, counts, amounts, or times to an event.

Each is a few regressions, whose linear predictors together are a row's `index`. The same models serve a predictor
given the other predictors, and the outcome given them all.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, gammaln

from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.classifiers import Classifier, Multinomial, ProportionalOdds
from gapfit.imputation.chained.features import Feature, Predictors
from gapfit.imputation.chained.matrix import Design, Extended, Matrix
from gapfit.imputation.chained.regressions import (
    LeastSquares,
    LogLinear,
    Mode,
    ProportionalHazards,
    Regression,
    count_kernel,
    rate,
)
from gapfit.imputation.chained.scales import NormalScores, Scale, segment_bics
from gapfit.imputation.predictors import RiskSets

Rng = np.random.Generator | None
"""With a generator a fit draws its parameters from their posterior; without one it takes the mode."""

_ALL_EXCESS = 1e9
_NOTHING = np.empty((0, 0))


@dataclass
class Equation:
    """One regression's terms: some `slots` of the working matrix, the intercept first, and some `features`.

    A fit to the mode leaves its `residuals` here, by which further features are judged.
    """

    slots: np.ndarray
    features: tuple[Feature, ...] = ()
    sampled: bool = False
    """Whether the rows' weights are sampling weights, which widen the posterior by their design effect."""
    added: int = 0
    """How many of the last features were found by enrichment, and so may go again."""
    mode: Mode | None = None
    coefficients: np.ndarray = field(default_factory=lambda: _NOTHING)
    residuals: np.ndarray = field(default_factory=lambda: _NOTHING)

    def with_features(self, features: tuple[Feature, ...]) -> "Equation":
        """The same with other features, not yet fitted."""
        return Equation(self.slots, features, self.sampled, self.added + len(features) - len(self.features))

    def design(self, given: Predictors) -> tuple[Design, np.ndarray]:
        """Its columns in some rows, and the slots among them that have slopes."""
        matrix = given.matrix
        if len(self.slots) == 1:
            matrix = Matrix(np.ones((len(matrix), 1)), matrix.dummies[:, :0], 1)
        if not self.features:
            return matrix, self.slots
        extras = np.array([given.feature(feature) for feature in self.features])
        return Extended(matrix, extras), np.concatenate([self.slots, matrix.size + np.arange(len(extras))])

    def fit(self, regression: Regression, design: Design, weights: np.ndarray, rng: Rng) -> np.ndarray:
        """Fit from the last mode, and return the parameters."""
        self.mode = regression.mode(design, self.mode)
        theta, widening, self.residuals = self.mode.theta, 1.0, _NOTHING
        if not rng or self.sampled:
            residuals = regression.residuals(regression.index(design, theta), theta)
            squares = np.square(residuals).sum(axis=0) + 1e-300
            widening = np.sqrt(squares.sum() / (squares[weights > 0] / weights[weights > 0]).sum())
            self.residuals = _NOTHING if rng else residuals
        theta = regression.draw(design, self.mode, rng, widening) if rng else theta
        self.coefficients = regression.coefficients(theta, design.size)
        return theta

    def index(self, given: Predictors) -> np.ndarray:
        """The linear predictors, shape (their number, rows)."""
        return self.design(given)[0].dot(self.coefficients)


class Conditional(ABC):
    """A column given others. `values` are the whole column's, and a blank one must have no weight."""

    equations: list[Equation]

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
        """The term that `kernel` leaves out, by which models of one column can be compared."""
        return 0.0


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
        return cls(kind, [equation], classes)

    @property
    def title(self) -> str:
        if self.kind is ProportionalOdds:
            return "proportional-odds regression"
        return "logistic regression" if len(self.classes) == 2 else "multinomial regression"

    def _labels(self, values: np.ndarray) -> np.ndarray:
        if len(self.classes) == 2:
            return (values == self.classes[1]).astype(np.intp)
        order = self.classes.argsort()
        return order[np.searchsorted(self.classes[order][:-1], values)]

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
    """A negative binomial count up to `most`, which is Poisson unless the rows show more variance."""

    equations: list[Equation]
    most: int
    excess: float = 1e-6
    title = "negative binomial regression"

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        (equation,), y = self.equations, np.nan_to_num(values)
        design, slots = equation.design(given)
        for _ in range(1 if rng else 3):
            equation.fit(LogLinear(y, slots, weights, self.excess), design, weights, rng)
            mu = rate(design.dot(equation.coefficients)[0])
            steadied = weights / np.square(1 + self.excess * mu)
            self.excess = max(np.dot(steadied, np.square(y - mu) - y) / np.dot(steadied, mu * mu), 1e-6)

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return count_kernel(index[0], values, self.excess)

    def constant(self, values: np.ndarray) -> np.ndarray:
        theta = 1 / self.excess
        return gammaln(values + theta) - gammaln(theta) - gammaln(values + 1) - values * np.log(theta)

    def probabilities(self, given: Predictors) -> tuple[np.ndarray, np.ndarray]:
        counts = np.arange(self.most + 1.0)
        logs = count_kernel(self.index(given), counts[:, None], self.excess) + self.constant(counts)[:, None]
        return counts, np.exp(logs - logs.max(axis=0))

    def sample(self, given: Predictors, rng: np.random.Generator) -> np.ndarray:
        """A count for each row, without going through all the possible ones."""
        mu = np.minimum(rate(self.index(given)[0]), self.most)
        return np.minimum(rng.poisson(mu * rng.gamma(1 / self.excess, self.excess, len(mu))), self.most).astype(float)


@dataclass
class Times(Conditional):
    """A censored time under proportional hazards, with any baseline. It is only ever an outcome."""

    equations: list[Equation]
    sets: RiskSets
    hazard: np.ndarray = field(default_factory=lambda: np.empty(0))
    title = "proportional hazards"

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        (equation,) = self.equations
        design, slots = equation.design(given)
        equation.fit(ProportionalHazards(self.sets, slots, weights), design, weights, rng)
        self.hazard = self.sets.hazard(rate(design.dot(equation.coefficients)[0]), weights)

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return self.sets.event[rows] * index[0] - self.hazard[rows] * rate(index[0])


@dataclass
class Amounts(Conditional):
    """On its `scale`, a number is a mean plus a spread times an error, whose distribution has some `segments`.

    The equations are of the mean, of the log of the spread and, if there is a `spike`, of the log-odds of being on
    it. With no features, one segment and the plain scale, this is normal linear regression.
    """

    equations: list[Equation]
    scale: Scale
    spike: float = np.nan
    segments: int = 1
    errors: NormalScores = field(default_factory=lambda: NormalScores(np.array([-1.0, 1]), np.array([-1.0, 1])))
    variance: float = 1.0
    sample: np.ndarray = field(default_factory=lambda: _NOTHING)

    @property
    def title(self) -> str:
        parts = [
            f"regression on its {self.scale.title} scale",
            "a varying spread" * bool(self.equations[1].features),
            "errors that are not normal" * (self.segments > 1),
            f"a spike at {self.spike:g}" * (len(self.equations) > 2),
        ]
        return ", ".join(filter(None, parts))

    @property
    def size(self) -> int:
        return super().size + self.segments + (len(self.scale.scores.scores) if self.scale.scores else 0)

    def on(self, scale: Scale) -> "Amounts":
        """The same terms on another scale, not yet fitted."""
        return Amounts([each.with_features(each.features) for each in self.equations], scale, self.spike, self.segments)

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        """See `Conditional.fit`.

        Errors that are not normal count by their normal scores, which is rank regression (Chernoff and Savage, 1958).
        Least squares would be steered by their tails, where the fills are least sure.
        """
        mean, spread, *hurdle = self.equations
        for equation in hurdle:
            design, slots = equation.design(given)
            equation.fit(Multinomial((values == self.spike).astype(np.intp), 2, slots, weights), design, weights, rng)
            weights = weights * (values != self.spike)
        used = weights > 0
        if self.scale.scores:  # they are the completed column's, since holes that are not MCAR distort the observed one
            self.scale = self.scale.normalised(_representative(values[used], weights[used], sampled=mean.sampled), rng)
        y = self.scale.forward(values if used.all() else np.where(used, values, values[used][0]))
        design, slots = mean.design(given)
        for _ in range(1 if rng and mean.mode else 3 if spread.features else 2):
            sizes = np.exp(_log_spread(spread.index(given)[0])) if spread.features and spread.mode else 1.0
            working, variance = y, self.variance
            if self.segments > 1 and mean.mode:
                fitted = design.dot(mean.coefficients)[0]
                errors = (y - fitted) / sizes
                scores, gain = self.errors.forward(errors), self.errors.mean_slope
                shift = np.dot(weights, errors - scores / gain) / weights.sum()  # the errors' mean stays at zero
                working, variance = fitted + sizes * (scores / gain + shift), gain**-2
            mean.fit(LeastSquares(working, slots, weights / (sizes * sizes * variance)), design, weights, rng)
            errors = y - design.dot(mean.coefficients)[0]
            if spread.features or not rng:
                sizes = self._fit_spread(given, np.abs(errors), sizes, weights, rng)
            else:
                spread.coefficients = np.zeros((1, 1))
            errors = _representative((errors / sizes)[used], weights[used], sampled=mean.sampled)
            self.variance, self.errors = max(errors.var(), 1e-14), NormalScores.of(errors, self.segments, rng)
        self.sample = _NOTHING if rng else errors

    def _fit_spread(
        self, given: Predictors, sizes: np.ndarray, expected: np.ndarray | float, weights: np.ndarray, rng: Rng
    ) -> np.ndarray | float:
        """Regress the errors' sizes, whose standard deviation is in proportion to their mean. Returns the spreads."""
        spread, relative = self.equations[1], sizes / expected + 1e-30
        scatter = np.dot(weights, relative * relative) * weights.sum() / np.dot(weights, relative) ** 2 - 1
        design, slots = spread.design(given)
        spread.fit(
            LogLinear(sizes, slots, weights * (_ALL_EXCESS / max(scatter, 0.1)), _ALL_EXCESS), design, weights, rng
        )
        return np.exp(_log_spread(design.dot(spread.coefficients)[0])) if spread.features else 1.0

    def choose_segments(self) -> float:
        """After a fit to the mode, give the errors the number of segments with the best BIC, and return the gain."""
        bics = segment_bics(self.sample)
        before, self.segments = bics.get(self.segments, np.inf), min(bics, key=bics.__getitem__)
        self.errors, self.sample = NormalScores.of(self.sample, self.segments), _NOTHING
        return min(before - bics[self.segments], 1e9)

    def _standardised(self, index: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        errors = self.scale.forward(values) - index[0]
        if not self.equations[1].features:
            return errors, 0.0
        return errors * np.exp(-(log_spread := _log_spread(index[1]))), log_spread

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        errors, log_spread = self._standardised(index, values)
        result = self.errors.log_slope(errors) - log_spread - np.square(self.errors.forward(errors)) / 2
        if len(index) == 2:
            return result
        return np.where(values == self.spike, index[2], result) - np.log1p(rate(index[2]))

    def constant(self, values: np.ndarray) -> np.ndarray:
        return np.where(values == self.spike, 0.0, self.scale.log_slope(values))

    def chance_of_spike(self, index: np.ndarray) -> np.ndarray:
        """For each row; zero where there is none."""
        return expit(index[2]) if len(index) > 2 else np.zeros(index.shape[1])

    def value_at(self, index: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The values whose errors have these normal scores, shape (..., rows). NaN stands for the spike."""
        errors = self.errors.backward(scores)
        if self.equations[1].features:
            errors *= np.exp(_log_spread(index[1]))
        values = self.scale.backward(index[0] + errors)
        return np.where(np.isnan(scores), self.spike, values) if len(index) > 2 else values

    def score_of(self, index: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The inverse of `value_at`."""
        scores = self.errors.forward(self._standardised(index, values)[0])
        return np.where(values == self.spike, np.nan, scores) if len(index) > 2 else scores


def _log_spread(index: np.ndarray) -> np.ndarray:
    return index.clip(-15, 5)


def _representative(errors: np.ndarray, weights: np.ndarray, *, sampled: bool) -> np.ndarray:
    """Under sampling weights, a systematic sample in proportion to them, of Kish's effective size."""
    if not sampled:
        return errors
    copies = (weights.cumsum() * max(weights.sum() / np.dot(weights, weights), 2 / weights.sum()) + 0.5).astype(np.intp)
    return errors.repeat(np.diff(copies, prepend=0))
