"""Fit models to data with holes.

Names are imported on first use, so that `import gapfit` costs nothing until it does some work.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gapfit.core.kernel_cache import find_kernel_cache

if TYPE_CHECKING:
    from gapfit.analysis import Analysis, analyze, impute, profile
    from gapfit.errors import GapfitError, GapfitWarning
    from gapfit.graph.loading import load_study
    from gapfit.imputation.completed import Imputations
    from gapfit.ingest import read
    from gapfit.pooling.rubin import pool
    from gapfit.publishing.champions import load_model
    from gapfit.study import Study

__version__ = "0.1.0"

find_kernel_cache()

_HOMES = {
    "analysis": ("Analysis", "analyze", "impute", "profile"),
    "errors": ("GapfitError", "GapfitWarning"),
    "graph.loading": ("load_study",),
    "imputation.completed": ("Imputations",),
    "ingest": ("read",),
    "pooling.rubin": ("pool",),
    "publishing.champions": ("load_model",),
    "study": ("Study",),
}
_MODULES = ("example", "plots")

__all__ = [
    "Analysis", "GapfitError", "GapfitWarning", "Imputations", "Study", "analyze", "impute", "load_model",
    "load_study", "pool", "profile", "read",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"gapfit.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"gapfit.{home}"), name)
    raise AttributeError(f"module 'gapfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
