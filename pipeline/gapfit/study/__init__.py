"""The study file's settings, as frozen pydantic models."""

from gapfit.study.base import Settings
from gapfit.study.columns import ColumnSettings
from gapfit.study.model import ModelSettings, Study
from gapfit.study.partitions import Partition
from gapfit.study.source import Source

__all__ = ["ColumnSettings", "ModelSettings", "Partition", "Settings", "Source", "Study"]
