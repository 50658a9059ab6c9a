"""The mean prediction over the fitted rows, with some variables set to the same values in all of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.design.response import exposures
from gapfit.effects.axes import Axis, Level, Setting, learn_axis, with_reasons
from gapfit.effects.fitted import Fitted
from gapfit.effects.quantities import Figures, Quantities, as_frame, pooled, without_errors
from gapfit.effects.scales import Predictor, pooling_scale, rescaled
from gapfit.errors import StudyError, listing, suggestion
from gapfit.expressions import backquote, expression, not_applicable
from gapfit.scoring.rows import encode, missing_codes
from gapfit.study.columns import label
from gapfit.table import Table

MOST_CELLS = 10_000
_BLOCK_CELLS = 400_000


def means(model: Fitted, names: Sequence[str], at: Mapping[str, Any], differences: bool = False) -> pd.DataFrame:
    """A row for each combination of the variables' levels and the values in `at`, or for each pair of those."""
    model.require_predictions()
    if not isinstance(at, Mapping):
        raise StudyError(f"`at` must be a dict such as {{'bmi': 26}}, not a {type(at).__name__}.")
    axes = {name: _axis(model, name, name in at) for name in (*names, *at)}
    for a, b in combinations(axes, 2):
        if shared := set(axes[a].inputs) & set(axes[b].inputs):
            raise StudyError(f"{a!r} and {b!r} would both set {listing(sorted(shared))}. Leave one of them out.")
    levels = {name: _asked(model, axis, at[name]) if name in at else axis.levels for name, axis in axes.items()}
    count = prod(map(len, levels.values()))
    limits.require_at_most(count**2 // 2 if differences else count, MOST_CELLS, "means", "Name fewer variables.")
    if differences and count < 2:
        raise StudyError(
            "There is only one mean, so there are no differences. Name a variable, or list values in `at`."
        )
    cells = [dict(zip(axes, cell, strict=True)) for cell in product(*levels.values())]
    shown = [name for name in axes if name in names or len(levels[name]) > 1] or list(axes)
    terms = [":".join(axes[name].term(cell[name]) for name in shown) or "all rows" for cell in cells]
    pairs = np.triu_indices(len(cells), 1) if differences else None
    figures = mean_figures(model, [[setting_of(cell.values()) for cell in cells]], pairs=pairs)
    times = len(model.outcomes) or 1
    beyond = {name: _beyond_the_data(model, axes[name], levels[name]) for name in at}
    remarks = [
        " ".join(filter(None, [_remark(model, cell.values()), *(beyond[name].get(cell[name].label) for name in at)]))
        for cell in cells
    ]
    if pairs is not None:
        terms = [f"{terms[a]} - {terms[b]}" for a, b in zip(*pairs, strict=True)]
        remarks = [remarks[a] or remarks[b] for a, b in zip(*pairs, strict=True)]
    else:
        for name in shown:
            own = [cell[name].value if axes[name].is_numeric else cell[name].label for cell in cells]
            key = f"at {name}" if name in (*figures, "term", "outcome") else name
            figures[key] = np.array(own, float if axes[name].is_numeric else object).repeat(times)
    figures["note"] = np.where(figures["note"] == "", np.array(remarks, object).repeat(times), figures["note"])
    if model.outcomes:
        figures["outcome"] = np.array(model.outcomes * len(terms), object)
        terms = [f"{outcome}: {term}" for term in terms for outcome in model.outcomes]
    return as_frame(terms, figures)


def setting_of(levels: Collection[Level]) -> Setting:
    """What some levels put in the source columns. One that is named overrules what comes along with another."""
    parts = [*(level.along for level in levels), *(level.setting for level in levels)]
    return {name: value for part in parts for name, value in part.items()}


def _remark(model: Fitted, levels: Collection[Level]) -> str:
    """Say so if a blank brings other columns' blanks with it, or if a column that is set does not apply."""
    if others := [name for level in levels for name, value in level.along.items() if np.isnan(value)]:
        return f"It is always blank together with {listing(others)}, so this is the effect of all of them."
    setting, columns = setting_of(levels), model.problem.table.columns
    for name, value in setting.items():
        if (rule := columns[name].applies_when) and not np.isnan(value):
            row = Table(columns, {each: np.array([setting.get(each, np.nan)], float) for each in columns}, 1)
            if expression(rule).evaluate(row)[0] == 0:
                return f"{name!r} does not apply here, so its value is not used."
    return ""


def _beyond_the_data(model: Fitted, axis: Axis, levels: Collection[Level]) -> dict[str, str]:
    """A remark for each value that is an extrapolation, by its label. An offset's effect is known at any value."""
    if not axis.is_numeric or set(axis.inputs).isdisjoint(model.problem.formula.predictors):
        return {}
    seen = axis.source.evaluate(model.problem.table)[model.rows]
    return {
        level.label: f"{axis.name} = {level.label} is outside the range of the data."
        for level in levels
        if level.value < np.nanmin(seen) or level.value > np.nanmax(seen)
    }


def _axis(model: Fitted, name: str, has_values: bool) -> Axis:
    """The variable of this name. A column that only feeds a banding stands for its bands, unless values are given."""
    table, study = model.problem.table, model.study
    for axis in model.axes:
        if name == axis.name or (axis.inputs == (name,) and not has_values):
            return axis
    columns = [*dict.fromkeys(each for axis in model.axes for each in axis.inputs), *model.offset_columns]
    if name in columns:
        return learn_axis(name, backquote(name), model.coding, table.take(model.problem.has_outcome))
    if name == study.group:
        raise StudyError(f"Means are for a typical {name!r}. For each one, use group_effects() or predict().")
    if name in model.problem.formula.given:
        raise StudyError(f"{name!r} sets the strata, each of which has its own baseline, so it has no effect to show.")
    if isinstance(name, str) and (derived := study.column(name).derived):
        inputs = listing(expression(derived).variables)
        raise StudyError(f"{name!r} cannot be set, since the model also reads its inputs. Set {inputs} instead.")
    known = dict.fromkeys((*(axis.name for axis in model.axes), *columns))
    raise StudyError(f"The model has no variable {name!r}. {suggestion(str(name), known)}")


def _asked(model: Fitted, axis: Axis, given: Any) -> list[Level]:
    """The levels for one value in `at`, or for a list of them. None is a blank."""
    values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not values:
        raise StudyError(f"`at` lists no value of {axis.name!r}.")
    by_label = {level.label: level for level in axis.levels if level.blank or not axis.is_numeric}
    table, column, found = model.problem.table, axis.source.column, []
    for value in values:
        number = np.inf
        if pd.isna(value) is True:
            number = np.nan
        elif column and not (axis.is_numeric and label(value) in by_label):
            codes = missing_codes(model.study, [column])
            number = encode(pd.DataFrame({column: [value]}), {column: table.columns[column]}, codes)[column][0]
        elif axis.is_numeric and isinstance(value, int | float | np.number):
            number = float(value)
        if np.isfinite(number):
            found.append(axis.at([float(number)], table)[0] if axis.is_numeric else axis.levels[int(number)])
        elif level := by_label.get("Missing" if np.isnan(number) else label(value)):
            found.append(level)
        elif np.isnan(number):
            raise StudyError(
                f"{model.fits.variant!r} has no effect for a blank in {axis.name!r}. The variant `informative` has "
                "one, if the column has holes."
            )
        else:
            hint = "Give a finite number." if axis.is_numeric else suggestion(label(value), by_label)
            raise StudyError(f"{axis.name!r} cannot be {value!r}. {hint}")
    if axis.name == model.study.exposure and not all(level.value > 0 for level in found):
        raise StudyError(f"The exposure {axis.name!r} must be positive, but `at` has {given!r:.80}.")
    return found


class _Batch:
    """Settings of the same columns, and the part of the design that they change."""

    def __init__(self, model: Fitted, settings: list[Setting], places: list[int], within: Setting) -> None:
        self.model, self.settings, self.places, self.within = model, settings, places, within
        coding, columns, changed = model.coding, model.problem.table.columns, set(settings[0])
        self.rules = {name: expression(each.applies_when) for name, each in columns.items() if each.applies_when}
        self.dependent = []
        while more := [n for n, rule in self.rules.items() if n not in changed and changed & set(rule.variables)]:
            changed |= set(more)
            self.dependent += more
        self.columns = [j for j, term in enumerate(coding.terms) if changed.intersection(coding.variables(term))]
        self.coding = replace(coding, terms=tuple(coding.terms[j] for j in self.columns))
        read = {name for term in self.coding.terms for name in coding.variables(term)}
        self.moves_offset = not changed.isdisjoint(model.offset_columns)
        self.is_constant = read <= settings[0].keys() and not read & self.rules.keys()

    def weights(self, table: Table, weights: np.ndarray) -> np.ndarray:
        """Rows to which a column that is set does not apply count for nothing."""
        for name in (name for name in self.within if name in self.rules):
            if self.within.keys().isdisjoint(self.rules[name].variables):
                weights = weights * ~not_applicable(table, name)
        return weights

    def applied(self, table: Table, setting: Setting) -> Table:
        """The table under a setting. A column that no longer applies is blank; one that now does is at its base."""
        new = table.updated({name: np.full(table.n_rows, float(value)) for name, value in setting.items()})
        for name in self.dependent:
            bases = (axis.levels[axis.base].setting[name] for axis in self.model.axes if name in axis.inputs)
            values = np.where(not_applicable(table, name), next(bases, np.nan), table[name])
            new = new.updated({name: np.where(self.rules[name].evaluate(new) == 0, np.nan, values)})
        for name in (name for name in setting if name in self.rules and not np.isnan(setting[name])):
            new = new.updated({name: np.where(self.rules[name].evaluate(new) == 0, np.nan, new[name])})
        return new

    @cached_property
    def constant(self) -> np.ndarray:
        """The changed columns for each setting, where they are the same in every row."""
        columns, count = self.model.problem.table.columns, len(self.settings)
        values = {name: np.full(count, np.nan) for name in with_reasons(self.settings[0], self.model.problem.table)}
        values |= {name: np.array([each[name] for each in self.settings], float) for name in self.settings[0]}
        return self.coding.matrix(Table({name: columns[name] for name in values}, values, count), strict=False)

    def totals(
        self, predictor: Predictor, table: Table, x: np.ndarray, eta: np.ndarray, offset: Any, weights: np.ndarray
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
        """For some places, the weighted totals of the predictions, shape (g, K), and their gradients, (g, K, k)."""
        slopes = predictor.slopes[self.columns]
        rest = eta - x[:, self.columns] @ slopes
        if self.is_constant and not self.moves_offset:
            each: Any = [(self.places, self.constant[:, None], offset)]
        else:
            tables = (self.applied(table, setting) for setting in self.settings)
            each = (
                (
                    [place],
                    self.coding.matrix(new, strict=False)[None],
                    self.model.offset(new) if self.moves_offset else offset,
                )
                for place, new in zip(self.places, tables, strict=True)
            )
        for places, own, added in each:  # `own` has shape (g, 1 or n, columns)
            value, by_eta, by_other = predictor.at((rest + added)[None] + own @ slopes)
            (g, n, levels, equations), p = by_eta.shape, x.shape[1]
            weighted = (by_eta.transpose(0, 2, 3, 1) * weights).reshape(g, -1, n)
            by_slope = (weighted.reshape(-1, n) @ x).reshape(g, -1, p)
            by_slope[..., self.columns] = (weighted.sum(axis=2, keepdims=True) if own.shape[1] < n else weighted) @ own
            others = np.einsum("n,gnkr->gkr", weights, by_other).reshape(g * levels, by_other.shape[-1])
            gradient = predictor.gradient(by_slope.reshape(g * levels, equations, p), others)
            yield places, weights @ value, gradient.reshape(g, levels, -1)


def mean_figures(
    model: Fitted,
    groups: Sequence[Sequence[Setting]],
    rows: np.ndarray | None = None,
    *,
    per_exposure: bool = False,
    pairs: tuple[np.ndarray, ...] | None = None,
) -> Figures:
    """The pooled mean under each setting and for each of the model's `outcomes`, or the differences of some `pairs`.

    The settings of one group are averaged over the same rows. `per_exposure` asks for the total over the exposure.
    """
    batches, count = [], 0
    for group in groups:
        places: dict[tuple[str, ...], list[int]] = {}
        for place, setting in enumerate(group):
            places.setdefault(tuple(setting), []).append(place)
        within = {name: value for name, value in group[0].items() if all(name in setting for setting in group)}
        batches += [_Batch(model, [group[k] for k in ks], [count + k for k in ks], within) for ks in places.values()]
        count += len(group)
    scale, each = pooling_scale(model.family) if pairs is None else "identity", list[Quantities]()
    for i, table in enumerate(model.tables(rows)):
        value, gradient = _averages(model, i, table, batches, count, per_exposure)
        if pairs is not None:
            value, gradient = value[pairs[0]] - value[pairs[1]], gradient[pairs[0]] - gradient[pairs[1]]
        if not model.is_linear:
            each.append(Quantities(value.ravel(), gradient))
            continue
        linked, slope = rescaled(value.ravel(), scale)
        each.append(Quantities(linked, gradient.reshape(len(linked), -1) * slope[:, None]))
    return pooled(model, each, scale) if model.is_linear else without_errors(np.mean([q.value for q in each], axis=0))


def _averages(
    model: Fitted, i: int, whole: Table, batches: list[_Batch], count: int, per_exposure: bool
) -> tuple[np.ndarray, np.ndarray]:
    """In one completed table: the means, shape (settings, K), and their gradients, (settings, K, k)."""
    levels, study = len(model.outcomes) or 1, model.study
    value, total = np.zeros((count, levels)), np.zeros(count)
    gradient = np.zeros((count, levels, len(model.estimates[i].params) if model.is_linear else 0))
    widest = max(len(model.coding.terms), levels**2 * max(len(batch.places) for batch in batches))
    for table in blocks(whole, max(_BLOCK_CELLS // widest, 1_000)):
        weights = model.weights(table)
        exposure = exposures(study, model.problem.formula, table) if per_exposure else np.ones(table.n_rows)
        if model.is_linear:
            predictor, x = model.predictors[i], model.coding.matrix(table, strict=False)
            eta, offset = x @ predictor.slopes, model.offset(table)
        for batch in batches:
            own = batch.weights(table, weights)
            total[batch.places] += own @ exposure
            if model.is_linear:
                for places, values, gradients in batch.totals(predictor, table, x, eta, offset, own):
                    value[places] += values
                    gradient[places] += gradients
            else:
                value[batch.places] += [
                    np.atleast_1d(own @ model.scorer.predict(batch.applied(table, each))) for each in batch.settings
                ]
    if not total.all():
        raise StudyError("There is no row to which all the columns that are set apply. Set fewer of them.")
    return value / total[:, None], gradient / total[:, None, None]


def blocks(table: Table, size: int) -> Iterator[Table]:
    """A table in runs of rows, which share its arrays."""
    for first in range(0, table.n_rows, size):
        values = {name: each[first : first + size] for name, each in table.values.items()}
        yield Table(table.columns, values, min(size, table.n_rows - first))
