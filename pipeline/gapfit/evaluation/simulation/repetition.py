"""One repetition: resample the complete rows, blank some cells, and fit every variant."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit import variants
from gapfit.core.records import Failure
from gapfit.design import Coding
from gapfit.design.curves import Curve
from gapfit.design.learning import FILLED, refilled
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError
from gapfit.evaluation.simulation.holes import Blanker
from gapfit.evaluation.simulation.result import CONTROL
from gapfit.fitting import Fits, Fitter, Variant
from gapfit.pooling.pooled import reported_coefficients
from gapfit.table import Column, Table

_STREAM = 0x51B


@dataclass(frozen=True)
class SimulationPlan:
    """What the repetitions share.

    Attributes
    ----------
    problems
        Each variant's problem over the complete rows, under its extra columns.
    frame
        The same rows, if the study has an analysis of its own.
    truth, coding
        The complete rows' estimates by term, and their design.
    units
        For a study with clusters, the rows of each. Clusters are then what is resampled.
    draws
        How many rows or clusters a resample has.
    """

    problems: dict[tuple[str, ...], Problem]
    frame: pd.DataFrame | None
    variants: dict[str, Variant]
    holes: Blanker
    truth: pd.Series
    coding: Coding
    units: Sequence[np.ndarray] | None
    draws: int


@dataclass(frozen=True)
class Repetition:
    """By variant, shape (3, terms): estimates, and their intervals' two ends. Or why there are none."""

    n_rows: int
    blanked: dict[str, int]
    twinned: int
    figures: dict[str, np.ndarray] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)


@dataclass(frozen=True)
class _FitterWithCurves(Fitter):
    """Uses the complete rows' centres and knots: with its own, a resample would estimate other parameters."""

    curves: dict[str, Curve] = field(default_factory=dict)

    @cached_property
    def coding(self) -> Coding:
        coding = super().coding
        parts = list(coding.parts)
        for index, part in enumerate(parts):
            if part.source and (curve := self.curves.get(part.label.removesuffix(FILLED))):
                parts[index] = refilled(coding, replace(part, curve=curve), [self.problem.table.take(self.rows)])
        return replace(coding, parts=tuple(parts))


def run_repetition(plan: SimulationPlan, number: int) -> Repetition:
    """The repetition with this number, which has a random stream of its own."""
    study = plan.problems[()].study
    rng = np.random.default_rng([_STREAM, study.seed, number])
    rows, draws = _resample(plan, rng)
    whole = plan.problems[()].table.take(rows)
    blanks = {name: mask & ~np.isnan(whole[name]) for name, mask in plan.holes(rows, draws, rng).items()}
    study = study.model_copy(update={"seed": int(rng.integers(2**62))})
    twinned = sum(int(np.isin(rows[mask], rows[~mask]).sum()) for mask in blanks.values())
    result = Repetition(len(rows), {name: int(mask.sum()) for name, mask in blanks.items()}, twinned)
    curves = {part.label: part.curve for part in plan.coding.parts if part.curve}
    for name, variant in plan.variants.items():
        holes = {} if name == CONTROL else blanks
        problem = plan.problems[variant.extra_columns()]
        table = problem.table.take(rows)
        renamed = _new_clusters(problem, table, draws)
        table = Table(table.columns | renamed.columns, table.values | renamed.values, table.n_rows)
        table = table.updated({column: np.where(mask, np.nan, table[column]) for column, mask in holes.items()})
        problem, frame = replace(problem, table=table, study=study), _frame(plan.frame, rows, holes, renamed)
        try:
            fits = _FitterWithCurves(problem, variant, variants.impute(problem, variant), frame, curves=curves).fit()
            result.figures[name] = _figures(fits, plan)
        except Exception as error:
            result.failures[name] = Failure.of(error, f"repetition {number + 1} of {name!r}")
    return result


def _resample(plan: SimulationPlan, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Positions drawn with replacement, alone or by cluster, and the number of the draw that gave each."""
    if plan.units is None:
        return rng.integers(plan.problems[()].table.n_rows, size=plan.draws), np.arange(plan.draws)
    drawn = [plan.units[unit] for unit in rng.integers(len(plan.units), size=plan.draws)]
    return np.concatenate(drawn), np.repeat(np.arange(plan.draws), list(map(len, drawn)))


def _new_clusters(problem: Problem, table: Table, draws: np.ndarray) -> Table:
    """A resample's columns of clusters and groups, with new levels: one that is drawn twice is two."""
    columns, values = {}, {}
    for name in filter(None, (problem.study.cluster, problem.study.group)):
        if name not in problem.modelled:
            codes, distinct = pd.factorize(draws * table.n_rows + pd.factorize(table[name])[0])
            columns[name] = Column(name, "categorical", tuple(map(str, range(len(distinct)))))
            values[name] = codes.astype(float)
    return Table(columns, values, table.n_rows)


def _frame(
    frame: pd.DataFrame | None, rows: np.ndarray, holes: dict[str, np.ndarray], renamed: Table
) -> pd.DataFrame | None:
    if frame is None:
        return None
    frame = frame.iloc[rows].reset_index(drop=True)
    for name, codes in renamed.values.items():
        frame[name] = codes.astype(np.intp)
    for name in holes.keys() & set(frame.columns):
        frame[name] = frame[name].mask(holes[name])
    return frame


def _figures(fits: Fits, plan: SimulationPlan) -> np.ndarray:
    assert fits.coding is not None
    for name, level in sorted(fits.coding.rebased.items() - plan.coding.rebased.items()):
        raise FitError(f"{name!r} lacks its usual reference level here, so its reference level is {level!r}.")
    table = reported_coefficients(fits, plan.problems[()].study.level)
    position = {term.replace(FILLED, ""): k for k, term in enumerate(table["term"])}
    figures = np.array([np.append(table[name], np.nan) for name in ("estimate", "conf_low", "conf_high")])
    figures = figures[:, [position.get(term, -1) for term in plan.truth.index]]
    opposed = plan.problems[()].family.opposed(pd.Series(figures[0], plan.truth.index), plan.truth)
    return np.where(opposed, -figures[[0, 2, 1]], figures)
