"""Columns that repeat another's value of the wave before, such as last year's claims.

A lag's fills must be its source's, so it has no model. While the others are drawn, it holds its unit's first value,
which is all that it adds to them (Wooldridge, 2005), and their models read the earlier waves themselves.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from gapfit.design.clusters import Clusters
from gapfit.design.formula import Formula
from gapfit.design.model_frame import Problem
from gapfit.expressions import unknown
from gapfit.imputation.base import Imputed


@dataclass(frozen=True)
class Lags:
    """A panel's incomplete lags, each with the column that is its source."""

    panel: Clusters
    sources: dict[str, str]

    @classmethod
    def of(cls, problem: Problem, panel: Clusters, shifted: Collection[str] = ()) -> "Lags":
        """The panel's echoes that are exact, and that most units show in their first wave.

        One that the user has `shifted` is meant to differ from its source. One that shares a term with an incomplete
        column needs its own place in the outcome's model, which has no such product with an earlier wave.
        """
        table, sources, apart = problem.table, {}, {*shifted}
        for term in problem.formula.terms:
            names = {*Formula(None, (term,)).predictors}
            apart |= {name for name in names if (names - {name}).intersection(problem.incomplete)}
        for name, source in sorted(panel.echoes):
            own, other = table.columns[name], table.columns[source]
            are_flags = np.isin(np.nan_to_num([table[name], table[source]]), (0, 1)).all()
            are_alike = are_flags or not (own.levels or other.levels)
            is_plain = are_alike and not (own.applies_when or other.applies_when or name in apart)
            differs = np.abs(table[name] - _beside(panel, "before", table[source])) > 0
            has_start = np.isnan(table[name][panel.positions == 0]).mean() < 0.5
            if is_plain and has_start and {name, source} & {*problem.incomplete} and not differs.any():
                sources[name] = source
        return cls(panel, sources)

    def with_copies(self, problem: Problem) -> Problem:
        """The problem after each hole in a lag or its source has taken the value that the other shows."""
        values = {name: problem.table[name] for pair in self.sources.items() for name in pair}
        for name, source in [*self.sources.items()] * len(self.sources):  # a lag may have a lag
            for one, other, side in ((name, source, "before"), (source, name, "after")):
                values[one] = np.where(np.isnan(values[one]), _beside(self.panel, side, values[other]), values[one])
        return problem.with_table(problem.table.updated(values)) if values else problem

    def held_at_first(self, problem: Problem) -> tuple[Problem, Clusters]:
        """The problem to impute, in which each lag that still has holes describes its unit, and its panel."""
        panel, names = self.panel, {*self.sources}.intersection(problem.incomplete)
        if not names:
            return problem, panel
        firsts = np.flatnonzero(panel.positions == 0)
        firsts = firsts[panel.codes[firsts].argsort()][panel.codes]
        table = problem.table.updated({name: problem.table[name][firsts] for name in names})
        echoes = frozenset(pair for pair in panel.echoes if names.isdisjoint(pair))
        return problem.with_table(table), replace(panel, constant=panel.constant | names, echoes=echoes)

    def filled(self, imputed: Imputed, problem: Problem, held: Problem) -> Imputed:
        """Fills for the holes of `problem`, from those of the same problem `held` at first."""
        sources = {name: source for name, source in self.sources.items() if name in problem.incomplete}
        holes = {name: unknown(problem.table, name) for name in sources}
        fills = {name: np.empty((imputed.m, holes[name].sum())) for name in sources}
        for k in range(imputed.m):
            values = {name: held.table[name].copy() for pair in sources.items() for name in pair}
            for name in values.keys() & imputed.fills.keys():
                values[name][unknown(held.table, name)] = imputed.fills[name][k]
            for name, source in [*sources.items()] * len(sources):
                last = _beside(self.panel, "before", values[source])
                values[name] = np.where(self.panel.positions > 0, last, values[name])
                fills[name][k] = values[name][holes[name]]
        choices = {name: f"{source!r} in the wave before" for name, source in sources.items()}
        for name in choices.keys() & imputed.choices.keys():
            choices[name] += f", and in the first {imputed.choices[name]}"
        return replace(imputed, fills=imputed.fills | fills, choices=imputed.choices | choices)


def _beside(panel: Clusters, side: str, values: np.ndarray) -> np.ndarray:
    return np.append(values, np.nan)[panel.neighbours[side]]
