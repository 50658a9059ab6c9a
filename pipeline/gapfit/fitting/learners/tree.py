"""`tree`: one tree that a person can read, grown best split first and stopped by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from gapfit.core.workers import Workers, one_blas_thread
from gapfit.fitting.binning import by_chance
from gapfit.fitting.fits import Fitter
from gapfit.fitting.learners.binned import Binned
from gapfit.fitting.learners.features import MonotoneOptions
from gapfit.fitting.learners.forest import Forest, contributions, pack, predictor, presence, words_for
from gapfit.fitting.learners.objective import Objective
from gapfit.fitting.learners.rules import tree_sql
from gapfit.fitting.learners.training import Training, after, shared
from gapfit.fitting.registry import Fit
from gapfit.models import Estimate

_PRIOR = 1.0  # information that a node takes over from its parent: one row in least squares, or one event
_MOST_LEAVES = 256


class TreeOptions(MonotoneOptions):
    """Unless `leaves` is given, their number is chosen on rows that are held out from the training rows."""

    leaves: int | None = Field(None, ge=2, le=_MOST_LEAVES, description="This many, if the rows allow")
    max_leaves: int = Field(16, ge=2, le=_MOST_LEAVES)
    max_depth: int = Field(6, ge=1, le=16)
    min_rows: int = Field(10, ge=1, description="The fewest rows in a leaf, by weight")


@dataclass
class _Node:
    """`rows` includes those with no weight. Its value, and all below it, stay between `low` and `high`.

    `gain`, `feature`, `right` and `sign` describe its best split, which is made once it has `children`.
    """

    rows: np.ndarray
    value: np.ndarray
    depth: int = 0
    low: float = -np.inf
    high: float = np.inf
    gain: float = 0.0
    feature: int = 0
    right: np.ndarray | None = None
    sign: int = 0
    children: tuple[int, int] | None = None


class Grower:
    """A `Learner` whose round is one more split. A split's gain is its score statistic, as in boosting."""

    def __init__(self, binned: Binned, options: TreeOptions, objective: Objective) -> None:
        self.binned, self.options, self.objective, self.start = binned, options, objective, objective.start()
        self.nodes: list[_Node] = []

    def rounds(self) -> Iterator[np.ndarray]:
        eta = np.tile(self.start.constant, (len(self.binned.codes), 1))
        self._add(_Node(np.arange(len(eta)), self.start.constant))
        while True:
            yield eta  # a tree that cannot grow stays as it is, so that other folds can go on
            best = max((node for node in self.nodes if not node.children), key=lambda node: node.gain)
            if best.right is not None:
                for child in self._split(best, best.right):
                    eta[child.rows] = child.value

    def _at(self, rows: np.ndarray, value: np.ndarray) -> tuple[Objective, np.ndarray]:
        return self.objective.take(rows), np.tile(value, (len(rows), 1))

    def _add(self, node: _Node) -> None:
        """Add a leaf, and find its best split."""
        self.nodes.append(node)
        if node.depth == self.options.max_depth:
            return
        objective, eta = self._at(node.rows, node.value)
        columns = np.vstack([objective.weights, *(each.T for each in self.start.derivatives(objective, eta))])
        (gradient, curvature), weighed = np.split(columns[1:], 2), objective.weights > 0
        noise = (gradient[:, weighed] ** 2 / objective.weights[weighed]).sum() / (curvature.sum() or 1)
        for place, feature in enumerate(self.binned.features):
            codes = self.binned.codes[node.rows, place].astype(np.intp)
            totals = np.array([np.bincount(codes, column, feature.n_codes) for column in columns])
            # Sorting levels by the outcome gains something by chance, of which one cut takes 2 / π.
            chance = by_chance(int((totals[0] > 0).sum())) * noise * 2 / np.pi if self.binned.nominal[place] else 0.0
            for order in self._orders(place, totals):
                self._try(node, place, order, totals, chance)

    def _orders(self, place: int, totals: np.ndarray) -> Iterator[np.ndarray]:
        """Orders of a feature's codes, one of which has the best split between two neighbours.

        Levels and kinds of blank are sorted by their mean (Fisher, 1958). Bins keep their order, with blanks on
        either side of them.
        """
        gradient, curvature = np.split(totals[1:], 2)
        n_bins = self.binned.features[place].n_bins
        for mean in -gradient / (curvature + _PRIOR):
            if self.binned.nominal[place]:
                yield np.argsort(mean, kind="stable")
                continue
            blanks = n_bins + np.argsort(mean[n_bins:], kind="stable")
            for ranked in (blanks, blanks[::-1])[: 1 + (len(blanks) > 1)]:
                yield from (np.r_[ranked[:k], :n_bins, ranked[k:]] for k in range(len(blanks) + 1))

    def _try(self, node: _Node, place: int, order: np.ndarray, totals: np.ndarray, chance: float) -> None:
        """Take the best cut in this order as the node's split, if it beats the one that it has."""
        whole, left = totals.sum(axis=1, keepdims=True), np.cumsum(totals[:, order], axis=1)
        (gl, hl), (gr, hr), (g, h) = (np.split(each[1:], 2) for each in (left, whole - left, whole))
        gain = (gl**2 / (hl + _PRIOR) + gr**2 / (hr + _PRIOR) - g**2 / (h + _PRIOR)).sum(axis=0)
        n_bins = self.binned.features[place].n_bins
        bins_left = np.cumsum(order < n_bins)
        signs = self.binned.signs[place] * ((bins_left > 0) & (bins_left < n_bins))  # blanks alone have no direction
        allowed = np.minimum(left[0], whole[0] - left[0]) >= self.options.min_rows * (1 - 1e-9)
        allowed &= signs * (gl / (hl + _PRIOR) - gr / (hr + _PRIOR))[0] >= 0
        gain = np.where(allowed, gain - chance, 0.0)
        if gain.max() > node.gain + 1e-9:
            tied = np.flatnonzero(gain == gain.max())  # across bins that are empty here
            cut = tied[(len(tied) - 1) // 2]
            node.gain, node.feature, node.sign = gain[cut], place, signs[cut]
            node.right = np.argsort(order) > cut

    def _split(self, node: _Node, right: np.ndarray) -> list[_Node]:
        """Each child's value is its own rows' balance, with as much credibility as their information earns."""
        goes_right, children = right[self.binned.codes[node.rows, node.feature]], []
        for rows in (node.rows[~goes_right], node.rows[goes_right]):
            objective, eta = self._at(rows, node.value)
            information = self.start.derivatives(objective, eta)[1].sum()
            value = node.value + objective.balance(eta, information / (information + _PRIOR))
            children.append(_Node(rows, value.clip(node.low, node.high), node.depth + 1, node.low, node.high))
        if node.sign:
            lower, upper = children[:: node.sign]
            lower.high = upper.low = middle = float(lower.value[0] + upper.value[0]) / 2
            lower.value, upper.value = np.minimum(lower.value, middle), np.maximum(upper.value, middle)
        node.children = len(self.nodes), len(self.nodes) + 1
        for child in children:
            self._add(child)
        return children

    def forest(self) -> Forest:
        """The tree so far."""
        nodes, first = self.nodes, np.zeros(1, np.uint32)
        sides = np.zeros((len(nodes), words := words_for(self.binned.features)), np.uint32)
        for row, node in zip(sides, nodes, strict=True):
            if node.children and node.right is not None:
                row[:] = pack(node.right[None], words)[0]
        feature = np.array([node.feature for node in nodes], np.uint32)
        children = np.array([node.children or (k, k) for k, node in enumerate(nodes)], np.uint32)
        value = np.array([node.value for node in nodes])
        return Forest(np.zeros(value.shape[1]), first, first, feature, children, sides, value, np.empty(0))


def _learn(fitter: Fitter, options: TreeOptions, workers: Workers) -> tuple[Estimate, ...]:
    training = Training(fitter)
    with one_blas_thread():
        grower, most = partial(Grower, binned := Binned.of(training, options), options), options.max_leaves - 1
        splits = options.leaves - 1 if options.leaves else training.stop(grower, most, most).rounds
        eta = after(grown := grower(training.objective), splits)
        arrays = binned.arrays(grown.forest(), eta)
    leaves = (len(grown.nodes) + 1) // 2
    said = f"The tree has {leaves} {'leaf' if leaves == 1 else 'leaves'}"
    if options.leaves:
        said += f", and the study asks for {options.leaves}."
    elif leaves == options.max_leaves:
        said += ". The held-out loss was still falling, so raise max_leaves for a closer fit."
    else:
        said += f". Of 1 to {options.max_leaves}, that gave the lowest loss on rows held out from training."
    return training.estimates(arrays, {"leaves": leaves}, said)


TREE = Fit(
    "One decision tree, in which each split learns which way blanks go. Made for prediction: it has no slopes.",
    _learn,
    TreeOptions,
    combine=shared,
    predictor=predictor,
    contributions=contributions,
    presence=presence,
    sql=tree_sql,
)
