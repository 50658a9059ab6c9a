"""Generalised linear models from sums over shards: the steps of `models.glm`, each of which is one pass."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gapfit.core.linalg import invert
from gapfit.core.lockstep import together
from gapfit.errors import FitError
from gapfit.models import negative_binomial
from gapfit.models.base import Estimate
from gapfit.models.glm import GeneralisedLinear, invert_like, require_interior
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.negative_binomial import NegativeBinomial
from gapfit.models.newton import Optimum, Point
from gapfit.models.regression import require_spare_rows
from gapfit.models.summed.sums import (
    Block,
    SummedColumns,
    SummedTable,
    Sums,
    maximize_sums,
    newton_sums,
    starting_params,
)

_NO_THETA = 0.0
_ROUNDS = 100
_NUDGE = 1e-5  # of 1 / theta + 1 / mean, over which the slope of theta's score is taken


def _given(family: Any, theta: float) -> GeneralisedLinear:
    return family._given(theta) if theta else family


def _outcomes(family: GeneralisedLinear, block: Block) -> Sums:
    family._require_possible(response := family.weighted(block.response))
    return {**family._null_totals(response), "plain": response.y.sum()}


def _null(family: GeneralisedLinear, block: Block, theta: float, intercept: np.ndarray) -> Sums:
    response = family.weighted(block.response)
    eta = np.full(len(response.y), intercept[0]) if response.offset is None else intercept[0] + response.offset
    rows = _given(family, theta)._rows(response.y, eta)
    deviance, score, curvature = (response.weigh(each).sum() for each in (rows.deviance, rows.score, rows.curvature))
    return {"loglik": -deviance / 2, "gradient": np.array([score]), "information": np.array([[curvature]])}


def _step(family: GeneralisedLinear, block: Block, kept: np.ndarray, params: np.ndarray, *thetas: float) -> Sums:
    """Minus half the deviance under the first theta, with all that a last step needs; and each theta's score."""
    response, columns = family.weighted(block.response), block.products.only(kept)
    eta = columns.times(params)
    full = eta if response.offset is None else eta + response.offset
    rows = _given(family, thetas[0])._rows(response.y, full)
    score = response.weigh(rows.score)
    point = Point(
        response.weigh(rows.deviance).sum() / -2,
        lambda: (columns.project(score), columns.gram(response.weigh(rows.curvature))),
        lambda some: columns.block(some) * score[some, None],
    )
    sums = newton_sums(point, family, response)
    sums |= {"pearson": rows.pearson(response), "least predictor": eta.min(), "predictors": eta.sum()}
    if rows.observed is not None:
        sums["expected"] = columns.gram(response.weigh(rows.expected))
    if thetas[0]:
        of_theta = negative_binomial.theta_score(response, INVERSE_LINKS[family.link](full))
        sums["theta scores"] = np.array([of_theta(np.log(theta)) for theta in thetas])
    return sums


def _described(
    family: GeneralisedLinear, block: Block, theta: float, mean_deviance: float, dispersion: float, *common: float
) -> Sums:
    """The log-likelihood if every row has the same share of the deviance, and the nuisance that follows times the rows.

    Under uneven weights that nuisance may differ a little between shards. The `common` values then stand for it.
    """
    response, family = family.weighted(block.response), _given(family, theta)
    nuisance = family._nuisance(response, deviance := mean_deviance * len(response.y), dispersion)
    nuisance |= dict(zip(nuisance, map(np.array, common), strict=False))
    loglik = family._loglik(response, deviance, nuisance) if family.has_likelihood else np.nan
    own = np.array(list(nuisance.values()))
    return {"loglik": loglik, "least": own, "most": own} | {name: v * len(response.y) for name, v in nuisance.items()}


class _Solution(NamedTuple):
    """An optimum of the log-likelihood in `last`, over `scale`."""

    optimum: Optimum
    last: Sums
    scale: float


class _Fit:
    """One GLM on one table. `thetas` are for the negative binomial: the one that is held, then any to be scored."""

    def __init__(self, family: GeneralisedLinear, table: SummedTable, columns: SummedColumns) -> None:
        self.family, self.table, self.columns = family, table, columns
        self.outcomes = outcomes = table.of_outcomes(_outcomes)
        table.require_variation()
        if family.has_dispersion:
            require_spare_rows(columns)
        self.is_linear = family.from_normal_moments == "regression"
        self.intercept = family._null_intercept(outcomes)

    def at(self, params: np.ndarray, *thetas: float) -> Sums:
        return self.table.total(_step, self.columns.kept, params, *thetas)

    def _deviance_at(self, intercept: float, theta: float) -> float:
        return -2 * float(self.table.of_outcomes(_null, theta, np.array([intercept]))["loglik"])

    def null_deviance(self, theta: float) -> float:
        """Of the model that has only an intercept and the offset. For least squares with no intercept, about zero."""
        is_about_zero = self.is_linear and not self.columns.has_intercept and not self.outcomes["offsets"]
        deviance = self._deviance_at(0.0 if is_about_zero else self.intercept, theta)
        if not (self.outcomes["offsets"] and deviance > 0):
            return deviance
        rows, start = self.columns.rows, np.array([self.intercept])
        _, last = maximize_sums(lambda at: self.table.of_outcomes(_null, theta, at), rows, start, scale=deviance / rows)
        return -2 * float(last["loglik"])

    def solve(self, warm: np.ndarray | None, *thetas: float) -> _Solution:
        """The maximum in the coefficients."""
        columns, family, cold = self.columns, self.family, self.columns.constant(self.intercept)
        first = cold if warm is None else warm
        if self.is_linear:
            return self._least_squares(first)
        spread, _ = together(lambda: self._deviance_at(self.intercept, thetas[0]), lambda: self.at(first, *thetas))
        scale = max(spread / columns.rows, 0) or 1.0
        predictors = columns.guide.times if family.has_free_predictor else None
        optimum, last = maximize_sums(lambda at: self.at(at, *thetas), columns.rows, cold, warm, predictors, scale)
        if family.has_edge:
            require_interior(last["least predictor"], last["predictors"] / columns.rows, family.link)
        if "expected" in last:
            optimum = replace(optimum, inverse=invert_like(last["expected"] / scale, optimum))
        return _Solution(optimum, last, scale)

    def _least_squares(self, params: np.ndarray) -> _Solution:
        """One step lands on the solution, and a second wins back the digits that it lost."""
        for _ in range(2):
            last = self.at(params, _NO_THETA)
            inverse = invert(last["information"])
            params = params + inverse @ last["gradient"]
        point = Point(float(last["loglik"]), lambda: (last["gradient"], last["information"]))
        return _Solution(Optimum(params, point, inverse, np.empty((len(params), 0))), last, 1.0)

    def described(self, solution: _Solution, theta: float) -> tuple[float, float, float, Sums]:
        """The deviance, Pearson's statistic, the dispersion, and the sums of `_described`."""
        deviance, pearson = -2 * float(solution.last["loglik"]), float(solution.last["pearson"])
        if not self.family.has_dispersion:  # the log-likelihood is then a constant less half the deviance
            sums = self.table.of_outcomes(_described, theta, 0.0, 1.0)
            return deviance, pearson, 1.0, sums | {"loglik": sums["loglik"] - deviance / 2}
        dispersion = pearson / max(self.table.extent(solution.last).observations - self.columns.size, 1)
        describe = partial(self.table.of_outcomes, _described, theta, deviance / self.columns.rows, dispersion)
        if not np.allclose((sums := describe())["least"], sums["most"], 1e-12, 0):
            sums = describe(*self._nuisance(sums).values())
        return deviance, pearson, dispersion, sums

    def _nuisance(self, sums: Sums) -> dict[str, np.ndarray]:
        totals = (name for name in sums if name not in ("loglik", "least", "most"))
        return {name: np.array(sums[name] / self.columns.rows) for name in totals}

    def conclude(self, solution: _Solution, theta: float) -> Estimate:
        """The estimate, as `GeneralisedLinear._summarise` gives it."""
        family, columns, (optimum, last, scale) = _given(self.family, theta), self.columns, solution
        null, (deviance, pearson, dispersion, sums) = together(
            lambda: self.null_deviance(theta), lambda: self.described(solution, theta)
        )
        nuisance = self._nuisance(sums)
        figures = float(sums["loglik"]), deviance, null, pearson, dispersion
        statistics, extent = family._statistics(columns.rows, columns.size, *figures), self.table.extent(last, scale)
        variance, t_based = dispersion / scale, family.has_dispersion
        estimate = family._conclude(optimum, columns, extent, statistics, None, variance, nuisance, t_based=t_based)
        return family._remarked(estimate, columns.rows - columns.size, is_grouped=extent.clustered)


def _warm(columns: SummedColumns, start: Estimate | None) -> np.ndarray | None:
    params = starting_params(start, columns.names)
    return None if params is None else columns.from_design(params)


def fit_glm(family: GeneralisedLinear, table: SummedTable, columns: SummedColumns, start: Estimate | None) -> Estimate:
    """A GLM whose variance function is known."""
    fit = _Fit(family, table, columns)
    solution, _ = together(lambda: fit.solve(_warm(columns, start), _NO_THETA), lambda: fit.null_deviance(_NO_THETA))
    return fit.conclude(solution, _NO_THETA)


def fit_negative_binomial(
    family: NegativeBinomial, table: SummedTable, columns: SummedColumns, start: Estimate | None
) -> Estimate:
    """The coefficients and theta in turn. The score of 1 / theta is nearly a line, so a Newton step in it goes far."""
    fit, warm = _Fit(family, table, columns), _warm(columns, start)
    mean = float(fit.outcomes["plain"]) / columns.rows
    most = negative_binomial.most_theta(mean)
    theta = min(float(start.nuisance["theta"]), most) if start else most
    for _ in range(_ROUNDS):
        nudge = _NUDGE * (1 / theta + 1 / mean)
        thetas = np.array([theta, 1 / (1 / theta + nudge)])
        solution = fit.solve(warm, *thetas)
        here, ahead = -thetas * solution.last["theta scores"]
        # Far beyond its root the score flattens out and may rise again, so there the way is halved instead.
        excess = 1 / theta + nudge * here / (here - ahead) if here > ahead else (2.0 if here > 0 else 0.5) / theta
        if theta < most / 4 and excess < 0.01 / theta:
            excess = 0.01 / theta
        better = most if excess <= 1 / most else max(1 / excess, negative_binomial.LEAST_THETA)
        if negative_binomial.is_settled(better, theta, most):
            return negative_binomial.noting_bound(fit.conclude(solution, theta), better, most)
        theta, warm = better, warm if solution.optimum.diverging.size else solution.optimum.params
    raise FitError(negative_binomial.UNSETTLED)
