"""What the survival families share: the event flag, and the figures that describe a fit."""

import numpy as np
from numba import njit

from gapfit.errors import FitError
from gapfit.models.base import Response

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
    return {
        "r_squared": -np.expm1(2 * (null - loglik) / (len(risk) * response.mean_weight)),
        "loglik": loglik,
        "null_loglik": null,
        "events": event_flags(response).sum(),
        "concordance": concordance(response, risk),
    }


def concordance(response: Response, risk: np.ndarray) -> float:
    """Harrell's C, in O(n log n): of the pairs whose order is known, the share in which the riskier row fails first.

    Tied risks count a half. A row censored at a time outlives the events at that time. A pair's weight is the
    product of its rows' weights.
    """
    event = event_flags(response)
    order = np.argsort(-response.y)
    ranks = np.unique(risk, return_inverse=True)[1]
    weights = response.weigh(np.ones(len(risk)))
    agreeing, known = _count_pairs(response.y[order].astype(float), event[order], ranks[order], weights[order])
    return agreeing / known if known else np.nan


@njit(cache=True, nogil=True)
def _count_pairs(time: np.ndarray, event: np.ndarray, rank: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Walk back in time, with the survivors' weights in a Fenwick tree over the ranks of risk."""
    tree, at_rank = np.zeros(len(time) + 1), np.zeros(len(time))
    agreeing = known = survivors = 0.0
    first = 0
    while first < len(time):
        end = first + 1
        while end < len(time) and time[end] == time[first]:
            end += 1
        for failed in (False, True):
            for i in range(first, end):
                if failed and event[i]:
                    node, safer = rank[i], at_rank[rank[i]] / 2
                    while node:
                        safer += tree[node]
                        node &= node - 1
                    agreeing += weight[i] * safer
                    known += weight[i] * survivors
            for i in range(first, end):
                if event[i] == failed:
                    survivors += weight[i]
                    at_rank[rank[i]] += weight[i]
                    node = rank[i] + 1
                    while node < len(tree):
                        tree[node] += weight[i]
                        node += node & -node
        first = end
    return agreeing, known
