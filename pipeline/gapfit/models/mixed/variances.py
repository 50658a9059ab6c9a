"""A mixed model's variance terms: their names, and their values as standard deviations and correlations."""

from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gapfit.models.grouping import Grouping

RESIDUAL = "sd(Residual)"


class VarianceTerm(NamedTuple):
    """A term, and the positions in `RandomFit.components` that it is made from.

    A standard deviation has only its `own`, and is that of `effect`, or of the residual if that is None.
    A correlation also has the `pair` of the variances that scale it.
    """

    name: str
    own: int
    effect: int | None = None
    pair: tuple["VarianceTerm", ...] = ()

    def value(self, components: np.ndarray) -> tuple[float, np.ndarray]:
        """The term and its gradient in the components. Both are zero where a variance that it needs is zero."""
        gradient, variances = np.zeros(len(components)), [term.own for term in self.pair or (self,)]
        if not (scale := np.sqrt(components[variances].prod())):
            return 0.0, gradient
        if not self.pair:
            gradient[self.own] = 1 / (2 * scale)
            return scale, gradient
        correlation = components[self.own] / scale
        gradient[self.own], gradient[variances] = 1 / scale, -correlation / (2 * components[variances])
        return float(np.sign(correlation) if abs(correlation) > 1 - 1e-8 else correlation), gradient


def variance_terms(grouping: Grouping, has_residual: bool) -> list[VarianceTerm]:
    """The standard deviations of the effects, their correlations, and any residual standard deviation."""
    labels, group = grouping.labels, grouping.name
    place = {pair: k for k, pair in enumerate(combinations_with_replacement(range(len(labels)), 2))}
    spreads = [VarianceTerm(f"sd({label} | {group})", place[j, j], j) for j, label in enumerate(labels)]
    correlations = [
        VarianceTerm(f"cor({labels[j]}, {labels[k]} | {group})", place[j, k], pair=(spreads[j], spreads[k]))
        for j, k in combinations(range(len(labels)), 2)
    ]
    return [*spreads, *correlations, *([VarianceTerm(RESIDUAL, len(place))] if has_residual else [])]
