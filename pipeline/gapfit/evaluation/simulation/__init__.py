"""The `simulation` stage: each variant's bias and coverage, on holes made in the table's own complete rows."""

from gapfit.evaluation.simulation.result import CONTROL, Simulation
from gapfit.evaluation.simulation.summary import simulate

__all__ = ["CONTROL", "Simulation", "simulate"]
