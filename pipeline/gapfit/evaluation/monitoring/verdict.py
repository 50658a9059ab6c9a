"""Whether a model still predicts as it should. A fault must be both material and beyond chance.

Three things are asked of each group: that its total is as expected, that its predictions are not too extreme, and that
they tell rows apart as well as in training. A segment may rightly be harder to tell apart, so it is spared the last.
Failing to prove a fault is not passing: if the table as a whole looks off, the model is not said to hold.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gapfit.core.formats import counted, fixed, in_words, number, percent
from gapfit.core.records import Check
from gapfit.errors import listing
from gapfit.evaluation.bands import has_ratio, totals
from gapfit.evaluation.metrics import gini_of
from gapfit.evaluation.monitoring.result import ALL
from gapfit.evaluation.monitoring.rows import Group, Rows, Standard
from gapfit.evaluation.monitoring.summary import Figures, figures_of, skill_metric
from gapfit.evaluation.predicted import is_share
from gapfit.study.operations import MonitoringSettings

HOLDS = "predictions_hold"
"""The name of the check."""

_FEWEST = 30  # rows or events, for a slope or a ranking to have a normal error
_MOST_SAID = 8
_DOUBT = 0.05  # the level at which a figure of the whole table, tested alone, keeps a model from holding


class Shortfall(NamedTuple):
    """How far a figure is on the wrong side of what is due, its standard error, and the least that would matter.

    `foreseen` is the part of its `size` that would be there even if every prediction were right.
    """

    about: str
    size: float
    std_error: float
    material: float
    finding: str
    foreseen: float = 0.0

    def shows(self, df: int, level: float, excused: float = 0.0) -> bool:
        """Whether what is not `excused` is material, and significant at a two-sided `level`."""
        return bool(self.size - excused > max(self.material, -stdtrit(df, level / 2) * self.std_error))


@dataclass(frozen=True)
class _Part:
    """A group's judged rows, or its new ones."""

    rows: Rows
    group: Group
    judged: np.ndarray
    figures: Figures
    settings: MonitoringSettings

    @cached_property
    def df(self) -> int:
        return self.rows.held.take(self.judged).independent - 1

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        return list(self._shortfalls()) if self.df > 0 else []

    def _shortfalls(self) -> Iterator[Shortfall]:
        rows, own = self.rows, self.rows.judged.iloc[self.judged]
        standards = [rows.standards[model] for model in own["model"].unique()]
        held = rows.held.take(self.judged)
        # The model's own error is about that of as many rows like these as it was trained on.
        alike = rows.held.size if self.group.kind in ("value", "complete", "incomplete") else held.size
        widening = np.sqrt(1 + alike / sum(standard.n_rows for standard in standards))
        yield from self._totals(standards, widening)
        if self._evidence() >= _FEWEST:
            kind = rows.kind_of(self.judged)
            yield from self._slope(standards, kind, widening)
            if len(standards) == 1 and self.group.kind != "value":
                yield from self._skill(standards[0], kind)

    def _evidence(self) -> float:
        """How many independent rows there are or, if it is less, how many equal events or claims they are worth."""
        family, held = self.rows.family, self.rows.held.take(self.judged)
        if not has_ratio(family) or self.rows.predicted.actual.shape[1] != 1:
            return held.independent
        actual, counts = self.rows.predicted.actual[self.judged, 0], 1 if held.counts is None else held.counts
        sides = [held.weights * side for side in ([actual, 1 - actual] if is_share(family) else [actual])]
        return min(held.independent, *(side.sum() ** 2 / ((side**2 / counts).sum() or 1) for side in sides))

    def _totals(self, standards: list[Standard], widening: float) -> Iterator[Shortfall]:
        rows, held = self.rows, self.rows.held.take(self.judged)
        predicted, family, support = rows.predicted.take(self.judged), rows.family, rows.family.support
        # A published baseline hazard is coarse, so it may be somewhat off even on its training rows.
        usual = [1.0, *(standard.actual_over_expected for standard in standards if support.censored)]
        for k in range(predicted.actual.shape[1]):
            columns = predicted.actual[:, k], predicted.expected[:, k], rows.variance[self.judged, k]
            found = totals(held, *columns, np.zeros(len(self.judged)))
            actual, expected, error = (float(found[key][0]) for key in ("actual", "expected", "std_error"))
            scale = min(expected, 1 - expected) if is_share(family) else abs(expected)
            if not has_ratio(rows.family):
                scale = np.sqrt(held.base @ (predicted.actual[:, k] / held.exposure - actual) ** 2 / held.base.sum())
            size = min(abs(actual - ratio * expected) for ratio in usual)
            what = "the rate of events" if support.censored else "the outcome"
            if predicted.values.ndim > 1:
                what = f"the share of {held.response.levels[k]!r}"
            elif is_share(family) and not family.predicts_mean:
                what = "the share beyond the predicted quantile"
            written = percent if is_share(family) else partial(number, digits=3)
            finding = f"{what} is {written(actual)} against {written(expected)} predicted"
            finding += f" (standard error {written(error)})"
            yield Shortfall(what, size, error * widening, self.settings.tolerance * scale, finding)

    def _slope(self, standards: list[Standard], kind: str, widening: float) -> Iterator[Shortfall]:
        slope, error = self.figures.get("calibration_slope", (np.nan, np.nan))
        before = (standard.held_out.get((kind, "calibration_slope"), (1.0, 0.0)) for standard in standards)
        due, its_error = min((min(value, 1.0), spread) for value, spread in before)
        if np.isfinite(slope) and due > 0:
            finding = (
                f"the calibration slope is {fixed(slope)} where {fixed(due)} is due, so predictions are too extreme"
            )
            error = max(error * widening, np.hypot(error, its_error))
            yield Shortfall("slope", due - slope, error, self.settings.decline * due, finding)

    def _skill(self, standard: Standard, kind: str) -> Iterator[Shortfall]:
        family, name = self.rows.family, skill_metric(self.rows.family)
        if (kind, name) not in standard.held_out:
            return
        (now, error), (before, its_error) = self.figures[name], standard.held_out[kind, name]
        if name == family.loss_name:
            lead = abs(before) if standard.chance_loss is None else abs(standard.chance_loss - before)
            size, lead = now - before, min(lead, abs(before))
        else:
            size, lead = before - now, before - (0 if name == "gini" else 0.5)
        title = in_words(name) if name in ("auc", "gini") else name.replace("_", " ")
        finding = f"the {title} is {number(now, 3)} against {number(before, 3)} on held-out rows in training"
        if np.isfinite(size) and lead > 0:
            foreseen = max(before - self._implied(name), 0.0) if name in ("auc", "gini") else 0.0
            yield Shortfall(name, size, np.hypot(error, its_error), self.settings.decline * lead, finding, foreseen)

    def _implied(self, name: str) -> float:
        """The AUC or Gini that right predictions would have here. Rows that are more alike are harder to rank."""
        predictions = self.rows.predicted.values[self.judged]
        gini = gini_of(self.rows.family, self.rows.held.take(self.judged), predictions, predictions).value
        return (1 + gini) / 2 if name == "auc" else gini


def judge(
    rows: Rows, groups: list[Group], figures: list[Figures], who: str, settings: MonitoringSettings
) -> tuple[pd.DataFrame, Check]:
    """The faults of the model `who`, as `group, finding`, and the verdict on it. The first group is the whole table.

    Rows that trained the model flatter it, so a group that has some is judged without them too.
    """
    trained, parts = rows.judged["trained"].to_numpy(), list[tuple[str, _Part]]()
    for group, own in zip(groups, figures, strict=True):
        parts.append(("", _Part(rows, group, group.judged, own, settings)))
        if group.kind != ALL and 0 < len(new := group.judged[~trained[group.judged]]) < len(group.judged):
            parts.append(("among its new rows, ", _Part(rows, group, new, figures_of(rows, new), settings)))
    level = settings.significance / max(sum(len(part.shortfalls) for _, part in parts), 1)
    found: dict[tuple[str, str], str] = {}
    for prefix, part in parts:
        for each in part.shortfalls:
            if each.shows(part.df, level, each.foreseen):
                found.setdefault((part.group.name, each.about), prefix + each.finding)
    faults = pd.DataFrame([(name, said) for (name, _), said in found.items()], columns=["group", "finding"])
    whole = next((part for _, part in parts if part.group.kind == "new"), parts[0][1])
    check = _failed(who, faults) if len(faults) else _without_fault(who, whole)
    plotted = {in_words(key): value for key, (value, _) in figures[0].items() if np.isfinite(value) and "[" not in key}
    return faults, replace(check, blocking=settings.block, metrics=plotted) if check.judged else check


def _failed(who: str, faults: pd.DataFrame) -> Check:
    by_group = faults.groupby("group", sort=False)["finding"].agg("; ".join)
    first, *others = by_group.index
    said = f"{who} does not predict as it should. In {'all rows' if first == ALL else repr(first)}, {by_group[first]}."
    return Check(HOLDS, False, said + f" It also fails in {listing(others, _MOST_SAID)}." * bool(others))


def _without_fault(who: str, whole: _Part) -> Check:
    """The verdict where no fault is proven. `whole` is the new rows or, if there are no others, all of them."""
    rows = whole.rows
    if rows.held.size < _FEWEST:
        return Check.not_judged(HOLDS, f"it takes {_FEWEST} rows with an outcome and a score, not {rows.held.size}.")
    if rows.told_apart and rows.held.take(~rows.judged["trained"].to_numpy()).size < _FEWEST:
        return Check.not_judged(HOLDS, f"{who} was trained on all these rows, or all but a few, which flatter it.")
    which = counted(len(whole.judged), "new row" if whole.group.kind == "new" else "row")
    if doubts := [each for each in whole.shortfalls if each.shows(whole.df, _DOUBT)]:
        why = "That is off by much, but it takes more outcomes to rule out chance."
        if not any(each.shows(whole.df, _DOUBT, each.foreseen) for each in doubts):
            why = "The predictions foresee that, for these rows are more alike. Check whether the inputs have drifted."
        return Check.not_judged(HOLDS, f"on {which}, {'; '.join(each.finding for each in doubts)}. {why}")
    lines = [f"{who} holds on {which}: no group is off both by much and beyond chance."]
    if ratio := whole.figures.get("actual_over_expected"):
        lines.append(f"Actual over expected is {fixed(ratio[0])} (standard error {number(ratio[1], 2)}).")
    return Check(HOLDS, True, " ".join(lines))
