"""Draws from the leaves of a classification or regression tree (Burgette and Reiter, 2010)."""

import numpy as np

from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.matrix import Matrix


def leaf_donors(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """The value of a donor in the recipient's leaf. Growing the tree on the bootstrap sample is the parameter draw."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    donors = chain.donors(target)
    rows, counts = np.unique(donors, return_counts=True)
    outcome = target.place.view(chain.matrix)[rows]
    features = _features(chain.matrix, target, rows, outcome)
    kind = DecisionTreeClassifier if target.place.is_dummies else DecisionTreeRegressor
    tree = kind(min_samples_leaf=target.donors, min_impurity_decrease=1e-4 / len(rows) ** 0.5)
    tree.set_params(random_state=chain.rng.integers(2**31)).fit(features[rows], _rounded(outcome), counts)

    leaves = tree.apply(features[donors])
    order = leaves.argsort(kind="stable")
    first, last = (
        np.searchsorted(leaves[order], tree.apply(features[target.holes]), side) for side in ("left", "right")
    )
    return target.values[donors[order[chain.rng.integers(first, last)]]]


def _rounded(values: np.ndarray) -> np.ndarray:
    """Values on a binary grid: their sums are exact, so that equally good splits tie in any units."""
    return np.round(values * 2.0**16) / 2.0**16


def _features(matrix: Matrix, target: Target, rows: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """The predictors as float32, each level replaced by its mean outcome, so that one split can part many levels."""
    if target.place.is_dummies:
        outcome = np.bincount(outcome)[outcome]  # a class is scored by how common it is
    numbers = target.predictors[target.predictors < matrix.numbers.shape[1]]
    columns = [matrix.numbers[:, numbers]]
    for slots in matrix.dummies.T:
        if np.isin(slots, target.predictors).any():
            sums, counts = (np.bincount(slots[rows], weights, matrix.size) for weights in (outcome, None))
            columns.append(((sums + outcome.mean()) / (counts + 1))[slots, None])
    return np.hstack(columns, dtype=np.float32)
