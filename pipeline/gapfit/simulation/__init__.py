"""The `simulation` stage: each variant's bias and coverage, on holes made in the table's own complete rows."""

from gapfit.simulation.result import CONTROL, Simulation
from gapfit.simulation.summary import simulate

__all__ = ["CONTROL", "Simulation", "simulate"]
