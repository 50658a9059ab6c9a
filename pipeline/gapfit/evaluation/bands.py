"""Actual against expected, in bands of a variable's values. Its blanks are a band of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from gapfit.design.new_rows import holes_in
from gapfit.evaluation.figures import HeldOut
from gapfit.evaluation.predicted import Predicted
from gapfit.models import Family
from gapfit.table import Column, Table

BY_VARIABLE = (
    "variable", "band", "level", "n_rows", "exposure", "actual", "expected", "std_error", "actual_over_expected",
)  # fmt: skip
BLANK, NOT_APPLICABLE, NEW = "(blank)", "(not applicable)", "(new)"

_APART = ("(other levels)", NEW, NOT_APPLICABLE, BLANK)
_MOST_LEVELS = 20
_ENOUGH_ROWS = 100_000  # to find deciles from


@dataclass(frozen=True)
class Bands:
    """Numbers in right-closed intervals between `cuts`, or some `levels`, with the `labels` of these bands."""

    labels: tuple[str, ...]
    cuts: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()

    @classmethod
    def learn(cls, column: Column, values: np.ndarray) -> "Bands":
        """The deciles of a column's encoded values, or its commonest levels."""
        values = values[np.isfinite(values)]
        if not column.is_numeric:
            return cls.of_levels(dict(zip(column.levels, np.bincount(values.astype(np.intp)), strict=False)))
        values = values[:: 1 + len(values) // _ENOUGH_ROWS]
        deciles = np.quantile(values, np.arange(1, 10) / 10, method="lower") if len(values) else ()
        return cls.of_numbers(column, deciles)

    @classmethod
    def of_numbers(cls, column: Column, deciles: Iterable[float]) -> "Bands":
        """The cuts are rounded, so that they are easy to read and show no row's value."""
        cuts = np.unique(np.array([*deciles], float))
        if not len(cuts):
            return cls(("any",))
        width = np.diff(cuts).min() if len(cuts) > 1 else abs(cuts[0]) or 1.0
        places = 0 if column.time == "date" else 1 - int(np.floor(np.log10(width)))
        places = max(places, 0) if len(cuts) == 1 else places
        cuts = np.unique(cuts.round(places)) + 0.0
        if column.time == "date":
            texts = [str(np.datetime64(int(cut), "D")) for cut in cuts]
        else:
            texts = [f"{cut:,.15g}".replace("-", "−") for cut in cuts]
        inner = (f"({low}, {high}]" for low, high in pairwise(texts))
        return cls((f"≤ {texts[0]}", *inner, f"> {texts[-1]}"), tuple(cuts.tolist()))

    @classmethod
    def of_levels(cls, counts: Mapping[str, int]) -> "Bands":
        """The commonest levels, in their own order."""
        commonest = set(sorted(counts, key=lambda level: -counts[level])[:_MOST_LEVELS])
        levels = tuple(level for level in counts if level in commonest)
        return cls(levels, levels=levels)

    @property
    def names(self) -> tuple[str, ...]:
        """What each of `codes` stands for."""
        return (*self.labels, *_APART)

    def codes(self, table: Table, name: str) -> np.ndarray:
        """Each row's band, shape (n,)."""
        column, values = table.columns[name], table[name]
        other, new, not_applicable, blank = range(len(self.labels), len(self.names))
        usable = np.where(np.isfinite(values), values, 0)
        if column.is_numeric:
            codes = np.searchsorted(self.cuts, usable)
        else:
            place = {level: code for code, level in enumerate(self.levels)}
            codes = np.array([*(place.get(level, other) for level in column.levels), other])[usable.astype(np.intp)]
        kinds = [holes_in(table, name), np.isnan(values), np.isinf(values)]
        return np.select(kinds, [blank, not_applicable, new], codes).astype(np.uint8)


def totals(
    held: HeldOut, actual: np.ndarray, expected: np.ndarray, variance: np.ndarray, band: np.ndarray
) -> dict[str, np.ndarray]:
    """For each code of `band`: its observations, its exposure, and the actual and the expected rate.

    `std_error` is that of their difference. A band that happens to lack events or large claims would seem to be known
    all too well, so it is at least what the model's own `variance` gives.
    """
    weights, base, band = held.weights, held.base, band.astype(np.intp)
    exposure, found, due = (np.bincount(band, values) for values in (base, weights * actual, weights * expected))
    n_rows = np.bincount(band, held.counts)
    with np.errstate(all="ignore"):
        excess = weights * (actual - expected) - base * ((found - due) / exposure)[band]
        if held.groups is None:
            squares, n = np.bincount(band, excess**2 / (1 if held.counts is None else held.counts)), n_rows
        else:
            cell, cells = pd.factorize(held.groups * len(exposure) + band)
            squares, n = (np.bincount(cells % len(exposure), each) for each in (np.bincount(cell, excess) ** 2, None))
        error = np.sqrt(np.maximum(squares * n / np.maximum(n - 1, 1), np.bincount(band, variance)))
        rates = {"actual": found / exposure, "expected": due / exposure, "std_error": error / exposure}
    return {"n_rows": n_rows.round().astype(np.int64), "exposure": exposure, **rates}


def by_variable(
    family: Family,
    held: HeldOut,
    predicted: Predicted,
    bands: Mapping[str, tuple[Sequence[str], np.ndarray]],
    variance: np.ndarray | None = None,
) -> pd.DataFrame:
    """The columns `BY_VARIABLE`, given each variable's `Bands.names` and codes. Empty bands are left out."""
    variance, parts = predicted.variance(family, held) if variance is None else variance, []
    levels = held.response.levels if predicted.values.ndim > 1 else ("",) * predicted.actual.shape[1]
    for name, (labels, band) in bands.items():
        for k, level in enumerate(levels):
            found = totals(held, predicted.actual[:, k], predicted.expected[:, k], variance[:, k], band)
            used = np.flatnonzero(found["exposure"])
            names = {"variable": [name] * len(used), "band": np.array(labels)[used], "level": [level] * len(used)}
            parts.append(names | {key: values[used] for key, values in found.items()})
    if not parts:
        return pd.DataFrame(columns=list(BY_VARIABLE))
    table = pd.DataFrame({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
    return table.assign(actual_over_expected=table["actual"] / table["expected"] if has_ratio(family) else np.nan)


def worst_first(table: pd.DataFrame) -> list[tuple[str, str]]:
    """The variables and levels of a `by_variable` table, by how far their bands are off beyond chance."""
    squares = (((table["actual"] - table["expected"]) / table["std_error"]).astype(float) ** 2).fillna(0)
    bands = squares.groupby([table["variable"], table["level"]], sort=False)
    return list(((bands.sum() - bands.size()) / bands.size() ** 0.5).sort_values(ascending=False, kind="stable").index)


def has_ratio(family: Family) -> bool:
    """Whether actual over expected means anything, which it does not for an outcome that can be negative."""
    return not (family.support.unbounded and family.predicts_mean)
