"""Exact fits to a table that is never all at hand, for the families whose likelihood is a sum over rows."""

from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from gapfit.core.lockstep import Unanswered
from gapfit.errors import FitError
from gapfit.models.base import Estimate, Family
from gapfit.models.summed.sums import Block, SummedColumns, SummedTable, Sums, added

__all__ = ["Block", "SummedTable", "Sums", "added", "fit_by_sums", "is_summed"]

_GLM = "gapfit.models.summed.glm:"
_FITS = {
    "gaussian.Gaussian": _GLM + "fit_glm",
    "binomial.Binomial": _GLM + "fit_glm",
    "poisson.Poisson": _GLM + "fit_glm",
    "gamma.Gamma": _GLM + "fit_glm",
    "tweedie.Tweedie": _GLM + "fit_glm",
    "negative_binomial.NegativeBinomial": _GLM + "fit_negative_binomial",
    "ordinal.Ordinal": "gapfit.models.summed.levels:fit_levels",
    "multinomial.Multinomial": "gapfit.models.summed.levels:fit_levels",
    "weibull.Weibull": "gapfit.models.summed.weibull:fit_weibull",
}
"""By the family's very class, since a subclass may fit something else."""


def _place(family: Family) -> str:
    return f"{type(family).__module__}.{type(family).__qualname__}".removeprefix("gapfit.models.")


def is_summed(family: Family) -> bool:
    """Whether `fit_by_sums` can fit a family."""
    return _place(family) in _FITS


def fit_by_sums(table: SummedTable, start: Estimate | None, like: SummedTable | None = None) -> Estimate:
    """What `Family.fit` gives on all the rows. `like` is a table that was fitted before, with other fills."""
    fit: Callable[[Any, SummedTable, SummedColumns, Estimate | None], Estimate]
    fit, family = resolve_name(_FITS[_place(table.family)]), table.family
    try:
        columns = table.columns()
    except Unanswered:
        if like is not None:  # its aliases are most likely the same, so the pass that finds them can take a step too
            with suppress(Unanswered, FitError):
                fit(family, table, like.columns(), start)
        raise
    return fit(family, table, columns, start)
