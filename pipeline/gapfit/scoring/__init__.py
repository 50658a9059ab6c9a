"""Frozen models that score new rows, in Python or in SQL."""

from gapfit.scoring.building import build_scorer
from gapfit.scoring.scorer import Scorer
from gapfit.scoring.sql import to_sql

__all__ = ["Scorer", "build_scorer", "to_sql"]
