"""One tree's splits, written out: in words for the report, and as SQL."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from gapfit.design import BlankKind, Coding
from gapfit.expressions import expression
from gapfit.fitting.learners.features import Feature, levels_of
from gapfit.fitting.learners.forest import from_arrays
from gapfit.fitting.registry import SqlRow
from gapfit.models import Estimate
from gapfit.table import Column


@dataclass(frozen=True)
class Branch:
    """A node, and the condition that leads to it from its parent.

    Attributes
    ----------
    variable, values, blanks
        The condition: such as `income`, `< 50` and `missing`. Either of the last two may be empty; at the root, all.
    shares, scores
        For each leaf at or below it: its share of the training rows, and its scores on the link's scale.
    """

    depth: int
    variable: str
    values: str
    blanks: tuple[str, ...]
    shares: np.ndarray
    scores: np.ndarray

    @property
    def share(self) -> float:
        return float(self.shares.sum())

    @property
    def is_leaf(self) -> bool:
        return len(self.shares) == 1


def branches(estimate: Estimate, coding: Coding, columns: Mapping[str, Column]) -> list[Branch]:
    """A tree's nodes, each followed by all that are below it."""
    forest, features = from_arrays(estimate.nuisance, coding)

    def leaves(node: int) -> list[int]:
        return [node] if forest.is_leaf(node) else [leaf for child in forest.children[node] for leaf in leaves(child)]

    def below(node: int, depth: int, said: tuple[str, str, tuple[str, ...]], reach: dict) -> Iterator[Branch]:
        """`reach` has, for each feature that was split on, a mask of the codes that can get here."""
        yield Branch(depth, *said, forest.share[leaves(node)], forest.base + forest.value[leaves(node)])
        if not forest.is_leaf(node):
            feature = features[place := forest.feature[node]]
            right = forest.goes_right(node, feature.n_codes)
            for child, side in zip(forest.children[node], (~right, right), strict=True):
                own = side & reach.get(place, True)
                blanks = tuple(_word(blank) for k, blank in enumerate(feature.blanks) if own[feature.n_bins + k])
                values = _values(feature, np.flatnonzero(own[: feature.n_bins]), coding, columns)
                yield from below(child, depth + 1, (feature.label, values, blanks), reach | {place: own})

    return list(below(0, 0, ("", "", ()), {}))


def _word(blank: BlankKind) -> str:
    return blank.reason or blank.kind.replace("_", " ")


def _values(feature: Feature, bins: np.ndarray, coding: Coding, columns: Mapping[str, Column]) -> str:
    if len(bins) in (0, feature.n_bins):
        return "has a value" if len(bins) else ""
    source = expression(feature.source)
    column = columns.get(source.column or "")
    if codes := list(levels_of(coding, feature.source)):
        labels = source.bands.labels if source.bands else column and column.levels
        return "is " + ", ".join(labels[codes[k]] if labels else str(codes[k]) for k in bins)

    def written(cut: float) -> str:
        if column and column.time == "date":
            return (datetime(1970, 1, 1) + timedelta(days=cut)).isoformat(" ", "minutes").removesuffix(" 00:00")
        return f"{cut:,.15g}".replace("-", "−")

    low = [f"≥ {written(feature.cuts[bins[0] - 1])}"] if bins[0] else []
    return " and ".join(low + [f"< {written(cut)}" for cut in feature.cuts[bins[-1] :][:1]])


def tree_sql(estimate: Estimate, row: SqlRow) -> str:
    """See `Fit.sql`."""
    forest, features = from_arrays(estimate.nuisance, row.coding)

    def below(node: int, indent: str) -> str:
        if forest.is_leaf(node):
            return row.number(float(forest.base[0] + forest.value[node, 0]))
        feature = features[forest.feature[node]]
        left, right = (below(child, indent + "  ") for child in forest.children[node])
        condition = _goes_right(feature, forest.goes_right(node, feature.n_codes), row)
        return f"CASE WHEN {condition}\n{indent}THEN {right}\n{indent}ELSE {left} END"

    return below(0, "  ")


def _goes_right(feature: Feature, right: np.ndarray, row: SqlRow) -> str:
    """The condition for the codes in `right`, by the rules of `Feature.codes`; never NULL."""
    value, usual, bins = row.evaluate(feature.source), right[feature.bins(feature.usual)], right[: feature.n_bins]
    if bins.all() or not bins.any():
        condition = _truth(usual)
    elif levels := levels_of(row.coding, feature.source):
        others = ", ".join(str(code) for code, side in zip(levels, bins, strict=True) if side != usual)
        condition = f"COALESCE({value} {'NOT IN' if usual else 'IN'} ({others}), {_truth(usual)})"
    else:
        condition = f"COALESCE({value} >= {row.number(float(feature.cuts[bins.argmax() - 1]))}, {_truth(usual)})"
    sides = zip(feature.blanks, right[feature.n_bins :], strict=True)
    cases = " ".join(f"WHEN {row.holds(blank)} THEN {_truth(side)}" for blank, side in sides if side != usual)
    return f"(CASE {cases} ELSE {condition} END)" if cases else condition


def _truth(value: bool) -> str:
    return "TRUE" if value else "FALSE"
