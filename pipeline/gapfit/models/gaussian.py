"""Linear regression, and the normal GLM under other links."""

import math
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapfit.core.linalg import cholesky_solve, invert
from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Columns
from gapfit.models.glm import GeneralisedLinear, GlmSolution, RowDeviance
from gapfit.models.newton import Optimum, Point

_LEAST_VARIANCE = 1e-300  # an exact fit still has a likelihood that can be compared


class Gaussian(GeneralisedLinear):
    """y ~ Normal(mu, dispersion / weight). R² is the ordinary one, taken about zero if there is no intercept."""

    outcome = "numeric"
    twin = "OLS, WLS or GLM"
    links = ("identity", "log", "inverse")
    loss_name = "squared_error"
    has_dispersion = True
    power = 0

    @property
    def from_normal_moments(self) -> Literal["regression"] | None:
        return "regression" if type(self) is Gaussian and self.link == "identity" else None  # not for a subclass

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return (y - mu) ** 2

    def solve(self, columns: Columns, response: Response, warm: np.ndarray | None) -> GlmSolution:
        return _least_squares(columns, response) if self.link == "identity" else super().solve(columns, response, warm)

    def _fit_twin(self, y: pd.Series, x: pd.DataFrame, response: Response, estimate: Estimate, **errors: Any) -> Any:
        from statsmodels.api import OLS, WLS

        if self.link != "identity" or response.offset is not None:
            return super()._fit_twin(y, x, response, estimate, **errors)
        model = OLS(y, x) if response.weights is None else WLS(y, x, response.weights)
        return model.fit("qr", "HC1", use_t=True) if errors.get("cov_type") == "HC0" else model.fit("qr", **errors)

    def _nuisance(self, response: Response, deviance: float, dispersion: float) -> dict[str, np.ndarray]:
        return {
            "dispersion": np.array(max(dispersion, _LEAST_VARIANCE)),
            "ml_dispersion": np.array(max(deviance / len(response.y), _LEAST_VARIANCE)),
        }

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        variance = float(nuisance["ml_dispersion"])
        log_weights = 0 if response.weights is None else np.log(response.weights).sum()
        return (log_weights - deviance / variance - len(response.y) * math.log(2 * math.pi * variance)) / 2


def _least_squares(columns: Columns, response: Response) -> GlmSolution:
    """One solve of the normal equations, and one correction that wins back the digits lost in forming them."""
    size, weigh = columns.size, response.weigh
    if response.weights is None:
        inverse = cholesky_solve(columns.factor, np.eye(size))
    else:
        inverse = invert(columns.gram(response.weights))
    y = response.y if response.offset is None else response.y - response.offset
    mean = weigh(y).sum() / (columns.rows * response.mean_weight) if columns.has_intercept else 0.0
    centred = y - mean
    params = inverse @ columns.project(weigh(centred))
    params += inverse @ columns.project(weigh(centred - columns.times(params)))
    residual = centred - columns.times(params)
    params[: columns.has_intercept] += mean
    score = weigh(residual)
    deviance = score @ residual
    point = Point(
        -deviance / 2,
        lambda: (columns.project(score), columns.gram(response.weights)),
        lambda rows: columns.block(rows) * score[rows, None],
    )
    optimum = Optimum(params, point, inverse, np.empty((size, 0)))
    return GlmSolution(optimum, RowDeviance(residual**2, residual, np.ones(1)), 1.0, deviance, weigh(centred) @ centred)
