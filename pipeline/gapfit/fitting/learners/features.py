"""What a tree can split on: the formula's variables, with their values in bins and a code for each kind of blank."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Literal

import numpy as np

from gapfit.design import BlankKind, Coding
from gapfit.design.model_frame import study_formula
from gapfit.design.new_rows import NewRows, blanks_by_source
from gapfit.errors import StudyError
from gapfit.expressions import expression
from gapfit.fitting.binning import cut_between
from gapfit.fitting.learners.objective import require_supported
from gapfit.fitting.monotone import SIGNS, directions, named_by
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
        What stands in for a first-time hole, an unseen level or an undefined value: the commonest level, or the
        median, which is on the side of any cut that has most of the training rows.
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


def learn_features(coding: Coding, tables: Sequence[Table], weights: np.ndarray) -> tuple[Feature, ...]:
    """A feature for each of the coding's variables. Curves and interactions are left for the trees to find."""
    features = []
    for source, blanks in blanks_by_source(coding).items():
        if levels := levels_of(coding, source):
            cuts, usual = np.array(list(levels)[1:]) - 0.5, float(max(levels, key=levels.__getitem__))
        else:
            values = np.concatenate([expression(source).evaluate(table) for table in tables])
            column, finite = tables[0].columns.get(expression(source).column or ""), np.isfinite(values)
            cuts = _cuts(values[finite], dates=bool(column and column.time == "date"))
            usual = _median(values[finite], weights[finite])
        features.append(Feature(source, cuts, tuple(blanks), usual))
    return tuple(features)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    total = np.cumsum(weights[order := np.argsort(values)])
    return float(values[order[np.searchsorted(total, total[-1] / 2 * (1 - 1e-9))]])


def _cuts(values: np.ndarray, *, dates: bool = False) -> np.ndarray:
    """Up to `_BINS` bins of about equal counts. A value that fills a bin by itself takes none from the others."""
    distinct, counts = np.unique(values, return_counts=True)
    total = np.cumsum(np.minimum(counts, max(len(values) // _BINS, 1)))
    ends = np.arange(len(distinct) - 1)
    if len(distinct) > _BINS:
        ends = ends[np.diff((total - 1) * _BINS // total[-1]) > 0]
    pairs = np.c_[distinct[ends], distinct[ends + 1]].tolist()
    return np.array([cut_between(low, high, dates=dates) for low, high in pairs])


def encode(features: Sequence[Feature], rows: NewRows, design: np.ndarray | None = None) -> np.ndarray:
    """Every feature's codes, shape (n, features)."""
    codes = np.empty((rows.table.n_rows, len(features)), np.uint16)
    for place, feature in enumerate(features):
        codes[:, place] = feature.codes(rows, design)
    return codes


def is_nominal(feature: Feature, coding: Coding, table: Table) -> bool:
    """Whether its bins are levels that have no order."""
    source = expression(feature.source)
    ordered = source.bands or (source.column and table.columns[source.column].kind == "ordered")
    return bool(levels_of(coding, feature.source)) and not ordered


class MonotoneOptions(Options):
    """`monotone` gives the direction in which the prediction moves as a variable rises."""

    monotone: dict[str, Direction] = {}  # noqa: RUF012  (pydantic copies it)

    def check(self, study: Study) -> None:
        require_supported(family := family_for(study), "A tree")
        if self.monotone and family.support.classes > 2:
            raise StudyError(f"monotone needs a single prediction, and {family.title} makes one for each level.")
        if "." not in (study.formula or "."):
            sources = {factor.expression.text(str): factor.source for factor in study_formula(study).factors}
            for key in self.monotone:
                named_by(key, sources)

    def signs(self, features: Sequence[Feature], nominal: Sequence[bool], table: Table) -> list[int]:
        """1, −1 or 0 for each feature. Refuses a direction that another feature could undo."""
        sources = {feature.label: feature.source for feature in features}
        asked = directions(self.monotone, sources, [each.label for each in compress(features, nominal)], table)
        for name, other in product(asked, [name for name in sources if name not in asked]):
            if set(expression(sources[name]).variables).intersection(expression(sources[other]).variables):
                raise StudyError(
                    f"monotone cannot hold {name!r} to one direction while {other!r} is free to move with it. "
                    f"Give {other!r} a direction too, or take it out of the formula."
                )
        return [SIGNS.get(asked.get(feature.label, ""), 0) for feature in features]
