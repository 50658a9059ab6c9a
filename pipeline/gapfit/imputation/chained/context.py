"""What predicts a model's random effects, where a column's means in each cluster cannot.

A predictor that follows earlier outcomes has their errors in its mean. So its random effects and the outcome's predict
one another instead. The mean of an echo of the outcome holds the row's own outcome, so no model reads it. And where a
column is seen once in each cluster, an effect of its mean cannot be told from its spread within clusters. So it is
taken to act alike within and between them: the other rows' outcomes then show that.
"""

from collections.abc import Mapping

import numpy as np

from gapfit.imputation.chained import waves
from gapfit.imputation.chained.features import Dictionary
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.planning import Plan


def set_context(node: Node, nodes: Mapping[str, Node], outcome: Node, plan: Plan, dictionary: Dictionary) -> None:
    """Tell a node's effects which others they are tied to, as those now stand, and which means to leave out."""
    fed_back = waves.fed_back(nodes, outcome)
    others = list(fed_back.values()) if node is outcome else [outcome] * (node.target.name in fed_back)
    theirs = [effects.own for other in others for effects in other.effects]
    barred = {*fed_back, *plan.seen_once.intersection(nodes)} if node is outcome else set()
    if plan.clusters:
        sources = {outcome.target.name, *(echo for echo, _ in plan.clusters.echoes)}
        barred |= {echo for echo, source in plan.clusters.echoes if source in sources}
    for equation in node.model.equations:
        if equation.effects and theirs:
            equation.effects.tied = np.hstack(theirs)
        if equation.effects and barred:
            features = [k for k, each in enumerate(equation.features) if barred & dictionary.sources(each)]
            equation.effects.barred = [slot for name in barred for slot in plan.places[name].slots], features
