"""Delta adjustment: move a column's fills, to ask what if the holes are not missing at random."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gapfit.core.records import Event
from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError
from gapfit.imputation.base import Imputed


def is_two_level(problem: Problem, name: str) -> bool:
    """Whether a column's shift is in log-odds: it has two levels, or holds nothing but 0 and 1."""
    column, values = problem.table.columns[name], problem.table[name]
    return (
        bool(((values == 0) | (values == 1) | np.isnan(values)).all()) if column.is_numeric else len(column.levels) == 2
    )


def shifted(problem: Problem, imputed: Imputed, deltas: Mapping[str, float]) -> Imputed:
    """Add each delta to its column's finished fills, so that the shift is exactly the one asked for.

    A fill that the shift takes past a declared bound stops there.
    """
    fills, latents, events = dict(imputed.fills), dict(imputed.latents), []
    for name, delta in deltas.items():
        column = problem.table.columns[name]
        if name not in fills:
            events.append(Event("delta", f"{name!r} has no holes, so its shift changes nothing.", name))
        elif name in latents:
            latents[name] = latents[name] + delta
            fills[name] = (latents[name] > 0).astype(np.float64)
        elif column.is_numeric and not is_two_level(problem, name):
            moved = fills[name] + delta
            fills[name] = np.clip(moved, column.minimum, column.maximum)
            if stopped := np.mean(np.abs(fills[name] - moved) > 0):
                events.append(
                    Event("delta", f"{stopped:.1%} of the shifted fills of {name!r} stop at its bound.", name)
                )
        else:
            raise StudyError(
                f"The fills of {name!r} cannot be shifted. A shift needs a numeric column, or a two-level one "
                "that is imputed by logistic regression, as `chained` does."
            )
    return replace(imputed, fills=fills, latents=latents, events=(*imputed.events, *events))
