"""What the `simulation` stage returns."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from gapfit.core.records import Event, Frame
from gapfit.study.base import LEVEL
from gapfit.study.evaluation import Mechanism

CONTROL = "(no holes)"
"""Stands in the `variant` column for the fit to each resample before it is blanked."""


@dataclass(frozen=True, repr=False)
class Simulation:
    """Each variant's bias and coverage when holes are made in resamples of the complete rows.

    Attributes
    ----------
    terms
        A row for each variant (`CONTROL` first) and term of the complete rows' fit: `variant, term, truth,
        estimate, bias, bias_mc_error, bias_in_sd, rmse, width, width_mc_error, coverage, coverage_mc_error,
        repetitions`. `estimate` and `width` (of the interval) are means over the `repetitions` that gave
        one, and `bias_in_sd` is the bias in standard deviations of the variant's estimates.
    failures
        `variant, failed, reason`: for each variant that ever failed, how often, and the first cause.
    blanked
        Column to the mean share of its cells that were blanked.
    n_complete, n_rows
        The complete rows, whose fit is the truth, and the rows of a resample.
    twin_share
        The share of blanked cells whose value is still there in a copy of the same row. A donor method may
        find it, which it could not in real data.
    design
        All this in a sentence.
    """

    terms: Frame
    failures: Frame
    mechanism: Mechanism
    blanked: dict[str, float]
    repetitions: int
    n_complete: int
    n_rows: int
    twin_share: float
    design: str
    events: tuple[Event, ...] = ()
    transient: bool = False  # whether some failure may pass, so that the next run tries again
    level: float = LEVEL

    def tidy(self) -> pd.DataFrame:
        """The figures for each variant and term."""
        return self.terms.copy()

    def glance(self) -> pd.DataFrame:
        """A row for each variant: `mean_coverage, worst_coverage, worst_bias_in_sd, relative_width, failed`.

        `relative_width` is the median over terms of the interval's width over the control's.
        """
        terms = self.terms
        control = terms[terms["variant"] == CONTROL].set_index("term")["width"]
        terms = terms.assign(size=terms["bias_in_sd"].abs(), ratio=terms["width"] / terms["term"].map(control))
        summary = terms.groupby("variant", sort=False).agg(
            mean_coverage=("coverage", "mean"),
            worst_coverage=("coverage", "min"),
            worst_bias_in_sd=("size", "max"),
            relative_width=("ratio", "median"),
        )
        summary["failed"] = (
            self.failures.set_index("variant")["failed"].astype(int).reindex(summary.index, fill_value=0)
        )
        return summary.reset_index()

    def __repr__(self) -> str:
        return "\n".join([self.glance().to_string(index=False, float_format="{:.2f}".format), *self._remarks()])

    def _repr_html_(self) -> str:
        table = self.glance().to_html(index=False, float_format="{:.2f}".format)
        return table + "".join(f"<p>{escape(remark)}</p>" for remark in self._remarks())

    def _remarks(self) -> list[str]:
        return [self.design, *(event.message for event in self.events)]
