"""What a fit is, and the registry of them. A method says how holes are handled; a fit, how the model is learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from gapfit.core.workers import Workers
from gapfit.errors import StudyError, suggestion
from gapfit.imputation import Options
from gapfit.models import Estimate
from gapfit.table import Table

if TYPE_CHECKING:
    from gapfit.fitting.fits import Fitter


@dataclass(frozen=True)
class Fit:
    """One way of learning the model. A new fit is a module with one of these, and an entry in `FITS`.

    Attributes
    ----------
    summary
        A sentence for users, which says what the fit does.
    learn
        Given a `Fitter`, the options and the workers, returns an `Estimate` for each completed table. What is no
        coefficient, such as a tree's nodes, goes into its `nuisance` arrays.
    options
        The keys that it takes beside `kind`. Their `check` refuses a study that the fit does not suit.
    predict
        For a model that is not the family's linear predictor. Given the estimate, new rows' design matrix, their
        source columns and their offset, it returns what `Family.predict` would. Its scorers are stored with the
        fit's name as their `kind`.
    combine
        Makes the one estimate that scores out of those of the completed tables; by default their mean.
    maximizes_likelihood
        Whether the estimates are the family's own, whose covariance supports intervals and tests. If not, the
        variant's inference is `biased`, and no test is made.
    """

    summary: str
    learn: Callable[["Fitter", Any, Workers], tuple[Estimate, ...]]
    options: type[Options] = Options
    predict: Callable[[Estimate, np.ndarray, Table, np.ndarray | None], np.ndarray] | None = None
    combine: Callable[[Sequence[Estimate]], Estimate] | None = None
    maximizes_likelihood: bool = False


DEFAULT_FIT = "ml"

FITS: dict[str, str | Fit] = {DEFAULT_FIT: "gapfit.fitting.ml:ML"}
"""Name to fit, or to where it is found: a module is imported only when a study uses it."""


def fit_named(name: str) -> Fit:
    """The fit of that name, or a `StudyError` that lists them."""
    if name not in FITS:
        raise StudyError(f"There is no fit {name!r}. {suggestion(name, FITS)} A program must register its own first.")
    entry = FITS[name]
    return resolve_name(entry) if isinstance(entry, str) else entry
