"""What predicts each column's missingness, and whether that missingness predicts the outcome."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.records import Event
from gapfit.design.formula import Factor
from gapfit.errors import GapfitError, listing
from gapfit.profiling.clusters import design_effects
from gapfit.profiling.mask import MissingnessMask
from gapfit.profiling.moments import CrossProducts, Feature, tail_probability
from gapfit.profiling.outcome import Measure, level_features, outcome_measures
from gapfit.profiling.result import FEWEST_ROWS

_LEVELS_EACH = 20
_LEVELS_IN_ALL = 1_000
_WIDEST = 3_000
_PREDICTORS_KEPT = 10

_FIGURES = dict.fromkeys(("when_blank", "when_observed", "effect", "p_value", "p_adjusted"), "float64")
_JOINT = {"column": TEXT, "r_squared": "float64", "p_value": "float64", "p_adjusted": "float64"}
_PREDICTORS = {"column": TEXT, "predictor": TEXT, "level": TEXT, **_FIGURES}
_OUTCOMES = {
    "column": TEXT, "measure": TEXT, "rows_blank": "int64", "rows_observed": "int64", **_FIGURES,
    "partial_effect": "float64", "partial_p_value": "float64",
}  # fmt: skip

Row = dict[str, Any]


@dataclass(frozen=True)
class Evidence:
    """The tests' tables, as `Profile` describes them. `joint` has a row for each tested column."""

    joint: pd.DataFrame
    predictors: pd.DataFrame
    outcomes: pd.DataFrame
    events: tuple[Event, ...]


def gather_evidence(mask: MissingnessMask, outcome: Factor | None) -> Evidence:
    """Test each incomplete column, in the rows where it applies.

    Each column has up to two tests, one against the other columns and one against the outcome. `p_adjusted` is
    multiplied by the number of them all (Bonferroni), so one level holds for all the table's verdicts together.
    """
    study = mask.study
    events: list[Event] = []
    incomplete = np.flatnonzero(mask.blank.any(axis=1))
    blank = mask.blank[incomplete]
    by_rule: dict[str, dict[str, int]] = defaultdict(dict)
    for indicator, position in enumerate(incomplete):
        if np.count_nonzero(mask.holes[position]) >= FEWEST_ROWS:
            name = mask.names[position]
            by_rule[study.column(name).applies_when or ""][name] = indicator

    of_outcome = {*outcome.expression.variables, study.event} if outcome else set()
    features, measures = [], []
    if by_rule:
        features = _features(mask, {*of_outcome, study.cluster, study.group}, events)
    if by_rule and outcome:
        try:
            measures = outcome_measures(mask, outcome, _LEVELS_EACH)
        except GapfitError as error:
            message = f"The holes cannot be compared with {outcome.label!r}. {error.recorded}"
            events.append(Event("not_computed", message))
    if len(features) + len(blank) > _WIDEST:
        message = f"No test is run on over {_WIDEST:,} columns, levels and indicators. Name fewer in a formula."
        events.append(Event("not_computed", message))
        by_rule.clear()

    joint: list[Row] = []
    predictors: list[Row] = []
    outcomes: list[Row] = []
    every = [*features, *(measure.score for measure in measures)]
    for rule, targets in by_rule.items():
        rows = mask.applies.get(rule)
        sums, effects = CrossProducts.of(every, blank, rows), design_effects(every, blank, mask.clusters, rows)
        _test_predictors(sums, effects, features, targets, joint, predictors)
        if measures:
            counted = ~np.isnan(measures[0].score.values) & (True if rows is None else rows)
            if np.count_nonzero(counted) < sums.n_rows:
                sums = CrossProducts.of(every, blank, counted)  # the design effects of the measures are of these rows
            others = {name: indicator for name, indicator in targets.items() if name not in of_outcome}
            outcomes += _test_outcome(sums, effects, measures, others, blank, counted)

    for row in (*joint, *predictors, *outcomes):
        row["p_adjusted"] = min(row["p_adjusted"] * (len(joint) + len(outcomes)), 1.0)
    return Evidence(_frame(joint, _JOINT), _frame(predictors, _PREDICTORS), _frame(outcomes, _OUTCOMES), tuple(events))


def _features(mask: MissingnessMask, barred: set[str | None], events: list[Event]) -> list[Feature]:
    columns = [column for name, column in mask.table.columns.items() if name not in barred]
    nominal = [column for column in columns if not column.is_numeric]
    most = int(np.clip(_LEVELS_IN_ALL // max(len(nominal), 1), 2, _LEVELS_EACH))
    if crowded := [column.name for column in nominal if len(column.levels) > most]:
        events.append(Event("levels", f"Only the {most} commonest levels of {listing(crowded)} are tested."))
    features = []
    for column in columns:
        values = mask.table[column.name]
        features += [Feature(column.name, values)] if column.is_numeric else level_features(column, values, most)
    return features


def _test_predictors(
    sums: CrossProducts,
    effects: np.ndarray,
    features: Sequence[Feature],
    targets: dict[str, int],
    joint: list[Row],
    predictors: list[Row],
) -> None:
    kept, inverse = sums.inverse(np.arange(len(features)))
    owners = np.array([features[position].name for position in kept], object)
    for name, indicator in targets.items():
        contrasts = sums.contrasts(indicator, effects[:, indicator])
        tested = np.flatnonzero(~np.isnan(contrasts.z[: len(features)]))
        if not len(tested):
            continue
        p_values = tail_probability(contrasts.z[tested], contrasts.skew[tested])
        adjusted = _benjamini_hochberg(p_values)  # the least of these is Simes's joint test
        r_squared = _explained(sums, len(sums.count) + indicator, kept, inverse, owners == name)
        joint.append({"column": name, "r_squared": r_squared, "p_value": adjusted.min(), "p_adjusted": adjusted.min()})
        for rank in np.lexsort((-np.abs(contrasts.z[tested]), p_values))[:_PREDICTORS_KEPT]:
            position = tested[rank]
            figures = {key: getattr(contrasts, key)[position] for key in ("when_blank", "when_observed", "effect")}
            which = {"column": name, "predictor": features[position].name, "level": features[position].level}
            predictors.append({**which, **figures, "p_value": p_values[rank], "p_adjusted": adjusted[rank]})


def _benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Adjusted p-values. `scipy.stats` has them too, but takes 0.3 s to import."""
    order = np.argsort(p_values)
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    return np.minimum.accumulate(scaled[::-1])[::-1][np.argsort(order)]


def _explained(sums: CrossProducts, target: int, kept: np.ndarray, inverse: np.ndarray, own: np.ndarray) -> float:
    """The adjusted R² of an indicator on the features in `kept`, less its `own` column's, by a partitioned inverse."""
    products = sums.gram[kept, target]
    slopes = inverse @ products
    explained = products @ slopes - slopes[own] @ np.linalg.solve(inverse[np.ix_(own, own)], slopes[own])
    spare = sums.n_rows - 1 - np.count_nonzero(~own)
    left = 1 - explained / sums.gram[target, target]
    return float(np.clip(1 - left * (sums.n_rows - 1) / spare, 0, 1)) if spare > 0 else np.nan


def _test_outcome(
    sums: CrossProducts,
    effects: np.ndarray,
    measures: Sequence[Measure],
    targets: dict[str, int],
    blank: np.ndarray,
    counted: np.ndarray,
) -> list[Row]:
    last = len(sums.count)
    first = last - len(measures)
    kept, inverse = sums.inverse(np.r_[last : len(sums.gram), :first])
    found = []
    for name, indicator in targets.items():
        contrasts = sums.contrasts(indicator, effects[:, indicator])
        z, skew = contrasts.z[first:], contrasts.skew[first:]
        if np.isnan(z).all():
            continue
        best = int(np.nanargmin(tail_probability(z, skew)))
        measure, position = measures[best], first + best
        lacking, having = counted & blank[indicator], counted & ~blank[indicator]
        widening = np.sqrt(effects[position, indicator])
        excess = 1.0 if measure.base is None else _excess_spread(measure.score.values[counted], lacking[counted])
        partial_effect, partial_z = _partial(sums, position, last + indicator, kept, inverse)
        plain, partial = tail_probability(np.array([z[best], partial_z / widening]) / excess, skew[best])
        p_value, partial_p_value = np.minimum(np.array([plain, partial]) * np.count_nonzero(~np.isnan(z)), 1)
        found.append(
            {
                "column": name,
                "measure": measure.title,
                "rows_blank": np.count_nonzero(lacking),
                "rows_observed": np.count_nonzero(having),
                "when_blank": measure.over(lacking),
                "when_observed": measure.over(having),
                "effect": contrasts.effect[position],
                "p_value": p_value,
                "p_adjusted": p_value,
                "partial_effect": partial_effect,
                "partial_p_value": partial_p_value,
            }
        )
    return found


def _excess_spread(scores: np.ndarray, lacking: np.ndarray) -> float:
    """The sandwich standard error over the permutation one, if larger: holes may favour rows of long exposure."""
    squares, weights = (scores - scores.mean()) ** 2, (lacking - lacking.mean()) ** 2
    return max(float(np.sqrt((squares * weights).mean() / squares.mean() / weights.mean())), 1.0)


def _partial(
    sums: CrossProducts, score: int, target: int, kept: np.ndarray, inverse: np.ndarray
) -> tuple[float, float]:
    """One indicator's slope, in standard deviations, and its t value, in the regression of a score on `kept`."""
    products, total = sums.gram[kept, score], sums.gram[score, score]
    slopes = inverse @ products
    spare, left = sums.n_rows - 1 - len(kept), total - products @ slopes
    if target not in kept or spare < FEWEST_ROWS or left <= 1e-9 * total:
        return np.nan, np.nan
    at = int(np.argmax(kept == target))
    return slopes[at] / np.sqrt(total / (sums.n_rows - 1)), slopes[at] / np.sqrt(inverse[at, at] * left / spare)


def _frame(rows: list[Row], types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({key: pd.array([row[key] for row in rows], dtype=kind) for key, kind in types.items()})
