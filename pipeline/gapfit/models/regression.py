"""What the regression families share: the steps before and after their own fit, and their statsmodels twins."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.errors import FitError, GapfitWarning, StudyError, listing
from gapfit.models.base import Estimate, Family, Response, information_criteria
from gapfit.models.columns import Columns, WorkingColumns, add_rows, row_blocks
from gapfit.models.links import INVERSE_LINKS, linear_predictor
from gapfit.models.newton import Optimum


def rows_with_weight(x: np.ndarray, response: Response) -> tuple[np.ndarray, Response, tuple[Event, ...]]:
    """Leave out the rows whose weight is zero, which would otherwise count as degrees of freedom."""
    if response.weights is None or response.weights.all():
        return x, response, ()
    kept = response.weights != 0
    return x[kept], response.take(kept), weightless(int((~kept).sum()))


def weightless(count: int) -> tuple[Event, ...]:
    """What the user is told of so many rows whose weight is zero."""
    message = f"{count:,} rows have a weight of zero, and take no part in the fit."
    return (Event("zero_weight", message),) if count else ()


def require_variation(response: Response, rows: int | None = None) -> None:
    """Refuse an outcome that has one value. The response may be just the extremes of more `rows`."""
    if (value := response.y.min()) == response.y.max():
        shown = repr(response.levels[int(value)]) if response.levels else f"{value:g}"
        raise FitError(
            f"The outcome is {shown} in all {rows or len(response.y):,} rows fitted, so there is nothing to model. "
            "Check the outcome, or choose a variant that keeps more rows."
        )


def require_spare_rows(columns: WorkingColumns) -> None:
    """Refuse a fit that leaves nothing from which to estimate the scatter."""
    if columns.rows <= columns.size:
        raise FitError(
            f"The model has {columns.size:,} terms and only {columns.rows:,} rows, which leaves none to estimate "
            "its errors. Use fewer terms, or choose a variant that keeps more rows."
        )


def usable_start(start: Estimate | None, terms: Sequence[str]) -> Estimate | None:
    """`start`, unless it has other terms or lies far out along a diverging direction."""
    if start is None or start.terms != tuple(terms) or start.separated:
        return None
    return start


@dataclass(frozen=True)
class Reported:
    """The k parameters that the user sees, as a function of the r that were fitted.

    `jacobian` has shape (k, r). `absent` maps a term to the reason why the data say nothing about it.
    """

    terms: Sequence[str]
    design_column: Sequence[int]
    params: np.ndarray
    jacobian: np.ndarray
    absent: dict[str, str] = field(default_factory=dict)


class Extent(NamedTuple):
    """What a covariance needs to know of the rows. `score_products` is called only for robust errors."""

    observations: float
    mean_weight: float
    clustered: bool
    score_products: Callable[[], tuple[np.ndarray, float]]

    @classmethod
    def of(cls, response: Response, optimum: Optimum) -> "Extent":
        """For rows that are all at hand."""
        products = partial(score_products, optimum.point.scores, len(optimum.params), response)
        return cls(response.n_observations, response.mean_weight, response.cluster is not None, products)


class Regression(Family):
    """A family with a linear predictor. A subclass writes `_fit`, which ends in `_conclude`, and `row_loglik`."""

    log_link_ratio: ClassVar[str | None] = None
    """What exp(coefficient) is called under the log link."""
    twin: ClassVar[str]
    """The statsmodels class that `_fit_twin` fits. A subclass does not inherit it, since it may fit something else."""

    @property
    def ratio(self) -> str | None:
        return {"log": self.log_link_ratio, "logit": "odds ratio", "cloglog": "hazard ratio"}.get(self.link)

    def fit(self, x: np.ndarray, names: Sequence[str], response: Response, start: Estimate | None = None) -> Estimate:
        x, response, events = rows_with_weight(x, response)
        estimate = self._fit(Columns(x, names, implied=not self.has_intercept), response, start)
        return replace(estimate, events=events + estimate.events) if events else estimate

    @abstractmethod
    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        """`fit`, on the rows that have weight."""

    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        return float(self.row_loglik(x, response, estimate).sum())

    def predict(self, x: np.ndarray, estimate: Estimate, offset: np.ndarray | None = None) -> np.ndarray:
        eta = linear_predictor(x, estimate.params[: x.shape[1]]) + self.shift(estimate)
        return INVERSE_LINKS[self.link](eta if offset is None else eta + offset)

    def _conclude(
        self,
        optimum: Optimum,
        columns: WorkingColumns,
        rows: Response | Extent,
        statistics: dict[str, float],
        reported: Reported | None = None,
        variance: float | None = None,
        nuisance: dict[str, np.ndarray] | None = None,
        events: tuple[Event, ...] = (),
        t_based: bool = False,
        robust: bool = False,
    ) -> Estimate:
        """The estimate at an optimum. Unless others are `reported`, its terms are the design's columns.

        The model's own covariance is `variance` times the inverse information. By default that undoes the scaling
        of `Response.relative_weights`. `robust` asks for the sandwich even if the study does not.
        """
        if reported is None:
            to_design = columns.to_design()
            reported = Reported(columns.names, range(len(to_design)), to_design @ optimum.params, to_design)
        events += tuple(Event("aliased", reason) for reason in columns.aliased.values())
        places = zip(reported.terms, reported.design_column, strict=True)
        undetermined = reported.absent | {term: columns.aliased[j] for term, j in places if j in columns.aliased}
        diverging, rank = list[str](), len(optimum.params)
        if optimum.diverging.size:
            diverging, reason = _separation(optimum, reported)
            undetermined = dict.fromkeys(diverging, reason) | undetermined
            events += (Event("separation", reason),)

        if "aic" not in statistics:
            statistics = statistics | information_criteria(statistics.get("loglik", np.nan), rank, columns.rows)
        extent = Extent.of(rows, optimum) if isinstance(rows, Response) else rows
        df = extent.observations - rank
        covariance = (1 / extent.mean_weight if variance is None else variance) * optimum.inverse
        if robust or self.settings.errors == "robust" or extent.clustered:
            meat, groups = _score_covariance(extent, rank)
            covariance = optimum.inverse @ meat @ optimum.inverse
            if extent.clustered:
                df, t_based = groups - 1, True
        return Estimate(
            terms=tuple(reported.terms),
            design_column=tuple(reported.design_column),
            params=reported.params,
            covariance=symmetric(reported.jacobian @ covariance @ reported.jacobian.T),
            separated=tuple(diverging),
            diverging=reported.jacobian @ optimum.diverging if diverging else None,
            n_rows=columns.rows,
            df_residual=float(max(df, 1)),
            t_based=t_based,
            undetermined=undetermined,
            nuisance=nuisance or {},
            statistics={name: float(value) for name, value in statistics.items()},
            events=events,
        )

    def to_statsmodels(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate) -> Any:
        """Fit `twin` to the outcome and design that gave `estimate`, less aliased columns, and check that it agrees."""
        if response.copies is not None and (estimate.t_based or self.settings.errors == "robust"):
            raise StudyError(f"statsmodels' {self.twin} has other errors for counts of rows. Use tidy().")
        for reason in dict.fromkeys(estimate.undetermined.values()):
            warnings.warn(reason, GapfitWarning, stacklevel=3)
        kept = Columns(x.to_numpy(), list(x), implied=not self.has_intercept).kept
        absent = estimate.undetermined.keys() - estimate.separated
        fitted = np.array([term not in absent for term in estimate.terms], bool)
        estimate = replace(estimate, params=estimate.params[fitted], covariance=estimate.covariance[fitted][:, fitted])
        errors: dict[str, Any] = {"use_t": estimate.t_based}
        if response.cluster is not None:
            errors |= {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(response.cluster)[0]}}
        elif self.settings.errors == "robust":  # outside least squares, statsmodels' HC1 lacks this factor
            errors |= {"cov_type": "HC0", "cov_kwds": {"scaling_factor": len(x) / (len(x) - fitted.sum())}}
        try:
            result = self._fit_twin(y, x.iloc[:, kept], response, estimate, **errors)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise FitError(f"statsmodels' {self.twin} cannot fit this table: {error}") from error
        terms = np.array(estimate.terms)[fitted]
        slopes = (np.array(estimate.design_column)[fitted] >= 0) & ~np.isin(terms, estimate.separated)
        ours = np.sqrt(estimate.covariance.diagonal())
        apart = np.abs([np.ravel(result.params, "F") - estimate.params, np.ravel(result.bse, "F") - ours]).max(axis=0)
        if (off := slopes & ~(apart <= 0.01 * ours + 1e-9 * np.abs(estimate.params))).any():
            raise FitError(
                f"statsmodels' {self.twin} does not reach the same estimate or error for "
                f"{listing(terms[off].tolist())}, as can happen under separation. Merge rare levels, or use tidy()."
            )
        return result

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        """The fitted result. `estimate` holds only the parameters that it has; `errors` are keywords for its `fit`."""
        raise NotImplementedError

    def _twin_lacks(self, **roles: np.ndarray | None) -> None:
        for role in (role for role, values in roles.items() if values is not None):
            raise StudyError(f"statsmodels' {self.twin} takes no {role!r}. Remove that from the study, or use tidy().")


def symmetric(covariance: np.ndarray) -> np.ndarray:
    """A covariance matrix made symmetric, with no variance that rounding has taken below zero."""
    covariance = (covariance + covariance.T) / 2
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
    return covariance


def _separation(optimum: Optimum, reported: Reported) -> tuple[list[str], str]:
    """The terms whose variance comes mostly from the diverging directions, and what to tell the user."""
    jacobian = reported.jacobian
    unbounded = ((jacobian @ optimum.diverging) ** 2).sum(axis=1)
    bounded = ((jacobian @ optimum.inverse) * jacobian).sum(axis=1)
    terms = list(compress(reported.terms, unbounded > bounded))
    if optimum.diverging.shape[1] == len(optimum.params):
        named = [term for term in terms if term != "Intercept"]
        raise FitError(
            f"Complete separation: the outcome is predicted perfectly from {listing(named)}, so no term has a "
            "finite estimate. Remove any term that gives the outcome away, or use more rows."
        )
    return terms, (
        f"Separation: the likelihood has no maximum in {listing(terms)}, because the outcome is predicted "
        "perfectly in some rows (such as a level with no events). Merge rare levels, or remove the term."
    )


def score_products(
    scores: Callable[[slice], np.ndarray] | None, rank: int, response: Response
) -> tuple[np.ndarray, float]:
    """The sum of the outer products of the clusters' scores, and their number. A row in no cluster is one."""
    assert scores is not None
    rows, cluster, blocks = response.n_observations, response.cluster, row_blocks(len(response.y), rank)
    if cluster is None:
        groups, meat = rows, np.zeros((rank, rank))
        for some in blocks:
            block = scores(some) if response.copies is None else scores(some) / np.sqrt(response.copies[some, None])
            meat += block.T @ block
    else:
        labels, codes = np.unique(cluster, return_inverse=True)
        groups, totals = len(labels), np.zeros((len(labels), rank))
        for some in blocks:
            add_rows(totals, codes[some], scores(some))
        meat = totals.T @ totals
    return meat, groups


def _score_covariance(extent: Extent, rank: int) -> tuple[np.ndarray, float]:
    """The middle matrix of the sandwich estimator, and the number G of clusters (of rows, if there are none).

    It carries the factor G/(G − 1) · (n − 1)/(n − k), which without clusters is HC1's n/(n − k).
    """
    (meat, groups), rows = extent.score_products(), extent.observations
    if groups < 2 or rows <= rank:
        raise FitError(
            f"Robust errors need at least 2 clusters and more rows than terms, but there are {groups:,} clusters, "
            f"{rows:,} rows and {rank:,} terms. Cluster on a finer column, or use the model's own errors."
        )
    return meat * (groups / (groups - 1) * (rows - 1) / (rows - rank)), groups
