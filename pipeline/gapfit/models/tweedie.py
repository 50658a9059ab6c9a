"""Tweedie regression for amounts that are often exactly zero, such as pure premiums."""

from typing import Any

import numpy as np
from pydantic import Field

from gapfit.errors import FitError
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.gamma import gamma_deviance
from gapfit.models.glm import GeneralisedLinear
from gapfit.models.poisson import poisson_deviance
from gapfit.study import ModelSettings


class Tweedie(GeneralisedLinear):
    """Var(y) = dispersion · mu ** power / weight. The density has no closed form, so `loglik` is quasi."""

    outcome = "non_negative"
    twin = "GLM"
    links = ("log", "identity", "sqrt", "inverse")
    log_link_ratio = "mean ratio"
    has_dispersion = True
    has_likelihood = False

    class Options(Family.Options):
        power: float = Field(1.5, ge=1, le=3)

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.power = self.options.power

    def _require_possible(self, response: Response) -> None:
        if self.power >= 2 and not response.y.all():
            raise FitError(
                f"The outcome is zero in {(response.y == 0).sum():,} rows, which a Tweedie power of "
                f"{self.power:g} does not allow. Choose a power between 1 and 2."
            )

    def _twin_family(self, families: Any, link: Any, estimate: Estimate) -> Any:
        return families.Tweedie(link, self.power, check_link=False)

    def _deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        if self.power in (1, 2):
            return poisson_deviance(y, mu) if self.power == 1 else gamma_deviance(y, mu)
        a, b = 1 - self.power, 2 - self.power
        return 2 * (y**b / (a * b) - mu**a * (y / a - mu / b))

    def _loglik(self, response: Response, deviance: float, nuisance: dict[str, np.ndarray]) -> float:
        return -deviance / (2 * max(float(nuisance["dispersion"]), 1e-300))
