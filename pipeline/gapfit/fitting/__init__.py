"""The `fits/<variant>` stage: the model on each completed table."""

from gapfit.fitting.fits import Fits, Fitter

__all__ = ["Fits", "Fitter"]
