"""A Dagster project that hosts two gapfit studies."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
OUT = ROOT / "out"
