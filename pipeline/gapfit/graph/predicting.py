"""A walk that only wants scorers."""

from dataclasses import replace
from typing import Any

from gapfit import variants
from gapfit.core.records import Event
from gapfit.errors import FitError
from gapfit.fitting import Fits, Variant, variants_of
from gapfit.fitting.prior import WITH_PRIOR
from gapfit.graph.walk import Stage, Walk

PRIOR = "prior"
"""The kind of event that says that a classifier was fitted under a weak prior."""


class Predicting(Walk):
    """Leaves the imputations unchecked and the terms untested, since both serve inference alone.

    A failure is raised, not recorded. But classes that are separated completely are fitted under a weak prior.
    """

    def obtain(self, stage: Stage) -> Any:
        kind, _, name = stage.name.partition("/")
        if kind not in ("imputed", "fits"):
            return super().obtain(stage)
        variant = variants_of(self.study)[name]
        return self._fits(variant) if kind == "fits" else variants.impute(self.problem(variant), variant, self.workers)

    def _fits(self, variant: Variant) -> Fits:
        fitter = self.fitter(variant)
        try:
            return fitter.fit(self.workers)
        except FitError as error:
            if not (fitter.problem.family.support.classes and variant.fit.maximizes_likelihood):
                raise
            fits = replace(fitter, variant=replace(variant, fit=WITH_PRIOR)).fit()
            message = f"{error} The model was fitted under a weak prior instead, worth four rows."
            return replace(fits, events=(Event(PRIOR, message), *fits.events))
