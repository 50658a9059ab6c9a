"""The `comparison` stage: each variant's predictions for the same held-out rows."""

from gapfit.comparison.labelled import row_losses
from gapfit.comparison.result import Comparison
from gapfit.comparison.summary import compare

__all__ = ["Comparison", "compare", "row_losses"]
