"""The sums that a coding's means and shares come from. Those of several tables add up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gapfit.design.coding import Part
from gapfit.design.curves import Curve
from gapfit.design.model_frame import require_defined
from gapfit.expressions import expression
from gapfit.table import Table


@dataclass(frozen=True)
class Totals:
    """Over observed values: the sum and the count of each numeric part and of each column, and the rows in each level.

    Parts are keyed by their source and curve, and levels by their source and code.
    """

    values: dict[tuple[str, Curve | None], np.ndarray] = field(default_factory=dict)
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    levels: dict[str, Counter[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Iterable[Part], table: Table) -> "Totals":
        """Those that some parts need, in one table."""
        totals = cls()
        for part in (part for part in parts if part.source is not None):
            if (text := str(part.source)) in totals.levels:
                continue
            source = expression(text)
            values = source.evaluate(table)
            if source.column is None:
                require_defined(values, part.label, source.variables, table)
            values = values[~np.isnan(values)]
            if part.level is None:
                totals.values[text, part.curve] = _sum(part.curve(values) if part.curve else values)
            else:
                totals.levels[text] = Counter(dict(zip(*np.unique(values, return_counts=True), strict=True)))
            for name in (name for name in source.variables if name not in totals.columns):
                totals.columns[name] = _sum(values if source.column else table[name][~np.isnan(table[name])])
        return totals

    def __add__(self, other: "Totals") -> "Totals":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Totals(*(a | b | {key: a[key] + b[key] for key in a if key in b} for a, b in pairs))

    def mean(self, part: Part) -> float:
        """Of a numeric part."""
        return float(np.divide(*self.values[str(part.source), part.curve]))

    def column_mean(self, name: str) -> float:
        """Of a column that some part reads."""
        return float(np.divide(*self.columns[name]))


def _sum(values: np.ndarray) -> np.ndarray:
    return np.array([values.sum(), len(values)])
