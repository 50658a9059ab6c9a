"""How many independent observations each row is worth, for the fits that choose their own size."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """Some rows' `weights` in units of one observation, shape (n,), and the codes of their `clusters`, if any.

    If they are `counted`, a row stands for that many separate observations, and may be divided like them.
    """

    weights: np.ndarray
    clusters: np.ndarray | None = None
    counted: bool = False

    def design_effects(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each column of `x`, how many times the clusters inflate the variance of its association with `y`.

        It is Moulton's (1986) 1 + (m − 1) ρx ρy, for clusters of m rows and the two intraclass correlations. So
        copies of a row are worth one row, and a predictor that varies freely within clusters loses nothing.
        """
        if self.clusters is None:
            return np.ones(x.shape[1])
        clusters, weights = self.clusters, self.weights
        own = weights if self.counted else weights**2  # each observation paired with itself

        def over_pairs(values: np.ndarray) -> float:
            totals = np.bincount(clusters, weights * values)
            return float(totals @ totals - own @ values**2)

        if (pairs := over_pairs(np.ones(len(y)))) <= 1e-9 * own.sum():
            return np.ones(x.shape[1])

        def intraclass(values: np.ndarray) -> float:
            centred = values - np.average(values, weights=weights)
            variance = np.average(centred**2, weights=weights)
            return float(np.clip(over_pairs(centred) / pairs / variance, 0, 1)) if np.ptp(values) > 0 else 0.0

        return 1 + pairs / own.sum() * intraclass(y) * np.array([intraclass(column) for column in x.T])
