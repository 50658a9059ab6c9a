"""What a tree can split on: the formula's variables, with their values in bins and a code for each kind of blank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10
from typing import Literal

import numpy as np

from gapfit.design import BlankKind, Coding
from gapfit.design.model_frame import study_formula
from gapfit.design.new_rows import NewRows, blanks_by_source
from gapfit.errors import StudyError, suggestion
from gapfit.expressions import expression
from gapfit.fitting.learners.objective import require_supported
from gapfit.imputation import Options
from gapfit.models import family_for
from gapfit.study import Study
from gapfit.table import Table

_BINS = 250

Direction = Literal["increasing", "decreasing"]


@dataclass(frozen=True)
class Feature:
    """One variable. A row's code is the number of `cuts` at or below its value, or else follows those for `blanks`.

    Attributes
    ----------
    source
        Its expression. Levels count as their codes, and each that training met has a bin.
    usual
        What stands in for a first-time hole, an unseen level or an undefined value: the mean, or the commonest level.
    """

    source: str
    cuts: np.ndarray
    blanks: tuple[BlankKind, ...]
    usual: float

    @property
    def label(self) -> str:
        return expression(self.source).text(str)

    @property
    def n_bins(self) -> int:
        return len(self.cuts) + 1

    @property
    def n_codes(self) -> int:
        return self.n_bins + len(self.blanks)

    def bins(self, values: np.ndarray | float) -> np.ndarray:
        return np.searchsorted(self.cuts, values, side="right")

    def codes(self, rows: NewRows, design: np.ndarray | None = None) -> np.ndarray:
        """Each row's code, shape (n,). Given a `design` whose holes are filled, its fills take the place of `usual`."""
        codes = self.bins(expression(self.source).evaluate(rows.table))
        for place, blank in enumerate(self.blanks):
            codes[blank.mask(rows.table)] = self.n_bins + place
        if len(unresolved := rows.unresolved[self.source].rows):
            fills = self.usual if design is None else self._fills(rows.coding, design[unresolved])
            codes[unresolved] = self.bins(fills)
        return codes

    def _fills(self, coding: Coding, design: np.ndarray) -> np.ndarray | float:
        """The value in its own design column, or the likeliest level. With no such column, it is `usual`."""
        alone = ((coding.parts[term.parts[0]], j) for j, term in enumerate(coding.terms) if len(term.parts) == 1)
        own = {part.level: design[:, j] for part, j in alone if part.source == self.source and not part.curve}
        if not own or None in own:
            return own.get(None, self.usual)
        levels = levels_of(coding, self.source)
        rest = 1 - sum(own.values())  # the reference level has no column
        return np.array(list(levels))[np.array([own.get(code, rest) for code in levels]).argmax(axis=0)]


def levels_of(coding: Coding, source: str) -> dict[int, float]:
    """The code and share of each of a variable's levels that training met, in order. Empty for a number."""
    parts = (part for part in coding.parts if part.source == source and part.share)
    return dict(sorted((part.level, part.share) for part in parts if part.level is not None))


def learn_features(coding: Coding, tables: Sequence[Table]) -> tuple[Feature, ...]:
    """A feature for each of the coding's variables. Curves and interactions are left for the trees to find."""
    features = []
    for source, blanks in blanks_by_source(coding).items():
        if levels := levels_of(coding, source):
            cuts, usual = np.array(list(levels)[1:]) - 0.5, float(max(levels, key=levels.__getitem__))
        else:
            values = np.concatenate([expression(source).evaluate(table) for table in tables])
            cuts, usual = _cuts(values := values[np.isfinite(values)]), float(values.mean())
        features.append(Feature(source, cuts, tuple(blanks), usual))
    return tuple(features)


def _cuts(values: np.ndarray) -> np.ndarray:
    """Up to `_BINS` bins of about equal counts. A value that fills a bin by itself takes none from the others."""
    distinct, counts = np.unique(values, return_counts=True)
    total = np.cumsum(np.minimum(counts, max(len(values) // _BINS, 1)))
    ends = np.arange(len(distinct) - 1)
    if len(distinct) > _BINS:
        ends = ends[np.diff((total - 1) * _BINS // total[-1]) > 0]
    return np.array([_between(low, high) for low, high in np.c_[distinct[ends], distinct[ends + 1]].tolist()])


def _between(low: float, high: float) -> float:
    """A round number near the middle, which is easy to read and shows no row's value."""
    half = high / 2 - low / 2
    cut = round(low + half, -floor(log10(half))) if half else high
    return cut if low < cut <= high else high


def encode(features: Sequence[Feature], rows: NewRows, design: np.ndarray | None = None) -> np.ndarray:
    """Every feature's codes, shape (n, features)."""
    codes = np.empty((rows.table.n_rows, len(features)), np.uint16)
    for place, feature in enumerate(features):
        codes[:, place] = feature.codes(rows, design)
    return codes


def is_nominal(feature: Feature, coding: Coding, table: Table) -> bool:
    """Whether its bins are levels that have no order."""
    column = expression(feature.source).column
    return bool(levels_of(coding, feature.source)) and not (column and table.columns[column].kind == "ordered")


class MonotoneOptions(Options):
    """`monotone` gives the direction in which the prediction moves as a variable rises."""

    monotone: dict[str, Direction] = {}  # noqa: RUF012  (pydantic copies it)

    def check(self, study: Study) -> None:
        require_supported(family := family_for(study), "A tree")
        if self.monotone and family.support.classes > 2:
            raise StudyError(f"monotone needs a single prediction, and {family.title} makes one for each level.")
        if "." not in (study.formula or "."):
            _signs(self.monotone, [factor.source for factor in study_formula(study).factors])

    def signs(self, features: Sequence[Feature], nominal: Sequence[bool]) -> list[int]:
        """1, −1 or 0 for each feature."""
        signs = _signs(self.monotone, [feature.source for feature in features])
        for feature, unordered in zip(features, nominal, strict=True):
            if unordered and feature.source in signs:
                raise StudyError(
                    f"monotone names {feature.label!r}, whose levels have no order. Declare its type as ordered, "
                    "with its levels from lowest to highest."
                )
        return [signs.get(feature.source, 0) for feature in features]


def _signs(monotone: Mapping[str, Direction], sources: Sequence[str]) -> dict[str, int]:
    """By source, the sign of each variable that is named. Refuses one that another variable could undo."""
    by_label = {expression(source).text(str): source for source in sources}
    for name in monotone:
        if name not in by_label:
            raise StudyError(f"monotone names {name!r}, which is not in the formula. {suggestion(name, by_label)}")
        columns = set(expression(by_label[name]).variables)
        for other, source in by_label.items():
            if other not in monotone and columns.intersection(expression(source).variables):
                raise StudyError(
                    f"monotone cannot hold {name!r} to one direction while {other!r} is free to move with it. "
                    f"Give {other!r} a direction too, or take it out of the formula."
                )
    return {by_label[name]: 1 if direction == "increasing" else -1 for name, direction in monotone.items()}
