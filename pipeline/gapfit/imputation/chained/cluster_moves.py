"""What clusters add to the drawing of holes.

Given the random effects, the rows of a cluster are independent but for one thing: the cluster's means predict the
effects of the models that read the column. `kept_by_context` allows for that. A change to a whole cluster is judged by
`WholeClusters`, in which those models' effects give way, or they would hold the cluster where it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from gapfit.design.clusters import Clusters, sums_by
from gapfit.imputation.chained import likelihoods
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.conditionals import Levels
from gapfit.imputation.chained.effects import Effects, squares
from gapfit.imputation.chained.features import Dictionary, Predictors, Values
from gapfit.imputation.chained.modelling import Node

_HELD = 0.75  # an intercept that keeps less of its value from sweep to sweep forgets it within a chain


def context_of(readers: Sequence[Node], given: Predictors) -> np.ndarray:
    """What some rows would make the intercepts expect if they were their cluster's mean, shape (intercepts, rows)."""
    parts = [eq.design(given)[0].dot(eq.effects.contextual) for n in readers for eq in n.model.equations if eq.effects]
    return np.concatenate(parts) if parts else np.empty((0, len(given.matrix)))


def kept_by_context(
    readers: Sequence[Node],
    changes: np.ndarray,
    codes: np.ndarray,
    clusters: Clusters,
    rng: np.random.Generator,
    *,
    in_turn: bool,
) -> np.ndarray:
    """Which new values to keep, by Metropolis's rule. They make `changes` to `context_of` in the clusters `codes`.

    `in_turn`, each is judged given the earlier ones, and the effects' expectations are brought up to date. Otherwise
    each is judged alone, and nothing is changed.
    """
    each = [effects for node in readers for effects in node.effects]
    if not each:
        return np.ones(len(codes), bool)
    intercepts = [slice(None, None, effects.values.shape[2]) for effects in each]
    pulls = np.hstack([(e.deviations @ e.precision)[:, own] for e, own in zip(each, intercepts, strict=True)])
    precision, end = np.zeros((pulls.shape[1],) * 2), 0
    for effects, own in zip(each, intercepts, strict=True):
        span = slice(end, end := end + effects.width)
        precision[span, span] = effects.precision[own, own]
    steps = np.ascontiguousarray((changes / clusters.sizes[codes]).T)
    kept, moved = _in_turn(steps, codes, pulls, precision, rng.standard_exponential(len(codes)), in_turn)
    for effects, own in zip(each, intercepts, strict=True):
        effects.expected[:, own] += moved[:, : effects.width]
        moved = moved[:, effects.width :]
    return kept


@njit(cache=True, nogil=True)
def _in_turn(
    steps: np.ndarray, codes: np.ndarray, pulls: np.ndarray, precision: np.ndarray, slack: np.ndarray, in_turn: bool
) -> tuple[np.ndarray, np.ndarray]:
    kept, moved = np.empty(len(codes), np.bool_), np.zeros(pulls.shape)
    for i, cluster in enumerate(codes):
        gain = 0.0
        for a in range(len(precision)):
            gain += steps[i, a] * pulls[cluster, a]
            for b in range(len(precision)):
                gain -= steps[i, a] * precision[a, b] * (moved[cluster, b] + steps[i, b] / 2)
        kept[i] = gain > -slack[i]
        if kept[i] and in_turn:
            for a in range(len(precision)):
                moved[cluster, a] += steps[i, a]
    return kept, moved


@dataclass(frozen=True)
class Members:
    """All the `rows` of the clusters `which`, cluster by cluster. `owners` are their positions in `which`."""

    which: np.ndarray
    rows: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, clusters: Clusters, which: np.ndarray) -> "Members":
        """Those of some clusters, given in order, none of which is empty."""
        chosen = np.zeros(clusters.count, bool)
        chosen[which] = True
        rows = clusters.order[chosen.repeat(clusters.sizes)]
        return cls(which, rows, np.arange(len(which)).repeat(clusters.sizes[which]))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each cluster's sum: shape (..., rows) gives (..., clusters)."""
        return np.moveaxis(sums_by(self.owners, len(self.which), values), 0, -1)

    def some(self, positions: np.ndarray | slice) -> tuple["Members", np.ndarray]:
        """Some of the clusters, in order, and the positions of their rows among `rows`."""
        chosen = np.zeros(len(self.which), bool)
        chosen[positions] = True
        at = np.flatnonzero(chosen[self.owners])
        return Members(self.which[positions], self.rows[at], chosen.cumsum()[self.owners[at]] - 1), at


class _Giving:
    """How one regression's effects make up for a change to whole clusters, as far as their distribution lets them.

    The shift is linear in the change and so undone by its reverse, which is all that Metropolis's rule asks of it.
    """

    def __init__(
        self, effects: Effects, members: Members, given: Predictors, steady: list[bool], informs: np.ndarray
    ) -> None:
        self.effects, self.varying = effects, effects.varying(given)[steady] * informs
        self.free = np.flatnonzero(np.tile(steady, effects.width))
        gram = members.sums(self.varying[:, None] * self.varying).transpose(2, 0, 1)
        information = np.einsum("ab,gjk->gajbk", np.diag(effects.curvature), gram).reshape(
            len(gram), len(self.free), -1
        )
        self.covariance = np.linalg.inv(information + effects.precision[self.free][:, self.free])
        self.deviations = effects.deviations[members.which]

    def shifts(
        self, change: np.ndarray, context: np.ndarray, part: Members, some: np.ndarray | slice, at: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the effects and of their expectations (k, clusters, d). `change` (r, k, rows) gains the former."""
        effects, varying = self.effects, self.varying[:, at]
        expected = effects.on_intercepts((part.sums(context) / np.bincount(part.owners)).transpose(1, 2, 0))
        pushed = part.sums(change[:, None] * varying[:, None]) * effects.curvature[:, None, None, None]
        pull = expected @ effects.precision[:, self.free] - pushed.reshape(-1, *pushed.shape[2:]).transpose(1, 2, 0)
        shift, free = np.zeros(expected.shape), np.einsum("gab,kgb->kga", self.covariance[some], pull)
        shift[..., self.free] = free
        for position, own in enumerate(free.transpose(2, 0, 1)):
            change[position // len(varying)] += own[:, part.owners] * varying[position % len(varying)]
        return shift, expected


class WholeClusters:
    """What the models that read a column make of new values for all its holes in some clusters at once."""

    def __init__(
        self,
        readers: Sequence[Node],
        target: Target,
        members: Members,
        given: Predictors,
        dictionary: Dictionary,
        values: Values,
    ) -> None:
        """`given` has the `members`' rows."""
        is_hole = np.zeros(len(target.values), bool)
        is_hole[target.holes] = True
        self.members, self.is_hole, self._parts = members, is_hole[members.rows], []
        target = replace(target, holes=members.rows)
        for node in readers:
            equations, start, giving = node.model.equations, 0, []
            coefficients = [equation.coefficients for equation in equations]
            contextual = [eq.effects.contextual if eq.effects else 0 * eq.coefficients for eq in equations]
            informs = ~np.isnan(values(node.target.name)[members.rows])
            for equation in equations:
                span = slice(start, start := start + len(equation.coefficients))
                if effects := equation.effects:
                    steady = [True, *(target.name not in dictionary.sources(slope) for slope in effects.slopes)]
                    giving.append((span, _Giving(effects, members, given, steady, informs)))
            twice, slopes = [*equations, *equations], [*coefficients, *contextual]
            now = np.concatenate([eq.design(given)[0].dot(each) for eq, each in zip(twice, slopes, strict=True)])
            index_of = likelihoods.index_of(twice, slopes, target, given, dictionary, values)
            self._parts.append((index_of, now, likelihoods.of_index(node, members.rows, values), giving))

    def loglik(self, candidates: np.ndarray) -> np.ndarray:
        """Of candidates for the rows (k, rows), for each cluster: shape (k, clusters)."""
        return self._judged(candidates, slice(None), keep=False)

    def loglik_of_one_value(self, candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        """A `Likelihood` of `some` clusters, each of whose rows all have the cluster's candidate."""
        part = self.members.some(some)[0]
        candidates = np.broadcast_to(candidates, (len(candidates), len(part.which)))
        return self._judged(candidates[:, part.owners], some, keep=False)

    def keep(self, values: np.ndarray) -> None:
        """Let the effects give way to these values, which the caller then puts in the holes."""
        self._judged(values[None], slice(None), keep=True)

    def _judged(self, candidates: np.ndarray, some: np.ndarray | slice, *, keep: bool) -> np.ndarray:
        part, at = self.members.some(some)
        total = np.zeros((len(candidates), len(part.which)))
        for index_of, now, kernel, giving in self._parts:
            before = now[:, None, at]
            change, context = np.split(np.where(self.is_hole[at], index_of(candidates, at) - before, 0.0), 2)
            for span, each in giving:
                shift, expected = each.shifts(change[span], context[span], part, some, at)
                total -= squares(each.deviations[some] + shift - expected, each.effects.precision) / 2
                if keep:
                    each.effects.values[part.which] += np.nan_to_num(shift[0]).reshape(
                        -1, *each.effects.values.shape[1:]
                    )
                    each.effects.expected[part.which] += np.nan_to_num(expected[0])
            total += part.sums(kernel(before[: len(change)] + change, at))
        return total


def held_by_fills(node: Node, clusters: Clusters) -> np.ndarray:
    """The clusters in which a column's intercept owes most of its precision to its own fills, and so would crawl.

    For levels, they are those with no observed row.
    """
    effects, holes = node.model.equations[0].effects, node.target.holes
    if effects is None or not isinstance(node.model, Amounts | Levels) or not node.weights[holes].any():
        return holes[:0]
    filled = np.bincount(clusters.codes[holes], minlength=clusters.count)
    if isinstance(node.model, Levels):
        return np.flatnonzero((filled > 0) & (clusters.sums(node.target.observed) == 0))
    return np.flatnonzero(filled > _HELD * (clusters.sizes + effects.precision[0, 0] / effects.curvature[0]))


def shifted_clusters(
    node: Node, whole: WholeClusters, given: Predictors, current: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Offer each cluster an intercept from its observed rows alone, with its fills moved along, and return the values.

    `given` and `current` are of the rows of `whole`. The effects are changed where a cluster takes the offer.
    """
    model, effects, members = node.model, node.model.equations[0].effects, whole.members
    assert isinstance(model, Amounts) and effects is not None
    index, on_scale = model.index(given), ~np.isin(current, model.spikes)
    seen, moving = node.target.observed[members.rows] & on_scale, whole.is_hole & on_scale
    current = np.where(np.isnan(current), node.target.sample[0], current)
    pull, stiffness = (effects.deviations[members.which] @ effects.precision)[:, 0], effects.precision[0, 0]
    precision = stiffness + effects.curvature[0] * members.sums(1.0 * seen)
    centre = (effects.curvature[0] * members.sums(seen * (model.scale.forward(current) - index[0])) - pull) / precision
    normals = rng.standard_normal(len(centre))
    shift = centre + normals / np.sqrt(precision)
    offered = np.where(moving, model.scale.backward(model.scale.forward(current) + shift[members.owners]), current)

    gain = (np.square(normals) - np.square(centre) * precision) / 2 - shift * (pull + shift * stiffness / 2)
    gain -= members.sums(seen * model.kernel(index, current, members.rows))
    index[0] += shift[members.owners]
    gain += members.sums(seen * model.kernel(index, current, members.rows))
    gain += np.diff(whole.loglik(np.array([current, offered])), axis=0)[0]
    impossible = members.sums(1.0 * (moving & ((offered < node.target.low) | (offered > node.target.high))))
    taken = (gain > -rng.standard_exponential(len(gain))) & (impossible == 0)
    effects.values[members.which[taken], 0, 0] += shift[taken]
    whole.keep(result := np.where(taken[members.owners], offered, current))
    return result


def redrawn_clusters(
    node: Node, whole: WholeClusters, given: Predictors, current: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Offer clusters that have no observed level new effects and new fills, from the column's model alone.

    The models that read the column judge the offer. Arguments and result are as for `shifted_clusters`.
    """
    model, effects, members = node.model, node.model.equations[0].effects, whole.members
    assert isinstance(model, Levels) and effects is not None
    which, old = members.which, effects.values[members.which]
    effects.forget(which, rng)
    classes, chances = model.probabilities(given)
    picks = (chances.cumsum(axis=0)[:-1] < rng.random(len(current)) * chances.sum(axis=0)).sum(axis=0)
    offered = np.where(whole.is_hole, classes[picks], current)
    taken = np.diff(whole.loglik(np.array([current, offered])), axis=0)[0] > -rng.standard_exponential(len(which))
    effects.values[which[~taken]] = old[~taken]
    whole.keep(result := np.where(taken[members.owners], offered, current))
    return result
