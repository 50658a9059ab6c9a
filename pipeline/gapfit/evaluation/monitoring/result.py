"""What an evaluation finds."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from gapfit.core.formats import number
from gapfit.core.records import Check

METRICS = ("group", "metric", "value", "std_error")
ALL = "all"
COUNTS = {
    "n_rows": "Judged",
    "n_no_outcome": "No outcome yet",
    "n_unscored": "No score",
    "n_excluded": "Outside where",
    "n_trained_on": "Judged, and trained on",
    "exposure": "Exposure judged",
}
"""The metrics that count a group's rows, with their headings."""


@dataclass(frozen=True, repr=False)
class Performance:
    """A published model's figures on rows whose outcomes have come in.

    Attributes
    ----------
    name, version, variant, outcome
        The study, the model or each segment's, and what it predicts.
    skill
        The metric that says best how well it tells rows apart.
    by
        The column whose values or periods are groups, if any.
    metrics
        The columns `METRICS`. A figure that a group leaves undefined is NaN, and so is the error of a count.
    kinds
        Each group's kind: `all`, `complete`, `incomplete`, `new`, `trained`, `segment`, `period` or `value`.
    held_out
        The `metric, value, std_error` that the model had on held-out rows in training, if it is a single model. If
        these rows are all complete, or all incomplete, so were those.
    by_variable, calibration, roc
        As those of a `Comparison`, with no `variant`.
    faults
        `group, finding`: what fails the check.
    notes
        Sentences on the rows that were not judged, or that trained the model.
    """

    name: str
    version: str
    variant: str
    outcome: str
    skill: str
    by: str | None
    metrics: pd.DataFrame
    kinds: dict[str, str]
    held_out: pd.DataFrame
    by_variable: pd.DataFrame
    calibration: pd.DataFrame
    roc: pd.DataFrame
    faults: pd.DataFrame
    check: Check
    notes: tuple[str, ...]
    level: float  # of the intervals in its plots

    def tidy(self) -> pd.DataFrame:
        """The metrics, as in `evaluation.csv`."""
        return self.metrics.copy()

    def side_by_side(self, figure: str = "value") -> pd.DataFrame:
        """One figure, with a row for each group and a column for each metric."""
        wide = self.metrics.pivot(index="group", columns="metric", values=figure)
        return wide.reindex(index=list(self.kinds), columns=self.metrics["metric"].unique()).rename_axis(columns=None)

    def glance(self) -> pd.DataFrame:
        """For each group, the few figures to read first."""
        wide = self.side_by_side()
        first = ("n_rows", "actual", "expected", "actual_over_expected", self.skill, "calibration_slope")
        shown = wide[[name for name in first if name in wide]]
        return shown.astype({"n_rows": int}).rename_axis("group").reset_index()

    def __repr__(self) -> str:
        table = self.glance().to_string(index=False, na_rep="", float_format=number)
        return "\n".join([table, self.check.message, *self.notes])

    def _repr_html_(self) -> str:
        table = self.glance().to_html(index=False, na_rep="", float_format=number)
        return table + "".join(f"<p>{escape(line)}</p>" for line in (self.check.message, *self.notes))
