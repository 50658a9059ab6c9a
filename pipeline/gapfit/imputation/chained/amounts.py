"""A number's distribution given other columns, with a scale, a spread and errors of its own, and any spikes."""

from dataclasses import dataclass, field, replace

import numpy as np

from gapfit.core.formats import short
from gapfit.imputation.chained.classifiers import Multinomial
from gapfit.imputation.chained.conditionals import Conditional, Equation, Rng
from gapfit.imputation.chained.features import Predictors
from gapfit.imputation.chained.matrix import Design
from gapfit.imputation.chained.regressions import (
    NOTHING,
    LeastSquares,
    LogLinear,
)
from gapfit.imputation.chained.scales import NormalScores, Scale, moments, segment_bics

SPIKE_SCORE = 1e20
"""The k-th spike has k times this in place of a normal score."""
_ALL_EXCESS = 1e9


@dataclass
class Amounts(Conditional):
    """On its `scale`, a number is a mean plus a spread times an error, whose distribution has some `segments`.

    The equations are of the mean, of the log of the spread and, if there are `spikes`, of the log-odds of being on
    each. With no features, one segment and the plain scale, this is normal linear regression.
    """

    equations: list[Equation]
    scale: Scale
    spikes: tuple[float, ...] = ()
    segments: int = 1
    errors: NormalScores = field(default_factory=lambda: NormalScores(np.array([-1.0, 1]), np.array([-1.0, 1])))
    variance: float = 1.0
    sample: np.ndarray = field(default_factory=lambda: NOTHING)

    @property
    def title(self) -> str:
        parts = [
            f"regression on its {self.scale.title} scale",
            "a varying spread" * bool(self.equations[1].features),
            "errors that are not normal" * (self.segments > 1),
            f"spikes at {' and '.join(map(short, self.spikes))}" * bool(self.spikes),
        ]
        return ", ".join(filter(None, parts))

    @property
    def size(self) -> int:
        return super().size + self.segments + (len(self.scale.scores.scores) if self.scale.scores else 0)

    def on(self, scale: Scale) -> "Amounts":
        """The same terms on another scale, not yet fitted. The chances of the spikes do not depend on it."""
        equations = [
            replace(each) if k > 1 and not each.effects else each.with_features(each.features)
            for k, each in enumerate(self.equations)
        ]
        return Amounts(equations, scale, self.spikes, self.segments)

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        """See `Conditional.fit`.

        Errors that are not normal count by their normal scores, which is rank regression (Chernoff and Savage, 1958).
        Least squares would be steered by their tails, where the fills are least sure.
        """
        mean, spread, *hurdle = self.equations
        for equation in hurdle:
            design, slots = equation.design(given)
            labels = self._labels(values)
            equation.fit(Multinomial(labels, len(self.spikes) + 1, slots, weights), design, weights, rng)
            weights = weights * (labels == 0)
        used = slice(None) if weights.min() > 0 else np.flatnonzero(weights > 0)
        if self.scale.scores:  # they are the completed column's, since holes that are not MCAR distort the observed one
            self.scale = self.scale.normalised(_representative(values[used], weights[used], sampled=mean.sampled), rng)
        y = self.scale.forward(values if isinstance(used, slice) else np.where(weights > 0, values, values[used[0]]))
        (design, slots), of_spread = mean.design(given), spread.design(given) if spread.features or not rng else None
        sizes: np.ndarray | float = 1.0
        if of_spread and spread.features and spread.mode:
            sizes = np.exp(_log_spread(of_spread[0].dot(spread.coefficients)[0]))
        for _ in range(1 if rng and mean.mode else 3 if spread.features else 2):
            working, variance = y, self.variance
            if is_shaped := bool(self.segments > 1 and mean.mode):
                if mean.effects:
                    mean.draw_effects(_Shaped(y, slots, weights, sizes, variance, self.errors), design, rng)
                fitted = design.dot(mean.coefficients)[0]
                errors = (y - fitted) / sizes
                scores, gain = self.errors.forward(errors), self.errors.mean_slope
                shift = np.dot(weights, errors - scores / gain) / weights.sum()  # the errors' mean stays at zero
                working, variance = fitted + sizes * (scores / gain + shift), gain**-2
            regression = LeastSquares(working, slots, weights / (sizes * sizes * variance))
            mean.fit(regression, design, weights, rng, effects_drawn=is_shaped)
            errors = y - design.dot(mean.coefficients)[0]
            if of_spread:
                sizes = self._fit_spread(*of_spread, np.abs(errors), sizes, weights, rng)
            else:
                spread.coefficients = np.zeros((1, 1))
            errors = _representative((errors / sizes)[used], weights[used], sampled=mean.sampled)
            self.variance, self.errors = (
                max(moments(errors)[1] ** 2, 1e-14),
                NormalScores.of(errors, self.segments, rng),
            )
        self.sample = NOTHING if rng else errors

    def _fit_spread(
        self,
        design: Design,
        slots: np.ndarray,
        sizes: np.ndarray,
        expected: np.ndarray | float,
        weights: np.ndarray,
        rng: Rng,
    ) -> np.ndarray | float:
        """Regress the errors' sizes, whose standard deviation is in proportion to their mean. Returns the spreads."""
        spread, relative = self.equations[1], sizes / expected + 1e-30
        scatter = np.dot(weights, relative * relative) * weights.sum() / np.dot(weights, relative) ** 2 - 1
        spread.fit(
            LogLinear(sizes, slots, weights * (_ALL_EXCESS / max(scatter, 0.1)), _ALL_EXCESS), design, weights, rng
        )
        return np.exp(_log_spread(design.dot(spread.coefficients)[0])) if spread.features else 1.0

    def choose_segments(self) -> float:
        """After a fit to the mode, give the errors the number of segments with the best BIC, and return the gain."""
        bics = segment_bics(self.sample)
        before, self.segments = bics.get(self.segments, np.inf), min(bics, key=bics.__getitem__)
        self.errors, self.sample = NormalScores.of(self.sample, self.segments), NOTHING
        return min(before - bics[self.segments], 1e9)

    def _standardised(self, index: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        errors = self.scale.forward(values) - index[0]
        if not self.equations[1].features:
            return errors, 0.0
        return errors * np.exp(-(log_spread := _log_spread(index[1]))), log_spread

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        errors, log_spread = self._standardised(index, values)
        result = self.errors.log_density(errors) - log_spread
        if not self.spikes:
            return result
        labels = self._labels(values)
        return np.where(labels > 0, 0 * index[0], result) + Multinomial.log_probability(index[2:], NOTHING, labels)

    def constant(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._labels(values) > 0, 0.0, self.scale.log_slope(values))

    def _labels(self, values: np.ndarray) -> np.ndarray:
        """Which spike each value is on, from 1, or 0."""
        return sum((k * (values == spike) for k, spike in enumerate(self.spikes, 1)), np.zeros(values.shape, np.intp))

    def up_to_spikes(self, index: np.ndarray) -> np.ndarray:
        """Each row's chance of being on one of the first k spikes, from k = 0: shape (spikes + 1, rows)."""
        chances = np.zeros((len(self.spikes) + 1, index.shape[1]))
        if self.spikes:
            chances[1:] = Multinomial.probabilities(index[2:], NOTHING)[1:].cumsum(axis=0)
        return chances

    def value_at(self, index: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The values whose errors have these normal scores, shape (..., rows); see also `SPIKE_SCORE`."""
        errors = self.errors.backward(scores)
        if self.equations[1].features:
            errors *= np.exp(_log_spread(index[1]))
        values = self.scale.backward(index[0] + errors)
        for k, spike in enumerate(self.spikes, 1):
            values[scores == k * SPIKE_SCORE] = spike
        return values

    def score_of(self, index: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The inverse of `value_at`."""
        scores = self.errors.forward(self._standardised(index, values)[0])
        return np.where(labels := self._labels(values), labels * SPIKE_SCORE, scores) if self.spikes else scores


class _Shaped(LeastSquares):
    """Least squares that offers random effects, which the true distribution of the `errors` then judges."""

    def __init__(
        self,
        y: np.ndarray,
        predictors: np.ndarray,
        weights: np.ndarray,
        sizes: np.ndarray | float,
        variance: float,
        errors: NormalScores,
    ) -> None:
        super().__init__(y, predictors, weights / (sizes * sizes * variance))
        self._counts, self._sizes, self._errors = weights, sizes, errors

    def row_logliks(self, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        errors = (self.y - index[0]) / self._sizes
        return self._errors.log_density(errors) * self._counts


def _log_spread(index: np.ndarray) -> np.ndarray:
    return index.clip(-15, 5)


def _representative(errors: np.ndarray, weights: np.ndarray, *, sampled: bool) -> np.ndarray:
    """Under sampling weights, a systematic sample in proportion to them, of Kish's effective size."""
    if not sampled:
        return errors
    copies = (weights.cumsum() * max(weights.sum() / np.dot(weights, weights), 2 / weights.sum()) + 0.5).astype(np.intp)
    return errors.repeat(np.diff(copies, prepend=0))
