"""Trees as plain arrays, and the code that scores them. No library is needed to read a stored model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
from numba import njit

from gapfit.design import Coding
from gapfit.design.new_rows import NewRows, blanks_by_source
from gapfit.expressions import expression
from gapfit.fitting.learners.features import Feature, encode
from gapfit.models import Estimate

_BLOCK = 256  # rows that go down a tree together, so that the processor need not wait for one row's next node


@dataclass(frozen=True)
class Forest:
    """The sum of `base` and of one leaf of each tree. These arrays are stored, so their meaning must not change.

    Attributes
    ----------
    base
        Shape (width,): one score, or one for each level of the outcome.
    roots, outputs
        For each tree, its first node and the first of the scores that it adds to. Children follow their parent.
    feature, children
        For each node, what it splits on, and the nodes to its left and right. A leaf is its own child.
    sides
        Shape (nodes, words): a bit for each of the feature's codes, set if that code goes right.
    value
        Shape (nodes, scores): what a leaf adds, and for any other node the mean of that over its training rows.
    share
        Each node's share of the training rows, by weight.
    """

    base: np.ndarray
    roots: np.ndarray
    outputs: np.ndarray
    feature: np.ndarray
    children: np.ndarray
    sides: np.ndarray
    value: np.ndarray
    share: np.ndarray

    def goes_right(self, node: int, n_codes: int) -> np.ndarray:
        """Mask of the codes that a node sends right."""
        codes = np.arange(n_codes)
        return (self.sides[node, codes // 32] >> (codes % 32) & 1).astype(bool)

    def is_leaf(self, node: int) -> bool:
        return bool(self.children[node, 0] == node)

    def _arguments(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return codes, self.roots, self.feature, self.children, self.sides

    def predict(self, codes: np.ndarray) -> np.ndarray:
        """The scores on the link's scale, shape (n, width)."""
        scores = np.tile(self.base, (len(codes), 1))
        _add_leaves(*self._arguments(codes), self.outputs, self.value, scores)
        return scores

    def attribute(self, codes: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean training score, shape (width,), and each feature's part of the rest, shape (n, features, width).

        On the way to a leaf, each step's change in `value` is put down to the feature that was split on, if its
        node is in the mask `counted`.
        """
        mean, parts = self.base.copy(), np.zeros((*codes.shape, len(self.base)))
        np.add.at(mean, self.outputs[:, None] + np.arange(self.value.shape[1]), self.value[self.roots])
        _add_steps(*self._arguments(codes), self.outputs, self.value, counted, parts)
        return mean, parts

    def settled(self, codes: np.ndarray, weights: np.ndarray, in_order: Sequence[int]) -> "Forest":
        """The same leaves, with each node's `share` and `value` taken from the training rows.

        A level or kind of blank that none of a node's rows had is sent the way that most of them went. `in_order` has,
        for each feature, how many of its first codes are bins in order: those keep their side of the cut.
        """
        share, met, value = np.zeros(len(self.feature)), np.zeros_like(self.sides), self.value.copy()
        _visit(*self._arguments(codes), weights / weights.sum(), share, met)
        _average(self.children, share, value)
        met |= pack(np.arange(32 * met.shape[1]) < np.array([*in_order, 0])[:, None], met.shape[1])[self.feature]
        most_right = np.diff(share[self.children]) > 0
        return replace(self, sides=np.where(most_right, self.sides | ~met, self.sides & met), value=value, share=share)


def pack(right: np.ndarray, words: int) -> np.ndarray:
    """Masks of shape (nodes, codes) as rows of `Forest.sides`."""
    padded = np.zeros((len(right), 32 * words), bool)
    padded[:, : right.shape[1]] = right
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


def words_for(features: Sequence[Feature]) -> int:
    """How many words hold a bit for each code of any feature."""
    return -(-max((feature.n_codes for feature in features), default=1) // 32)


def to_arrays(forest: Forest, features: Sequence[Feature], reads_fills: bool) -> dict[str, np.ndarray]:
    """What `Estimate.nuisance` keeps. If it `reads_fills`, a new row's holes are filled from the design matrix."""
    return vars(forest) | {
        "cuts": np.concatenate([np.empty(0), *(feature.cuts for feature in features)]),
        "n_cuts": np.array([len(feature.cuts) for feature in features], int),
        "usual": np.array([feature.usual for feature in features]),
        "reads_fills": np.array(reads_fills),
    }


def from_arrays(arrays: dict[str, np.ndarray], coding: Coding) -> tuple[Forest, list[Feature]]:
    """The inverse of `to_arrays`."""
    cuts, blanks = np.split(arrays["cuts"], np.cumsum(arrays["n_cuts"]))[:-1], blanks_by_source(coding)
    features = [
        Feature(source, own, tuple(blanks[source]), float(usual))
        for source, own, usual in zip(blanks, cuts, arrays["usual"], strict=True)
    ]
    return Forest(*(arrays[field.name] for field in fields(Forest))), features


def predictor(estimate: Estimate, design: np.ndarray, rows: NewRows) -> np.ndarray:
    """See `Fit.predictor`."""
    forest, features = from_arrays(estimate.nuisance, rows.coding)
    scores = forest.predict(encode(features, rows, design if estimate.nuisance["reads_fills"] else None))
    return scores if len(forest.base) > 1 else scores[:, 0]


def contributions(
    estimate: Estimate, design: np.ndarray, rows: NewRows, *, presence: bool = False
) -> dict[str, np.ndarray]:
    """See `Fit.contributions`. A feature that is made of several columns is shared equally among them.

    For `presence`, only the splits count that send all of a feature's values one way, and so only set blanks apart.
    """
    forest, features = from_arrays(estimate.nuisance, rows.coding)
    counted = np.ones(len(forest.feature), bool)
    if presence:
        n_bins, words = np.array([feature.n_bins for feature in features]), forest.sides.shape[1]
        values = pack(np.arange(32 * words) < n_bins[:, None], words)[forest.feature]
        right = forest.sides & values
        counted = (right == values).all(axis=1) | ~right.any(axis=1)
    codes = encode(features, rows, design if estimate.nuisance["reads_fills"] else None)
    mean, parts = forest.attribute(codes, counted)
    found = {"Intercept": np.tile(mean, (len(parts), 1))}
    for place, feature in enumerate(features):
        for name in (names := expression(feature.source).variables):
            found[name] = found.get(name, 0.0) + parts[:, place] / len(names)
    return found if len(mean) > 1 else {name: values[:, 0] for name, values in found.items()}


presence = partial(contributions, presence=True)
"""See `Fit.presence`."""


@njit(inline="always")
def _next(code: int, node: int, children: np.ndarray, sides: np.ndarray) -> int:
    return children[node, np.uint32(sides[node, np.uint32(code >> 5)] >> (code & 31) & 1)]


@njit(cache=True, nogil=True)
def _add_leaves(
    codes: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    children: np.ndarray,
    sides: np.ndarray,
    outputs: np.ndarray,
    value: np.ndarray,
    scores: np.ndarray,
) -> None:
    at = np.empty(_BLOCK, np.uint32)
    for first in range(0, len(codes), _BLOCK):
        block, own = codes[first : first + _BLOCK], scores[first : first + _BLOCK]
        for tree in range(len(roots)):
            at[:] = roots[tree]
            moved = 1
            while moved:
                moved = 0
                for i in range(len(block)):
                    node = at[i]
                    at[i] = child = _next(block[i, feature[node]], node, children, sides)
                    moved |= child ^ node
            for k in range(value.shape[1]):
                column = own[:, outputs[tree] + k]
                for i in range(len(block)):
                    column[i] += value[at[i], k]


@njit(cache=True, nogil=True)
def _add_steps(
    codes: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    children: np.ndarray,
    sides: np.ndarray,
    outputs: np.ndarray,
    value: np.ndarray,
    counted: np.ndarray,
    parts: np.ndarray,
) -> None:
    at = np.empty(_BLOCK, np.uint32)
    for first in range(0, len(codes), _BLOCK):
        block = codes[first : first + _BLOCK]
        for tree in range(len(roots)):
            for k in range(value.shape[1]):
                own = parts[first : first + _BLOCK, :, outputs[tree] + k]
                at[:] = roots[tree]
                moved = 1
                while moved:
                    moved = 0
                    for i in range(len(block)):
                        node = at[i]
                        at[i] = child = _next(block[i, feature[node]], node, children, sides)
                        own[i, feature[node]] += (value[child, k] - value[node, k]) * counted[node]
                        moved |= child ^ node


@njit(cache=True, nogil=True)
def _visit(
    codes: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    children: np.ndarray,
    sides: np.ndarray,
    weights: np.ndarray,
    share: np.ndarray,
    met: np.ndarray,
) -> None:
    """Add up the weight in each leaf, and set a bit in `met` for each code that reaches a node."""
    for root in roots:
        for i in np.flatnonzero(weights):
            node = root
            while children[node, 0] != node:
                code = codes[i, feature[node]]
                met[node, code >> 5] |= 1 << (code & 31)
                node = _next(code, node, children, sides)
            share[node] += weights[i]


@njit(cache=True, nogil=True)
def _average(children: np.ndarray, share: np.ndarray, value: np.ndarray) -> None:
    """Carry the leaves' shares and values up to their ancestors."""
    for node in range(len(share) - 1, -1, -1):
        left, right = children[node]
        if left != node:
            share[node] = share[left] + share[right]
            for k in range(value.shape[1]):
                value[node, k] = value[left, k] + (value[right, k] - value[left, k]) * share[right] / (share[node] or 1)
