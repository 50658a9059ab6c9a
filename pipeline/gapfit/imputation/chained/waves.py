"""A panel's neighbouring waves as predictors.

A model may read a column in the unit's wave `before`, so that the waves are modelled in sequence. A hole then bears on
the next wave too, whose likelihood joins its draw. A model may also read the wave `after`, of the columns that are
simply given to it.
"""

from collections.abc import Collection

import numpy as np

from gapfit.design.clusters import Clusters
from gapfit.imputation.chained import likelihoods
from gapfit.imputation.chained.features import Basis, Dictionary, Feature, Predictors, Values
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.predictors import curved

FIRST: Feature = (Basis("", "before"),)
LAST: Feature = (Basis("", "after"),)


def candidates(node: Node, clusters: Clusters, dictionary: Dictionary, in_sequence: Collection[str]) -> list[Feature]:
    """The features that a node may gain. Columns that are drawn `in_sequence` with it have no wave after."""
    if clusters.time is None or node.target.firsts is not None:
        return []
    problem, own, found = dictionary.problem, node.target.name, [FIRST, LAST]
    barred = {*clusters.constant, clusters.time, problem.outcome if problem.family.support.censored else None}
    # Feedback sets the analysis model aside, which its curves and random slopes cannot do without.
    slopes = problem.formula.random.slopes if problem.formula.random else ()
    varying = {name for term in slopes for factor in term for name in factor.expression.variables}
    may_feed_back = not curved(problem) and varying.isdisjoint(problem.incomplete)
    for name in problem.modelled:
        if name in barred or problem.table.columns[name].applies_when:
            continue
        lines, is_given = range(len(dictionary.lines(name))), name in node.columns and name != own
        if is_given or name == own or (name == problem.outcome and may_feed_back):
            found += [(Basis(name, "before", k),) for k in lines]
        if is_given and name not in in_sequence:
            found += [(Basis(name, "after", k),) for k in lines]
    return found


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
    kernel = likelihoods.of_index(node, given.rows, values)

    def likelihood(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        index = rest[:, None, some] + np.tensordot(slopes, dictionary.evaluate(lines, lambda _: candidates), 1)
        return np.where(exists[some], kernel(index, some), 0.0)

    return likelihood


def turns(clusters: Clusters, holes: np.ndarray, heeded: np.ndarray) -> list[np.ndarray]:
    """Positions among the holes, in groups that can be drawn at once, since none holds two neighbours.

    Past a unit's last `heeded` row nothing later bears on a hole, so those go wave by wave, and are a direct draw.
    """
    past = clusters.past_last(heeded)[holes]
    turn = np.where(past > 0, 1 + past, clusters.positions[holes] % 2)
    return [np.flatnonzero(turn == each) for each in np.unique(turn)]
