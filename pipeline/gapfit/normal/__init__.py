"""The multivariate normal with holes: maximum likelihood, its information, posterior draws, and Little's test."""

from gapfit.normal.estimation import NormalFit, fit_normal
from gapfit.normal.little import LittleTest, little_test

__all__ = ["LittleTest", "NormalFit", "fit_normal", "little_test"]
