"""What the `comparison` stage returns."""

from dataclasses import dataclass, field
from html import escape
from typing import Literal

import pandas as pd

from gapfit.core.formats import number
from gapfit.core.records import Event, Frame
from gapfit.evaluation.bands import BY_VARIABLE
from gapfit.study.base import LEVEL

METRICS = ("variant", "rows", "metric", "value", "std_error", "difference", "difference_std_error", "n_rows", "note")
CALIBRATION = ("variant", "decile", "n_rows", "predicted", "observed")
LIFT = ("variant", "decile", "n_rows", "lift", "cumulative_lift", "captured")
ROC = ("variant", "false_positive_rate", "true_positive_rate")
GAIN = ("column", "gain", "std_error", "share")

SELECTED = (
    "{!r} predicts for all rows, but can be judged only on those whose outcome was observed, which counts against it."
)


def _empty(columns: tuple[str, ...]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(columns))


@dataclass(frozen=True, repr=False)
class Comparison:
    """The variants' predictions for the same held-out rows. If there are none, `reason` says why.

    Attributes
    ----------
    metrics
        The columns `METRICS`. `rows` is `all`, `complete` or `incomplete`, and a kind that has no rows is left
        out. `difference` is the value less that of `best`, on the same rows. A figure that cannot be computed
        is NaN, and `note` says why.
    calibration, lift
        The columns `CALIBRATION` and `LIFT`, by decile of the prediction (per unit of exposure), for each variant
        that scores every row. Decile 1 has the highest predictions. `captured` is the share of the outcome's total
        that falls in this decile or an earlier one. Both are empty for survival and for more than two classes,
        and `lift` also for an outcome that can be negative.
    roc
        For a binary outcome, the columns `ROC`: up to about 200 points of each of those variants' curves.
    by_variable
        For each of those variants, actual against expected in bands of each predictor: `variant, variable, band`; the
        outcome's `level`, if it has more than two; `n_rows`; the weighted `exposure`; the `actual` and `expected`
        rates; the `std_error` of their difference; and `actual_over_expected`.
    gain
        The columns `GAIN`, largest first: how much the held-out loss of the variant `gain_variant` rises
        without the indicator of a column's blanks, and that as a share of all such rises.
    losses
        Each row's out-of-fold loss before any weight: a column for each variant, indexed by position in the
        validated frame, over the rows that were held out. Row-level, so for publishing and never for a report.
    loss_name
        The metric that is the weighted mean of `losses`.
    best
        The variant recommended for prediction: the simplest of those that score every row and whose loss is
        within chance of the lowest, or immaterially above it. None if no variant scores every row.
    tied
        The other variants whose loss is that close to the lowest.
    material
        The least difference in loss that matters.
    yardsticks
        The names in these tables that are not variants, but models to measure them against.
    folds
        How the rows were held out, as a sentence.
    predicts
        For a mixed model: whether held-out rows got the effects of their `known` groups, or were taken as `new`.
    failures
        Name to cause, for the variants and yardsticks that have no figures.
    """

    metrics: Frame = field(default_factory=lambda: _empty(METRICS))
    calibration: Frame = field(default_factory=lambda: _empty(CALIBRATION))
    lift: Frame = field(default_factory=lambda: _empty(LIFT))
    gain: Frame = field(default_factory=lambda: _empty(GAIN))
    gain_variant: str | None = None
    losses: Frame = field(default_factory=pd.DataFrame)
    loss_name: str = ""
    best: str | None = None
    tied: tuple[str, ...] = ()
    yardsticks: tuple[str, ...] = ()
    folds: str = ""
    predicts: Literal["known", "new"] | None = None
    failures: dict[str, str] = field(default_factory=dict)
    transient: bool = False  # whether some failure may pass, so that the next run tries again
    reason: str | None = None
    events: tuple[Event, ...] = ()
    level: float = LEVEL  # of the intervals in its plot
    roc: Frame = field(default_factory=lambda: _empty(ROC))
    by_variable: Frame = field(default_factory=lambda: _empty(("variant", *BY_VARIABLE)))
    material: float = 0.0

    def tidy(self) -> pd.DataFrame:
        """The metrics."""
        return self.metrics.copy()

    def side_by_side(self, figure: str = "value") -> pd.DataFrame:
        """One figure, with a row for each kind of rows and metric, and a column for each variant."""
        table = self.metrics
        wide = table.pivot(index=["rows", "metric"], columns="variant", values=figure)
        order = pd.MultiIndex.from_frame(table[["rows", "metric"]].drop_duplicates())
        return wide.reindex(index=order, columns=table["variant"].unique()).rename_axis(columns=None)

    def __repr__(self) -> str:
        table = [] if self.reason else [self.side_by_side().to_string(na_rep="", float_format=number)]
        return "\n".join([*table, *self._remarks()])

    def _repr_html_(self) -> str:
        table = "" if self.reason else self.side_by_side().to_html(na_rep="", float_format=number)
        return table + "".join(f"<p>{escape(remark)}</p>" for remark in self._remarks())

    def _remarks(self) -> list[str]:
        remarks = [self.reason or self.folds, *([f"Best for prediction: {self.best}."] if self.best else [])]
        return remarks + [f"{name} failed: {why}" for name, why in self.failures.items()]
