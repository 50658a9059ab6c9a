"""The `Deviance` of a generalised linear model."""

from typing import TYPE_CHECKING

import numpy as np

from gapfit.models.base import Response
from gapfit.models.columns import weighted_gram
from gapfit.models.deviance import Deviance, Tangent
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.regression import require_variation

if TYPE_CHECKING:
    from gapfit.models.glm import GeneralisedLinear


class GlmDeviance(Deviance):
    """The family's own rows, weighted and summed."""

    def __init__(self, family: "GeneralisedLinear", response: Response) -> None:
        super().__init__(family.weighted(response))
        self.family, self.n_nuisance = family, family.n_nuisance
        self.can_separate = family.support.classes == 2
        self.has_units = family.link in ("identity", "sqrt", "inverse")
        self.is_quadratic = family.link == "identity" and not family.power

    def at(self, eta: np.ndarray) -> Tangent:
        family, response = self.family, self.response
        rows = family._rows(response.y, self._offset(eta))

        def reach(changes: np.ndarray) -> np.ndarray:
            if self.is_quadratic:
                return np.zeros(len(changes))
            if self.can_separate and family.link != "logit":  # their tails are steeper than an exponential's
                changes = changes * np.maximum(rows.curvature / np.maximum(np.abs(rows.score), 1e-300), 1)
            elif not self.can_separate and not (family.link == "log" and 1 <= family.power <= 2):
                return np.full(len(changes), np.inf)
            return np.maximum(changes.max(axis=1), -changes.min(axis=1))

        return Tangent(
            float(rows.deviance.sum() if response.weights is None else rows.deviance @ response.weights),
            response.weigh(rows.score),
            lambda x: weighted_gram(x, response.weigh(rows.curvature)),
            reach,
        )

    def loglik(self, deviance: float) -> float:
        family, response = self.family, self.response
        if not family.has_likelihood:
            return np.nan
        return float(family._loglik(response, deviance, family._nuisance(response, deviance, 1.0)))

    def describe(
        self, x: np.ndarray, params: np.ndarray, size: float
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        family, response = self.family, self.response
        rows = family._rows(response.y, self._offset(x @ params))
        deviance, null = response.weigh(rows.deviance).sum(), family._null_model(response)[1]
        return family._describe(response, rows, deviance, null, size)

    def intercept(self) -> float:
        require_variation(self.response)
        return float(self.family._null_model(self.response)[0])

    def of(self, response: Response) -> Deviance:
        return GlmDeviance(self.family, response)

    def reshaped(self, eta: np.ndarray) -> Deviance:
        family = self.family._for_means(self.response, INVERSE_LINKS[self.family.link](self._offset(eta)))
        return self if family is self.family else GlmDeviance(family, self.response)

    def _offset(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.response.offset is None else eta + self.response.offset
