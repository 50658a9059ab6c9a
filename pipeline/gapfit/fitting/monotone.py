"""What the option `monotone` asks of each variable, in a tree or a scorecard."""

from collections.abc import Collection, Mapping

import numpy as np

from gapfit.errors import StudyError, suggestion
from gapfit.expressions import expression
from gapfit.table import Table

SIGNS = {"increasing": 1, "decreasing": -1}


def named_by(key: str, sources: Mapping[str, str]) -> list[str]:
    """The variables that a key of `monotone` speaks of: that of this name, and those made from this column."""
    if own := [name for name, source in sources.items() if key in (name, *expression(source).variables)]:
        return own
    raise StudyError(f"monotone names {key!r}, which is not in the formula. {suggestion(key, sources)}")


def directions(
    monotone: Mapping[str, str], sources: Mapping[str, str], unordered: Collection[str], table: Table
) -> dict[str, str]:
    """The direction of each variable that `monotone` speaks of. `sources` has every variable's expression, by name.

    A column's direction passes to its transforms, unless they have their own: if x is increasing, so is log(x), and
    1 / x is decreasing. A word that is not in `SIGNS` passes as it is.
    """
    found = {}
    for key, direction in monotone.items():
        for name in (name for name in named_by(key, sources) if name == key or name not in monotone):
            if direction in SIGNS and name in unordered:
                raise StudyError(
                    f"monotone names {name!r}, whose levels have no order. Declare its type as ordered, "
                    "with its levels from lowest to highest."
                )
            turned = direction in SIGNS and name != key and _falls(name, sources[name], key, table)
            found[name] = next(other for other in SIGNS if other != direction) if turned else direction
    return found


def _falls(name: str, source: str, column: str, table: Table) -> bool:
    """Whether a transform falls as its column rises."""
    values = expression(source).evaluate(table)[np.argsort(table[column])]
    steps = np.diff(values[np.isfinite(values)])
    if len(expression(source).variables) > 1 or ((steps > 0).any() and (steps < 0).any()):
        raise StudyError(
            f"monotone names {column!r}, but {name} does not follow it one way. Give {name!r} a direction of its own."
        )
    return bool((steps < 0).any())
