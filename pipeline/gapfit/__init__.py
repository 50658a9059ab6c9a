"""Fit models to data with holes.

Names are imported on first use, so that `import gapfit` costs nothing until it does some work.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gapfit.analysis import Analysis, analyze, impute, profile
    from gapfit.errors import GapfitError, GapfitWarning
    from gapfit.graph.loading import load_study
    from gapfit.imputation.completed import Imputations
    from gapfit.ingest import read
    from gapfit.pooling.rubin import pool
    from gapfit.publishing.model import load_model
    from gapfit.study import Study

__version__ = "0.1.0"

_HOMES = {
    "Analysis": "analysis",
    "GapfitError": "errors",
    "GapfitWarning": "errors",
    "Imputations": "imputation.completed",
    "Study": "study",
    "analyze": "analysis",
    "impute": "analysis",
    "load_model": "publishing.model",
    "load_study": "graph.loading",
    "pool": "pooling.rubin",
    "profile": "analysis",
    "read": "ingest",
}
_MODULES = ("example", "plots")

__all__ = [
    "Analysis", "GapfitError", "GapfitWarning", "Imputations", "Study", "analyze", "impute", "load_model",
    "load_study", "pool", "profile", "read",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"gapfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gapfit' has no attribute {name!r}")
    return getattr(import_module(f"gapfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
