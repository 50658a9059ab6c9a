"""What every regression family does before and after its own fit: starts, errors, and missing estimates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from gapfit.core.records import Event
from gapfit.errors import FitError, listing
from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Columns, add_rows, row_blocks
from gapfit.models.newton import Optimum


def rows_with_weight(x: np.ndarray, response: Response) -> tuple[np.ndarray, Response, tuple[Event, ...]]:
    """Leave out the rows whose weight is zero, which would otherwise count as degrees of freedom."""
    if response.weights is None or response.weights.all():
        return x, response, ()
    kept = response.weights != 0
    message = f"{(~kept).sum():,} rows have a weight of zero, and take no part in the fit."
    return x[kept], response.take(kept), (Event("zero_weight", message),)


def require_variation(response: Response) -> None:
    """Refuse an outcome that has one value."""
    if (value := response.y.min()) == response.y.max():
        shown = repr(response.levels[int(value)]) if response.levels else f"{value:g}"
        raise FitError(
            f"The outcome is {shown} in all {len(response.y):,} rows fitted, so there is nothing to model. "
            "Check the outcome, or choose a variant that keeps more rows."
        )


def require_spare_rows(columns: Columns) -> None:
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

    @classmethod
    def coefficients(cls, columns: Columns, names: Sequence[str], params: np.ndarray) -> "Reported":
        """One coefficient for each column of the design, and nothing else."""
        to_design = columns.to_design()
        return cls(names, range(len(names)), to_design @ params, to_design)


def conclude(
    optimum: Optimum,
    reported: Reported,
    columns: Columns,
    response: Response,
    *,
    robust: bool,
    variance: float,
    statistics: dict[str, float],
    nuisance: dict[str, np.ndarray] | None = None,
    events: tuple[Event, ...] = (),
    t_based: bool = False,
) -> Estimate:
    """The estimate at an optimum. The model's own covariance is `variance` times the inverse information."""
    rank = len(optimum.params)
    undetermined, diverging = dict(reported.absent), list[str]()
    if columns.aliased:
        events += tuple(Event("aliased", reason) for reason in columns.aliased.values())
        for term, column in zip(reported.terms, reported.design_column, strict=True):
            if column in columns.aliased:
                undetermined[term] = columns.aliased[column]
    if optimum.diverging.size:
        diverging, reason = _separation(optimum, reported)
        undetermined = dict.fromkeys(diverging, reason) | undetermined
        events += (Event("separation", reason),)

    df = columns.rows - rank
    if robust or response.cluster is not None:
        meat, groups = _score_covariance(optimum.point.scores, columns.rows, rank, response.cluster)
        covariance = optimum.inverse @ meat @ optimum.inverse
        if response.cluster is not None:
            df, t_based = groups - 1, True
    else:
        covariance = variance * optimum.inverse
    covariance = reported.jacobian @ covariance @ reported.jacobian.T
    return Estimate(
        terms=tuple(reported.terms),
        design_column=tuple(reported.design_column),
        params=reported.params,
        covariance=symmetric(covariance),
        separated=tuple(diverging),
        n_rows=columns.rows,
        df_residual=float(max(df, 1)),
        t_based=t_based,
        undetermined=undetermined,
        nuisance=nuisance or {},
        statistics={name: float(value) for name, value in statistics.items()},
        events=events,
    )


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


def _score_covariance(
    scores: Callable[[slice], np.ndarray], rows: int, rank: int, cluster: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """The sandwich's filling and the number G of clusters, each row being one if there are none.

    It carries the factor G/(G − 1) · (n − 1)/(n − k), which without clusters is HC1's n/(n − k).
    """
    if cluster is None:
        groups, meat = rows, np.zeros((rank, rank))
        for block in map(scores, row_blocks(rows, rank)):
            meat += block.T @ block
    else:
        labels, codes = np.unique(cluster, return_inverse=True)
        groups, totals = len(labels), np.zeros((len(labels), rank))
        for some in row_blocks(rows, rank):
            add_rows(totals, codes[some], scores(some))
        meat = totals.T @ totals
    if groups < 2 or rows <= rank:
        raise FitError(
            f"Robust errors need at least 2 clusters and more rows than terms, but there are {groups:,} clusters, "
            f"{rows:,} rows and {rank:,} terms. Cluster on a finer column, or use the model's own errors."
        )
    return meat * (groups / (groups - 1) * (rows - 1) / (rows - rank)), groups
