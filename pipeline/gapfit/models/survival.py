"""What the survival families share: the event flag, and the figures that describe a fit."""

from dataclasses import replace

import numpy as np
from numba import njit

from gapfit.errors import FitError
from gapfit.models.base import Response
from gapfit.models.strata import rows_by_stratum

ROLES = frozenset({"weights", "cluster", "event"})


def event_flags(response: Response) -> np.ndarray:
    """True where the event was seen, which is everywhere if no column says otherwise."""
    return np.ones(len(response.y), bool) if response.event is None else response.event != 0


def require_events(response: Response) -> np.ndarray:
    """The event flags, of which one at least must be true."""
    if not (event := event_flags(response)).any():
        raise FitError(
            f"All {len(event):,} rows fitted are censored, so there is nothing to model. "
            "The event column must be 1 where the event was seen."
        )
    return event


def survival_statistics(response: Response, risk: np.ndarray, loglik: float, null: float) -> dict[str, float]:
    """Cox and Snell's R², the log-likelihoods that it compares, the events, and the concordance."""
    agreeing, known = map(np.sum, concordant_pairs(response, risk))
    return statistics_of(loglik, null, len(risk) * response.mean_weight, event_flags(response).sum(), agreeing, known)


def statistics_of(
    loglik: float, null: float, weight: float, events: float, agreeing: float, known: float
) -> dict[str, float]:
    """The same from totals: the rows' weight, the events, and the sums of `concordant_pairs`."""
    return {
        "r_squared": -np.expm1(2 * (null - loglik) / weight),
        "loglik": loglik,
        "null_loglik": null,
        "events": events,
        "concordance": agreeing / known if known else np.nan,
    }


def concordant_pairs(response: Response, risk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the weight of its pairs in which the riskier row fails first, and of all whose order is known.

    Harrell's C is the ratio of their sums, found in O(n log n). Tied risks count a half. A row censored at a time
    outlives the events at that time. A pair's weight is the product of its rows' weights. Pairs are
    within strata.
    """
    if response.stratum is not None:
        sums, plain = np.empty((2, len(risk))), replace(response, stratum=None)
        for rows in rows_by_stratum(response.stratum).values():
            sums[:, rows] = concordant_pairs(plain.take(rows), risk[rows])
        return sums[0], sums[1]
    event, weights = event_flags(response), response.weigh(np.ones(len(risk)))
    when = 2 * np.unique(response.y, return_inverse=True)[1] + ~event
    rank, order, failing = np.unique(risk, return_inverse=True)[1], np.argsort(-when), weights * event
    as_first, as_last = (
        _later(order, when, rank, weights),
        _later(order[::-1].copy(), -when, rank.max() - rank, failing),
    )
    agreeing, known = failing * as_first + weights * as_last
    return agreeing, known


@njit(cache=True, nogil=True)
def _later(order: np.ndarray, when: np.ndarray, rank: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Shape (2, n): the mass of the later rows that rank lower than each row, and of them all. `order` runs back."""
    sums, tree, at_rank = np.empty((2, len(order))), np.zeros(len(order) + 1), np.zeros(len(order))
    added, total = 0, 0.0
    for i in order:
        while when[order[added]] > when[i]:
            j = order[added]
            added, total, node = added + 1, total + mass[j], rank[j] + 1
            at_rank[rank[j]] += mass[j]
            while node < len(tree):  # a Fenwick tree over the ranks
                tree[node] += mass[j]
                node += node & -node
        lower, node = at_rank[rank[i]] / 2, rank[i]
        while node:
            lower += tree[node]
            node &= node - 1
        sums[0, i], sums[1, i] = lower, total
    return sums
