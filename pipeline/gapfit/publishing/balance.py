"""Actual against expected: whether a model gives the right total for the rows that it was trained on."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from gapfit.core.formats import number
from gapfit.evaluation.predicted import is_scored
from gapfit.models import Response
from gapfit.publishing.release import Loss
from gapfit.scoring import Scorer

_FAR = 0.1  # a difference, as a share of the actual total
_LEVEL = 0.001


def imbalance(
    scorer: Scorer, response: Response, predictions: np.ndarray, mean: Callable[[np.ndarray], Loss]
) -> str | None:
    """A sentence on a total that is off both by a lot and beyond chance, if there is one.

    `mean` gives the weighted mean of the finite ones among a value for each row, with its standard error.
    """
    known = is_scored(predictions) & ~np.isnan(response.y)
    rows, values = response.take(known), np.full(len(known), np.nan)
    totals = scorer.family.actual_and_expected(rows, predictions[known], scorer.estimate)
    for what, (actual, expected) in totals.items():
        values[known] = expected - actual
        excess, size = mean(values), rows.weigh(np.abs(actual)).sum() / rows.weigh(np.ones(len(actual))).sum()
        # Where a few wild predictions make the excess, they make its error too. So chance is at most the outcome's own.
        values[known] = actual
        error = min(excess.std_error, mean(values).std_error or np.inf)
        if not abs(excess.value) <= max(_FAR * size, -ndtri(_LEVEL / 2 / len(totals)) * error):
            predicted, found = rows.weigh(expected).sum(), rows.weigh(actual).sum()
            return (
                f"Its variant {scorer.variant} does not balance: on its own {len(actual):,} training rows the {what} "
                f"is {number(found)}, and it expects {number(predicted)}. Check the exposure, the weights and any "
                "extreme values, or try another family, power or variant."
            )
    return None
