"""What the other rows of a cluster tell about its holes, before any model is fitted."""

import numpy as np

from gapfit.core.formats import counted
from gapfit.core.records import Event
from gapfit.design.model_frame import Problem
from gapfit.expressions import unknown


def with_copies(problem: Problem) -> Problem:
    """The problem after each hole in a column that describes a cluster has taken the value of another of its rows."""
    table, clusters = problem.table, problem.clusters
    if clusters is None or not (names := clusters.constant.intersection(problem.incomplete)):
        return problem
    copied = {name: np.where(unknown(table, name), clusters.shared(table[name]), table[name]) for name in names}
    return problem.with_table(table.updated(copied))


def disagreements(problem: Problem) -> list[Event]:
    """Name the incomplete columns that are taken to describe a cluster, though a few clusters have two values."""
    table, clusters, events = problem.table, problem.clusters, []
    for name in sorted(clusters.constant.intersection(problem.incomplete)) if clusters else ():
        if clusters and (varies := clusters.varies(table[name])).any():
            label, levels = table[clusters.name][varies[clusters.codes]][0], table.columns[clusters.name].levels
            where = repr(levels[int(label)]) if levels and not np.isnan(label) else f"{label:.15g}"
            message = (
                f"{name!r} is imputed once for each {clusters.name!r}, though it has two values in "
                f"{counted(int(varies.sum()), 'cluster')}, such as {where}. Those stay as they are, and a hole there "
                "gets the commonest. Correct them if they are mistyped."
            )
            events.append(Event("cluster_values", message, name))
    return events


def informs_missing_outcomes(problem: Problem) -> bool:
    """Whether some row with no outcome shares its cluster with one that has an outcome."""
    if problem.outcome not in problem.incomplete or (clusters := problem.clusters) is None:
        return False
    return bool((clusters.sums(problem.has_outcome) > 0)[clusters.codes][~problem.has_outcome].any())
