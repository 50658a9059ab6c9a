"""What the rest of a row says about one of its holes: log-likelihoods, as functions of the candidate values."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.conditionals import Equation, Times
from gapfit.imputation.chained.effects import Clustered
from gapfit.imputation.chained.features import Dictionary, Feature, Predictors, Values, holds
from gapfit.imputation.chained.modelling import Node
from gapfit.table import Table

Likelihood = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]
"""The log-likelihoods of candidates, shape (k, rows), for some of the rows. It is NaN where one is impossible."""


def together(parts: list[Likelihood]) -> Likelihood | None:
    """The product of some likelihoods, or None if there are none."""
    return (lambda candidates, some: reduce(np.add, (part(candidates, some) for part in parts))) if parts else None


def of_node(node: Node, target: Target, given: Predictors, dictionary: Dictionary, values: Values) -> Likelihood:
    """A node's likelihood in the rows `target.holes`, as a function of the target's values there."""
    equations, kernel = node.model.equations, of_index(node, target.holes, values)
    index = index_of(equations, [equation.coefficients for equation in equations], target, given, dictionary, values)
    return lambda candidates, some: kernel(index(candidates, some), some)


def of_index(node: Node, rows: np.ndarray, values: Values) -> Likelihood:
    """The same as a function of the node's linear predictors, shape (their number, k, rows)."""
    model, y = node.model, values(node.target.name)[rows]
    informs = node.target.observed[rows] if isinstance(model, Times) else ~np.isnan(y)  # a time has no sound fill
    y, everywhere = np.where(np.isnan(y), 0.0, y), informs.all()

    def likelihood(index: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        result = model.kernel(index, y[some], rows[some])
        return result if everywhere else np.where(informs[some], result, 0 * index[0])

    return likelihood


def index_of(
    equations: Sequence[Equation],
    all_coefficients: Sequence[np.ndarray],
    target: Target,
    given: Predictors,
    dictionary: Dictionary,
    values: Values,
) -> Callable[[np.ndarray, np.ndarray | slice], np.ndarray]:
    """Some equations' linear predictors with these coefficients, as a function of the candidates for some holes.

    Only the terms that read the column are worked out for each candidate.
    """
    name, rows, place = target.name, target.holes, target.place
    rest, plain, slopes = [], [], dict[Feature, np.ndarray]()
    random: list[tuple[Feature, slice, np.ndarray]] = []
    total, start = sum(map(len, all_coefficients)), 0
    for equation, coefficients in zip(equations, all_coefficients, strict=True):
        coefficients, own = coefficients.copy(), np.zeros((len(coefficients), given.matrix.size))
        span, design = slice(start, start := start + len(own)), equation.design(given)[0]
        if len(equation.slots) > 1:
            own[:, place.slots], coefficients[:, place.slots] = coefficients[:, place.slots], 0.0
        for k, feature in enumerate(equation.features, -len(equation.features)):
            if name in dictionary.sources(feature):
                slopes.setdefault(feature, np.zeros(total))[span] = coefficients[:, k]
                coefficients[:, k] = 0.0
        rest.append(design.dot(coefficients))
        plain.append(own)
        if (effects := equation.effects) and isinstance(design, Clustered):
            counted = coefficients[:, design.base.size : design.base.size + effects.width]
            for k, feature in enumerate(effects.slopes, 1):
                if name in dictionary.sources(feature) and counted.any():
                    each = counted @ effects.values[design.clusters.codes, :, k].T
                    rest[-1] -= each * design.varying[k]
                    slopes.setdefault(feature, np.zeros(total))
                    random.append((feature, span, each))
    others, by_slot, features = np.concatenate(rest), np.concatenate(plain), list(slopes)

    def indices(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        here, stored = rows[some], place.stored(candidates)
        own = by_slot[:, stored] if place.is_dummies else by_slot[:, place.index, None, None] * stored
        index = others[:, None, some] + own
        found = dictionary.evaluate(features, lambda n: candidates if n == name else values(n)[here], here)
        for feature, column in zip(features, found, strict=True):
            for k in np.flatnonzero(slopes[feature]):
                index[k] += slopes[feature][k] * column
        for feature, span, each in random:
            index[span] += each[:, None, some] * found[features.index(feature)]
        return index

    return indices


def of_blanks(
    ruled: str, target: Target, peers: np.ndarray, table: Table, values: Values, rng: np.random.Generator
) -> Likelihood:
    """What a column's being blank or not says about the target, which its `applies_when` rule reads.

    A value shows that the rule holds. A blank is certain where it does not, and otherwise as likely as it now
    is among the `peers`. Among holes that may be far more than elsewhere, if a whole section is skipped.
    """
    blank = np.isnan(table[ruled])
    blanks = blank[peers][holds(table, ruled, lambda name: values(name)[peers])]
    chance = rng.beta(blanks.sum() + 0.5, len(blanks) - blanks.sum() + 0.5)

    def likelihood(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        rows = target.holes[some]
        applies = holds(table, ruled, lambda name: candidates if name == target.name else values(name)[rows])
        return np.where(blank[rows], np.log(chance) * applies, np.where(applies, 0.0, -1e3))

    return likelihood
