"""The `fits/<variant>` stage: the model on each completed table."""

from gapfit.fitting.fits import Fits, Fitter
from gapfit.fitting.registry import FITS, Fit, fit_named
from gapfit.fitting.variant import Variant, variants_of

__all__ = ["FITS", "Fit", "Fits", "Fitter", "Variant", "fit_named", "variants_of"]
