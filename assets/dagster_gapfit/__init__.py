"""gapfit's stages as Dagster assets. Names are imported on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagster_gapfit.alerts import alert_sensor
    from dagster_gapfit.component import GapfitComponent
    from dagster_gapfit.definitions import build_definitions
    from dagster_gapfit.resource import StudyResource
    from dagster_gapfit.specs import GapfitTranslator, StageData

_HOMES = {
    "GapfitComponent": "component",
    "GapfitTranslator": "specs",
    "StageData": "specs",
    "StudyResource": "resource",
    "alert_sensor": "alerts",
    "build_definitions": "definitions",
}

__all__ = ["GapfitComponent", "GapfitTranslator", "StageData", "StudyResource", "alert_sensor", "build_definitions"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dagster_gapfit' has no attribute {name!r}")
    return getattr(import_module(f"dagster_gapfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
