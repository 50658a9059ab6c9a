"""Actual against expected: whether a model gives the right total for the rows that it was trained on."""

from dataclasses import astuple, dataclass
from operator import add

import numpy as np
from scipy.special import ndtri

from gapfit.core.formats import number
from gapfit.evaluation.predicted import is_scored
from gapfit.publishing.training import Examples
from gapfit.scoring import Scorer

_FAR = 0.1  # a difference, as a share of the actual total
_LEVEL = 0.001


@dataclass(frozen=True)
class Balance:
    """Weighted totals over some rows, with the variances of two of them. Those of several shards add up."""

    rows: int
    actual: float
    expected: float
    size: float
    actual_variance: float
    excess_variance: float

    def __add__(self, other: "Balance") -> "Balance":
        return Balance(*map(add, astuple(self), astuple(other)))


def balances(examples: Examples, scorer: Scorer, predictions: np.ndarray) -> dict[str, Balance]:
    """By what is totalled, over the rows that have an outcome and a prediction."""
    response = examples.problem.response()
    if not (known := is_scored(predictions) & ~np.isnan(response.y)).any():
        return {}
    rows, values, found = response.take(known), np.full(len(known), np.nan), {}
    weight = rows.weigh(np.ones(len(rows.y))).sum()
    for what, (actual, expected) in scorer.family.actual_and_expected(
        rows, predictions[known], scorer.estimate
    ).items():
        variances = []
        for own in (actual, expected - actual):
            values[known] = own
            variances.append((weight * examples.mean(values).std_error) ** 2)
        totals = (float(rows.weigh(each).sum()) for each in (actual, expected, np.abs(actual)))
        found[what] = Balance(len(actual), *totals, *variances)
    return found


def imbalance(variant: str, totals: dict[str, Balance]) -> str | None:
    """A sentence on a total that is off both by a lot and beyond chance, if there is one."""
    for what, total in totals.items():
        # Where a few wild predictions make the excess, they make its error too. So chance is at most the outcome's own.
        error = np.sqrt(min(total.excess_variance, total.actual_variance or np.inf))
        if not abs(total.expected - total.actual) <= max(_FAR * total.size, -ndtri(_LEVEL / 2 / len(totals)) * error):
            return (
                f"Its variant {variant} does not balance: on its own {total.rows:,} training rows the {what} "
                f"is {number(total.actual)}, and it expects {number(total.expected)}. Check the exposure, the weights "
                "and any extreme values, or try another family, power or variant."
            )
    return None
