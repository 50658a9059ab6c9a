"""Delta adjustment: move a column's fills, to ask what if the holes are not missing at random."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gapfit.core.records import Event
from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError
from gapfit.expressions import unknown
from gapfit.imputation.base import Imputed
from gapfit.imputation.clusters import with_copies


def is_two_level(problem: Problem, name: str) -> bool:
    """Whether a column's shift is in log-odds: it has two levels, or holds nothing but 0 and 1."""
    column, values = problem.table.columns[name], problem.table[name]
    return (
        bool(((values == 0) | (values == 1) | np.isnan(values)).all()) if column.is_numeric else len(column.levels) == 2
    )


def moved(problem: Problem, name: str, fills: np.ndarray, latents: np.ndarray | None, delta: float) -> np.ndarray:
    """A column's fills plus `delta`, in its own units or, with `latents`, in log-odds. They stop at a bound."""
    column = problem.table.columns[name]
    if is_two_level(problem, name) and latents is not None:
        return (latents + delta > 0).astype(np.float64)
    if not column.is_numeric or is_two_level(problem, name):
        raise StudyError(
            f"The fills of {name!r} cannot be shifted. A shift needs a numeric column, or a two-level one "
            "that is imputed by logistic regression, as `chained` does."
        )
    return np.clip(fills + delta, *column.bounds)


def shifted(problem: Problem, imputed: Imputed, deltas: Mapping[str, float]) -> Imputed:
    """Add each delta to its column's finished fills, and leave the other columns' as they are."""
    fills, latents = dict(imputed.fills), dict(imputed.latents)
    for name in (name for name in deltas if name in fills):
        changed = moved(problem, name, fills[name], latents.get(name), deltas[name])
        fills[name] = np.where(_is_copied(problem, imputed, name), fills[name], changed)
        if name in latents:
            latents[name] = latents[name] + deltas[name]
    return replace(imputed, fills=fills, latents=latents)


def _is_copied(problem: Problem, imputed: Imputed, name: str) -> np.ndarray | bool:
    """Which of a column's holes took their cluster's observed value, which no shift moves."""
    if "clusters" not in imputed.diagnostics:
        return False
    return ~np.isnan(with_copies(problem).table[name][unknown(problem.table, name)])


def shift_events(problem: Problem, imputed: Imputed, deltas: Mapping[str, float]) -> Iterator[Event]:
    """Say where a shift changed nothing, or was stopped by a bound."""
    for name in deltas:
        column = problem.table.columns[name]
        if name not in imputed.fills:
            yield Event("delta", f"{name!r} has no holes, so its shift changes nothing.", name)
        elif column.is_numeric and not is_two_level(problem, name):
            bound = column.minimum if deltas[name] < 0 else column.maximum
            if stopped := np.mean(imputed.fills[name] == bound):
                yield Event("delta", f"{stopped:.1%} of the shifted fills of {name!r} stop at its bound.", name)
