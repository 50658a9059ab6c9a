"""The Python interface: the stages on a DataFrame, in memory, each computed only when it is asked for."""

from gapfit.analysis.calls import analyze, impute, profile
from gapfit.analysis.results import Analysis

__all__ = ["Analysis", "analyze", "impute", "profile"]
