"""The kinds of outcome, each described by the values that it can take."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from gapfit.core.limits import LEVELS

Outcome = Literal["numeric", "binary", "count", "positive", "non_negative", "ordered", "nominal", "time", "none"]


@dataclass(frozen=True)
class Support:
    """The values that an outcome can take, and how predictions of it are judged.

    Attributes
    ----------
    metrics
        The held-out figures that are shown beside the family's loss.
    scale
        The link on which a predicted mean is calibrated.
    classes, ordered
        The most levels that it may have, or 0 for a number; and whether they need an order.
    least, above_least, whole
        A number's lower bound, whether the bound itself is ruled out, and whether it must be an integer.
    censored
        Whether it is a time that comes with an event flag.
    modelled
        False where the family models no outcome.
    """

    metrics: tuple[str, ...] = ("rmse", "gini", "lift", "calibration_slope", "actual_over_expected")
    scale: Literal["identity", "log", "logit"] = "log"
    classes: int = 0
    ordered: bool = False
    least: float = -inf
    above_least: bool = False
    whole: bool = False
    censored: bool = False
    modelled: bool = True

    @property
    def is_probability(self) -> bool:
        """Whether a prediction is the chance of one event."""
        return self.scale == "logit"

    @property
    def unbounded(self) -> bool:
        """Whether any real number will do."""
        return self.modelled and not self.classes and self.least == -inf


SUPPORTS: dict[Outcome, Support] = {
    "numeric": Support(("rmse", "calibration_slope"), "identity"),
    "binary": Support(("auc", "gini", "ks", "brier", "calibration_slope", "actual_over_expected"), "logit", classes=2),
    "count": Support(least=0.0, whole=True),
    "positive": Support(least=0.0, above_least=True),
    "non_negative": Support(least=0.0),
    "ordered": Support(("accuracy",), classes=LEVELS, ordered=True),
    "nominal": Support(("accuracy",), classes=LEVELS),
    "time": Support(("concordance", "actual_over_expected"), least=0.0, above_least=True, censored=True),
    "none": Support((), modelled=False),
}

SHARES = replace(SUPPORTS["binary"], classes=0, least=0.0)
"""A binary outcome that is counted over a row's `trials`, and held as the share of them."""
