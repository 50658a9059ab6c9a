"""The `comparison` stage: each variant's predictions for the same held-out rows."""

from gapfit.evaluation.comparison.labelled import row_losses
from gapfit.evaluation.comparison.result import Comparison
from gapfit.evaluation.comparison.summary import compare

__all__ = ["Comparison", "compare", "row_losses"]
