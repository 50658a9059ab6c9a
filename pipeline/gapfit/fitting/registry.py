"""What a fit is, and the registry of them. A method says how holes are handled; a fit, how the model is learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from gapfit.core.workers import Workers
from gapfit.design import BlankKind, Coding
from gapfit.design.new_rows import NewRows
from gapfit.errors import StudyError, suggestion
from gapfit.imputation import Options
from gapfit.models import Estimate, Family, Response
from gapfit.table import Table

if TYPE_CHECKING:
    from gapfit.fitting.fits import Fitter


class SqlRow(Protocol):
    """One new row, as SQL that DuckDB and PostgreSQL share. A fit writes its model with these pieces."""

    coding: Coding

    def number(self, value: float) -> str:
        """A literal that keeps every bit."""

    def design(self, column: int) -> str:
        """A column of the design matrix; never NULL."""

    def evaluate(self, source: str) -> str:
        """A column or expression: a number or a level's code. NULL for a blank, a new level or an infinity."""

    def holds(self, blank: BlankKind) -> str:
        """The condition that the row has this kind of blank; never NULL."""

    def once(self, write: Callable[..., str], *operands: str) -> str:
        """`write(*operands)`, with long operands named by a subquery. `write` may read nothing but its arguments."""

    def total(self, addends: Sequence[str]) -> str:
        """The sum of any number of addends."""


@dataclass(frozen=True)
class Selected:
    """The estimates of a fit that chooses among the terms, with the tables of `Fits` that say how it chose."""

    estimates: tuple[Estimate, ...]
    selection: pd.DataFrame = field(default_factory=pd.DataFrame)
    path: pd.DataFrame = field(default_factory=pd.DataFrame)
    path_estimates: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass(frozen=True)
class Fit:
    """One way of learning the model. A new fit is a module with one of these, and an entry in `FITS`.

    Attributes
    ----------
    summary
        A sentence for users, which says what the fit does.
    learn
        Given a `Fitter`, the options and the workers, returns an `Estimate` for each completed table. What is no
        coefficient, such as a tree's nodes, goes into its `nuisance` arrays. It may return them as `Selected`.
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
        variant's inference is `biased`, and no error, interval or test is shown. A covariance then only tells the
        publishing rules how far a coefficient moves by chance.
    refit
        For a fit whose estimates can be `separated`. Given the family, a design, its names, a response and such an
        estimate, it fits the same terms again, which is how a scorer gets its prior.
    contributions
        With `predict` or `predictor`. Given the estimate, new rows' design matrix and the rows, it returns an array
        for `Intercept` and for each source column that it uses. They add up to the prediction on the link's scale,
        without the offset. Their shape is (n,), or (n, levels) where the probabilities are the softmax of the sums.
    presence
        Likewise, if it can tell: the part of each contribution that any value would have, but a blank would not.
    sql
        Likewise. Given the estimate and a `SqlRow`, it returns that same sum as one SQL expression.
    predictor
        In place of `predict`. It takes what `contributions` takes, and returns that same sum. The scorer adds the
        offset and applies the family's inverse link.
    """

    summary: str
    learn: Callable[["Fitter", Any, Workers], tuple[Estimate, ...] | Selected]
    options: type[Options] = Options
    predict: Callable[[Estimate, np.ndarray, Table, np.ndarray | None], np.ndarray] | None = None
    combine: Callable[[Sequence[Estimate]], Estimate] | None = None
    maximizes_likelihood: bool = False
    refit: Callable[[Family, np.ndarray, Sequence[str], Response, Estimate], Estimate] | None = None
    contributions: Callable[[Estimate, np.ndarray, NewRows], dict[str, np.ndarray]] | None = None
    sql: Callable[[Estimate, SqlRow], str] | None = None
    predictor: Callable[[Estimate, np.ndarray, NewRows], np.ndarray] | None = None
    presence: Callable[[Estimate, np.ndarray, NewRows], dict[str, np.ndarray]] | None = None

    @property
    def is_linear(self) -> bool:
        """Whether it finds coefficients for the family's own linear predictor."""
        return self.predict is None and self.predictor is None


DEFAULT_FIT = "ml"

FITS: dict[str, str | Fit] = {
    DEFAULT_FIT: "gapfit.fitting.ml:ML",
    "stepwise": "gapfit.fitting.selection.stepwise:STEPWISE",
    "lasso": "gapfit.fitting.selection.penalized:LASSO",
    "ridge": "gapfit.fitting.selection.penalized:RIDGE",
    "elastic_net": "gapfit.fitting.selection.penalized:ELASTIC_NET",
    "tree": "gapfit.fitting.learners.tree:TREE",
    "boosted": "gapfit.fitting.learners.boosted:BOOSTED",
    "neural": "gapfit.fitting.learners.neural:NEURAL",
    "scorecard": "gapfit.fitting.scorecard:SCORECARD",
}
"""Name to fit, or to where it is found: a module is imported only when a study uses it."""


def fit_named(name: str) -> Fit:
    """The fit of that name, or a `StudyError` that lists them."""
    if name not in FITS:
        raise StudyError(f"There is no fit {name!r}. {suggestion(name, FITS)} A program must register its own first.")
    entry = FITS[name]
    return resolve_name(entry) if isinstance(entry, str) else entry
