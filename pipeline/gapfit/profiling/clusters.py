"""How much clusters widen the chance differences between blank and observed rows."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from gapfit.profiling.moments import Feature


def design_effects(
    features: Sequence[Feature], blank: np.ndarray, clusters: np.ndarray | None, rows: np.ndarray | slice | None
) -> np.ndarray:
    """The factor, at least 1, on the variance of each feature's sum over each indicator's blank rows: shape (f, q).

    It is the larger of two estimates. One lets any two holes of a cluster be equally correlated (Kish 1965), which
    is exact for holes that take whole clusters, and steady with few of them. The other is the spread of the clusters'
    own sums, which also allows for runs of holes, as after drop-out.

    Parameters
    ----------
    blank, clusters
        A mask of shape (q, n), and each row's code.
    rows
        The rows that count, or None for all.
    """
    effects = np.ones((len(features), len(blank)))
    if clusters is None or not effects.size:
        return effects
    chosen: np.ndarray | slice = slice(None) if rows is None else rows
    labels, codes = np.unique(clusters[chosen], return_inverse=True)
    if not 1 < (size := len(labels)) < len(codes):
        return effects
    indicator, row = np.nonzero(blank[:, chosen])
    totals = csr_array((np.ones(len(row)), (indicator * size + codes[row], row)), (len(blank) * size, len(codes)))
    for effect, feature in zip(effects, features, strict=True):
        values = feature.read(chosen)
        if (observed := np.isfinite(values)).any():
            x = np.where(observed, values - values[observed].mean(), 0)
            own = [np.bincount(codes, each, size) for each in (observed, x, x * x)]
            in_holes = [(totals @ each).reshape(-1, size) for each in (observed.astype(float), x)]
            effect[:] = _design_effect(*own, *in_holes)
    return effects


def _design_effect(
    rows: np.ndarray, sums: np.ndarray, squares: np.ndarray, holes: np.ndarray, hole_sums: np.ndarray
) -> np.ndarray:
    """From each cluster's rows, a centred feature's sum and squares, and each indicator's holes and sum in them."""
    n, share = rows.sum(), holes.sum(axis=1, keepdims=True) / rows.sum()
    with np.errstate(all="ignore"):
        variance, spare = (share * (1 - share))[:, 0], 1 - rows @ rows / n**2
        crowding = ((holes - share * rows) ** 2).sum(axis=1) / (variance * n * spare)
        correlation = np.clip((crowding - 1) / (rows @ rows / n - 1), 0, 1)
        kish = 1 + correlation * (sums @ sums / squares.sum() / spare - 1)
        each = hole_sums - share * sums
        each -= each.sum(axis=1, keepdims=True) * squares / squares.sum()
        spread = (each**2).sum(axis=1) / (variance * squares.sum() * spare)
    return np.nan_to_num([kish, spread], nan=1, posinf=1).max(axis=0, initial=1)
