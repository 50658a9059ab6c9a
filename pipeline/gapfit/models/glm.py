"""Generalised linear models, fitted by Newton's method over statsmodels' links and variance functions.

A row has mean mu = inverse link(x @ beta + offset) and variance dispersion · V(mu) / weight (McCullagh and
Nelder 1989, chapter 2). Standard errors come from the expected information, as in R's `glm`.

A total over an exposure e has both its mean and its variance in proportion to e. Under V(mu) = mu ** p, that takes the
offset log(e) and a weight of e ** (p − 1), which is the model of the rate y / e with the weight e.
"""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from gapfit.core.linalg import invert
from gapfit.errors import FitError, StudyError
from gapfit.models.base import Estimate, Response, information_criteria
from gapfit.models.columns import Columns
from gapfit.models.deviance import Deviance
from gapfit.models.glm_deviance import GlmDeviance
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.newton import Optimum, Point, maximize
from gapfit.models.regression import Regression, require_spare_rows, require_variation, rows_with_weight, usable_start
from gapfit.study import ModelSettings

# The links whose predictor has no units, and how far it can go before a mean or a weight is lost in rounding.
_PREDICTOR_RANGE = {"log": (-200, 200), "logit": (-300, 300), "probit": (-26, 26), "cloglog": (-300, 5.8)}
_EXPOSURE_LINKS = ("log", "cloglog")


@cache
def statsmodels_link(name: str) -> Any:
    """The link object of that name. statsmodels is slow to import, so only a fit asks for one."""
    from statsmodels.genmod.families import links

    classes = {"cloglog": "CLogLog", "inverse": "InversePower"}
    return getattr(links, classes.get(name, name.capitalize()))()


class RowDeviance(NamedTuple):
    """Each row's unweighted deviance, and the derivatives of minus half of it in the linear predictor.

    `observed` is the observed information, where that differs from the expected and is not negative.
    """

    deviance: np.ndarray
    score: np.ndarray
    expected: np.ndarray
    observed: np.ndarray | None = None

    @property
    def curvature(self) -> np.ndarray:
        """The information that Newton's method uses."""
        return self.expected if self.observed is None else self.observed

    def pearson(self, response: Response) -> float:
        """Pearson's chi-squared."""
        return response.weigh(self.score**2 / np.maximum(self.expected, 1e-300)).sum()


class GlmSolution(NamedTuple):
    """A fitted GLM. The optimum's log-likelihood is −deviance / (2 · `scale`)."""

    optimum: Optimum
    rows: RowDeviance
    scale: float
    deviance: float
    null_deviance: float


class GeneralisedLinear(Regression):
    """What the GLM families share. Unless one says otherwise, V(mu) = mu ** `power`."""

    power: float
    has_dispersion: ClassVar[bool] = False
    has_deviance = True
    loss_name = "deviance"

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.roles = self.roles | ({"offset", "exposure"} if self.link in _EXPOSURE_LINKS else {"offset"})

    @property
    def n_nuisance(self) -> int:
        """How many parameters the likelihood has besides the coefficients."""
        return int(self.has_dispersion)

    @property
    def exposure_power(self) -> float:
        return self.power - 1 if self.has_dispersion else 0.0

    @property
    def has_free_predictor(self) -> bool:
        """Whether the linear predictor has no units, as log-odds have not."""
        return self.link in _PREDICTOR_RANGE

    @property
    def has_edge(self) -> bool:
        """Whether the link lets a mean reach zero, where it may not be."""
        return bool(self.power) and self.link in ("identity", "sqrt")

    def weighted(self, response: Response) -> Response:
        """The response with its exposure's part in the weights."""
        factor = self.per_exposure(response)
        return replace(response, weights=response.weigh(factor)) if isinstance(factor, np.ndarray) else response

    @abstractmethod
    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        """Each row's unweighted deviance."""

    def fit(self, x: np.ndarray, names: Sequence[str], response: Response, start: Estimate | None = None) -> Estimate:
        if response.exposure is not None and "exposure" not in self.roles:
            raise StudyError(
                f"Exposure multiplies a rate, which means nothing under the {self.link} link. Use the log link "
                "(cloglog for a binomial outcome), or put the column in the formula."
            )
        return super().fit(x, names, self.weighted(response), usable_start(start, names))

    def _fit(self, columns: Columns, response: Response, start: Estimate | None) -> Estimate:
        self._require_possible(response)
        require_variation(response)
        if self.has_dispersion:
            require_spare_rows(columns)
        solution = self.solve(columns, response, columns.from_design(start.params) if start else None)
        return self._summarise(solution, columns, response)

    def _require_possible(self, response: Response) -> None:
        """Refuse outcomes that the family's kind allows, but its options do not."""

    def _twin_family(self, families: Any, link: Any, estimate: Estimate) -> Any:
        """The member of `statsmodels.genmod.families` with this variance function."""
        return getattr(families, type(self).__name__)(link, check_link=False)

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.api import GLM, families

        family = self._twin_family(families, statsmodels_link(self.link), estimate)
        model = GLM(y, x, family, response.offset, var_weights=self.weighted(response).weights)
        # Only on this path does its sandwich use the expected information.
        expected = {"method": "newton", "optim_hessian": "eim"} if "cov_type" in errors else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "cov_type not fully supported with var_weights")  # the tests cover it
            return model.fit(estimate.params, **expected, **errors)

    def _variance(self, mu: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """V(mu), and its elasticity d log V / d log mu."""
        from statsmodels.genmod.families.varfuncs import Power

        return Power(self.power)(mu), self.power

    def _rows(self, y: np.ndarray, eta: np.ndarray) -> RowDeviance:
        low, high = _PREDICTOR_RANGE.get(self.link, (-np.inf, np.inf))
        if low <= eta.min() and eta.max() <= high:
            return self._rows_in_range(y, eta)
        # Further out the deviance runs on in a straight line, so that it still agrees with the score.
        edge = eta.clip(low, high)
        rows = self._rows_in_range(y, edge)
        deviance = rows.deviance - 2 * rows.score * (eta - edge)
        return rows._replace(deviance=deviance, observed=rows.curvature * (eta == edge))

    def _rows_in_range(self, y: np.ndarray, eta: np.ndarray) -> RowDeviance:
        link = statsmodels_link(self.link)
        if self.link != "log" and self.power:
            eta = np.where(eta > 0, eta, np.nan)
        mu = link.inverse(eta)
        slope = mu if self.link == "log" else link.inverse_deriv(eta)
        variance, elasticity = self._variance(mu)
        ratio = slope / variance
        score, expected, observed = (y - mu) * ratio, slope * ratio, None
        if self.link == "log" and 1 < self.power <= 2:
            observed = np.maximum(expected + score * (elasticity - 1), 0)
        return RowDeviance(self._deviance(y, mu), score, expected, observed)

    def _null_totals(self, response: Response) -> dict[str, float]:
        """What `_null_intercept` needs of some rows. Under a link that takes an exposure, any offset acts like one."""
        offset = np.zeros(len(response.y)) if response.offset is None else response.offset
        factor, shift = (np.exp(offset), 0 * offset) if self.link in _EXPOSURE_LINKS else (np.ones(len(offset)), offset)
        return {
            "weighted": response.weigh(response.y).sum(),
            "exposed": response.weigh(factor).sum(),
            "offsets": float(response.offset is not None),
            "shifts": response.weigh(shift).sum(),
            "least shift": shift.min(initial=np.inf),
        }

    def _null_intercept(self, totals: Mapping[str, Any]) -> float:
        """The intercept that gives the outcome's mean. With an offset, a start at which all means are possible."""
        mean = totals["weighted"] / totals["exposed"]
        if self.link != "identity" and mean <= 0:
            raise FitError(f"The outcome's mean is {mean:g}, which the {self.link} link cannot give. Change the link.")
        if self.link == "log" or (totals["offsets"] and self.link in _EXPOSURE_LINKS):
            return np.log(mean)
        shift = totals["least shift"] if self.power else totals["shifts"] / totals["exposed"]
        return statsmodels_link(self.link)(mean) - shift

    def _null_model(self, response: Response) -> tuple[float, float]:
        """The intercept and the deviance of the model that has nothing else but the offset."""
        y, offset, n = response.y, response.offset, len(response.y)
        intercept = self._null_intercept(self._null_totals(response))
        eta = np.full(n, intercept) if offset is None else intercept + offset
        deviance = response.weigh(self._rows(y, eta).deviance).sum()
        if offset is None or not deviance > 0:
            return intercept, deviance
        likelihood = _Likelihood(self._rows, Columns(np.ones((n, 1)), ["Intercept"]), response, deviance / n)
        optimum = maximize(likelihood.at, n, np.array([intercept]))
        return optimum.params[0], -2 * likelihood.scale * optimum.point.loglik

    def solve(self, columns: Columns, response: Response, warm: np.ndarray | None) -> GlmSolution:
        """The maximum in the coefficients of `columns`, from `warm` if it is given."""
        intercept, null_deviance = self._null_model(response)
        # In these units the optimiser's tolerances mean the same for any outcome and any weights.
        scale = max(null_deviance / columns.rows, 0) or 1.0
        if columns.has_intercept:
            cold = np.zeros(columns.size)
            cold[0] = intercept
        else:
            cold = columns.regress(np.full(columns.rows, intercept))
        likelihood = _Likelihood(self._rows, columns, response, scale)
        predictors = columns.times if self.has_free_predictor else None
        optimum = maximize(likelihood.at, columns.rows, cold, warm, predictors)
        rows = likelihood.latest
        if self.has_edge:
            eta = columns.times(optimum.params)
            require_interior(eta.min(), eta.mean(), self.link)
        if rows.observed is not None:
            expected = columns.gram(response.weigh(rows.expected)) / scale
            optimum = replace(optimum, inverse=invert_like(expected, optimum))
        return GlmSolution(optimum, rows, scale, -2 * scale * optimum.point.loglik, null_deviance)

    def deviance(self, response: Response) -> Deviance:
        return GlmDeviance(self, response)

    def _for_means(self, response: Response, mu: np.ndarray) -> "GeneralisedLinear":
        """The family whose variance function suits these means. It is this one unless that has a free parameter."""
        return self

    def _summarise(self, solution: GlmSolution, columns: Columns, response: Response) -> Estimate:
        optimum, rows, scale, deviance, null_deviance = solution
        statistics, nuisance = self._describe(response, rows, deviance, null_deviance, columns.size)
        variance, t_based = statistics["dispersion"] / scale, self.has_dispersion
        estimate = self._conclude(optimum, columns, response, statistics, None, variance, nuisance, t_based=t_based)
        is_grouped = response.cluster is not None or response.group is not None
        return self._remarked(estimate, columns.rows - columns.size, is_grouped=is_grouped)

    def _remarked(self, estimate: Estimate, df: int, *, is_grouped: bool) -> Estimate:
        """The estimate with any event that its statistics call for, on so many degrees of freedom."""
        return estimate

    def _describe(
        self, response: Response, rows: RowDeviance, deviance: float, null_deviance: float, size: float
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """The statistics and the nuisance of a fit that has `size` coefficients."""
        pearson = rows.pearson(response)
        dispersion = pearson / max(response.n_observations - size, 1) if self.has_dispersion else 1.0
        nuisance = self._nuisance(response, deviance, dispersion)
        loglik = self._loglik(response, deviance, nuisance) if self.has_likelihood else np.nan
        return self._statistics(len(response.y), size, loglik, deviance, null_deviance, pearson, dispersion), nuisance

    def _statistics(
        self, n: int, size: float, loglik: float, deviance: float, null: float, pearson: float, dispersion: float
    ) -> dict[str, float]:
        return {
            "r_squared": 1 - deviance / null if null > 0 else np.nan,
            "loglik": loglik,
            **information_criteria(loglik, size + self.n_nuisance, n),
            "deviance": deviance,
            "null_deviance": null,
            "pearson_chi2": pearson,
            "dispersion": dispersion,
        }

    def _nuisance(self, response: Response, deviance: float, dispersion: float) -> dict[str, np.ndarray]:
        """`dispersion` is Pearson's, for errors and draws; `ml_dispersion` is the one that `loglik` uses."""
        return {"dispersion": np.array(dispersion)} if self.has_dispersion else {}

    @abstractmethod
    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        """The log-likelihood of means that have this weighted deviance."""

    def _row_deviance(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        eta = x @ estimate.params
        with np.errstate(all="ignore"):
            mu = INVERSE_LINKS[self.link](eta if response.offset is None else eta + response.offset)
            return response.weigh(self._deviance(response.y, np.maximum(mu, 1e-300) if self.power else mu))

    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        return self._row_deviance(x, self.weighted(response), estimate) / (
            -2 * estimate.nuisance.get("dispersion", 1.0)
        )

    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        x, response, _ = rows_with_weight(x, self.weighted(response))
        return float(self._loglik(response, self._row_deviance(x, response, estimate).sum(), estimate.nuisance))

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        means = self._possible(predictions, response) if self.power else predictions
        return self._deviance(response.y, means) * self.per_exposure(response)

    def derivatives(self, response: Response, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, factor = self._rows(response.y, eta), self.per_exposure(response)
        return -rows.score * factor, rows.expected * factor

    @staticmethod
    def _possible(means: np.ndarray, response: Response) -> np.ndarray:
        """Positive means: under the identity link a new row's can be negative, and would have no deviance."""
        return np.maximum(means, 1e-15 * (response.y.sum() / max(len(means), 1) or 1))


class _Likelihood:
    """−deviance / (2 · scale) as a function of the coefficients. It keeps the `latest` rows that it computed."""

    def __init__(
        self, rows: Callable[[np.ndarray, np.ndarray], RowDeviance], columns: Columns, response: Response, scale: float
    ) -> None:
        self._rows, self._columns, self._response, self.scale = rows, columns, response, scale

    def at(self, params: np.ndarray) -> Point:
        columns, response, scale = self._columns, self._response, self.scale
        eta = columns.times(params)
        rows = self.latest = self._rows(response.y, eta if response.offset is None else eta + response.offset)
        score = response.weigh(rows.score)
        return Point(
            response.weigh(rows.deviance).sum() / (-2 * scale),
            lambda: (columns.project(score) / scale, columns.gram(response.weigh(rows.curvature)) / scale),
            lambda some: columns.block(some) * (score[some, None] / scale),
        )


def require_interior(least: float, mean: float, link: str) -> None:
    """Refuse a maximum at which some mean is zero: it is no root of the score, and its errors mean nothing."""
    if least < 1e-7 * mean:
        raise FitError(
            f"The fit did not converge: under the {link} link it drives some rows' means to zero. Use the log link."
        )


def invert_like(information: np.ndarray, optimum: Optimum) -> np.ndarray:
    """Invert another information matrix at the optimum, in the directions that do not diverge."""
    if not optimum.diverging.size:
        return invert(information)
    unit = 1 / np.sqrt(np.maximum(information.diagonal(), 1e-200))
    _, vectors = np.linalg.eigh(optimum.inverse / np.outer(unit, unit))
    finite = vectors[:, optimum.diverging.shape[1] :] * unit[:, None]
    return finite @ invert(finite.T @ information @ finite) @ finite.T
