"""A panel's neighbouring waves as predictors.

A model may read a column in the unit's wave `before`, so that the waves are modelled in sequence. A hole then bears on
the next wave too, whose likelihood joins its draw. A model may also read the wave `after`, of the columns that are
simply given to it. What it reads there may count for more or less by how far off that wave is, or by a complete column.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gapfit.design.clusters import Clusters
from gapfit.imputation.chained import likelihoods
from gapfit.imputation.chained.features import SPACINGS, Basis, Dictionary, Feature, Predictors, Values
from gapfit.imputation.chained.matrix import Place
from gapfit.imputation.chained.modelling import Node

_SIDES = {"before": "since", "after": "until"}


def spacings(clusters: Clusters, side: str) -> list[Basis]:
    """The ways in which rows differ in their wave `before` or `after`: in having none, and in how far off it is."""
    times = clusters.intervals
    is_even = not np.nanmax(times, initial=0) > 1.01 * np.nanmin(times, initial=np.inf)
    return [Basis("", "since" if side == "before" else "until", k) for k in range(1 + len(SPACINGS) * (not is_even))]


def sides(node: Node) -> list[str]:
    """Which of the waves `before` and `after` a node reads."""
    return [side for side in _SIDES if any(feature[0].kind == side for feature in node.features)]


def candidates(
    node: Node, dictionary: Dictionary, in_sequence: Collection[str], leading: Sequence[str]
) -> list[Feature]:
    """The features that a node may gain. Columns that are drawn `in_sequence` with it have no wave after.

    The `leading` columns may multiply what it reads already.
    """
    problem, clusters, own = dictionary.problem, dictionary.clusters, node.target.name
    if clusters is None or clusters.waves is None or node.target.firsts is not None:
        return []
    spaced = {side: spacings(clusters, side) for side in _SIDES}
    found: list[Feature] = [(each,) for side in _SIDES for each in spaced[side]]
    barred = {*clusters.constant, clusters.time, problem.outcome if problem.family.support.censored else None}
    for name in problem.modelled:
        if name in barred or problem.table.columns[name].applies_when:
            continue
        lines, is_given = range(len(dictionary.lines(name))), name in node.columns and name != own
        if is_given or name in (own, problem.outcome):
            found += [(Basis(name, "before", k),) for k in lines]
        if is_given and name not in in_sequence:
            found += [(Basis(name, "after", k),) for k in lines]
    partners = [line for name in leading for line in dictionary.lines(name)]
    complete = [line for line in partners if dictionary.sources((line,)).isdisjoint(problem.incomplete)]
    for read in dict.fromkeys(feature[0] for feature in node.features if feature[0].kind in _SIDES):
        found += [(read, other) for other in (*spaced["before"], *spaced["after"], *complete)]
    return found + [(each, line) for side in sides(node) for each in spaced[side] for line in partners]


def across(feature: Feature, line: np.ndarray, dictionary: Dictionary) -> np.ndarray:
    """A feature that reads a cluster's other rows, from the `line` that it reads there."""
    clusters, kind = dictionary.clusters, feature[0].kind
    assert clusters is not None
    if kind == "mean":
        return clusters.means(line)[clusters.codes]
    return np.append(line, 0.0)[clusters.neighbours[kind]] * _factor(feature, dictionary, slice(None))


def _factor(feature: Feature, dictionary: Dictionary, rows: np.ndarray | slice) -> np.ndarray | float:
    """What multiplies the neighbouring wave in a feature. It reads no hole."""
    table = dictionary.problem.table
    return dictionary.evaluate([feature[1:]], lambda name: table[name][rows], rows)[0] if feature[1:] else 1.0


def lags(node: Node, name: str) -> list[Feature]:
    """The features by which a node reads a column in the wave before."""
    return list(dict.fromkeys(f for f in node.features if f[0].kind == "before" and f[0].column == name))


def of_next_wave(
    node: Node, name: str, given: Predictors, dictionary: Dictionary, values: Values
) -> likelihoods.Likelihood:
    """A node's likelihood in the rows of `given`, as a function of a column in the wave before each. -1 is no row."""
    assert given.rows is not None
    features, equations, exists = lags(node, name), node.model.equations, given.rows >= 0
    slopes = np.vstack([np.transpose([equation.slopes_of(feature) for feature in features]) for equation in equations])
    rest = node.model.index(given) - slopes @ np.array([given.feature(feature) for feature in features])
    lines = [(dictionary.lines(name)[int(feature[0].k)],) for feature in features]
    factors = [np.broadcast_to(_factor(feature, dictionary, given.rows), exists.shape) for feature in features]
    kernel = likelihoods.of_index(node, given.rows, values)

    def likelihood(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        each = zip(dictionary.evaluate(lines, lambda _: candidates), factors, strict=True)
        index = rest[:, None, some] + np.tensordot(slopes, [line * factor[some] for line, factor in each], 1)
        return np.where(exists[some], kernel(index, some), 0.0)

    return likelihood


def turns(clusters: Clusters, holes: np.ndarray, heeded: np.ndarray) -> list[np.ndarray]:
    """Positions among the holes, in groups that can be drawn at once, since none holds two neighbours.

    Past a unit's last `heeded` row nothing later bears on a hole, so those go wave by wave, and are a direct draw.
    """
    past = clusters.past_last(heeded)[holes]
    turn = np.where(past > 0, 1 + past, clusters.positions[holes] % 2)
    return [np.flatnonzero(turn == each) for each in np.unique(turn)]


def fed_back(nodes: Mapping[str, Node], outcome: Node | None) -> dict[str, Node]:
    """The predictors that follow the outcome in the wave before."""
    return {name: node for name, node in nodes.items() if outcome and lags(node, outcome.target.name)}


def tie_effects(
    node: Node, nodes: Mapping[str, Node], outcome: Node | None, places: Mapping[str, Place], dictionary: Dictionary
) -> None:
    """Under feedback, let the random effects of the outcome and of the predictors that follow it predict one another.

    They stand in for those predictors' means, which hold the outcome's own errors and so cannot be its context.
    """
    if not (outcome and (names := fed_back(nodes, outcome))):
        return
    others = list(names.values()) if node is outcome else [outcome] * (node.target.name in names)
    theirs = [effects.own for other in others for effects in other.effects]
    for equation in node.model.equations:
        if equation.effects and theirs:
            equation.effects.tied = np.hstack(theirs)
        if equation.effects and node is outcome:
            features = [k for k, each in enumerate(equation.features) if names.keys() & dictionary.sources(each)]
            equation.effects.barred = np.concatenate([places[name].slots for name in names]), features
