"""A panel's other waves as predictors.

A model may read a column some waves `before`, so that the waves are modelled in sequence. A hole then bears on later
waves too, whose likelihoods join its draw. A model may also read waves `after`, of the columns that are simply given to
it. Such a feature is a `Basis` that says where to look, the bases of that column to take there, and perhaps a factor
from the row itself: how far off its neighbour is, or a complete column.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from gapfit.design.clusters import Clusters
from gapfit.imputation.chained import likelihoods
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.features import SPACINGS, Basis, Dictionary, Feature, Predictors, Values
from gapfit.imputation.chained.modelling import Node

_SIDES: tuple[Literal["before", "after"], ...] = ("before", "after")
_FURTHEST = 12  # waves, which takes monthly ones a year back


def parts(feature: Feature) -> tuple[Feature, Feature]:
    """What a feature takes from another wave, and the factor from its own row."""
    name = feature[0].column
    return tuple(b for b in feature[1:] if b.column == name), tuple(b for b in feature[1:] if b.column != name)


def reach(node: Node, side: str) -> int:
    """How many waves `before` or `after` a node reads."""
    return max((int(feature[0].k) for feature in node.features if feature[0].kind == side), default=0)


def lags(node: Node, name: str) -> list[Feature]:
    """The features by which a node reads a column in earlier waves."""
    return list(dict.fromkeys(f for f in node.features if f[0].kind == "before" and f[0].column == name))


def spacings(node: Node, clusters: Clusters, *, at_least: int = 0) -> list[Basis]:
    """How rows differ in the waves that a node reads: in having none, and in how far off the nearest is."""
    found: list[Basis] = []
    for side in _SIDES:
        if depth := max(reach(node, side), at_least):
            is_even = not np.nanmax(clusters.intervals) > 1.01 * np.nanmin(clusters.intervals)
            ks = range(1 - depth, 1 + len(SPACINGS) * (not is_even))
            found += [Basis("", "since" if side == "before" else "until", k) for k in ks]
    return found


def candidates(
    node: Node, dictionary: Dictionary, in_sequence: Collection[str], leading: Sequence[str]
) -> list[Feature]:
    """The features that a node may gain. Columns that are drawn `in_sequence` with it have no wave after.

    Its own column, the outcome and the `leading` ones may curve, and reach further. The last may also be factors.
    """
    problem, clusters, own = dictionary.problem, dictionary.clusters, node.target.name
    if clusters is None or clusters.waves is None or node.target.firsts is not None:
        return []
    found: list[Feature] = [(each,) for each in spacings(node, clusters, at_least=1)]
    reads = [feature for feature in node.features if feature[0].kind in _SIDES and not parts(feature)[1]]
    barred = {*clusters.constant, clusters.time, problem.outcome if problem.family.support.censored else None}
    # An echo's next wave is the very value to be drawn, and a model that read it would hold its fills still.
    barred |= {echo if echo != own else source for echo, source in clusters.echoes}
    for name in problem.modelled:
        if name in barred or problem.table.columns[name].applies_when:
            continue
        is_given, is_main = name in node.columns and name != own, name in (own, problem.outcome, *leading)
        for side in _SIDES[: (is_given or is_main) + (is_given and name not in in_sequence)]:
            furthest = min(_FURTHEST, clusters.sizes.max() - 1) if is_main else 1
            found += [(Basis(name, side, k), line) for k in range(1, furthest + 1) for line in dictionary.lines(name)]
            reads += [(Basis(name, side, 1), line) for line in dictionary.lines(name) if is_main]
            if is_main and dictionary.margin(name).scales:
                line, bends = dictionary.lines(name)[0], [Basis(name, "wave", k) for k in range(1, 5)]
                curves = (Basis(name, "scale", 0),), *zip(bends), (line, bends[0])  # the last is a rounded kink
                found += [(Basis(name, side, 1), *curve) for curve in curves]
    spaced, partners = spacings(node, clusters), [line for name in leading for line in dictionary.lines(name)]
    factors = [*spaced, *(line for line in partners if dictionary.sources((line,)).isdisjoint(problem.incomplete))]
    found += [(*read, factor) for read in reads for factor in factors if factor.column != read[0].column]
    return list(dict.fromkeys([*found, *((each, line) for each in spaced for line in partners)]))


def first_step(node: Node, asked: Collection[Feature], dictionary: Dictionary) -> list[Feature]:
    """What a node should gain in place of the features `asked` for, if they are the first to read its own past.

    That is a flag for the first wave, which its spread needs too, and its last value. Until its random effects have
    given way to those, further lags look needed too, and together they would hold one another still.
    """
    name = node.target.name
    if lags(node, name) or not any(feature[0][:2] == (name, "before") for feature in asked):
        return []
    return [(Basis("", "since", 0),), *((Basis(name, "before", 1), line) for line in dictionary.lines(name))]


def across(feature: Feature, dictionary: Dictionary, values: Values) -> np.ndarray:
    """A feature that reads another wave, in all rows. It is zero where there is none."""
    assert dictionary.clusters is not None
    there = np.append(dictionary.evaluate([parts(feature)[0]], values)[0], 0.0)
    rows = dictionary.clusters.beside(feature[0].kind, int(feature[0].k))
    return there[rows] * _factor(feature, dictionary, slice(None))


def _factor(feature: Feature, dictionary: Dictionary, rows: np.ndarray | slice) -> np.ndarray | float:
    table, factor = dictionary.problem.table, parts(feature)[1]
    return dictionary.evaluate([factor], lambda name: table[name][rows], rows)[0] if factor else 1.0


def distances(nodes: Sequence[Node], name: str) -> Iterator[tuple[Node, int]]:
    """Each of some nodes, with each number of waves after which it reads a column."""
    return ((node, k) for node in nodes for k in sorted({int(feature[0].k) for feature in lags(node, name)}))


def of_later_wave(
    node: Node, name: str, distance: int, given: Predictors, dictionary: Dictionary, values: Values
) -> likelihoods.Likelihood:
    """A node's likelihood in the rows of `given`, as a function of a column so many waves before each. -1 is no row."""
    assert given.rows is not None
    features, exists = [feature for feature in lags(node, name) if feature[0].k == distance], given.rows >= 0
    slopes = np.vstack([np.transpose([*map(equation.slopes_of, features)]) for equation in node.model.equations])
    rest = node.model.index(given) - slopes @ np.array([given.feature(feature) for feature in features])
    taken = [parts(feature)[0] for feature in features]
    factors = [np.broadcast_to(_factor(feature, dictionary, given.rows), exists.shape) for feature in features]
    kernel = likelihoods.of_index(node, given.rows, values)

    def likelihood(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        each = zip(dictionary.evaluate(taken, lambda _: candidates), factors, strict=True)
        index = rest[:, None, some] + np.tensordot(slopes, [there * factor[some] for there, factor in each], 1)
        return np.where(exists[some], kernel(index, some), 0.0)

    return likelihood


def turns(clusters: Clusters, target: Target, heeded: np.ndarray, lagging: Sequence[Node]) -> list[np.ndarray]:
    """Positions among a column's holes, in groups that can be drawn at once, since no row reads two of one group.

    Past a unit's last `heeded` row nothing later bears on a hole, so those go wave by wave, and are a direct draw.
    """
    past, period = clusters.past_last(heeded)[target.holes], 1 + max(k for _, k in distances(lagging, target.name))
    turn = np.where(past > 0, period + past, clusters.positions[target.holes] % period)
    return [np.flatnonzero(turn == each) for each in np.unique(turn)]


def fed_back(nodes: Mapping[str, Node], outcome: Node | None) -> dict[str, Node]:
    """The predictors that follow the outcome of an earlier wave."""
    return {name: node for name, node in nodes.items() if outcome and lags(node, outcome.target.name)}
