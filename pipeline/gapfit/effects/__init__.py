"""What the coefficients mean: contrasts, means, predictions and relativities. Also the `effects` stage."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gapfit.core.records import Event, Failure, Frame
from gapfit.design.response import offset_is_exposure, row_sizes
from gapfit.effects.fitted import Fitted
from gapfit.effects.means import mean_figures, setting_of
from gapfit.effects.quantities import as_frame
from gapfit.effects.relativities import cell_totals, relativities
from gapfit.study.base import LEVEL

ROWS = 1_000
"""A curve is the mean over at most so many rows, evenly spaced. More would move its height a little, not its shape."""

_MOST_LEVELS = 12
_TRUST = ("valid", "doubtful", "selection", "complete_cases", "biased")


@dataclass(frozen=True)
class Effects:
    """Tables with a `variant` column, for the variants that have coefficients.

    Attributes
    ----------
    relativities
        Those of `Analysis.relativities`. Empty if effects do not multiply.
    curves
        The mean prediction at each `level` of each `variable`, or at its 12 largest. `value` is a numeric variable's,
        `share` the observed rows' part of the exposure, and `is_blank` marks blanks, which have an estimate only
        where the variant codes them. `outcome` is the level whose probability it is, if there are several.
    measure
        What a curve shows, in words.
    leading
        The variant whose curves are shown first, since they can be trusted most.
    """

    relativities: Frame = field(default_factory=pd.DataFrame)
    curves: Frame = field(default_factory=pd.DataFrame)
    measure: str = ""
    level: float = LEVEL
    leading: str = ""
    events: tuple[Event, ...] = ()

    @property
    def shown(self) -> list[str]:
        """The `leading` variant and, unless it codes blanks, the first that does."""
        coding = self.curves.loc[self.curves["is_blank"] & self.curves["estimate"].notna(), "variant"].tolist()
        return [self.leading, *coding[:1] * (self.leading not in coding)]


def effects_stage(models: Iterable[Fitted]) -> Effects:
    """The relativities and curves of each model that has them."""
    tables: dict[str, dict[str, pd.DataFrame]] = {"relativities": {}, "curves": {}}
    events, measure, level, doubts = [], "", LEVEL, {}
    for model in (model for model in models if model.is_linear and model.family.can_score):
        measure, level = _measure(model), model.study.level
        fits, is_whole = model.fits, not model.problem.incomplete and model.fits.inference == "complete_cases"
        doubts[fits.variant] = not fits.has_intervals, fits.shifted, not is_whole, _TRUST.index(fits.inference)
        for name, compute in (("relativities", relativities), ("curves", _curves))[not model.family.ratio :]:
            try:
                if model.axes:
                    tables[name][model.fits.variant] = compute(model)
            except Exception as error:  # the report must not be lost for it
                why = Failure.of(error, f"the {name} of {fits.variant!r}").message
                events.append(Event("effects", f"{fits.variant!r} has no {name}. {why}"))
    stacked = (
        pd.concat(each, names=["variant"]).reset_index(0).reset_index(drop=True) if each else pd.DataFrame()
        for each in tables.values()
    )
    leading = min(tables["curves"], key=doubts.__getitem__, default="")
    return Effects(next(stacked), next(stacked), measure, level, leading, tuple(events))


def _measure(model: Fitted) -> str:
    family, outcome = model.family, model.problem.outcome
    if family.support.censored:
        return "relative hazard" if family.ratio == "hazard ratio" else f"median {outcome}"
    if family.support.classes:
        return f"probability of {outcome}"
    unit = "exposure" if offset_is_exposure(model.study, model.problem.formula) else model.study.exposure
    return f"predicted {outcome}" + (f" per unit of {unit}" if unit else "")


def _curves(model: Fitted) -> pd.DataFrame:
    observed, groups, labels, unmodelled = model.problem.table.take(model.rows), [], [], []
    exposure = row_sizes(model.study, model.problem.formula, observed)
    for axis in model.axes:
        *shares, left = cell_totals([axis], [axis.codes(observed)], exposure)[:, 1] / exposure.sum()
        largest = np.argsort(-np.array(shares), kind="stable")[: None if axis.is_numeric else _MOST_LEVELS]
        shown = [(k, level) for k, level in enumerate(axis.levels) if k in largest or level.blank]
        groups.append([setting_of([level]) for _, level in shown])
        labels += [
            (
                axis.term(level),
                axis.name,
                level.label,
                level.value if axis.is_numeric else np.nan,
                bool(level.blank),
                shares[k],
            )
            for k, level in shown
        ]
        unmodelled += [(f"{axis.name}[Missing]", axis.name, "Missing", np.nan, True, left)] * bool(left)
    figures = mean_figures(model, groups, model.spaced(ROWS), per_exposure=True)
    times = len(model.outcomes) or 1
    figures = {
        name: np.append(each, np.full(len(unmodelled) * times, "" if name == "note" else np.nan, each.dtype))
        for name, each in figures.items()
    }
    kinds = {"term": object, "variable": object, "level": object, "value": float, "is_blank": bool, "share": float}
    columns = zip(kinds.items(), zip(*labels, *unmodelled, strict=True), strict=True)
    figures |= {name: np.array(each, kind).repeat(times) for (name, kind), each in columns}
    figures["outcome"] = np.array((model.outcomes or ("",)) * (len(labels) + len(unmodelled)), object)
    return as_frame(figures.pop("term"), figures)
