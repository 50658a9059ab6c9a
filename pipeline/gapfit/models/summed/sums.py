"""A table as a summed fit sees it: through functions of one shard's rows, whose results add up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gapfit.core.linalg import cholesky_solve
from gapfit.core.lockstep import together
from gapfit.errors import FitError
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.columns import Products, WorkingColumns, centre_of, require_rows
from gapfit.models.newton import Optimum, Point, maximize
from gapfit.models.regression import Extent, require_variation, score_products

Sums = dict[str, Any]
"""Numbers or arrays by name. Those of two shards are added, unless the name starts with "least" or "most"."""

Summand = Callable[..., Sums]
"""A module-level function of the family, a `Block`, and any numbers or arrays."""


def added(first: Sums, second: Sums) -> Sums:
    """The sums over the rows of both."""
    total = first | second
    for name in (name for name in first if name in second):
        join = np.minimum if name.startswith("least") else np.maximum if name.startswith("most") else np.add
        total[name] = join(first[name], second[name])
    return total


class Block:
    """One shard's rows of one completed table. Its design is built on first use."""

    def __init__(self, design: Callable[[], np.ndarray], response: Response, centre: np.ndarray) -> None:
        self._design, self.response, self._centre = design, response, centre

    @cached_property
    def products(self) -> Products:
        """Of all the design's columns."""
        return Products(self._design(), self._centre)

    def sums(self, summand: Summand, family: Family, *arguments: Any) -> Sums:
        """The block's part of a sum."""
        if not len(self.response.y):
            return {}
        with np.errstate(all="ignore"):
            return summand(family, self, *arguments)


def census(family: Family, block: Block) -> Sums:
    """How many rows there are, and what they weigh."""
    response = block.response
    return {
        "rows": len(response.y),
        "observations": response.n_observations,
        "weight": response.mean_weight * len(response.y),
        "least outcome": response.y.min(),
        "most outcome": response.y.max(),
    }


def _gram(family: Family, block: Block) -> Sums:
    return {
        "gram": block.products.plain_gram(not family.has_intercept),
        "sums": block.products.project(np.ones(block.products.rows)),
    }


def newton_sums(point: Point, family: Family, response: Response) -> Sums:
    """A log-likelihood with its derivatives and, for robust errors, the products of its scores."""
    gradient, information = point.derivatives()
    sums = {"loglik": point.loglik, "gradient": gradient, "information": information}
    if family.settings.errors == "robust" or response.cluster is not None:
        sums["meat"], sums["groups"] = score_products(point.scores, len(gradient), response)
    return sums


class SummedColumns(WorkingColumns):
    """The working columns of all the rows. `guide` has them in the table's guide rows."""

    def __init__(self, table: "SummedTable", rows: int, sums: Sums) -> None:
        super().__init__(table.names, rows, table.centre, sums["gram"], not table.family.has_intercept)
        self.guide, self._sums = table.guide.only(self.kept), sums["sums"][self.kept]

    def constant(self, value: float) -> np.ndarray:
        """The coefficients whose linear predictor is nearest to one value in every row."""
        if self.has_intercept:
            return np.r_[value, np.zeros(self.size - 1)]
        return cholesky_solve(self.factor, self._sums * value)


@dataclass(frozen=True)
class SummedTable:
    """One completed table.

    Attributes
    ----------
    guide
        Some rows that span the design: each level, and each column's extremes. They tell how long a step is.
    levels, clustered
        The outcome's levels, and whether the errors allow for clusters.
    total, of_outcomes
        Each takes a `Summand` and its arguments, and returns its sum over the shards. The second is for those that
        do not read the design, which most imputations then share.
    """

    family: Family
    names: Sequence[str]
    centre: np.ndarray
    guide: Products
    levels: tuple[str, ...]
    clustered: bool
    total: Callable[..., Sums]
    of_outcomes: Callable[..., Sums]

    @staticmethod
    def guided_by(x: np.ndarray, names: Sequence[str], family: Family) -> tuple[np.ndarray, Products]:
        """`centre` and `guide`, from the design of some rows."""
        return (centre := centre_of(x, names, not family.has_intercept)), Products(x, centre)

    def columns(self) -> SummedColumns:
        """The columns that are not aliased in all the rows together."""
        counts, sums = together(lambda: self.of_outcomes(census), lambda: self.total(_gram))
        require_rows(len(self.names), rows := int(counts["rows"]))
        return SummedColumns(self, rows, sums)

    def require_variation(self) -> None:
        """Refuse an outcome that has one value in every shard."""
        counts = self.of_outcomes(census)
        extremes = np.array([counts["least outcome"], counts["most outcome"]])
        require_variation(Response(extremes, self.levels), int(counts["rows"]))

    @property
    def mean_weight(self) -> float:
        """Over all the rows."""
        counts = self.of_outcomes(census)
        return float(counts["weight"] / counts["rows"])

    def extent(self, last: Sums, scale: float = 1.0) -> Extent:
        """For a fit whose `last` sums these are, once its log-likelihood is divided by `scale`."""
        observations, mean_weight = float(self.of_outcomes(census)["observations"]), self.mean_weight
        return Extent(observations, mean_weight, self.clustered, lambda: (last["meat"] / scale**2, int(last["groups"])))


def maximize_sums(
    at: Callable[[np.ndarray], Sums],
    rows: int,
    cold: np.ndarray,
    warm: np.ndarray | None = None,
    predictors: Callable[[np.ndarray], np.ndarray] | None = None,
    scale: float = 1.0,
) -> tuple[Optimum, Sums]:
    """The maximum of a log-likelihood over `scale`, and its `newton_sums` there.

    Each step is a pass over the table, so one that goes off to infinity from `warm` is not made again from `cold`.
    """
    last: Sums = {}

    def point(params: np.ndarray) -> Point:
        last.update(sums := at(params))
        return Point(float(sums["loglik"]) / scale, lambda: (sums["gradient"] / scale, sums["information"] / scale))

    if warm is not None:
        try:
            return maximize(point, rows, warm, None, predictors), last
        except FitError:
            pass
    return maximize(point, rows, cold, None, predictors), last


def starting_params(start: Estimate | None, terms: Sequence[str]) -> np.ndarray | None:
    """The parameters of `start`, if it has these terms. One that ran off to infinity begins at zero."""
    if start is None or start.terms != tuple(terms):
        return None
    return np.where(np.isin(start.terms, start.separated), 0.0, start.params)
